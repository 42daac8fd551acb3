"""Values in a few characters, such as `f64[3,4]`. None of the user's code runs for this."""

from collections.abc import Sequence
from typing import Any

import numpy as np

#: What is kept of a value: an array's dtype and shape, any other's type, or None if unknown.
Outline = tuple[np.dtype[Any], tuple[int, ...]] | type | None


def outline(value: Any) -> Outline:
    return (value.dtype, value.shape) if type(value) is np.ndarray else type(value)


def signature(inputs: Sequence[Outline], output: Outline) -> str:
    operands = ", ".join(map(_name, inputs))
    return operands if output is type(None) else f"{operands} -> {_name(output)}".lstrip()


def _name(seen: Outline) -> str:
    if isinstance(seen, tuple):
        return f"{_dtype_name(seen[0])}[{','.join(map(str, seen[1]))}]"
    if seen is None:
        return "?"
    return _dtype_name(np.dtype(seen)) if issubclass(seen, np.number) else seen.__name__


def _dtype_name(dtype: np.dtype[Any]) -> str:
    return f"{dtype.kind}{8 * dtype.itemsize}" if dtype.kind in "iufc" else dtype.name
