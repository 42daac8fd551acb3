"""Runs that are under way: where each stream is, how fast its loops turn, and their memory."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.live import Live
from rich.text import Text

from anabranch.traces.analysis import Profile
from anabranch.traces.records import Records, RunRecord
from anabranch.traces.views import base
from anabranch.traces.views.base import counted, duration, plain

_MOST_RUNS = 6
_REFRESHES_PER_SECOND = 4
_STATES = {
    "run": ("running", base.GOOD),
    "compile": ("compiling", base.NEUTRAL),
    "host": ("awaiting", "#4fb8c4"),
    "wait": ("waiting", base.WARN),
    "queued": ("queued", base.NEUTRAL),
}


class Progress:
    """Draws the present state. A rate is taken over the last few drawings."""

    def __init__(self, snapshot: Callable[[bool], Records]) -> None:
        self._snapshot = snapshot
        self._history: dict[int, deque[tuple[int, dict[int, int]]]] = {}

    def draw(self, width: int) -> Iterator[RenderableType]:
        records = self._snapshot(False)
        running = [run for run in records.runs if run.outcome == "running"]
        shown = running[:_MOST_RUNS]
        self._history = {
            run.number: self._history.get(run.number) or deque([(run.begin, {})], maxlen=6)
            for run in shown
        }
        for run in shown:
            yield from self._run(run, records)
        ended = sum(run.runs for run in records.runs) - len(running)
        if ended or len(shown) != len(running) or not shown:
            yield Text(f"{counted(len(running), 'run')} under way, {ended:,} ended", "dim")

    def _run(self, run: RunRecord, records: Records) -> Iterator[RenderableType]:
        facts = [duration(run.end - run.begin)]
        if run.memory.samples:
            held, peak = run.memory.samples[-1][2], run.memory.peak
            facts.append(f"holds {base.size(held)}, peak {base.size(peak)}")
        if run.listing is None:
            yield base.heading(run.name, f"{facts[0]} · compiling")
            return
        yield base.heading(run.name, " · ".join(facts))
        profile = Profile(records.listings[run.listing], [run], run.totals)
        table = base.grid("left", "left", "left", "rest")
        for stream in (lane.stream for lane in run.lanes):
            if stream not in run.places:
                table.add_row(f"  stream {stream}", Text("● asleep", "dim"))
                continue
            number, state = run.places[stream]
            site = profile.listing.sites[number]
            text = profile.text(site.source).strip()
            table.add_row(
                f"  stream {stream}",
                Text(f"● {_STATES[state][0]}".ljust(11), _STATES[state][1]),
                base.place(site.source),
                base.code(text) if text else plain(site.text),
            )
        loops, history = profile.loops(), self._history[run.number]
        then, before = history[0]
        history.append((run.end, {loop.header: loop.trips for loop in loops}))
        for loop in sorted(loops, key=lambda each: before.get(each.header, 0) - each.trips)[:3]:
            rate = (loop.trips - before.get(loop.header, 0)) * 1e9 / max(run.end - then, 1)
            speed = f"{rate:,.0f}" if rate >= 10 else f"{rate:.1f}"
            trips = Text.assemble(counted(loop.trips, "trip"), "  ", (f"{speed} trips/s", "bold"))
            table.add_row("  loop", "", base.place(loop.source), trips)
        yield table


@contextmanager
def showing_live(snapshot: Callable[[bool], Records], where: bool | Console) -> Iterator[None]:
    """Redraws from a thread of its own, and leaves nothing behind. A pipe is left alone."""
    console = where if isinstance(where, Console) else Console(stderr=True)
    with Live(
        base.View(Progress(snapshot).draw),
        console=console,
        refresh_per_second=_REFRESHES_PER_SECOND,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ):
        yield
