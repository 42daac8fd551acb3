"""Whether a program's result is NumPy's, up to rounding."""

import numpy as np

# Relative to the largest value, after rounding errors have been through a whole program.
_TOLERANCE = {4: 1e-3, 8: 1e-6}


def mismatch(got, want, *, same_types=True):
    """How a result differs from NumPy's, or None. Peers are not held to its types."""
    if same_types and type(got) is not type(want):
        return f"a {type(got).__name__}, not a {type(want).__name__}"
    if isinstance(want, dict):
        return mismatch(list(got.items()), list(want.items()), same_types=same_types)
    if isinstance(want, tuple | list):
        if len(got) != len(want):
            return f"{len(got)} items, not {len(want)}"
        found = (mismatch(*pair, same_types=same_types) for pair in zip(got, want, strict=True))
        return next(filter(None, found), None)
    got, want = np.asarray(got), np.asarray(want)
    if got.shape != want.shape or (same_types and got.dtype != want.dtype):
        return f"{got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    if want.dtype.kind in "fc":
        largest = np.abs(want[np.isfinite(want)]).max(initial=0)
        allowed = _TOLERANCE[want.real.itemsize] * largest
        same = np.isclose(got, want, rtol=0, atol=allowed, equal_nan=True)
    else:
        same = got == want
    return None if same.all() else f"{np.count_nonzero(~same)} of {want.size} values differ"
