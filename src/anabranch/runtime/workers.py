"""The worker threads that bursts run on."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from anabranch.native.team import Team
from anabranch.runtime.buffers import BufferPool

if TYPE_CHECKING:
    from anabranch.runtime.cursor import Cursor

Job = tuple["Cursor", Callable[[], None]]
_HAND_OVER_EVERY = 0.0007


def usable_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Runtime:
    def __init__(
        self, workers: int | None = None, *, time_slice: float = 0.002, pool_bytes: int = 256 << 20
    ) -> None:
        self.workers = workers or usable_cpus()
        self.time_slice = time_slice
        self.pool = BufferPool(pool_bytes)
        self.team = Team(self.workers - 1)
        self._lock = threading.Lock()
        self._queue: deque[Job] = deque()
        self._idle: list[tuple[threading.Lock, list[Job]]] = []
        self._busy = 0

    def submit(self, cursor: "Cursor", wake: Callable[[], None]) -> None:
        """Run a burst on a worker, leave its outcome in `cursor.pause`, and call `wake`."""
        with self._lock:
            if self._busy >= self.workers:
                self._queue.append((cursor, wake))
                return
            self._busy += 1
            self.team.set_spare(self.workers - self._busy)
            if self._idle:
                signal, inbox = self._idle.pop()
                inbox.append((cursor, wake))
                signal.release()
                return
        threading.Thread(
            target=self._work, args=[[(cursor, wake)]], name="anabranch worker", daemon=True
        ).start()

    def should_yield(self, cursor: "Cursor") -> bool:
        return bool(self._queue) and time.perf_counter() - cursor.slice_began > self.time_slice

    def share_interpreter(self, cursor: "Cursor") -> None:
        """Hand the GIL over for real: a waiting event loop would otherwise wait 5 ms for it."""
        if self._busy and time.perf_counter() - cursor.handed_over > _HAND_OVER_EVERY:
            time.sleep(0)
            cursor.handed_over = time.perf_counter()

    def _work(self, inbox: list[Job]) -> None:
        signal = threading.Lock()
        signal.acquire()
        while True:
            cursor, wake = inbox.pop()
            cursor.pause = cursor.context.run(cursor.burst)
            with self._lock:
                if self._queue:
                    inbox.append(self._queue.popleft())
                    signal.release()
                else:
                    self._busy -= 1
                    self.team.set_spare(self.workers - max(self._busy, 1))
                    self._idle.append((signal, inbox))
            wake()
            del cursor, wake
            signal.acquire()


_default: list[Runtime] = []


def default_runtime() -> Runtime:
    if not _default:
        _default.append(Runtime())
    return _default[0]
