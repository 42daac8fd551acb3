"""Event-loop lag, and the time that a short run takes, beside busy runs and during compiles;
and how long a run goes on past its deadline.

Lag is how much later than asked a 2 ms sleep ends. The idle row shows the timer's own share.
"""

import argparse
import importlib.util
import itertools
import tempfile
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
import trio
from rich.console import Console
from rich.table import Table

import anabranch as ab

BUSY_RUNS = 8
NAP = 0.002
DEADLINE = 0.02


def relax(x, trips):
    for _ in range(trips):
        x = 0.5 * x + np.sqrt(np.abs(x) + 1.0)
    return x


async def busy(processors):
    endless = partial(ab.jit(relax).options(processors=processors), np.ones(64), 10**15)
    async with trio.open_nursery() as nursery:
        for _ in range(BUSY_RUNS):
            nursery.start_soon(endless)


async def numpy_in_a_thread():
    while True:
        await trio.to_thread.run_sync(relax, np.ones(64), 50_000)


async def compiles(numbers=itertools.count(np.random.default_rng().integers(2**40))):  # noqa: B008
    """One new function after another, each with constants that no cache has seen."""
    with tempfile.TemporaryDirectory() as folder:
        for number in numbers:
            lines = [f"        x = np.tanh(x * 0.{number + n}) + x.mean()\n" for n in range(20)]
            path = Path(folder, f"fresh{number}.py")
            head = "import numpy as np\ndef fresh(x):\n    for _ in range(3):\n"
            path.write_text(head + "".join(lines) + "    return x\n")
            spec = importlib.util.spec_from_file_location(path.stem, path)
            module = importlib.util.module_from_spec(spec)
            await trio.to_thread.run_sync(spec.loader.exec_module, module)
            await ab.jit(module.fresh)(np.ones(64))


async def beside(load, seconds):
    """Milliseconds of lag, and of a short run, while `load` goes on."""
    short = partial(ab.jit(relax), np.ones(64), 10)
    await short()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(load)
        await trio.sleep(min(seconds, 0.5))
        lags = await sample(partial(trio.sleep, NAP), seconds) - 1e3 * NAP
        runs = await sample(short, seconds / 2, pause=NAP)
        nursery.cancel_scope.cancel()
    return [*np.percentile(lags, [50, 99]), *np.percentile(runs, [50, 99, 100])]


async def sample(function, seconds, pause=0):
    times, end = [], perf_counter() + seconds
    while (began := perf_counter()) < end or not times:
        await function()
        times.append(perf_counter() - began)
        if pause:
            await trio.sleep(pause)
    return 1e3 * np.array(times)


async def scaling(seconds):
    """The throughput of two native runs at once over that of one."""
    run = partial(ab.jit(relax), np.ones(64))

    async def together(count, trips):
        began = perf_counter()
        async with trio.open_nursery() as nursery:
            for _ in range(count):
                nursery.start_soon(run, trips)
        return perf_counter() - began

    await run(10)
    trips = int(100_000 * seconds / 15 / await together(1, 100_000)) + 1
    one, two = np.min([[await together(n, trips) for n in (1, 2)] for _ in range(7)], axis=0)
    return 2 * one / two


async def overshoot(processors, size, seconds):
    """Milliseconds from a deadline until the await of an endless loop has ended."""
    run = partial(ab.jit(relax).options(processors=processors), np.ones(size))
    await run(10)

    async def cut_short():
        with trio.move_on_after(DEADLINE):
            await run(10**15)

    late = await sample(cut_short, seconds / 2) - 1e3 * DEADLINE
    return np.percentile(late, [50, 100])


LOADS = {
    "idle": trio.sleep_forever,
    f"{BUSY_RUNS} native runs": partial(busy, ["native", "numpy"]),
    f"{BUSY_RUNS} NumPy-processor runs": partial(busy, ["numpy"]),
    "compiles": compiles,
    "plain NumPy in one thread": numpy_in_a_thread,
}


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.load", description=__doc__)
    parser.add_argument("--seconds", type=float, default=4.0, help="of samples for each row")
    seconds = parser.parse_args(arguments).seconds
    columns = "Beside", "Lag p50", "Lag p99", "Run p50", "Run p99", "Run max"
    table = Table(*columns, box=None, caption="ms; the targets are 2 for lag p99 and 20 for a run")
    for name, load in LOADS.items():
        table.add_row(name, *(f"{value:.2f}" for value in trio.run(beside, load, seconds)))
    console = Console()
    console.print(table)
    table = Table("Past a deadline", "p50", "max", box=None, caption="ms; the target is 10")
    for processors, size in itertools.product((["native", "numpy"], ["numpy"]), (64, 10**6)):
        late = trio.run(overshoot, processors, size, seconds)
        table.add_row(f"{processors[0]}, {size:,} items", *(f"{value:.2f}" for value in late))
    console.print(table)
    console.print(f"Two native runs at once: {trio.run(scaling, seconds):.2f}x one (target 1.8x)")


if __name__ == "__main__":
    main()
