"""Running sums and products that share the GIL, which NumPy keeps if there are few rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch.gil import breathe

#: About 0.1 ms of work.
_BLOCK_ITEMS = 1 << 15
#: With more rows than this, NumPy lets go of the GIL itself.
_MOST_ROWS = 500


def in_blocks(accumulate: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(*operands: Any, **named: Any) -> Any:
        a = operands[0] if operands else None
        if (
            type(a) is not np.ndarray
            or a.size <= 4 * _BLOCK_ITEMS
            or not _is_wide(*operands, **named)
        ):
            return accumulate(*operands, **named)
        result = np.empty(a.shape, accumulate(a[:0], axis=1).dtype)
        rows = max(_BLOCK_ITEMS // a.shape[1], 1)
        for start in range(0, len(a), rows):
            accumulate(a[start : start + rows], axis=1, out=result[start : start + rows])
            breathe()
        return result

    return kernel


def _is_wide(a: Any, /, *rest: Any, **named: Any) -> bool:
    """Whether a call runs along the rows of a plain matrix that has few of them."""
    (axis, *others) = [*rest, *named.values()] or [None]
    along_rows = type(axis) is int and axis in (1, -1) and not others and named.keys() <= {"axis"}
    plain = a.ndim == 2 and a.flags.c_contiguous and a.dtype.kind in "biufc"
    return bool(along_rows and plain and len(a) <= _MOST_ROWS)
