"""The order in which waiting work is served."""

import itertools
from collections import OrderedDict
from collections.abc import Iterator
from time import perf_counter
from typing import Generic, TypeVar

T = TypeVar("T")

#: Lower priorities get one turn once they have been passed over this often, and for this long.
_MOST_PASSES = 16
_LONGEST_PASSED = 0.04


class _Level(Generic[T]):
    """One priority. Short and long work take turns, so neither queues behind all of the other."""

    def __init__(self) -> None:
        self.lanes: tuple[OrderedDict[T, int], ...] = (OrderedDict(), OrderedDict())
        self.long_is_next = False

    def next(self) -> tuple[int, T]:
        lane = self.lanes[self.long_is_next] or self.lanes[not self.long_is_next]
        item, arrival = next(iter(lane.items()))
        return arrival, item


class FairQueue(Generic[T]):
    """Higher priorities first, but nothing starves. The caller does the locking."""

    def __init__(self) -> None:
        #: Everything that waits, oldest first, with its priority and lane.
        self.waiting: dict[T, tuple[int, bool]] = {}
        self._levels: dict[int, _Level[T]] = {}
        self._arrivals = itertools.count()
        self._passes = 0
        self._passed_since = 0.0

    def __iter__(self) -> Iterator[T]:
        return iter(self.waiting)

    def __len__(self) -> int:
        return len(self.waiting)

    def push(self, item: T, priority: int, long: bool = False) -> None:
        if priority not in self._levels:
            self._levels[priority] = _Level()
        self._levels[priority].lanes[long][item] = next(self._arrivals)
        self.waiting[item] = priority, long

    def pop(self) -> T:
        top = max(self._levels)
        if self._lower_is_due():
            _, item = min(level.next() for rank, level in self._levels.items() if rank != top)
        else:
            _, item = self._levels[top].next()
        priority, long = self.waiting[item]
        self._levels[priority].long_is_next = not long
        self.remove(item)
        return item

    def remove(self, item: T) -> bool:
        if item not in self.waiting:
            return False
        priority, long = self.waiting.pop(item)
        lanes = self._levels[priority].lanes
        del lanes[long][item]
        if not any(lanes):
            del self._levels[priority]
        if not self.waiting:
            self._passes = 0
        return True

    def _lower_is_due(self) -> bool:
        if len(self._levels) == 1:
            self._passes = 0
            return False
        if not self._passes:
            self._passed_since = perf_counter()
        self._passes += 1
        if self._passes <= _MOST_PASSES or perf_counter() - self._passed_since < _LONGEST_PASSED:
            return False
        self._passes = 0
        return True
