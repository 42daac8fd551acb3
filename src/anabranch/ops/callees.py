"""What can be told of a callable without calling it."""

import contextlib
import functools
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any
from weakref import WeakKeyDictionary

from anabranch import gil
from anabranch.ops.record import opaque

_names: WeakKeyDictionary[CodeType, frozenset[str]] = WeakKeyDictionary()


def names_in(code: CodeType) -> frozenset[str]:
    """The globals and attributes that some code, or code nested in it, mentions."""
    if (names := _names.get(code)) is None:
        nested = (names_in(item) for item in code.co_consts if isinstance(item, CodeType))
        names = _names[code] = frozenset(code.co_names).union(*nested)
    return names


def reached_by(function: FunctionType, receiver: Any = None) -> Iterator[Any]:
    """The globals, cell contents and attributes of `receiver` that a function mentions."""
    for name in names_in(function.__code__):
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


def special_method(kind: type, name: str) -> Any:
    """What the interpreter finds on a class, with no descriptor run; None if there is nothing."""
    for base in kind.__mro__:
        if name in (members := base.__dict__):
            return members[name]
    return None


def entry_method(callee: Any) -> MethodType | None:
    """The `__call__` of an object or else the `__init__` of a class, if written in Python."""
    method = special_method(type(callee), "__call__")
    if type(method) is not FunctionType and issubclass(type(callee), type):
        method = special_method(callee, "__init__")
    return MethodType(method, callee) if type(method) is FunctionType else None


@opaque
def called_from(callee: Any, place: FunctionType, surely: bool) -> Any:
    """`callee`, called by way of `place` if it `surely` needs that or is a logger's method."""
    if surely or (type(callee) is MethodType and getattr(callee, "__module__", "") == "logging"):
        return functools.partial(place, callee)
    return callee


@opaque
def cancellable(function: Any) -> Any:
    """A stand-in for a callback, whose loops stop with the run that calls it."""
    cursor = gil.this_thread.cursor
    return function if cursor is None else cursor.cancellable(function)
