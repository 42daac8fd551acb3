"""Narrows a trace to some runs, some streams or a stretch of time."""

from collections import defaultdict
from collections.abc import Collection

from msgspec.structs import replace

from anabranch.traces.analysis import covered
from anabranch.traces.records import Lane, Records, RunRecord, Site, Slice, Span, Total


def keep_runs(records: Records, numbers: Collection[int]) -> Records:
    _check("run", numbers, {run.number for run in records.runs})
    return replace(records, runs=[run for run in records.runs if run.number in numbers])


def keep_streams(records: Records, streams: Collection[int]) -> Records:
    _check("stream", streams, {lane.stream for run in records.runs for lane in run.lanes})
    runs = []
    for run in records.runs:
        sites = records.sites_of(run)
        totals = {n: total for n, total in run.totals.items() if sites[n].stream in streams}
        spans = [span for span in run.spans if span.stream in streams]
        lanes = [lane for lane in run.lanes if lane.stream in streams]
        dropped = count_dropped(totals, spans, sites)
        runs.append(replace(run, totals=totals, spans=spans, lanes=lanes, dropped=dropped))
    return replace(records, runs=runs)


def keep_times(records: Records, begin: int, end: int) -> Records:
    """The totals of a run that is cut come from its spans, as only those have times."""
    if end <= begin:
        raise ValueError("the time range is empty: its end must come after its start")
    runs = [
        run if begin <= run.begin and run.end <= end else _cut(run, records, begin, end)
        for run in records.runs
        if run.begin <= end and run.end >= begin
    ]
    if not runs:
        last = max((run.end for run in records.runs), default=0)
        raise ValueError(
            f"no run is in that time range: the last one ends at {(last - records.zero) / 1e6:g} ms"
        )
    window = min(run.begin for run in runs), max(run.end for run in runs)
    return replace(records, runs=runs, window=window)


def count_dropped(totals: dict[int, Total], spans: list[Span], sites: list[Site]) -> int:
    calls = sum(total.count for n, total in totals.items() if sites[n].kind == "Kernel")
    return max(calls - sum(len(covered(span, sites)) for span in spans), 0)


def _check(noun: str, wanted: Collection[int], present: set[int]) -> None:
    if missing := set(wanted) - present:
        held = f"{noun}s go from {min(present)} to {max(present)}" if present else "has none"
        raise ValueError(
            f"the trace has no {noun} {min(missing)}: {'its' if present else 'it'} {held}"
        )


def _cut(run: RunRecord, records: Records, begin: int, end: int) -> RunRecord:
    spans = [
        replace(span, begin=max(span.begin, begin), end=min(span.end, end))
        for span in run.spans
        if span.begin <= end and span.end >= begin
    ]
    lanes = [
        Lane(
            lane.stream,
            [_clip(s, begin, end) for s in lane.slices if s.begin < end and begin < s.end],
        )
        for lane in run.lanes
    ]
    totals = _totals_of(spans, records.sites_of(run))
    begin, end = max(run.begin, begin), min(run.end, end)
    return replace(run, begin=begin, end=end, spans=spans, lanes=lanes, totals=totals)


def _clip(piece: Slice, begin: int, end: int) -> Slice:
    begin, end = max(piece.begin, begin), min(piece.end, end)
    share = (end - begin) / max(piece.end - piece.begin, 1)
    return Slice(begin, end, {state: round(time * share) for state, time in piece.times.items()})


def _totals_of(spans: list[Span], sites: list[Site]) -> dict[int, Total]:
    totals: dict[int, Total] = defaultdict(Total)
    for span in spans:
        numbers = covered(span, sites) or span.sites
        for number in numbers:
            taken = [int(arm == span.detail) for arm in sites[number].arms]
            detail = span.detail if span.kind == "kernel" else ""
            time = (span.end - span.begin) // len(numbers)
            totals[number].add(Total(1, time, int(span.native), taken, detail))
    return dict(totals)
