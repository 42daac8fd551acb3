"""A branch frees what only its other arm would have read, before it starts its own work."""

import numpy as np
import rich
import trio

import anabranch as ab

SIZE = 2_000_000


@ab.jit
def summarise(x, exact):
    ranked = np.sort(x)
    if exact:
        return ranked[len(x) // 2]
    # `ranked` is still in scope here, so plain Python would keep it.
    running = np.cumsum(x)
    return running[-1] / len(x)


async def main():
    x = np.random.default_rng(0).random(SIZE)
    with ab.trace() as trace:
        mean = await summarise.options(processors=["numpy"])(x, False)
    np.testing.assert_allclose(mean, x.mean())

    memory = trace.runs[0].memory
    assert (memory.allocated, memory.peak) == (2 * x.nbytes, x.nbytes)
    rich.print(trace.memory(), "", trace.listing())


if __name__ == "__main__":
    trio.run(main)
