"""An array that grows on every trip, with no padding and no compile for each length."""

import numpy as np
import rich
import trio

import anabranch as ab


@ab.jit
def spread_out(points, gap):
    """Keep each point that is at least `gap` from all those kept so far."""
    kept = points[:1]
    for point in points[1:]:
        distances = ((kept - point) ** 2).sum(axis=1)
        if distances.min() >= gap**2:
            kept = np.concatenate([kept, point[None]])
    return kept


async def main():
    points = np.random.default_rng(0).random((2000, 32))
    with ab.trace() as trace:
        kept = await spread_out(points, 1.5)
    np.testing.assert_array_equal(kept, spread_out.__wrapped__(points, 1.5))
    print(f"Kept {len(kept)} of {len(points)} points.\n")
    rich.print(trace.source(), "", trace.memory())


if __name__ == "__main__":
    trio.run(main)
