import asyncio
import contextvars
import functools
import gc
import itertools
import time
import weakref

import numpy as np
import pytest
import trio

import anabranch as ab
from anabranch import tasks
from anabranch.runtime.traced import steps as traced_steps
from anabranch.traces import analysis
from benchmarks.programs.workloads import WORKLOADS
from tests.traces.programs import doubling, five_trips, line_of, spin, traced


def kernels_at(trace, line):
    """Each kernel span of a source line, with its site."""
    (run,) = trace.runs
    sites = trace.records.sites_of(run)
    return [
        (span, sites[number])
        for span in run.spans
        if span.kind == "kernel"
        for number in span.sites
        if sites[number].source.line == line
    ]


def counts(trace):
    return {site: (t.count, t.taken) for site, t in trace.runs[0].totals.items() if t.count}


def test_each_kernel_has_its_trip_its_arm_and_its_line(processors):
    trace = traced(five_trips, np.ones(3), processors=processors)
    test = f"programs.py:{line_of(five_trips, 'if i')}"
    for text, trips, arm in (("* 2.0", [2, 4], "true"), ("+ 1.0", [1, 3, 5], "false")):
        found = kernels_at(trace, line_of(five_trips, text))
        assert [span.trips for span, _ in found] == [(trip,) for trip in trips]
        assert {site.arm for _, site in found} == {f"{arm} at {test}"}
        assert {span.native for span, _ in found} == {"native" in processors}
        assert all(span.detail.endswith("-> f64[3]") for span, _ in found)
    assert [(loop.trips, loop.entries) for loop in trace.loops()] == [(5, 1)]
    assert [branch.taken for branch in trace.branches()] == [{"false": 3, "true": 2}]


def test_totals_count_nothing_twice(processors):
    trace = traced(five_trips, np.ones(3), processors=processors)
    (run,) = trace.runs
    spans = [span for span in run.spans if span.end > span.begin]
    assert run.dropped == 0
    assert all(before.end <= after.begin for before, after in itertools.pairwise(spans))
    assert 0 < sum(line.time for line in trace.lines()) <= analysis.state_times([run])["run"]
    assert analysis.state_times([run]).total() <= run.end - run.begin
    assert {line.number: line.count for line in trace.lines()}[line_of(five_trips, "* 2.0")] == 2


def test_a_million_trips_are_counted_exactly_in_bounded_memory(processors):
    trace = traced(spin, 1_000_000, processors=processors, max_spans=500)
    (run,) = trace.runs
    assert trace.loops()[0].trips == 1_000_000
    assert trace.branches()[0].taken == {"false": 750_000, "true": 250_000}
    assert len(run.spans) <= 500
    assert all(len(lane.slices) <= 1025 for lane in run.lanes)
    assert run.dropped > 3_000_000
    assert f"{run.dropped:,} kernel spans dropped" in str(trace)
    assert max(map(len, str(trace).splitlines())) <= 80


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_traced_run_gives_the_same_bits_and_both_processors_the_same_trips(name):
    plain, make_inputs = WORKLOADS[name]
    arguments = make_inputs(np.random.default_rng(1), 0.1 if name == "adaptive_ode" else 0.01)
    function = ab.jit(plain)
    expected = function.run_sync(*arguments)
    with ab.trace() as trace:
        np.testing.assert_equal(function.run_sync(*arguments), expected)
    # Rounding may move the last trip of these.
    if name not in ("conjugate_gradient", "adaptive_ode", "logistic_fit"):
        assert counts(trace) == counts(traced(plain, *arguments, processors=["numpy"]))


def test_counts_stay_exact_when_native_code_hands_a_task_back():
    def grow(n):
        for _ in range(80):
            n = n * 3 if n % 2 else n + 1
        return n

    assert counts(traced(grow, 2)) == counts(traced(grow, 2, processors=["numpy"]))


def test_python_that_native_code_calls_is_counted_and_timed_as_pythons():
    def tally(n, words):
        seen = {}
        for i in range(n):
            seen[i % 7] = sorted(words)[0]
        return len(seen)

    words = [str(-number) for number in range(300)]
    trace = traced(tally, 3000, words)
    assert counts(trace) == counts(traced(tally, 3000, words, processors=["numpy"]))
    (profile,) = analysis.profiles(trace.records)
    site, total = max(profile.work, key=lambda pair: pair[1].time)
    assert (site.name, total.count, total.native) == ("sorted", 3000, 0)


def test_nested_loops_tell_their_trips_and_their_entries(processors):
    def triangle(n):
        total = 0
        for row in range(n):
            for column in range(row):
                total += column
        return total

    trace = traced(triangle, 4, processors=processors)
    assert [(loop.trips, loop.entries) for loop in trace.loops()] == [(4, 1), (6, 4)]
    found = kernels_at(trace, line_of(triangle, "total +="))
    assert [span.trips for span, _ in found] == [(2, 1), (3, 1), (3, 2), (4, 1), (4, 2), (4, 3)]


def test_a_test_is_told_as_it_was_written(processors):
    def fussy(n):
        t = 0
        while min(t, 50) < n and not t > 100:
            t += 1
            if t > 2 and (t % 2 or not t % 3):
                t += 2
            last = 1 if not t else max(t, 2)
        return last

    trace = traced(fussy, 20, processors=processors)
    assert [loop.trips for loop in trace.loops()] == [8]
    assert [b.taken for b in trace.branches()] == [{"false": 2, "true": 6}, {"false": 8, "true": 0}]


def test_the_copies_of_an_inlined_helper_add_up(processors):
    def clamp(x):
        doubled = 2 * x
        if doubled > 4:
            return 4
        return doubled

    def twice(n):
        return sum([clamp(i) + clamp(-i) for i in range(n)]) + clamp(n)

    trace = traced(twice, 5, processors=processors)
    assert {line.number: line.count for line in trace.lines()}[line_of(clamp, "2 * x")] == 11
    assert [branch.taken for branch in trace.branches()] == [{"false": 8, "true": 3}]


def test_a_side_stream_is_on_the_trip_that_activated_it(processors):
    main = [
        tasks.LabelSet("top", counts="trip"),
        tasks.StreamSwitch("trip", "lt", "three", 1),
        tasks.Kernel("lt", ["trip", "three"], ["more"]),
        tasks.LabelSwitch("more", ["end", "join"], truth=True),
        tasks.LabelSet("join"),
        tasks.EventWait("done"),
        tasks.LabelGoto("top"),
        tasks.LabelSet("end"),
        tasks.Return(),
    ]
    side = [tasks.Kernel("np.sum", ["x"], ["y"]), tasks.EventRecord("done")]
    program = ab.Program([main, side], ["x", "trip"], {"three": 3})
    spans = traced(program, np.ones(3), 0, processors=processors).runs[0].spans
    assert [s.trips for s in spans if s.kind == "activate"] == [(1,), (2,)]
    assert [s.trips for s in spans if s.kind == "kernel" and s.stream] == [(1,), (2,)]


def test_a_run_inside_a_kernel_is_not_counted_in_that_kernel_too():
    inner = ab.jit(lambda: time.sleep(0.2))

    def outer(call):
        return call()

    trace = traced(outer, functools.partial(inner.run_sync), processors=["numpy"])
    first, second = trace.runs
    assert first.begin < second.begin < second.end < first.end
    assert sum(line.time for line in trace.lines()) <= first.end - first.begin


def test_a_recursive_function_counts_every_call(processors):
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    branches = traced(fibonacci, 10, processors=processors).branches()
    assert sum(sum(branch.taken.values()) for branch in branches) == 177


def test_a_failed_run_keeps_its_trace_and_its_line(processors):
    def walk_off(x):
        total = 0.0
        for i in range(9):
            total += x[i]
        return total

    with ab.trace() as trace, pytest.raises(IndexError):
        ab.jit(walk_off).options(processors=processors).run_sync(np.ones(4))
    (run,) = trace.runs
    assert (run.outcome, trace.loops()[0].trips) == ("failed", 5)
    assert f"test_recording.py:{line_of(walk_off, 'x[i]')}  IndexError: index 4" in str(trace)


def test_a_run_that_does_not_compile_is_in_the_trace():
    with ab.trace() as trace, pytest.raises(ab.CompileError):
        ab.jit(eval("lambda x: x")).run_sync(1)
    assert "CompileError" in str(trace)


async def test_a_cancelled_run_keeps_its_trace(processors):
    with ab.trace() as trace:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ab.jit(spin).options(processors=processors), 2**62)
            while not any(loop.trips > 100 for loop in trace.loops()):
                await trio.sleep(0.01)
            nursery.cancel_scope.cancel()
    assert trace.runs[0].outcome == "cancelled"
    assert abs(sum(trace.branches()[0].taken.values()) - trace.loops()[0].trips) <= 1


async def test_concurrent_runs_are_told_apart_and_outsiders_are_left_out(processors):
    function = ab.jit(spin).options(processors=processors)
    async with trio.open_nursery() as outside:
        outside.start_soon(function, 7)
        with ab.trace() as trace:
            async with trio.open_nursery() as nursery:
                for trips in (1000, 2000, 3000):
                    nursery.start_soon(function, trips)
    await function(9)
    each = [trace.select(runs=[run.number]).loops()[0].trips for run in trace.runs]
    assert sorted(each) == [1000, 2000, 3000]


def test_asyncio_runs_are_traced_with_their_host_tasks():
    async def nap(x):
        for _ in range(3):
            await asyncio.sleep(0.001)
        return x

    async def main():
        with ab.trace() as trace:
            await ab.jit(nap)(1)
        return trace

    trace = asyncio.run(main())
    assert [span.trips for span in trace.runs[0].spans if span.kind == "host"] == [(1,), (2,), (3,)]
    assert trace.lines()[0].number == line_of(nap, "await")


def test_runs_past_the_limit_are_added_up_exactly():
    function = ab.jit(spin).options(processors=["numpy"])
    with ab.trace(max_runs=3) as trace:
        for _ in range(50):
            function.run_sync(10)
    assert [run.runs for run in trace.runs] == [1, 1, 1, 47]
    assert (trace.loops()[0].trips, trace.loops()[0].entries) == (500, 50)
    assert "50 done" in str(trace)


def test_a_wait_names_its_event_and_the_critical_path_crosses_to_its_cause(forked):
    (run,) = forked.runs
    sites = forked.records.sites_of(run)
    found = [(s.kind, s.stream, sites[s.sites[0]].name) for s in run.spans if s.sites]
    assert {("activate", 0, "1"), ("wait", 0, "ready"), ("record", 1, "ready")} < set(found)
    assert [stretch.stream for stretch in analysis.critical_path(run, sites)] == [0, 1, 0]


def test_memory_follows_arrays_until_they_are_freed(stacked):
    memory = stacked.runs[0].memory
    assert (memory.allocations, memory.frees, memory.allocated) == (4, 4, 30 * 80_000)
    assert memory.peak == (8 + 16) * 80_000


def test_native_allocations_are_metered_and_still_pooled():
    runtime = ab.Runtime(workers=1)
    function = ab.jit(doubling).options(runtime=runtime)
    with ab.trace() as trace:
        function.run_sync(np.ones(100_000), 1)
        function.run_sync(np.ones(100_000), 1)
    for run in trace.runs:
        assert run.memory.peak >= 1_600_000
        assert run.memory.frees == run.memory.allocations
    assert runtime.pool.reused


def test_a_trace_keeps_neither_values_nor_programs_alive(processors):
    function, x = ab.jit(five_trips).options(processors=processors), np.ones(100_000)
    gc.collect()
    twins = len(traced_steps._twins)
    with ab.trace() as trace:
        result = weakref.ref(function.run_sync(x))
    argument = weakref.ref(x)
    del function, x
    gc.collect()
    assert (result(), argument(), len(traced_steps._twins)) == (None, None, twins)
    assert trace.loops()[0].trips == 5


def test_a_run_outside_a_trace_has_no_traced_twin():
    function = ab.jit(five_trips).options(processors=["numpy"])
    with ab.trace() as trace:
        pass
    twins = set(traced_steps._twins)
    function.run_sync(1.0)
    assert set(traced_steps._twins) <= twins
    assert "empty" in str(trace)


@pytest.mark.parametrize("setting", [{"max_spans": -1}, {"max_runs": 1.5}, {"on_kernel": 3}])
def test_a_bad_setting_is_refused_by_name(setting):
    with pytest.raises((ValueError, TypeError), match=next(iter(setting))), ab.trace(**setting):
        pass


def test_a_run_in_nested_traces_is_in_both():
    function = ab.jit(five_trips, processors=["numpy"])
    with ab.trace(max_runs=2) as outer:
        function.run_sync(1.0)
        with ab.trace() as inner:
            function.run_sync(1.0)
            function.run_sync(1.0)
            escaped = contextvars.copy_context()
        escaped.run(function.run_sync, 1.0)
    assert [(run.number, run.runs) for run in inner.runs] == [(1, 1), (2, 1)]
    assert [(run.number, run.runs) for run in outer.runs] == [(1, 1), (2, 1), (3, 2)]
    assert (inner.loops()[0].trips, outer.loops()[0].trips) == (10, 20)


def test_a_loop_that_is_tested_at_its_foot_counts_its_last_trip():
    again = [
        ab.tasks.LabelSet("again", counts="i"),
        ab.tasks.Kernel("lt", ["i", "n"], ["more"]),
        ab.tasks.LabelSwitch("more", ["out", "again"], truth=True),
        ab.tasks.LabelSet("out"),
    ]
    assert traced(ab.Program([again], ["i", "n"]), 0, 3).loops()[0].trips == 3
