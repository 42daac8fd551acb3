"""Large arrays that native code is done with, kept for its next allocation."""

import sys
import threading
import weakref
from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]


def _holders(arrays: list[Array]) -> int:
    return sys.getrefcount(arrays[-1])


# Measured, because reference counts read differently from one Python to the next.
_SOLE_HOLDER = _holders([np.empty(0)])
_SMALLEST_POOLED = 128 * 1024


def is_unshared(arrays: list[Array]) -> bool:
    """Whether only the list holds its last array."""
    return _holders(arrays) == _SOLE_HOLDER


class BufferPool:
    """Spares the page faults of a fresh allocation. The oldest arrays go when it is full."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.size = 0
        self.reused = 0
        self._arrays: list[Array] = []
        self._lock = threading.Lock()

    def take(self, dtype: np.dtype[Any], *shape: int) -> Array | None:
        """An uninitialised array, or None, so that NumPy's own kernel reports the failure."""
        if self._arrays:
            with self._lock:
                for index in reversed(range(len(self._arrays))):
                    if self._arrays[index].shape == shape and self._arrays[index].dtype == dtype:
                        self.size -= self._arrays[index].nbytes
                        self.reused += 1
                        return self._arrays.pop(index)
        try:
            array = np.empty(shape, dtype)
        except (MemoryError, ValueError):
            return None
        # Idle arrays make room for the new one, so the pool never raises a run's peak.
        if self._arrays and array.nbytes >= _SMALLEST_POOLED:
            self._shrink(self.size - array.nbytes)
        return array

    def give(self, arrays: list[Array]) -> None:
        """Empty the list, keeping the arrays that no view, container or kernel still holds."""
        while arrays:
            if (
                is_unshared(arrays)
                and arrays[-1].base is None
                and _SMALLEST_POOLED <= arrays[-1].nbytes <= self.capacity
                and not weakref.getweakrefcount(arrays[-1])
            ):
                with self._lock:
                    self.size += arrays[-1].nbytes
                    self._arrays.append(arrays[-1])
            arrays.pop()
        if self.size > self.capacity:
            self._shrink(self.capacity)

    def clear(self) -> None:
        self._shrink(0)

    def _shrink(self, size: int) -> None:
        with self._lock:
            while self._arrays and self.size > size:
                self.size -= self._arrays.pop(0).nbytes
