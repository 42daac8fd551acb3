"""What jit functions and Programs share: the ways to run them, and their options."""

import copy
import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from anabranch.graph.nodes import Callee
from anabranch.runtime.callers import Caller, ThreadCaller, current_caller
from anabranch.runtime.cursor import Cursor
from anabranch.runtime.loader import LoadedProgram
from anabranch.runtime.run import Run
from anabranch.runtime.tracing import new_run
from anabranch.runtime.workers import Runtime, default_runtime

_THREAD_CALLER = ThreadCaller()


@dataclass(frozen=True)
class Options:
    processors: Sequence[str] = ("native", "numpy")
    streams: int | None = None
    priority: int = 0
    runtime: Runtime | None = None
    read_ahead: int | str = 0


class Runnable(Callee):
    _options = Options()
    _priority = 0
    _signature: inspect.Signature
    #: How many arguments a call has if it needs no binding.
    _arity = -1

    def _set_signature(self, signature: inspect.Signature) -> None:
        self._signature = signature
        kinds = [parameter.kind for parameter in signature.parameters.values()]
        plain = all(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)
        self._arity = len(kinds) if plain else -1

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        if len(args) == self._arity and not kwargs:
            return args
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def _load(self, arguments: tuple[Any, ...]) -> LoadedProgram:
        raise NotImplementedError

    def _cancellable(self, function: Any, cursor: Cursor) -> Any:
        return function

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any], caller: Caller) -> Run:
        runtime = self._options.runtime or default_runtime()
        return new_run(self, self._bind(args, kwargs), runtime, caller)

    async def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run on the workers. A cancel stops the work, and is raised once it has stopped."""
        run = self._run(args, kwargs, current_caller())
        return await run.complete(run.main_cursor())

    def run_sync(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run to the end, blocking this thread."""
        run = self._run(args, kwargs, _THREAD_CALLER)
        try:
            run.complete(run.main_cursor()).send(None)
        except StopIteration as done:
            return done.value

    def options(self, **changes: Any) -> Self:
        """A twin that runs with other options."""
        twin = copy.copy(self)
        twin._options = replace(self._options, **changes)
        twin._priority = twin._options.priority
        return twin
