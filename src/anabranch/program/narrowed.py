"""Narrow stand-ins, fit for a saved program, for ops that could otherwise reach too far."""

from typing import Any

import numpy as np

from anabranch.ops.handling import while_handling
from anabranch.ops.record import Effect, define


def _errstate(manager: Any) -> Any:
    if type(manager) is not np.errstate:
        raise TypeError(f"expected an np.errstate, not {type(manager).__name__}")
    return manager


def enter_errstate(manager: Any) -> None:
    _errstate(manager).__enter__()


def leave_errstate(manager: Any) -> None:
    _errstate(manager).__exit__(None, None, None)


def call_while_handling(function: Any, error: Any, awaited: bool, /, *args: Any, **kw: Any) -> Any:
    return while_handling(error, function, awaited)(*args, **kw)


def checked_at(array: Any, /, *operands: Any, ufunc: np.ufunc) -> None:
    """`ufunc.at`, which in NumPy itself writes even to a read-only array."""
    if type(ufunc) is not np.ufunc:
        raise TypeError(f"expected a ufunc, not {type(ufunc).__name__}")
    if isinstance(array, np.ndarray) and not array.flags.writeable:
        raise ValueError("output array is read-only")
    ufunc.at(array, *operands)


define("checked_at", checked_at, Effect.WRITES)
define("enter_errstate", enter_errstate, Effect.OPAQUE)
define("leave_errstate", leave_errstate, Effect.OPAQUE)
# Like `call`, it is let into a file only with a constant as its callee.
define("call_while_handling", call_while_handling, Effect.OPAQUE, savable=False)
