"""How the command fails: an exit code, and one line that names the cause."""

import enum
import os
import sysconfig
import traceback

from anabranch.errors import Error
from anabranch.traces.recording import describe_error


class Exit(enum.IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    TIMEOUT = 124
    INTERRUPTED = 130


class Failure(Exception):
    def __init__(self, message: str, code: Exit = Exit.BAD_INPUT) -> None:
        super().__init__(message)
        self.code = code


_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = ("<", _PACKAGE, *(sysconfig.get_path(kind) for kind in ("stdlib", "purelib")))


def users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]


def explain(error: BaseException) -> str:
    """An error on one line, with the user's own line if it came from their code."""
    if isinstance(error, Failure | Error):
        text = str(error)
    elif isinstance(error, SyntaxError) and error.filename:
        text = f"{os.path.basename(error.filename)}:{error.lineno}: SyntaxError: {error.msg}"
    else:
        frames = users_frames(error)
        where = f"{os.path.basename(frames[-1].filename)}:{frames[-1].lineno}: " if frames else ""
        notes = "; ".join(map(str, getattr(error, "__notes__", ())))
        text = f"{where}{describe_error(error)}{f' ({notes})' if notes else ''}"
    return " ".join(line.strip() for line in text.splitlines())
