"""What every kind of caller offers, and the one that has no event loop."""

import contextvars
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import trio

from anabranch import gil
from anabranch.runtime.threads import start_daemon

T = TypeVar("T")
Wake = Callable[[], None]
Work = Callable[[], Awaitable[None]]
#: The longest that an event loop's thread is blocked for a burst, in seconds.
_BRIEF = 0.0001
_SIGNAL_CHECK = 0.05


def ignore() -> None:
    """The `hurry` of a wait that a cancel cannot shorten."""


class _Relay:
    """A wake-up that may come before or after it is known whom it is for."""

    __slots__ = ("_second", "_wake", "done")

    def __init__(self) -> None:
        self.done = threading.Lock()
        self.done.acquire()
        self._second = iter((False, True))

    def wake(self) -> None:
        self._wake() if next(self._second) else self.done.release()

    def forward(self, wake: Wake) -> None:
        self._wake = wake
        if next(self._second):
            wake()


class Caller:
    """Waits for other threads on behalf of one run, and holds a cancel until they have stopped."""

    #: Bursts run on the calling thread.
    inline = False
    #: The cancel or Ctrl-C that came during a wait, for as long as it is in force.
    cancel: BaseException | None = None

    async def wait(self, start: Callable[[Wake], None], hurry: Wake) -> None:
        """Call `start(wake)`, and wait until some thread calls `wake`.

        A cancel is kept in `self.cancel`; it calls `hurry`, and the wait goes on.
        """
        raise NotImplementedError

    @trio.lowlevel.enable_ki_protection
    async def wait_briefly(self, start: Callable[[Wake], None], hurry: Wake) -> None:
        """`wait`, for what should take microseconds: being woken through the loop takes longer."""
        relay = _Relay()
        start(relay.wake)
        if relay.done.acquire(timeout=_BRIEF):
            await self._checkpoint(hurry)
        else:
            await self.wait(relay.forward, hurry)

    async def _checkpoint(self, hurry: Wake) -> None:
        """A wait that is over already."""
        raise NotImplementedError

    async def raise_if_cancelled(self, yields: bool = True) -> None:
        """Keep a caller that is already cancelled from starting anything.

        asyncio can only tell by letting other tasks run, which `yields` allows.
        """

    def take_cancel(self) -> BaseException | None:
        """The cancel, to be raised in the graph. Ctrl-C counts once; the others stay in force."""
        cancel = self.cancel
        if isinstance(cancel, KeyboardInterrupt) or self.inline:
            self.cancel = None
        return cancel

    def is_cancelled(self) -> bool:
        """Look again after a Host task, which may have left or shielded a cancel scope."""
        return self.cancel is not None

    def pass_on(self) -> None:
        """See that the task's next real await gets a cancel that the graph has not had."""
        if isinstance(self.cancel, KeyboardInterrupt):
            self.raise_cancel()

    def outlive(self) -> None:
        """See that a cancel is not lost although the await ends with an error."""
        self.pass_on()

    def raise_cancel(self) -> None:
        cancel, self.cancel = self.cancel, None
        if cancel is not None:
            try:
                raise cancel
            finally:
                del cancel

    def spawn(self, work: Work) -> "Helper":
        """Start a task on this caller's loop. It must not raise, and it must be joined."""
        raise NotImplementedError


class Helper:
    """A task of ours on the caller's loop, outside the caller's cancel scopes."""

    _ended = False
    _on_end: Wake | None = None

    def cancel(self) -> None:
        raise NotImplementedError

    def interrupt(self) -> None:
        """Cancel only the await that it is in."""
        self.cancel()

    def relent(self) -> None:
        """The await that was interrupted is over: let the next ones be."""

    def call_soon(self, function: Wake) -> None:
        """Call a function on the task's loop. Any thread may call this."""
        raise NotImplementedError

    async def join(self, caller: Caller, hurry: Wake | None = None) -> None:
        """Wait for the task to end. A cancel is passed on to it, and kept in `caller.cancel`."""
        if not self._ended:
            await caller.wait(partial(setattr, self, "_on_end"), hurry or self.cancel)

    def _end(self) -> None:
        self._ended = True
        if self._on_end:
            self._on_end()


class ThreadCaller(Caller):
    """Never suspends, so one `send` runs the stream's coroutine to its end."""

    inline = True

    async def wait(self, start: Callable[[Wake], None], hurry: Wake) -> None:
        done = threading.Event()
        # If this thread is a worker, what it waits for may need its place.
        with gil.this_thread.stand_by():
            start(done.set)
            while not done.is_set():
                try:
                    # A signal that comes just as the wait begins does not end it.
                    done.wait(_SIGNAL_CHECK)
                except BaseException as interrupt:
                    self.cancel = interrupt.with_traceback(None)
                    hurry()


async def in_thread(caller: Caller, function: Callable[[], T], hurry: Wake = ignore) -> T:
    """Call a function on a new thread. A cancel is raised once it has returned."""
    results: list[T] = []
    errors: list[BaseException] = []

    def call(wake: Wake) -> None:
        try:
            results.append(function())
        except BaseException as error:
            errors.append(error)
        wake()

    def start(wake: Wake) -> None:
        start_daemon("anabranch", partial(contextvars.copy_context().run, call, wake))

    await caller.wait(start, hurry)
    if errors:
        caller.outlive()
        raise errors.pop()
    caller.raise_cancel()
    return results.pop()
