"""What running through anabranch costs beyond the kernels themselves.

Each figure is the best of several rounds, taken in turn with what it is compared to.
"""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
import zlib
from functools import partial
from time import perf_counter

import numpy as np
import trio
from rich.console import Console
from rich.table import Table

import anabranch as ab

X = np.ones(8)


def one_kernel(x):
    return x + x


def only_calls(generator, data, trips):
    total = 0
    for _ in range(trips):
        sample = generator.standard_normal(16)
        total += zlib.crc32(data) + len(np.unique(sample))
    return total


def eight_kernels(x, trips):
    for _ in range(trips):
        x = np.abs(np.sqrt(np.abs(x * x + x) - x) - x) + x
    return x


def endless(x):
    while True:
        yield x + x


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def timed(function, calls=1):
    async def measure():
        began = perf_counter()
        for _ in range(calls):
            function()
        return (perf_counter() - began) / calls

    return measure


def awaited(function, calls=1):
    async def measure():
        began = perf_counter()
        for _ in range(calls):
            await function()
        return (perf_counter() - began) / calls

    return measure


def iterated(generator, calls):
    async def measure():
        async with generator.iterate(X) as values:
            return await awaited(values.__anext__, calls)()

    return measure


async def best(rounds, *measures):
    """Seconds for each measure. The first round, which compiles, is never the best."""
    times = [[await measure() for measure in measures] for _ in range(rounds + 1)]
    return np.min(times, axis=0)


def ratio(name, ours, other, target, unit="µs"):
    scale = {"µs": 1e6, "ms": 1e3}[unit]
    return name, f"{ours * scale:.1f} {unit}", f"{other * scale:.1f} {unit}", ours / other, target


async def loop_rows(library, to_thread, target, rounds, calls):
    ours, thread, in_step, ahead = await best(
        rounds,
        awaited(partial(ab.jit(one_kernel), X), calls),
        awaited(partial(to_thread, one_kernel, X), calls),
        iterated(ab.jit(endless), calls),
        iterated(ab.jit(endless).options(read_ahead=8), calls),
    )
    return [
        ratio(f"{library}: an await / to_thread", ours, thread, target),
        ratio(f"{library}: a value in step / an await", in_step, ours, 1.0),
        ratio(f"{library}: a value, read_ahead=8 / an await", ahead, ours, 1.0),
    ]


async def python_rows(rounds, calls):
    arguments = np.random.default_rng(0), bytes(256), 10 * calls
    by_await, by_run_sync, plain = await best(
        rounds,
        awaited(partial(ab.jit(only_calls), *arguments)),
        timed(partial(ab.jit(only_calls).run_sync, *arguments)),
        timed(partial(only_calls, *arguments)),
    )
    on_numpy, trips = ab.jit(eight_kernels).options(processors=["numpy"]), 10 * calls
    tasks, kernels, run_sync, frames, python_frames = await best(
        rounds,
        awaited(partial(on_numpy, X, trips)),
        timed(partial(eight_kernels, X, trips)),
        timed(partial(ab.jit(one_kernel).run_sync, X), calls),
        timed(partial(ab.jit(fibonacci, processors=["numpy"]).run_sync, 18)),
        timed(partial(fibonacci, 18)),
    )
    per_task = (tasks - kernels) / (8 * trips)
    return [
        ratio("only opaque calls, awaited / Python", by_await, plain, 1.1, "ms"),
        ratio("only opaque calls, run_sync / Python", by_run_sync, plain, 1.1, "ms"),
        ("a NumPy task beyond its kernel / budget", f"{per_task * 1e6:.3f} µs", "0.15 µs",
         per_task / 0.15e-6, 1.0),
        ratio("run_sync of one kernel / budget", run_sync, 15e-6, 1.0),
        ratio("only recursion, NumPy processor / Python", frames, python_frames, None, "ms"),
    ]  # fmt: skip


def import_row(rounds):
    script = (
        "import time, numpy, trio; began = time.perf_counter(); import anabranch;"
        "print(time.perf_counter() - began)"
    )
    # An installed package has its bytecode, so the first round is allowed to write some.
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-X", f"pycache_prefix={cache}", "-c", script]
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
        times = [
            float(subprocess.check_output(command, env=environment)) for _ in range(rounds + 1)
        ]
    return ratio("import, after trio and NumPy / budget", min(times), 0.2, 1.0, "ms")


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overheads", description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--calls", type=int, default=500, help="in each round")
    options = parser.parse_args(arguments)
    sizes = options.rounds, options.calls
    rows = [
        *trio.run(python_rows, *sizes),
        *trio.run(loop_rows, "trio", trio.to_thread.run_sync, 0.8, *sizes),
        *asyncio.run(loop_rows("asyncio", asyncio.to_thread, 2.0, *sizes)),
        import_row(min(options.rounds, 3)),
    ]
    table = Table("Measure / against", "Ours", "Other", "Ratio", "Target", box=None)
    for *cells, value, target in rows:
        style = "red" if target and value > target else None
        table.add_row(*cells, f"{value:.2f}", f"{target or ''}", style=style)
    Console().print(table)


if __name__ == "__main__":
    main()
