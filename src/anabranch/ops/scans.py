"""The ops that `GraphBuilder.scan` needs."""

from typing import Any

import numpy as np

from anabranch.ops.record import Effect, define


def scan_length(length: Any, *sequences: Any) -> int:
    lengths = [*([] if length is None else [int(length)]), *map(len, sequences)]
    if len(set(lengths)) > 1 or lengths[0] < 0:
        raise ValueError(
            f"scan needs one length that is not negative, but was given {lengths}.\n"
            "  Give every sequence, and `length` if you pass it, the same first extent."
        )
    return lengths[0]


def stand_in(value: Any) -> Any:
    """A value of the same shape and dtype, on which arithmetic raises no warning."""
    if type(value) is float:
        return np.nan
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "fc":
        return np.full_like(value, np.nan)[()]
    return value


def stand_in_row(sequence: Any) -> Any:
    """A stand-in for an item of an empty sequence."""
    array = np.asarray(sequence)
    return stand_in(np.ones(array.shape[1:], array.dtype))[()]


def empty_stack(item: Any) -> Any:
    array = np.asarray(item)
    return np.empty((0, *array.shape), array.dtype)


def unknown_stack(position: int) -> None:
    raise ValueError(
        f"this scan made no trips, so the shape and dtype of its output {position} are unknown.\n"
        "  Pass scan an example of one trip's outputs as `like`."
    )


define("scan_length", scan_length)
define("stand_in", stand_in, Effect.VIEW)
define("stand_in_row", stand_in_row)
define("empty_stack", empty_stack)
define("unknown_stack", unknown_stack, Effect.OPAQUE)
