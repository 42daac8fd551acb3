"""The bytes held in large arrays, over time."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from anabranch.traces.records import Records, RunRecord
from anabranch.traces.series import SMALLEST_TRACKED
from anabranch.traces.views import base
from anabranch.traces.views.base import counted, size
from anabranch.traces.views.timeline import Axis

_HEIGHT = 6
_MARGIN = 10
_COLOUR = "#6483b4"


def memory(records: Records, width: int) -> Iterator[RenderableType]:
    worst = max(records.runs, key=lambda run: run.memory.peak)
    if not worst.memory.peak:
        yield base.heading("Memory", f"no kernel made an array of {size(SMALLEST_TRACKED)} or more")
        return
    site = _peak_site(worst)
    source = None if site is None else records.sites_of(worst)[site].source
    yield base.heading(
        "Memory", f"peak {size(worst.memory.peak)}{f' at {source}' if source else ''}"
    )
    axis = Axis(records, max(width - _MARGIN, 10))
    levels = [sum(each) for each in zip(*(_levels(r, axis) for r in records.runs), strict=True)]
    top = max(*levels, 1)
    for row in reversed(range(_HEIGHT)):
        eighths = [max(round(level / top * _HEIGHT * 8), level > 0) - 8 * row for level in levels]
        label = size(top * (row + 1) / _HEIGHT) if row % 3 == 2 else ""
        chart = Text("".join(" ▁▂▃▄▅▆▇█"[min(max(eighth, 0), 8)] for eighth in eighths), _COLOUR)
        chart.highlight_regex("█+", f"on {_COLOUR}")
        edge = f"{label} {'┤' if label else '│'}".rjust(_MARGIN)
        yield Text.assemble((edge, "dim"), chart, no_wrap=True)
    yield Text(" " * _MARGIN) + axis.ruler()
    made, freed, total = (
        sum(getattr(run.memory, field) for run in records.runs)
        for field in ("allocations", "frees", "allocated")
    )
    facts = f"{counted(made, 'array')} made, {size(total)} in all · {freed:,} freed in the run"
    yield Text(" " * _MARGIN + facts, "dim")


def _peak_site(run: RunRecord) -> int | None:
    """Native code does not say for whom it allocates, but a span may tell what was running."""
    if run.memory.peak_site is not None:
        return run.memory.peak_site
    when = next((time for time, most, _ in run.memory.samples if most == run.memory.peak), -1)
    running = (s for s in run.spans if s.kind == "kernel" and s.native and s.begin <= when <= s.end)
    return next((span.sites[-1] for span in running), None)


def _levels(run: RunRecord, axis: Axis) -> list[int]:
    """The most that a run held in each column."""
    levels = [0] * axis.columns
    held, since = 0, run.begin
    for time, most, after in (*run.memory.samples, (run.end, 0, 0)):
        for cell, _ in axis.cells(since, min(time, run.end)):
            levels[cell] = max(levels[cell], held)
        if run.begin <= time <= run.end:
            cell = min(int(axis.column(time)), axis.columns - 1)
            levels[cell] = max(levels[cell], most)
        held, since = after, max(time, run.begin)
    return levels
