"""Operands: awkward values of every dtype, in awkward layouts."""

import numpy as np

LAYOUTS = ("c", "fortran", "strided", "reversed", "offset", "readonly", "swapped")


def extremes(dtype):
    """The values of a dtype at which an operation is most likely to go wrong."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "c":
        largest = float(np.finfo(dtype).max)
        odd = [(0.0, 0.0), (-0.0, 0.0), (0.0, -0.0), (1, 0), (0, -1), (largest, largest), (2, 0)]
        odd += [(np.inf, 1), (-0.0, -np.inf), (np.nan, 0), (1, np.nan), (1e-30, -3e-31), (-2, 3e7)]
        plain = [(0.1, 0.7), (-2.3, 0.3), (0.9, -1.7), (-0.6, -0.2), (3.3, 3.3), (85, 1)]
        return np.array([complex(*parts) for parts in odd + plain], dtype)
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        sizes = [0.0, limits.smallest_subnormal, 0.1, 0.5, 1.0, 2.5, 3.0, 90.0, limits.max, np.inf]
        return np.array([*sizes, *(-size for size in sizes), np.nan], dtype)
    limits = np.iinfo(dtype)
    values = {0, 1, 2, 7, -1, -2, -7, limits.bits - 1, limits.bits, limits.max // 2 + 1}
    values |= {limits.min, limits.min + 1, limits.max - 1, limits.max}
    return np.array(sorted(value for value in values if value >= limits.min), dtype)


def laid_out(values, layout):
    """A new array with the same elements, arranged differently in memory."""
    match layout:
        case "c":
            return values.copy()
        case "fortran":
            return values.copy(order="F")
        case "strided":
            return np.repeat(values, 2, axis=-1)[..., ::2]
        case "reversed":
            return values[::-1].copy()[::-1]
        case "offset":
            return np.pad(values, 1)[(slice(1, -1),) * values.ndim]
        case "readonly":
            frozen = values.copy()
            frozen.flags.writeable = False
            return frozen
        case "swapped":
            return values.astype(values.dtype.newbyteorder())
    raise ValueError(f"no such layout: {layout}")


def array(seed, shape, dtype, layout="c", extreme=0.0):
    """Small random values, of which a share `extreme` is replaced by the dtype's extremes."""
    rng, kind = np.random.default_rng(seed), np.dtype(dtype).kind
    if kind == "f":
        values = rng.standard_normal(shape)
    elif kind == "c":
        values = rng.standard_normal(shape) + 1j * rng.standard_normal(shape)
    else:
        values = rng.integers(-9 if kind == "i" else 0, 2 if kind == "b" else 10, shape)
    odd = rng.choice(extremes(dtype), shape)
    return laid_out(np.where(rng.random(shape) < extreme, odd, values.astype(dtype)), layout)
