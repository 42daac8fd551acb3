import json
from pathlib import Path

import numpy as np
import pytest

import anabranch as ab
from anabranch.traces.views import VIEWS
from tests.traces.programs import five_trips, line_of, traced


@pytest.fixture
def saved(forked, tmp_path):
    forked.save(tmp_path / "trace.json")
    return tmp_path / "trace.json"


def test_a_trace_is_read_back_whole(processors, forked, stacked, tmp_path):
    for trace in (traced(five_trips, np.ones(3), processors=processors), forked, stacked):
        trace.save(tmp_path / "trace.json")
        again = ab.load_trace(tmp_path / "trace.json")
        assert again.records == trace.records
        assert all(str(getattr(again, n)()) == str(getattr(trace, n)()) for n in VIEWS)


def test_a_trace_of_the_first_version_still_opens():
    trace = ab.load_trace(Path(__file__).with_name("version1.json"))
    assert [run.outcome for run in trace.runs] == ["done", "failed"]
    assert [lane.stream for lane in trace.runs[0].lanes] == [0, 1]
    assert trace.runs[0].memory.peak >= 1_600_000
    assert trace.loops()[0].trips == 3
    assert trace.branches()[0].taken == {"false": 2, "true": 1}
    assert all(str(getattr(trace, name)()) for name in VIEWS)
    assert "np.sort(x)" in str(trace.source())


def test_a_trace_is_not_saved_under_the_name_of_a_picture(forked, tmp_path):
    with pytest.raises(ValueError, match=r"trace.summary\(\).save"):
        forked.save(tmp_path / "trace.svg")


def test_the_file_has_chrome_events_with_a_thread_for_each_stream(saved):
    events = json.loads(saved.read_text())["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert names == {0: "stream 0", 1: "stream 1"}
    timed = {e["name"]: e for e in events if e["ph"] == "X"}
    assert names.keys().isdisjoint(event["pid"] for event in events)
    assert (timed["slow"]["tid"], timed["wait ready"]["tid"]) == (1, 0)
    assert timed["slow"]["args"] == {"processor": "numpy", "shapes": "f64[3] -> f64[3]"}
    assert timed["fork"]["ts"] <= timed["slow"]["ts"] and timed["slow"]["dur"] >= 50_000


def test_an_event_has_its_line_its_arm_and_its_trip(tmp_path):
    traced(five_trips, 1.0, processors=["numpy"]).save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    first = next(event["args"] for event in events if event["name"] == "mul")
    assert first["source"] == f"programs.py:{line_of(five_trips, '* 2.0')}"
    assert (first["trips"], first["arm"][:4]) == ([2], "true")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda ours: ours.update(version=2), "version 2"),
        (lambda ours: ours["listings"].clear(), "program of run 1 is missing"),
        (lambda ours: ours["listings"][0]["sites"].pop(), "task that is not there"),
        (lambda ours: ours["runs"][0].update(end=-1), "runs"),
        (lambda ours: ours["runs"][0].update(end=0), "ends before it begins"),
    ],
)
def test_a_file_that_does_not_add_up_is_refused_with_the_cause(saved, spoil, cause):
    whole = json.loads(saved.read_text())
    spoil(whole["anabranch"])
    saved.write_text(json.dumps(whole))
    with pytest.raises(ab.Error, match=cause):
        ab.load_trace(saved)


@pytest.mark.parametrize("content", [b"", b"\xff\x00", b'{"traceEvents": []}', b"[]", b'{"a'])
def test_another_kind_of_file_is_refused(saved, content):
    saved.write_bytes(content)
    with pytest.raises(ab.Error, match="not an anabranch trace"):
        ab.load_trace(saved)


def test_a_selection_keeps_one_stream_or_a_stretch_of_time(forked):
    (run,) = forked.select(streams=[1]).runs
    assert {span.stream for span in run.spans} == {lane.stream for lane in run.lanes} == {1}

    slow = max(
        (s for s in forked.runs[0].spans if s.kind == "kernel"), key=lambda s: s.end - s.begin
    )
    end = (slow.end - forked.records.zero) / 1e9
    (run,) = forked.select(start=end - 0.02, end=end - 0.01).runs
    assert {span.kind for span in run.spans} == {"kernel", "wait"}
    assert run.totals[slow.sites[0]].time == pytest.approx(1e7, abs=2)


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ({"runs": [4]}, "no run 4"),
        ({"streams": [2]}, "streams go from 0 to 1"),
        ({"start": 1e4}, "no run is in that time range"),
        ({"start": 2, "end": 1}, "empty"),
    ],
)
def test_a_selection_of_nothing_says_what_there_is(forked, choice, cause):
    with pytest.raises(ValueError, match=cause):
        forked.select(**choice)
