"""Programs that the trace tests share, and a way to name their lines."""

import inspect

import numpy as np

import anabranch as ab
from anabranch import tasks


def five_trips(x):
    for i in range(5):
        if i % 2:
            x = x * 2.0
        else:
            x = x + 1.0
    return x


def spin(trips):
    total = 0
    for i in range(trips):
        if i % 4 == 0:
            total += 1
    return total


def doubling(x, times):
    for _ in range(times):
        x = np.concatenate([x, x])
    return x.sum()


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(index for index, line in enumerate(lines) if text in line)


def traced(function, *arguments, processors=("native", "numpy"), **settings):
    runnable = function if isinstance(function, ab.Program) else ab.jit(function)
    with ab.trace(**settings) as trace:
        runnable.options(processors=processors).run_sync(*arguments)
    return trace


def fork(side_kernel, name="fork"):
    """Stream 0 starts stream 1, which runs a kernel of ours, and waits for it."""
    main = [
        tasks.StreamActive(1),
        tasks.Kernel("neg", ["x"], ["a"]),
        tasks.EventWait("ready"),
        tasks.Kernel("add", ["a", "b"], ["c"]),
        tasks.Return("c"),
    ]
    side = [tasks.Kernel("slow", ["x"], ["b"]), tasks.EventRecord("ready")]
    streams = [tasks.Stream(main), tasks.Stream(side)]
    return ab.Program(streams, ["x"], kernels={"slow": side_kernel}, name=name)
