"""Makes a kernel's error read as if the user's own function had raised it."""

from contextlib import suppress
from functools import lru_cache
from types import CodeType, FrameType, FunctionType, TracebackType
from typing import TYPE_CHECKING, Any

from anabranch.runtime.steps import failed_position
from anabranch.source import Source

if TYPE_CHECKING:
    from anabranch.runtime.cursor import Cursor

_PACKAGE = __name__.partition(".")[0]
_MOST_NOTES = 8


class StopIterationError(RuntimeError):
    """Carries a kernel's `StopIteration`, which cannot leave a coroutine, as its cause."""


def failed_at(error: BaseException, entry: int) -> int:
    """The position of the task that raised, given that of the step that was called."""
    step = error.__traceback__.tb_next if error.__traceback__ else None
    position = failed_position(step) if step else None
    return entry if position is None else position


def hide_our_frames(error: BaseException) -> None:
    """Drop our frames from the top of a traceback. A bare `raise` then adds none back."""
    traceback = error.__traceback__
    while traceback and _is_ours(traceback.tb_frame):
        traceback = traceback.tb_next
    error.with_traceback(traceback)


def raised_at(error: BaseException, cursor: "Cursor") -> None:
    """Put the user's lines for the cursor's task in the place of our own frames."""
    hide_our_frames(error)
    mark = _mark_of(error, cursor)
    if mark is None:
        passed_through(error, cursor)
    elif not mark["trips"]:
        # A `finally` raises it again, or a side stream hands it on: it keeps its first line.
        mark["trips"] += _trips(cursor)


def passed_through(error: BaseException, cursor: "Cursor") -> None:
    """Add the lines of the cursor's task above those that the error has."""
    mark = _mark_of(error, cursor) or {"run": id(cursor.run), "trips": []}
    if len(mark["trips"]) < _MOST_NOTES:
        mark["trips"] += _trips(cursor)
    task, traceback = cursor.task, error.__traceback__
    source: Source | None = (task and task.source) or Source(
        f"<{cursor.frame.function.bound.name}>", cursor.position, f"stream {cursor.number}"
    )
    while source:
        # The frame of a generator that never starts has no caller and no locals to keep alive.
        code = _code(source.file, source.function, source.line)
        frame = FunctionType(code, {"__anabranch__": mark})().gi_frame
        traceback = TracebackType(traceback, frame, -1, source.line)
        source = source.caller
    error.with_traceback(traceback)


def note_trips(error: BaseException, cursor: "Cursor") -> None:
    """Say which trips an error came from. Only one that leaves the run is changed in this way."""
    mark = _mark_of(error, cursor)
    if mark and isinstance(error, Exception):
        for note in mark["trips"]:
            add_note(error, note)


def add_note(error: BaseException, note: str) -> None:
    # An exception may be frozen, or may be one object that is raised again and again.
    with suppress(AttributeError, TypeError):
        if len(getattr(error, "__notes__", ())) < 2 * _MOST_NOTES:
            error.add_note(note)


def _mark_of(error: BaseException, cursor: "Cursor") -> dict[str, Any] | None:
    """What this run knows of an error that it has seen before."""
    traceback = error.__traceback__
    mark = traceback.tb_frame.f_globals.get("__anabranch__") if traceback else None
    return mark if mark and mark["run"] == id(cursor.run) else None


def _is_ours(frame: FrameType) -> bool:
    names = frame.f_globals
    return "__positions__" in names or str(names.get("__name__")).partition(".")[0] == _PACKAGE


def _template() -> Any:
    yield


@lru_cache(maxsize=512)
def _code(file: str, function: str, line: int) -> CodeType:
    return _template.__code__.replace(
        co_filename=file, co_name=function, co_qualname=function, co_firstlineno=line
    )


def _trips(cursor: "Cursor") -> list[str]:
    """Which trip each loop round the cursor is on, innermost first."""
    stream = cursor.frame.function.streams[cursor.number].stream
    notes = []
    for header in reversed(stream.flow.loops_around(cursor.position)):
        label = stream.tasks[header]
        for counter in label.reads:
            where = f" at {label.source}" if label.source else ""
            if cursor.frame.slots and (trip := cursor.get(counter)):
                notes.append(f"in trip {trip} of the loop{where}")
    return notes
