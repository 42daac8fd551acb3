"""A lane for each stream, with its kernels, its waits and the critical path."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate, groupby
from math import floor, log10
from typing import Any, NamedTuple

from rich.console import RenderableType
from rich.text import Text

from anabranch.source import Source
from anabranch.traces import analysis
from anabranch.traces.records import Lane, Records, RunRecord, Site, Span
from anabranch.traces.views import base
from anabranch.traces.views.base import NEUTRAL, Palette, duration, plain

#: How each state is drawn, and its name in the legend. The shapes differ, so colour is optional.
_LOOKS = {
    "kernel": ("█", NEUTRAL, "kernel"),
    "run": ("▓", "#46597d", "folded trips"),
    "compile": ("▒", "#565e6c", "compile"),
    "host": ("░", "#4fb8c4", "event loop"),
    "wait": ("·", base.WARN, "wait"),
    "queued": ("─", "dim", "scheduling"),
}


_STREAM_COLOURS = (base.BAD, "#4fb8c4", "#d783b8", "#9bb85a")
_IDLE = ("wait", "queued", "host")


class Axis:
    """Maps times to columns. Compiles are cut out when they would squash all the rest."""

    def __init__(self, records: Records, columns: int) -> None:
        self.columns = columns
        self.begin = min(run.begin for run in records.runs)
        end = max(run.end for run in records.runs)
        cuts = _lone_compiles(records.runs)
        if records.window or not 0.25 < sum(b - a for a, b in cuts) / max(end - self.begin, 1) < 1:
            cuts = []
        self._starts = [a for a, _ in cuts]
        self._ends = [b for _, b in cuts]
        self._before = [0, *accumulate(b - a for a, b in cuts)]
        self.cut = self._before[-1]
        self.length = max(end - self.begin - self.cut, 1)
        #: The time that the left edge is labelled with.
        self._offset = self.begin - records.zero if records.window else 0

    def column(self, time: int) -> float:
        index = bisect_right(self._starts, time)
        cut = self._before[index] - (max(self._ends[index - 1] - time, 0) if index else 0)
        return min(max(time - self.begin - cut, 0) / self.length, 1) * self.columns

    def cells(self, begin: int, end: int) -> Iterator[tuple[int, float]]:
        """Each column that a stretch of time touches, and how much of the column it fills."""
        left, right = self.column(begin), self.column(end)
        for cell in range(int(left), min(int(right) + 1, self.columns)):
            if (filled := min(right, cell + 1) - max(left, cell)) > 0:
                yield cell, filled

    def ruler(self) -> Text:
        rough = max(self.length * 11 / self.columns, 1)
        unit = 10 ** floor(log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        scale, name = next(u for u in _UNITS if self._offset + self.length >= u[0])
        text = ""
        for time in range(-(-self._offset // step) * step, self._offset + self.length, step):
            column = int((time - self._offset) / self.length * self.columns)
            label = f"└{time / scale:.10g} {name}" if time else "└0"
            if len(text) <= column <= self.columns - len(label):
                text = text.ljust(column) + label
        return Text(text, "dim")


_UNITS = ((10**9, "s"), (10**6, "ms"), (10**3, "µs"), (1, "ns"))


def _lone_compiles(runs: list[RunRecord]) -> list[tuple[int, int]]:
    """The stretches in which something was compiled and no kernel ran, in order."""
    edges = sorted(
        edge
        for run in runs
        for span in run.spans
        if span.kind in ("compile", "kernel", "host")
        for edge in (
            (span.begin, span.kind == "compile", 1),
            (span.end, span.kind == "compile", -1),
        )
    )
    cuts, depth, since = [], [0, 0], 0
    for time, is_compile, change in edges:
        if depth[True] > 0 and depth[False] <= 0 and time > since:
            cuts.append((since, time))
        depth[is_compile] += change
        since = time
    return cuts


class _Cell(NamedTuple):
    look: str
    source: Source | None
    label: str


def timeline(records: Records, width: int, most_lanes: int = 40) -> Iterator[RenderableType]:
    palette = Palette(analysis.hot_lines(analysis.profiles(records)))
    lanes = [(run, lane) for run in records.runs if run.runs == 1 for lane in run.lanes]
    shown = lanes[:most_lanes]
    if not shown:
        return
    names = [_lane_name(run, lane, len(records.runs) > 1) for run, lane in shown]
    margin = max(8, *map(len, names)) + 2
    axis = Axis(records, max(width - margin, 10))
    looks: set[str] = set()
    for index, (name, (run, lane)) in enumerate(zip(names, shown, strict=True)):
        sites = records.sites_of(run)
        cells = _fill(run, lane, sites, axis)
        looks.update(cell.look for cell in cells)
        yield _row(plain(name.ljust(margin)), _paint(cells, palette))
        last_of_run = index + 1 == len(shown) or shown[index + 1][0] is not run
        if last_of_run and len(run.lanes) > 1 and (len(records.runs) == 1 or most_lanes > 10):
            yield _row(Text("critical".ljust(margin), "dim"), _critical(run, sites, axis))
    yield _row(Text(" " * margin), axis.ruler())
    legend = [
        Text.assemble((glyph, _solid(look, colour)), (f" {name}", "dim"))
        for look, (glyph, colour, name) in _LOOKS.items()
        if look in looks and look != "kernel"
    ]
    if axis.cut:
        legend.append(Text(f"({duration(axis.cut)} of compiling left out)", "dim"))
    if len(lanes) > len(shown):
        legend.append(Text(f"{base.counted(len(lanes) - len(shown), 'more lane')}", "dim"))
    if legend:
        yield _row(Text(" " * margin), Text("  ").join(legend))


def waits(records: Records, most: int) -> Iterator[RenderableType]:
    """Who waited for whom, the longest first."""
    found: Counter[tuple[int, str, str]] = Counter()
    for profile in analysis.profiles(records):
        sites = profile.listing.sites
        busiest = {
            (site.function, site.stream): site
            for site, _ in sorted(profile.work, key=lambda pair: pair[1].time)
        }
        for number, total in profile.totals.items():
            if (site := sites[number]).kind == "EventWait" and total.time:
                other, why = analysis.recorder_of(sites, site), ""
                if other is not None and (kernel := busiest.get((site.function, other))):
                    why = f", mostly {base.op_name(kernel.name)} {kernel.source or ''}".rstrip()
                whom = f"event {site.name}" if other is None else f"stream {other}"
                found[site.stream, whom, why] += total.time
    if found:
        yield Text()
        yield base.heading("Waits")
    for (stream, whom, why), time in found.most_common(most):
        parts = (duration(time), base.WARN), plain(f" for {whom}"), plain(why, "dim")
        yield Text.assemble(f"stream {stream} waited ", *parts, no_wrap=True, overflow="ellipsis")


def _row(name: Text, body: Text) -> Text:
    return Text.assemble(name, body, no_wrap=True, overflow="crop")


def _lane_name(run: RunRecord, lane: Lane, many_runs: bool) -> str:
    if not many_runs:
        return f"stream {lane.stream}"
    if lane is not run.lanes[0]:
        return f"  stream {lane.stream}"
    return f"{run.number} {run.name[:14]}"


def _columns(axis: Axis) -> list[dict[Any, float]]:
    return [defaultdict(float) for _ in range(axis.columns)]


def _fill(run: RunRecord, lane: Lane, sites: list[Site], axis: Axis) -> list[_Cell]:
    states: list[dict[str, float]] = _columns(axis)
    for piece in lane.slices:
        times = {s: time for s, time in piece.times.items() if not (axis.cut and s == "compile")}
        whole = piece.end - piece.begin - sum(piece.times.values()) + sum(times.values())
        for cell, filled in axis.cells(piece.begin, piece.end):
            for state, time in times.items():
                states[cell][state] += filled * time / max(whole, 1)
    spans: list[dict[tuple[str, int], float]] = _columns(axis)
    for span in run.spans:
        if span.stream == lane.stream and span.kind in ("kernel", "host", "wait"):
            for cell, filled in axis.cells(span.begin, span.end):
                spans[cell][span.kind, _main_site(span, sites, run)] += filled
    return [_cell(*both, sites, run) for both in zip(states, spans, strict=True)]


def _main_site(span: Span, sites: list[Site], run: RunRecord) -> int:
    totals = run.totals
    numbers = analysis.covered(span, sites) or span.sites
    return max(reversed(numbers), key=lambda n: totals[n].time if n in totals else 0)


def _cell(
    states: dict[str, float], spans: dict[tuple[str, int], float], sites: list[Site], run: RunRecord
) -> _Cell:
    if not states:
        return _Cell("", None, "")
    state = max(states, key=lambda each: states[each] / (4 if each == "queued" else 1))
    kind = "kernel" if state == "run" else state
    matching = {site: filled for (of, site), filled in spans.items() if of == kind}
    # Spans that cover little of a column are not typical of it.
    if not matching or (run.dropped and sum(matching.values()) < states[state] / 3):
        if state == "run" and not run.dropped:
            state = "queued"
        return _Cell(state, None, _LOOKS[state][2] if state in ("run", "compile") else "")
    site = sites[max(matching, key=matching.__getitem__)]
    if kind == "wait":
        other = analysis.recorder_of(sites, site)
        return _Cell(kind, None, site.name if other is None else f"for {other}")
    return _Cell(kind, site.source, base.op_name(site.name))


def _paint(cells: list[_Cell], palette: Palette) -> Text:
    text = Text()
    for (look, source, _), run in groupby(cells, lambda c: c._replace(label="") if c.source else c):
        group = list(run)
        if not look:
            text.append(" " * len(group))
            continue
        glyph, colour, _ = _LOOKS[look]
        label = plain(Counter(cell.label for cell in group).most_common(1)[0][0])
        if look == "kernel":
            colour = palette(source)
            if source and label.cell_len + len(f":{source.line}") + 3 <= len(group):
                label.append(f" :{source.line}")
        elif label:
            label = Text.assemble(" ", label, " ")
        ink = base.ON_COLOUR if look == "kernel" else "#d8dee9"
        label.style = colour if look in _IDLE else f"{ink} on {colour}"
        if not label or label.cell_len + 2 > len(group):
            label = Text()
        style = _solid(look, colour)
        rest = len(group) - label.cell_len - 1
        text += Text.assemble((glyph, style), label, (glyph * rest, style))
    return text


def _solid(look: str, colour: str) -> str:
    """In colour a block is filled in: its pattern is only there for want of colour."""
    return colour if look in _IDLE else f"{colour} on {colour}"


def _critical(run: RunRecord, sites: list[Site], axis: Axis) -> Text:
    shares: list[dict[int, float]] = _columns(axis)
    for stretch in analysis.critical_path(run, sites):
        for cell, filled in axis.cells(stretch.begin, stretch.end):
            shares[cell][stretch.stream] += filled
    text = Text()
    for stream, group in groupby(max(s, key=s.__getitem__, default=None) for s in shares):
        length = len(list(group))
        if stream is None:
            text.append(" " * length)
        else:
            colour = _STREAM_COLOURS[stream % len(_STREAM_COLOURS)]
            text.append(str(stream)[:length], f"bold {colour}")
            text.append("━" * (length - len(str(stream))), colour)
    return text
