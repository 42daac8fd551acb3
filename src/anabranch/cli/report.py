"""A trace's findings as plain data, for `--json`. Times are in seconds."""

from typing import Any

from anabranch.source import Source
from anabranch.traces import Trace


def report(trace: Trace) -> dict[str, Any]:
    return {
        "runs": [
            {
                "number": run.number,
                "name": run.name,
                "runs": run.runs,
                "outcome": run.outcome,
                "error": run.error or None,
                "seconds": (run.end - run.begin) / 1e9,
                "streams": [lane.stream for lane in run.lanes],
                "spans": len(run.spans),
                "dropped_spans": run.dropped,
                "peak_bytes": run.memory.peak,
            }
            for run in trace.runs
        ],
        "lines": [
            _place(line.source)
            | {"seconds": line.time / 1e9, "hits": line.count, "text": line.text.strip()}
            for line in trace.lines()
        ],
        "loops": [
            _place(loop.source) | {"trips": loop.trips, "entries": loop.entries}
            for loop in trace.loops()
        ],
        "branches": [_place(each.source) | {"taken": each.taken} for each in trace.branches()],
    }


def _place(source: Source | None) -> dict[str, Any]:
    return {"file": source and source.file, "line": source and source.line}
