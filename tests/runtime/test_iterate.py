import asyncio
import threading
from collections import namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import trio

import anabranch as ab
from anabranch.runtime.snapshots import snapshot
from tests.runtime.loops import HANG, Asyncio, on_both_loops, opaque, until

every_lead = pytest.mark.parametrize("read_ahead", [0, 3, "latest"])


@ab.jit
def counts(x, log):
    try:
        while True:
            x += 1
            yield x
    finally:
        log.append("finally")


@ab.jit
def squares(n):
    for i in range(n):
        yield i * i


@pytest.mark.parametrize("read_ahead", [0, 1, 4])
@on_both_loops
async def test_a_slow_reader_gets_every_value_and_bounds_the_lead(loop, read_ahead, processors):
    x, log, kept = np.zeros(2), [], []
    generator = counts.options(read_ahead=read_ahead, processors=processors)
    async with generator.iterate(x, log) as values:
        async for value in values:
            kept.append(value)
            await until(loop, lambda: x[0] >= len(kept) + read_ahead)
            await loop.sleep(0.002)
            assert x[0] == len(kept) + read_ahead
            if len(kept) == 5:
                break
    assert [value[0] for value in kept] == [1, 2, 3, 4, 5]
    assert log == ["finally"]
    assert x[0] == 5 + read_ahead


@on_both_loops
async def test_latest_never_waits_for_the_reader_and_keeps_the_last_value(loop):
    with ab.Runtime(1) as runtime:
        async with squares.options(read_ahead="latest", runtime=runtime).iterate(100) as values:
            await until(loop, lambda: runtime.statistics().completed)
            assert [value async for value in values] == [99 * 99]


@pytest.mark.parametrize("read_ahead", [0, 2, 1000])
@on_both_loops
async def test_a_generator_is_read_to_its_end(loop, read_ahead):
    async with squares.options(read_ahead=read_ahead).iterate(200) as values:
        assert [value async for value in values] == [i * i for i in range(200)]
        assert [value async for value in values] == []


@every_lead
@on_both_loops
async def test_the_readers_deadline_keeps_the_last_iterate(loop, read_ahead, processors):
    @ab.jit
    def stalls(expire, log):
        try:
            yield 1
            expire()
            while True:
                pass
        finally:
            log.append("finally")

    last, log, read = None, [], threading.Event()
    expire = opaque(lambda: read.wait(HANG) and scope.cancel())
    generator = stalls.options(read_ahead=read_ahead, processors=processors)
    async with loop.scope() as scope, generator.iterate(expire, log) as values:
        async for last in values:
            read.set()
    assert (scope.caught, last, log) == (True, 1, ["finally"])


@pytest.mark.parametrize("read_ahead", [0, 8])
@on_both_loops
async def test_an_error_comes_after_the_values_before_it(loop, read_ahead):
    @ab.jit
    def divides(n):
        for i in range(n, -1, -1):
            yield 6 // i

    seen = []
    with pytest.raises(ZeroDivisionError):
        async with divides.options(read_ahead=read_ahead).iterate(3) as values:
            async for value in values:
                seen.append(value)
    assert seen == [2, 3, 6]


@every_lead
@on_both_loops
async def test_the_readers_own_error_stops_the_run_and_is_not_wrapped(loop, read_ahead):
    log = []
    with pytest.raises(KeyError):
        async with counts.options(read_ahead=read_ahead).iterate(np.zeros(1), log) as values:
            await anext(values)
            raise KeyError
    assert log == ["finally"]


@every_lead
@on_both_loops
async def test_an_error_in_a_finally_block_is_raised_on_leaving(loop, read_ahead):
    @ab.jit
    def untidy():
        try:
            while True:
                yield 1
        finally:
            raise OSError("no close")

    with pytest.raises(OSError, match="no close"):
        async with untidy.options(read_ahead=read_ahead).iterate() as values:
            await anext(values)


@every_lead
@on_both_loops
async def test_an_async_generator_awaits_on_the_readers_loop_even_to_clean_up(loop, read_ahead):
    threads, log = set(), []

    @opaque
    async def fetch(i):
        threads.add(threading.get_ident())
        await loop.sleep(HANG if i == 3 else 0.001)
        return i

    @ab.jit
    async def follows(fetch, log):
        try:
            for i in range(9):
                yield await fetch(i)
        finally:
            log.append(await fetch("closed"))

    async with follows.options(read_ahead=read_ahead).iterate(fetch, log) as values:
        async for value in values:
            if value == 2:
                break
    assert log == ["closed"]
    assert threads == {threading.get_ident()}


@every_lead
async def test_a_generator_that_refuses_to_stop_is_stopped(read_ahead):
    @ab.jit
    def stubborn():
        while True:
            try:
                yield 1
            except BaseException:
                pass

    with ab.Runtime(1) as runtime:
        try:
            async with stubborn.options(read_ahead=read_ahead, runtime=runtime).iterate() as values:
                await anext(values)
        except RuntimeError as error:
            assert "ignored GeneratorExit" in str(error)
        assert runtime.statistics().running == 0


async def test_in_step_nothing_runs_before_the_first_read():
    x, log = np.zeros(1), []
    async with counts.iterate(x, log):
        await trio.sleep(0.005)
    assert (x[0], log) == (0, [])


def test_each_value_may_be_read_by_another_asyncio_task():
    async def main():
        async with squares.iterate(3) as values:
            return [await asyncio.ensure_future(anext(values)) for _ in range(3)]

    assert asyncio.run(main()) == [0, 1, 4]


async def test_snapshots_are_taken_on_a_worker():
    threads = []

    class Watched(np.ndarray):
        def copy(self, order="C"):
            threads.append(threading.get_ident())
            return super().copy(order)

    async with counts.iterate(np.zeros(2).view(Watched), []) as values:
        await anext(values)
    assert threads and threading.get_ident() not in threads


def test_a_snapshot_reaches_arrays_inside_containers_and_keeps_their_types():
    @dataclass(frozen=True, slots=True)
    class State:
        x: np.ndarray

    Pair = namedtuple("Pair", "left right")
    x, other = np.asfortranarray(np.zeros((2, 3))), object()
    value = [Pair(x, other), {"state": State(x)}]
    value.append(value)
    copy = snapshot(value)
    x += 1
    assert not copy[0].left.any() and copy[0].left.flags.f_contiguous
    assert copy[1]["state"].x is copy[0].left
    assert copy[0].right is other and copy[2] is copy


async def test_the_wrong_way_to_run_something_says_what_to_write():
    @ab.jit
    def plain():
        return 1

    with pytest.raises(TypeError, match=r"squares is a generator.*\n.*squares\.iterate"):
        await squares(3)
    with pytest.raises(TypeError, match="squares is a generator"):
        squares.run_sync(3)
    with pytest.raises(TypeError, match=r"plain is not a generator.*\n.*await plain"):
        async with plain.iterate() as values:
            await anext(values)
    with pytest.raises(TypeError, match="async with"):
        async for _ in squares.iterate(3):
            pass


@on_both_loops
async def test_leaving_does_not_wait_for_a_place_that_the_generator_never_got(loop):
    release, log = threading.Event(), []

    async def leave():
        await until(loop, lambda: runtime.statistics().running)
        async with counts.options(read_ahead=2, runtime=runtime).iterate(np.zeros(1), log):
            await until(loop, lambda: runtime.statistics().waiting)
        release.set()

    with ab.Runtime(max_runs=1) as runtime:
        blocks = ab.jit(lambda wait: wait(HANG)).options(runtime=runtime)
        assert await loop.gather(lambda: blocks(release.wait), leave) == [True, None]
    assert log == []


def test_leaving_stops_a_run_that_another_task_is_reading():
    @ab.jit
    def never_yields(x):
        while x[0] >= 0:
            x += 1
        yield x

    async def main():
        x = np.zeros(1)
        async with never_yields.iterate(x) as values:
            reading = asyncio.ensure_future(anext(values, "ended"))
            await until(Asyncio, lambda: x[0])
        assert reading.result() == "ended"

    Asyncio().run(main)


def test_a_snapshot_reaches_into_namespaces_and_arrays_of_objects():
    x, ragged = np.zeros(2), np.empty(2, object)
    ragged[0], ragged[1] = x, SimpleNamespace(x=x)
    copy = snapshot(ragged)
    x += 1
    assert copy[0] is copy[1].x and not copy[0].any()
