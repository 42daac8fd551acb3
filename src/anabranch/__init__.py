"""An async scheduler for tensor graphs with control flow."""

import importlib
from typing import Any

from anabranch.errors import CompileError, DeadlockError, Error, ProgramError
from anabranch.functions import jit
from anabranch.program import tasks
from anabranch.programs import Program
from anabranch.runtime.workers import Runtime

__all__ = [
    "CompileError",
    "DeadlockError",
    "Error",
    "Program",
    "ProgramError",
    "Runtime",
    "jit",
    "tasks",
]


def __getattr__(name: str) -> Any:
    # `onnx` is an optional extra, so it is imported on first use.
    if name == "onnx":
        return importlib.import_module("anabranch.onnx")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
