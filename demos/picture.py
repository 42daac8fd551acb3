"""Draws docs/trace.svg, the picture in the README: `python -m demos.picture [FILE]`."""

import sys
from pathlib import Path

import anabranch as ab
from demos.parallel_streams import level, recording


def draw(path):
    # The first traced run compiles, which is not what the picture is about.
    for _ in range(3):
        with ab.trace() as trace:
            level.run_sync(recording(), 0.2)
    trace.summary().save(path, width=96)


if __name__ == "__main__":
    draw(sys.argv[1] if sys.argv[1:] else Path(__file__).parents[1] / "docs" / "trace.svg")
