"""Runs a loop that the graph reaches only through a value as a program, so a cancel can stop it."""

from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import Any, Self

from anabranch.api.options import Options
from anabranch.api.runnable import Runnable
from anabranch.builds import Arguments, Variants
from anabranch.errors import CompileError
from anabranch.runtime.cursor import Cursor
from anabranch.runtime.loader import LoadedProgram

_MOST_CODES = 1024
#: A callee that changes on every call would otherwise be compiled on every call.
_MOST_COMPILES = 32


# The front end inlines a function that is an argument, guarding its code and reading its cells on
# each call. So through these, every closure of one definition shares a compile.
def _call(function: Callable[..., Any], args: Arguments) -> Any:
    return function(*args)


def _call_with_keywords(function: Callable[..., Any], args: Arguments, kwargs: Any) -> Any:
    return function(*args, **kwargs)


class _Callee:
    def __init__(self, code: CodeType, loops: bool) -> None:
        #: Kept so that its id, which is its key, stays its own.
        self.code = code
        calls: list[Any] = [_call, _call_with_keywords] if loops else []
        self.variants = [Variants(call) for call in calls]


class Nesting(Runnable):
    """The base of jit functions and Programs. Twins share `_callees`."""

    _callees: dict[int, _Callee]

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def _cancellable(self, function: Any, cursor: Cursor) -> Any:
        plain = function.__func__ if type(function) is MethodType else function
        if type(plain) is not FunctionType:
            return function
        # By id, since hashing a code object reads all of it.
        callee = self._callees.get(id(plain.__code__)) or self._examine(function, plain.__code__)
        if not callee.variants:
            return function
        return _NestedCall(callee, self._callees, self._options).standing_for(function, cursor)

    def _examine(self, function: Any, code: CodeType) -> _Callee:
        from anabranch.frontend import has_user_loop

        if len(self._callees) >= _MOST_CODES:
            self._callees.clear()
        return self._callees.setdefault(id(code), _Callee(code, has_user_loop(function)))


class _NestedCall(Nesting):
    _is_generator = False

    def __init__(self, callee: _Callee, callees: dict[int, _Callee], options: Options) -> None:
        self.__name__ = callee.code.co_name
        self._callee, self._callees = callee, callees
        self._options, self._priority = options, options.priority

    def standing_for(self, function: Any, cursor: Cursor) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            arguments = (function, args, kwargs) if kwargs else (function, args)
            if self._compile(self._callee.variants[bool(kwargs)], arguments):
                return self._run_within(cursor, arguments, {})
            return function(*args, **kwargs)

        return call

    def _compile(self, variants: Variants, arguments: Arguments) -> bool:
        if variants.compiles >= _MOST_COMPILES:
            known = variants.under(self._options)
            if not any(holds(arguments) for holds, _ in known):
                return False
        try:
            self._build = variants.build(arguments, self._options)
        except CompileError:
            variants.compiles = _MOST_COMPILES
            return False
        return True

    def _bind(self, args: Arguments, kwargs: dict[str, Any]) -> Arguments:
        return args

    def _load(self, arguments: Arguments) -> LoadedProgram:
        return self._build.loader.load(arguments)

    def _cancellable(self, function: Any, cursor: Cursor) -> Any:
        # A callee that could not be inlined comes back here, and has to run as it is.
        if getattr(function, "__code__", None) is self._callee.code:
            return function
        return super()._cancellable(function, cursor)
