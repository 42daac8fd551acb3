"""A stream program written by hand: labels, a switch, a second stream and an event."""

import numpy as np
import rich
import trio

import anabranch as ab
from anabranch.program.tasks import (
    EventRecord,
    EventWait,
    Kernel,
    LabelGoto,
    LabelSet,
    LabelSwitch,
    Return,
    Stream,
    StreamActive,
)

# while x.max() > limit: x = (np.sort(x) + np.sqrt(x)) / 4, with the sort on a stream of its own
MAIN = [
    LabelSet("test"),
    Kernel("np.max", ["x"], ["top"]),
    Kernel("gt", ["top", "limit"], ["more"]),
    LabelSwitch("more", ["end", "body"], truth=True),
    LabelSet("body"),
    StreamActive(1),
    Kernel("np.sqrt", ["x"], ["roots"]),
    EventWait("sorted"),
    Kernel("add", ["ranked", "roots"], ["both"]),
    Kernel("truediv", ["both", "four"], ["x"]),
    LabelGoto("test"),
    LabelSet("end"),
    Return("x"),
]
SIDE = [Kernel("np.sort", ["x"], ["ranked"]), EventRecord("sorted")]


async def main():
    program = ab.Program([Stream(MAIN), Stream(SIDE)], ["x", "limit"], constants={"four": 4})
    print(ab.verify(program), end="\n\n")

    expected = x = 1000 * np.random.default_rng(0).random(200_000)
    with ab.trace() as trace:
        result = await program(x, 5)
    while expected.max() > 5:
        expected = (np.sort(expected) + np.sqrt(expected)) / 4
    np.testing.assert_allclose(result, expected)
    rich.print(trace.timeline(), "", trace.listing())


if __name__ == "__main__":
    trio.run(main)
