"""A user's kernels: their rows, the choice among them, and their effects."""

import gc
import pickle
import threading
import weakref

import numpy as np
import pytest

import anabranch as ab
from anabranch.ops import op_for
from anabranch.ops.forks import worth_forking

HALF, SINGLE, DOUBLE = (np.ones((2, 3), dtype) for dtype in ("float16", "float32", "float64"))


@ab.kernel("twice", rows=["float32 C"], pure=True)
def twice(x):
    assert x.dtype == np.float32
    assert x.flags.c_contiguous
    return 2 * x


def named(name):
    return lambda *operands, **keywords: name


def test_an_exact_row_of_any_processor_beats_raising_precision():
    op = ab.kernel("op", rows=["float64"], processor="native")(named("native f64"))
    op.register(rows=["float64", "float32"])(named("numpy"))
    assert [op(DOUBLE), op(SINGLE), op(HALF)] == ["native f64", "numpy", "numpy"]


def test_the_processors_of_a_run_decide_which_kernels_are_asked(processors):
    op = ab.kernel("op", rows="float64")(named("numpy"))
    op.register(rows="float64", processor="native")(named("native"))
    assert ab.jit(lambda x: op(x)).options(processors=processors).run_sync(DOUBLE) == processors[0]


def test_a_kernel_that_is_registered_later_is_seen_by_a_compiled_function():
    op = ab.kernel("op", rows="float64")(named("wide"))
    function = ab.jit(lambda x: op(x))
    assert function.run_sync(SINGLE) == "wide"
    op.register(rows="float32")(named("exact"))
    assert function.run_sync(SINGLE) == "exact"


@pytest.mark.parametrize("x", [HALF, SINGLE.T, HALF[:, ::2], SINGLE.astype(">f4"), np.float16(1)])
def test_casts_round_the_kernel_raise_precision_and_mend_layout(x, processors):
    result = ab.jit(lambda x: twice(x)).options(processors=processors).run_sync(x)
    assert result.dtype.name == x.dtype.name
    np.testing.assert_array_equal(result, 2 * x)


def test_results_are_narrowed_only_to_what_the_operands_had():
    op = ab.kernel(rows=["float32, float32"])(lambda x, y: (x + y, x.argmax()))
    assert [each.dtype for each in op(HALF, HALF)] == [np.float16, np.intp]
    assert op(HALF, SINGLE)[0].dtype == np.float32
    total = ab.kernel(rows=["int32"])(lambda x: x * 1000)
    assert total(np.ones(1, np.int8)).tolist() == [1000]


@pytest.mark.parametrize("x", [DOUBLE, SINGLE.astype(int), [1.0], None])
def test_precision_is_never_lowered_and_the_error_lists_the_rows(x):
    with pytest.raises(ab.NoKernelError) as caught:
        ab.jit(lambda x: twice(x)).run_sync(x)
    assert "no kernel of 'twice' takes (" in str(caught.value)
    assert "numpy twice(float32 C)" in str(caught.value)
    assert isinstance(caught.value, TypeError)


@pytest.mark.parametrize(
    ("operands", "fits"),
    [
        ((), False),
        ((SINGLE,), True),
        ((SINGLE, None), True),
        ((2.5, 1), True),
        ((SINGLE, DOUBLE, np.arange(2), 3, np.int64(4)), True),
        ((SINGLE, DOUBLE, 3, 2.5), False),
        ((SINGLE, DOUBLE, None), False),
        ((None,), False),
    ],
)
def test_operands_may_be_required_optional_or_repeated(operands, fits):
    op = ab.kernel(rows=[(np.float32, "float64?", "int64*")])(named("ran"))
    if fits:
        assert op(*operands) == "ran"
    else:
        with pytest.raises(ab.NoKernelError):
            op(*operands)


def test_operands_passed_by_name_are_checked_and_other_keywords_pass_through():
    @ab.kernel(rows="float32, float32?, float32?")
    def affine(x, scale=None, shift=None, *, label=""):
        return label, scale, shift.dtype

    function = ab.jit(lambda x, y: affine(x, shift=y, label="a"))
    assert function.run_sync(SINGLE, HALF) == ("a", None, np.float32)
    with pytest.raises(ab.NoKernelError):
        function.run_sync(SINGLE, DOUBLE)


def test_a_written_operand_keeps_its_order_and_is_never_converted(processors):
    @ab.kernel(rows="float32, float32", pure=True, writes=[0])
    def add_to(total, x):
        total += x

    def adding(total, x):
        before = total * 1
        add_to(total, x)
        add_to(total, total)
        return before, total * 1

    function = ab.jit(adding).options(processors=processors)
    assert [each[0, 0] for each in function.run_sync(SINGLE.copy(), HALF)] == [1, 4]
    with pytest.raises(ab.NoKernelError, match="written in place is never converted"):
        function.run_sync(HALF.copy(), HALF)


def test_a_kernel_that_is_not_pure_stays_on_the_main_stream_in_order():
    calls = []

    @ab.kernel
    def log(number):
        calls.append((number, threading.get_ident()))

    ab.jit(lambda: (log(0), log(1))).run_sync()
    assert calls == [(0, threading.get_ident()), (1, threading.get_ident())]


def test_the_listing_shows_the_choice():
    # The listing has every choice that a kernel has made, so this one is not shared.
    fresh = ab.kernel("fresh", rows=["float32 C"])(np.negative)
    program = ab.jit(lambda x: fresh(x)).compile(HALF)
    assert "negative(float32 C), casting operand 0 to float32 C" in " ".join(str(program).split())


def test_kernels_of_one_name_stay_apart_from_each_other_and_from_the_table():
    first, second = ab.kernel("add")(named(1)), ab.kernel("add")(named(2))
    assert ab.jit(lambda x: (first(), second(), x + x)).run_sync(5) == (1, 2, 10)


def test_a_dropped_kernel_is_freed_and_its_successor_is_not_mistaken_for_it():
    def use(number):
        op = ab.kernel("op", pure=True)(named(number))
        assert ab.jit(lambda: op()).run_sync() == number
        return weakref.ref(op)

    references = [use(number) for number in range(5)]
    gc.collect()
    assert [reference() for reference in references] == [None] * 5


def test_a_rebound_name_is_seen_by_the_next_call():
    op = ab.kernel("op")(named(1))
    function = ab.jit(lambda: op())
    assert function.run_sync() == 1
    op = ab.kernel("op")(named(2))
    assert function.run_sync() == 2


def test_a_kernel_pickles_by_name_and_binds_to_a_saved_program(tmp_path):
    assert pickle.loads(pickle.dumps(twice)) is twice
    assert op_for(twice.__wrapped__) is None
    ab.jit(lambda x: twice(x) + twice(x)).compile(HALF).save(tmp_path / "twice.abp")
    loaded = ab.load(tmp_path / "twice.abp", kernels={"twice": twice})
    assert loaded.run_sync(HALF).tolist() == (4 * HALF).tolist()


async def asynchronous(x):
    return x


@pytest.mark.parametrize(
    ("settings", "function", "message"),
    [
        ({"rows": ["flot32"]}, abs, "cannot read the row 'flot32'"),
        ({"rows": ["float32 Z"]}, abs, "the layout is 'C' or 'F'"),
        ({"rows": ["float32,,"]}, abs, "cannot read the row"),
        ({"rows": [np.float32]}, abs, "cannot read the row"),
        ({"rows": ["float32?, float32"]}, abs, "out of order"),
        ({"rows": ["any*, any*"]}, abs, "at most one that repeats"),
        ({"rows": []}, abs, "has no rows"),
        ({"processor": "gpu"}, abs, "unknown processor 'gpu'"),
        ({"writes": ["x"]}, abs, "positions of operands"),
        ({"cost": 0}, abs, "positive number"),
        ({}, asynchronous, "synchronous function"),
    ],
)
def test_a_bad_registration_is_refused(settings, function, message):
    with pytest.raises(ab.CompileError, match=message):
        ab.kernel("op", **settings)(function)


@pytest.mark.parametrize(
    ("threshold", "values", "worth"),
    [
        (6, [SINGLE], True),
        (7, [SINGLE, DOUBLE], False),
        (0, [1, 2.0], False),
        (0, [np.empty(0)], True),
        (6, [(slice(None, np.int8(1)), (SINGLE,)), None, True, 1j], True),
        (6, [SINGLE, [1]], False),
        (6, [SINGLE, slice(object())], False),
        (6, [SINGLE, np.empty(1, object)], False),
        (6, [SINGLE, np.ma.masked_array([1])], False),
        (6, [SINGLE, type("Mine", (float,), {})(1)], False),
    ],
)
def test_a_fork_needs_plain_values_and_one_large_array(threshold, values, worth):
    assert worth_forking(threshold, *values) is worth
