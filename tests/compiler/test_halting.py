"""When an await of a forked program ends, by a cancel or an error, its side streams have ended."""

import asyncio
import gc
import threading
import time
import weakref

import numpy as np
import pytest
import trio

import anabranch as ab
from anabranch.program.tasks import (
    EventRecord,
    EventWait,
    Kernel,
    LabelGoto,
    LabelSet,
    Return,
    StreamActive,
)
from tests.compiler.support import PATIENCE


class Busy:
    """A pure kernel that takes a while, and knows how many calls are under way."""

    def __init__(self):
        self.begun, self.ended = [], []

        @ab.kernel(pure=True)
        def work(x):
            self.begun.append(x)
            time.sleep(0.002)
            self.ended.append(x)
            return x + 1

        self.kernel = work

    def assert_idle(self):
        begun = len(self.begun)
        assert len(self.ended) == begun
        time.sleep(0.01)
        assert len(self.begun) == begun


def endless(work, log):
    def plain(x):
        while True:
            x = work(work(x)) - work(work(x))

    def guarded(x):
        try:
            plain(x)
        finally:
            log.append("finally")

    return plain, guarded


@pytest.mark.parametrize("handlers", [0, 1])
async def test_a_cancel_stops_every_stream(handlers, processors):
    busy, log = Busy(), []
    function = ab.jit(endless(busy.kernel, log)[handlers]).options(processors=processors)
    for calls in range(3, 18, 3):
        with trio.fail_after(PATIENCE):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(function, 1.0)
                while len(busy.begun) < calls:
                    await trio.sleep(0.0005)
                nursery.cancel_scope.cancel()
        busy.assert_idle()
        busy.begun.clear()
        busy.ended.clear()
    assert log == ["finally"] * 5 * handlers


def test_a_cancel_that_comes_while_a_failed_fork_halts_is_not_lost():
    side_began, failed, go_on = (threading.Event() for _ in range(3))

    @ab.kernel(pure=True)
    def fails_once(x):
        if not failed.is_set():
            side_began.wait(PATIENCE)
            failed.set()
            raise MemoryError
        return x

    @ab.kernel(pure=True)
    def holds(x):
        side_began.set()
        go_on.wait(PATIENCE)
        return x

    async def main():
        task = asyncio.ensure_future(function(1))
        await asyncio.to_thread(failed.wait, PATIENCE)
        await asyncio.sleep(0.02)
        task.cancel()
        await asyncio.sleep(0.02)
        go_on.set()
        with pytest.raises(asyncio.CancelledError):
            await task

    function = ab.jit(lambda x: fails_once(x) + holds(x)).options(runtime=ab.Runtime(workers=2))
    asyncio.run(main())


async def test_a_long_straight_program_with_forks_stops_between_its_kernels():
    busy = Busy()
    g = ab.GraphBuilder()
    x = g.input("x")
    x = g.op(busy.kernel, x) + g.op(busy.kernel, x)
    for _ in range(2000):
        x = g.op(busy.kernel.__wrapped__, x)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(g.build(x), 1)
        while len(busy.begun) < 5:
            await trio.sleep(0.001)
        nursery.cancel_scope.cancel()
    assert len(busy.begun) < 2000


async def test_errors_in_both_streams_leave_later_trips_unharmed():
    @ab.kernel(pure=True)
    def odd_fails(n):
        return 1 // (1 - n % 2)

    def counting(trips):
        good = 0
        for n in range(trips):
            try:
                good += odd_fails(n) + odd_fails(n)
            except ZeroDivisionError:
                pass
        return good

    assert await ab.jit(counting)(200) == 200


def test_a_forked_run_leaves_no_cycle_that_holds_its_result():
    work = Busy().kernel
    function = ab.jit(lambda x: work(x) + work(x))
    gc.disable()
    try:
        result = weakref.ref(function.run_sync(np.ones(3)))
        assert result() is None
    finally:
        gc.enable()


async def test_a_side_streams_error_ends_a_main_stream_that_never_waits():
    main = [StreamActive(1), LabelSet("again"), LabelGoto("again")]
    program = ab.Program([main, [Kernel("truediv", ["x", "x"], ["y"])]], inputs=["x"])
    with trio.fail_after(PATIENCE), pytest.raises(ZeroDivisionError):
        await program(0)


async def test_an_error_in_the_main_stream_ends_a_side_streams_wait():
    main = [
        StreamActive(1),
        EventWait("ready"),
        Kernel("truediv", ["x", "x"], ["y"], on_error="handler"),
        EventRecord("go"),
        Return("y"),
        LabelSet("handler", catches="error"),
        Return("error"),
    ]
    program = ab.Program([main, [EventRecord("ready"), EventWait("go")]], inputs=["x"])
    with trio.fail_after(PATIENCE):
        assert isinstance(await program(0), ZeroDivisionError)
        assert await program(2) == 1


async def test_a_deadlock_says_who_waits_for_what():
    main = [StreamActive(1), EventWait("a"), EventRecord("b")]
    side = [LabelSet("again"), EventWait("b"), EventRecord("a"), LabelGoto("again")]
    program = ab.Program([main, side])
    assert not ab.verify(program)
    expected = "stream 0, task 1 waits for event 'a'; stream 1, task 1 waits for event 'b'"
    with trio.fail_after(PATIENCE), pytest.raises(ab.DeadlockError, match=expected):
        await program()
