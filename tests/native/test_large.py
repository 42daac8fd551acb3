"""Arrays that are large enough for blocks, helper threads, reused buffers and the pool."""

import tracemalloc

import numpy as np
import pytest

import anabranch as ab
from tests.differential.compare import compiled, difference
from tests.native.support import check, in_new_process

SIZE = 100_003


def ramp():
    return (np.arange(float(SIZE)),)


def test_blocks_cover_every_item_once():
    def survey(a):
        grid = a[:99_900].reshape(333, 300)
        a += 1
        return a.sum(), (a % 977).argmax(), grid.max(axis=1), grid.sum(axis=0), a[a % 3 == 0]

    check(survey, ramp)


def test_a_stencil_reads_the_old_values():
    def smooth(u):
        for _ in range(4):
            u[1:-1] = (u[:-2] - u[2:]) * u[1:-1] % 7
            u[:] = u[::-1]

    check(smooth, ramp)


def test_a_buffer_is_reused_only_when_nothing_else_needs_it():
    def step(x):
        kept = view = x
        for i in range(7):
            x = x * 2 + 1
            if i == 2:
                kept = x
            if i == 4:
                view = x[5:]
        return x, kept, view

    check(step, ramp)


def test_an_array_grows_without_disturbing_its_earlier_selves():
    def extend(x):
        earlier = x
        for i in range(30):
            x = np.concatenate((x, x[-3:] + i))
            if i == 20:
                earlier = x
        x[0] = -1
        return x, earlier

    check(extend, ramp)


def test_slices_of_a_grown_array_outlive_it():
    def heads(a):
        kept, box = [], {}
        for i in range(12):
            x = a[:30_000]
            for _ in range(3):
                x = np.append(x, 1.0)
            for _ in range(20):
                box[0] = x
                box[0] = None
            kept.append(x[:2])
            x[0] = i
            x = None
            same_size = a[:30_003] * 0
            same_size[1] = -5
        return kept

    check(heads, ramp)


@ab.jit
def count_up(x, trips):
    for _ in range(trips):
        x = x[::-1] + 1
    return x[1:]


def test_later_runs_take_pooled_buffers_and_never_a_result():
    with ab.Runtime(workers=2) as runtime:
        run = count_up.options(runtime=runtime).run_sync
        results = [run(np.zeros(SIZE), trips) for trips in range(3, 9)]
        assert runtime.statistics().buffers_reused
    assert [np.unique(result).tolist() for result in results] == [[n] for n in range(3, 9)]


def test_memory_is_flat_over_trips_and_runs():
    (x,) = ramp()
    count_up.run_sync(x, 3)
    tracemalloc.start()
    try:
        for _ in range(20):
            count_up.run_sync(x, 50)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * x.nbytes


def print_growth_in_one_long_loop():
    import resource

    @ab.jit
    def churn(a, trips):
        for i in range(trips):
            part = a[: 4200 if i % 2 else 6400]
            x, y, z, small = part + 1, part + 2, part + 3, a[: i % 50] + 1
            x[0] = y[0] + z[0] + len(small)
            x = y = z = None

    peaks = []
    for trips in (1000, 100_000):
        # A new process starts with slack below its peak, which ballast uses up.
        ballast = np.ones(8_000_000)
        churn.run_sync(ballast[:6400], trips)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        del ballast
    print(peaks[1] / peaks[0])


def test_memory_is_flat_in_a_loop_whose_sizes_keep_changing():
    pytest.importorskip("resource")
    assert float(in_new_process("test_large", "print_growth_in_one_long_loop")) < 1.03


def test_an_impossible_allocation_is_a_memory_error_at_its_own_trip():
    def allocate(sizes, done):
        for size in sizes:
            block = np.empty((size, size, 64))
            block[0, 0, 0] = 1
            done[0] += 1

    done = np.zeros(1)
    with compiled(allocate, "eager") as ours, pytest.raises(MemoryError):
        ours(np.array([2, 30, 1 << 22, 2]), done)
    assert done[0] == 2


def test_a_buffer_that_is_used_again_takes_each_results_shape_and_order():
    def turn(a):
        kept = []
        for i in range(6):
            b = a * i
            c = (b + 1).T * 2 if i % 2 else (b + 1)[:, ::-1].reshape(a.shape[::-1]) * 2
            kept.append((c[1:], c, c.flags.owndata, c.strides))
            kept = kept[-2:] if i % 3 else []
        return kept, a.T * 3, a * 3

    ours, a = ab.jit(turn), np.arange(60_000.0).reshape(200, 300)
    for _ in range(3):
        assert difference(ours.run_sync(a), turn(a)) is None
