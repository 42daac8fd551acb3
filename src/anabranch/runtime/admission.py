"""The cap on concurrent runs."""

import contextvars
import threading

from anabranch.runtime.callers import Caller, Wake
from anabranch.runtime.queues import FairQueue

_admitted: contextvars.ContextVar[tuple["Admission", ...]] = contextvars.ContextVar(
    "anabranch_admitted", default=()
)


class _Ticket:
    wake: Wake
    admitted = False


class Admission:
    """A semaphore with priorities that trio tasks, asyncio tasks and threads can share."""

    def __init__(self, places: int) -> None:
        self._free = places
        self._closed = False
        self._lock = threading.Lock()
        self.queue: FairQueue[_Ticket] = FairQueue()

    def is_inside(self) -> bool:
        """Whether this code runs for a run that has a place, and would only wait for itself."""
        return self in _admitted.get()

    def mark_inside(self) -> contextvars.Token[tuple["Admission", ...]]:
        return _admitted.set((*_admitted.get(), self))

    async def enter(self, caller: Caller, priority: int) -> bool:
        """Wait for a place. A cancel or a close ends the wait, and the result is then False."""
        with self._lock:
            if self._free:
                self._free -= 1
                return True
        ticket = _Ticket()

        def join(wake: Wake) -> None:
            ticket.wake = wake
            with self._lock:
                self.queue.push(ticket, priority)
                self._admit()

        def withdraw() -> None:
            with self._lock:
                if self.queue.remove(ticket):
                    ticket.wake()

        await caller.wait(join, withdraw)
        return ticket.admitted

    def leave(self) -> None:
        with self._lock:
            self._free += 1
            self._admit()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._admit()

    def _admit(self) -> None:
        while self.queue and (self._free or self._closed):
            ticket = self.queue.pop()
            ticket.admitted = not self._closed
            self._free -= ticket.admitted
            ticket.wake()
