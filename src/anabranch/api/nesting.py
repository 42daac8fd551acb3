"""Runs a function that the graph reaches only through a value as a program of its own.

A cancel can then stop its loops, and it rounds as it would if it had been inlined.
"""

import inspect
import threading
from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType
from typing import Any, Self

from anabranch import gil
from anabranch.api.binding import Binder
from anabranch.api.builds import Arguments, ClosureVariants
from anabranch.api.runnable import Runnable
from anabranch.errors import CompileError
from anabranch.ops.callees import entry_method, special_method
from anabranch.ops.statements import check_init
from anabranch.runtime.loader import LoadedProgram
from anabranch.runtime.nested import run_within
from anabranch.runtime.tracebacks import hide_our_frames

_MOST_CALLEES = 1024
_MOST_WRAPPED = 8
#: Each level takes several Python frames, so a deep recursion goes on as plain Python.
_DEEPEST = 16
_STARS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class _Depth(threading.local):
    level = 0


_depth = _Depth()


class _Callee:
    """What the closures of one definition, round the same functions, have in common."""

    def __init__(self, function: FunctionType, parts: list[Any], nests: bool) -> None:
        code = function.__code__
        #: Kept so that their ids, which are the key, stay their own.
        self.parts = parts
        #: How many arguments a call has if it needs no binding.
        self.arity = -1 if code.co_flags & _STARS or code.co_kwonlyargcount else code.co_argcount
        self.variants = ClosureVariants() if nests else None


def _codes_within(function: FunctionType) -> list[Any]:
    """One decorator's wrappers share their code, and only some of them wrap a loop."""
    found = [function]
    for each in found:
        for cell in each.__closure__ or ():
            try:
                if type(item := cell.cell_contents) is FunctionType and item not in found:
                    found.append(item)
            except ValueError:
                continue
        if len(found) > _MOST_WRAPPED:
            break
    return [each.__code__ for each in found]


class Nesting(Runnable):
    """The base of jit functions and Programs. Twins share `_callees`."""

    _callees: dict[object, _Callee]

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def _cancellable(self, target: Any) -> Any:
        if type(target) is FunctionType:
            return self._stand_in(target, target, ())
        if type(target) is partial:
            inner = self._cancellable(target.func)
            return (
                target if inner is target.func else partial(inner, *target.args, **target.keywords)
            )
        method = target if type(target) is MethodType else entry_method(target)
        if method is None or type(function := method.__func__) is not FunctionType:
            return target
        if method is target or special_method(type(target), "__call__") is function:
            call = self._stand_in(method, function, (method.__self__,))
            return target if call is method else call
        plain = special_method(type(target), "__call__") is type.__dict__["__call__"]
        if plain and target.__new__ is object.__new__ and self._find(method, function).variants:
            return partial(self._construct, target, function)
        return target

    def _find(self, target: Any, function: FunctionType) -> _Callee:
        code = function.__code__
        parts: list[Any] = _codes_within(function) if function.__closure__ else [code]
        if target is not function:
            receiver = target.__self__
            parts.append(receiver if issubclass(type(receiver), type) else type(receiver))
        # By id, since hashing a code object reads all of it.
        key = id(code) if len(parts) == 1 else tuple(map(id, parts))
        if callee := self._callees.get(key):
            return callee
        from anabranch.frontend import needs_a_graph

        if len(self._callees) >= _MOST_CALLEES:
            self._callees.clear()
        return self._callees.setdefault(key, _Callee(function, parts, needs_a_graph(target)))

    def _stand_in(self, target: Any, function: FunctionType, receiver: Arguments) -> Any:
        callee = self._find(target, function)
        return partial(self._call, callee, function, *receiver) if callee.variants else target

    def _construct(self, kind: type, init: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        instance: Any = object.__new__(kind)
        check_init(self._stand_in(MethodType(init, instance), init, (instance,))(*args, **kwargs))
        return instance

    def _call(self, callee: _Callee, function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        # A stand-in may outlive its run, in a `map` that was returned.
        cursor, level = gil.this_thread.cursor, _depth.level
        if cursor is None or level >= _DEEPEST or not (variants := callee.variants):
            return function(*args, **kwargs)
        bound = args if len(args) == callee.arity and not kwargs else Binder(function)(args, kwargs)
        arguments = (*bound, function)
        try:
            program = variants.build(arguments, self._options).loader.load(arguments)
        except CompileError:
            callee.variants = None
        if callee.variants is None:
            return function(*args, **kwargs)
        _depth.level = level + 1
        try:
            return run_within(_NestedCall(self, function, program), arguments, cursor)
        except BaseException as error:
            hide_our_frames(error)
            raise
        finally:
            _depth.level = level


class _NestedCall:
    """The owner of a nested run."""

    __slots__ = ("__name__", "_cancellable", "_function", "_priority", "_program")

    def __init__(self, outer: Nesting, function: FunctionType, program: LoadedProgram) -> None:
        self.__name__, self._priority = function.__name__, outer._priority
        self._cancellable: Callable[..., Any] = outer._cancellable
        self._function: Any = function
        self._program = program

    def _load(self, arguments: Arguments) -> LoadedProgram:
        return self._program
