"""What the streams of one frame share: activations, events, and the first error."""

import threading
from collections import Counter
from collections.abc import Callable
from contextvars import Context
from typing import TYPE_CHECKING

from anabranch.errors import DeadlockError
from anabranch.runtime.pause import Pause

if TYPE_CHECKING:
    from anabranch.runtime.cursor import Cursor


class _Halted(BaseException):
    """Ends the wait of a side stream whose event will never come."""


class Streams:
    """A side stream gets its trio task when it is first activated, and keeps it for the frame.

    A cursor that cannot go on says what it needs, ends its burst and parks; `_wake` lets each
    parked one go on as soon as its need is met.
    """

    def __init__(self, main: "Cursor") -> None:
        self._main = main
        self._frame = main.frame
        self._lock = threading.RLock()
        self._events: Counter[str] = Counter()
        #: For each side stream that is awake, its activations, the one under way included.
        self._activations: dict[int, int] = {}
        self._cursors: dict[int, Cursor] = {0: main}
        #: The context of each stream's latest activation, where that has yet to begin.
        self._contexts: dict[int, Context] = {}
        self._needs: dict[int, Callable[[], object]] = {}
        self._parked: dict[int, Callable[[], None]] = {}
        self._awaited: dict[int, str] = {}
        self._error: BaseException | None = None
        self._halting = False
        self._closed = False

    def start_heads(self) -> None:
        for number, stream in enumerate(self._frame.function.bound.record.streams):
            if number and stream.head:
                self.activate(number, self._main)

    def activate(self, number: int, by: "Cursor") -> None:
        with self._lock:
            if self._halting:
                return
            self._activations[number] = self._activations.get(number, 0) + 1
            if number not in self._cursors:
                self._cursors[number] = self._main.run.spawn(self._frame, number)
            # The activating stream may be inside an `np.errstate` that it was not in before.
            if self._activations[number] == 1:
                self._cursors[number].context = by.context.copy()
            else:
                self._contexts[number] = by.context.copy()
            self._wake()

    def record(self, event: str) -> None:
        with self._lock:
            self._events[event] += 1
            self._wake()

    def take(self, event: str, cursor: "Cursor") -> bool:
        with self._lock:
            self._awaited.pop(cursor.number, None)
            self._raise_in_main(cursor)
            if self._halting:
                raise _Halted
            if self._events[event]:
                self._events[event] -= 1
                return True
            self._awaited[cursor.number] = event
            if cursor.number:
                self._needs[cursor.number] = lambda: self._events[event] or self._halting
            else:
                self._needs[0] = lambda: self._events[event] or self._error is not None
            self._check_deadlock()
            return False

    def finish(self, cursor: "Cursor") -> Pause | None:
        """A side stream has reached its end: run it again, or put it to sleep."""
        with self._lock:
            cursor.position = 0
            self._activations[cursor.number] -= 1
            if not self._activations[cursor.number] or self._halting:
                self.retire(cursor, None)
                return Pause.DONE
            if cursor.number not in self._contexts:
                return None
            # A context is entered only as a burst begins.
            cursor.context = self._contexts.pop(cursor.number)
            return Pause.YIELDED

    def retire(self, cursor: "Cursor", error: BaseException | None) -> None:
        """Put a side stream to sleep, whatever it was doing."""
        with self._lock:
            number = cursor.number
            self._activations.pop(number, None)
            self._awaited.pop(number, None)
            self._contexts.pop(number, None)
            cursor.position, cursor.stopping = 0, False
            self._needs[number] = lambda: number in self._activations
            if error is not None:
                self._fail(error)
            self._check_deadlock()
            self._wake()

    def drained(self, cursor: "Cursor") -> bool:
        """Whether stream 0 may return."""
        with self._lock:
            self._raise_in_main(cursor)
            self._needs[0] = lambda: not self._activations or self._error is not None
            if self._activations:
                self._awaited[0] = ""
                self._check_deadlock()
            return not self._activations

    def halt(self) -> bool:
        """Stop the side streams. Says whether they have all stopped, and then starts afresh."""
        with self._lock:
            self._awaited.pop(0, None)
            self._halting = bool(self._activations)
            self._needs[0] = lambda: not self._activations
            for number in self._activations:
                self._cursors[number].stop()
            self.take_error()
            if not self._halting:
                self._events.clear()
            self._wake()
            return not self._halting

    def close(self) -> None:
        with self._lock:
            was_closed, self._closed = self._closed, True
            self._wake()
            if not (was_closed or self._activations):
                # These make cycles, which would keep the run's result alive until a collection.
                del self._main, self._frame
                self._cursors.clear()
                self._needs.clear()

    @property
    def closed(self) -> bool:
        # A new stream asks this first. The lock holds it back until its activation is complete.
        with self._lock:
            return self._closed

    def take_error(self) -> BaseException | None:
        with self._lock:
            error, self._error = self._error, None
            if error is not None:
                pending = self._main.interrupts
                pending[:] = [other for other in pending if other is not error]
            return error

    def park(self, cursor: "Cursor", wake: Callable[[], None]) -> None:
        with self._lock:
            self._parked[cursor.number] = wake
            self._wake()

    def interrupt(self, cursor: "Cursor") -> None:
        """A cancel ends a wait for an event, but not the wait for the other streams to stop."""
        with self._lock:
            if not self._halting and (wake := self._parked.pop(cursor.number, None)):
                wake()

    def _wake(self) -> None:
        for number in [n for n in self._parked if self._closed or self._needs[n]()]:
            self._parked.pop(number)()

    def _raise_in_main(self, cursor: "Cursor") -> None:
        if cursor.number == 0 and self._error is not None:
            raise self.take_error()  # type: ignore[misc]

    def _fail(self, error: BaseException) -> None:
        if self._error is None and not self._halting:
            self._error = error
            # A compiled fork is soon joined. Any other stream 0 may never wait, so break in on it;
            # not by `stop`, which could not be told from a cancel that comes at the same time.
            if not self._frame.function.bound.retries:
                self._main.interrupts.append(error)
                self._main.tank.clear()

    def _check_deadlock(self) -> None:
        live = [0, *self._activations]
        if self._activations or self._awaited.get(0):
            events = [self._awaited.get(number) for number in live]
            if all(event is not None and not self._events[event] for event in events):
                self._fail(DeadlockError(self._describe_waits()))
                self._wake()

    def _describe_waits(self) -> str:
        waits = [
            f"stream {number}, task {self._cursors[number].position} waits for "
            + (f"event {event!r}" if event else "the other streams to end")
            for number, event in sorted(self._awaited.items())
        ]
        return (
            f"deadlock: {'; '.join(waits)}.\n"
            "  Record each of these events, in a stream that runs, before it is waited for."
        )
