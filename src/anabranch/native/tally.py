"""The memory in which traced native code counts, times and logs its segments."""

import enum
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

#: A span tells the trips of this many loops, outermost first.
MOST_TRIPS = 4


class Header(enum.IntEnum):
    """The first words of a tally. The counters of each segment follow them."""

    #: The address of the word that says when the clock was last read, by either processor.
    LAP = 0
    PER_TASK = 1
    SLOW = 2
    LOG = 3
    ROOM = 4
    USED = 5
    #: The segment that last read the clock.
    LATEST = 6
    SIZE = 7


class Counters(NamedTuple):
    passes: int
    #: How many of the passes were timed, and what those took.
    timed: int
    time: int
    #: Time that was read here, but went on the untimed passes of this segment and of others.
    set_aside: int


class Stretch(NamedTuple):
    """The tasks of a segment, where it jumped to if it did, and whether it had array work."""

    sites: tuple[int, ...]
    target: int | None
    array_work: bool
    #: Its kernel was Python's, called from native code.
    is_guest: bool = False


class Ledger:
    """Numbers the segments of one program. A tally has a fixed size, and runs outlast compiles."""

    def __init__(self, tasks: int, edges: int) -> None:
        self.stretches: list[Stretch] = []
        self._numbers: dict[Stretch, int] = {}
        self._room_for_long = 2 * tasks + 64
        self.capacity = self._room_for_long + 4 * (tasks + edges)
        self._lock = threading.Lock()

    def numbers(self, stretch: Stretch) -> list[int]:
        """One number or, once there are too many segments, one for each of its tasks."""
        with self._lock:
            parts = [stretch]
            if len(stretch.sites) > 1 and stretch not in self._numbers:
                self._room_for_long -= 1
                if self._room_for_long < 0:
                    parts = [Stretch((site,), None, False) for site in stretch.sites[:-1]]
                    parts.append(stretch._replace(sites=stretch.sites[-1:]))
            for part in parts:
                if part not in self._numbers:
                    self._numbers[part] = len(self.stretches)
                    self.stretches.append(part)
            return [self._numbers[part] for part in parts]


class Tally:
    """What one stream of one run did in native code. It may be read while it is written."""

    def __init__(
        self, ledger: Ledger, lap_address: int, per_task: int, slow: int, room: int
    ) -> None:
        self._stretches = ledger.stretches
        self._log = np.empty((room, 3 + MOST_TRIPS), np.int64)
        self.words = np.zeros(Header.SIZE + len(Counters._fields) * ledger.capacity, np.int64)
        log_address = self._log.__array_interface__["data"][0]
        self.words[: Header.SIZE] = (
            lap_address,
            min(per_task, 2**62),
            slow,
            log_address,
            room,
            0,
            -1,
        )

    @property
    def logged(self) -> int:
        return int(self.words[Header.USED])

    @property
    def latest(self) -> Stretch | None:
        number = self.words[Header.LATEST]
        return self._stretches[number] if number >= 0 else None

    def close(self, keep: int) -> None:
        """Log no more, and give back the memory of all but the first entries."""
        self.words[Header.ROOM] = self.words[Header.USED] = keep
        self._log = self._log[:keep].copy()

    def totals(self) -> Iterator[tuple[Stretch, Counters]]:
        """Each segment that ran."""
        rows = self.words[Header.SIZE :].reshape(-1, len(Counters._fields))
        for number in np.flatnonzero(rows[:, 0]):
            yield self._stretches[number], Counters(*rows[number].tolist())

    def entries(self) -> Iterator[tuple[Stretch, int, int, list[int]]]:
        """The log: segments with their beginnings, their ends and their trips."""
        for number, begin, end, *trips in self._log[: self.logged].tolist():
            yield self._stretches[number], begin, end, trips
