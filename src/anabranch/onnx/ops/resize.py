"""Resizing, one axis at a time, as gathers and weighted sums."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from anabranch.onnx import arrays as xp
from anabranch.onnx.ops.table import computes
from anabranch.onnx.tensor import Array
from anabranch.onnx.tracing import Dim, Unsupported

_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
    # Before opset 11: down when enlarging, and up when shrinking.
    "simple": None,
}


def _real(extent: Dim) -> Array:
    return xp.cast(xp.from_items(extent), np.float32)


def _sources(transformation: str, old: Dim, new: Dim, scale: Array) -> Array:
    """Where each new element lies among the old. In float32, whose ties other runtimes share."""
    at = xp.cast(xp.arange(0, new), np.float32)
    centred = (at + 0.5) / scale - 0.5
    match transformation:
        case "half_pixel":
            return centred
        case "pytorch_half_pixel":
            return xp.where(_real(new) > 1, centred, 0.0)
        case "half_pixel_symmetric":
            return centred + _real(old) / 2 * (1 - _real(new) / (scale * _real(old)))
        case "align_corners":
            return at * _real(old - 1) / np.maximum(_real(new - 1), 1)
        case "asymmetric":
            return at / scale
        case "tf_half_pixel_for_nn":
            return (at + 0.5) / scale
    raise Unsupported(f"coordinate transformation {transformation!r} is not covered")


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return xp.where(distance <= 1, near, far)


def _gather(x: Array, axis: int, places: Array) -> Array:
    inside = np.minimum(np.maximum(places, 0), _real(x.shape[axis] - 1))
    return xp.take(x, xp.cast(inside, np.int64), axis)


def _interpolate(
    x: Array, axis: int, sources: Array, mode: str, cubic_a: float, exclude_outside: int
) -> Array:
    places = [np.floor(sources) + step for step in ((0, 1) if mode == "linear" else (-1, 0, 1, 2))]
    distances = [abs(sources - place) for place in places]
    weights = [1 - d if mode == "linear" else _cubic(d, cubic_a) for d in distances]
    if exclude_outside:
        inside = ((place >= 0) & (place < _real(x.shape[axis])) for place in places)
        weights = [xp.where(ok, weight, 0.0) for ok, weight in zip(inside, weights, strict=True)]
        total = functools.reduce(np.add, weights)
        weights = [weight / total for weight in weights]
    pairs = zip(places, weights, strict=True)
    terms = (_gather(x, axis, at) * xp.on_axis(weight, axis, x.ndim) for at, weight in pairs)
    return functools.reduce(np.add, terms)


@computes
def Resize(
    x: Array,
    roi: Array = None,
    scales: Array = None,
    sizes: Array = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    version: int,
) -> Array:
    if version < 11:
        scales, coordinate_transformation_mode, nearest_mode = roi, "asymmetric", "simple"
    is_plain = mode in ("nearest", "linear", "cubic") and keep_aspect_ratio_policy == "stretch"
    if antialias or not is_plain:
        raise Unsupported("antialiasing, keeping the aspect ratio and this mode are not covered")
    dtype, axes = x.dtype, [axis % x.ndim for axis in axes or range(x.ndim)]
    for at, axis in enumerate(axes):
        old = x.shape[axis]
        if sizes is not None and xp.shape_of(sizes) != (0,):
            new = xp.number(xp.index(sizes, at))
            scale = _real(new) / _real(old)
            unchanged = new == old
        else:
            scale = xp.index(scales, at)
            new = xp.number(_real(old) * scale)
            unchanged = isinstance(scale, np.ndarray) and bool(scale == 1)
        sources = _sources(coordinate_transformation_mode, old, new, scale)
        if unchanged:
            continue
        if mode != "nearest":
            x = _interpolate(x, axis, sources, mode, cubic_coeff_a, exclude_outside)
        elif rounding := _ROUNDINGS[nearest_mode]:
            x = _gather(x, axis, rounding(sources))
        else:
            x = _gather(x, axis, xp.where(scale < 1, np.ceil(sources), np.floor(sources)))
    return xp.cast(x, dtype)


@computes
def Upsample(x: Array, scales: Any, *, mode: str = "nearest") -> Array:
    scales = np.array(scales, np.float32) if isinstance(scales, list) else scales
    return Resize(x, scales, mode=mode, version=10)
