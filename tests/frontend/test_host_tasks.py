import abc
import asyncio
import contextlib
import functools
import threading

import numpy as np
import pytest
import trio

import anabranch as ab
from tests.frontend.support import is_fully_inlined


async def test_awaits_run_on_the_callers_task_in_order_and_only_when_reached(jit):
    log = []

    class Probe:
        def __await__(self):
            log.append(trio.lowlevel.current_task())
            return trio.lowlevel.checkpoint().__await__()

    async def odd_trips(probe):
        for i in range(4):
            log.append(i)
            if i % 2:
                await probe

    await jit(odd_trips)(Probe())
    task = trio.lowlevel.current_task()
    assert log == [0, 1, task, 2, 3, task]


async def test_channels_with_async_for_and_async_with(jit):
    async def relay(source, sink):
        async with source, sink:
            async for x in source:
                if x.sum() > 4:
                    break
                await sink.send(x * 2)
            else:
                return "drained"
        return "stopped"

    for count, ending in ((2, "drained"), (5, "stopped")):
        (feed, source), (sink, results) = (trio.open_memory_channel(9) for _ in range(2))
        with feed:
            for i in range(count):
                feed.send_nowait(np.full(2, i))
        assert await jit(relay)(source, sink) == ending
        assert [x[0] async for x in results] == [0, 2, 4][:count]


async def test_jit_functions_and_async_helpers_that_loop_are_inlined(jit):
    @ab.jit
    def square(x):
        return x * x

    async def plus_one(x):
        return await square(x) + sum(i for i in range(2))

    async def outer(x):
        return [await plus_one(v) for v in x]

    assert await jit(outer)([1, 2]) == [2, 5]
    assert is_fully_inlined(outer, [])


async def test_other_async_helpers_run_whole_on_the_event_loop(jit):
    async def fetch(threads):
        while len(threads) < 2:
            threads.append(threading.get_ident())
            await trio.lowlevel.checkpoint()
        return threads

    async def outer():
        return await fetch([])

    assert await jit(outer)() == [threading.get_ident()] * 2


async def test_async_comprehensions_and_recursion(jit):
    async def numbers(n):
        for i in range(n):
            await trio.lowlevel.checkpoint()
            yield i

    async def gather(n):
        async def depth(n):
            await trio.lowlevel.checkpoint()
            return 0 if n == 0 else 1 + await depth(n - 1)

        lazy = (i * 2 async for i in numbers(n))
        return {i: await depth(i) async for i in numbers(n)}, [i async for i in lazy]

    assert await jit(gather)(3) == await gather(3)


async def test_synchronous_trio_calls_run_on_the_loop(jit):
    class Notifier:
        def __init__(self):
            self.event = trio.Event()

        def notify(self):
            self.event.set()

    async def child(log, event):
        await event.wait()
        log.append("child")

    async def parent(log, notifiers, sink):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(child, log, notifiers[0].event)
            sink.send_nowait(trio.current_time() > 0)
            await trio.sleep(0.001)
            notifiers[0].notify()
        return threading.get_ident()

    log, (sink, source) = [], trio.open_memory_channel(1)
    worker = await jit(parent)(log, [Notifier()], sink)
    assert log == ["child"] and source.receive_nowait()
    assert worker != threading.get_ident()


async def test_a_cancel_scope_inside_the_function_stops_its_own_loop(jit):
    @contextlib.contextmanager
    def briefly():
        with trio.move_on_after(0.01) as scope:
            yield scope

    async def bounded(x):
        with trio.move_on_after(60) as scope:
            scope.deadline = trio.current_time() + 0.01
            while True:
                x = x + 1
        with briefly() as second:
            await trio.sleep_forever()
        return scope.cancelled_caught, second.cancelled_caught

    with trio.fail_after(30):
        assert await jit(bounded)(0) == (True, True)


async def test_an_error_from_an_await_can_be_caught(jit):
    async def receive(source):
        try:
            return await source.receive()
        except trio.EndOfChannel:
            await trio.lowlevel.checkpoint()
            return "closed"

    sink, source = trio.open_memory_channel(0)
    sink.close()
    assert await jit(receive)(source) == "closed"


def test_asyncio_objects_are_used_on_their_own_loop(jit):
    async def main(queue):
        loop = asyncio.get_running_loop()
        task = asyncio.create_task(queue.get())
        await asyncio.sleep(0)
        queue.put_nowait(loop.time() > 0)
        try:
            async with asyncio.timeout(0.01):
                await asyncio.Event().wait()
        except TimeoutError:
            return await task

    async def run():
        return await asyncio.wait_for(jit(main)(asyncio.Queue()), 30)

    assert asyncio.run(run(), debug=True) is True


def spin(x):
    while True:
        x = x + 1


class Spinner:
    def update(self, x):
        spin(x)


class Stuck:
    def __init__(self, x):
        spin(x)


class Calling:
    def __call__(self, x):
        spin(x)


class Abstract(Stuck, abc.ABC):
    pass


def wrapped(function):
    return lambda x: function(x)


spin_from = functools.partial(spin)
callables = {"instance": Calling(), "plain": wrapped(abs), "looping": wrapped(spin)}


def found_in_a_handler(x):
    try:
        return x[0]
    except TypeError:
        return [spin][x](x)


def endless():
    while True:
        yield 1


def in_a_handler(x):
    try:
        return x[0]
    except TypeError:
        return spin(x)


def stored_generator(x):
    squares = (i * i for i in range(10**15))
    return sum(squares)


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: spin(x),
        lambda x: sum(i % 2 for i in range(10**15)),
        lambda x: [i for i in range(10**15) if i < 0],
        lambda x: max(endless()),
        lambda x: [spin][x](x),
        lambda x: Spinner().update(x),
        lambda x: spin(**{"x": x}),
        lambda x: Stuck(x),
        lambda x: fibonacci(200),
        lambda x: [spin][x](*[x]),
        lambda x: spin_from(x),
        lambda x: functools.partial(spin, x=x)(),
        lambda x: Calling()(x),
        lambda x: functools.partial(Calling())(x),
        lambda x: callables["plain"](x) + callables["looping"](x),
        lambda x: Stuck(*[x]),
        lambda x: Abstract(x),
        lambda x: [Stuck][x](x),
        lambda x: [Calling()][x](*[x]),
        lambda x: sorted([x], key=spin),
        lambda x: [x].sort(key=lambda y: spin(y)),
        lambda x: max(x, x, key=spin),
        lambda x: list(map(spin, [x])),
        lambda x: functools.reduce(lambda a, b: spin(a), [x, x]),
        in_a_handler,
        found_in_a_handler,
        stored_generator,
    ],
)
async def test_a_loop_stays_cancellable_wherever_it_is(function):
    compiled = ab.jit(function)
    await compiled.prepare(0)
    with trio.move_on_after(0.03) as scope:
        await compiled(0)
    assert scope.cancelled_caught


@pytest.mark.parametrize("at", ["enter", "body", "exit"])
async def test_a_cancel_during_a_call_skips_no_cleanup(jit, at):
    log = []

    def step(name):
        if name == at:
            trio.from_thread.run_sync(scope.cancel, trio_token=token)
            threading.Event().wait(0.02)
        log.append(name)

    class Manager:
        def __enter__(self):
            step("enter")

        def __exit__(self, *error):
            step("exit")

    def work(steps):
        try:
            with Manager():
                steps[0]("body")
        finally:
            steps[0]("finally")
        spin(0)

    token = trio.lowlevel.current_trio_token()
    with trio.CancelScope() as scope:
        await jit(work)([step])
    assert scope.cancelled_caught
    assert [name for name in log if name != "body"] == ["enter", "exit", "finally"]
