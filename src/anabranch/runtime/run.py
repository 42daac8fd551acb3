"""One run of a program: a task for each stream, which hands bursts to the workers."""

import contextvars
from functools import partial
from typing import Any, Protocol

from anabranch.program import tasks
from anabranch.runtime import hosts, tracebacks
from anabranch.runtime.callers import (
    Caller,
    Helper,
    Wake,
    current_caller,
    in_thread,
    loop_for,
)
from anabranch.runtime.cursor import Cursor
from anabranch.runtime.frames import Frame, is_cancel
from anabranch.runtime.loader import LoadedFunction, LoadedProgram
from anabranch.runtime.pause import Pause
from anabranch.runtime.side_streams import start_side_stream
from anabranch.runtime.snapshots import snapshot
from anabranch.runtime.stopping import is_cleaning_up
from anabranch.runtime.workers import Closed, Runtime, closed_error


class Owner(Protocol):
    """What a run needs of a jit function or Program."""

    _priority: int
    _function: Any

    def _load(self, arguments: tuple[Any, ...]) -> LoadedProgram:
        """Compile and load if need be. Never called on an event loop's thread."""

    def _cancellable(self, function: Any) -> Any:
        """A stand-in for a Python callable, whose loops stop with the run that calls it."""


class Outlet(Protocol):
    """Where a generator's values go."""

    def offer(self, value: Any) -> bool:
        """Take a value, on the worker. Says whether the generator may go straight on."""

    async def wait(self, caller: Caller) -> BaseException | None:
        """Wait until it may. Gives an exception if that is to be raised at the `yield`."""


class Run:
    program: LoadedProgram
    cursor_type = Cursor
    #: Set by `iterate`.
    outlet: Outlet | None = None
    #: The task that runs `complete`, if it is one of ours and not the caller's own.
    helper: Helper | None = None
    #: Why the run has to end, if not for a cancel of its caller.
    halted: BaseException | None = None
    #: The graph has been told.
    was_halted = False
    #: It awaits something of the user's, or a place, and only a cancel of its task would end that.
    _interruptible = False

    def __init__(
        self, owner: Owner, arguments: tuple[Any, ...], runtime: Runtime, caller: Caller
    ) -> None:
        self.runtime = runtime
        self.pool = runtime.pool
        self.priority = owner._priority
        self.owner = owner
        self._arguments = arguments
        self._caller = caller

    @property
    def family(self) -> int:
        """The same for runs that would wait for the same compile."""
        function = self.owner._function
        return id(self.owner if function is None else getattr(function, "__func__", function))

    def start(self) -> tuple[LoadedFunction, tuple[Any, ...]]:
        arguments, self._arguments = self._arguments, ()
        self.program = self.owner._load(arguments)
        if self.program.code.generator is (self.outlet is None):
            raise wrong_use(self.owner, is_generator=self.outlet is None)
        return self.program.entry, arguments

    def main_cursor(self) -> Cursor:
        return self.cursor_type(self, 0, contextvars.copy_context())

    async def complete(self, cursor: Cursor) -> Any:
        """Be stream 0's task. However this ends, no thread is still working for the run."""
        runtime, admission, outcome = self.runtime, None, "completed"
        try:
            if cursor.outer is None and runtime.admission:
                admission = await self._enter(cursor)
            runtime.active.add(cursor)
            if runtime.closed and cursor.outer is None:
                raise closed_error()
            if self._caller.inline:
                cursor.proceed()
            else:
                await self._burst(cursor)
            if cursor.pause is not Pause.DONE:
                await self._carry_on(cursor)
            if cursor.error is not None or self._caller.cancel or self.was_halted:
                self._raise(cursor)
            return cursor.result
        except BaseException as error:
            outcome = "cancelled" if is_cancel(error) else "failed"
            if cursor.pause is not Pause.DONE and cursor.pause is not Pause.FAILED:
                self._abandon(cursor)
            raise
        finally:
            cursor.result, self._arguments = None, ()
            runtime.record_end(cursor, outcome)
            if admission:
                admission.leave()

    def finish_here(self, cursor: Cursor, outer: Cursor | None = None) -> Any:
        """`complete`, for a caller that never suspends; perhaps in one of `outer`'s kernels."""
        try:
            if outer is not None:
                cursor.nest_in(outer)
            self.complete(cursor).send(None)
        except StopIteration as done:
            return done.value
        except tracebacks.StopIterationError as carrier:
            stop = carrier.__cause__
        finally:
            if outer is not None:
                outer.inner = None
        assert stop is not None
        try:
            raise stop
        finally:
            del stop

    async def _enter(self, cursor: Cursor) -> Any:
        """Wait for a place among `max_runs`. Gives what to leave, if the run has taken one."""
        admission = self.runtime.admission
        if admission is None or cursor.context.run(admission.is_inside):
            return None
        self._begin_interruptible_wait()
        admitted = await admission.enter(self._caller, self.priority)
        self._interruptible = False
        if not admitted:
            self._caller.raise_cancel()
            raise closed_error()
        cursor.context.run(admission.mark_inside)
        if self._caller.cancel:
            cursor.stop()
        return admission

    def _burst(self, cursor: Cursor) -> Any:
        scheduler, caller = self.runtime.scheduler, self._caller
        # Only a lone run keeps its loop waiting: a crowd of them would add up to a long stall.
        brief = scheduler.last_was_quick and len(self.runtime.active) == 1 and not cursor.stopping
        wait = caller.wait_briefly if brief else caller.wait
        return wait(partial(scheduler.submit, cursor), cursor.stop)

    async def _carry_on(self, cursor: Cursor) -> None:
        """Do what each burst came back for, until the stream is done or has failed."""
        caller = self._caller
        while (pause := cursor.pause) is not Pause.DONE and pause is not Pause.FAILED:
            if pause is Pause.CALLER:
                if caller.inline:
                    return await self._borrow_loop(cursor)
                await self._serve(cursor)
                self._review(cursor)
            elif pause is Pause.BLOCKED:
                await self._wait_for_streams(cursor)
            elif pause is Pause.STOPPED:
                if reason := self.stop_reason(cursor):
                    cursor.cancel(reason)
                else:
                    self._review(cursor)
            if caller.inline:
                cursor.proceed()
            else:
                await self._burst(cursor)

    async def _wait_for_streams(self, cursor: Cursor) -> None:
        streams, caller = cursor.streams, self._caller
        # A stream that is unwinding or cleaning up has had its cancel, and has to wait regardless.
        patient = cursor.error is not None or is_cleaning_up(cursor)

        def park(wake: Wake) -> None:
            streams.park(cursor, wake)
            if self.halted and not patient:
                streams.interrupt(cursor)

        def hurry() -> None:
            cursor.stop()
            if not patient:
                streams.interrupt(cursor)

        if patient or not caller.cancel:
            await caller.wait(park, hurry)
        # A fork that has failed would drop its error, and do all of its work again in order.
        retries = isinstance(cursor.error, Exception) and cursor.frame.function.bound.retries
        if (retries or not patient) and (reason := self.stop_reason(cursor)):
            cursor.cancel(reason)

    def _raise(self, cursor: Cursor) -> None:
        caller, error, cursor.error = self._caller, cursor.error, None
        if error is None:
            error = caller.take_cancel() or self.halted
        assert error is not None
        tracebacks.note_trips(error, cursor)
        if (
            isinstance(self.halted, Closed)
            and is_cancel(error)
            and (self.helper or not caller.cancel)
        ):
            error = closed_error()
        elif isinstance(error, StopIteration):
            cause, error = error, tracebacks.StopIterationError("the function raised StopIteration")
            error.__cause__ = cause
        context = error.__context__
        try:
            raise error
        except BaseException:
            # Raising has made whatever our caller is handling the context.
            if context is not None:
                BaseException.__setattr__(error, "__context__", context)
            if type(error) is not type(caller.cancel):
                caller.outlive()
            raise
        finally:
            del error, context

    def _abandon(self, cursor: Cursor) -> None:
        """The task is going without waiting, as when its loop is closed: leave nothing running."""
        self.halt(cursor, GeneratorExit())
        frame: Frame | None = cursor.frame
        while frame:
            if frame.streams:
                frame.streams.halt()
                frame.streams.close()
            frame = frame.caller

    # Stopping

    def halt(self, cursor: Cursor, reason: BaseException) -> None:
        """End the run by raising `reason` in it. Any thread may call this."""
        if self.halted is not None:
            return
        self.halted = reason
        cursor.stop()
        if (frame := cursor.frame) and frame.streams:
            frame.streams.interrupt(cursor)
        if self.helper:
            self.helper.call_soon(self._interrupt_wait)

    def stop_reason(self, cursor: Cursor) -> BaseException | None:
        """What to raise in stream 0, now that it has stopped."""
        if self.halted is not None:
            self.was_halted = True
            return self.halted
        return self._caller.take_cancel()

    def _review(self, cursor: Cursor) -> None:
        """A Host task may have entered, left or shielded a cancel scope."""
        cancelled = self._caller.is_cancelled()
        if cursor.stopping and not (cancelled or self.halted):
            cursor.withdraw_stop()
        if cancelled or self.halted:
            cursor.stop()

    def _begin_interruptible_wait(self) -> None:
        self._interruptible = True
        if self.helper and self.halted:
            self.helper.call_soon(self._interrupt_wait)

    def _interrupt_wait(self) -> None:
        if self.helper and self._interruptible and not self.was_halted:
            self.was_halted = True
            self.helper.interrupt()

    # Host and Emit

    def reach_caller(self, cursor: Cursor, task: tasks.Host | tasks.Emit) -> Pause | None:
        """Called on the worker, which takes the snapshot and goes on if the reader allows."""
        if isinstance(task, tasks.Host):
            return Pause.CALLER
        if self.outlet is None:
            raise wrong_use(self.owner, is_generator=True)
        if cursor.stopping and (reason := self.stop_reason(cursor)):
            cursor.cancel(reason)
        elif self.outlet.offer(snapshot(cursor.get(task.value))):
            cursor.position += 1
        else:
            return Pause.CALLER
        return None

    async def _serve(self, cursor: Cursor) -> None:
        task = cursor.task
        try:
            if isinstance(task, tasks.Host):
                await self._host(cursor, task)
            elif reason := await self._emit(cursor):
                return cursor.cancel(reason)
            cursor.position += 1
        except GeneratorExit:
            raise
        except tracebacks.StopIterationError as carrier:
            cursor.fail(carrier if cursor.error is None else cursor.error)
        except BaseException as error:
            cursor.fail(error)
        finally:
            self._interruptible = False
            if self.helper and self.was_halted:
                self.helper.relent()

    async def _emit(self, cursor: Cursor) -> BaseException | None:
        assert self.outlet is not None
        reason = None if self._caller.cancel else await self.outlet.wait(self._caller)
        return reason or (self.stop_reason(cursor) if self._caller.cancel or self.halted else None)

    async def _host(self, cursor: Cursor, task: tasks.Host) -> None:
        operands = [cursor.get(slot) for slot in task.inputs]
        split = len(operands) - len(task.keywords)
        keywords = dict(zip(task.keywords, operands[split:], strict=True))
        kernel = self.program.code.op(task.op).kernel
        if task.awaits:
            self._caller.pass_on()
        try:
            result = cursor.context.run(kernel, *operands[:split], **keywords)
        except StopIteration as stop:
            cursor.error = stop
            raise tracebacks.StopIterationError from None
        if task.awaits:
            self._begin_interruptible_wait()
            result = await hosts.resume(hosts.awaited(result), cursor.context)
        if task.outputs:
            results = [result] if len(task.outputs) == 1 else result
            for slot, value in zip(task.outputs, results, strict=True):
                cursor.set(slot, value)

    async def _borrow_loop(self, cursor: Cursor) -> None:
        """Finish a synchronous run on a loop of its own: this thread's, if any, is blocked."""
        blocked = self._caller
        library = hosts.library_for(self.owner._function, cursor.frame.slots)
        cursor.outer = cursor.job = None
        cursor.context = cursor.context.copy()

        async def main() -> None:
            self._caller = current_caller()
            self.helper = self._caller.spawn(partial(self._carry_on, cursor))
            await self.helper.join(current_caller())

        def interrupt() -> None:
            if self.halted and self.helper:
                self.helper.call_soon(self.helper.cancel)
            self.halt(cursor, KeyboardInterrupt())

        try:
            await in_thread(blocked, partial(hosts.run_on_new_loop, library, main), interrupt)
        finally:
            self._caller = blocked
        if self.was_halted and is_cancel(cursor.error):
            cursor.error = self.halted

    def spawn(self, frame: Frame, number: int) -> Cursor:
        """Start a side stream's task. Any thread may call this."""
        cursor = self.cursor_type(self, number, contextvars.Context())
        cursor.frame = frame
        start_side_stream(cursor, loop_for(self._caller))
        return cursor


def wrong_use(owner: object, is_generator: bool) -> TypeError:
    name = getattr(owner, "__name__", "program")
    if is_generator:
        return TypeError(
            f"{name} is a generator, so it has no one result to wait for.\n"
            f"  Read it with `async with {name}.iterate(...) as values: async for value in values`."
        )
    return TypeError(
        f"{name} is not a generator, so there is nothing to iterate.\n"
        f"  Use `await {name}(...)`, or give it a `yield`."
    )
