"""Waiting under trio, and the trio loop on which side streams run."""

import contextvars
import math
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import trio
from trio.lowlevel import TrioToken

from anabranch.runtime.callers.base import Caller, Helper, Wake, Work
from anabranch.runtime.threads import start_daemon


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


def loop_for(caller: Caller) -> TrioToken:
    """The trio loop on which a caller's side streams run."""
    return caller._token if isinstance(caller, TrioCaller) else _background_loop()


_background: list[TrioToken] = []
_background_lock = threading.Lock()


def _background_loop() -> TrioToken:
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
