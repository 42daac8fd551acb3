"""Nested functions, lambdas, classes and generator expressions.

A function that is only ever called needs no object. One that escapes is made from its own code
object, over real cells.
"""

import __future__

import ast
import builtins
import sys
from types import CodeType

from anabranch.frontend.calls import call_with, gather
from anabranch.frontend.context import LocalFunction, Lowering, lowers
from anabranch.frontend.definitions import Definition, Nested
from anabranch.frontend.invoking import invoke
from anabranch.frontend.scopes import FunctionNode, parameters
from anabranch.frontend.targets import pack
from anabranch.frontend.variables import cell_of, store
from anabranch.graph.nodes import Constant, Value

_LAZY_ANNOTATIONS = sys.version_info >= (3, 14)


def _code(cx: Lowering, node: Nested, *, annotations: bool = False) -> CodeType | None:
    if getattr(node, "type_params", None):
        raise cx.refuse(
            "a nested function or class cannot have type parameters",
            "Define it at the top level of the module, or use a TypeVar",
        )
    if all(column is None for _, _, column, _ in cx.frame.definition.code.co_positions()):
        raise cx.refuse(
            "nested code cannot be found without column numbers",
            "Run Python without -X no_debug_ranges",
        )
    codes = cx.frame.definition.codes_at(node)
    return next((c for c in codes if (c.co_name == "__annotate__") == annotations), None)


def _make(cx: Lowering, code: CodeType | None, **attributes: Value) -> Value:
    if code is None:
        # Python left the code out because nothing leads here.
        cx.throw("raise", AssertionError)
        return cx.value(None)
    cells = [cell_of(cx, name) for name in code.co_freevars]
    return cx.op("make_function", code, cx.frame.namespace, *cells, **attributes)


def _annotations(cx: Lowering, node: FunctionNode) -> dict[str, Value]:
    written = {parameter.arg: parameter.annotation for parameter in parameters(node)}
    written["return"] = getattr(node, "returns", None)
    given = {name: annotation for name, annotation in written.items() if annotation}
    if cx.frame.definition.code.co_flags & __future__.annotations.compiler_flag:
        return {name: cx.value(ast.unparse(annotation)) for name, annotation in given.items()}
    return {} if _LAZY_ANNOTATIONS else {name: cx.expression(a) for name, a in given.items()}


def _default(cx: Lowering, node: ast.expr) -> Value:
    value = cx.expression(node)
    if isinstance(value, Constant) or value in cx.invariants:
        return value
    # The definition may be in a branch, and the call after it.
    return cx.declare(cx.temporary(value))


@lowers(ast.Lambda)
def _function(cx: Lowering, node: FunctionNode) -> Value:
    signature = node.args
    ordered = [*signature.posonlyargs, *signature.args]
    optional = ordered[len(ordered) - len(signature.defaults) :]
    by_position = {
        parameter.arg: _default(cx, default)
        for parameter, default in zip(optional, signature.defaults, strict=True)
    }
    by_name = {
        parameter.arg: _default(cx, default)
        for parameter, default in zip(signature.kwonlyargs, signature.kw_defaults, strict=True)
        if default
    }
    annotations = _annotations(cx, node)
    code = _code(cx, node)
    if code is None:
        return _make(cx, None)
    value, real = Value(), cx.findings.knows("escapes", node)
    if real:
        attributes = {"__defaults__": pack(cx, [*by_position.values()])} if by_position else {}
        for attribute, named in (("__kwdefaults__", by_name), ("__annotations__", annotations)):
            if named:
                attributes[attribute] = cx.dictionary(named)
        if lazy := _code(cx, node, annotations=True):
            attributes["__annotate__"] = _make(cx, lazy)
        value = _make(cx, code, **attributes)
    definition = Definition(node, code, cx.frame.definition.file)
    defaults = by_position | by_name
    cx.facts[value] = LocalFunction(definition, cx.frame, cx.environment, defaults, cx.graph, real)
    return value


@lowers(ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
def _definition(cx: Lowering, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> None:
    decorators = [cx.expression(decorator) for decorator in node.decorator_list]
    value = _class(cx, node) if isinstance(node, ast.ClassDef) else _function(cx, node)
    for decorator in reversed(decorators):
        value = invoke(cx, decorator, [value])
    store(cx, node.name, value, trusted=not decorators)


def _class(cx: Lowering, node: ast.ClassDef) -> Value:
    code = _code(cx, node)
    name = cx.value(code.co_name if code else node.name)
    arguments = gather(cx, node.bases, _make(cx, code), name)
    return call_with(cx, cx.value(builtins.__build_class__), arguments, node.keywords)


@lowers(ast.GeneratorExp)
def _generator(cx: Lowering, node: ast.GeneratorExp) -> Value:
    first = node.generators[0]
    iterator = cx.op("call", aiter if first.is_async else iter, cx.expression(first.iter))
    return cx.op("call", _make(cx, _code(cx, node)), iterator)
