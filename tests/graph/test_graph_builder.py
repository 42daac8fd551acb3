"""Graphs built from data mean what the same Python means."""

import numpy as np
import pytest

import anabranch as ab
from tests.compiler.support import bits


def built(function, *names, **dtypes):
    g = ab.GraphBuilder()
    return g.build(function(g, *(g.input(name, dtypes.get(name)) for name in names)))


@pytest.mark.parametrize(
    "expression",
    [
        lambda x, n: (2 - x) ** 2 / (1 + abs(-x)) @ x.T,
        lambda x, n: np.arange(3.0) * x + np.float32(2) * x,
        lambda x, n: ((x > 1) & ~(x == 4), n // 2, 7 % n, 1 << n),
        lambda x, n: x[1:, : n - 1][..., None].sum(axis=(0, 1), keepdims=True),
        lambda x, n: np.concatenate([x, np.exp2(x)], axis=1).reshape(n, -1),
        lambda x, n: np.maximum.accumulate(x, axis=1) + np.fmin.reduce(x),
        lambda x, n: np.linalg.norm(x.astype(np.float32), axis=0) * x.shape[0],
        lambda x, n: np.rollaxis(x, 1),
    ],
)
def test_values_act_like_arrays(expression):
    program = built(lambda g, x, n: expression(x, n), "x", "n").options(processors=["numpy"])
    x = np.arange(6.0).reshape(2, 3)
    assert bits(program.run_sync(x, n=3)) == bits(expression(x, 3))


def test_ops_go_by_name_or_function_and_may_unpack():
    def body(g, n):
        whole, rest = g.unpack(2, divmod, n, 4)
        zeros = g.op("zeros", whole, dtype="int8")
        zeros[0] = g.constant([5, 6, 7, 8])[rest]
        return {"zeros": zeros, "text": g.op("{}!".format, n)}

    result = built(body, "n").run_sync(9)
    assert (result["zeros"].tolist(), result["text"]) == ([6, 0], "9!")


def test_a_list_is_new_on_each_run():
    def body(g):
        items = g.constant([])
        items.append(1)
        return items

    program = built(body)
    assert [program.run_sync(), program.run_sync()] == [[1], [1]]


def test_a_declared_dtype_casts_arrays_and_lists_but_copies_nothing_that_fits():
    program = built(lambda g, x: x, "x", x="float32")
    fitting = np.ones(2, np.float32)
    assert program.run_sync(fitting) is fitting
    assert program.run_sync(np.ones(2)).dtype == np.float32
    assert bits(program.run_sync([np.ones(2), np.ones(3)])) == bits([fitting, np.ones(3, "f")])
    assert program.inputs[0][:2] == ("x", "float32")


def test_declared_dtypes_cast_at_branch_and_loop_edges(processors):
    def body(g, x):
        chosen = g.cond(x[0] > 0, lambda: x, lambda: [x, x], dtypes="int16")
        step = np.float64(0.5)
        looped = g.while_loop(
            lambda n, y: n < 3, lambda n, y: (n + 1, y + step), (0, x), dtypes=(None, "float32")
        )
        return chosen, looped

    program = built(body, "x").options(processors=processors)
    chosen, (trips, y) = program.run_sync(np.ones(2))
    assert (chosen.dtype, type(trips), bits(y)) == (np.int16, int, bits(np.full(2, 2.5, "f")))
    assert [each.dtype for each in program.run_sync(-np.ones(2))[0]] == [np.int16] * 2


def test_only_the_taken_branch_runs(processors):
    log = []

    def body(g, x):
        g.cond(g.op(len, x), lambda: g.unpack(0, log.append, "some") or None)
        return g.cond(g.op(len, x) == 0, lambda: -1, lambda: x[0])

    program = built(body, "x").options(processors=processors)
    assert (program.run_sync(np.empty(0)), log) == (-1, [])
    assert (program.run_sync(np.ones(1)), log) == (1, ["some"])


def test_a_switch_without_a_default_refuses_a_bad_index(processors):
    arms = [lambda: (0, "a"), lambda: (1, "b")]
    strict = built(lambda g, i: g.switch(i, arms), "i").options(processors=processors)
    lenient = built(lambda g, i: g.switch(i, arms, lambda: (9, "z")), "i")
    assert [strict.run_sync(i) for i in (0, 1)] == [(0, "a"), (1, "b")]
    assert [lenient.run_sync(i) for i in (-1, 2)] == [(9, "z")] * 2
    with pytest.raises(IndexError):
        strict.run_sync(-1)


def test_a_loop_swaps_its_carries_all_at_once(processors):
    def body(g, a, b):
        return g.scan(lambda pair, i: (pair[::-1], i), (a, b), np.arange(3))

    a, b = np.zeros(2), np.ones(3)
    (first, second), counters = built(body, "a", "b").options(processors=processors).run_sync(a, b)
    assert bits((first, second, counters)) == bits((b, a, np.arange(3)))


def test_a_scan_stacks_what_each_trip_saw_and_takes_several_sequences(processors):
    def body(g, xs, ys):
        def step(state, pair):
            state[0] = state[0] + pair[0] * pair[1]
            return state, (state, pair[1])

        return g.scan(step, g.op(np.zeros, 1), (xs, ys))[1]

    program = built(body, "xs", "ys").options(processors=processors)
    states, seen = program.run_sync(np.ones(3), np.arange(3))
    assert (states.tolist(), seen.tolist()) == ([[0], [1], [3]], [0, 1, 2])
    with pytest.raises(ValueError, match=r"one length .* \[3, 2\]"):
        program.run_sync(np.ones(3), np.ones(2))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "output",
    [
        lambda g, carry, x: carry,
        lambda g, carry, x: np.outer(np.log(carry), 1 / x),
        lambda g, carry, x: (x > 0).sum(),
        lambda g, carry, x: g.cond(x[0] > 0, lambda: carry[:2], lambda: -carry[1:]),
        lambda g, carry, x: 1.5,
    ],
)
def test_a_scan_of_no_trips_has_the_shape_and_dtype_of_any_other(output, processors):
    trips = []

    def body(g, start, xs):
        def step(carry, x):
            g.op(trips.append, x)
            return carry + 1, output(g, carry, x)

        return g.scan(step, start, xs)

    program = built(body, "start", "xs").options(processors=processors)
    start = np.zeros(3, np.float32)
    carry, empty = program.run_sync(start, np.empty((0, 4), np.float32))
    assert carry is start
    assert not trips
    full = program.run_sync(start + 1, np.ones((2, 4), np.float32))[1]
    assert (empty.shape, empty.dtype) == ((0, *full.shape[1:]), full.dtype)


def test_a_scan_of_no_trips_never_calls_the_users_code_for_a_shape():
    def never(x):
        raise AssertionError

    def scanning(step, **like):
        return built(lambda g: g.scan(lambda c, _: step(g, c), np.ones(3), length=0, **like)[1])

    assert scanning(lambda g, c: (g.op(never, c),) * 2).run_sync().shape == (0, 3)
    declared = scanning(lambda g, c: (c, g.op(never, c)), like=np.zeros((2, 2), "int8"))
    assert bits(declared.run_sync()) == bits(np.zeros((0, 2, 2), "int8"))
    with pytest.raises(ValueError, match="`like`"):
        scanning(lambda g, c: (c, g.op(never, c))).run_sync()


def test_a_graph_calls_itself(processors):
    g = ab.GraphBuilder("factorial")
    n = g.input("n")
    program = g.build(g.cond(n <= 1, lambda: 1, lambda: n * g.call(g, n - 1)))
    assert program.options(processors=processors).run_sync(25) == 15511210043330985984000000
    with pytest.raises(RecursionError):
        program.options(processors=processors).run_sync(1_000_000)


def test_a_graph_calls_builders_programs_and_jit_functions(tmp_path):
    helper = ab.GraphBuilder("helper")
    helper.returns(helper.input("x") + 1)
    minus = built(lambda g, a, b: a - b, "a", "b")

    @ab.jit
    def halve(x, limit=1):
        while x > limit:
            x = x / 2
        return x

    program = built(lambda g, x: g.call(halve, g.call(minus, b=3, a=g.call(helper, x))), "x")
    program.save(tmp_path / "calls.abp")
    assert program.run_sync(8) == ab.load(tmp_path / "calls.abp").run_sync(8) == 0.75


def test_a_saved_graph_keeps_its_scans_and_forks(tmp_path):
    def body(g, xs):
        return g.scan(lambda c, x: (c, np.sort(x) + np.cumsum(x)), None, xs)[1]

    program = built(body, "xs")
    program.save(tmp_path / "scan.abp")
    for rows in (0, 2):
        xs = np.random.default_rng(0).random((rows, 300_000))
        expected = np.sort(xs) + np.cumsum(xs, axis=1)
        assert bits(ab.load(tmp_path / "scan.abp").run_sync(xs)) == bits(expected)


def test_an_error_at_run_time_points_at_the_line_that_added_the_node():
    def body(g, x):
        return x[5]

    with pytest.raises(IndexError) as caught:
        built(body, "x").run_sync(np.ones(2))
    assert "x[5]" in str(caught.traceback[-1].statement)
