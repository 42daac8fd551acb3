"""Inlines the likely callee of a call on an unknown object, behind a test made at run time.

A wrong guess costs only the test, so guesses need no guard on the arguments.
"""

from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any

from anabranch.frontend.context import Exact, Lowering
from anabranch.frontend.definitions import is_users
from anabranch.frontend.flow import leave_if
from anabranch.frontend.inlining import Use
from anabranch.frontend.invoking import (
    Keywords,
    call_within,
    class_attribute,
    has_plain_lookup,
    invoke,
)
from anabranch.frontend.looping import has_user_loop
from anabranch.graph.nodes import Block, Break, Constant, Scope, Value

_MOST_GUESSES = 4


def likely_classes(cx: Lowering, owner: Value, name: str, of: type = FunctionType) -> list[type]:
    """The user's classes that `owner` may belong to, in which `name` is a method or a property."""
    fact = cx.hint(owner) or cx.facts.get(owner)
    if fact and not isinstance(fact, Exact):
        return []
    found = []
    for kind in [fact.kind] if isinstance(fact, Exact) else cx.attempt.sightings.classes.values():
        member = class_attribute(cx, kind.__mro__, name, guard=False)
        if type(member) is not of or not has_plain_lookup(cx, kind, member):
            continue
        function = _function_of(member)
        if type(function) is FunctionType and is_users(function, cx.attempt.package):
            found.append(kind)
    return [] if cx.findings.knows("rebound", "attribute", name) else found[:_MOST_GUESSES]


def _function_of(member: Any) -> Any:
    return member.fget if type(member) is property else member


def guess_member(
    cx: Lowering,
    owner: Value,
    name: str,
    classes: Sequence[type],
    arguments: tuple[Sequence[Value], Keywords],
    otherwise: Callable[[], Value],
) -> Value:
    """Call a method, or read a property, of whichever of `classes` the owner turns out to be."""
    if not classes:
        return otherwise()
    result = Value()
    with cx.scope() as done:
        for kind in classes:
            block: Block = []
            with cx.inside(block), cx.scope() as missed:
                inlined = _as_instance(cx, owner, kind, name, arguments, missed)
                if inlined:
                    cx.assign([result], [inlined])
                    cx.add(Break(done))
            cx.block += block if inlined else []
        cx.assign([result], [otherwise()])
    return result


def _as_instance(
    cx: Lowering,
    owner: Value,
    kind: type,
    name: str,
    arguments: tuple[Sequence[Value], Keywords],
    missed: Scope,
) -> Value | None:
    member = class_attribute(cx, kind.__mro__, name, guard=True)
    if not isinstance(cx.facts.get(owner), Exact):
        leave_if(cx, cx.op("is", cx.op("type_of", owner), kind), False, missed)
        owner = cx.temporary(owner)
        cx.facts[owner] = Exact(kind)
    if kind.__dictoffset__ and type(member) is FunctionType and name != "__call__":
        leave_if(cx, cx.op("shadows", owner, name, Constant(value=member)), True, missed)
    positional, keywords = arguments
    function = Constant(value=_function_of(member))
    return call_within(cx, function, [owner, *positional], keywords, Use.PLAIN)


def guess_callee(
    cx: Lowering, callee: Value, name: str, positional: Sequence[Value], keywords: Keywords
) -> Value:
    """Call an object, which was found under the attribute `name` if that is not empty."""
    if isinstance(callee, Constant):
        made = _construct(cx, callee.value, positional, keywords)
        return made or invoke(cx, callee, positional, keywords)
    functions = {} if callee in cx.facts else cx.attempt.sightings.functions.get(name, {})
    classes = likely_classes(cx, callee, "__call__")
    if not functions and not classes:
        return invoke(cx, callee, positional, keywords)
    result = Value()
    with cx.scope() as done:
        for function in list(functions.values())[:_MOST_GUESSES]:
            with cx.scope() as missed:
                leave_if(cx, cx.op("is", callee, function), False, missed)
                cx.assign([result], [invoke(cx, Constant(value=function), positional, keywords)])
                cx.add(Break(done))
        unknown = partial(invoke, cx, callee, positional, keywords)
        called = guess_member(cx, callee, "__call__", classes, (positional, keywords), unknown)
        cx.assign([result], [called])
    return result


def _construct(
    cx: Lowering, kind: Any, positional: Sequence[Value], keywords: Keywords
) -> Value | None:
    """A new instance of a plain class whose `__init__` loops, and so has to be cancellable."""
    if type(kind) is not type:
        return None
    new, init = (class_attribute(cx, kind.__mro__, n, guard=False) for n in ("__new__", "__init__"))
    if new is not object.__new__ or not has_user_loop(init):
        return None
    for name in ("__new__", "__init__"):
        class_attribute(cx, kind.__mro__, name, guard=True)
    instance = cx.op("call", new, kind)
    cx.facts[instance] = Exact(kind)
    cx.do("check_init", invoke(cx, Constant(value=init), [instance, *positional], keywords))
    return instance
