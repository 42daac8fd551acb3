"""Ways to look at compiled code, and kernels that show where and when they ran."""

import threading
import tracemalloc

import numpy as np

import anabranch as ab

#: Long enough for any machine; it only keeps a failing test from hanging.
PATIENCE = 10


def tasks_of(program, kind):
    return [
        task
        for function in program.code.functions
        for stream in function.streams
        for task in stream.tasks
        if isinstance(task, kind)
    ]


def ops_by_stream(program):
    return [
        [task.op for task in stream.tasks if isinstance(task, ab.tasks.Kernel)]
        for stream in program.code.functions[0].streams
    ]


def meeting_kernel(parties=2):
    """A pure kernel that returns only when so many calls of it are under way at once."""
    barrier = threading.Barrier(parties, timeout=PATIENCE)

    @ab.kernel(pure=True)
    def meet(x):
        barrier.wait()
        return x + 1

    return meet


def thread_noting_kernel(cost):
    threads = set()

    @ab.kernel(pure=True, cost=cost)
    def note(x):
        threads.add(threading.get_ident())
        return x + 1

    return note, threads


def peak_bytes(run):
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def bits(result):
    if isinstance(result, tuple | list):
        return [bits(item) for item in result]
    array = np.asarray(result)
    return array.dtype, array.shape, array.tobytes()
