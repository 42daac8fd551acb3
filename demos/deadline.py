"""A deadline stops a loop that would never end, and the trace says how far it got."""

import numpy as np
import rich
import trio

import anabranch as ab


@ab.jit
def settle(x, rate):
    while np.abs(x - rate * x * (1 - x)).max() > 1e-12:
        x = rate * x * (1 - x)
    return x


async def main():
    x = np.linspace(0.1, 0.9, 1000)
    np.testing.assert_allclose(await settle(x, 2.5), 0.6)

    # At this rate the map is chaotic. `live` shows the loop turning, if this is a terminal.
    with ab.trace(live=True) as trace, trio.move_on_after(1) as deadline:
        await settle(x, 3.9)
    assert deadline.cancelled_caught
    assert trace.runs[0].outcome == "cancelled"
    rich.print(trace)


if __name__ == "__main__":
    trio.run(main)
