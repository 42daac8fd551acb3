"""Tells which calls of an `async def` function only work on the thread of its event loop."""

import contextlib
import functools
import inspect
from collections.abc import Iterator
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from anabranch.ops.statements import opaque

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


@functools.lru_cache(maxsize=1024)
def names_in(code: CodeType) -> frozenset[str]:
    """The globals and attributes that some code, or code nested in it, mentions."""
    nested = (names_in(item) for item in code.co_consts if isinstance(item, CodeType))
    return frozenset(code.co_names).union(*nested)


def reached_by(function: FunctionType, receiver: Any = None) -> Iterator[Any]:
    """The globals, cell contents and attributes of `receiver` that a function mentions."""
    names = names_in(function.__code__)
    for name in names:
        if name in function.__globals__:
            yield function.__globals__[name]
        if receiver is not None:
            found = inspect.getattr_static(receiver, name, None)
            if inspect.ismemberdescriptor(found):
                with contextlib.suppress(AttributeError, TypeError):
                    found = found.__get__(receiver)
            yield MethodType(found, receiver) if type(found) is FunctionType else found
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            yield cell.cell_contents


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
    if type(callee) not in (FunctionType, MethodType, BuiltinMethodType):
        special = "__init__" if issubclass(type(callee), type) else "__call__"
        if type(method := inspect.getattr_static(callee, special, None)) is FunctionType:
            pending.append(MethodType(method, callee))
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
