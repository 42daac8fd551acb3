import gc
import os
import pickle
import subprocess
import sys
import threading
import time
from functools import partial

import numpy as np
import pytest
import trio

import anabranch as ab
from anabranch import gil
from anabranch.runtime.buffers import BufferPool
from anabranch.runtime.queues import FairQueue
from tests.runtime.loops import HANG, Trio, on_both_loops, opaque, until, wait_until

LOOP = Trio()


@ab.jit
def call(function):
    return function()


@ab.jit
def spin(x):
    while x[1] == 0:
        x[0] += 1


class Gauge:
    """A call that waits to be joined by another, and notes how many of it run at once."""

    def __init__(self):
        self.now = self.most = 0

    def __call__(self):
        self.now += 1
        self.most = max(self.most, self.now)
        wait_until(lambda: self.most > 1)
        time.sleep(0.002)
        self.now -= 1


@pytest.mark.parametrize("settings", [{"workers": 2}, {"workers": 8, "max_runs": 2}])
@on_both_loops
async def test_no_more_run_at_once_than_the_runtime_allows(loop, settings):
    gauge = Gauge()
    with ab.Runtime(**settings) as runtime:
        await loop.gather(*[partial(call.options(runtime=runtime), opaque(gauge))] * 20)
        assert runtime.statistics().completed == 20
    assert gauge.most == 2


@pytest.mark.parametrize("settings", [{"workers": 1}, {"max_runs": 1}])
async def test_higher_priorities_run_first(settings):
    order, release = [], threading.Event()
    # A run gives up its place while it compiles, so nothing may be left to compile.
    plain = call.options(processors=["numpy"])
    for warm_up in release.is_set, partial([].append, 0):
        await plain(warm_up)
    # On a busy machine even a short run can outlast the usual slice, and lose its place.
    async with ab.Runtime(time_slice=HANG, **settings) as runtime, trio.open_nursery() as nursery:
        nursery.start_soon(plain.options(runtime=runtime), release.wait)
        await until(LOOP, lambda: runtime.statistics().busy_workers)
        for priority in 0, 5, -1, 2:
            ranked = plain.options(runtime=runtime, priority=priority)
            nursery.start_soon(ranked, partial(order.append, priority))
        await until(LOOP, lambda: (now := runtime.statistics()).queued + now.waiting == 4)
        release.set()
    assert order == [5, 2, 0, -1]


@pytest.mark.parametrize("workers", [1, 2])
async def test_endless_runs_all_make_progress_whatever_their_priority(workers, processors):
    counters = [np.zeros(2) for _ in range(5)]
    async with ab.Runtime(workers) as runtime, trio.open_nursery() as nursery:
        for index, x in enumerate(counters):
            options = {"processors": processors, "runtime": runtime, "priority": 1000 * bool(index)}
            nursery.start_soon(spin.options(**options), x)
        with trio.fail_after(HANG):
            for _ in range(2):
                before = [x[0] for x in counters]
                await until(LOOP, lambda: all(x[0] > was for x, was in zip(counters, before)))
            assert await call.options(runtime=runtime)(int) == 0
        nursery.cancel_scope.cancel()


def test_short_work_does_not_queue_behind_all_the_long_work():
    queue = FairQueue()
    for name in "abcd":
        queue.push(name, 0, long=True)
    for name in "xy":
        queue.push(name, 0)
    assert "".join(queue.pop() for _ in range(6)) == "xaybcd"


async def test_a_burst_whose_trips_turn_slow_still_makes_way():
    @ab.jit
    def slows_down(pause, naps):
        while True:
            if pause[0]:
                naps.append(time.sleep(0.002))

    pause, naps = [False], []
    async with ab.Runtime(1) as runtime, trio.open_nursery() as nursery:
        await call(int)
        nursery.start_soon(slows_down.options(runtime=runtime, processors=["numpy"]), pause, naps)
        await trio.sleep(0.05)
        pause[0] = True
        await until(LOOP, lambda: naps)
        assert await call.options(runtime=runtime)(naps.__len__) < 200
        nursery.cancel_scope.cancel()


async def test_small_kernel_runs_go_on_while_the_one_with_the_turn_is_blocked():
    @ab.jit
    def spin_then_block(x, block):
        while x[1] == 0:
            x[0] += 1
        block()

    first, second, blocked, release = np.zeros(2), np.zeros(2), threading.Event(), threading.Event()
    async with ab.Runtime(2) as runtime, trio.open_nursery() as nursery:
        options = {"runtime": runtime, "processors": ["numpy"]}
        block = opaque(lambda: (blocked.set(), release.wait()))
        nursery.start_soon(spin_then_block.options(**options), first, block)
        nursery.start_soon(spin.options(**options), second)
        await until(LOOP, lambda: min(first[0], second[0]) > 50_000)
        first[1] = 1
        await until(LOOP, blocked.is_set)
        with trio.move_on_after(HANG) as guard:
            await until(LOOP, lambda goal=second[0] + 50_000: second[0] > goal)
        second[1] = 1
        release.set()
    assert not guard.cancelled_caught


async def test_a_run_that_holds_a_lock_keeps_its_thread_and_is_not_shut_out():
    @ab.jit
    def locked(lock, x):
        with lock:
            while x[1] == 0:
                x[0] += 1

    lock, x = threading.RLock(), np.zeros(2)

    def contend():
        x[1] = 1
        with lock:
            return "got it"

    async with ab.Runtime(1) as runtime, trio.open_nursery() as nursery:
        nursery.start_soon(locked.options(runtime=runtime, processors=["numpy"]), lock, x)
        await until(LOOP, lambda: x[0])
        assert await call.options(runtime=runtime)(opaque(contend)) == "got it"


async def test_a_nested_run_shares_its_worker():
    x = np.zeros(2)
    async with ab.Runtime(1) as runtime, trio.open_nursery() as nursery:
        only = call.options(runtime=runtime)
        nursery.start_soon(only, opaque(partial(spin.run_sync, x)))
        await until(LOOP, lambda: x[0])
        await only(partial(x.fill, 1))
    assert runtime.statistics().completed == 2


async def test_a_compile_does_not_take_up_a_worker():
    began, release = threading.Event(), threading.Event()

    @opaque
    def slow_compile():
        with gil.compiling():
            began.set()
            assert release.wait(HANG)

    async with ab.Runtime(1) as runtime, trio.open_nursery() as nursery:
        nursery.start_soon(call.options(runtime=runtime), slow_compile)
        await until(LOOP, began.is_set)
        await call.options(runtime=runtime)(release.set)


async def test_a_crowd_of_first_calls_needs_few_threads():
    @ab.jit
    def fresh(x):
        return np.sqrt(x * x + 1).sum()

    before, most = threading.active_count(), 0
    async with ab.Runtime(2) as runtime, trio.open_nursery() as nursery:
        for _ in range(200):
            nursery.start_soon(fresh.options(runtime=runtime), np.ones(3))
        while runtime.statistics().completed < 200:
            most = max(most, threading.active_count() - before)
            await trio.sleep(0)
    assert most <= 10


@on_both_loops
async def test_a_run_that_waits_for_a_place_can_be_cancelled(loop):
    release, calls = threading.Event(), []

    async def second():
        await until(loop, lambda: runtime.statistics().running)
        async with loop.scope(0.01) as scope:
            await capped(partial(calls.append, 1))
        assert scope.caught and runtime.statistics().waiting == 0
        release.set()

    with ab.Runtime(2, max_runs=1) as runtime:
        capped = call.options(runtime=runtime)
        await loop.gather(partial(capped, release.wait), second)
        assert await capped(calls.copy) == []


@on_both_loops
async def test_runs_made_for_an_admitted_run_do_not_wait_for_its_place(loop):
    @ab.jit
    async def relay(fetch):
        yield await fetch()

    async def fetch():
        return await capped(int)

    with ab.Runtime(max_runs=1) as runtime:
        capped = call.options(runtime=runtime)
        async with relay.options(runtime=runtime).iterate(fetch) as values:
            assert [value + await fetch() async for value in values] == [0]


@on_both_loops
async def test_closing_fails_the_runs_under_way_and_ends_the_threads(loop, processors):
    @ab.jit
    def tidy(x, log):
        try:
            while True:
                x += 1
        except Exception:
            log.append("except")
        finally:
            log.append("finally")

    x, log, runtime = np.zeros(1), [], ab.Runtime(2, max_runs=1)
    tidy = tidy.options(runtime=runtime, processors=processors)

    async def run():
        with pytest.raises(ab.Error, match="closed"):
            await tidy(x, log)

    async def close():
        await until(loop, lambda: x[0] and runtime.statistics().waiting)
        await runtime.aclose()
        assert runtime.statistics().threads == 0

    await loop.gather(run, run, close)
    await run()
    assert log == ["finally"]


async def test_runs_share_the_threads_there_are_when_no_more_can_start(monkeypatch):
    def refuse(name, target):
        raise RuntimeError("can't start new thread")

    async with ab.Runtime(4) as runtime:
        limited = call.options(runtime=runtime)
        await limited(int)
        monkeypatch.setattr("anabranch.runtime.scheduler.start_daemon", refuse)
        assert await limited.map([(partial(time.sleep, 0.002),)] * 8) == [None] * 8
        assert runtime.statistics().threads == 1


def test_a_runtime_that_is_dropped_ends_its_threads():
    before = set(threading.enumerate())
    trio.run(call.options(runtime=ab.Runtime(2)), int)
    gc.collect()
    wait_until(lambda: set(threading.enumerate()) <= before)


def test_a_pickled_runtime_is_still_one_runtime():
    with ab.Runtime(3) as runtime:
        assert pickle.loads(pickle.dumps(runtime)) is runtime


@pytest.mark.parametrize(
    "settings", [{"workers": 0}, {"workers": 1.5}, {"time_slice": 0}, {"max_runs": 0}]
)
def test_bad_settings_are_refused_by_name(settings):
    with pytest.raises((TypeError, ValueError), match=next(iter(settings))):
        ab.Runtime(**settings)


def test_the_pool_is_bounded_and_keeps_only_what_nothing_else_holds():
    pool, dtype = BufferPool(2 << 20), np.dtype(np.uint8)
    viewed = [pool.take(dtype, 1 << 20)]
    view = viewed[0][:1]
    pool.give(viewed)
    assert pool.size == 0
    pool.give([pool.take(dtype, 1 << 20) for _ in range(5)])
    assert pool.size == 2 << 20
    assert not np.shares_memory(pool.take(dtype, 1 << 20), view)
    assert pool.reused == 1


FORKS_AND_LEAVES = """
import asyncio, os, threading, time
import numpy as np
import anabranch as ab

@ab.jit
def spin(x, n):
    while x[0] < n:
        x += 1.0
    return x[0]

busy = np.zeros(4)
assert asyncio.run(spin(np.zeros(4), 1e5)) == 1e5
threading.Thread(target=asyncio.run, args=[spin(busy, np.inf)], daemon=True).start()
while busy[0] < 1e5:
    time.sleep(0.001)
if os.fork() == 0:
    print("child", asyncio.run(spin(np.zeros(4), 5.0)), flush=True)
    os._exit(0)
os.wait()
print("parent", asyncio.run(spin(np.zeros(4), 7.0)))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_default_runtime_survives_fork_and_never_blocks_exit(tmp_path):
    script = tmp_path / "forks.py"
    script.write_text(FORKS_AND_LEAVES)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=HANG)
    assert (done.stdout, done.returncode) == ("child 5.0\nparent 7.0\n", 0), done.stderr
    assert "Traceback" not in done.stderr
