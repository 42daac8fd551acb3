"""Starts our threads."""

import ctypes
import os
import struct
import sys
import threading
from collections.abc import Callable

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
#: Longer than the slice that Linux gives a thread by default, on any number of cores.
_SLICE_NANOSECONDS = 4_000_000


def start_daemon(name: str, target: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=target, name=name, daemon=True)
    thread.start()
    return thread


def defer_to_wakers() -> None:
    """Let an event loop that wakes up have this thread's core at once, where all cores are busy.

    From Linux 6.12 a thread that asks for long slices is preempted by those with short ones, and
    keeps its share of the CPU. Older kernels ignore the request, and a refusal does no harm.
    """
    if sys.platform != "linux" or struct.calcsize("P") != 8:
        return
    number = _SCHED_SETATTR.get(os.uname().machine)
    if number and os.sched_getscheduler(0) == os.SCHED_OTHER:
        layout, nice = struct.Struct("IIQiIQQQ"), os.getpriority(os.PRIO_PROCESS, 0)
        attributes = layout.pack(layout.size, os.SCHED_OTHER, 0, nice, 0, _SLICE_NANOSECONDS, 0, 0)
        this_thread = no_flags = ctypes.c_long(0)
        ctypes.CDLL(None).syscall(ctypes.c_long(number), this_thread, attributes, no_flags)
