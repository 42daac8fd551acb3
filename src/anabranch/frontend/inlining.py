"""Puts a helper's body in place of its call, or in a shared graph if it recurs or is too much."""

import ast
import enum
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

from anabranch.errors import CompileError
from anabranch.frontend import unbound
from anabranch.frontend.context import (
    Attempt,
    Environment,
    Frame,
    Items,
    LocalFunction,
    Lowering,
    Named,
    Variable,
    lowers,
    walk,
)
from anabranch.frontend.definitions import Definition, definition_of, is_users
from anabranch.frontend.guards import Hint
from anabranch.frontend.scopes import Names, body_of, only_forwards_keywords, parameters
from anabranch.frontend.variables import closure_of, is_code, is_literal, open_scope
from anabranch.graph.nodes import (
    Apply,
    Assign,
    Block,
    Break,
    Call,
    Constant,
    Graph,
    Return,
    Scope,
    Try,
    Value,
)

#: Past either of these, helpers are called rather than inlined.
MAX_INLINED_NODES, MAX_INLINING_DEPTH = 4000, 24
#: Past this many shared graphs, new ones are not told apart by their arguments.
_MAX_SPECIALISED = 32


class Use(enum.Enum):
    """What is done with the result of a call."""

    PLAIN = enum.auto()
    AWAIT = enum.auto()
    YIELD_FROM = enum.auto()


@dataclass
class Helper:
    """A callee whose source is at hand."""

    definition: Definition
    value: Value
    known: Hint | LocalFunction

    def suits(self, use: Use) -> bool:
        kind = (self.definition.is_async, self.definition.is_generator)
        return kind == (use is Use.AWAIT, use is Use.YIELD_FROM)


def find_helper(cx: Lowering, value: Value, *, marked: bool = False) -> Helper | None:
    """The helper that `value` is. `marked`: under jit, so the user's wherever it lives."""
    known = cx.hint(value) or cx.facts.get(value)
    if isinstance(known, LocalFunction):
        definition = known.definition
    elif isinstance(known, Hint) and type(known.seen) is FunctionType:
        if not marked and not is_users(known.seen, cx.attempt.package):
            return None
        try:
            definition = definition_of(known.seen)
        except CompileError:
            return None
        if not isinstance(value, Constant):
            cx.guards.same_type(known)
            cx.guards.same(f"{known.path}.__globals__", known.seen.__globals__)
            cx.attempt.functions.setdefault(id(known.seen), known)
        cx.guards.same(f"{known.path}.__code__", known.seen.__code__)
    else:
        return None
    return (
        None if cx.findings.knows("opaque", definition.node) else Helper(definition, value, known)
    )


def bind(
    cx: Lowering, helper: Helper, positional: Sequence[Value], keywords: Mapping[str, Value]
) -> list[Value] | None:
    """A value for each parameter; None if the call is wrong, which Python will then report."""
    signature = helper.definition.node.args
    ordered = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
    by_name = {parameter.arg for parameter in (*signature.args, *signature.kwonlyargs)}
    bound = dict(zip(ordered, positional, strict=False))
    extra = positional[len(ordered) :]
    unknown = {name: value for name, value in keywords.items() if name not in by_name}
    named = {name: value for name, value in keywords.items() if name in by_name}
    if (extra and not signature.vararg) or (unknown and not signature.kwarg):
        return None
    if not named.keys().isdisjoint(bound):
        return None
    bound |= named
    for name in (*ordered, *(parameter.arg for parameter in signature.kwonlyargs)):
        if name not in bound:
            from_end = ordered.index(name) - len(ordered) if name in ordered else None
            if (default := _default(cx, helper, name, from_end)) is None:
                return None
            bound[name] = default
    if signature.vararg:
        bound[signature.vararg.arg] = packed = cx.op("make_tuple", *extra)
        cx.facts[packed] = Items(extra)
    if signature.kwarg:
        bound[signature.kwarg.arg] = packed = cx.dictionary(unknown)
        if only_forwards_keywords(helper.definition.node):
            cx.facts[packed] = Named(unknown)
    return [bound[parameter.arg] for parameter in parameters(helper.definition.node)]


def _default(cx: Lowering, helper: Helper, name: str, from_end: int | None) -> Value | None:
    known = helper.known
    holder, key = ("__kwdefaults__", name) if from_end is None else ("__defaults__", from_end)
    if isinstance(known, LocalFunction):
        default = known.defaults.get(name)
        if default is None or isinstance(default, Constant) or known.graph is cx.graph:
            return default
    else:
        try:
            item = getattr(known.seen, holder)[key]
        except (TypeError, LookupError):
            return None
        path = f"{known.path}.{holder}[{key!r}]"
        if isinstance(helper.value, Constant) and (is_literal(item) or is_code(item)):
            cx.guards.same(path, item)
            return Constant(value=item)
        cx.guards.require(f"({path} is None or True)")
    return cx.op("getitem", cx.derive("getattr", helper.value, holder), key)


def expand(cx: Lowering, helper: Helper, arguments: Sequence[Value]) -> Value | None:
    """The result of calling a helper within the graph; None if it has to stay opaque."""
    frame: Frame | None = cx.frame
    while frame and frame.definition.node is not helper.definition.node:
        frame = frame.parent
    if frame or cx.depth > MAX_INLINING_DEPTH or cx.attempt.inlined_nodes > MAX_INLINED_NODES:
        return None if helper.definition.is_generator else _call_shared(cx, helper, arguments)
    block: Block = []
    before = cx.attempt.inlined_nodes
    try:
        with cx.inside(block):
            result = _inline(cx, helper, arguments)
    except CompileError:
        cx.findings.learn("opaque", helper.definition.node)
        return None
    cx.attempt.inlined_nodes = before + 1 + sum(1 for _ in walk(block))
    cx.block += block
    return result


def _inline(cx: Lowering, helper: Helper, arguments: Sequence[Value]) -> Value:
    definition, scope = helper.definition, Scope(source=cx.source)
    frame = Frame(definition, *_namespaces(helper), cx.frame, cx.source, scope)
    outer = cx.frame, cx.environment
    try:
        with cx.inside(scope.body):
            _lower_body(cx, helper, frame, arguments)
            if not cx.ended:
                _give(cx, cx.value(None))
        local = list(cx.environment.variables.values())
    finally:
        cx.frame, cx.environment = outer
    result = _only_result(scope, frame) or frame.result
    if definition.is_async or definition.is_generator:
        with containing_stop(cx, "coroutine" if definition.is_async else "generator"):
            cx.close(scope)
    else:
        cx.close(scope)
    if isinstance(cx.facts.get(result), Items | Named):
        # Those facts name variables that are about to end.
        result = cx.temporary(result)
    # A file that the helper opened closes when it returns, unless a closure has captured it.
    slots = [variable.slot for variable in local if variable.holds_object and not variable.cell]
    ending = [slot for slot in slots if slot and slot is not result]
    if ending:
        cx.assign(ending, [None] * len(ending))
    return result


def _only_result(scope: Scope, frame: Frame) -> Value | None:
    """If the only `return` comes last, take it out and give its value."""
    exits = [node for node in walk(scope.body) if isinstance(node, Break) and node.target is scope]
    match scope.body[-2:]:
        case [Assign(targets=(frame.result,), sources=(value,)), last] if exits == [last]:
            del scope.body[-2:]
            return value
    return None


@contextmanager
def containing_stop(cx: Lowering, where: str) -> Iterator[None]:
    """Code of a generator or coroutine, in which a stray `StopIteration` is a `RuntimeError`."""
    guarded = Try(Value())
    with cx.inside(guarded.body):
        yield
    ops = {node.op.name for node in walk(guarded.body) if isinstance(node, Apply)}
    if ops.isdisjoint({"call", "call_dynamic", "raise"}):
        cx.block += guarded.body
        return
    cx.add(guarded)
    with cx.inside(guarded.handler):
        cx.throw("reraise", cx.op("contain_stop", guarded.error, where))


def _namespaces(helper: Helper) -> tuple[dict[str, Any], dict[str, Any]]:
    if isinstance(helper.known, LocalFunction):
        return helper.known.frame.namespace, helper.known.frame.builtins
    return helper.known.seen.__globals__, helper.known.seen.__builtins__


def _lower_body(cx: Lowering, helper: Helper, frame: Frame, arguments: Sequence[Value]) -> None:
    definition = helper.definition
    cx.frame = frame
    with cx.at(definition.node):
        names = [parameter.arg for parameter in parameters(definition.node)]
        bound = dict(zip(names, arguments, strict=True))
        outer = _enclosing(cx, helper)
        cx.environment = open_scope(cx, definition.node, definition.names, outer, bound)
        cx.statements(body_of(definition.node))


def _enclosing(cx: Lowering, helper: Helper) -> Environment:
    known = helper.known
    if isinstance(known, Hint):
        return closure_of(cx, helper.value, known, helper.definition.file.rebound_cells)
    if known.graph is cx.graph:
        return known.environment
    # In a graph of its own, a local function reaches its variables through their real cells.
    scope = Environment(None, Names(), None)
    for at, name in enumerate(helper.definition.code.co_freevars):
        cell = cx.derive("getitem", cx.derive("getattr", helper.value, "__closure__"), at)
        variable = scope.variables[name] = Variable(name, None, cell)
        if original := known.environment.find(name):
            variable.filled = original.filled
            fact = cx.facts.get(original.alias) if original.alias else original.fact
            if isinstance(original.alias, Constant):
                variable.alias = original.alias
            elif isinstance(fact, LocalFunction | Hint):
                variable.fact = fact
    return scope


@lowers(ast.Return)
def _return(cx: Lowering, node: ast.Return) -> None:
    _give(cx, cx.expression(node.value) if node.value else cx.value(None))


def _give(cx: Lowering, value: Value) -> None:
    if cx.frame.exit is None:
        cx.add(Return(cx.value(value)))
    else:
        cx.assign([cx.frame.result], [value])
        cx.add(Break(cx.frame.exit))


def _call_shared(cx: Lowering, helper: Helper, arguments: Sequence[Value]) -> Value:
    attempt, known = cx.attempt, helper.known
    specialise = len(attempt.shared) < _MAX_SPECIALISED
    hints = [_telling_hint(cx, value) if specialise else None for value in arguments]
    identity = known.path if isinstance(known, Hint) else known
    key = (helper.definition.node, identity, *(hint and hint.path for hint in hints))
    if key not in attempt.shared:
        graph = attempt.shared[key] = Graph(helper.definition.code.co_name)

        def build_later() -> None:
            try:
                build(attempt, graph, helper, hints)
            except CompileError:
                attempt.findings.learn("opaque", helper.definition.node)

        attempt.pending.append(build_later)
    inputs = arguments if isinstance(helper.value, Constant) else [*arguments, helper.value]
    return cx.add(Call(attempt.shared[key], tuple(map(cx.value, inputs)), Value())).output


def _telling_hint(cx: Lowering, value: Value) -> Hint | None:
    """A hint that could let the callee inline something: a function, or an object with methods."""
    hint = cx.hint(value)
    if hint and (callable(hint.seen) or type(hint.seen).__module__ not in ("builtins", "numpy")):
        return hint
    return None


def build(attempt: Attempt, graph: Graph, helper: Helper, hints: Sequence[Hint | None]) -> None:
    """Make `graph` of a function. One that is not a constant is itself the last input."""
    cx = Lowering(attempt, graph)
    arguments = [cx.input(parameter.arg) for parameter in parameters(helper.definition.node)]
    cx.facts.update({value: hint for value, hint in zip(arguments, hints, strict=True) if hint})
    if not isinstance(helper.value, Constant):
        helper = replace(helper, value=cx.input("function"))
        cx.invariants.add(helper.value)
    _lower_body(cx, helper, Frame(helper.definition, *_namespaces(helper)), arguments)
    unbound.finish(cx)
