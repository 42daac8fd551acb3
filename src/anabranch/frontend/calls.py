"""Call expressions, `await` and `yield`."""

import ast
from collections.abc import Sequence
from types import ModuleType

from anabranch.frontend.attributes import known_attribute, load_attribute
from anabranch.frontend.consumers import consume, is_inlinable
from anabranch.frontend.context import Items, Lowering, Named, Super, lowers
from anabranch.frontend.cursors import Stepper
from anabranch.frontend.flow import identical, leave_if
from anabranch.frontend.guards import Hint
from anabranch.frontend.inlining import Helper, Use, expand
from anabranch.frontend.invoking import (
    call_opaque,
    call_within,
    host,
    invoke,
    resolve,
    with_cancellable_key,
)
from anabranch.frontend.looping import has_user_loop
from anabranch.frontend.loops import each
from anabranch.frontend.places import placed
from anabranch.frontend.scopes import parameters
from anabranch.frontend.speculation import guess_callee, guess_member, likely_classes
from anabranch.frontend.targets import Item, pack, unpack
from anabranch.frontend.variables import load
from anabranch.graph.nodes import Break, Constant, Emit, Try, Value
from anabranch.ops import OPS, Effect

#: The longest tuple argument whose items are passed on one by one.
_MAX_SPREAD = 16


@lowers(ast.Call)
def _call(cx: Lowering, node: ast.Call, use: Use = Use.PLAIN) -> Value:
    name = ""
    if isinstance(node.func, ast.Attribute):
        owner, name = cx.expression(node.func.value), node.func.attr
        callee = known_attribute(cx, owner, name)
        if callee is None and use is Use.PLAIN and (result := _method(cx, owner, name, node)):
            return result
        joins = name == "join" and len(node.args) == 1 and is_inlinable(node.args[0])
        if joins and isinstance(owner, Constant) and type(owner.value) is str:
            callee = Constant(value=owner.value.join)
        callee = callee or load_attribute(cx, owner, name)
    else:
        callee = cx.expression(node.func)
    if use is Use.PLAIN and (result := _in_frame(cx, callee, node) or consume(cx, callee, node)):
        return result
    callee = placed(cx, callee, name, len(node.args))
    return call_with(cx, callee, gather(cx, node.args, spread_known=True), node.keywords, use, name)


def call_with(
    cx: Lowering,
    callee: Value,
    arguments: list[Value] | Value,
    keywords: Sequence[ast.keyword],
    use: Use = Use.PLAIN,
    attribute: str = "",
) -> Value:
    named = _keywords(cx, keywords)
    if isinstance(arguments, Value) or isinstance(named, Value):
        return _call_spread(cx, callee, pack(cx, _as_item(arguments)), _as_dict(cx, named), use)
    if use is Use.PLAIN:
        return guess_callee(cx, callee, attribute, arguments, named)
    if use is Use.AWAIT:
        return invoke(cx, callee, arguments, named, use)
    inlined = call_within(cx, callee, arguments, named, use)
    return inlined or _emit_all(cx, invoke(cx, callee, arguments, named))


def _method(cx: Lowering, owner: Value, name: str, node: ast.Call) -> Value | None:
    """The result of calling a method that is in the table, or that may be one of the user's."""
    spreads = any(isinstance(argument, ast.Starred) for argument in node.args)
    if spreads or not all(keyword.arg for keyword in node.keywords):
        return None
    in_table, classes = _is_table_method(cx, owner, name), likely_classes(cx, owner, name)
    if not in_table and not classes:
        return None
    positional = [cx.expression(argument) for argument in node.args]
    keywords = {str(keyword.arg): cx.expression(keyword.value) for keyword in node.keywords}

    def unknown() -> Value:
        if in_table:
            named = with_cancellable_key(cx, keywords) if name == "sort" else keywords
            return cx.op(f".{name}", owner, *positional, **named)
        return invoke(cx, cx.op("getattr", owner, name), positional, keywords)

    return guess_member(cx, owner, name, classes, (positional, keywords), unknown)


def _is_table_method(cx: Lowering, owner: Value, name: str) -> bool:
    op = OPS.get(f".{name}")
    if op is None or (isinstance(owner, Constant) and isinstance(owner.value, ModuleType | type)):
        return False
    # Filters, models and the like name their main method `update`, and it may well hold a loop.
    # On an event loop, `put` or `clear` may be a queue's or an event's.
    risky = cx.attempt.on_loop and op.effect is Effect.WRITES and op.rule is None
    return not risky and name != "update"


def _in_frame(cx: Lowering, callee: Value, node: ast.Call) -> Value | None:
    """`globals()` and `super()`, which Python answers from the calling frame."""
    if node.args or node.keywords or not isinstance(callee, Constant):
        return None
    if callee.value is globals:
        cx.findings.learn("exposed", id(cx.frame.namespace))
        return cx.op("identity", cx.frame.namespace)
    if callee.value is not super:
        return None
    signature = cx.frame.definition.node.args
    first = [*signature.posonlyargs, *signature.args]
    if not first or cx.environment.find("__class__") is None:
        cx.throw("raise", cx.op("call", RuntimeError, "super(): no arguments"))
        return cx.value(None)
    kind, receiver = load(cx, "__class__"), load(cx, first[0].arg)
    if not (isinstance(kind, Constant) and receiver in cx.invariants):
        return cx.op("call", super, kind, receiver)
    hint = cx.hint(receiver)
    if hint is None or kind.value not in type(hint.seen).__mro__:
        return cx.op("call", super, kind, receiver)
    cx.guards.same_type(hint)
    with cx.inside(cx.prologue):
        proxy = cx.op("call", super, kind, receiver)
    cx.invariants.add(proxy)
    cx.facts[proxy] = Super(kind.value, receiver)
    return proxy


def gather(
    cx: Lowering, nodes: Sequence[ast.expr], *leading: Value, spread_known: bool = False
) -> list[Value] | Value:
    """Evaluate items, some perhaps starred: the values if their number is known, else a list."""
    values, collected = list(leading), None
    for node in nodes:
        starred = isinstance(node, ast.Starred)
        value = cx.expression(node.value if isinstance(node, ast.Starred) else node)
        items = [value] if not starred else _items_of(cx, value) if spread_known else None
        if items is not None and collected is None:
            values += items
        else:
            collected = collected or cx.op("make_list", *values)
            cx.do(".extend" if starred else ".append", collected, value)
    return collected or values


def _items_of(cx: Lowering, value: Value) -> Sequence[Value] | None:
    if isinstance(fact := cx.facts.get(value), Items):
        return fact.values
    hint = cx.hint(value)
    if hint is None or type(hint.seen) is not tuple or len(hint.seen) > _MAX_SPREAD:
        return None
    if isinstance(value, Constant):
        return [cx.value(item) for item in hint.seen]
    cx.guards.same_type(hint)
    cx.guards.require(f"len({hint.path}) == {len(hint.seen)}")
    return [cx.part(value, hint, at) for at in range(len(hint.seen))]


def _keywords(cx: Lowering, nodes: Sequence[ast.keyword]) -> dict[str, Value] | Value:
    """The values by name if the names are known, else a dict of them."""
    named: dict[str, Value] = {}
    merged = None
    for node in nodes:
        value = cx.expression(node.value)
        fact = cx.facts.get(value)
        known = {node.arg: value} if node.arg else fact.values if isinstance(fact, Named) else None
        if known is not None and merged is None and named.keys().isdisjoint(known):
            named |= known
        else:
            merged = merged or _as_dict(cx, named)
            more = cx.op("make_dict", node.arg, value) if node.arg else value
            cx.do("merge_mapping", merged, more, True)
    return merged or named


def _as_item(arguments: list[Value] | Value) -> Item:
    return arguments if isinstance(arguments, Value) else [*arguments]


def _as_dict(cx: Lowering, named: dict[str, Value] | Value) -> Value:
    return named if isinstance(named, Value) else cx.dictionary(named)


def _call_spread(cx: Lowering, callee: Value, positional: Value, named: Value, use: Use) -> Value:
    """A call with `*` or `**`. Binding at run time is slow, so only a loop is worth it."""
    helper, leading = resolve(cx, callee, use)
    result = Value()
    with cx.scope() as done:
        if isinstance(helper, Helper) and _loops(helper):
            everything = cx.op("make_list", *leading)
            cx.do(".extend", everything, positional)
            bound = cx.op("bind_arguments", helper.value, everything, named)
            # Arguments that do not fit go to the real function, which words the error.
            with cx.scope() as unfit:
                leave_if(cx, identical(cx, bound, cx.value(None)), True, unfit)
                arguments = unpack(cx, bound, len(parameters(helper.definition.node)))
                if inlined := expand(cx, helper, arguments):
                    cx.assign([result], [inlined])
                    cx.add(Break(done))
        ready = cx.op("spread", callee, positional, named)
        called = call_opaque(cx, ready, [], use=Use.AWAIT if use is Use.AWAIT else Use.PLAIN)
        cx.assign([result], [_emit_all(cx, called) if use is Use.YIELD_FROM else called])
    return result


def _loops(helper: Helper) -> bool:
    known = helper.known
    return helper.definition.has_loop or (isinstance(known, Hint) and has_user_loop(known.seen))


@lowers(ast.Await)
def _await(cx: Lowering, node: ast.Await) -> Value:
    if isinstance(node.value, ast.Call):
        with cx.at(node.value):
            return _call(cx, node.value, Use.AWAIT)
    return host(cx, "identity", [cx.expression(node.value)], awaits=True)


@lowers(ast.Yield)
def _yield(cx: Lowering, node: ast.Yield) -> Value:
    cx.add(Emit(cx.value(cx.expression(node.value) if node.value else None)))
    return cx.value(None)


@lowers(ast.YieldFrom)
def _yield_from(cx: Lowering, node: ast.YieldFrom) -> Value:
    if isinstance(node.value, ast.Call):
        with cx.at(node.value):
            return _call(cx, node.value, Use.YIELD_FROM)
    return _emit_all(cx, cx.expression(node.value))


def _emit_all(cx: Lowering, iterable: Value) -> Value:
    returned = cx.op("make_list")
    generator = cx.op("delegate", iterable, returned)
    guarded = cx.add(Try(Value()))
    with cx.inside(guarded.body), each(cx, Stepper(cx, generator)) as (_, item):
        cx.add(Emit(pack(cx, item)))
    with cx.inside(guarded.handler):
        cx.do("call", cx.op("getattr", generator, "close"))
        cx.throw("reraise", guarded.error)
    return cx.op("getitem", returned, 0)
