"""How a stream's task waits: under trio, under asyncio, or by blocking its thread."""

import sys

import trio

from anabranch.errors import Error
from anabranch.runtime.callers.base import Caller, Helper, ThreadCaller, Wake, ignore, in_thread
from anabranch.runtime.callers.on_asyncio import AsyncioCaller
from anabranch.runtime.callers.on_trio import TrioCaller, loop_for

__all__ = [
    "AsyncioCaller", "Caller", "Helper", "ThreadCaller", "TrioCaller", "Wake", "current_caller",
    "ignore", "in_thread", "loop_for", "running_loop",
]  # fmt: skip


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
