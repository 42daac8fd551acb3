"""Heavy work after an await starts during it, unless the await could change its answer."""

import threading

import numpy as np
import pytest
import trio

import anabranch as ab
from tests.compiler.support import PATIENCE, bits


@pytest.fixture
def doubling():
    """A pure kernel, and something to await that ends only once the kernel has run."""
    ran, calls = threading.Event(), []

    @ab.kernel(pure=True)
    def double(x):
        calls.append(np.copy(x))
        ran.set()
        if x[0] < 0:
            raise ValueError("negative")
        return x if x[0] == 7 else 2 * x

    def until_it_ran(then):
        assert ran.wait(PATIENCE)
        then()
        return 1

    async def function(x, then):
        one = await trio.to_thread.run_sync(until_it_ran, then)
        y = double(x)
        return y, one

    return ab.jit(function), calls


async def test_a_pure_kernel_runs_during_the_await_before_it(doubling, processors):
    function, calls = doubling
    function = function.options(processors=processors)
    assert bits(await function(np.ones(3), lambda: None)) == bits((np.full(3, 2.0), 1))
    assert len(calls) == 1
    assert ab.verify(function.compile(np.ones(3), lambda: None))


async def test_a_write_during_the_await_is_seen(doubling):
    function, calls = doubling
    x = np.ones(3)
    y, _ = await function(x, lambda: x.fill(5))
    assert y.tolist() == [10, 10, 10]
    assert [call[0] for call in calls] == [1, 5]


async def test_an_error_on_operands_that_the_await_mends_is_forgotten(doubling):
    x = -np.ones(3)
    y, _ = await doubling[0](x, lambda: x.fill(1))
    assert y.tolist() == [2, 2, 2]


async def test_an_error_is_raised_only_after_the_await(doubling):
    awaited = []
    with pytest.raises(ValueError, match="negative"):
        await doubling[0](-np.ones(3), lambda: awaited.append(True))
    assert awaited == [True]


async def test_the_awaits_own_error_comes_first(doubling):
    with pytest.raises(ZeroDivisionError):
        await doubling[0](-np.ones(3), lambda: 1 / 0)


async def test_a_result_that_is_the_operand_is_never_a_snapshot(doubling):
    x = np.full(3, 7.0)
    assert (await doubling[0](x, lambda: None))[0] is x


async def test_a_kernel_that_fails_keeps_a_later_await_from_happening():
    log = []

    @ab.kernel(pure=True)
    def fail(x):
        raise ValueError("no")

    async def commit():
        log.append("committed")

    async def function(x):
        y = fail(x)
        await commit()
        return y

    with pytest.raises(ValueError, match="no"):
        await ab.jit(function)(np.ones(3))
    assert log == []


@pytest.mark.parametrize("x", [np.arange(9.0), np.arange(8e5)[::-1].copy(), np.arange(8e5)[::-2]])
async def test_library_calls_give_the_same_bits_whether_or_not_they_overlap(x):
    async def function(x):
        await trio.lowlevel.checkpoint()
        return np.sort(x * 2)

    assert bits(await ab.jit(function)(x)) == bits(await function(x))
