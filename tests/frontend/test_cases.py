"""Loops and branches that have caught other runtimes out."""

import math
import tracemalloc

import numpy as np
import pytest

import anabranch as ab
from anabranch.frontend import capture

SCALE = 2


def test_a_loop_of_zero_trips_leaves_its_carry_and_stacks_nothing(agree):
    def scan(carry, xs, log):
        stack = np.empty((len(xs), *carry.shape), carry.dtype)
        for i, x in enumerate(xs):
            log.append(i)
            carry = carry + x
            stack[i] = carry
        return carry, stack, log

    _, (carry, stack, log) = agree(scan, (np.ones(3, "f"), np.zeros((0, 3), "f"), []))
    assert (carry.tolist(), stack.shape, stack.dtype, log) == ([1, 1, 1], (0, 3), "f", [])


def test_the_untaken_arm_does_not_run(jit):
    def counted(counter, x):
        counter[0] += 1
        return x[0]

    def first(x, counter):
        return -1 if len(x) == 0 else counted(counter, x)

    counter = np.zeros(1)
    assert jit(first).run_sync(np.zeros(0), counter) == -1
    assert counter[0] == 0


def test_a_loop_swaps_two_arrays_and_collects_its_counter(jit):
    def swap(a, b):
        seen = []
        for i in range(3):
            a, b = b, a
            seen.append(i)
        return a, b, seen

    a, b = np.zeros(2), np.ones(3)
    first, second, seen = jit(swap).run_sync(a, b)
    assert first is b and second is a and seen == [0, 1, 2]


def test_a_carry_grows_without_a_capture_per_length(agree):
    def grow(x):
        while x.sum() < 100:
            x = np.append(x, x.sum())
        return x

    assert agree(grow, (np.array([1]),))[1].tolist() == [1, 1, 2, 4, 8, 16, 32, 64]
    assert capture(grow, (np.array([1]),)).holds((np.arange(9.0),))


def test_a_carry_shrinks_to_nothing(agree):
    def shrink(x):
        while len(x):
            x = x[x > x.min()]
        return x

    assert agree(shrink, (np.arange(5.0),))[1].shape == (0,)


def test_one_arm_may_pass_its_input_through(jit):
    pick, x = jit(lambda x, p: x if p else 2 * x), np.arange(3.0)
    assert pick.run_sync(x, True) is x
    assert pick.run_sync(x, False).tolist() == [0, 2, 4]
    assert x.tolist() == [0, 1, 2]


def test_an_arm_allocates_a_size_known_only_at_run_time(agree):
    def allocate(x):
        n = int(x.sum())
        return np.zeros(n) if n > 0 else x

    agree(allocate, (np.arange(4),), (np.arange(7),), (np.zeros(2),))


def test_writing_a_row_on_each_trip_copies_no_whole_array(jit):
    def fill(out):
        for i in range(len(out)):
            out[i] = i
        return out

    out, compiled = np.zeros((1000, 1024)), jit(fill)
    compiled.run_sync(out)
    tracemalloc.start()
    try:
        result = compiled.run_sync(out)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result is out and out[999, 5] == 999
    assert peak < out.nbytes / 2


def test_truth_is_pythons(jit):
    truth = jit(lambda x: "yes" if x else "no")
    assert truth.run_sync(np.array([False])) == "no"
    assert truth.run_sync(0.5) == "yes"
    with pytest.raises(ValueError, match="ambiguous"):
        truth.run_sync(np.array([1, 2]))


def test_a_range_may_be_empty_but_its_step_may_not_be_zero(jit):
    trips = jit(lambda step: [i for i in range(0, 5, step)])
    assert trips.run_sync(-1) == []
    with pytest.raises(ValueError, match="must not be zero"):
        trips.run_sync(0)
    assert jit(lambda: [i for i in range(0, 5, -1)]).run_sync() == []
    with pytest.raises(ValueError, match="must not be zero"):
        jit(lambda: [i for i in range(0, 5, 0)]).run_sync()


def test_recursion_is_exact_and_has_a_limit(processors):
    @ab.jit
    def factorial(n):
        return 1 if n <= 1 else n * factorial.run_sync(n - 1)

    compiled = factorial.options(processors=processors)
    assert compiled.run_sync(25) == math.factorial(25)
    with pytest.raises(RecursionError):
        compiled.run_sync(1_000_000)


def test_overlapping_and_aliased_writes_are_numpys(agree):
    def shift(a):
        a[1:] = a[:-1] + 1
        return a

    def accumulate(a, b):
        for _ in range(3):
            a += b
        return a - b

    x = np.arange(6.0)
    agree(shift, (x,))
    agree(accumulate, (x, x))


def helper(x):
    return x + 1


def test_a_redefined_helper_or_global_is_seen_by_the_next_call(jit, monkeypatch):
    compiled = jit(lambda x: helper(x) * SCALE)
    assert compiled.run_sync(1) == 4
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert compiled.run_sync(1) == 6
    monkeypatch.setitem(globals(), "helper", lambda x: x + 2)
    assert compiled.run_sync(1) == 9
