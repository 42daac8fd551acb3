"""Which work goes to side streams, and that nobody can tell from the results."""

import itertools
import random
import threading
import time

import numpy as np
import pytest

import anabranch as ab
from benchmarks.programs.workloads import WORKLOADS
from tests.compiler.support import (
    PATIENCE,
    bits,
    meeting_kernel,
    ops_by_stream,
    tasks_of,
    thread_noting_kernel,
)

LARGE = np.random.default_rng(0).standard_normal((64, 4096))
SCALE = 2.0


@pytest.fixture(scope="module")
def pair():
    return {"runtime": ab.Runtime(workers=2), "streams": 2}


def test_a_chain_of_dependent_kernels_has_one_stream_and_no_events():
    g = ab.GraphBuilder()
    x = g.input("x")
    for _ in range(200):
        x = np.sort(x)
    program = g.build(x).options(streams=4)
    assert len(ops_by_stream(program)) == 1
    assert not tasks_of(program, ab.tasks.EventRecord | ab.tasks.EventWait)


async def test_independent_kernels_in_a_loop_meet_on_every_trip(processors, pair):
    meet = meeting_kernel()

    def both(x, y):
        for _ in range(25):
            x, y = meet(x), meet(y)
        return x, y

    program = ab.jit(both).options(processors=processors, **pair).compile(0, np.zeros(2))
    assert bits(await program(0, np.zeros(2))) == bits((25, np.full(2, 25.0)))
    assert program.run_sync(0, 1.0) == (25, 26.0)
    assert len(tasks_of(program, ab.tasks.EventRecord)) == 1


def test_kernels_meet_inside_a_branch_and_past_reads_of_globals_and_cells(pair):
    meet, offset = meeting_kernel(), 3

    def branching(x, wanted):
        if wanted:
            return meet(x * SCALE) + meet(x * SCALE + offset)
        return x

    assert ab.jit(branching).options(**pair).run_sync(1.0, True) == 9.0


@pytest.mark.parametrize("streams", [1, 2, 3, 4])
def test_the_stream_count_is_capped(streams):
    function, make_inputs = WORKLOADS["fan_out"]
    arguments = make_inputs(np.random.default_rng(0), 0.25)
    twin = ab.jit(function).options(streams=streams, processors=["numpy"])
    assert len(ops_by_stream(twin.compile(*arguments))) == streams
    assert twin.run_sync(*arguments) == function(*arguments)


def test_four_chains_are_split_evenly_and_stay_whole():
    g = ab.GraphBuilder()
    x = g.input("x")
    chains = [abs(np.fft.rfft(x)).max(), np.sort(x).mean(), np.cumsum(x).std(), np.argsort(x).max()]
    main, side = ops_by_stream(g.build(sum(chains[1:], chains[0])).options(streams=2))
    assert side == ["np.sort", ".mean", "np.cumsum", ".std"]
    assert main[1:6] == ["np.fft.rfft", "abs", ".max", "np.argsort", ".max"]


def test_matrix_products_and_light_ops_do_not_fork():
    g = ab.GraphBuilder()
    x = g.input("x")
    assert len(ops_by_stream(g.build(x @ x, np.dot(x, x), np.exp(x), x.sum()))) == 1


def test_an_order_that_is_already_implied_gets_no_event():
    g = ab.GraphBuilder()
    x = g.input("x")
    first = np.sort(x)
    left, right = np.sort(first), np.cumsum(first)
    # The activation orders `first`; the one wait, for `right`, also is the join.
    program = g.build(np.sort(left + right + first)).options(streams=4)
    assert len(tasks_of(program, ab.tasks.EventWait)) == 1
    assert ab.verify(program)


@pytest.mark.parametrize(
    ("left", "right", "forks"), [(10, 10, False), (10**6, 10, False), (10**6, 10**6, True)]
)
def test_only_two_large_chains_pay_for_a_thread(left, right, forks, pair):
    note, threads = thread_noting_kernel(cost=5)
    ab.jit(lambda x, y: (note(x), note(y))).options(**pair).run_sync(np.ones(left), np.ones(right))
    assert len(threads) == 1 + forks


@pytest.mark.parametrize(("shape", "forks"), [((50_000, 4), False), ((2, 200_000), True)])
def test_a_row_of_a_large_array_counts_at_its_own_size(shape, forks, pair):
    note, threads = thread_noting_kernel(cost=5)
    rows = ab.jit(lambda xs, i: (note(xs[i]), note(xs[i + 1]))).options(**pair)
    rows.run_sync(np.ones(shape), 0)
    assert len(threads) == 1 + forks


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: np.array([x], object), lambda x: (x,)])
def test_operands_that_could_run_user_code_keep_source_order(wrap, pair):
    calls = []

    @ab.kernel(pure=True)
    def look(x, number):
        calls.append((number, threading.get_ident()))

    ab.jit(lambda x: (look(x, 0), look(x, 1))).options(**pair).run_sync(wrap(object()))
    assert calls == [(0, threading.get_ident()), (1, threading.get_ident())]


def test_a_write_separates_the_kernels_on_either_side(processors, pair):
    def rewriting(x):
        before = np.sort(x)
        x[0] = 100.0
        return before, np.cumsum(x), np.sort(x, axis=0)

    found = ab.jit(rewriting).options(processors=processors, **pair).run_sync(LARGE.copy())
    assert bits(found) == bits(rewriting(LARGE.copy()))


def test_variables_are_carried_swapped_and_aliased_as_in_python(processors, pair):
    def juggling(a, b):
        history = a
        for _ in range(3):
            c = np.sort(a) + history
            history = alias = b
            a, b = np.cumsum(b, axis=0), c
        return a, b, alias is history

    found = ab.jit(juggling).options(processors=processors, **pair).run_sync(LARGE, -LARGE)
    assert bits(found) == bits(juggling(LARGE, -LARGE))


def test_the_earliest_error_is_raised_from_its_own_line(processors, pair):
    later_failed = threading.Event()

    @ab.kernel(pure=True)
    def early(x):
        assert later_failed.wait(PATIENCE)
        raise KeyError("early")

    @ab.kernel(pure=True)
    def late(x):
        later_failed.set()
        raise ValueError("late")

    def failing(x):
        a = early(x)
        b = late(x)
        return a + b

    with pytest.raises(KeyError) as caught:
        ab.jit(failing).options(processors=processors, **pair).run_sync(1.0)
    lines = [entry.lineno + 1 for entry in caught.traceback if entry.name == "failing"]
    assert lines == [failing.__code__.co_firstlineno + 1]
    assert caught.value.__context__ is None


async def test_a_handler_sees_the_variables_as_python_leaves_them(processors, pair):
    def catching(x):
        seen = []
        for axis in (0, 5, 1, 7):
            a = b = c = None
            try:
                a = np.sort(x)[0, 0]
                b = np.sort(x, axis=axis)[0, 0]
                c = np.argsort(x)[0, 0]
            except np.exceptions.AxisError:
                seen.append("caught")
            seen.append((a, b, c))
        return seen

    assert await ab.jit(catching).options(processors=processors, **pair)(LARGE) == catching(LARGE)


def test_side_streams_see_the_errstate_of_each_activation(pair):
    @ab.kernel(pure=True)
    def mode(x):
        return np.geterr()["divide"]

    def switching(x):
        seen = []
        for wanted in ["raise", "ignore"] * 50:
            with np.errstate(divide=wanted):
                seen.append((mode(x), mode(x)))
        return seen

    assert ab.jit(switching).options(**pair).run_sync(1) == switching(1)


@pytest.mark.parametrize("outcomes", list(itertools.product([False, True], repeat=3)))
async def test_three_conditionals_join_once_and_last(outcomes, pair):
    log, delays = [], random.Random(str(outcomes))

    @ab.kernel(pure=True)
    def work(x, name):
        time.sleep(delays.random() / 500)
        log.append(name)
        return x + 1

    def join(*values):
        log.append("join")
        return sum(values)

    g = ab.GraphBuilder()
    x = g.input("x")
    results = [
        g.cond(
            g.input(f"p{n}"),
            lambda: g.op(work, x, f"then {n}") + g.op(work, x, f"then {n}"),
            lambda: g.op(work, x, f"else {n}") * g.op(work, x, f"else {n}"),
        )
        for n in range(3)
    ]
    program = g.build(g.op(join, *results)).options(**pair)
    assert await program(2, *outcomes) == sum(6 if taken else 9 for taken in outcomes)
    arms = [f"{'then' if taken else 'else'} {n}" for n, taken in enumerate(outcomes) for _ in "ab"]
    assert log == [*arms, "join"]


@pytest.mark.parametrize(
    ("shape", "processors", "streams"),
    [
        ((128, 2048), ["native", "numpy"], 1),
        ((128, 2048), ["numpy"], 2),
        ((2**18,), ["native", "numpy"], 2),
    ],
)
def test_work_that_native_code_shares_out_by_rows_is_not_forked(shape, processors, streams):
    @ab.jit(streams=2, processors=processors)
    def extremes(x):
        return np.sort(x).max(), np.argsort(x, axis=-1).max()

    x = np.random.default_rng(0).random(shape)
    with ab.trace() as trace:
        assert extremes.run_sync(x) == (x.max(), shape[-1] - 1)
    assert len({span.stream for span in trace.runs[0].spans}) == streams
