"""Decides what a call becomes: an op, an inlined helper, a `Call`, a host task or opaque."""

import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any

from anabranch.frontend.context import Bound, Lowering, RunSync
from anabranch.frontend.definitions import is_users
from anabranch.frontend.flow import branch
from anabranch.frontend.guards import Hint
from anabranch.frontend.inlining import Helper, Use, bind, expand, find_helper
from anabranch.frontend.looping import has_user_loop
from anabranch.frontend.variables import is_code, is_literal
from anabranch.graph.nodes import Call, Callee, Constant, Host, Value
from anabranch.ops import OPS, Op, op_for
from anabranch.ops.affinity import needs_loop
from anabranch.ops.callees import reached_by

Keywords = Mapping[str, Value]
MISSING: Any = object()
#: Functions that look at the frame of their caller, unless given this many arguments.
_READ_THE_FRAME = (
    (locals, 1), (vars, 1), (dir, 1), (eval, 2), (exec, 2), (inspect.currentframe, 1),
    (sys._getframe, 2),
)  # fmt: skip
#: These call their first argument for each item.
_CALL_BACK = (map, filter, functools.reduce)


def class_attribute(cx: Lowering, classes: Sequence[type], name: str, *, guard: bool) -> Any:
    """Look a name up along a method resolution order, running no descriptor."""
    for base in classes:
        found = vars(base).get(name, MISSING)
        if guard and base is not object:
            members = cx.guards.name(vars(base))
            if found is MISSING:
                cx.guards.require(f"{name!r} not in {members}")
            else:
                cx.guards.same(f"{members}[{name!r}]", found)
        if found is not MISSING:
            return found
    return MISSING


def has_plain_lookup(cx: Lowering, kind: type, member: Any) -> bool:
    """Whether reading `member` from an instance involves none of the class's own hooks."""
    lookup = class_attribute(cx, kind.__mro__, "__getattribute__", guard=False)
    falls_back = class_attribute(cx, kind.__mro__, "__getattr__", guard=False) is not MISSING
    return lookup is vars(object)["__getattribute__"] and not (
        falls_back and type(member) is property
    )


def settle(cx: Lowering, callee: Value) -> Value:
    """An argument that is a table function or a module, as a guarded constant."""
    hint = cx.hint(callee)
    if isinstance(callee, Constant) or not hint:
        return callee
    if not op_for(hint.seen) and type(hint.seen) is not ModuleType:
        return callee
    cx.guards.same(hint.path, hint.seen)
    return Constant(value=hint.seen)


def resolve(cx: Lowering, callee: Value, use: Use) -> tuple[Helper | Callee | None, list[Value]]:
    """The helper or Program behind a callee, and the arguments that are already bound to it."""
    leading: list[Value] = []
    marked, runs = False, use is Use.AWAIT
    while True:
        fact = cx.hint(callee) or cx.facts.get(callee)
        kind: type = type(fact.seen) if isinstance(fact, Hint) else type(None)
        if isinstance(fact, Hint) and op_for(fact.seen):
            return None, []
        if isinstance(fact, RunSync) and use is Use.PLAIN:
            callee, runs = fact.callee, True
        elif isinstance(fact, Bound):
            callee, leading = fact.function, [fact.receiver, *leading]
        elif not isinstance(fact, Hint) or kind is FunctionType:
            break
        elif kind is MethodType:
            cx.guards.same_type(fact)
            leading = [cx.part(callee, fact, "__self__"), *leading]
            callee = cx.part(callee, fact, "__func__")
        elif issubclass(kind, Callee):
            if not runs:
                return None, []
            if fact.seen._function is None:
                cx.guards.same_while_alive(fact.path, fact.seen)
                return fact.seen, leading
            if isinstance(callee, Constant) and type(fact.seen._function) is FunctionType:
                callee = Constant(value=fact.seen._function)
            else:
                cx.guards.same_type(fact)
                callee = cx.part(callee, fact, "_function")
            marked, runs = True, False
        elif type(class_attribute(cx, kind.__mro__, "__call__", guard=False)) is FunctionType:
            cx.guards.same_type(fact)
            leading = [callee, *leading]
            callee = Constant(value=class_attribute(cx, kind.__mro__, "__call__", guard=True))
        else:
            return None, []
    helper = find_helper(cx, callee, marked=marked)
    if helper and helper.definition.is_async and not marked and not _computes(helper):
        return None, []
    # Awaiting a jit function runs a plain `def` too.
    if helper and (helper.suits(use) or (marked and helper.suits(Use.PLAIN))):
        return helper, leading
    return None, []


def _computes(helper: Helper) -> bool:
    """Whether an `async def` helper belongs in the graph rather than on the event loop.

    Ordinary async code counts on having no rival between its awaits, which a worker would break.
    """
    if not isinstance(helper.known, Hint) or helper.definition.has_busy_loop:
        return True
    return any(map(has_user_loop, reached_by(helper.known.seen)))


def invoke(
    cx: Lowering,
    callee: Value,
    positional: Sequence[Value],
    keywords: Keywords | None = None,
    use: Use = Use.PLAIN,
) -> Value:
    keywords = keywords or {}
    callee = settle(cx, callee)
    if result := call_within(cx, callee, positional, keywords, use):
        return result
    if isinstance(callee, Constant) and use is not Use.AWAIT:
        _refuse_frame_readers(cx, callee.value, positional, keywords)
        if (callee.value is min or callee.value is max) and len(positional) > 1 and not keywords:
            return _extreme(cx, "lt" if callee.value is min else "gt", positional)
        if positional and any(callee.value is builtin for builtin in _CALL_BACK):
            positional = [_callback(cx, positional[0]), *positional[1:]]
        elif any(callee.value is builtin for builtin in (sorted, min, max)):
            keywords = with_cancellable_key(cx, keywords)
        op = op_for(callee.value)
        if op and _takes(op, len(positional), keywords):
            return cx.op(op, *positional, **keywords)
    return call_opaque(cx, callee, positional, keywords, use)


def _callback(cx: Lowering, function: Value) -> Value:
    if isinstance(function, Constant) and not has_user_loop(function.value):
        return function
    return cx.op("cancellable", function)


def with_cancellable_key(cx: Lowering, keywords: Keywords) -> Keywords:
    return {name: _callback(cx, v) if name == "key" else v for name, v in keywords.items()}


def call_within(
    cx: Lowering, callee: Value, positional: Sequence[Value], keywords: Keywords, use: Use
) -> Value | None:
    """The result of a call that can be made part of the graph."""
    target, leading = resolve(cx, callee, use)
    if isinstance(target, Callee):
        return _call_program(cx, target, [*leading, *positional], keywords)
    if target is None or (arguments := bind(cx, target, [*leading, *positional], keywords)) is None:
        return None
    return expand(cx, target, arguments)


def _call_program(
    cx: Lowering, program: Callee, positional: Sequence[Value], keywords: Keywords
) -> Value | None:
    try:
        bound = program._link()[1].bind(*positional, **keywords)
    except TypeError:
        return None
    bound.apply_defaults()
    inputs = []
    for name, given in bound.arguments.items():
        kind = bound.signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_POSITIONAL:
            given = cx.op("make_tuple", *given)
        elif kind is inspect.Parameter.VAR_KEYWORD:
            given = cx.dictionary(given)
        elif not (isinstance(given, Value) or is_literal(given) or is_code(given)):
            given = cx.op("getitem", [given], 0)
        inputs.append(cx.value(given))
    return cx.add(Call(program, tuple(inputs), Value())).output


def _takes(op: Op, count: int, keywords: Keywords) -> bool:
    """Whether an op's own syntax can spell this call, as that of `operator.add` may not."""
    if op.syntax is None:
        return op.name not in ("getattr", "setitem") or count == {"getattr": 2}.get(op.name, 3)
    operands = 2 if op.syntax.endswith("=") else op.syntax.count("{")
    return op.name != "call" and not keywords and count == operands


def _refuse_frame_readers(
    cx: Lowering, function: Any, positional: Sequence[Value], keywords: Keywords
) -> None:
    stated = itertools.takewhile(lambda v: getattr(v, "value", v) is not None, positional)
    given = len(list(stated)) + ("globals" in keywords)
    for reader, enough in _READ_THE_FRAME:
        if function is reader and given < enough:
            raise cx.refuse(
                f"{function.__name__}() looks at the function's Python frame, and a graph has none",
                "Name the variables that it needs, as in eval(text, {'x': x}) or dict(x=x)",
            )


def _extreme(cx: Lowering, beats: str, candidates: Sequence[Value]) -> Value:
    best = cx.temporary(candidates[0])
    for candidate in candidates[1:]:
        better = cx.op(beats, candidate, best)
        branch(cx, better, functools.partial(cx.assign, [best], [candidate]))
    return best


def call_opaque(
    cx: Lowering,
    callee: Value,
    positional: Sequence[Any],
    keywords: Keywords | None = None,
    use: Use = Use.PLAIN,
    *,
    on_loop: Value | None = None,
) -> Value:
    """Call any object as Python does. `on_loop` says where, if the caller has worked that out."""
    function, named = callee, keywords or {}
    if cx.handling and not _ignores_exceptions(callee):
        function = cx.op("while_handling", cx.handling, callee, use is Use.AWAIT)
    if use is Use.AWAIT:
        return host(cx, "call", [function, *positional], named, awaits=True)
    op = "call_dynamic"
    if isinstance(callee, Constant):
        item = callee.value
        # A helper that was not inlined may still hold a loop that the runtime can interrupt.
        own = is_users(item) if type(item) is FunctionType else has_user_loop(item)
        op = op if own else "call"
    return where_it_belongs(
        cx,
        on_loop or loop_test(cx, callee),
        lambda: host(cx, "call", [function, *positional], named, awaits=False),
        lambda: cx.op(op, function, *positional, **named),
    )


def _ignores_exceptions(callee: Value) -> bool:
    return (
        isinstance(callee, Constant)
        and type(callee.value) is type
        and (callee.value.__module__ == "builtins")
    )


def loop_test(cx: Lowering, item: Value) -> Value:
    """Whether using `item` needs the caller's event loop."""
    if not cx.attempt.on_loop:
        return cx.value(False)
    if isinstance(item, Constant):
        return cx.value(needs_loop(item.value))
    return cx.op("needs_loop", item)


def where_it_belongs(
    cx: Lowering, on_loop: Value, hosted: Callable[[], Value], plain: Callable[[], Value]
) -> Value:
    if isinstance(on_loop, Constant):
        return hosted() if on_loop.value else plain()
    result = Value()
    branch(
        cx, on_loop, lambda: cx.assign([result], [hosted()]), lambda: cx.assign([result], [plain()])
    )
    return result


def host(
    cx: Lowering,
    op: str,
    operands: Sequence[Any],
    keywords: Keywords | None = None,
    *,
    awaits: bool,
) -> Value:
    named = keywords or {}
    inputs = tuple(cx.value(item) for item in (*operands, *named.values()))
    return cx.add(Host(OPS[op], inputs, (Value(),), tuple(named), awaits)).outputs[0]
