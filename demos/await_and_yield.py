"""A graph that awaits its input on the event loop, and yields values while it runs."""

import numpy as np
import rich
import trio

import anabranch as ab


class Camera:
    def __init__(self, frames):
        self.frames = iter(frames)

    async def next(self):
        await trio.sleep(0.004)
        return next(self.frames, None)


@ab.jit
async def motion(camera, background):
    while (frame := await camera.next()) is not None:
        yield np.median(np.abs(frame - background))
        background = 0.9 * background + 0.1 * frame


async def main():
    frames = np.random.default_rng(0).random((6, 480, 640))
    with ab.trace() as trace:
        async with motion.iterate(Camera(frames), frames[0]) as values:
            seen = [value async for value in values]
    expected = [value async for value in motion.__wrapped__(Camera(frames), frames[0])]
    np.testing.assert_allclose(seen, expected)
    rich.print(trace)


if __name__ == "__main__":
    trio.run(main)
