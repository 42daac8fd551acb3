"""`jit`: a NumPy function as something to await."""

import copy
import functools
import inspect
import threading
from collections.abc import Callable
from types import MethodType
from typing import Any

from anabranch.awaitable import Runnable
from anabranch.compiler import compile_graph
from anabranch.runtime.loader import LoadedProgram, Loader

_MOST_VARIANTS = 16


class JitFunction(Runnable):
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = self._plain = function
        self._receiver: tuple[Any, ...] = ()
        self._set_signature(inspect.signature(function, follow_wrapped=False))
        self._variants: dict[Any, list[tuple[Callable[[Any], bool], Loader]]] = {}
        self._lock = threading.Lock()

    def __get__(self, instance: Any, owner: type | None = None) -> "JitFunction":
        if instance is None:
            return self
        bound = copy.copy(self)
        bound._receiver = (instance,)
        bound._function = bound.__wrapped__ = MethodType(self._plain, instance)  # type: ignore[attr-defined]
        return bound

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        return super()._bind(self._receiver + args, kwargs)

    def _load(self, arguments: tuple[Any, ...]) -> LoadedProgram:
        from anabranch.frontend import capture

        native, streams = key = "native" in self._options.processors, self._options.streams
        variants = self._variants.setdefault(key, [])
        for holds, loader in variants:
            if holds(arguments):
                return loader.load(arguments)
        with self._lock:
            if not (variants and variants[0][0](arguments)):
                captured = capture(self._plain, arguments)  # type: ignore[arg-type]
                loader = Loader(compile_graph(captured.graph, streams), native, lambda code: True)
                variants[:] = [(captured.holds, loader), *variants[: _MOST_VARIANTS - 1]]
            return variants[0][1].load(arguments)


def jit(function: Callable[..., Any]) -> JitFunction:
    return JitFunction(function)
