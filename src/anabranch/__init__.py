"""An async scheduler for tensor graphs with control flow."""

import importlib
from typing import TYPE_CHECKING, Any

from anabranch.api.functions import JitFunction, jit
from anabranch.api.graph_builder import GraphBuilder
from anabranch.api.kernels import kernel
from anabranch.api.programs import Program, load, verify
from anabranch.errors import CompileError, DeadlockError, Error, ProgramError
from anabranch.ops.selection import NoKernelError
from anabranch.program import tasks
from anabranch.program.verifier import Verdict
from anabranch.runtime.workers import Runtime
from anabranch.traces import KernelCall, Trace, load_trace, stop_at_nan, trace

if TYPE_CHECKING:
    from anabranch import onnx as onnx

__all__ = [
    "CompileError",
    "DeadlockError",
    "Error",
    "GraphBuilder",
    "JitFunction",
    "KernelCall",
    "NoKernelError",
    "Program",
    "ProgramError",
    "Runtime",
    "Trace",
    "Verdict",
    "jit",
    "kernel",
    "load",
    "load_trace",
    "stop_at_nan",
    "tasks",
    "trace",
    "verify",
]


def __getattr__(name: str) -> Any:
    # `onnx` is an optional extra, so it is imported on first use.
    if name == "onnx":
        return importlib.import_module("anabranch.onnx")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
