"""The value hook: a look at each kernel's values before they are freed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from anabranch.ops import OPS, Effect
from anabranch.source import Source


class KernelCall(NamedTuple):
    """One kernel that has just run. The values are the run's own: copy what you keep."""

    op: str
    inputs: tuple[Any, ...]
    outputs: tuple[Any, ...]
    source: Source | None
    #: The trip of each loop round it, outermost first, counted from 1.
    trips: tuple[int, ...]
    stream: int


Hook = Callable[[KernelCall], object]


def stop_at_nan(call: KernelCall) -> None:
    """A hook that raises `FloatingPointError` from the first kernel that computes a NaN."""
    op = OPS.get(call.op)
    # Reading `np.nan`, or a view of memory that nothing has written yet, computes nothing.
    if op and (op.effect is Effect.VIEW or op.rule == "getattr" or op.kernel in _UNINITIALISED):
        return
    if any(map(_holds_nan, call.outputs)):
        where = f" at {call.source}" if call.source else ""
        others = [value for value in call.inputs if not any(value is out for out in call.outputs)]
        passed_on = ", from an input that held one" if any(map(_holds_nan, others)) else ""
        raise FloatingPointError(f"{call.op} gave a NaN{where}{passed_on}")


_UNINITIALISED = (np.empty, np.empty_like)


def _holds_nan(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "fc" and bool(np.isnan(value).any())
    if isinstance(value, tuple):
        return any(map(_holds_nan, value))
    return isinstance(value, float | complex) and value != value
