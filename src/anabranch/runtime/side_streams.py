"""The trio task of a side stream. Stream 0's is `Run.complete`."""

from contextlib import suppress
from functools import partial

import trio
from trio.lowlevel import TrioToken

from anabranch.runtime.callers import TrioCaller, Wake, ignore
from anabranch.runtime.cursor import Cursor
from anabranch.runtime.pause import Pause


def start_side_stream(cursor: Cursor, loop: TrioToken) -> None:
    """Any thread may call this."""
    loop.run_sync_soon(_spawn, cursor, loop)


def _spawn(cursor: Cursor, loop: TrioToken) -> None:
    with suppress(RuntimeError):  # The loop is ending, and the run is over.
        trio.lowlevel.spawn_system_task(_side_stream, cursor, loop)


async def _side_stream(cursor: Cursor, loop: TrioToken) -> None:
    caller, streams = TrioCaller(loop), cursor.streams

    def go_on(wake: Wake) -> None:
        # On the thread that woke it: by way of the loop, the burst would start late and often on
        # that thread's CPU.
        if streams.closed:
            wake()
        else:
            cursor.run.runtime.scheduler.submit(cursor, wake)

    await caller.wait(go_on, ignore)
    while not streams.closed:
        if cursor.pause in (Pause.FAILED, Pause.STOPPED):
            streams.retire(cursor, cursor.error)
            cursor.error = None
        await caller.wait(lambda wake: streams.park(cursor, partial(go_on, wake)), ignore)
