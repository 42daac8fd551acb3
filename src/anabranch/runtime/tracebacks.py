"""Makes a kernel's error read as if the user's own function had raised it."""

from functools import lru_cache
from types import FrameType, FunctionType, TracebackType
from typing import Any

from anabranch.program.bound import BoundStream
from anabranch.source import Source

_PACKAGE = __name__.partition(".")[0]


def _template() -> Any:
    yield


@lru_cache(maxsize=512)
def _frame(file: str, function: str, line: int) -> FrameType:
    # The frame of a generator that never starts has no caller and no locals to keep alive.
    code = _template.__code__.replace(co_filename=file, co_name=function, co_firstlineno=line)
    frame: FrameType = FunctionType(code, {})().gi_frame
    return frame


def _is_ours(frame: FrameType) -> bool:
    names = frame.f_globals
    return "__positions__" in names or names.get("__name__", "").partition(".")[0] == _PACKAGE


def point_at(error: BaseException, source: Source | None) -> None:
    """Replace our own frames at the top of the traceback with the user's lines."""
    traceback = error.__traceback__
    while traceback and _is_ours(traceback.tb_frame):
        traceback = traceback.tb_next
    while source:
        frame = _frame(source.file, source.function, source.line)
        traceback = TracebackType(traceback, frame, -1, source.line)
        source = source.caller
    error.__traceback__ = traceback


def trips_at(stream: BoundStream, position: int, slots: list[Any]) -> list[str]:
    """Which trip each loop round a position is on, innermost first."""
    notes = []
    for header in reversed(stream.flow.loops_around(position)):
        label = stream.tasks[header]
        for counter in label.reads:
            where = f" at {label.source}" if label.source else ""
            notes.append(f"in trip {slots[stream.function.slots[counter]]} of the loop{where}")
    return notes
