import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import trio

import anabranch as ab
from tests.runtime.loops import on_both_loops, opaque

setting = contextvars.ContextVar("setting", default="unset")


@ab.jit
def call(function):
    return function()


@ab.jit
async def naps_on_trio(n):
    total = 0
    with trio.fail_after(30):
        for i in range(n):
            await trio.sleep(0)
            total += i
    return total


@ab.jit
async def naps_on_asyncio(n):
    total = 0
    for i in range(n):
        total += await asyncio.sleep(0.0001, i)
    return 6 // total


def test_it_runs_on_the_calling_thread():
    assert call.run_sync(threading.get_ident) == threading.get_ident()


def test_host_tasks_get_a_loop_of_the_library_that_they_use():
    assert (naps_on_trio.run_sync(4), naps_on_asyncio.run_sync(3)) == (6, 2)
    with pytest.raises(ZeroDivisionError):
        naps_on_asyncio.run_sync(1)


def test_it_works_from_many_threads_at_once():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(naps_on_trio.run_sync, range(8))) == [sum(range(n)) for n in range(8)]


@on_both_loops
async def test_it_works_inside_a_running_loop(loop):
    assert (call.run_sync(int), naps_on_trio.run_sync(4), naps_on_asyncio.run_sync(3)) == (0, 6, 2)


@on_both_loops
async def test_it_works_inside_a_kernel_with_only_one_worker(loop):
    @opaque
    def library():
        return only.run_sync(int), naps_on_trio.options(runtime=runtime).run_sync(4)

    with ab.Runtime(1, max_runs=1) as runtime:
        only = call.options(runtime=runtime)
        assert await only(library) == (0, 6)


@on_both_loops
async def test_kernels_and_host_tasks_share_a_copy_of_the_callers_context(loop):
    async def change():
        await loop.sleep(0)
        setting.set("by the host task")

    @ab.jit
    async def reads(change, x):
        before = setting.get()
        await change()
        return before, setting.get(), 1 / x

    setting.set("by the caller")
    assert (await reads(change, 1))[:2] == ("by the caller", "by the host task")
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        await reads(change, np.zeros(2))
