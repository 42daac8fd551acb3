"""Our own errors. A failing kernel raises NumPy's exception, never one of these."""

from collections.abc import Sequence


class Error(Exception):
    """The base of every error that anabranch itself raises."""


class CompileError(Error):
    """A function, graph or model cannot be turned into a program."""


class ProgramError(Error):
    """A program, or the file that holds one, is invalid."""


class DeadlockError(Error):
    """Every live stream of a run waits for an event that none of them can record."""


class ProvedDeadlockError(ProgramError, DeadlockError):
    """A deadlock that the verifier found before the run could."""


class UnboundKernelsError(ProgramError):
    """A saved program names functions that were not given to `load`."""

    names: Sequence[str] = ()


for _error in (Error, CompileError, ProgramError, DeadlockError):
    _error.__module__ = "anabranch"


def check_integer(name: str, value: object, least: int | None = None) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if least is not None and value.__index__() < least:
        raise ValueError(f"{name} must be at least {least}, not {value!r}")
