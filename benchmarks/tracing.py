"""What tracing costs: `python -m benchmarks.tracing`."""

import argparse
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import rich
import trio
from rich.table import Table

import anabranch as ab
from benchmarks.programs.workloads import WORKLOADS


async def seconds(function, arguments, traced):
    began = time.perf_counter()
    with ab.trace() if traced else nullcontext():
        await function(*arguments)
    return time.perf_counter() - began


async def costs(options):
    table = Table("workload", box=None)
    for title in ("off, ms", "on, ms", "on / off"):
        table.add_column(title, justify="right")
    for name in options.only:
        plain, make_inputs = WORKLOADS[name]
        function = ab.jit(plain).options(processors=options.processors)
        arguments = make_inputs(np.random.default_rng(0), options.scale)
        # Taken in turns, so that a change in the machine's speed falls on both.
        pairs = [
            [await seconds(function, arguments, traced) for traced in (False, True)]
            for _ in range(options.repeats + 2)
        ]
        off, on = np.median(pairs[2:], axis=0)
        table.add_row(name, f"{off * 1e3:.2f}", f"{on * 1e3:.2f}", f"{on / off:.2f}")
    rich.print(table)


def wander(trips):
    x = np.zeros(8)
    for trip in range(trips):
        x = x + 1 if trip % 3 else x * 0.5
    return x


def opening(trips, processors):
    with ab.trace() as trace:
        ab.jit(wander).options(processors=processors).run_sync(trips)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        trace.save(path)
        began = time.perf_counter()
        str(ab.load_trace(path))
        took = time.perf_counter() - began
        size = path.stat().st_size
    print(f"\n{trips:,} trips: a file of {size / 1e3:.0f} kB, read and drawn in {took:.2f} s")


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--processors", nargs="+", default=["native", "numpy"])
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--trips", type=int, default=1_000_000)
    options = parser.parse_args(words)
    trio.run(costs, options)
    opening(options.trips, options.processors)


if __name__ == "__main__":
    main()
