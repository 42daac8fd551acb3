"""Many concurrent runs with random cancels and errors, and many functions compiled and dropped.

A wrong answer, a hang, or growth in memory or threads gives exit status 1.
"""

import argparse
import asyncio
import ctypes
import faulthandler
import gc
import linecache
import random
import sys
import threading
from collections import Counter
from functools import partial

import numpy as np
import psutil
import trio

import anabranch as ab

CLIENTS = 12
WORKERS = 2
ROUNDS = 10
#: Allocators keep some of what they are given back.
SLACK_BYTES = 16 << 20
SLACK_OBJECTS = 2000


def relax(x, trips, fails_at):
    for trip in range(trips):
        x = 0.5 * x + np.sqrt(np.abs(x) + 1.0)
        x[0] = 1 // (trip - fails_at)
    return x


def forks(x, trips, fails_at):
    large = np.tile(x, 4096)
    return np.sort(large)[-1] + np.cumsum(large)[-1] + relax(x, trips, fails_at)


def allocates(x, trips, fails_at):
    return relax(x, trips, -1) + np.zeros(1 if fails_at < 0 else 1 << 58).sum()


def guarded(x, trips, fails_at):
    with np.errstate(over="ignore"):
        return relax(x, trips, fails_at)


async def awaits(x, trips, fails_at, sleep):
    x = relax(x, trips, -1)
    await sleep(0)
    return relax(x, trips, fails_at)


def yields(x, trips, fails_at):
    for _ in range(3):
        x = relax(x, trips, fails_at)
        yield x


async def last_value(generator, *arguments):
    async with generator.iterate(*arguments) as values:
        return [value async for value in values][-1]


def expected(function, arguments):
    """NumPy's answer, or the type of its error."""
    try:
        if function is awaits:
            return relax(relax(*arguments[:2], -1), *arguments[1:3])
        return [*function(*arguments)][-1] if function is yields else function(*arguments)
    except (ZeroDivisionError, MemoryError) as error:
        return type(error)


class Soak:
    def __init__(self, seed, runtime):
        self.random = random.Random(seed)
        self.runtime = runtime
        self.functions = [ab.jit(f) for f in (relax, forks, allocates, guarded, awaits, yields)]
        self.outcomes = Counter()

    async def client(self, runs, sleep, deadline):
        for _ in range(runs):
            await self.one_run(sleep, deadline)

    async def one_run(self, sleep, deadline):
        pick, chance = self.random.choice, self.random.random
        function = pick(self.functions).options(
            runtime=self.runtime,
            processors=pick([["native", "numpy"], ["numpy"]]),
            priority=pick([0, 0, 1]),
            read_ahead=pick([0, 2, "latest"]),
        )
        plain, endless, trips = function.__wrapped__, chance() < 0.1, pick([1, 5, 30])
        fails_at = self.random.randrange(trips) if chance() < 0.2 and not endless else -1
        arguments = [np.full(16, chance()), 10**15 if endless else trips, fails_at]
        arguments += [sleep] * (plain is awaits)
        seconds = 0.004 * chance() if endless or chance() < 0.2 else 3600
        call = partial(last_value, function) if plain is yields else function
        try:
            answer = await deadline(seconds, partial(call, *arguments))
        except (ZeroDivisionError, MemoryError) as error:
            answer = type(error)
        if answer is None:
            self.outcomes["cancelled"] += 1
        elif isinstance(right := None if endless else expected(plain, arguments), type):
            self.outcomes["failed as NumPy does" if answer is right else "WRONG"] += 1
        else:
            same = isinstance(answer, np.ndarray) and not endless and np.allclose(answer, right)
            self.outcomes["right" if same else "WRONG"] += 1

    async def on_trio(self, runs):
        async def deadline(seconds, function):
            with trio.move_on_after(seconds):
                return await function()

        async with trio.open_nursery() as nursery:
            for _ in range(CLIENTS):
                nursery.start_soon(self.client, runs, trio.sleep, deadline)

    async def on_asyncio(self, runs):
        async def deadline(seconds, function):
            try:
                async with asyncio.timeout(seconds):
                    return await function()
            except TimeoutError:
                return None

        await asyncio.gather(*(self.client(runs, asyncio.sleep, deadline) for _ in range(CLIENTS)))


def footprint():
    gc.collect()
    if sys.platform == "linux":
        # glibc keeps what a compile has freed, in the arena of whichever thread it ran on.
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    return psutil.Process().memory_info().rss, len(gc.get_objects()), threading.active_count()


def growth(name, footprints):
    """Faults, from how the last round compares with the highest of the first half."""
    before = np.max(footprints[: len(footprints) // 2], axis=0)
    memory, objects, threads = footprints[-1] - before
    print(f"{name}: {memory / 2**20:+.1f} MB, {objects:+} objects, {threads:+} threads")
    limits = {"memory": memory > SLACK_BYTES, "objects": objects > SLACK_OBJECTS}
    return [f"{name}: {what} grew" for what, over in limits.items() if over] + (
        [f"{name}: threads grew"] if threads > WORKERS + 1 else []
    )


def soak_runs(runs, seed):
    each, footprints = -(-runs // (2 * ROUNDS * CLIENTS)), []
    with ab.Runtime(WORKERS, max_runs=CLIENTS - 2) as runtime:
        soak = Soak(seed, runtime)
        for _ in range(ROUNDS):
            trio.run(soak.on_trio, each)
            asyncio.run(soak.on_asyncio(each))
            footprints.append(footprint())
        left = runtime.statistics()
    print(f"{soak.outcomes.total()} runs: {dict(soak.outcomes)}")
    faults = ["wrong answers"] if soak.outcomes["WRONG"] else []
    faults += [f"work was left: {left}"] if left.running or left.waiting or left.queued else []
    return faults + growth("runs", footprints)


def soak_compiles(count, seed):
    faults, footprints, x = [], [], np.ones(16)
    for number in range(count):
        name, names = f"<soak {number}>", {"np": np}
        source = f"def fresh(x):\n    for _ in range(9):\n        x = x * 0.{seed}{number}1 + 1\n"
        source += "    return x\n"
        linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
        exec(compile(source, name, "exec"), names)
        if not np.allclose(ab.jit(names["fresh"]).run_sync(x), names["fresh"](x)):
            faults.append(f"function {number} is wrong")
        del linecache.cache[name]
        if (number + 1) % max(count // ROUNDS, 1) == 0:
            footprints.append(footprint())
    return faults + growth(f"{count} functions", footprints)


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--functions", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if options.runs < 1 or options.functions < 2:
        parser.error("--runs must be at least 1, and --functions at least 2")
    faulthandler.dump_traceback_later(120 + options.runs / 50 + options.functions, exit=True)
    faults = soak_runs(options.runs, options.seed) + soak_compiles(options.functions, options.seed)
    faulthandler.cancel_dump_traceback_later()
    sys.exit("\n".join(faults) or 0)


if __name__ == "__main__":
    main()
