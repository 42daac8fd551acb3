"""Answers from a trace's records: hot lines, trips, branch shares, waits, the critical path."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from anabranch.source import Source
from anabranch.traces.conditions import UNSETTLED
from anabranch.traces.records import Listing, Records, RunRecord, Site, Span, State, Total

#: The tasks whose time is the program's own work; a wait's time is some other task's work.
WORK = ("Kernel", "Host", "Emit")
_NOTHING = Total()


@dataclass
class Line:
    """What one line of the user's code cost. A helper's time is not its caller's too."""

    file: str
    number: int
    text: str
    time: int = 0
    #: How often its busiest task ran.
    count: int = 0
    calls: int = 0
    native_calls: int = 0

    @property
    def source(self) -> Source:
        return Source(self.file, self.number)


class Loop(NamedTuple):
    header: int
    source: Source | None
    depth: int
    #: Passes that got past the loop's own test.
    trips: int
    entries: int


class Branch(NamedTuple):
    site: int
    source: Source | None
    #: How often each arm was taken, by its name.
    taken: dict[str, int]


class Stretch(NamedTuple):
    stream: int
    begin: int
    end: int


@dataclass
class Profile:
    """The runs of one program, added up."""

    listing: Listing
    runs: list[RunRecord] = field(default_factory=list)
    totals: dict[int, Total] = field(default_factory=lambda: defaultdict(Total))

    def total(self, site: int) -> Total:
        return self.totals.get(site, _NOTHING)

    def text(self, source: Source | None) -> str:
        return self.listing.lines.get(source.file, {}).get(source.line, "") if source else ""

    @property
    def work(self) -> list[tuple[Site, Total]]:
        sites = self.listing.sites
        return [(sites[n], t) for n, t in self.totals.items() if sites[n].kind in WORK and t.count]

    def loops(self) -> list[Loop]:
        sites = self.listing.sites
        returns: Counter[int] = Counter()
        ended: Counter[int] = Counter()
        tested: dict[int, int] = {}
        for number, site in enumerate(sites):
            total = self.total(number)
            for target, count in zip(site.targets, total.taken or [total.count], strict=False):
                returns[target] += count * (target <= number)
            if site.exits and site.loops:
                tested.setdefault(site.loops[-1], self.total(site.test or number).count)
                ended[site.loops[-1]] += sum(
                    n for at, n in enumerate(total.taken) if at in site.exits
                )
        return [
            Loop(
                header,
                site.source,
                len(site.loops),
                trips=tested.get(header, passes) - ended[header],
                entries=max(passes - returns[header], 1),
            )
            for header, site in enumerate(sites)
            if site.loops[-1:] == (header,) and (passes := self.total(header).count)
        ]

    def branches(self) -> list[Branch]:
        """The tests that ran, but for the loops' own."""
        sites = self.listing.sites
        of_loops = {site.test for site in sites if site.exits}
        tests: dict[int, Counter[str]] = defaultdict(Counter)
        for number, site in enumerate(sites):
            if site.test is not None and site.test not in of_loops:
                for arm, count in zip(site.arms, self.total(number).taken, strict=False):
                    if arm != UNSETTLED:
                        tests[site.test][arm] += count
        return [
            Branch(n, sites[n].source, dict(taken)) for n, taken in tests.items() if taken.total()
        ]


def profiles(records: Records) -> list[Profile]:
    found: dict[int, Profile] = {}
    for run in records.runs:
        if run.listing is not None:
            profile = found.setdefault(run.listing, Profile(records.listings[run.listing]))
            profile.runs.append(run)
            for site, total in run.totals.items():
                profile.totals[site].add(total)
    return list(found.values())


def hot_lines(programs: Iterable[Profile]) -> list[Line]:
    """Every line that has a task, the costliest first."""
    lines: dict[tuple[str, int], Line] = {}
    for profile in programs:
        # An inlined helper has tasks for each place that calls it, and each of them is a hit.
        hits: Counter[Source] = Counter()
        for number, site in enumerate(profile.listing.sites):
            if (source := site.source) is None:
                continue
            key, total = (source.file, source.line), profile.total(number)
            line = lines.setdefault(key, Line(*key, profile.text(source)))
            if site.kind not in ("Free", "LabelGoto", "LabelSet"):
                hits[source] = max(hits[source], total.count)
            if site.kind in WORK:
                line.time += total.time
                line.calls += total.count
                line.native_calls += total.native
        for source, count in hits.items():
            lines[source.file, source.line].count += count
    return sorted(lines.values(), key=lambda line: (-line.time, -line.count))


def state_times(runs: Iterable[RunRecord]) -> Counter[State]:
    times: Counter[State] = Counter()
    for run in runs:
        for lane in run.lanes:
            for piece in lane.slices:
                times.update(piece.times)
    return times


def recorder_of(sites: list[Site], wait: Site) -> int | None:
    """The stream that records the event of an EventWait."""
    wanted = ("EventRecord", wait.function, wait.name)
    return next((s.stream for s in sites if (s.kind, s.function, s.name) == wanted), None)


def critical_path(run: RunRecord, sites: list[Site]) -> list[Stretch]:
    """The chain of work that set the run's length, in order: shorten it and the run is shorter.

    It is followed back from the end. Where a stream was let go by another, it crosses to that one.
    """
    causes: dict[tuple[str, str], list[Span]] = defaultdict(list)
    for span in sorted(run.spans, key=lambda span: span.end):
        if span.kind in ("record", "activate"):
            causes[span.kind, sites[span.sites[0]].name].append(span)
    crossings: dict[int, list[Span]] = defaultdict(list)
    for (kind, name), spans in causes.items():
        if kind == "activate" and name.isdigit():
            crossings[int(name)] += spans
    for span in run.spans:
        if span.kind == "wait":
            records = causes["record", sites[span.sites[0]].name]
            index = bisect_right(records, span.end, key=lambda record: record.end)
            if index and records[index - 1].end >= span.begin:
                crossings[span.stream].append(records[index - 1])
    for spans in crossings.values():
        spans.sort(key=lambda span: span.end)

    path, stream, now = [], 0, run.end
    while index := bisect_right(crossings[stream], now - 1, key=lambda span: span.end):
        cause = crossings[stream][index - 1]
        path.append(Stretch(stream, cause.end, now))
        stream, now = cause.stream, cause.end
    return [Stretch(stream, run.begin, now), *reversed(path)]


def covered(span: Span, sites: list[Site]) -> list[int]:
    """The kernels that a span stands for."""
    return [number for number in span.sites if sites[number].kind == "Kernel"]
