"""Takes down what one stream does. This is the hot path, so it keeps raw tuples for later."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter_ns
from typing import Any, Protocol

import numpy as np

from anabranch.ops import OPS
from anabranch.traces.hooks import Hook, KernelCall
from anabranch.traces.records import Site, Span, SpanKind, State, Total
from anabranch.traces.series import SMALLEST_TRACKED, Activity, MemoryMeter
from anabranch.traces.shapes import Outline, outline, signature

#: A kernel that takes this many nanoseconds gets a span on any trip: beside it, that is free.
SLOW = 50_000
#: Anything quicker has only found that there was nothing to compile.
_QUICKEST_COMPILE = 100_000
_LOOK_UPS = ("global", "getattr", "getitem", "advance", "identity", "tuple")


@dataclass
class Budget:
    """How many more spans a trace may keep, and how many quick executions of a task get one."""

    room: int
    per_task: int

    def take(self, wanted: int = 1) -> int:
        granted = max(min(wanted, self.room), 0)
        self.room -= granted
        return granted


class Folded:
    """Stands for an operand that was never stored, by the site of the kernel that made it."""

    def __init__(self, site: int) -> None:
        self.site = site


class Readings(Protocol):
    """What native code has recorded for a stream, on its own."""

    def close(self) -> None: ...

    def totals(self) -> Iterable[tuple[int, Total]]: ...

    def spans(self) -> Iterable[Span]: ...


class Recorder:
    """One thread at a time writes to it; any may read."""

    def __init__(
        self, stream: int, origin: int, budget: Budget, meter: MemoryMeter, hook: Hook | None
    ) -> None:
        self.stream = stream
        self.origin = origin
        self.budget = budget
        self.sites: list[Site] = []
        self.counts: dict[int, int] = defaultdict(int)
        self.times: dict[int, int] = defaultdict(int)
        self.native: Readings | None = None
        self.activity = Activity()
        #: None while the stream sleeps.
        self.state: State | None = None
        self.since = 0
        #: When the next kernel's time starts, in a word that native code can reach too.
        self.lap = array("q", [0])
        #: The trips that the stream which activated this one was on.
        self.outer_trips: tuple[int, ...] = ()
        #: Gives the site that the stream is at.
        self.locate: Callable[[], int | None] | None = None
        self._meter = meter
        self._hook = hook
        self._taken: dict[tuple[int, int], int] = defaultdict(int)
        self._log: list[tuple[SpanKind, int, int, int | None, tuple[int, ...], Any]] = []
        #: For each kernel, its count when it last got a span, and its inputs and output then.
        self._seen: dict[int, tuple[int, list[Outline], Outline]] = {}
        #: The same, from the last time that all its inputs were known.
        self._whole: dict[int, tuple[int, list[Outline], Outline]] = {}

    def become(self, state: State | None, now: int) -> None:
        if self.state:
            self.activity.add(self.state, self.since - self.origin, now - self.origin)
        self.state, self.since = state, now
        self.lap[0] = now

    @contextmanager
    def compiling(self) -> Iterator[None]:
        state, begin = self.state, perf_counter_ns()
        if state == "compile":
            yield
            return
        self.become("compile", begin)
        try:
            yield
        finally:
            now = perf_counter_ns()
            if now - begin > _QUICKEST_COMPILE:
                self.span("compile", begin, now, None, ())
            else:
                self.state = state
            self.become(state, now)

    def span(
        self, kind: SpanKind, begin: int, end: int, site: int | None, trips: Any, detail: Any = ""
    ) -> None:
        if self.budget.take():
            self._log.append((kind, begin, end, site, self.outer_trips + trips, detail))

    def jumped(self, site: int, arm: int, trips: tuple[int, ...]) -> int:
        taken = self._taken[site, arm] = self._taken[site, arm] + 1
        if taken <= self.budget.per_task:
            now = perf_counter_ns()
            self.span("jump", now, now, site, trips, self.sites[site].arms[arm])
        return arm

    def marker(self) -> Callable[..., Any]:
        """`mark(site, result, *trips, *inputs)` notes that a kernel ran, and gives its result.

        It wraps the kernel's expression, so NumPy reuses temporaries just as it does untraced.
        """
        counts, times, lap, clock = self.counts, self.times, self.lap, perf_counter_ns
        allocated, describe, ndarray = self._meter_result, self._describe, np.ndarray
        per_task, hook = self.budget.per_task, self._hook

        def mark(site: int, result: Any, *rest: Any) -> Any:
            now = clock()
            spent = now - lap[0]
            times[site] += spent
            count = counts[site] = counts[site] + 1
            if type(result) is ndarray and result.nbytes >= SMALLEST_TRACKED:
                allocated(site, result, rest)
            if count <= per_task or spent > SLOW or hook:
                describe(site, now - spent, now, result, rest)
                now = clock()
            lap[0] = now
            return result

        return mark

    def _meter_result(self, site: int, array: np.ndarray[Any, Any], operands: Any) -> None:
        """An array that was only looked up, or that comes back as from `x += 1`, is not new."""
        op = OPS.get(self.sites[site].name)
        if op and op.rule in _LOOK_UPS:
            first = operands[len(self.sites[site].loops)]
            if op.rule != "getitem" or type(first) is not np.ndarray:
                return
        owner = array if array.base is None else array.base if op and op.heavy else None
        if type(owner) is np.ndarray and not any(
            owner is operand or (type(operand) is np.ndarray and owner is operand.base)
            for operand in operands
        ):
            self._meter.allocated(owner, site, self.lap[0])

    def _describe(self, site: int, begin: int, end: int, result: Any, rest: Any) -> None:
        task, count = self.sites[site], self.counts[site]
        trips, inputs = rest[: len(task.loops)], rest[len(task.loops) :]
        if type(result) is tuple:
            for item in result:
                if type(item) is np.ndarray and item.nbytes >= SMALLEST_TRACKED:
                    self._meter_result(site, item, rest)
        if count <= self.budget.per_task or end - begin > SLOW:
            operands = [
                self._made_by(value.site) if type(value) is Folded else outline(value)
                for value in inputs
            ]
            seen = self._seen[site] = count, operands, outline(result)
            if None not in operands:
                self._whole[site] = seen
            self.span("kernel", begin, end, site, trips, seen)
        if self._hook:
            outputs = () if result is None else result if type(result) is tuple else (result,)
            trips = self.outer_trips + trips
            self._hook(KernelCall(task.name, inputs, outputs, task.source, trips, self.stream))

    def _made_by(self, site: int) -> Outline:
        seen = self._seen.get(site)
        return seen[2] if seen and seen[0] == self.counts[site] else None

    def totals(self) -> Iterator[tuple[int, Total]]:
        for site, count in self.counts.copy().items():
            seen = self._whole.get(site) or self._seen.get(site)
            detail = signature(*seen[1:]) if seen else ""
            yield site, Total(count, self.times.get(site, 0), detail=detail)
        for (site, arm), count in self._taken.copy().items():
            taken = [count * (arm == each) for each in range(len(self.sites[site].arms))]
            yield site, Total(count, taken=taken)
        if self.native:
            yield from self.native.totals()

    def spans(self) -> Iterator[Span]:
        for kind, begin, end, site, trips, detail in self._log[:]:
            sites = () if site is None else (site,)
            text = signature(*detail[1:]) if kind == "kernel" else detail
            trips = tuple(max(int(trip), 0) for trip in trips)
            times = begin - self.origin, end - self.origin
            yield Span(kind, self.stream, *times, sites, trips, False, text)
        if self.native:
            yield from self.native.spans()
