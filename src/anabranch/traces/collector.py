"""Gathers the runs that start inside one `trace()` block."""

import contextvars
import copy
import threading
from time import perf_counter_ns

from msgspec.structs import replace

from anabranch.traces.hooks import Hook
from anabranch.traces.recorder import Budget
from anabranch.traces.recording import Recording, add_run
from anabranch.traces.records import Listing, Outcome, Records, RunRecord


class Collector:
    """A run in nested blocks is recorded once, as the innermost asks, and is in every trace."""

    def __init__(
        self, budget: Budget, max_runs: int, hook: Hook | None, outer: "Collector | None"
    ) -> None:
        self.open = True
        self._budget = budget
        self._max_runs = max_runs
        self._hook: Hook | None = hook or (outer._hook if outer and outer.open else None)
        self._origin: int = outer._origin if outer else perf_counter_ns()
        self._outer: list[Collector] = outer._outwards if outer else []
        self._lock = threading.Lock()
        self._started = 0
        self._numbers: dict[Recording, int] = {}
        self._summed: dict[tuple[int, str], tuple[Listing | None, RunRecord]] = {}

    @property
    def _outwards(self) -> "list[Collector]":
        return [self, *self._outer]

    def innermost_open(self) -> "Collector | None":
        """A task may outlive the block that it was started in."""
        return next((each for each in self._outwards if each.open), None)

    def begin(self, name: str) -> Recording:
        budget = self._budget if self._started < self._max_runs else Budget(0, 0)
        recording = Recording(name, self._origin, budget, self._hook)
        for each in self._outwards:
            with each._lock:
                if each.open:
                    each._numbers[recording] = each._started = each._started + 1
        return recording

    def end(self, recording: Recording, outcome: Outcome, error: str) -> None:
        recording.finish(outcome, error)
        for each in self._outwards:
            if (number := each._numbers.get(recording, 0)) > each._max_runs:
                each._add_up(recording, recording.snapshot(number, with_spans=False))

    def _add_up(self, recording: Recording, run: RunRecord) -> None:
        with self._lock:
            del self._numbers[recording]
            key = id(recording.listing), run.outcome
            summed = self._summed.setdefault(key, (recording.listing, run))[1]
            if summed is not run:
                add_run(summed, run)

    def snapshot(self, with_spans: bool = True) -> Records:
        with self._lock:
            numbers = list(self._numbers.items())
            summed = [(copy.deepcopy(run), listing) for listing, run in self._summed.values()]
        # A listing is read after its snapshot, as a run that is under way may get it meanwhile.
        runs = [*((each.snapshot(n, with_spans), each.listing) for each, n in numbers), *summed]
        listings = {id(listing): listing for _, listing in runs if listing}
        places = {key: place for place, key in enumerate(listings)}
        return Records(
            listings=list(listings.values()),
            runs=[replace(run, listing=places.get(id(listing))) for run, listing in runs],
            zero=min((run.begin for run, _ in runs), default=0),
        )


#: The trace that new runs join, if any.
active: contextvars.ContextVar[Collector | None] = contextvars.ContextVar("trace", default=None)
