"""Trace files: Chrome's trace JSON for Perfetto, with our own records beside its events."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from anabranch.errors import Error
from anabranch.traces.analysis import covered
from anabranch.traces.records import Records, RunRecord, Site, Span

LARGEST_FILE = 1 << 30
_FIRST_PROCESS = 1_000_000
_INSTANTS = ("jump", "record", "activate", "call")


class _File(msgspec.Struct):
    anabranch: msgspec.Raw = msgspec.Raw()


class _Version(msgspec.Struct):
    version: int


def write_trace(records: Records, path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() in (".svg", ".html"):
        raise ValueError(
            f"a trace is saved as JSON, so {path} would be no picture.\n"
            "  Save a view of it, as in trace.summary().save(path)."
        )
    events = [event for run in records.runs for event in _events(run, records.sites_of(run))]
    whole = {"displayTimeUnit": "ns", "traceEvents": events, "anabranch": records}
    Path(path).write_bytes(msgspec.json.encode(whole))


def read_trace(path: str | os.PathLike[str]) -> Records:
    if os.path.getsize(path) > LARGEST_FILE:
        raise Error(
            f"{path} is too large: a trace is read whole, and may have {LARGEST_FILE >> 30} GiB.\n"
            "  Record it with a lower max_spans or max_runs."
        )
    try:
        ours = msgspec.json.decode(Path(path).read_text("utf-8-sig"), type=_File).anabranch
        if not ours:
            raise ValueError('it has no "anabranch" section')
        version = msgspec.json.decode(ours, type=_Version).version
        if version != Records().version:
            raise Error(
                f"{path} is a trace of version {version}, and this anabranch reads version "
                f"{Records().version}.\n  Open it with the anabranch that wrote it."
            )
        records = msgspec.json.decode(ours, type=Records)
        _check(records)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise Error(
            f"{path} is damaged, or is not an anabranch trace: {error}.\n"
            "  Write one with `anabranch run --trace FILE` or `trace.save(FILE)`."
        ) from None
    return records


def span_name(span: Span, sites: list[Site]) -> str:
    if span.kind == "compile":
        return "compile"
    if span.kind == "kernel":
        return "+".join(sites[number].name for number in covered(span, sites))
    if span.kind == "jump":
        return f"jump {span.detail}"
    return f"{span.kind} {sites[span.sites[0]].name}"


def _events(run: RunRecord, sites: list[Site]) -> Iterator[dict[str, Any]]:
    # Perfetto takes thread 0 for the one that has its process's number, so no stream may have that.
    process = _FIRST_PROCESS + run.number

    def event(phase: str, name: str, stream: int, time: int, **args: Any) -> dict[str, Any]:
        ids = {"pid": process, "tid": stream}
        return {"ph": phase, "name": name, **ids, "ts": time / 1000, "args": args}

    def title(kind: str, stream: int, name: str) -> dict[str, Any]:
        return event("M", kind, stream, 0) | {"args": {"name": name}}

    yield title("process_name", 0, f"run {run.number}: {run.name}")
    whole = event("X", run.name, 0, run.begin, outcome=run.outcome, dropped_spans=run.dropped)
    yield whole | {"cat": "run", "dur": (run.end - run.begin) / 1000}
    for lane in run.lanes:
        yield title("thread_name", lane.stream, f"stream {lane.stream}")
    for span in run.spans:
        args = _arguments(span, sites)
        timed = event("X", span_name(span, sites), span.stream, span.begin, **args)
        if span.kind in _INSTANTS:
            yield timed | {"cat": span.kind, "ph": "i", "s": "t"}
        else:
            yield timed | {"cat": span.kind, "dur": (span.end - span.begin) / 1000}
    for time, _, held in run.memory.samples:
        yield event("C", "memory", 0, time, bytes=held)


def _arguments(span: Span, sites: list[Site]) -> dict[str, Any]:
    found: dict[str, Any] = {"shapes" if span.kind == "kernel" else "detail": span.detail}
    if span.kind == "kernel":
        found["processor"] = "native" if span.native else "numpy"
    if span.sites:
        site = sites[(covered(span, sites) or span.sites)[-1]]
        found |= {"source": str(site.source or ""), "arm": site.arm, "trips": span.trips}
    return {key: value for key, value in found.items() if value}


def _check(records: Records) -> None:
    """The views index freely, so every reference has to hold."""
    for listing in records.listings:
        for site in listing.sites:
            if max((*site.targets, *site.loops, site.test or 0)) >= len(listing.sites):
                raise ValueError(f"a task of {listing.name} refers to one that is not there")
            if site.arms and len(site.arms) != len(site.targets):
                raise ValueError(f"a switch of {listing.name} does not name all its arms")
    for run in records.runs:
        if run.listing is not None and run.listing >= len(records.listings):
            raise ValueError(f"the program of run {run.number} is missing")
        sites = records.sites_of(run)
        used = [
            *run.totals,
            *(site for span in run.spans for site in span.sites),
            *(site for site, _ in run.places.values()),
            *(site for site in (run.stopped_at, run.memory.peak_site) if site is not None),
        ]
        if (
            max(used, default=-1) >= len(sites)
            or any(not span.sites and span.kind != "compile" for span in run.spans)
            or any(len(t.taken) not in (0, len(sites[n].arms)) for n, t in run.totals.items())
        ):
            raise ValueError(f"run {run.number} refers to a task that is not there")
        if run.end < run.begin or any(span.end < span.begin for span in run.spans):
            raise ValueError(f"something in run {run.number} ends before it begins")
