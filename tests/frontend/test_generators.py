import numpy as np
import pytest
import trio

from tests.frontend.support import is_fully_inlined


async def collected(compiled, *arguments):
    async with compiled.iterate(*arguments) as values:
        return [value async for value in values]


async def test_yields_arrive_in_order_and_a_yield_gives_none(jit):
    def count(n):
        for i in range(n):
            received = yield i
            if received is None and i == 1:
                yield
                return

    assert await collected(jit(count), 5) == list(count(5))
    assert await collected(jit(count), 0) == []


async def test_a_yielded_array_is_a_snapshot(jit):
    def grow(x):
        for _ in range(3):
            x += 1
            yield x

    assert [x[0] for x in await collected(jit(grow), np.zeros(1))] == [1, 2, 3]


async def test_yield_from_delegates_and_gives_the_return_value(jit):
    def inner(n):
        yield from range(n)
        return n * 10

    def flatten(tree):
        for node in tree:
            if isinstance(node, list):
                yield from flatten(node)
            else:
                yield node

    def outer(others):
        yield (yield from inner(2))
        yield (yield from others[0](1))
        yield from flatten([5, [6, [7]]])

    def simple(n):
        yield from countdown(n)

    def countdown(n):
        while n:
            yield (n := n - 1)

    assert await collected(jit(outer), [inner]) == list(outer([inner]))
    assert is_fully_inlined(simple, 2)


async def test_leaving_the_block_runs_the_generators_cleanup(jit):
    def source(log):
        try:
            while True:
                yield 1
        finally:
            log.append("inner")

    def outer(log, sources):
        try:
            yield from sources[0](log)
        finally:
            log.append("outer")

    log = []
    async with jit(outer).iterate(log, [source]) as values:
        async for _ in values:
            break
    assert log == ["inner", "outer"]


async def test_an_async_generator_mixes_awaits_and_yields(jit):
    async def track(source, state):
        while (frame := await source.receive()) is not None:
            state = 0.5 * state + frame
            yield state

    sink, source = trio.open_memory_channel(3)
    for frame in (2.0, 4.0, None):
        sink.send_nowait(frame)
    assert await collected(jit(track), source, 0.0) == [2.0, 5.0]


async def test_a_stray_stop_iteration_is_a_runtime_error(jit):
    def drain(items):
        while True:
            yield next(items)

    with pytest.raises(RuntimeError, match="raised StopIteration"):
        await collected(jit(drain), iter([1]))


def test_a_generator_helper_is_an_ordinary_iterable(agree):
    def pairs(xs):
        for i in range(len(xs) - 1):
            yield xs[i], xs[i + 1]

    agree(lambda xs: ([b - a for a, b in pairs(xs)], list(pairs(xs))), ([1, 4, 9],))
