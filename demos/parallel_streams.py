"""Costly kernels that do not depend on each other get streams of their own."""

import numpy as np
import rich
import trio

import anabranch as ab


@ab.jit
def level(signal, tol):
    """Shift a signal until it is centred, by two estimates that do not need each other."""
    offset = np.inf
    while offset > tol:
        spectrum = np.fft.rfft(signal)
        mean = spectrum[:, 0].real / signal.shape[1]
        median = np.partition(signal[:, ::2], 1024, axis=1)[:, 1024]
        offset = np.abs(mean).max()
        if offset > 2:
            median = median * 0.75
        signal = signal - (mean + median)[:, None] / 2
    return signal


def recording():
    return 9 + np.random.default_rng(0).standard_normal((512, 4096))


async def main():
    signal = recording()
    with ab.trace() as trace:
        levelled = await level(signal, 0.2)
    np.testing.assert_allclose(levelled, level.__wrapped__(signal, 0.2))
    rich.print(trace.timeline(), "", trace.kernels())


if __name__ == "__main__":
    trio.run(main)
