"""Keeps Python work on our threads from holding up an event loop or a short run."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from time import perf_counter, process_time_ns, thread_time_ns
from typing import Any

_BREATHE_EVERY = 0.0005
_LONGEST_HOLD = 0.02
# Elsewhere, and in some sandboxes, they move only with the kernel's timer tick.
_CPU_CLOCKS_ARE_EXACT = sys.platform == "linux" and len({thread_time_ns() for _ in range(4)}) == 4


class _ThisThread(threading.local):
    #: On a worker, these stop it from counting while it compiles, or waits for other workers.
    step_aside: Callable[[], AbstractContextManager[None]] = nullcontext
    stand_by: Callable[[], AbstractContextManager[None]] = nullcontext
    #: The cursor whose burst this thread is in.
    cursor: Any = None
    #: When it last released the GIL, and the most CPU time that other threads had used by then.
    released = 0.0
    others_cpu = 0


this_thread = _ThisThread()
#: The runtimes whose workers are busy, and so may have an event loop waiting for them.
serving: set[object] = set()
_next_breath = 0.0


def _after_fork() -> None:
    serving.clear()
    vars(this_thread).clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def hand_over() -> bool:
    """Let a thread that wants the GIL have it now, not after the 5 ms switch interval.

    Says whether it was released, which is spared where no other thread can be waiting.
    """
    if not serving and threading.current_thread() is threading.main_thread():
        return False
    thread, now = this_thread, perf_counter()
    if _CPU_CLOCKS_ARE_EXACT:
        # A thread has to wake up in order to ask for the GIL, and that shows in its CPU time.
        before, everyone, after = thread_time_ns(), process_time_ns(), thread_time_ns()
        if everyone - after <= thread.others_cpu and now - thread.released < _LONGEST_HOLD:
            return False
        thread.others_cpu, thread.released = everyone - before, now
    # Only a real sleep will do: after a shorter release this thread wins the GIL straight back.
    time.sleep(1e-6)
    return True


def breathe() -> None:
    """Call this often in a long Python loop. It hands the GIL over about every 0.5 ms."""
    global _next_breath
    if perf_counter() > _next_breath:
        pause = _BREATHE_EVERY if hand_over() else _BREATHE_EVERY / 2
        _next_breath = perf_counter() + pause


@contextmanager
def compiling() -> Iterator[None]:
    """Let other runs have this worker's place meanwhile. It does nothing on other threads."""
    with this_thread.step_aside():
        yield
