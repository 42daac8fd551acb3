"""Assignments, imports and the other statements that hold no block."""

import ast
import sys
from types import ModuleType

from anabranch.frontend.attributes import change_attribute, load_attribute
from anabranch.frontend.context import Lowering, lowers
from anabranch.frontend.expressions import OPERATORS
from anabranch.frontend.targets import Item, assign_to
from anabranch.frontend.variables import load, resolve_global, store
from anabranch.graph.nodes import Apply, Constant, Value


@lowers(ast.Pass, ast.Global, ast.Nonlocal)
def _nothing(cx: Lowering, node: ast.stmt) -> None:
    pass


@lowers(ast.Expr)
def _expression(cx: Lowering, node: ast.Expr) -> None:
    value = cx.expression(node.value)
    last = cx.block[-1] if cx.block else None
    if isinstance(last, Apply) and last.outputs == (value,) and value not in cx.facts:
        last.outputs = ()


def _loose(cx: Lowering, target: ast.expr, node: ast.expr) -> Item:
    """Evaluate `node`, leaving apart a tuple that `target` would only take apart again."""
    if isinstance(target, ast.Tuple | ast.List) and isinstance(node, ast.Tuple | ast.List):
        starred = any(isinstance(part, ast.Starred) for part in (*target.elts, *node.elts))
        if not starred and len(target.elts) == len(node.elts):
            with cx.at(node):
                return [_loose(cx, *pair) for pair in zip(target.elts, node.elts, strict=True)]
    return cx.expression(node)


@lowers(ast.Assign)
def _assign(cx: Lowering, node: ast.Assign) -> None:
    match node.targets:
        case [ast.Name(id=name)] if isinstance(node.value, ast.Lambda):
            store(cx, name, cx.expression(node.value), trusted=True)
        case [target]:
            assign_to(cx, target, _loose(cx, target, node.value))
        case targets:
            value = cx.snapshot(cx.expression(node.value))
            for target in targets:
                assign_to(cx, target, value)


@lowers(ast.AnnAssign)
def _annotated(cx: Lowering, node: ast.AnnAssign) -> None:
    if node.value:
        assign_to(cx, node.target, cx.expression(node.value))
    elif not isinstance(node.target, ast.Name):
        cx.expression(node.target.value)


@lowers(ast.AugAssign)
def _augmented(cx: Lowering, node: ast.AugAssign) -> None:
    def updated(current: Value) -> Value:
        return cx.op(f"i{OPERATORS[type(node.op)]}", current, cx.expression(node.value))

    target = node.target
    if isinstance(target, ast.Name):
        store(cx, target.id, updated(load(cx, target.id)))
        return
    owner = cx.expression(target.value)
    if isinstance(target, ast.Attribute):
        change_attribute(cx, owner, target.attr, updated(load_attribute(cx, owner, target.attr)))
    else:
        key = cx.expression(target.slice)
        cx.do("setitem", owner, key, updated(cx.op("getitem", owner, key)))


def _loaded(cx: Lowering, name: str) -> Constant | None:
    """A module that is already imported, so that importing it again does nothing."""
    module = sys.modules.get(name)
    if not isinstance(module, ModuleType):
        return None
    cx.guards.same(f"{cx.guards.name(sys.modules)}[{name!r}]", module)
    return Constant(value=module)


@lowers(ast.Import)
def _import(cx: Lowering, node: ast.Import) -> None:
    for alias in node.names:
        top, *inner = alias.name.split(".")
        module: Value | None = _loaded(cx, alias.name) and _loaded(cx, top)
        module = module or cx.op("import_module", alias.name, cx.frame.namespace, None, 0)
        for name in inner if alias.asname else ():
            module = _imported(cx, module, name)
        store(cx, alias.asname or top, module)


@lowers(ast.ImportFrom)
def _import_from(cx: Lowering, node: ast.ImportFrom) -> None:
    path, names = node.module or "", tuple(alias.name for alias in node.names)
    loaded = None if node.level else _loaded(cx, path)
    module: Value
    if loaded and all(name in vars(loaded.value) for name in names):
        module = loaded
    else:
        module = cx.op("import_module", path, cx.frame.namespace, names, node.level)
    for alias in node.names:
        store(cx, alias.asname or alias.name, _imported(cx, module, alias.name))


def _imported(cx: Lowering, module: Value, name: str) -> Value:
    known = isinstance(module, Constant) and resolve_global(cx, vars(module.value), name)
    return known or cx.op("import_from", module, name)
