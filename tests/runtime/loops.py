"""Lets one test body run under trio and under asyncio, with each library's own cancelling."""

import asyncio
import contextlib
import functools
import inspect
import threading
import time

import pytest
import trio

HANG = 30


class Scope:
    """`cancel` may be called from any thread, and returns once the loop has seen it."""

    caught = False

    def __init__(self, call_soon, cancel):
        self._call_soon, self._cancel, self._thread = call_soon, cancel, threading.get_ident()

    def cancel(self):
        if threading.get_ident() == self._thread:
            return self._cancel()
        seen = threading.Event()

        def after(turns):
            self._call_soon(after, turns - 1) if turns else seen.set()

        self._call_soon(self._cancel)
        self._call_soon(after, 3)
        assert seen.wait(HANG)


class Trio:
    name, sleep, Cancelled = "trio", staticmethod(trio.sleep), trio.Cancelled

    def run(self, main):
        async def guarded():
            with trio.fail_after(HANG):
                return await main()

        return trio.run(guarded)

    @contextlib.asynccontextmanager
    async def scope(self, seconds=HANG):
        with trio.move_on_after(seconds) as inner:
            scope = Scope(trio.lowlevel.current_trio_token().run_sync_soon, inner.cancel)
            yield scope
        scope.caught = inner.cancelled_caught

    async def gather(self, *functions):
        results = [None] * len(functions)

        async def call(index):
            results[index] = await functions[index]()

        async with trio.open_nursery() as nursery:
            for index in range(len(functions)):
                nursery.start_soon(call, index)
        return results


class Asyncio:
    name, sleep, Cancelled = "asyncio", staticmethod(asyncio.sleep), asyncio.CancelledError

    def run(self, main):
        return asyncio.run(asyncio.wait_for(main(), HANG))

    @contextlib.asynccontextmanager
    async def scope(self, seconds=HANG):
        soon = asyncio.get_running_loop().call_soon_threadsafe
        try:
            async with asyncio.timeout(seconds) as inner:
                scope = Scope(soon, lambda: inner.reschedule(0))
                yield scope
        except TimeoutError:
            scope.caught = True

    async def gather(self, *functions):
        return await asyncio.gather(*(function() for function in functions))


def on_both_loops(test):
    """Run `async def test(loop, ...)` on each library."""

    @pytest.mark.parametrize("loop", [Trio(), Asyncio()], ids=["trio", "asyncio"])
    def run(loop, **fixtures):
        loop.run(functools.partial(test, loop, **fixtures))

    run.__name__, run.__signature__ = test.__name__, inspect.signature(test)
    return run


def opaque(function):
    """Keeps a test's function from being inlined, and so from being stopped half way."""
    return functools.lru_cache(maxsize=0)(function)


async def until(loop, condition):
    while not condition():
        await loop.sleep(0.001)


def wait_until(condition):
    deadline = time.monotonic() + HANG
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)
