"""Answers from a trace's records: hot lines, trips, branch shares, waits, the critical path."""

import math
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from anabranch.source import Source
from anabranch.traces.conditions import UNSETTLED
from anabranch.traces.records import Listing, Records, RunRecord, Site, Span, State, Total

#: The tasks whose time is the program's own work; a wait's time is some other task's work.
WORK = ("Kernel", "Host", "Emit")
_NOTHING = Total()
_LineKey = tuple[str, int, str]


@dataclass
class Line:
    """What one line of the user's code cost. A helper's time is not its caller's too."""

    file: str
    number: int
    text: str
    #: For a model's node, its name.
    node: str = ""
    time: int = 0
    #: How often its busiest task ran.
    count: int = 0
    #: About how much of the time was in native code.
    native_time: int = 0
    #: It has tasks, and none of them ran.
    skipped: bool = False

    @property
    def source(self) -> Source:
        return Source(self.file, self.number, self.node)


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
        """A model has no text, and its `function` is the name of a node."""
        if source is None:
            return ""
        lines = self.listing.lines.get(source.file)
        return lines.get(source.line, "") if lines else source.function

    def sourced(self) -> Iterator[tuple[Site, Total]]:
        return ((s, self.total(n)) for n, s in enumerate(self.listing.sites) if s.source)

    def _originals(self, numbers: Iterable[int], keywords: str) -> dict[int, int]:
        """For loops or tests that are copies of one in the source, the first copy of each."""
        seen: Counter[object] = Counter()
        firsts: dict[object, int] = {}
        originals = {}
        for number in numbers:
            site = self.listing.sites[number]
            seen[site.function, site.source] += 1
            # One line may have several, and a line that calls a helper twice has them twice.
            written = len(re.findall(rf"\b({keywords})\b", self.text(site.source))) or math.inf
            rank = seen[site.function, site.source] % written
            key = (_line_of(site, self.listing), rank) if site.source else number
            originals[number] = firsts.setdefault(key, number)
        return originals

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
            # A test at the foot of a loop, which jumps back by itself, ends a whole trip.
            if site.exits and site.loops and site.loops[-1] not in site.targets:
                tested.setdefault(site.loops[-1], self.total(site.test or number).count)
                ended[site.loops[-1]] += sum(
                    n for at, n in enumerate(total.taken) if at in site.exits
                )
        headers = [n for n, site in enumerate(sites) if site.loops[-1:] == (n,)]
        trips: Counter[int] = Counter()
        entries: Counter[int] = Counter()
        for header, original in self._originals(headers, "for|while").items():
            if passes := self.total(header).count:
                trips[original] += tested.get(header, passes) - ended[header]
                entries[original] += max(passes - returns[header], 1)
        return [
            Loop(n, sites[n].source, len(sites[n].loops), trips[n], entries[n]) for n in entries
        ]

    def branches(self) -> list[Branch]:
        """The tests that ran, but for the loops' own."""
        sites = self.listing.sites
        of_loops = {site.test for site in sites if site.exits}
        tests: dict[int, Counter[str]] = defaultdict(Counter)
        firsts = [n for n, site in enumerate(sites) if site.test == n and n not in of_loops]
        originals = self._originals(firsts, "if|elif")
        for number, site in enumerate(sites):
            if site.test in originals:
                for arm, count in zip(site.arms, self.total(number).taken, strict=False):
                    if arm != UNSETTLED:
                        tests[originals[site.test]][arm] += count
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
    lines: dict[_LineKey, Line] = {}
    for profile in programs:
        for site, total in profile.sourced():
            key = _line_of(site, profile.listing)
            line = lines.setdefault(
                key, Line(*key[:2], profile.text(site.source), key[2], skipped=True)
            )
            line.skipped &= not total.count or site.kind in ("LabelSet", "Free")
            if site.kind in WORK:
                line.time += total.time
                line.native_time += total.time * total.native // max(total.count, 1)
        for key, count in _hits(profile).items():
            lines[key].count += count
    return sorted(lines.values(), key=lambda line: (-line.time, -line.count))


def _line_of(site: Site, listing: Listing) -> _LineKey:
    """A model numbers its nodes afresh in each subgraph, so their names are needed too."""
    assert site.source is not None
    is_code = bool(listing.lines.get(site.source.file))
    return site.source.file, site.source.line, "" if is_code else site.source.function


def _hits(profile: Profile) -> dict[_LineKey, int]:
    """How often each line ran. It may have several copies, as an inlined helper's lines do."""
    #: For each stretch of a line's tasks: the task that it opens with, and its highest count.
    visits: dict[_LineKey, list[tuple[str, int]]] = defaultdict(list)
    open_lines: list[Source] = []
    for site, total in profile.sourced():
        if site.kind in ("Free", "LabelGoto", "LabelSet"):
            continue
        own = visits[_line_of(site, profile.listing)]
        if site.source in open_lines and own:
            own[-1] = own[-1][0], max(own[-1][1], total.count)
        else:
            own.append((site.name if site.kind in WORK else site.kind, total.count))
        callers, source = [], site.source
        while source:
            callers.append(source)
            source = source.caller
        # A calling line is under way only if one of its own tasks has been seen.
        open_lines = [callers[0], *(each for each in callers[1:] if each in open_lines)]
    return {
        key: max(sum(n for opener, n in own if opener == own[0][0]), *(n for _, n in own))
        for key, own in visits.items()
    }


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
