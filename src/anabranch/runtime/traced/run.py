"""A run and a cursor that tell a recording what they do."""

import contextvars
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter_ns
from typing import Any, cast

from anabranch import gil
from anabranch.program import tasks
from anabranch.runtime.buffers import BufferPool
from anabranch.runtime.cursor import Cursor
from anabranch.runtime.frames import Frame, is_cancel
from anabranch.runtime.loader import LoadedFunction
from anabranch.runtime.pause import Pause
from anabranch.runtime.run import Run
from anabranch.runtime.traced.native import MeteredPool, NativeReadings
from anabranch.runtime.traced.steps import TracedSteps, Twin, traced_twin
from anabranch.traces.collector import Collector
from anabranch.traces.recorder import SLOW, Recorder
from anabranch.traces.recording import describe_error
from anabranch.traces.records import Outcome, SpanKind, State

_STATE_AFTER: dict[Pause, State] = {Pause.BLOCKED: "wait", Pause.CALLER: "host"}
_SPAN_KINDS: dict[type, SpanKind] = {
    tasks.EventRecord: "record",
    tasks.EventWait: "wait",
    tasks.StreamActive: "activate",
    tasks.Call: "call",
    tasks.Host: "host",
    tasks.Emit: "host",
}


class TracedCursor(Cursor):
    run: "TracedRun"
    recorder: Recorder
    #: What each traced step begins by fetching.
    recording_tools: tuple[Callable[..., Any], Callable[..., Any], dict[int, int]]
    #: Native code counts in this.
    tally_words: Any

    def __init__(self, run: "TracedRun", number: int, context: contextvars.Context) -> None:
        super().__init__(run, number, context)
        self._thread = self._burst_frame = 0
        self._step_aside = gil.this_thread.step_aside
        self._readings: NativeReadings | None = None
        #: When the wait or the host task that is under way began.
        self._held_since: int | None = None
        if number == 0:
            self.recorder = run.recording.recorder(0, 0)
            self.recorder.become("queued", run.recording.begin)

    def _equip(self, depth: int) -> None:
        """Get ready to record, now that the program is known."""
        twin = self.run.twin
        recorder = self.recorder = self.run.recording.recorder(self.number, depth)
        recorder.locate = self._locate
        self.recording_tools = recorder.marker(), recorder.jumped, recorder.counts
        if twin.notes:
            recorder.native = recorder.native or NativeReadings(recorder, twin.ledger, twin.notes)
            self._readings = cast(NativeReadings, recorder.native)
            self.tally_words = self._readings.tally.words

    def enter(self, frame: Frame) -> None:
        if frame.caller is None:
            self._equip(0)
        super().enter(frame)
        self.recorder.lap[0] = perf_counter_ns()

    def burst(self) -> Pause:
        if not hasattr(self, "recorder"):
            self._equip(self.frame.depth)
        recorder, thread = self.recorder, gil.this_thread
        before = thread.step_aside
        # Whatever compiles anything steps aside for it, which is how a trace gets to know.
        self._step_aside = (
            self.outer._step_aside if isinstance(self.outer, TracedCursor) else before
        )
        thread.step_aside = self._compiling
        self._thread, self._burst_frame = threading.get_ident(), id(sys._getframe())
        recorder.become("run", perf_counter_ns())
        try:
            pause = super().burst()
        finally:
            thread.step_aside, self._thread = before, 0
        state: State | None = _STATE_AFTER.get(pause, "queued")
        if self.number and pause is not Pause.BLOCKED and pause is not Pause.YIELDED:
            state = self._held_since = None
        recorder.become(state, perf_counter_ns())
        return pause

    @contextmanager
    def _compiling(self) -> Iterator[None]:
        with self.recorder.compiling(), self._step_aside():
            yield

    def _refuel(self) -> Pause | None:
        begin = perf_counter_ns()
        pause = super()._refuel()
        # Time spent handing the GIL over is not the next kernel's.
        now = self.recorder.lap[0] = perf_counter_ns()
        if now - begin > SLOW:
            self.recorder.become("queued", begin)
            self.recorder.become("run", now)
        return pause

    def _perform(self, task: Any) -> Pause | None:
        if task is None:
            return super()._perform(task)
        site, trips, now = self._site(), self._present_trips(), perf_counter_ns()
        if isinstance(task, tasks.StreamSwitch):
            compare = self.run.program.code.op(task.compare).kernel
            if not compare(self.get(task.left), self.get(task.right)):
                self.recorder.counts[site] += 1
                self.position += 1
                return None
            task = tasks.StreamActive(task.stream)
        kind = _SPAN_KINDS.get(type(task))
        if kind == "activate":
            woken = self.run.recording.recorder(task.stream, self.frame.depth)
            woken.outer_trips = self.recorder.outer_trips + trips
            if woken.state is None:
                woken.become("queued", now)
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

    def _note_stop(self, error: BaseException) -> None:
        if self.frame is None or (task := self._task_now()) is None:
            return
        if self._held_since and self.pause is Pause.BLOCKED:
            self._release(self._site(), _SPAN_KINDS.get(type(task)), self._present_trips())
        # An error that is raised again, or handed on by a side stream, keeps its first place.
        if self.run.last_error is not error:
            self.run.last_error, self.run.recording.stopped_at = error, self._site()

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
        site = steps.first_site + position % steps.bypass
        while running and id(running) != self._burst_frame:
            if (positions := running.f_globals.get("__positions__")) and running.f_lineno:
                site = steps.first_site + positions[running.f_lineno]
            elif running.f_code.co_filename == "<native region>" and self._readings:
                site = self._readings.next_site() or site
            running = running.f_back
        return min(site, steps.first_site + steps.bypass - 2)


class TracedRun(Run):
    cursor_type = TracedCursor  # type: ignore[assignment]
    twin: Twin

    def __init__(self, collector: Collector, owner: Any, *rest: Any) -> None:
        super().__init__(owner, *rest)
        self._collector = collector
        self.recording = collector.begin(str(getattr(owner, "__name__", "program")))
        self.pool = cast(BufferPool, MeteredPool(self.pool, self.recording.meter))
        self.last_error: BaseException | None = None

    def start(self) -> tuple[LoadedFunction, tuple[Any, ...]]:
        with self.recording.recorder(0, 0).compiling():
            _, arguments = super().start()
            self.twin = traced_twin(self.program, self.recording.hook is not None)
        self.program = self.twin.program
        self.recording.set_listing(self.twin.listing)
        return self.program.entry, arguments

    async def complete(self, cursor: Cursor) -> Any:
        outcome: Outcome = "done"
        text = ""
        try:
            return await super().complete(cursor)
        except BaseException as error:
            outcome, text = (
                ("cancelled", "") if is_cancel(error) else ("failed", describe_error(error))
            )
            raise
        finally:
            self.last_error = None
            self._collector.end(self.recording, outcome, text)

    def finish_here(self, cursor: Cursor, outer: Cursor | None = None) -> Any:
        """A run inside a kernel has its own lines, so its time is taken out of that kernel's."""
        if not isinstance(outer, TracedCursor):
            return super().finish_here(cursor, outer)
        began = perf_counter_ns()
        try:
            return super().finish_here(cursor, outer)
        finally:
            outer.recorder.lap[0] += perf_counter_ns() - began

    async def _serve(self, cursor: Cursor) -> None:
        assert isinstance(cursor, TracedCursor)
        site, trips = cursor._site(), cursor._present_trips()
        await super()._serve(cursor)
        cursor.served(site, trips)
