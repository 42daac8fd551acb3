"""How a stream's task waits: under trio, under asyncio, or by blocking its thread."""

import contextvars
import math
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import trio
from trio.lowlevel import TrioToken

from anabranch import gil
from anabranch.errors import Error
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

    def loop(self) -> TrioToken:
        """The trio loop on which side streams run."""
        return background_loop()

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


class TrioCaller(Caller):
    def __init__(self, token: TrioToken) -> None:
        self._token = token

    @trio.lowlevel.enable_ki_protection
    async def wait(self, start: Callable[[Wake], None], hurry: Wake) -> None:
        task = trio.lowlevel.current_task()

        def abort(raise_cancel: Callable[[], Any]) -> trio.lowlevel.Abort:
            try:
                raise_cancel()
            except BaseException as cancel:
                self._keep(cancel)
            hurry()
            return trio.lowlevel.Abort.FAILED

        def wake() -> None:
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(trio.lowlevel.reschedule, task)

        start(wake)
        await trio.lowlevel.wait_task_rescheduled(abort)

    async def _checkpoint(self, hurry: Wake) -> None:
        try:
            await trio.lowlevel.checkpoint()
        except (trio.Cancelled, KeyboardInterrupt) as cancel:
            self._keep(cancel)
            hurry()

    def _keep(self, cancel: BaseException) -> None:
        if not isinstance(self.cancel, KeyboardInterrupt):
            self.cancel = cancel.with_traceback(None)

    async def raise_if_cancelled(self, yields: bool = True) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()

    def is_cancelled(self) -> bool:
        if isinstance(self.cancel, KeyboardInterrupt):
            return True
        # If it is still in force, the next wait is given a new one.
        self.cancel = None
        return trio.current_effective_deadline() == -math.inf

    def loop(self) -> TrioToken:
        return self._token

    def spawn(self, work: Work) -> Helper:
        return _TrioHelper(work, self._token)


class _TrioHelper(Helper):
    def __init__(self, work: Work, token: TrioToken) -> None:
        self._token = token
        self._outer, self._inner = trio.CancelScope(), trio.CancelScope()
        # A nursery round the user's block would wrap the user's own errors in groups.
        trio.lowlevel.spawn_system_task(self._run, work, context=contextvars.copy_context())

    async def _run(self, work: Work) -> None:
        try:
            with self._outer, self._inner:
                await work()
        finally:
            self._end()

    def cancel(self) -> None:
        self._inner.cancel()

    def interrupt(self) -> None:
        self._outer.cancel()

    def relent(self) -> None:
        self._inner.shield = self._outer.cancel_called

    def call_soon(self, function: Wake) -> None:
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(function)


class AsyncioCaller(Caller):
    """asyncio cancels once. Here a cancel stays in force until the task's count of them drops."""

    _owed = False
    _count_before = 0

    def __init__(self, loop: Any) -> None:
        self._loop = loop
        self._asyncio = sys.modules["asyncio"]

    async def wait(self, start: Callable[[Wake], None], hurry: Wake) -> None:
        done = self._asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # The loop was closed under its task.
                self._loop.call_soon_threadsafe(done.set)

        start(wake)
        while not done.is_set():
            await self._keeping_cancel(done.wait(), hurry)

    async def _checkpoint(self, hurry: Wake) -> None:
        await self._keeping_cancel(self._asyncio.sleep(0), hurry)

    async def _keeping_cancel(self, awaitable: Awaitable[object], hurry: Wake) -> None:
        task = self._asyncio.current_task(self._loop)
        count = task.cancelling()
        try:
            await awaitable
        except self._asyncio.CancelledError as cancel:
            if self.cancel is None:
                self._count_before = min(count, task.cancelling() - 1)
            self.cancel, self._owed = cancel.with_traceback(None), True
            hurry()

    async def raise_if_cancelled(self, yields: bool = True) -> None:
        if yields:
            await self._asyncio.sleep(0)

    def take_cancel(self) -> BaseException | None:
        self._owed = False
        return self.cancel

    def is_cancelled(self) -> bool:
        if self.cancel and self._asyncio.current_task().cancelling() <= self._count_before:
            self.cancel = None
        return self.cancel is not None

    def pass_on(self) -> None:
        if self.cancel and self._owed:
            self._loop.call_soon(self._cancel_again, self._asyncio.current_task())

    def outlive(self) -> None:
        self._owed = True
        self.pass_on()

    def _cancel_again(self, task: Any) -> None:
        # Not if an `asyncio.timeout` has taken it back since.
        if self.cancel and self._owed and task.cancelling() > self._count_before:
            if task.cancel(*self.cancel.args[:1]):
                task.uncancel()
            self.cancel = None

    def spawn(self, work: Work) -> Helper:
        return _AsyncioHelper(self._loop.create_task(work()))


class _AsyncioHelper(Helper):
    def __init__(self, task: Any) -> None:
        self._task = task
        task.add_done_callback(lambda _: self._end())

    def cancel(self) -> None:
        self._task.cancel()

    def call_soon(self, function: Wake) -> None:
        with suppress(RuntimeError):
            self._task.get_loop().call_soon_threadsafe(function)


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


def running_loop() -> Caller | None:
    if trio.lowlevel.in_trio_task():
        return TrioCaller(trio.lowlevel.current_trio_token())
    asyncio = sys.modules.get("asyncio")
    if asyncio and (loop := asyncio._get_running_loop()):
        return AsyncioCaller(loop)
    return None


def current_caller() -> Caller:
    if caller := running_loop():
        return caller
    raise Error(
        "a jit function or Program was awaited outside trio and asyncio.\n"
        "  Use .run_sync(...) in synchronous code."
    )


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


_background: list[TrioToken] = []
_background_lock = threading.Lock()


def background_loop() -> TrioToken:
    """The one trio thread that serves the side streams of callers who have no trio loop."""
    with _background_lock:
        if not _background:
            ready = threading.Event()

            async def serve() -> None:
                _background.append(trio.lowlevel.current_trio_token())
                ready.set()
                await trio.sleep_forever()

            start_daemon("anabranch streams", partial(trio.run, serve))
            ready.wait()
        return _background[0]


def _after_fork() -> None:
    global _background_lock
    _background.clear()
    _background_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
