"""Tells which calls of an `async def` function only work on the thread of its event loop."""

import functools
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

from anabranch.ops.callees import entry_method, names_in, reached_by
from anabranch.ops.record import opaque

_LOOP_PACKAGES = frozenset({"trio", "asyncio", "_asyncio", "anyio", "sniffio", "uvloop"})
#: Code that uses one of these names is taken to use the loop, whatever object it has in hand.
_LOOP_METHODS = frozenset(
    {"send_nowait", "receive_nowait", "start_soon", "create_task", "call_soon", "call_later"}
)
#: These mention asyncio, if at all, only to notice it. Their work is for a worker.
_WORKER_PACKAGES = frozenset({"numpy", "scipy", "logging", "unittest", "anabranch"})
_MOST_OBJECTS = 64


def _from_loop_package(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _LOOP_PACKAGES


def _belongs_to_loop(item: Any) -> bool:
    kind = type(item)
    if issubclass(kind, ModuleType):
        return _from_loop_package(item.__name__)
    if kind is FunctionType or kind is BuiltinMethodType:
        return _from_loop_package(item.__module__)
    bases = (item if issubclass(kind, type) else kind).__mro__
    return any(_from_loop_package(base.__module__) for base in bases)


def _parts(item: Any) -> list[Any]:
    """What calling `item` plainly touches."""
    kind = type(item)
    if kind is functools.partial:
        return [item.func]
    if kind is BuiltinMethodType:
        return [item.__self__]
    if kind is MethodType:
        receiver, function = item.__self__, item.__func__
        if type(function) is not FunctionType:
            return [receiver, function]
        if function.__module__ == "contextlib":
            frame = getattr(getattr(receiver, "gen", None), "gi_frame", None)
            if frame is not None:
                used = [frame.f_globals.get(name) for name in names_in(frame.f_code)]
                return [*used, *frame.f_locals.values()]
        return [receiver, function, *reached_by(function, receiver)]
    return list(reached_by(item)) if kind is FunctionType else []


@opaque
def needs_loop(callee: Any) -> bool:
    """Whether `callee` is part of trio, asyncio or AnyIO, or plainly uses such a part."""
    pending = [callee]
    if method := entry_method(callee):
        pending.append(method)
    seen: set[object] = set()
    for item in pending:
        if _belongs_to_loop(item):
            return True
        function = item.__func__ if type(item) is MethodType else item
        key = (id(function), type(item))
        if key in seen or len(seen) > _MOST_OBJECTS:
            continue
        seen.add(key)
        if type(function) is FunctionType:
            if not _LOOP_METHODS.isdisjoint(function.__code__.co_names):
                return True
            if str(function.__module__).partition(".")[0] in _WORKER_PACKAGES:
                continue
        pending += _parts(item)
    return False
