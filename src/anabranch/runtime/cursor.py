"""A stream's place in its tasks, and the burst that moves it on."""

import contextvars
import sys
from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any

from anabranch.program import tasks
from anabranch.runtime.loader import LoadedFunction
from anabranch.runtime.pause import Pause
from anabranch.runtime.steps import failed_position
from anabranch.runtime.streams import Streams
from anabranch.runtime.tracebacks import point_at, trips_at

if TYPE_CHECKING:
    from anabranch.runtime.run import Run

#: How often a burst looks up from its work, in seconds.
TICK = 0.0003
#: Enough to pass a gate, enter a loop's step and make a trip.
_SMALLEST_TANK = 6
_LARGEST_TANK = 8192
#: Loop trips that `finally` blocks may take after a cancel before they are cancelled too.
_CLEAN_UP_TRIPS = 1000


class Stopped(BaseException):
    """Unwinds a run whose enclosing run was cancelled."""


class Frame:
    """The slots of one call, shared by its streams."""

    __slots__ = ("caller", "depth", "function", "resume", "slots", "streams")

    def __init__(
        self, function: LoadedFunction, arguments: Sequence[Any], caller: "Frame | None" = None
    ) -> None:
        self.function = function
        self.slots = [*arguments, *function.bound.blank]
        self.caller = caller
        self.depth: int = caller.depth + 1 if caller else 0
        #: The position of the Call that this frame is waiting for.
        self.resume = 0
        self.streams: Streams | None = None


class Cursor:
    """Only one thread at a time works on a cursor, but any may `stop` it."""

    def __init__(self, run: "Run", number: int, context: contextvars.Context) -> None:
        self.run = run
        self.number = number
        self.context = context
        self.frame: Frame = None  # type: ignore[assignment]
        self.position = 0
        self.pause = Pause.YIELDED
        self.result: Any = None
        self.error: BaseException | None = None
        self.stopping = False
        #: Each step and each loop trip draws one item of the tank through `fuel`. Iterating a list
        #: is the cheapest check that Python has, and another thread can empty it.
        self.tank: list[None] = []
        self.fuel: Iterator[None] = iter(())
        #: Errors, such as Ctrl-C, that arrived while native code was running.
        self.interrupts: list[BaseException] = []
        self.slice_began = 0.0
        self.handed_over = 0.0
        self._filled = 0.0
        self._grace: int | None = None

    def stop(self) -> None:
        """Have the burst end soon. A kernel that is under way finishes."""
        self.stopping = True
        self.tank.clear()

    def stop_reason(self) -> BaseException:
        """Why stream 0 was stopped, when it was not by its own caller."""
        frame: Frame | None = self.frame
        while frame:
            if frame.streams and (error := frame.streams.take_error()):
                return error
            frame = frame.caller
        return Stopped()

    def poll(self) -> bool:
        """Called by native code now and then: whether it should come back."""
        return self.stopping or self.run.runtime.should_yield(self)

    def cancellable(self, function: Any) -> Any:
        return self.run.cancellable(function, self)

    @property
    def task(self) -> tasks.Task | None:
        stream = self.frame.function.streams[self.number].stream
        return stream.tasks[self.position] if self.position < len(stream.tasks) else None

    def get(self, slot: str) -> Any:
        return self.frame.slots[self.frame.function.bound.slots[slot]]

    def set(self, slot: str, value: Any) -> None:
        self.frame.slots[self.frame.function.bound.slots[slot]] = value

    def burst(self) -> Pause:
        """Run tasks on this thread until one needs the stream's own task, or time is up."""
        self.slice_began = self.handed_over = self._filled = perf_counter()
        self.tank = [None] * _SMALLEST_TANK
        self.fuel = iter(self.tank)
        if self.stopping:
            self.tank.clear()
        while True:
            try:
                if self.error is not None and (pause := self._unwind()):
                    return pause
                if self.frame is None:
                    self.enter(Frame(*self.run.start()))
                if pause := self._advance():
                    return pause
            except BaseException as error:
                self.fail(error)

    def _advance(self) -> Pause | None:
        while True:
            frame = self.frame
            steps, slots, position = frame.function.streams[self.number], frame.slots, self.position
            try:
                for _ in self.fuel:
                    position = steps[position](slots, self)
                    if position < 0:
                        break
            except BaseException as error:
                self.position = _failed_at(error, position % steps.bypass)
                raise
            self.position = ~position if position < 0 else position
            if self.interrupts:
                raise self.interrupts.pop()
            if position < 0:
                task = self.task
                pause = _CURSOR_TASKS[type(task)](self, task)
            else:
                pause = self._refuel()
            if pause or self.error is not None:
                return pause

    def _refuel(self) -> Pause | None:
        now = perf_counter()
        size = len(self.tank)
        if now - self._filled < TICK / 2:
            size = min(2 * size, _LARGEST_TANK)
        elif now - self._filled > TICK:
            size = int(size * TICK / (now - self._filled))
        self.tank = [None] * max(size, _SMALLEST_TANK)
        self.fuel = iter(self.tank)
        if self.stopping:
            bypass = self.frame.function.streams[self.number].bypass
            self.position %= bypass
            if self._may_stop():
                return Pause.STOPPED
            # Go on by one Python step, or one trip, since those end at every loop's header.
            del self.tank[1 + (self.position in self._loops) :]
            self.position += bypass
        elif self.run.runtime.should_yield(self):
            return Pause.YIELDED
        else:
            self.run.runtime.share_interpreter(self)
        self._filled = perf_counter()
        return None

    @property
    def _loops(self) -> dict[int, int]:
        return self.frame.function.streams[self.number].stream.flow.loops

    def _may_stop(self) -> bool:
        frame: Frame | None = self.frame
        while frame and not frame.function.bound.catches:
            frame = frame.caller
        if frame is None:
            return True
        # Stopping just anywhere could fall between an `__enter__` and its `try`.
        if self.position not in self._loops and not (self.frame.caller and self.position == 0):
            return False
        if self._grace:
            self._grace -= 1
            return False
        return True

    def cancel(self, error: BaseException) -> None:
        """Raise a cancel in the graph, where the burst stopped, so that its handlers run."""
        self.stopping = False
        self._grace = _CLEAN_UP_TRIPS if self._grace is None else 0
        self.error = error

    def fail(self, error: BaseException) -> None:
        """Raise an error in the graph, at the present task."""
        self.error = error
        if self.frame is None:
            return
        stream = self.frame.function.streams[self.number].stream
        self.position %= len(stream.tasks) + 1
        task = self.task
        if id(error) == self._caught:
            point_at(error, None)
            return
        point_at(error, task.source if task else None)
        notes = getattr(error, "__notes__", ())
        if isinstance(error, Exception) and not any(n.startswith("in trip ") for n in notes):
            self._trips = (id(error), trips_at(stream, self.position, self.frame.slots))

    #: An error that a `finally` or a `with` raises again keeps its first line and trips.
    _caught = 0
    _trips: tuple[int, Sequence[str]] = (0, ())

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
                self._caught, self.error = id(self.error), None
                return None
            if self.number or not self._leave_frame():
                break
            point_at(self.error, self.task.source if self.task else None)
        if self._trips[0] == id(self.error):
            for note in self._trips[1]:
                self.error.add_note(note)
        return Pause.FAILED

    def enter(self, frame: Frame) -> None:
        self.frame, self.position = frame, 0
        if frame.function.has_heads:
            self.streams.start_heads()

    def _leave_frame(self) -> bool:
        """Go back to the Call that made this frame, if there is one."""
        frame = self.frame
        if frame.streams:
            frame.streams.close()
        # A traceback may keep the frame, but should not keep its arrays.
        frame.slots.clear()
        if frame.caller is None:
            return False
        self.frame, self.position = frame.caller, frame.caller.resume
        return True

    @property
    def streams(self) -> Streams:
        if self.frame.streams is None:
            self.frame.streams = Streams(self)
        return self.frame.streams

    def _call(self, task: tasks.Call) -> None:
        frame = self.frame
        if frame.depth >= sys.getrecursionlimit():
            raise RecursionError("maximum recursion depth exceeded")
        frame.resume = self.position
        callee = self.run.program.functions[task.function]
        self.enter(Frame(callee, [self.get(slot) for slot in task.inputs], frame))

    def _return(self, task: tasks.Return | None) -> Pause | None:
        if self.number:
            return self.streams.finish(self)
        if self.frame.streams and not self.frame.streams.drained(self):
            return Pause.BLOCKED
        value = self.get(task.value) if task and task.value else None
        if not self._leave_frame():
            self.result = value
            return Pause.DONE
        assert self.task is not None
        self.set(self.task.writes[0], value)
        self.position += 1
        return None

    def _activate(self, task: tasks.StreamActive | tasks.StreamSwitch) -> None:
        compare = self.run.program.code.op
        if isinstance(task, tasks.StreamActive) or compare(task.compare).kernel(
            self.get(task.left), self.get(task.right)
        ):
            self.streams.activate(task.stream, self)
        self.position += 1

    def _record(self, task: tasks.EventRecord) -> None:
        self.streams.record(task.event)
        self.position += 1

    def _wait(self, task: tasks.EventWait) -> Pause | None:
        if not self.streams.take(task.event, self):
            return Pause.BLOCKED
        self.position += 1
        return None

    def _for_caller(self, task: tasks.Host | tasks.Emit) -> Pause | None:
        return self.run.reach_caller(self, task)


def _failed_at(error: BaseException, entry: int) -> int:
    step = error.__traceback__.tb_next if error.__traceback__ else None
    position = failed_position(step) if step else None
    return entry if position is None else position


#: The tasks that steps leave to the cursor. A stream's end counts as a Return.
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
