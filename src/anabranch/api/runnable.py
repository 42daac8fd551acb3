"""What jit functions and Programs share: the ways to run them, and their options."""

import copy
import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from anabranch import gil
from anabranch.api.batches import Batch
from anabranch.api.options import Options, OptionValues
from anabranch.errors import check_integer
from anabranch.graph.nodes import Callee
from anabranch.runtime.callers import Caller, ThreadCaller, current_caller, in_thread
from anabranch.runtime.iterate import Iteration
from anabranch.runtime.loader import LoadedProgram
from anabranch.runtime.run import Run, wrong_use
from anabranch.runtime.tracebacks import hide_our_frames
from anabranch.runtime.traced import new_run
from anabranch.runtime.workers import default_runtime

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from rich.progress import Progress

T = TypeVar("T")
#: How many items of a `map` an executor, whose size we cannot know, is given at once.
_EXECUTOR_CONCURRENCY = 256


class Runnable(Callee):
    _options = Options()
    _priority = 0
    _signature: inspect.Signature
    #: How many arguments a call has if it needs no binding.
    _arity = -1
    #: None if that is only known once it is compiled.
    _is_generator: bool | None = None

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

    def _cancellable(self, function: Any) -> Any:
        return function

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any], caller: Caller) -> Run:
        if self._is_generator:
            raise wrong_use(self, is_generator=True)
        return self._new_run(self._bind(args, kwargs), caller)

    def _new_run(self, arguments: tuple[Any, ...], caller: Caller) -> Run:
        return new_run(self, arguments, self._options.runtime or default_runtime(), caller)

    async def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run on the workers. A cancel stops the work, and is raised once it has stopped."""
        try:
            caller = current_caller()
            await caller.raise_if_cancelled()
            run = self._run(args, kwargs, caller)
            return await run.complete(run.main_cursor())
        except BaseException as error:
            hide_our_frames(error)
            raise

    def run_sync(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run to the end on this thread. Inside another run's kernel, it stops with that run."""
        try:
            run = self._run(args, kwargs, ThreadCaller())
            return run.finish_here(run.main_cursor(), gil.this_thread.cursor)
        except BaseException as error:
            hide_our_frames(error)
            raise

    async def _off_the_loop(self, function: Callable[[], T]) -> T:
        """Compile off the event loop, taking no worker's place. A cancel waits for it."""
        caller = current_caller()
        await caller.raise_if_cancelled()
        return await in_thread(caller, function)

    def iterate(self, /, *args: Any, **kwargs: Any) -> Iteration:
        """Run a generator: `async with fn.iterate(...) as values: async for value in values`.

        Each value is a snapshot. Leaving the block stops the run, and waits for it to stop.
        """
        if self._is_generator is False:
            raise wrong_use(self, is_generator=False)
        return Iteration(partial(self._new_run, self._bind(args, kwargs)), self._options.read_ahead)

    async def map(
        self,
        items: Iterable[tuple[Any, ...]],
        /,
        executor: "Executor | None" = None,
        *,
        concurrency: int | None = None,
        return_exceptions: bool = False,
        progress: "bool | Progress" = False,
    ) -> list[Any]:
        """Run once for each tuple of arguments, and give the results in order.

        A failure or a cancel stops the other items, and is raised once they have stopped.

        Args:
            executor: any `concurrent.futures` executor; by default the runtime's workers.
            concurrency: the most items under way; twice the workers, or 256 on an executor.
            return_exceptions: put an item's error in its place in the list, and go on.
            progress: show a bar on standard error, or add one to a rich `Progress`.
        """
        if self._is_generator:
            raise wrong_use(self, is_generator=True)
        if executor is not None and not hasattr(executor, "submit"):
            raise TypeError(f"executor must be a concurrent.futures executor, not {executor!r}")
        if concurrency is None:
            workers = (self._options.runtime or default_runtime()).workers
            concurrency = 2 * workers if executor is None else _EXECUTOR_CONCURRENCY
        check_integer("concurrency", concurrency, 1)
        try:
            return await Batch(self, items, return_exceptions).run(executor, concurrency, progress)
        except BaseException as error:
            hide_our_frames(error)
            raise

    def options(self, **changes: Unpack[OptionValues]) -> Self:
        """A twin that shares this one's compiled code, and runs with other options.

        Args:
            processors: `["native", "numpy"]`, or `["numpy"]` for no generated code.
            streams: the most streams that the compiler may use.
            priority: higher runs first.
            runtime: the `Runtime` whose workers run it.
            read_ahead: how many values a generator may lead its reader by, or "latest".
        """
        twin = copy.copy(self)
        twin._options = self._options.changed(changes)
        twin._priority = twin._options.priority
        return twin
