"""Values are freed as soon as no stream and no branch can read them."""

import tracemalloc
import weakref

import numpy as np
import pytest

import anabranch as ab
from tests.compiler.support import peak_bytes

MB = 1 << 20


@ab.kernel(pure=True)
def produce(number):
    return np.full(MB, float(number))


@pytest.mark.parametrize("taken", [True, False])
def test_what_only_the_untaken_branch_reads_is_freed_before_the_taken_one_runs(taken, processors):
    made = []

    def make():
        array = np.ones(MB)
        made.append(weakref.ref(array))
        return array

    def allocate():
        return [reference() is not None for reference in made]

    def choosing(first):
        a, b = make(), make()
        if first:
            return allocate(), a[0]
        return allocate(), b[0]

    def opaque(function):
        return type("Opaque", (), {"__call__": staticmethod(function)})()

    make, allocate = opaque(make), opaque(allocate)
    alive, _ = ab.jit(choosing).options(processors=processors).run_sync(taken)
    assert alive == [taken, not taken]


def each_reduced_at_once(g):
    return sum(g.op(produce, n).sum() for n in range(200))


def all_produced_first(g):
    arrays = [g.op(produce, n) for n in range(200)]
    return sum([array.sum() for array in arrays])


def added_up_as_arrays(g):
    return sum(g.op(produce, n) for n in range(200)).sum()


def reduced_twice_for_two_results(g):
    pairs = [(array.sum(), array.min()) for array in (g.op(produce, n) for n in range(200))]
    sums, least = (np.stack(list(column)) for column in zip(*pairs))
    return sums.sum() + 0 * least.sum()


def read_by_two_streams(g):
    head = ab.kernel(pure=True)(lambda array: array[0] * MB / 2)
    return sum(g.op(head, a) + g.op(head, a) for a in (g.op(produce, n) for n in range(200)))


@pytest.mark.parametrize(
    "shape",
    [
        each_reduced_at_once,
        all_produced_first,
        reduced_twice_for_two_results,
        read_by_two_streams,
    ],
)
def test_two_hundred_producers_of_8_mb_peak_under_64_mb(shape):
    g = ab.GraphBuilder()
    options = {"streams": 2, "runtime": ab.Runtime(workers=2), "processors": ["numpy"]}
    program = g.build(shape(g)).options(**options)
    assert ab.verify(program)
    results = []
    assert peak_bytes(lambda: results.append(program.run_sync())) < 64 * MB
    assert results == [sum(range(200)) * MB]


def test_a_stream_cannot_run_far_ahead_of_the_one_that_reads_its_arrays():
    g = ab.GraphBuilder()
    program = g.build(added_up_as_arrays(g)).options(streams=2, processors=["numpy"])
    assert peak_bytes(program.run_sync) < 10 * 8 * MB


def test_the_hundredth_run_peaks_no_higher_than_the_first(processors):
    def settling(x):
        for _ in range(2):
            x = np.cumsum(x, axis=0) * 1e-3 + np.sort(x)
        return x

    x = np.ones((512, 512), np.float32)
    function = ab.jit(settling).options(processors=processors)
    function.run_sync(x[:8])
    tracemalloc.start()
    try:
        function.run_sync(x)
        first = tracemalloc.get_traced_memory()[1]
        for _ in range(99):
            function.run_sync(x)
        # How far the two streams overlap varies, by one array in each.
        assert tracemalloc.get_traced_memory()[1] <= first + 2.5 * x.nbytes
    finally:
        tracemalloc.stop()
