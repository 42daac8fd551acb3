import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import trio

import anabranch as ab
from tests.runtime.loops import HANG, on_both_loops, opaque


@ab.jit
def count_for_ever(x):
    while True:
        x += 1.0


@ab.jit
def count_to(n, each_trip):
    total = 0
    for i in range(n):
        each_trip(i)
        total += i
    return total


@ab.jit
def call(function):
    return function()


@on_both_loops
async def test_a_deadline_stops_an_endless_loop_and_leaves_the_workers_idle(loop, processors):
    x = np.zeros(4)
    with ab.Runtime(2) as runtime:
        endless = count_for_ever.options(processors=processors, runtime=runtime)
        while not x[0]:
            async with loop.scope(0.05) as scope:
                await endless(x)
            assert scope.caught
        reached = x.copy()
        await loop.sleep(0.02)
        assert np.array_equal(x, reached)
        statistics = runtime.statistics()
        assert (statistics.busy_workers, statistics.running, statistics.completed) == (0, 0, 0)


@on_both_loops
async def test_a_program_cancelled_at_trip_50_runs_again(loop, processors):
    counting, trips = count_to.options(processors=processors), []

    def each_trip(i):
        trips.append(i)
        if i == 50:
            scope.cancel()

    async with loop.scope() as scope:
        await counting(10**9, each_trip)
    assert scope.caught
    assert trips == list(range(51))
    assert await counting(100, abs) == 4950


@on_both_loops
async def test_a_cancel_waits_for_an_opaque_kernel_and_nothing_is_written_later(loop, processors):
    x = np.zeros(2)

    @opaque
    def slow(x):
        scope.cancel()
        time.sleep(0.05)
        x[0] = 1

    @ab.jit
    def write_twice(x, slow):
        slow(x)
        x[1] = 1

    async with loop.scope() as scope:
        await write_twice.options(processors=processors)(x, slow)
    assert scope.caught
    assert x[0] == 1
    x[:] = 0
    await loop.sleep(0.02)
    assert not x.any()


@on_both_loops
async def test_a_scope_that_is_already_cancelled_runs_nothing(loop):
    calls = []
    await call(list)
    async with loop.scope() as scope:
        scope.cancel()
        await call(lambda: calls.append(1))
    assert scope.caught
    assert not calls


@on_both_loops
async def test_a_queued_run_is_cancelled_while_every_worker_is_blocked(loop):
    entered, release, calls = threading.Event(), threading.Event(), []

    @opaque
    def block():
        entered.set()
        return release.wait(HANG)

    async def queued():
        while not entered.is_set():
            await loop.sleep(0.001)
        async with loop.scope(0.01) as scope:
            await limited(lambda: calls.append(1))
        release.set()
        return scope.caught

    with ab.Runtime(1) as runtime:
        limited = call.options(runtime=runtime)
        assert await loop.gather(lambda: limited(block), queued) == [True, True]
    assert not calls


@on_both_loops
async def test_finally_blocks_and_their_loops_run_on_a_cancel(loop, processors):
    @ab.jit
    def guarded(begin, log):
        try:
            begin()
            while True:
                pass
        finally:
            for i in range(100):
                log.append(i)

    log = []
    async with loop.scope() as scope:
        await guarded.options(processors=processors)(scope.cancel, log)
    assert scope.caught
    assert log == list(range(100))


@on_both_loops
async def test_a_with_block_is_left_before_its_next_heavy_kernel(loop, processors):
    @ab.jit
    def straight(manager, begin, x, log):
        with manager:
            begin()
            log.append(np.sort(x + 1))

    log = []
    manager = contextlib.ExitStack()
    manager.callback(log.append, "left")
    async with loop.scope() as scope:
        await straight.options(processors=processors)(
            manager, opaque(scope.cancel), np.ones(3), log
        )
    assert scope.caught
    assert log == ["left"]


@ab.jit
def swallows_and_goes_on(begin):
    begin()
    while True:
        try:
            while True:
                pass
        except BaseException:
            pass


@ab.jit
def swallows_and_returns(begin):
    try:
        begin()
        while True:
            pass
    except BaseException:
        return "partial"


@ab.jit
def cleans_up_for_ever(begin):
    try:
        begin()
        while True:
            pass
    finally:
        while True:
            pass


@ab.jit
def recurses_for_ever(begin, depth=60):
    if depth == 60:
        begin()
    return (
        depth
        and recurses_for_ever.run_sync(begin, depth - 1)
        + recurses_for_ever.run_sync(begin, depth - 1)
        + 1
    )


@pytest.mark.parametrize(
    "stubborn", [swallows_and_goes_on, swallows_and_returns, cleans_up_for_ever, recurses_for_ever]
)
@on_both_loops
async def test_the_graph_cannot_get_rid_of_a_cancel(loop, stubborn, processors):
    async with loop.scope() as scope:
        await stubborn.options(processors=processors)(scope.cancel)
    assert scope.caught


@on_both_loops
async def test_a_cancel_that_comes_with_an_error_is_not_lost(loop):
    @opaque
    def cancel_and_fail():
        scope.cancel()
        raise ValueError("mine")

    async with loop.scope() as scope:
        with pytest.raises(ValueError, match="mine"):
            await call(cancel_and_fail)
        await loop.sleep(HANG)
    assert scope.caught


@on_both_loops
async def test_an_error_that_leaves_a_cancelled_scope_cancels_nothing_later(loop):
    @opaque
    def cancel_and_fail():
        scope.cancel()
        raise ValueError("mine")

    with pytest.raises(ValueError, match="mine"):
        async with loop.scope() as scope:
            await call(cancel_and_fail)
    await loop.sleep(0.005)
    assert await call(int) == 0


@on_both_loops
async def test_a_cancel_reaches_a_run_sync_inside_an_opaque_kernel(loop, processors):
    log = []

    @opaque
    def library():
        try:
            swallows_and_goes_on.options(processors=processors).run_sync(scope.cancel)
        finally:
            log.append(count_to.run_sync(5, abs))

    async with loop.scope() as scope:
        await call(library)
    assert scope.caught
    assert log == [10]


@on_both_loops
async def test_a_loop_that_is_reached_through_a_value_runs_fails_and_stops(loop, processors):
    def halves(n):
        steps = 0
        while n != 1:
            n, steps = n // 2, steps + 1
        return 12 // steps

    @ab.jit
    def each(functions, numbers, log):
        try:
            return [functions.pop()(n) for n in numbers]
        finally:
            log.append("finally")

    each, log = each.options(processors=processors), []
    assert await each([halves] * 900, [2, 8, 2**60] * 300, log) == [12, 4, 0] * 300
    with pytest.raises(ZeroDivisionError) as raised:
        await each([halves], [1], log)
    assert str(raised.traceback[-1].statement).strip() == "return 12 // steps"
    # On a busy machine a deadline may pass before the run has reached its `try`.
    for seconds in (0.05, 0.5, 5):
        if len(log) < 3:
            async with loop.scope(seconds) as scope:
                await each([halves], [0], log)
            assert scope.caught
    assert log == ["finally"] * 3


def test_asyncio_cancels_that_keep_coming_still_wait_for_the_kernel():
    release, finished = threading.Event(), []

    async def main():
        entered = threading.Event()
        task = asyncio.create_task(
            call(opaque(lambda: (entered.set(), release.wait(HANG), finished.append(1))))
        )
        await asyncio.to_thread(entered.wait, HANG)
        for _ in range(5):
            task.cancel()
            await asyncio.sleep(0.001)
        assert not task.done()
        release.set()
        await asyncio.wait([task])
        assert task.cancelled() and finished

    asyncio.run(main())


async def test_a_cancel_scope_inside_the_graph_stops_only_its_own_loop(processors):
    @ab.jit
    async def rounds(count):
        caught = 0
        for _ in range(count):
            with trio.move_on_after(0.005) as scope:
                while True:
                    pass
            caught += scope.cancelled_caught
        total = 0
        for i in range(5000):
            total += i
        return caught, total

    assert await rounds.options(processors=processors)(3) == (3, sum(range(5000)))


def test_an_asyncio_timeout_inside_the_graph_stops_only_its_own_loop(processors):
    @ab.jit
    async def rounds(count):
        caught = 0
        for _ in range(count):
            try:
                async with asyncio.timeout(0.005):
                    while True:
                        pass
            except TimeoutError:
                caught += 1
        await asyncio.sleep(0.001)
        return caught

    assert asyncio.run(rounds.options(processors=processors)(3)) == 3


def test_an_asyncio_timeout_that_expires_as_its_block_ends_is_forgotten():
    @ab.jit
    async def just_in_time(wait):
        async with asyncio.timeout(0.001):
            wait(0.02)
        await asyncio.sleep(0.001)
        return "done"

    assert asyncio.run(just_in_time(time.sleep)) == "done"


@on_both_loops
async def test_a_cancel_during_a_kernel_reaches_the_next_await(loop):
    @ab.jit
    async def work_then_wait(work, sleep, log):
        try:
            work()
            await sleep(HANG)
        finally:
            log.append("finally")

    log = []
    async with loop.scope() as scope:
        await work_then_wait(scope.cancel, loop.sleep, log)
    assert scope.caught
    assert log == ["finally"]


async def test_a_shielded_await_in_a_finally_block_runs_after_a_cancel():
    @ab.jit
    async def tidy(begin, log):
        try:
            begin()
            while True:
                pass
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(0.001)
                log.append("closed")

    log, token = [], trio.lowlevel.current_trio_token()
    with trio.CancelScope() as scope:
        await tidy(lambda: token.run_sync_soon(scope.cancel), log)
    assert scope.cancelled_caught
    assert log == ["closed"]


INTERRUPTED = """
import asyncio, os, signal, threading, time
import numpy as np, trio
import anabranch as ab

@ab.jit
def endless(x):
    while True:
        x += 1.0

@ab.jit
async def waits(x):
    x += 1000.0
    await trio.sleep_forever()

def interrupt(x):
    while x[0] < 1000:
        time.sleep(0.001)
    os.kill(os.getpid(), signal.SIGINT)

async def on_asyncio(f, x):
    # asyncio misses a signal that comes just before its select, until something else wakes it.
    def beat():
        asyncio.get_running_loop().call_later(0.05, beat)
    beat()
    await f(x)

ways = [lambda f, x: waits.run_sync(x), lambda f, x: f.run_sync(x), trio.run]
for way in [*ways, lambda f, x: asyncio.run(on_asyncio(f, x))]:
    for processors in ["native", "numpy"], ["numpy"]:
        x = np.zeros(4)
        threading.Thread(target=interrupt, args=[x]).start()
        try:
            way(endless.options(processors=processors), x)
        except BaseException as error:
            print(type(error).__name__)
"""


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_one_ctrl_c_gives_a_bare_keyboard_interrupt(tmp_path):
    script = tmp_path / "interrupted.py"
    script.write_text(INTERRUPTED)
    done = subprocess.run(
        [sys.executable, script],
        capture_output=True,
        text=True,
        timeout=2 * HANG,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert done.stdout.split() == ["KeyboardInterrupt"] * 8, done.stderr
