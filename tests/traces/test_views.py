import io
import re
import time

import numpy as np
import onnx
import pytest
import trio
from rich.console import Console

import anabranch as ab
from anabranch.traces.views import VIEWS
from benchmarks.programs.workloads import WORKLOADS
from tests.traces.programs import doubling, five_trips, fork, line_of, spin, traced


def drawn(view, width=80, encoding="utf-8"):
    file = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    Console(file=file, width=width).print(view)
    file.seek(0)
    return file.read()


@pytest.fixture(scope="module")
def five():
    return traced(five_trips, np.ones(3), processors=["numpy"])


@pytest.fixture(scope="module")
def crowded():
    """Many runs of many programs."""
    with ab.trace() as trace:
        for function, make_inputs in WORKLOADS.values():
            arguments = make_inputs(np.random.default_rng(0), 0.04)
            ab.jit(function).options(processors=["numpy"]).run_sync(*arguments)
        with pytest.raises(TypeError):
            ab.jit(spin).run_sync(None)
    return trace


@pytest.mark.parametrize("width", [40, 80, 140])
@pytest.mark.parametrize("name", VIEWS)
def test_every_view_fits_its_width_without_colour(name, width, five, forked, stacked, crowded):
    for trace in (five, forked, stacked, crowded):
        text = drawn(getattr(trace, name)(), width)
        assert text.strip() and "\x1b" not in text
        assert max(map(len, text.splitlines())) <= width


@pytest.mark.parametrize("name", VIEWS)
def test_an_ascii_pipe_gets_a_stand_in_for_every_glyph(name, stacked, forked):
    for trace in (stacked, forked):
        assert "?" not in drawn(getattr(trace, name)(), encoding="ascii")


def test_the_default_view_fits_one_screen(crowded, forked):
    for trace in (crowded, forked, *(crowded.select(runs=[run.number]) for run in crowded.runs)):
        assert len(drawn(trace).splitlines()) <= 24


def test_the_default_view_names_the_hottest_line_first():
    def dawdle(x):
        x = x + 1
        time.sleep(0.2)
        return x * 2

    lines = drawn(traced(dawdle, 1)).splitlines()
    hottest = lines[lines.index("Hottest lines") + 1]
    assert hottest.startswith(f"test_views.py:{line_of(dawdle, 'sleep')} ")
    assert hottest.endswith("time.sleep(0.2)")


def test_the_default_view_tells_trips_and_branches(five):
    assert re.search(r"programs.py:\d+ +5 trips +for i in range\(5\):", drawn(five))
    assert re.search(r"programs.py:\d+ +true 2 of 5 \(40%\) +if i % 2:", drawn(five))


def test_the_timeline_has_a_lane_for_each_stream_and_says_who_waited(forked):
    rows = {line[:8]: line[10:] for line in drawn(forked.timeline()).splitlines()[::-1]}
    assert "·· " not in rows["stream 1"] and "█slow█" in rows["stream 1"]
    assert "· for 1 ·" in rows["stream 0"]
    assert "1━━━" in rows["critical"]
    assert re.search(r"stream 0 waited .* for stream 1, mostly slow", drawn(forked))


def test_the_listing_draws_jumps_and_shares(five):
    text = drawn(five.listing())
    assert re.search(r"6 .*╭─*► L\d+:  5 trips", text)
    assert re.search(r"3 .*► L\d+:  false · 60%", text)
    assert re.search(r"╰│?─+ +goto L\d+", text)


def test_the_source_view_shows_hits_beside_the_users_lines(five):
    text = drawn(five.source())
    assert "def five_trips(x):" in text and "else:" in text
    assert re.search(rf" 2 +{line_of(five_trips, '* 2.0')} +x = x \* 2.0", text)


def test_the_nodes_of_a_model_are_told_apart_from_those_of_its_subgraphs():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
        m (double[2] x, bool p) => (double[2] y) {
            y = If(p) <then_branch = t () => (double[2] a) { a = Tanh(x) },
                       else_branch = e () => (double[2] b) { b = Neg(x) }> }""")
    text = drawn(traced(ab.onnx.load(model), np.ones(2), np.True_, processors=["numpy"]).source())
    assert re.search(r"1 +0  If\n +╰ true\n.* 1 +0    Tanh\n +0    Neg\n", text)


def test_kernels_show_their_shapes_and_memory_its_peak(stacked):
    assert re.search(r"np.concatenate|concatenate.*f64\[160000\]", drawn(stacked.kernels(), 140))
    assert f"peak 1.92 MB at programs.py:{line_of(doubling, 'concat')}" in drawn(stacked.memory())


def test_names_are_shown_as_typed_and_cannot_drive_a_terminal(tmp_path):
    trace = traced(fork(np.sin, name="[bold]<b>\x1b[2J"), np.ones(3))
    for view in (trace, trace.listing()):
        assert "[bold]<b>" in drawn(view) and "\x1b" not in drawn(view)
    for suffix in ("html", "svg"):
        trace.summary().save(tmp_path / f"view.{suffix}")
        assert "[bold]&lt;b&gt;" in (tmp_path / f"view.{suffix}").read_text(encoding="utf-8")


def test_a_notebook_gets_html(five):
    assert "five_trips" in five._repr_mimebundle_()["text/html"]
    assert "<pre" in five.source()._repr_mimebundle_((), ())["text/html"]


async def test_the_live_view_shows_where_a_run_is_and_its_speed(processors):
    screen = io.StringIO()
    console = Console(file=screen, force_terminal=True, color_system=None, _environ={})
    with ab.trace(live=console), trio.fail_after(60):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ab.jit(spin).options(processors=processors), 2**62)
            while not re.search(r"running +programs.py:\d+.*\n.*trips/s", screen.getvalue()):
                await trio.sleep(0.02)
            nursery.cancel_scope.cancel()
    assert re.search(r"[\d,]+ trips +[\d,.]+ trips/s", screen.getvalue())
