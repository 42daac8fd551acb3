"""The ops that guard work on side streams."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anabranch.ops.record import Effect, define

_SCALARS = frozenset(
    {bool, int, float, complex, type(None)}
    | {np.dtype(code).type for code in np.typecodes["All"] if code not in "OV"}
)


def largest_plain(values: Sequence[Any]) -> int | None:
    """The largest array's size (-1 for none), or None if any value could run the user's code."""
    largest, waiting = -1, list(values)
    for value in waiting:
        kind = type(value)
        if kind is np.ndarray:
            if value.dtype.hasobject:
                return None
            if value.size > largest:
                largest = value.size
        elif kind is tuple:
            waiting += value
        elif kind is slice:
            waiting += (value.start, value.stop, value.step)
        elif kind not in _SCALARS:
            return None
    return largest


def worth_forking(threshold: int, *values: Any, by_rows: bool = False) -> bool:
    """Whether pure ops on these values really are pure, and some array is large enough.

    If the ops all work `by_rows`, native code says no to matrices: it shares their rows out.
    """
    largest = largest_plain(values)
    return largest is not None and largest >= max(threshold, 0)


def retry_in_order(error: BaseException) -> None:
    """Starts a fork's handler. Running again in source order finds the earliest error."""
    if not isinstance(error, Exception):
        raise error


def snapshot(value: Any) -> Any:
    """A plain value that nothing else can write to."""
    if type(value) is tuple:
        return tuple(map(snapshot, value))
    return value.copy("K") if type(value) is np.ndarray else value


def can_snapshot(value: Any) -> bool:
    """Whether a copy has the same layout, on which the last bits of a result may depend."""
    if type(value) is tuple:
        return all(map(can_snapshot, value))
    return type(value) is not np.ndarray or bool(value.flags.forc and value.flags.aligned)


def still_valid(snapshots: tuple[Any, ...], originals: tuple[Any, ...], results: Any) -> bool:
    """Whether results computed from snapshots are those that the originals would give now."""
    copies = _arrays_in(snapshots)
    return all(map(_same_bits, copies, _arrays_in(originals))) and not any(
        result is copy or np.may_share_memory(result, copy)
        for result in _arrays_in(results)
        for copy in copies
    )


def _arrays_in(value: Any) -> list[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return [array for item in value for array in _arrays_in(item)]
    return [value] if isinstance(value, np.ndarray) else []


def _same_bits(copy: Any, original: Any) -> bool:
    if (copy.shape, copy.dtype, copy.flags.f_contiguous) != (
        original.shape, original.dtype, original.flags.f_contiguous
    ):  # fmt: skip
        return False
    word = np.uint8 if copy.nbytes % 8 else np.uint64
    return not copy.nbytes or np.array_equal(*(a.ravel("K").view(word) for a in (copy, original)))


define("worth_forking", worth_forking, rule="worth_forking")
RETRY = define("retry_in_order", retry_in_order, Effect.OPAQUE)
define("snapshot", snapshot, Effect.OPAQUE)
define("can_snapshot", can_snapshot, Effect.OPAQUE)
define("still_valid", still_valid, Effect.OPAQUE)
