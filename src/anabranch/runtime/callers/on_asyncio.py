"""Waiting under asyncio, which is never imported here: a caller that uses it has done so."""

import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from anabranch.runtime.callers.base import Caller, Helper, Wake, Work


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
