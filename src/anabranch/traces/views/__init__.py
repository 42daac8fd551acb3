"""The views of a trace, as rich renderables. Each is a function of the records and a width."""

from collections.abc import Callable, Iterator
from functools import partial

from rich.console import RenderableType
from rich.text import Text

from anabranch.traces.records import Records
from anabranch.traces.views import kernels, listing, memory, source, summary, timeline
from anabranch.traces.views.base import View
from anabranch.traces.views.live import showing_live

__all__ = ["VIEWS", "View", "make_view", "showing_live"]


def _full_timeline(records: Records, width: int) -> Iterator[RenderableType]:
    yield from summary.headline(records)
    yield Text()
    yield from timeline.timeline(records, width)
    yield from timeline.waits(records, most=10)
    for note in summary.footnotes(records):
        yield Text()
        yield note


VIEWS: dict[str, Callable[[Records, int], Iterator[RenderableType]]] = {
    "summary": summary.summary,
    "timeline": _full_timeline,
    "listing": listing.listing,
    "source": source.source,
    "kernels": kernels.kernels,
    "memory": memory.memory,
}


def make_view(name: str, records: Records) -> View:
    if not records.runs:
        return View(lambda width: [Text("The trace is empty: no run started inside it.", "dim")])
    return View(partial(VIEWS[name], records))
