"""An `if` that depends on the data: only the arm that is taken runs."""

import numpy as np
import rich
import trio

import anabranch as ab


@ab.jit
def limit(gradients, most):
    total = np.zeros(gradients.shape[1])
    for gradient in gradients:
        norm = np.linalg.norm(gradient)
        if norm > most:
            total += gradient * (most / norm)
        else:
            total += gradient
    return total


async def main():
    gradients = np.random.default_rng(0).standard_normal((500, 64))
    with ab.trace() as trace:
        total = await limit(gradients, 8.5)
    np.testing.assert_allclose(total, limit.__wrapped__(gradients, 8.5))

    (branch,) = trace.branches()
    assert branch.taken["true"] == (np.linalg.norm(gradients, axis=1) > 8.5).sum()
    rich.print(trace.source(), "", trace.listing())


if __name__ == "__main__":
    trio.run(main)
