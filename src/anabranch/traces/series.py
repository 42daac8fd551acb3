"""Series over time that stay small however long a run is: they get coarser as they fill."""

import threading
import weakref
from collections import deque
from time import perf_counter_ns
from typing import Any

import numpy as np

from anabranch.traces.records import Memory, Slice, State

_MOST_POINTS = 1024
#: Following a smaller array would cost more than the kernel that made it.
SMALLEST_TRACKED = 50_000


class Activity:
    """What one stream was doing, with an exact total for each state."""

    def __init__(self) -> None:
        self.slices: list[Slice] = []
        self._grain = 0

    def add(self, state: State, begin: int, end: int) -> None:
        if end > begin:
            self._append(self.slices, Slice(begin, end, {state: end - begin}))
        if len(self.slices) > _MOST_POINTS:
            self._grain = 4 * (end - self.slices[0].begin) // _MOST_POINTS + 1
            coarse: list[Slice] = []
            for piece in self.slices:
                self._append(coarse, piece)
            self.slices = coarse

    def _append(self, slices: list[Slice], piece: Slice) -> None:
        if not slices or piece.end - slices[-1].begin > self._grain:
            slices.append(piece)
            return
        # A new slice, not an edit: the live view may be reading the old one.
        times = dict(slices[-1].times)
        for state, time in piece.times.items():
            times[state] = times.get(state, 0) + time
        slices[-1] = Slice(slices[-1].begin, piece.end, times)


class _Watch(weakref.ref[np.ndarray[Any, Any]]):
    __slots__ = ("key",)
    key: int


class MemoryMeter:
    """Follows the large arrays that one run makes, for as long as they really live."""

    def __init__(self, origin: int) -> None:
        self._origin = origin
        self._memory = Memory()
        self._held = 0
        self._grain = 0
        self._arrays: dict[int, tuple[int, _Watch]] = {}
        #: An array may die on any thread, in the middle of an update, so changes queue up.
        self._changes: deque[tuple[int, int | None, int]] = deque()
        self._lock = threading.Lock()

    def allocated(self, array: np.ndarray[Any, Any], site: int | None, since: int = 0) -> None:
        """Count an array, from when its kernel began, until it dies or is `released`."""
        if (key := id(array)) in self._arrays:
            return
        reference = _Watch(array, self._died)
        reference.key = key
        self._arrays[key] = array.nbytes, reference
        self._change(array.nbytes, site, since or perf_counter_ns())

    def released(self, key: int) -> None:
        if entry := self._arrays.pop(key, None):
            self._change(-entry[0], None, perf_counter_ns())

    def close(self) -> None:
        self._arrays.clear()

    def snapshot(self) -> Memory:
        now = self._memory
        return Memory(
            now.samples[:], now.allocations, now.frees, now.allocated, now.peak, now.peak_site
        )

    def _died(self, reference: _Watch) -> None:
        self.released(reference.key)

    def _change(self, size: int, site: int | None, time: int) -> None:
        self._changes.append((size, site, time))
        while self._changes and self._lock.acquire(blocking=False):
            try:
                while self._changes:
                    self._apply(*self._changes.popleft())
            finally:
                self._lock.release()

    def _apply(self, size: int, site: int | None, time: int) -> None:
        memory = self._memory
        now = max(time - self._origin, memory.samples[-1][0] if memory.samples else 0)
        self._held += size
        if size < 0:
            memory.frees += 1
        else:
            memory.allocations += 1
            memory.allocated += size
            if self._held > memory.peak:
                memory.peak, memory.peak_site = self._held, site
        self._append(memory.samples, (now, self._held, self._held))
        if len(memory.samples) > _MOST_POINTS:
            self._grain = 2 * (now - memory.samples[0][0]) // _MOST_POINTS + 1
            coarse: list[tuple[int, int, int]] = []
            for sample in memory.samples:
                self._append(coarse, sample)
            memory.samples = coarse

    def _append(self, samples: list[tuple[int, int, int]], sample: tuple[int, int, int]) -> None:
        if self._grain and samples and sample[0] // self._grain == samples[-1][0] // self._grain:
            samples[-1] = sample[0], max(samples[-1][1], sample[1]), sample[2]
        else:
            samples.append(sample)
