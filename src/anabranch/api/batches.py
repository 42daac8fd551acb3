"""`map`: one function over many inputs, on our workers or on an executor."""

import os
import queue
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, NoReturn

from anabranch.runtime.callers import Caller, Helper, ThreadCaller, current_caller, in_thread
from anabranch.runtime.cursor import Cursor, Stopped
from anabranch.runtime.tracebacks import add_note, hide_our_frames

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

    from anabranch.api.runnable import Runnable


class Batch:
    """Hands out items in order, and keeps their results."""

    def __init__(self, function: "Runnable", items: Iterable[Any], return_exceptions: bool) -> None:
        self._function = function
        self._name = getattr(function, "__name__", "program")
        self._total = len(items) if isinstance(items, Sized) else None
        self._items = iter(items)
        self._return_exceptions = return_exceptions
        self._results: list[Any] = []
        self._failures: dict[int, BaseException] = {}
        self._stopped = False
        self._advance: Callable[[], None] = lambda: None

    async def run(self, executor: "Executor | None", concurrency: int, progress: Any) -> list[Any]:
        caller = current_caller()
        await caller.raise_if_cancelled()
        with self._progress_bar(progress):
            if executor is None:
                await self._on_workers(caller, concurrency)
            else:
                await self._on_executor(caller, executor, concurrency)
        if self._failures:
            caller.outlive()
            self._results.clear()
            try:
                raise self._failures[min(self._failures)]
            finally:
                self._failures.clear()
        caller.raise_cancel()
        return self._results

    def _take(self) -> tuple[int, tuple[Any, ...]] | None:
        index = len(self._results)
        try:
            for item in () if self._stopped else self._items:
                if not isinstance(item, tuple):
                    raise TypeError(
                        f"item {index} of {self._name}.map is a {type(item).__name__}, "
                        "not a tuple of arguments.\n"
                        "  For a function of one argument, pass [(x,) for x in xs] or zip(xs)."
                    )
                self._results.append(None)
                return index, item
        except Exception as error:
            self._failures[index], self._stopped = error, True
        return None

    def _finish(self, index: int, result: Any) -> None:
        self._results[index] = result
        self._advance()

    def _fail(self, index: int, error: BaseException) -> None:
        hide_our_frames(error)
        add_note(error, f"in item {index} of {self._name}.map")
        if self._return_exceptions and isinstance(error, Exception):
            self._finish(index, error)
        elif isinstance(error, Exception) or not self._stopped:
            self._failures[index], self._stopped = error, True

    async def _on_workers(self, caller: Caller, concurrency: int) -> None:
        lanes: list[Helper] = []
        cancelled = False

        def stop() -> None:
            nonlocal cancelled
            if not cancelled:
                self._stopped = cancelled = True
                for each in lanes:
                    each.cancel()

        async def lane() -> None:
            while taken := self._take():
                # Lanes are added as they find work, so that a generous limit costs nothing.
                if len(lanes) < concurrency:
                    lanes.append(caller.spawn(lane))
                try:
                    self._finish(taken[0], await self._function(*taken[1]))
                except BaseException as error:
                    self._fail(taken[0], error)
            if self._stopped:
                stop()

        lanes.append(caller.spawn(lane))
        for each in lanes:
            await each.join(caller, stop)

    async def _on_executor(self, caller: Caller, executor: "Executor", concurrency: int) -> None:
        finished: queue.SimpleQueue[Future[Any] | None] = queue.SimpleQueue()
        pending: dict[Future[Any], tuple[int, _Item]] = {}

        def stop() -> None:
            self._stopped = True
            finished.put(None)

        def collect() -> None:
            if (future := finished.get()) is not None:
                index, _ = pending.pop(future)
                try:
                    self._finish(index, _Answer.of(future))
                except BaseException as error:
                    if not (self._stopped and future.cancelled()):
                        self._fail(index, error)

        def feed() -> None:
            try:
                while not self._stopped:
                    while len(pending) < concurrency and (taken := self._take()):
                        item = _Item(self._function, taken[1])
                        future = executor.submit(item.run)
                        pending[future] = taken[0], item
                        future.add_done_callback(finished.put)
                    if self._stopped or not pending:
                        break
                    collect()
            finally:
                self._stopped = True
                for future, (_, item) in pending.items():
                    future.cancel()
                    item.stop()
                while pending:
                    collect()

        # Submitting may pickle large arrays, or block, so it is kept off the event loop.
        await in_thread(caller, feed, stop)

    @contextmanager
    def _progress_bar(self, progress: Any) -> Iterator[None]:
        if not progress:
            yield
            return
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        shared = isinstance(progress, Progress)
        bar = progress if shared else Progress(*columns, console=Console(stderr=True))
        task = bar.add_task(escape(self._name), total=self._total)
        self._advance = lambda: bar.advance(task)
        with nullcontext() if shared else bar:
            yield


class _Misread(Exception):
    """Carries a result that an executor has taken for an error."""


class _Answer:
    """An item's result, on its way back from an executor."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __iter__(self) -> NoReturn:
        # If a worker dies just after giving a result, Dask's executor unpacks that as an error,
        # and passes on whatever this raises.
        raise _Misread(self.value)

    @staticmethod
    def of(future: "Future[_Answer]") -> Any:
        error = future.exception()
        return error.args[0] if type(error) is _Misread else future.result().value


class _Item:
    """One call, as an executor sees it. It can be stopped if it stays in this process."""

    def __init__(self, function: "Runnable", arguments: tuple[Any, ...]) -> None:
        self._function, self._arguments = function, arguments
        # Dask would otherwise run equal items once, and give them one and the same result.
        self._identity = os.urandom(16)
        self._cursor: Cursor | None = None
        self._stopped = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _Item, (self._function, self._arguments), {"_identity": self._identity}

    def __dask_tokenize__(self) -> bytes:
        return self._identity

    def run(self) -> "_Answer":
        run = self._function._run(self._arguments, {}, ThreadCaller())
        self._cursor = cursor = run.main_cursor()
        if self._stopped:
            self.stop()
        return _Answer(run.finish_here(cursor))

    def stop(self) -> None:
        self._stopped = True
        if cursor := self._cursor:
            cursor.run.halt(cursor, Stopped())
