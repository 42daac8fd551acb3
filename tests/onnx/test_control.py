import numpy as np
import pytest
import trio

import anabranch as ab
from tests.onnx.helpers import assert_matches, kernels, load, model, normal

ONE = np.float32(1)


@pytest.mark.parametrize(
    ("declared", "shape", "trips", "stacked"),
    [
        ("float", (), 4, (4,)),
        ("float[2,3]", (2, 3), 4, (4, 2, 3)),
        ("float[2,3]", (2, 3), 0, (0, 2, 3)),
    ],
)
def test_a_loop_stacks_its_rows(processors, declared, shape, trips, stacked):
    proto = model(
        f"""g (int64 n, {declared} x) => ({declared} last, float[] rows) {{
          last, rows = Loop(n, "", x) <body = b (int64 i, bool c, {declared} v)
              => (bool d, {declared} w, {declared} row) {{
            d = Identity(c)  w = Add(v, one)  row = Identity(w)
          }}>
        }}""",
        one=ONE,
    )
    feed = {"n": trips, "x": np.ones(shape, np.float32)}
    _, rows = assert_matches(proto, feed, processors=processors).run_sync(**feed)
    assert (rows.shape, rows.dtype) == (stacked, np.float32)


DOUBLING = """g (int64 n, float x) => (float y) {
  y = Loop(n, "", x) <body = b (int64 i, bool c, float v) => (bool d, float w) {
    d = Identity(c)  w = Add(v, v)
  }>
}"""


def test_a_loop_without_a_condition_runs_its_trip_count(processors):
    program = load(model(DOUBLING), processors)
    assert program.run_sync(3, 1.0) == (8.0,)
    assert program.run_sync(-2, 1.0) == (1.0,)


def test_the_body_can_stop_a_loop_that_has_no_condition_input():
    proto = model(DOUBLING.replace("Identity(c)", "Less(i, two)"), two=2)
    assert assert_matches(proto, {"n": 9, "x": ONE}).run_sync(9, 1.0) == (8.0,)


async def test_an_endless_loop_can_be_cancelled(processors):
    program = load(model(DOUBLING), processors)
    with trio.fail_after(30), trio.move_on_after(0.2) as scope:
        await program(2**62, 0.0)
    assert scope.cancelled_caught


def test_a_body_input_shadows_an_outer_name(processors):
    proto = model(
        """g (float b) => (float y, float outer) {
          y = Loop(three, "", b) <body = body (int64 i, bool c, float b) => (bool d, float w) {
            d = Identity(c)  w = Add(b, one)
          }>
          outer = Identity(b)
        }""",
        one=ONE,
        three=3,
    )
    assert load(proto, processors).run_sync(6.0) == (9.0, 6.0)


def test_a_carry_may_grow_until_the_body_says_stop(processors):
    proto = model(
        """g (bool go, float[1] x) => (float[] y, int64[] sizes) {
          y, sizes = Loop("", go, x) <body = b (int64 i, bool c, float[N] v)
              => (bool d, float[M] w, int64 size) {
            total = ReduceSum(v)  w = Concat<axis = 0>(v, total)  size = Size(v)
            all = ReduceSum<keepdims = 0>(w)  d = Less(all, limit)
          }>
        }""",
        limit=np.float32(100),
    )
    x = np.ones(1, np.float32)
    program = assert_matches(
        proto, {"go": True, "x": x}, {"go": False, "x": x}, processors=processors
    )
    assert program.run_sync(True, x)[0].tolist() == [1, 1, 2, 4, 8, 16, 32, 64]


def test_a_carry_may_change_rank_and_two_may_swap():
    proto = model(
        """g (int64 n, float[2] x, float[3] z) => (float[] p, float[] q, int64[] shape) {
          p, q = Loop(n, "", x, z) <body = b (int64 i, bool c, float[] u, float[] v)
              => (bool d, float[] s, float[] t) {
            d = Identity(c)  s = Unsqueeze(v, zero)  t = Softmax(u)
          }>
          shape = Shape(p)
        }""",
        zero=[0],
    )
    assert_matches(proto, *({"n": n, "x": normal(2), "z": normal(3)} for n in range(4)))


def test_nested_loops_and_a_branch_read_outer_values(processors):
    proto = model(
        """g (int64 n, float[N,4] table) => (float[4] y) {
          y = Loop(n, "", start) <body = a (int64 i, bool c, float[4] v) => (bool d, float[4] w) {
            d = Identity(c)
            w = Loop(i, "", v) <body = inner (int64 j, bool e, float[4] u) => (bool f, float[4] t) {
              f = Identity(e)  parity = Mod(j, two)  odd = Cast<to = 9>(parity)
              t = If(odd) <
                then_branch = a () => (float[4] r) { row = Gather(table, j)  r = Add(u, row) },
                else_branch = b () => (float[4] r) { row = Gather(table, i)  r = Sub(row, u) }>
            }>
          }>
        }""",
        start=normal(4),
        two=2,
    )
    assert_matches(proto, {"n": 5, "table": normal(5, 4)}, processors=processors)


def test_only_the_taken_branch_can_fail(processors):
    proto = model(
        """g (bool c, float[6] x) => (float[] y) {
          y = If(c) <then_branch = a () => (float[] r) { r = Reshape(x, bad) },
                     else_branch = b () => (float[] r) { r = Neg(x) }>
        }""",
        bad=[4, 4],
    )
    program = load(proto, processors)
    np.testing.assert_array_equal(program.run_sync(False, normal(6))[0], -normal(6))
    with pytest.raises(ValueError, match="reshape"):
        program.run_sync(True, normal(6))


def test_a_branch_on_a_known_rank_leaves_no_trace():
    proto = model(
        """g (float[N,M] x) => (float[] y) {
          shape = Shape(x)  rank = Size(shape)  c = Equal(rank, two)
          y = If(c) <then_branch = a () => (float[] r) { r = Exp(x) },
                     else_branch = b () => (float[] r) { r = Log(x) }>
        }""",
        two=2,
    )
    assert kernels(assert_matches(proto, {"x": normal(2, 3)})) == ["expect", "np.exp", "make_tuple"]


def test_branches_of_different_rank_feed_later_ops():
    proto = model(
        """g (bool c, float[2,1,3] x) => (float[] y, float[] z) {
          t = If(c) <then_branch = a () => (float[] r) { r = Squeeze(x, one) },
                     else_branch = b () => (float[] r) { r = Identity(x) }>
          u = Gather<axis = -1>(t, one)  y = Reshape(u, keep)  z = ReduceMax(t, one)
        }""",
        one=[1],
        keep=[0, -1],
    )
    assert_matches(proto, *({"c": c, "x": normal(2, 1, 3)} for c in (True, False)))


@pytest.mark.parametrize(
    "attributes",
    [
        "",
        ", scan_input_directions = [1]",
        ", scan_output_directions = [1, 0]",
        ", scan_input_axes = [1], scan_output_axes = [1, -1]",
    ],
)
def test_a_scan_with_two_outputs_and_a_captured_weight(processors, attributes):
    proto = model(
        f"""g (float[3] s, float[A,B] x) => (float[3] last, float[] p, float[] q) {{
          last, p, q = Scan(s, x) <num_scan_inputs = 1{attributes},
            body = b (float[3] v, float[3] row) => (float[3] w, float[3] a, float[3] c) {{
              m = MatMul(v, weight)  w = Add(m, row)  a = Tanh(w)  c = Neg(row)
          }}>
        }}""",
        weight=normal(3, 3),
    )
    x = normal(3, 5) if "input_axes" in attributes else normal(5, 3)
    assert_matches(proto, {"s": normal(3), "x": x}, processors=processors)


def test_a_scan_with_no_stacked_output(processors):
    proto = model(
        """g (float[3] s, float[N,3] x, float[M,3] z) => (float[3] last) {
          last = Scan(s, x, z) <num_scan_inputs = 2,
            body = b (float[3] v, float[3] p, float[3] q) => (float[3] w) { w = Sum(v, p, q) }>
        }"""
    )
    feed = {"s": normal(3), "x": normal(4, 3), "z": normal(4, 3, seed=1)}
    program = assert_matches(proto, feed, processors=processors)
    with pytest.raises(ValueError):
        program.run_sync(normal(3), normal(4, 3), normal(5, 3))


SEQUENCES = """g (float[N,2] x, int64 at) => (float[] y, float[] item, int64 n, seq(float[]) rest) {
  parts = SplitToSequence(x)  first = SequenceAt(parts, zero)  twice = Add(first, first)
  more = SequenceInsert(parts, twice, at)  rest = SequenceErase(more, zero)
  y = ConcatFromSequence<axis = -1, new_axis = 1>(more)
  item = SequenceAt(more, at)  n = SequenceLength(parts)
}"""


def test_sequences_are_values_and_take_positions_from_either_end():
    feeds = ({"x": normal(3, 2), "at": at} for at in (-3, -1, 0, 2, 3))
    program = assert_matches(model(SEQUENCES, zero=0), *feeds)
    for at in (-4, 4):
        with pytest.raises(IndexError):
            program.run_sync(normal(3, 2), at)


def test_an_optional_input_may_be_none():
    program = load(
        model(
            """g (optional(float[2]) x) => (float[2] y) {
              c = OptionalHasElement(x)
              y = If(c) <then_branch = a () => (float[2] r) { r = OptionalGetElement(x) },
                         else_branch = b () => (float[2] r) { r = Identity(default) }>
            }""",
            default=np.float32([7, 8]),
        )
    )
    assert program.run_sync(None)[0].tolist() == [7, 8]
    assert program.run_sync([1.0, 2.0])[0].tolist() == [1, 2]


async def test_a_model_is_called_inside_a_jit_loop(processors):
    doubling = ab.onnx.load(model(DOUBLING))

    @ab.jit
    async def grow(x):
        calls = 0
        while x < 1000:
            (x,) = await doubling(2, x=x)
            calls += 1
        return x, calls

    assert await grow.options(processors=processors)(np.float32(1)) == (1024, 5)


APPEND = "more = SequenceInsert(items, x)"
COLLECTING = {
    "plain": (APPEND, True),
    "after a read": (f"n = SequenceLength(items)  v = Cast<to = 1>(n)  {APPEND[:-2]}v)", True),
    "twice": ("once = SequenceInsert(items, x)  more = SequenceInsert(once, x)", True),
    "in a branch": (
        """odd = Less(i, two)  more = If(odd) <
             then_branch = t () => (seq(float) a) { a = SequenceInsert(items, x) },
             else_branch = e () => (seq(float) b) { b = Identity(items) }>""",
        True,
    ),
    "old list read later": (
        """once = SequenceInsert(items, x)  n = SequenceLength(items)  v = Cast<to = 1>(n)
           more = SequenceInsert(once, v)""",
        False,
    ),
    "forked": ("other = SequenceInsert(items, x)  v = SequenceAt(other, i)\n" + APPEND, False),
}


@pytest.mark.parametrize("name", COLLECTING)
def test_a_loop_appends_in_place_unless_the_shorter_sequence_is_still_needed(name, processors):
    body, in_place = COLLECTING[name]
    proto = model(
        f"""g (int64 trips, float x, seq(float) start) => (seq(float) y, seq(float) z, int64 k) {{
          y = Loop(trips, "", start) <body = b (int64 i, bool go, seq(float) items)
                                             => (bool on, seq(float) more) {{
            on = Identity(go)  {body}
          }}>
          z = SequenceInsert(y, x)  k = SequenceLength(start)
        }}""",
        two=2,
    )
    feeds = ({"trips": n, "x": np.float32(7), "start": [normal()]} for n in (0, 4))
    program = assert_matches(proto, *feeds, processors=processors)
    assert (".append" in kernels(program)) == in_place
