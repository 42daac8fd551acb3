"""Reads the values that a running generator yields."""

import threading
import types
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn, Self

from anabranch.runtime import hosts
from anabranch.runtime.callers import Caller, Wake, current_caller, ignore
from anabranch.runtime.cursor import Cursor
from anabranch.runtime.frames import is_cancel
from anabranch.runtime.run import Run
from anabranch.runtime.tracebacks import hide_our_frames

_END = object()
#: A reader that always finds a value ready lets other tasks run after this many.
_LONGEST_STREAK = 32


class _InStep:
    """The run goes on only while the reader waits for a value, and in the reader's own task."""

    def __init__(self, run: Run, cursor: Cursor) -> None:
        self._run, self._cursor = run, cursor
        self._steps: Coroutine[Any, Any, Any] | None = None
        self._over = self._leaving = self._under_way = False
        self._on_rest: Wake = ignore
        self._value: Any = None

    def offer(self, value: Any) -> bool:
        self._value = value
        return False

    @types.coroutine
    def wait(self, caller: Caller) -> Generator[Any, Any, BaseException | None]:
        yield self
        return GeneratorExit() if self._leaving else None

    async def next(self, reader: Caller) -> Any:
        if self._over:
            return _END
        self._steps = self._steps or self._run.complete(self._cursor)
        self._over = self._under_way = True
        try:
            if await hosts.resume(self._steps, until=self) is not self:
                return _END
            self._over = False
            return self._value
        except GeneratorExit:
            if self._leaving:
                return _END
            raise
        finally:
            self._value, self._under_way = None, False
            self._rest()

    def _rest(self) -> None:
        wake, self._on_rest = self._on_rest, ignore
        wake()

    async def close(self, reader: Caller) -> None:
        self._leaving = True
        if self._under_way:
            # Another task is still waiting for a value, and so has the unwinding to do.
            self._run.halt(self._cursor, GeneratorExit())
            await reader.wait(partial(setattr, self, "_on_rest"), self._rest)
            reader.outlive()
        if self._steps is not None and await self.next(reader) is not _END:
            self._run.halt(self._cursor, GeneratorExit())
            await self.next(reader)
            raise RuntimeError("generator ignored GeneratorExit")


class _Ahead:
    """The run has a task of its own, and leaves its values in a buffer."""

    def __init__(self, run: Run, cursor: Cursor, lead: int | None, caller: Caller) -> None:
        self._run, self._cursor = run, cursor
        #: With no lead, only the latest value is kept.
        self._lead = lead
        self._values: deque[Any] = deque(maxlen=None if lead else 1)
        self._lock = threading.Lock()
        self._waiting: dict[str, Wake] = {}
        self._over = False
        self._error: BaseException | None = None
        self._streak = 0
        self._helper = run.helper = caller.spawn(self._produce)

    async def _produce(self) -> None:
        try:
            await self._run.complete(self._cursor)
        except BaseException as error:
            hide_our_frames(error)
            self._error = error
        self._over = True
        self._wake("reader")

    def _has_room(self) -> bool:
        return self._lead is None or len(self._values) < self._lead or bool(self._run.halted)

    def _park(self, who: str, ready: Callable[[], object], wake: Wake) -> None:
        with self._lock:
            self._waiting[who] = wake
        if ready():
            self._wake(who)

    def _wake(self, who: str) -> None:
        with self._lock:
            wake = self._waiting.pop(who, None)
        if wake:
            wake()

    async def _until(self, caller: Caller, who: str, ready: Callable[[], object]) -> None:
        while not (ready() or caller.cancel):
            await caller.wait(partial(self._park, who, ready), partial(self._wake, who))

    def offer(self, value: Any) -> bool:
        self._values.append(value)
        self._wake("reader")
        return self._has_room()

    async def wait(self, caller: Caller) -> None:
        await self._until(caller, "generator", self._has_room)

    async def next(self, reader: Caller) -> Any:
        self._streak = self._streak + 1 if self._values else 0
        if self._streak % _LONGEST_STREAK == _LONGEST_STREAK - 1:
            await reader.wait(lambda wake: wake(), ignore)
        await self._until(reader, "reader", lambda: self._values or self._over)
        reader.raise_cancel()
        if self._values:
            value = self._values.popleft()
            self._wake("generator")
            return value
        self._raise_error()
        return _END

    async def close(self, reader: Caller) -> None:
        self._run.halt(self._cursor, GeneratorExit())
        self._wake("generator")
        await self._helper.join(reader)
        self._values.clear()
        # An error that lay ahead of the reader is one that it never asked for.
        if is_cancel(self._error) or not self._run.was_halted:
            self._error = None
        reader.outlive()
        self._raise_error()

    def _raise_error(self) -> None:
        error, self._error = self._error, None
        if error is not None:
            try:
                raise error
            finally:
                del error


class Iteration:
    """What `iterate` gives: enter it with `async with`, and read it with `async for`.

    Leaving the block stops the generator, and waits for its `finally` blocks.
    """

    def __init__(self, new_run: Callable[[Caller], Run], read_ahead: int | str) -> None:
        self._new_run: Callable[[Caller], Run] | None = new_run
        self._read_ahead = read_ahead
        self._source: _InStep | _Ahead | None = None
        self._reading = False

    async def __aenter__(self) -> Self:
        if self._new_run is None:
            raise RuntimeError("this iteration has been entered before.\n  Call .iterate() again.")
        caller = current_caller()
        await caller.raise_if_cancelled()
        run, self._new_run = self._new_run(caller), None
        if self._read_ahead:
            lead = None if isinstance(self._read_ahead, str) else self._read_ahead
            run.outlet = self._source = _Ahead(run, run.main_cursor(), lead, caller)
        else:
            run.outlet = self._source = _InStep(run, run.main_cursor())
        # A run that the reader awaits must not wait for the place that this one holds.
        admission = run.runtime.admission
        self._inside = admission.mark_inside() if admission else None
        return self

    async def __aexit__(self, *error: object) -> None:
        del error
        source, self._source = self._source, None
        if self._inside:
            with suppress(ValueError):  # Another task is leaving the block.
                self._inside.var.reset(self._inside)
        try:
            if source is not None:
                await source.close(current_caller())
        except BaseException as failure:
            hide_our_frames(failure)
            raise

    def __aiter__(self) -> Self:
        if self._new_run is not None:
            self._refuse()
        return self

    async def __anext__(self) -> Any:
        """In step, a cancel is raised in the generator too; with read-ahead, only here."""
        if self._new_run is not None:
            self._refuse()
        if self._source is None:
            raise StopAsyncIteration
        if self._reading:
            raise RuntimeError("another task is already waiting for this generator's next value")
        self._reading, reader = True, current_caller()
        try:
            await reader.raise_if_cancelled(yields=False)
            value = await self._source.next(reader)
        except StopAsyncIteration as stop:
            raise RuntimeError("the generator raised StopAsyncIteration") from stop
        except BaseException as error:
            hide_our_frames(error)
            raise
        finally:
            self._reading = False
        if value is _END:
            raise StopAsyncIteration
        return value

    def _refuse(self) -> NoReturn:
        raise TypeError(
            "iterate() has to be entered first, so that leaving its block can stop the run.\n"
            "  Write `async with fn.iterate(...) as values:` and then `async for value in values:`."
        )

    __iter__ = __await__ = _refuse
