"""The main job: await a solver under a deadline, check it against NumPy, and show its trace."""

import time

import numpy as np
import rich
import trio

import anabranch as ab


def blur(u):
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]


@ab.jit
def solve(heat, tol):
    """The steady temperature of a plate with cold edges, by conjugate gradients."""
    x = np.zeros_like(heat)
    r, p, ap = heat.copy(), heat.copy(), np.zeros_like(heat)
    rs = (r * r).sum()
    for steps in range(1, 10_000):
        ap[1:-1, 1:-1] = 4.05 * p[1:-1, 1:-1] - blur(p)
        alpha = rs / (p * ap).sum()
        x = x + alpha * p
        r = r - alpha * ap
        rs, before = (r * r).sum(), rs
        if np.sqrt(rs) < tol:
            return x, steps
        p = r + rs / before * p
    raise ArithmeticError("no convergence")


def plate(side=200):
    return np.pad(np.random.default_rng(0).random((side, side)), 1)


async def main():
    heat = plate()
    await solve(heat, 1e-9)  # the first call compiles

    began = time.perf_counter()
    with trio.fail_after(30):  # a deadline stops the work itself, not only the wait
        x, steps = await solve(heat, 1e-9)
    awaited = time.perf_counter() - began

    began = time.perf_counter()
    expected, _ = solve.__wrapped__(heat, 1e-9)
    plain = time.perf_counter() - began

    np.testing.assert_allclose(x, expected, atol=1e-7)
    print(f"Solved in {steps} steps, with NumPy's answer.")
    print(f"Awaited: {awaited * 1e3:.1f} ms. Plain NumPy: {plain * 1e3:.1f} ms.\n")

    with ab.trace() as trace:
        await solve(heat, 1e-9)
    rich.print(trace)


if __name__ == "__main__":
    trio.run(main)
