"""Stop at the first NaN, and learn which line made it and on which trip."""

import numpy as np
import rich
import trio

import anabranch as ab


@ab.jit
def descend(x, step):
    for _ in range(100):
        slope = np.log(x) + 1
        x = x - step * slope
    return x


async def main():
    with np.errstate(invalid="ignore"), ab.trace(on_kernel=ab.stop_at_nan) as trace:
        try:
            await descend(np.array([0.5, 1.0, 2.0]), 1.5)
        except FloatingPointError as error:
            print(error, *error.__notes__, end="\n\n")
    assert "log" in trace.runs[0].error
    rich.print(trace)


if __name__ == "__main__":
    trio.run(main)
