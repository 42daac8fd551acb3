"""Keeps Python work on our threads from holding up an event loop or a short run."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from time import perf_counter
from typing import Any

_BREATHE_EVERY = 0.0005


class _ThisThread(threading.local):
    #: On a worker, these stop it from counting while it compiles, or waits for other workers.
    step_aside: Callable[[], AbstractContextManager[None]] = nullcontext
    stand_by: Callable[[], AbstractContextManager[None]] = nullcontext
    #: The cursor whose burst this thread is in.
    cursor: Any = None


this_thread = _ThisThread()
#: The runtimes whose workers are busy, and so may have an event loop waiting for them.
serving: set[object] = set()
_next_breath = 0.0


def _after_fork() -> None:
    serving.clear()
    vars(this_thread).clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def loop_may_be_waiting() -> bool:
    """False in the one case where a hand-over is sure to be wasted: a plain script."""
    return bool(serving) or threading.current_thread() is not threading.main_thread()


def hand_over() -> None:
    """Let a thread that wants the GIL have it now, not after the 5 ms switch interval."""
    # Only a real sleep will do: after a shorter release this thread wins the GIL straight back.
    time.sleep(1e-6)


def breathe() -> None:
    """Call this often in a long Python loop. It hands the GIL over about every 0.5 ms."""
    global _next_breath
    if perf_counter() > _next_breath:
        if loop_may_be_waiting():
            hand_over()
        _next_breath = perf_counter() + _BREATHE_EVERY


@contextmanager
def compiling() -> Iterator[None]:
    """Let other runs have this worker's place meanwhile. It does nothing on other threads."""
    with this_thread.step_aside():
        yield
