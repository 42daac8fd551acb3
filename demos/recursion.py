"""A function that calls itself as deep as the data asks: adaptive integration."""

import numpy as np
import rich
import trio

import anabranch as ab

NODES, WEIGHTS = np.polynomial.legendre.leggauss(5)


def estimate(low, high):
    x = (low + high) / 2 + (high - low) / 2 * NODES
    return (high - low) / 2 * (np.sqrt(x) @ WEIGHTS)


def integrate(low, high, tol):
    middle = (low + high) / 2
    halves = estimate(low, middle) + estimate(middle, high)
    if abs(halves - estimate(low, high)) < tol:
        return halves
    return integrate(low, middle, tol) + integrate(middle, high, tol)


async def main():
    with ab.trace() as trace:
        area = await ab.jit(integrate)(0.0, 1.0, 1e-12)
    np.testing.assert_allclose(area, 2 / 3)
    print(f"The area under the square root is {area:.12f}.\n")
    rich.print(trace.source())


if __name__ == "__main__":
    trio.run(main)
