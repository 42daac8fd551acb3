"""A `match` picks one of several experts for each row; the trace gives each one's share."""

import numpy as np
import rich
import trio

import anabranch as ab


@ab.jit
def route(rows, gate, weights):
    out = np.empty_like(rows)
    for i in range(len(rows)):
        match int(np.argmax(rows[i] @ gate)):
            case 0:
                out[i] = np.tanh(rows[i] @ weights)
            case 1:
                out[i] = np.maximum(rows[i], 0)
            case _:
                out[i] = rows[i]
    return out


async def main():
    rng = np.random.default_rng(0)
    arguments = [rng.standard_normal(shape) for shape in [(1000, 32), (32, 4), (32, 32)]]
    with ab.trace() as trace:
        out = await route(*arguments)
    np.testing.assert_allclose(out, route.__wrapped__(*arguments), atol=1e-12)
    rich.print(trace.source())


if __name__ == "__main__":
    trio.run(main)
