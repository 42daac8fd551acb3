"""The public `Trace`, and `trace()`, which records one."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from types import ModuleType
from typing import TYPE_CHECKING, Any

from anabranch.errors import check_integer
from anabranch.traces import analysis, selection
from anabranch.traces.collector import Collector, active
from anabranch.traces.files import read_trace, write_trace
from anabranch.traces.hooks import Hook
from anabranch.traces.recorder import Budget
from anabranch.traces.records import Records, RunRecord

if TYPE_CHECKING:
    from rich.console import Console

    from anabranch.traces.views.base import View


class Trace:
    """What some runs did. Printing it gives the summary; each view is a rich renderable."""

    def __init__(self, source: Records | Collector) -> None:
        self._source = source

    @property
    def records(self) -> Records:
        """Everything in the trace as plain data, up to this moment."""
        source = self._source
        if isinstance(source, Records):
            return source
        records = source.snapshot()
        if not source.open and all(run.outcome != "running" for run in records.runs):
            self._source = records
        return records

    @property
    def runs(self) -> list[RunRecord]:
        return self.records.runs

    def lines(self) -> list[analysis.Line]:
        """The source lines with their times and counts, the costliest first."""
        return analysis.hot_lines(analysis.profiles(self.records))

    def loops(self) -> list[analysis.Loop]:
        return [loop for each in analysis.profiles(self.records) for loop in each.loops()]

    def branches(self) -> list[analysis.Branch]:
        return [branch for each in analysis.profiles(self.records) for branch in each.branches()]

    def select(
        self,
        *,
        runs: Collection[int] | None = None,
        streams: Collection[int] | None = None,
        start: float | None = None,
        end: float | None = None,
    ) -> "Trace":
        """A part of this trace. `start` and `end` are in seconds since its first run began."""
        records = self.records
        zero = records.zero
        if runs is not None:
            records = selection.keep_runs(records, runs)
        if streams is not None:
            records = selection.keep_streams(records, streams)
        if start is not None or end is not None:
            last = 2**62 if end is None else zero + round(end * 1e9)
            records = selection.keep_times(records, zero + round((start or 0) * 1e9), last)
        return Trace(records)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write Chrome trace JSON, which Perfetto opens and `load_trace` reads back whole."""
        write_trace(self.records, path)

    def summary(self) -> "View":
        """One screen: the timeline, the hottest lines, the loops, the branches and the waits."""
        return self._view("summary")

    def timeline(self) -> "View":
        """A lane for each stream, with the waits and the critical path."""
        return self._view("timeline")

    def listing(self) -> "View":
        """The tasks, with their jumps as arrows, their counts and the branches' shares."""
        return self._view("listing")

    def source(self) -> "View":
        """Your own code, with the time that each line took."""
        return self._view("source")

    def kernels(self) -> "View":
        """The costliest kernels, with their processors and shapes."""
        return self._view("kernels")

    def memory(self) -> "View":
        """The bytes held in large arrays, over time."""
        return self._view("memory")

    def _view(self, name: str) -> "View":
        view: View = _views().make_view(name, self.records)
        return view

    def __rich__(self) -> "View":
        return self.summary()

    def __str__(self) -> str:
        return str(self.summary())

    def _repr_mimebundle_(self, include: Any = (), exclude: Any = (), **_: Any) -> dict[str, str]:
        return self.summary()._repr_mimebundle_(include, exclude)


def _views() -> ModuleType:
    # Imported on first use, since rich takes longer to import than all of anabranch.
    from anabranch.traces import views

    return views


@contextmanager
def trace(
    *,
    on_kernel: Hook | None = None,
    live: "bool | Console" = False,
    max_spans: int = 20_000,
    spans_per_task: int = 20,
    max_runs: int = 1000,
) -> Iterator[Trace]:
    """Record every run that starts inside the block, in this task and those that it starts.

    Counts and times include every execution. A task's first `spans_per_task` executions in a run
    and all its slow ones also get a span, until the trace holds `max_spans`. Runs after the first
    `max_runs` are added together.

    `on_kernel` is called on the worker with a `KernelCall` after each kernel, which all run on the
    NumPy processor for it; what it raises, the kernel raises. `live` shows progress meanwhile, on
    standard error or on a given rich console.
    """
    check_integer("max_spans", max_spans, 0)
    check_integer("spans_per_task", spans_per_task, 0)
    check_integer("max_runs", max_runs, 0)
    if on_kernel is not None and not callable(on_kernel):
        raise TypeError(f"on_kernel must be a function of one KernelCall, not {on_kernel!r}")
    collector = Collector(Budget(max_spans, spans_per_task), max_runs, on_kernel, active.get())
    token = active.set(collector)
    try:
        with _views().showing_live(collector.snapshot, live) if live else nullcontext():
            yield Trace(collector)
    finally:
        collector.open = False
        active.reset(token)


def load_trace(path: str | os.PathLike[str]) -> Trace:
    """Read a file that `Trace.save` wrote."""
    return Trace(read_trace(path))
