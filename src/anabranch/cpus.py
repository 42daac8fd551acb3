"""How many CPUs this process may use."""

import functools
import os


def usable_cpus() -> int:
    """By the process's affinity and its container's quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min(count, _quota() or count)


@functools.cache
def _quota() -> int | None:
    try:
        with open("/sys/fs/cgroup/cpu.max") as limits:
            quota, period = map(int, limits.read().split())
    except (OSError, ValueError):
        return None
    return -(-quota // period)
