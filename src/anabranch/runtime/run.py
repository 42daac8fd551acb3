"""One run of a program: a task for each stream, which hands bursts to the workers."""

import contextvars
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol

import trio

from anabranch.program import tasks
from anabranch.runtime.callers import Caller, TrioCaller
from anabranch.runtime.cursor import Cursor, Frame
from anabranch.runtime.loader import LoadedFunction, LoadedProgram
from anabranch.runtime.pause import Pause
from anabranch.runtime.workers import Runtime


class Runnable(Protocol):
    """What a run needs of a jit function or Program."""

    _priority: int

    def _load(self, arguments: tuple[Any, ...]) -> LoadedProgram:
        """Compile and load if need be. Never called on an event loop's thread."""

    def _cancellable(self, function: Any, cursor: Cursor) -> Any:
        """A stand-in for a Python callable, whose loops stop when `cursor` does."""


class Run:
    program: LoadedProgram
    cursor_type = Cursor

    def __init__(
        self, owner: Runnable, arguments: tuple[Any, ...], runtime: Runtime, caller: Caller
    ) -> None:
        self.runtime = runtime
        self.priority = owner._priority
        self.cancellable = owner._cancellable
        #: Receives each yielded value; set by `iterate`.
        self.emit: Callable[[Any], Awaitable[None]] | None = None
        self._owner = owner
        self._arguments = arguments
        self._caller = caller

    def start(self) -> tuple[LoadedFunction, tuple[Any, ...]]:
        arguments, self._arguments = self._arguments, ()
        self.program = self._owner._load(arguments)
        return self.program.entry, arguments

    def main_cursor(self) -> Cursor:
        return self.cursor_type(self, 0, contextvars.copy_context())

    async def complete(self, cursor: Cursor) -> Any:
        """Be stream 0's task. However this ends, no thread is still working for the run."""
        caller = self._caller
        while True:
            if caller.inline:
                cursor.pause, cancel = cursor.context.run(cursor.burst), None
            else:
                cancel = await caller.wait(partial(self.runtime.submit, cursor), cursor.stop)
            pause = cursor.pause
            if pause is Pause.BLOCKED and cancel is None:
                streams = cursor.streams
                park, interrupt = partial(streams.park, cursor), partial(streams.interrupt, cursor)
                cancel = await caller.wait(park, interrupt)
            if pause is Pause.DONE and cancel is None:
                return cursor.result
            if pause is Pause.DONE or pause is Pause.FAILED:
                try:
                    raise cursor.error or cancel  # type: ignore[misc]
                finally:
                    cursor.error = cancel = None
            if cancel is not None:
                await self._deliver(cursor, cancel)
            elif pause is Pause.STOPPED:
                cursor.cancel(cursor.stop_reason())
            elif pause is Pause.CALLER:
                await self._serve(cursor)

    async def _deliver(self, cursor: Cursor, cancel: BaseException) -> None:
        if cursor.error is None:
            cursor.cancel(cancel)
        elif cursor.pause is Pause.BLOCKED:
            # Already unwinding: wait for the side streams without spinning on the cancel.
            streams = cursor.streams
            await self._caller.wait(partial(streams.park, cursor), lambda: None)

    def reach_caller(self, cursor: Cursor, task: tasks.Host | tasks.Emit) -> Pause | None:
        return Pause.CALLER

    async def _serve(self, cursor: Cursor) -> None:
        task = cursor.task
        try:
            if isinstance(task, tasks.Host):
                await self._host(cursor, task)
            elif isinstance(task, tasks.Emit) and self.emit:
                await self.emit(cursor.get(task.value))
            cursor.position += 1
        except BaseException as error:
            cursor.fail(error)

    async def _host(self, cursor: Cursor, task: tasks.Host) -> None:
        operands = [cursor.get(slot) for slot in task.inputs]
        split = len(operands) - len(task.keywords)
        keywords = dict(zip(task.keywords, operands[split:], strict=True))
        result = self.program.code.op(task.op).kernel(*operands[:split], **keywords)
        if task.awaits:
            result = await result
        if task.outputs:
            results = [result] if len(task.outputs) == 1 else result
            for slot, value in zip(task.outputs, results, strict=True):
                cursor.set(slot, value)

    def spawn(self, frame: Frame, number: int) -> Cursor:
        """Start a side stream's trio task. Any thread may call this."""
        cursor = self.cursor_type(self, number, contextvars.Context())
        cursor.frame = frame
        loop = self._caller.loop()
        loop.run_sync_soon(trio.lowlevel.spawn_system_task, self._side_stream, cursor, loop)
        return cursor

    async def _side_stream(self, cursor: Cursor, loop: trio.lowlevel.TrioToken) -> None:
        caller, streams = TrioCaller(loop), cursor.streams
        while not streams.closed:
            await caller.wait(partial(self.runtime.submit, cursor), lambda: None)
            if cursor.pause in (Pause.FAILED, Pause.STOPPED):
                error, cursor.error = cursor.error, None
                streams.retire(cursor, error)
            if cursor.pause is not Pause.YIELDED:
                await caller.wait(partial(streams.park, cursor), lambda: None)
