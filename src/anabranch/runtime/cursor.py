"""A stream's place in its tasks, and the burst that moves it on."""

import contextvars
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from anabranch import gil
from anabranch.native.notes import Resumed
from anabranch.program import tasks
from anabranch.program.readonly import owned
from anabranch.program.verifier import ENTRY
from anabranch.runtime import tracebacks
from anabranch.runtime.calls import LinkTable, follow_calls
from anabranch.runtime.frames import Frame, is_cancel
from anabranch.runtime.pacing import TASKS_PER_STEP, Paced
from anabranch.runtime.pause import Pause
from anabranch.runtime.stopping import CLEAN_UP_TRIPS, may_stop
from anabranch.runtime.streams import Streams

if TYPE_CHECKING:
    from anabranch.runtime.run import Run
    from anabranch.runtime.scheduler import Job


class Stopped(BaseException):
    """Unwinds a run whose enclosing run was cancelled."""


class Cursor(Paced):
    """Only one thread at a time works on a cursor, but any may `stop` it."""

    frame: Frame = None  # type: ignore[assignment]
    position = 0
    pause = Pause.YIELDED
    result: Any = None
    error: BaseException | None = None
    #: The cursors whose bursts are above and below this one's on the same thread.
    outer: "Cursor | None" = None
    inner: "Cursor | None" = None
    #: What `runtime.stopping` needs in order to let a clean-up finish.
    grace = CLEAN_UP_TRIPS
    caught_cancel_in: Sequence[Frame] = ()
    started_in_clean_up = False
    _links: LinkTable | None = None

    def __init__(self, run: "Run", number: int, context: contextvars.Context) -> None:
        self.run = run
        self.number = number
        self.context = context
        self.tank = []
        #: Errors, such as Ctrl-C, that arrived while native code was running.
        self.interrupts: list[BaseException] = []

    @property
    def task(self) -> tasks.Task | None:
        stream = self.frame.function.streams[self.number].stream
        return stream.tasks[self.position] if self.position < len(stream.tasks) else None

    @property
    def streams(self) -> Streams:
        if self.frame.streams is None:
            self.frame.streams = Streams(self)
        return self.frame.streams

    def get(self, slot: str) -> Any:
        return self.frame.slots[self.frame.function.bound.slots[slot]]

    def set(self, slot: str, value: Any) -> None:
        self.frame.slots[self.frame.function.bound.slots[slot]] = value

    def cancellable(self, function: Any) -> Any:
        return self.run.owner._cancellable(function)

    # Bursts

    def proceed(self) -> None:
        """Run a burst on this thread, in the stream's context, and leave its outcome in `pause`."""
        thread, outer = gil.this_thread, self.outer
        before, thread.cursor = thread.cursor, self
        try:
            if outer and outer.context is self.context:
                self.pause = self.burst()
            else:
                self.pause = self.context.run(self.burst)
        finally:
            thread.cursor = before

    def burst(self) -> Pause:
        """Run tasks on this thread until one needs the stream's own task, or time is up."""
        self._first_fill()
        while True:
            try:
                if self.error is not None and (pause := self._unwind()):
                    return pause
                if self.frame is None:
                    if self.stopping and may_stop(self):
                        if pause := self._stop_here():
                            return pause
                        continue
                    self.enter(Frame(*self.run.start()))
                if pause := self._advance():
                    return pause
            except Stopped as stopped:
                # A run inside one of our kernels has unwound; this one gets the real reason.
                self.position %= self._bypass
                if self.number:
                    return Pause.STOPPED
                self.cancel(self.run.stop_reason(self) or stopped)
            except BaseException as error:
                self.fail(error)

    def _advance(self) -> Pause | None:
        number = self.number
        while True:
            frame = self.frame
            steps, slots, position = frame.function.streams[number], frame.slots, self.position
            try:
                for _ in self.fuel:
                    position = steps[position](slots, self)
                    if position < 0:
                        break
            except BaseException as error:
                self.position = tracebacks.failed_at(error, position % steps.bypass)
                raise
            self.position = ~position if position < 0 else position
            if self.interrupts:
                raise self.interrupts.pop()
            if position < 0:
                listed = steps.stream.tasks
                pause = self._perform(listed[~position] if ~position < len(listed) else None)
            else:
                pause = self._refuel()
            if pause or self.error is not None:
                return pause

    def _perform(self, task: tasks.Task | None) -> Pause | None:
        pause: Pause | None = _CURSOR_TASKS[type(task)](self, task)
        return pause

    @property
    def _bypass(self) -> int:
        return self.frame.function.streams[self.number].bypass if self.frame else 1

    @property
    def _loops(self) -> dict[int, int]:
        return self.frame.function.streams[self.number].stream.flow.loops

    # Ticks

    def nudge(self) -> None:
        """Force a tick after the present trip, however many more the tank was good for."""
        self.tank.clear()
        if inner := self.inner:
            inner.nudge()

    def _refuel(self) -> Pause | None:
        has_to_make_way = self._tick(
            self._loops.get(self.position, self.position + TASKS_PER_STEP) - self.position
        )
        if self.stopping:
            return self._wind_down()
        if (gates := self.frame.function.streams[self.number].gates) and gates.resting:
            gates.wake()
        if has_to_make_way and (job := self.job):
            if not self._needs_its_thread(job):
                return Pause.YIELDED
            job.scheduler.sit_out(job)
            self._first_fill()
        return None

    def _needs_its_thread(self, job: "Job") -> bool:
        # A `with` block may hold an RLock or something else that belongs to the thread.
        return self.outer is not None or (
            not self.number
            and self.frame.is_protected_at(self.position % self._bypass)
            and job.scheduler.may_keep_thread
        )

    # Stopping

    def stop(self) -> None:
        """Have the burst end soon. A kernel that is under way finishes."""
        self.stopping = True
        self.tank.clear()
        if inner := self.inner:
            inner.run.halt(inner, Stopped())
        if (job := self.job) and job.cursor is self:
            job.scheduler.hurry(job)

    def withdraw_stop(self) -> None:
        self.stopping = False
        self.grace = CLEAN_UP_TRIPS

    def nest_in(self, outer: "Cursor") -> None:
        """Run inside one of another cursor's kernels: in its time slice, and stopping with it."""
        self.outer, self.job, outer.inner = outer, outer.job, self
        self.started_in_clean_up = is_cancel(sys.exception())
        if outer.stopping:
            self.run.halt(self, Stopped())

    def _wind_down(self) -> Pause | None:
        self.position %= self._bypass
        if may_stop(self):
            return self._stop_here()
        # Python steps end at every loop's header, which is where it may be able to stop.
        self._fuel_one_step(trips=self.position in self._loops)
        self.position += self._bypass
        return None

    def _stop_here(self) -> Pause | None:
        reason = None if self.number else self.run.stop_reason(self)
        if reason is None:
            return Pause.STOPPED
        self.cancel(reason)
        return None

    def cancel(self, error: BaseException) -> None:
        """Raise a cancel in the graph, where the burst stopped, so that its handlers run."""
        self.fail(error.with_traceback(None))

    # Errors

    def fail(self, error: BaseException) -> None:
        """Raise an error in the graph, at the present task."""
        self.error = error
        if self.stopping:
            self.tank.clear()
        if self.frame is not None:
            self.position %= self._bypass
            tracebacks.raised_at(error, self)

    def _unwind(self) -> Pause | None:
        """Take the error to its handler, leaving frames that have none."""
        assert self.error is not None
        while self.frame is not None:
            frame = self.frame
            if self.number == 0 and frame.streams and not frame.streams.halt():
                return Pause.BLOCKED
            stream = frame.function.streams[self.number].stream
            self.position %= len(stream.tasks) + 1
            task = self.task
            if task and task.on_error:
                self.position = stream.flow.labels[task.on_error]
                self.set(stream.tasks[self.position].writes[-1], self.error)
                if is_cancel(self.error) and not self.number:
                    self.caught_cancel_in = [
                        frame,
                        *(f for f in self.caught_cancel_in if f.slots and f != frame),
                    ]
                self.error = None
                return None
            if self.number or not self._leave_frame():
                break
            tracebacks.passed_through(self.error, self)
        return Pause.FAILED

    # The tasks that steps leave to the cursor

    def enter(self, frame: Frame) -> None:
        self.frame, self.position = frame, 0
        if frame.function.has_heads:
            self._check_premises(ENTRY)
            self.streams.start_heads()

    def _leave_frame(self) -> bool:
        """Go back to the Call that made this frame, if there is one."""
        frame = self.frame
        if frame.streams:
            frame.streams.close()
        # A side stream's task may keep the frame a while longer, but should not keep its arrays.
        frame.slots.clear()
        if frame.caller is None:
            return False
        self.frame, self.position = frame.caller, frame.caller.resume
        return True

    def _call(self, task: tasks.Call) -> None:
        frame = self.frame
        if frame.depth >= sys.getrecursionlimit():
            raise RecursionError("maximum recursion depth exceeded")
        program = self.run.program
        if type(resumed := self.get(task.output)) is Resumed:
            self.set(task.output, None)
            for slots, position in resumed:
                self.frame.resume = self.position % self._bypass
                self.frame, self.position = Frame(frame.function, (), self.frame), position
                self.frame.slots = slots
            return None
        # A subclass is to see every task.
        if type(self) is Cursor and not self.stopping:
            self._links = self._links or LinkTable(program.functions)
            links = self._links[frame.function.bound.name]
            if links[~self.position]:
                return follow_calls(self, links)
        frame.resume = self.position
        arguments = [self.get(slot) for slot in task.inputs]
        self.enter(Frame(program.functions[task.function], arguments, frame))

    def _return(self, task: tasks.Return | None) -> Pause | None:
        if self.number:
            return self.streams.finish(self)
        frame = self.frame
        if frame.streams and not frame.streams.drained(self):
            return Pause.BLOCKED
        bound = frame.function.bound
        value = frame.slots[bound.slots[task.value]] if task and task.value else None
        if bound.record.read_only and not (
            frame.caller and frame.caller.function is frame.function
        ):
            value = owned(value, bound.record.read_only)
        if not self._leave_frame():
            self.result = value
            return Pause.DONE
        bound = self.frame.function.bound
        call: Any = bound.streams[0].tasks[self.position]
        self.frame.slots[bound.slots[call.output]] = value
        self.position += 1
        return None

    def _check_premises(self, start: int) -> None:
        if (premises := self.frame.function.bound.premises) and not self.number:
            premises.check(start, self.get)

    def _activate(self, task: tasks.StreamActive | tasks.StreamSwitch) -> None:
        self._check_premises(self.position)
        compare = self.run.program.code.op
        if isinstance(task, tasks.StreamActive) or compare(task.compare).kernel(
            self.get(task.left), self.get(task.right)
        ):
            self.streams.activate(task.stream, self)
        self.position += 1

    def _record(self, task: tasks.EventRecord) -> None:
        self._check_premises(self.position)
        self.streams.record(task.event)
        self.position += 1

    def _wait(self, task: tasks.EventWait) -> Pause | None:
        if not self.streams.take(task.event, self):
            return Pause.BLOCKED
        self.position += 1
        return None

    def _for_caller(self, task: tasks.Host | tasks.Emit) -> Pause | None:
        return self.run.reach_caller(self, task)


#: A stream's end counts as a Return.
_CURSOR_TASKS: dict[type, Any] = {
    type(None): Cursor._return,
    tasks.Return: Cursor._return,
    tasks.Call: Cursor._call,
    tasks.StreamActive: Cursor._activate,
    tasks.StreamSwitch: Cursor._activate,
    tasks.EventRecord: Cursor._record,
    tasks.EventWait: Cursor._wait,
    tasks.Host: Cursor._for_caller,
    tasks.Emit: Cursor._for_caller,
}
