"""Ops that hold a value to what was declared of it."""

from typing import Any

import numpy as np

from anabranch.ops.record import Effect, define


def expect(value: Any, name: str, dtype: str, shape: tuple[int | str | None, ...] | None) -> Any:
    """The input as an array. Python numbers and lists are converted; arrays have to match."""
    wanted = np.dtype(dtype)
    array = np.asarray(value)
    typed = isinstance(value, np.ndarray | np.generic)
    text = wanted.kind in "OU" and array.dtype.kind in "OSUT"
    convertible = array.size == 0 or np.can_cast(array.dtype, wanted, "same_kind")
    convertible |= array.dtype.kind == "i" and wanted.kind == "u"
    if not (text or (array.dtype.newbyteorder("=") == wanted if typed else convertible)):
        raise TypeError(
            f"input {name!r} must have dtype {wanted}, not {array.dtype}.\n"
            f"  Convert it with .astype({str(wanted)!r})."
        )
    if shape is not None and not _fits(array.shape, shape):
        extents = ", ".join("?" if extent is None else str(extent) for extent in shape)
        raise ValueError(
            f"input {name!r} must have rank {len(shape)} and shape ({extents}), not {array.shape}."
        )
    return np.asarray(value, wanted)


def _fits(actual: tuple[int, ...], declared: tuple[int | str | None, ...]) -> bool:
    return len(actual) == len(declared) and all(
        have == want for have, want in zip(actual, declared, strict=True) if isinstance(want, int)
    )


def cast(value: Any, dtype: Any) -> Any:
    """What crosses an edge with a declared dtype. Data that has the dtype is not copied."""
    if isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value):
        return [cast(item, dtype) for item in value]
    if isinstance(value, np.ndarray):
        return value.astype(dtype, copy=False)
    return np.asarray(value, dtype)[()]


define("expect", expect, Effect.VIEW, rule="expect")
