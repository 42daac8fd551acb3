"""Attributes: those of modules and classes are resolved at capture, data is read at each use."""

import ast
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from anabranch.frontend.context import Bound, Lowering, RunSync, Super, lowers
from anabranch.frontend.definitions import is_users
from anabranch.frontend.guards import Hint
from anabranch.frontend.inlining import Use
from anabranch.frontend.invoking import (
    MISSING,
    call_within,
    class_attribute,
    has_plain_lookup,
    host,
    loop_test,
    settle,
    where_it_belongs,
)
from anabranch.frontend.speculation import guess_member, likely_classes
from anabranch.frontend.variables import resolve_global
from anabranch.graph.nodes import Callee, Constant, Value
from anabranch.ops import OPS

#: The properties of a cancel scope, which talk to the event loop.
_LOOP_PROPERTIES = frozenset({"deadline", "relative_deadline", "shield", "cancel_called"})
#: These give an array's address, which does not keep it alive.
_ADDRESSES = frozenset({"ctypes", "__array_interface__"})


@lowers(ast.Attribute)
def _attribute(cx: Lowering, node: ast.Attribute) -> Value:
    return load_attribute(cx, cx.expression(node.value), node.attr)


def load_attribute(cx: Lowering, owner: Value, name: str) -> Value:
    if known := known_attribute(cx, owner, name):
        return known
    if name in _ADDRESSES:
        # A variable is freed after its last use only if it holds an array.
        cx.assign([Value("pinned")], [cx.op("make_list", owner)])

    def read() -> Value:
        table = f"@{name}"
        return cx.op(table, owner) if table in OPS else _access(cx, "getattr", owner, name)

    return guess_member(cx, owner, name, likely_classes(cx, owner, name, property), ([], {}), read)


def change_attribute(cx: Lowering, owner: Value, name: str, value: Value | None) -> None:
    """Set an attribute or, with no value, delete it."""
    if (hint := cx.hint(owner)) and issubclass(type(hint.seen), ModuleType):
        cx.findings.learn("rebound", id(vars(hint.seen)), name)
    cx.findings.learn("rebound", "attribute", name)
    if value is None:
        cx.do("delattr", owner, name)
    elif name in _LOOP_PROPERTIES:
        _access(cx, "setattr", owner, name, value)
    else:
        cx.do("setattr", owner, name, value)


def _access(cx: Lowering, op: str, owner: Value, name: str, *value: Value) -> Value:
    return where_it_belongs(
        cx,
        loop_test(cx, owner) if name in _LOOP_PROPERTIES else cx.value(False),
        lambda: host(cx, op, [owner, name, *value], awaits=False),
        lambda: cx.op(op, owner, name, *value),
    )


def known_attribute(cx: Lowering, owner: Value, name: str) -> Value | None:
    """An attribute that is code: a module's function, a method, or an inlined property."""
    owner = settle(cx, owner)
    fact = cx.hint(owner) or cx.facts.get(owner)
    if name == "run_sync" and _is_jit(cx, owner):
        method = cx.derive("getattr", owner, name)
        cx.facts[method] = RunSync(owner)
        return method
    if isinstance(fact, Super) and (hint := cx.hint(fact.receiver)):
        classes = type(hint.seen).__mro__
        if fact.after in classes:
            later = classes[classes.index(fact.after) + 1 :]
            return _member(cx, owner, fact.receiver, hint, later, name)
    if not isinstance(fact, Hint):
        return None
    seen, kind = fact.seen, type(fact.seen)
    if isinstance(owner, Constant):
        if issubclass(kind, ModuleType):
            return resolve_global(cx, vars(seen), name)
        if kind is np.ufunc and (op := OPS.get(f"np.{seen.__name__}.{name}")):
            return Constant(value=op.kernel) if op.kernel == getattr(seen, name) else None
    if issubclass(kind, type):
        plain = class_attribute(cx, kind.__mro__, name, guard=False) is MISSING
        return _member(cx, owner, None, fact, seen.__mro__, name) if plain else None
    return _member(cx, owner, owner, fact, kind.__mro__, name)


def _is_jit(cx: Lowering, value: Value) -> bool:
    fact = cx.facts.get(value)
    hint = cx.hint(fact.function if isinstance(fact, Bound) else value)
    if hint is None or not issubclass(type(hint.seen), Callee):
        return False
    cx.guards.same_type(hint)
    return True


def _member(
    cx: Lowering,
    owner: Value,
    instance: Value | None,
    hint: Hint,
    classes: tuple[type, ...],
    name: str,
) -> Value | None:
    """A method or property of the user's, reached through an instance or the class itself."""
    member = class_attribute(cx, classes, name, guard=False)
    function = _function_of(member)
    if function is None or cx.findings.knows("rebound", "attribute", name):
        return None
    if type(function) is FunctionType and not is_users(function, cx.attempt.package):
        return None
    if not has_plain_lookup(cx, type(hint.seen), member) if instance else type(member) is property:
        return None
    if instance is owner and type(member) is not property and type(hint.seen).__dictoffset__:
        if name in object.__getattribute__(hint.seen, "__dict__"):
            return None
        cx.guards.same_type(hint)
        cx.guards.require(f"{name!r} not in {hint.path}.__dict__")
    if instance:
        cx.guards.same_type(hint)
    else:
        cx.guards.same(hint.path, hint.seen)
    class_attribute(cx, classes, name, guard=True)
    code = Constant(value=function)
    if instance and type(member) is property:
        return call_within(cx, code, [instance], {}, Use.PLAIN)
    if type(member) is classmethod:
        instance = Constant(value=type(hint.seen) if instance else hint.seen)
    if type(member) is staticmethod or instance is None:
        return code
    method = cx.derive("getattr", owner, name)
    cx.facts[method] = Bound(code, instance)
    return method


def _function_of(member: Any) -> Any:
    if type(member) in (staticmethod, classmethod):
        member = member.__func__
    elif type(member) is property:
        member = member.fget
    is_jit = issubclass(type(member), Callee) and type(member._function) is FunctionType
    return member if is_jit or type(member) is FunctionType else None
