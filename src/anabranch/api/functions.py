"""`jit`: a NumPy function as something to await."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from types import FunctionType, MethodType
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    Unpack,
    overload,
)

import numpy as np

from anabranch.api import shipping
from anabranch.api.binding import Binder
from anabranch.api.builds import Arguments, Build, Variants
from anabranch.api.nesting import Nesting
from anabranch.api.options import OptionValues
from anabranch.api.programs import Program
from anabranch.errors import CompileError, ProgramError
from anabranch.program.code import Code, Port
from anabranch.runtime.loader import LoadedProgram

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
S = TypeVar("S")

_GENERATORS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


class JitFunction(Nesting, Generic[P, R]):
    """What `jit` makes. Binding it to an instance, or giving it options, makes a twin."""

    __name__: str
    __qualname__: str
    __wrapped__: Callable[P, Any]
    #: The instance or class that a method is bound to, if any.
    _receiver: Arguments = ()
    #: For a twin, the function that it was first made from.
    _original: Any = None

    def __init__(self, function: FunctionType) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._is_generator = bool(function.__code__.co_flags & _GENERATORS)
        self._binder = Binder(function)
        self._variants = Variants(function)
        self._current = self._variants.under(self._options)
        self._callees = {}

    if TYPE_CHECKING:

        async def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...
        def run_sync(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "JitFunction[Concatenate[S, Q], R]", instance: S, owner: type | None = None
    ) -> "JitFunction[Q, R]": ...
    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None or self._receiver else _bound(self, instance)

    def options(self, **changes: Unpack[OptionValues]) -> Self:
        """A twin that runs with other options, and shares this function's compiled code."""
        twin = super().options(**changes)
        twin._original = self._original or self
        twin._current = twin._variants.under(twin._options)
        return twin

    def compile(self, /, *args: Any, **kwargs: Any) -> Program:
        """A Program, warmed for such arguments if any are given. None of your code is run."""
        count = len(self._parameters())
        if not (args or kwargs) and count:
            program = FunctionProgram(self, self._receiver + (None,) * count)
            program._build()
            return program
        arguments = self._bind(args, kwargs)
        self._build(arguments).warm(arguments)
        return FunctionProgram(self, arguments)

    async def prepare(self, /, *args: Any, **kwargs: Any) -> Program:
        """`compile`, off the event loop. A cancel is raised once the compile has ended."""
        return await self._off_the_loop(functools.partial(self.compile, *args, **kwargs))

    def _parameters(self) -> list[inspect.Parameter]:
        """Those that a caller supplies. A decorator's `__signature__` may say otherwise."""
        function = self._variants.function
        bare = FunctionType(
            function.__code__, {}, None, function.__defaults__, function.__closure__
        )
        bare.__kwdefaults__ = function.__kwdefaults__
        return [*inspect.signature(bare).parameters.values()][len(self._receiver) :]

    def _bind(self, args: Arguments, kwargs: dict[str, Any]) -> Arguments:
        return self._binder(self._receiver + args, kwargs)

    def _build(self, arguments: Arguments) -> Build:
        return self._variants.build(arguments, self._options)

    def _load(self, arguments: Arguments) -> LoadedProgram:
        for holds, build in self._current:
            if holds(arguments):
                return build.loader.load(arguments)
        return self._build(arguments).loader.load(arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        if shipping.is_importable(self, self.__module__, self.__qualname__):
            return shipping.find, (self.__module__, self.__qualname__)
        if self._original is None:
            return shipping.by_value(self)
        if self._receiver:
            unbound = self._original.options(**self._options.values())
            return _bound, (unbound, *self._receiver)
        return shipping.with_options, (self._original, self._options.values())

    def __getstate__(self) -> tuple[Any, ...]:
        return self._variants.function, self._options.values()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        function, options = state
        self.__dict__.update(vars(JitFunction(function).options(**options)), _original=None)

    def __repr__(self) -> str:
        return f"<jit {'method' if self._receiver else 'function'} {self.__qualname__}>"


def _bound(function: JitFunction[Any, R], receiver: Any) -> JitFunction[Any, R]:
    twin = function.__copy__()
    twin._original = function._original or function
    twin._receiver = (receiver,)
    twin._function = twin.__wrapped__ = MethodType(function._function, receiver)
    return twin


class _ClassMethod(classmethod):  # type: ignore[type-arg]
    """From Python 3.13, `classmethod` would bind the call but not `run_sync` and the rest."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        function: Any = self.__func__
        return _bound(function, type(instance) if owner is None else owner)


class FunctionProgram(Program):
    """What `compile` gives. It asks its function for the code, and so never goes stale."""

    def __init__(self, function: JitFunction[Any, Any], arguments: Arguments) -> None:
        self._origin = function
        # Which code is right never depends on these, and they may be large.
        self._examples = tuple(None if type(a) in (np.ndarray, list) else a for a in arguments)
        self._function, self._callees = function._function, function._callees
        self._options, self._priority = function._options, function._priority
        self.__name__, self._is_generator = function.__name__, function._is_generator
        self.inputs, self.outputs = [Port(each.name) for each in function._parameters()], ()

    def options(self, **changes: Unpack[OptionValues]) -> Self:
        return type(self)(self._origin.options(**changes), self._examples)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._origin, self._no_examples())

    def _no_examples(self) -> Arguments:
        return self._origin._receiver + (None,) * len(self.inputs)

    def _bind(self, args: Arguments, kwargs: dict[str, Any]) -> Arguments:
        return self._origin._bind(args, kwargs)

    def _build(self) -> Build:
        return self._origin._build(self._examples)

    def _warm(self, arguments: Arguments) -> None:
        self._origin._build(arguments).warm(arguments)

    def _load(self, arguments: Arguments) -> LoadedProgram:
        return self._origin._load(arguments)

    def _self_contained(self) -> Code:
        if self._origin._receiver:
            raise ProgramError(
                f"the method {self.__name__} cannot be a function of a hand-written program.\n"
                "  Compile it from its class, and pass the instance as the first input."
            )
        return self._to_save()[0]

    def _to_save(self) -> tuple[Code, Arguments]:
        self._signature = inspect.Signature(self._origin._parameters())
        # With no examples nothing is inlined from an argument, so the code needs no guard on them.
        return self._origin._build(self._no_examples()).code, self._origin._receiver


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> JitFunction[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> JitFunction[P, R]: ...


@overload
def jit(
    function: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[OptionValues]
) -> JitFunction[P, R]: ...
@overload
def jit(function: Callable[P, R], /, **options: Unpack[OptionValues]) -> JitFunction[P, R]: ...
@overload
def jit(**options: Unpack[OptionValues]) -> _Decorator: ...
def jit(function: Any = ..., /, **options: Any) -> Any:
    """Make a function, method or generator awaitable, cancellable and fast.

    It is compiled at its first call. The keywords are those of `options`. Put `jit` above
    `classmethod` or `staticmethod`.
    """
    if function is ...:
        return functools.partial(jit, **options)
    if isinstance(function, staticmethod | classmethod):
        wrapper = staticmethod if isinstance(function, staticmethod) else _ClassMethod
        return wrapper(jit(function.__func__, **options))
    if type(function) is MethodType:
        return _bound(jit(function.__func__, **options), function.__self__)
    if isinstance(function, JitFunction):
        return function.options(**options)
    if type(function) is not FunctionType:
        raise CompileError(
            f"jit takes a Python function or method, not {function!r:.80}.\n"
            "  Call it from a function of your own, and decorate that."
        )
    made: JitFunction[Any, Any] = JitFunction(function)
    if options:
        made = made.options(**options)
        made._original = None
    return made
