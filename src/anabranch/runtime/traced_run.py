"""A run and a cursor that tell a recording what they do."""

import contextvars
import sys
import threading
from time import perf_counter_ns
from typing import Any, cast

from anabranch.program import tasks
from anabranch.runtime.cursor import Cursor, Frame
from anabranch.runtime.loader import LoadedFunction
from anabranch.runtime.pause import Pause
from anabranch.runtime.run import Run
from anabranch.runtime.traced_steps import TracedSteps, this_thread, traced_twin
from anabranch.traces.records import SpanKind, State
from anabranch.traces.session import Collector

#: A load that takes longer than this many nanoseconds had something to compile.
_QUICKEST_COMPILE = 150_000

_STATE_AFTER: dict[Pause, State] = {
    Pause.BLOCKED: "wait",
    Pause.CALLER: "host",
    Pause.YIELDED: "queued",
    Pause.STOPPED: "queued",
}
_SPAN_KINDS: dict[type, SpanKind] = {
    tasks.EventRecord: "record",
    tasks.EventWait: "wait",
    tasks.StreamActive: "activate",
    tasks.StreamSwitch: "activate",
    tasks.Call: "call",
    tasks.Host: "host",
    tasks.Emit: "host",
}


class TracedCursor(Cursor):
    run: "TracedRun"

    def __init__(self, run: "TracedRun", number: int, context: contextvars.Context) -> None:
        super().__init__(run, number, context)
        self._thread = 0
        #: When the wait or the host task that is under way began.
        self._held_since: int | None = None
        if number == 0:
            self.record_at(0)
            self.recorder.become("queued", run.recording.begin)

    def record_at(self, depth: int) -> None:
        self.recorder = self.run.recording.recorder(self.number, depth)
        self.recorder.locate = self._locate
        self.mark = self.recorder.marker()

    def burst(self) -> Pause:
        if not hasattr(self, "recorder"):
            self.record_at(self.frame.depth)
        outer, this_thread.recorder = this_thread.recorder, self.recorder
        self._thread = threading.get_ident()
        self.recorder.become("run", perf_counter_ns())
        try:
            pause = super().burst()
        finally:
            this_thread.recorder, self._thread = outer, 0
        asleep = self.number and pause is Pause.STOPPED
        self.recorder.become(None if asleep else _STATE_AFTER.get(pause), perf_counter_ns())
        return pause

    def _refuel(self) -> Pause | None:
        pause = super()._refuel()
        # Time spent handing the GIL over is not the next kernel's.
        self.recorder.lap[0] = perf_counter_ns()
        return pause

    def _perform(self, task: Any) -> Pause | None:
        if task is None:
            return super()._perform(task)
        site, trips, now = self._site(), self._present_trips(), perf_counter_ns()
        kind = _SPAN_KINDS.get(type(task))
        if kind == "activate":
            woken = self.run.recording.recorder(task.stream, self.frame.depth)
            woken.outer_trips = self.recorder.outer_trips + trips
        pause = super()._perform(task)
        if pause is Pause.BLOCKED or pause is Pause.CALLER:
            self._held_since = self._held_since or now
            return pause
        recorder = self.recorder
        recorder.counts[site] += 1
        if self._held_since:
            self._release(site, kind, trips)
        elif kind in ("record", "activate") or (
            kind == "call" and recorder.counts[site] <= recorder.budget.per_task
        ):
            recorder.span(kind, now, now, site, trips)
        recorder.lap[0] = perf_counter_ns()
        return pause

    def served(self, site: int, trips: tuple[int, ...]) -> None:
        self.recorder.counts[site] += 1
        self._release(site, "host", trips)
        self.recorder.become("queued", perf_counter_ns())

    def _release(self, site: int, kind: SpanKind | None, trips: tuple[int, ...]) -> None:
        begin, self._held_since, now = self._held_since, None, perf_counter_ns()
        if begin and kind:
            self.recorder.times[site] += now - begin
            self.recorder.span(kind, begin, now, site, trips)

    def fail(self, error: BaseException) -> None:
        self._note_stop(error)
        super().fail(error)

    def cancel(self, error: BaseException) -> None:
        self._note_stop(error)
        super().cancel(error)

    def _note_stop(self, error: BaseException) -> None:
        if self.frame is None or (task := self._task_now()) is None:
            return
        if self._held_since and self.pause is Pause.BLOCKED:
            self._release(self._site(), _SPAN_KINDS.get(type(task)), self._present_trips())
        # An error that is raised again, or handed on by a side stream, keeps its first place.
        if self.run.last_error != id(error):
            self.run.last_error, self.run.recording.stopped_at = id(error), self._site()

    def _steps(self, frame: Frame) -> TracedSteps:
        return cast(TracedSteps, frame.function.streams[self.number])

    def _task_now(self) -> tasks.Task | None:
        steps = self._steps(self.frame)
        position = self.position % steps.bypass
        return steps.stream.tasks[position] if position < steps.bypass - 1 else None

    def _site(self) -> int:
        steps = self._steps(self.frame)
        return steps.first_site + self.position % steps.bypass

    def _present_trips(self) -> tuple[int, ...]:
        steps, frame = self._steps(self.frame), self.frame
        counters = steps.stream.flow.trip_counters(self.position % steps.bypass)
        values = (frame.slots[frame.function.bound.slots[name]] for name in counters if frame.slots)
        return tuple(value for value in values if type(value) is int)

    def _locate(self) -> int | None:
        """For the live view, from another thread. A step says nothing, so its frame is asked."""
        frame, position = self.frame, self.position
        if frame is None:
            return None
        steps, running = self._steps(frame), sys._current_frames().get(self._thread)
        while running and running.f_code is not TracedCursor.burst.__code__:
            if (positions := running.f_globals.get("__positions__")) and running.f_lineno:
                position = positions[running.f_lineno]
            running = running.f_back
        return steps.first_site + min(position % steps.bypass, steps.bypass - 2)


class TracedRun(Run):
    cursor_type = TracedCursor

    def __init__(self, collector: Collector, owner: Any, *rest: Any) -> None:
        super().__init__(owner, *rest)
        self._collector = collector
        self.recording = collector.begin(str(getattr(owner, "__name__", "program")))
        self.last_error = 0

    def start(self) -> tuple[LoadedFunction, tuple[Any, ...]]:
        begin = perf_counter_ns()
        try:
            _, arguments = super().start()
            self.program, listing = traced_twin(self.program, self.recording.hook is not None)
        finally:
            if perf_counter_ns() - begin > _QUICKEST_COMPILE:
                self.recording.recorder(0, 0).compiled("the program", begin)
        self.recording.set_listing(listing)
        self.recording.recorder(0, 0).lap[0] = perf_counter_ns()
        return self.program.entry, arguments

    async def complete(self, cursor: Cursor) -> Any:
        try:
            result = await super().complete(cursor)
        except BaseException as error:
            self._collector.end(self.recording, error)
            raise
        self._collector.end(self.recording, None)
        return result

    async def _serve(self, cursor: Cursor) -> None:
        assert isinstance(cursor, TracedCursor)
        site, trips = cursor._site(), cursor._present_trips()
        await super()._serve(cursor)
        cursor.served(site, trips)
