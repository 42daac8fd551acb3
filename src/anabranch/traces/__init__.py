"""Traces: what is recorded of a run, what can be learnt from it, its views and its file."""

from anabranch.traces.hooks import KernelCall, stop_at_nan
from anabranch.traces.session import Trace, load_trace, trace

__all__ = ["KernelCall", "Trace", "load_trace", "stop_at_nan", "trace"]
