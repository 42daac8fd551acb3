"""What the streams of one frame share: activations, events, and the first error."""

import threading
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from anabranch.errors import DeadlockError
from anabranch.runtime.pause import Pause

if TYPE_CHECKING:
    from anabranch.runtime.cursor import Cursor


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
            if self._activations[number] == 1:
                # The activating stream may be inside an `np.errstate` that it was not in before.
                self._cursors[number].context = by.context.copy()
            self._wake()

    def record(self, event: str) -> None:
        with self._lock:
            self._events[event] += 1
            self._wake()

    def take(self, event: str, cursor: "Cursor") -> bool:
        with self._lock:
            self._awaited.pop(cursor.number, None)
            self._raise_in_main(cursor)
            if self._events[event]:
                self._events[event] -= 1
                return True
            self._awaited[cursor.number] = event
            self._needs[cursor.number] = lambda: self._events[event] or self._error or self._halting
            self._check_deadlock()
            return False

    def finish(self, cursor: "Cursor") -> Pause | None:
        """A side stream has reached its end: run it again, or put it to sleep."""
        with self._lock:
            cursor.position = 0
            self._activations[cursor.number] -= 1
            if self._activations[cursor.number] and not self._halting:
                return None
            self.retire(cursor, None)
            return Pause.DONE

    def retire(self, cursor: "Cursor", error: BaseException | None) -> None:
        """Put a side stream to sleep, whatever it was doing."""
        with self._lock:
            number = cursor.number
            self._activations.pop(number, None)
            self._awaited.pop(number, None)
            cursor.position, cursor.stopping = 0, False
            self._needs[number] = lambda: number in self._activations or self._closed
            if error is not None:
                self._fail(error)
            self._check_deadlock()
            self._wake()

    def drained(self, cursor: "Cursor") -> bool:
        """Whether stream 0 may return."""
        with self._lock:
            self._raise_in_main(cursor)
            self._needs[0] = lambda: not self._activations or self._error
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
            if not self._halting:
                self._events.clear()
                self._error = None
            self._wake()
            return not self._halting

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._wake()

    @property
    def closed(self) -> bool:
        return self._closed

    def take_error(self) -> BaseException | None:
        with self._lock:
            error, self._error = self._error, None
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
        for number in [n for n in self._parked if self._needs[n]()]:
            self._parked.pop(number)()

    def _raise_in_main(self, cursor: "Cursor") -> None:
        if cursor.number == 0 and (error := self.take_error()):
            cursor.stopping = False
            raise error

    def _fail(self, error: BaseException) -> None:
        if self._error is None and not self._halting:
            self._error = error
            self._main.stop()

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
