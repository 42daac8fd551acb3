"""The recording of one run: a recorder for each stream, added up into a record on demand."""

from collections import Counter, defaultdict
from time import perf_counter_ns

from msgspec.structs import replace

from anabranch.traces.hooks import Hook
from anabranch.traces.recorder import Budget, Recorder
from anabranch.traces.records import (
    Lane,
    Listing,
    Outcome,
    RunRecord,
    Site,
    Slice,
    Span,
    State,
    Total,
)
from anabranch.traces.selection import count_dropped
from anabranch.traces.series import MemoryMeter

#: These are not counted as they run: each runs whenever the task before it has.
FOLLOWERS = ("Free", "LabelGoto")


class Recording:
    def __init__(self, name: str, origin: int, budget: Budget, hook: Hook | None) -> None:
        self.name = name
        self.hook = hook
        self.listing: Listing | None = None
        self.meter = MemoryMeter(origin)
        self.begin = perf_counter_ns()
        self.stopped_at: int | None = None
        self._origin = origin
        self._budget = budget
        self._recorders: dict[tuple[int, int], Recorder] = {}
        self._end: int | None = None
        self._outcome: Outcome = "running"
        self._error = ""

    def recorder(self, stream: int, depth: int) -> Recorder:
        """A side stream of a calling frame may still be running, so each depth has its own."""
        if (stream, depth) not in self._recorders:
            recorder = Recorder(stream, self._origin, self._budget, self.meter, self.hook)
            recorder.sites = self.listing.sites if self.listing else []
            self._recorders[stream, depth] = recorder
        return self._recorders[stream, depth]

    def set_listing(self, listing: Listing) -> None:
        self.listing = listing
        self.recorder(0, 0).sites = listing.sites

    def finish(self, outcome: Outcome, error: str) -> None:
        """Let go of the run. Only text is kept of its error, as a traceback holds arrays."""
        now = perf_counter_ns()
        for recorder in list(self._recorders.values()):
            recorder.become(None, max(now, recorder.since))
            recorder.locate = None
            if recorder.native:
                recorder.native.close()
        self.meter.close()
        if outcome == "done":
            self.stopped_at = None
        self._outcome, self._error = outcome, error
        self._end = now

    def snapshot(self, number: int, with_spans: bool) -> RunRecord:
        """What has happened so far. `listing` is left for the trace to fill in."""
        sites = self.listing.sites if self.listing else []
        recorders = list(self._recorders.values())
        totals: dict[int, Total] = defaultdict(Total)
        for recorder in recorders:
            for site, total in recorder.totals():
                totals[site].add(total)
        _count_followers(totals, sites)
        spans = [span for each in recorders if with_spans for span in each.spans()]
        end = (self._end or perf_counter_ns()) - self._origin
        return RunRecord(
            number=number,
            name=self.name,
            begin=self.begin - self._origin,
            end=end,
            outcome=self._outcome,
            error=self._error,
            stopped_at=self.stopped_at,
            totals=dict(sorted(totals.items())),
            spans=_in_order(spans, sites),
            dropped=count_dropped(totals, spans, sites),
            lanes=_lanes(recorders, end),
            memory=self.meter.snapshot(),
            places={
                each.stream: (place, state)
                for each in recorders
                if (state := each.state) and (locate := each.locate)
                if (place := locate()) is not None and place < len(sites)
            },
        )


def describe_error(error: BaseException) -> str:
    try:
        message = str(error).strip()
    except Exception:
        message = ""
    text = f"{type(error).__name__}: {message}" if message else type(error).__name__
    return text.encode(errors="replace").decode()


def add_run(summed: RunRecord, run: RunRecord) -> None:
    """Add a run's totals to those of others. It is no longer known when each thing happened."""
    summed.runs += run.runs
    summed.begin, summed.end = min(summed.begin, run.begin), max(summed.end, run.end)
    summed.dropped += run.dropped
    for site, total in run.totals.items():
        summed.totals.setdefault(site, Total()).add(total)
    times: dict[int, Counter[State]] = defaultdict(Counter)
    for lane in (*summed.lanes, *run.lanes):
        for piece in lane.slices:
            times[lane.stream].update(piece.times)
    summed.lanes = [Lane(n, [Slice(summed.begin, summed.end, dict(t))]) for n, t in times.items()]
    memory = summed.memory
    memory.samples = []
    memory.allocations += run.memory.allocations
    memory.frees += run.memory.frees
    memory.allocated += run.memory.allocated
    if run.memory.peak > memory.peak:
        memory.peak, memory.peak_site = run.memory.peak, run.memory.peak_site


def _count_followers(totals: dict[int, Total], sites: list[Site]) -> None:
    for number in sorted(totals):
        before = sites[number]
        if before.targets or before.kind in ("Return", "Free"):
            continue
        total = totals[number]
        for later in range(number + 1, len(sites)):
            site = sites[later]
            if site.kind not in FOLLOWERS or site.stream != before.stream:
                break
            totals[later] = Total(total.count, native=total.native)
            if site.targets:
                break


def _in_order(spans: list[Span], sites: list[Site]) -> list[Span]:
    """Native code on a side stream does not know the trips that activated it: add them."""
    trips: dict[str, tuple[int, ...]] = {}
    spans.sort(key=lambda span: span.begin)
    for index, span in enumerate(spans):
        if span.kind == "activate":
            trips[sites[span.sites[0]].name] = span.trips
        elif span.native and (outer := trips.get(str(span.stream))):
            spans[index] = replace(span, trips=outer + span.trips)
    return spans


def _lanes(recorders: list[Recorder], now: int) -> list[Lane]:
    slices: dict[int, list[Slice]] = defaultdict(list)
    for recorder in recorders:
        slices[recorder.stream] += recorder.activity.slices
        since = recorder.since - recorder.origin
        if (state := recorder.state) and since < now:
            slices[recorder.stream].append(Slice(since, now, {state: now - since}))
    return [Lane(n, sorted(pieces, key=lambda s: s.begin)) for n, pieces in sorted(slices.items())]
