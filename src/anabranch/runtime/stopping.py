"""Where a cursor that has been told to stop may do so."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from anabranch.ops import Effect
from anabranch.program.bound import BoundStream
from anabranch.program.tasks import Free, Kernel

if TYPE_CHECKING:
    from anabranch.runtime.cursor import Cursor

#: Loop trips that `finally` blocks may take after a cancel before they are cancelled too.
CLEAN_UP_TRIPS = 1000
_LOOK_AHEAD = 64


def may_stop(cursor: "Cursor") -> bool:
    """With handlers about, stopping just anywhere could fall between `__enter__` and its `try`."""
    if cursor.number:
        return True
    guarded = any(each.frame and each.frame.guarded for each in _outwards(cursor))
    if guarded and not _is_safe_point(cursor):
        return False
    for each in _outwards(cursor):
        if is_cleaning_up(each):
            each.grace -= 1
            return False
    return True


def is_cleaning_up(cursor: "Cursor") -> bool:
    """Whether a `finally` or the like is running for a cancel, and still has trips to spare."""
    if cursor.grace <= 0:
        return False
    return cursor.started_in_clean_up or any(
        frame.is_cleaning_up_at(cursor.position if frame is cursor.frame else frame.resume)
        for frame in cursor.caught_cancel_in
    )


def _outwards(cursor: "Cursor | None") -> Iterator["Cursor"]:
    while cursor:
        yield cursor
        cursor = cursor.outer


def _is_safe_point(cursor: "Cursor") -> bool:
    frame, position = cursor.frame, cursor.position
    if frame is None:
        return False
    stream = frame.function.bound.streams[0]
    recurses = frame.caller is not None and position == 0
    return recurses or position in stream.flow.loops or _leads_to_heavy_kernel(stream, position)


def _leads_to_heavy_kernel(stream: BoundStream, position: int) -> bool:
    """If so, a cancel here is no different from that kernel's running out of memory."""
    for task in stream.tasks[position : position + _LOOK_AHEAD]:
        if task.on_error != stream.tasks[position].on_error or type(task) not in (Free, Kernel):
            break
        if isinstance(task, Kernel):
            op = stream.function.code.op(task.op)
            effect = op.effect_of_call(len(task.inputs), task.keywords)
            if effect in (Effect.WRITES, Effect.OPAQUE):
                break
            if op.heavy:
                return True
    return False
