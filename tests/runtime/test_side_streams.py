"""Each way to wait for a run, with a side stream at work."""

import threading
import time

import numpy as np

import anabranch as ab
from tests.runtime.loops import HANG, on_both_loops, opaque


def forking(left, right):
    left, right = ab.kernel(left, pure=True), ab.kernel(right, pure=True)

    @ab.jit(streams=2)
    def both(x):
        return left(x) + right(x)

    return both


@on_both_loops
async def test_a_cancel_waits_for_the_kernels_of_every_stream(loop):
    barrier, ended = threading.Barrier(2), []

    def cancels(x):
        barrier.wait(HANG)
        scope.cancel()
        ended.append("cancels")
        return x

    def lingers(x):
        barrier.wait(HANG)
        time.sleep(0.03)
        ended.append("lingers")
        return x

    with ab.Runtime(2) as runtime:
        for pair in (cancels, lingers), (lingers, cancels):
            async with loop.scope() as scope:
                await forking(*pair).options(runtime=runtime)(np.ones(3))
            assert scope.caught
            assert sorted(ended) == ["cancels", "lingers"]
            ended.clear()


@on_both_loops
async def test_a_cancel_that_comes_while_an_error_unwinds_is_kept(loop):
    barrier, calls = threading.Barrier(2), []

    def fails(x):
        calls.append("fails")
        barrier.wait(HANG)
        raise ValueError

    def cancels(x):
        barrier.wait(HANG)
        time.sleep(0.02)
        scope.cancel()
        return x

    with ab.Runtime(2) as runtime:
        for pair in (fails, cancels), (cancels, fails):
            async with loop.scope() as scope:
                await forking(*pair).options(runtime=runtime)(np.ones(3))
            assert scope.caught
    assert calls == ["fails"] * 2


@on_both_loops
async def test_run_sync_forks_inside_a_kernel_with_only_one_worker(loop):
    barrier = threading.Barrier(2)

    def meets(x):
        barrier.wait(HANG)
        return x

    def meets_too(x):
        return 2 * meets(x)

    with ab.Runtime(1) as runtime:
        both = forking(meets, meets_too).options(runtime=runtime)
        call = ab.jit(lambda function: function(), runtime=runtime)
        assert await call(opaque(lambda: both.run_sync(np.ones(1)))) == 3
