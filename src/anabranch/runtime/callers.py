"""How a stream's task waits: under trio, under asyncio, or by blocking its thread."""

import sys
import threading
from collections.abc import Callable
from typing import Any, Protocol

import trio

from anabranch.errors import Error

Wake = Callable[[], None]


class Caller(Protocol):
    #: Bursts run on the calling thread.
    inline: bool

    async def wait(self, start: Callable[[Wake], None], hurry: Wake) -> BaseException | None:
        """Call `start(wake)`, and wait until some thread calls `wake`.

        A cancel calls `hurry` and goes on waiting; its exception is then returned, not raised.
        """

    def loop(self) -> trio.lowlevel.TrioToken:
        """The trio loop on which side streams run."""


class TrioCaller:
    inline = False

    def __init__(self, token: trio.lowlevel.TrioToken) -> None:
        self._token = token

    @trio.lowlevel.enable_ki_protection
    async def wait(self, start: Callable[[Wake], None], hurry: Wake) -> BaseException | None:
        task, soon = trio.lowlevel.current_task(), self._token.run_sync_soon
        cancels: list[Callable[[], Any]] = []

        def abort(raise_cancel: Callable[[], Any]) -> trio.lowlevel.Abort:
            cancels.append(raise_cancel)
            hurry()
            return trio.lowlevel.Abort.FAILED

        start(lambda: soon(trio.lowlevel.reschedule, task))
        await trio.lowlevel.wait_task_rescheduled(abort)
        if cancels:
            try:
                cancels.pop()()
            except BaseException as cancel:
                return cancel
        return None

    def loop(self) -> trio.lowlevel.TrioToken:
        return self._token


class AsyncioCaller:
    inline = False

    def __init__(self, loop: Any) -> None:
        self._loop = loop

    async def wait(self, start: Callable[[Wake], None], hurry: Wake) -> BaseException | None:
        import asyncio

        done = asyncio.Event()
        start(lambda: self._loop.call_soon_threadsafe(done.set))
        cancel = None
        while not done.is_set():
            try:
                await done.wait()
            except asyncio.CancelledError as error:
                cancel = error
                hurry()
        return cancel

    def loop(self) -> trio.lowlevel.TrioToken:
        return background_loop()


class ThreadCaller:
    """Never suspends, so one `send` runs the stream's coroutine to its end."""

    inline = True

    async def wait(self, start: Callable[[Wake], None], hurry: Wake) -> BaseException | None:
        done = threading.Event()
        start(done.set)
        interrupt = None
        while not done.is_set():
            try:
                done.wait()
            except BaseException as error:
                interrupt = error
                hurry()
        return interrupt

    def loop(self) -> trio.lowlevel.TrioToken:
        return background_loop()


def current_caller() -> Caller:
    if trio.lowlevel.in_trio_task():
        return TrioCaller(trio.lowlevel.current_trio_token())
    asyncio = sys.modules.get("asyncio")
    if asyncio and (loop := asyncio._get_running_loop()):
        return AsyncioCaller(loop)
    raise Error(
        "a jit function or Program was awaited outside trio and asyncio.\n"
        "  Use .run_sync(...) in synchronous code."
    )


_background: list[trio.lowlevel.TrioToken] = []
_background_lock = threading.Lock()


def background_loop() -> trio.lowlevel.TrioToken:
    """The one trio thread that serves the side streams of callers who have no trio loop."""
    with _background_lock:
        if not _background:
            ready = threading.Event()

            async def serve() -> None:
                _background.append(trio.lowlevel.current_trio_token())
                ready.set()
                await trio.sleep_forever()

            threading.Thread(target=trio.run, args=[serve], name="anabranch", daemon=True).start()
            ready.wait()
        return _background[0]
