"""The ops of models quantised to integers. Blocks and narrower types go to the reference."""

from typing import Any

import numpy as np

from anabranch.onnx import arrays as xp
from anabranch.onnx.ops.convolution import Conv
from anabranch.onnx.ops.elementwise import Clip
from anabranch.onnx.ops.table import moves
from anabranch.onnx.tensor import Array, is_plain
from anabranch.onnx.tracing import Unsupported


def _on_axis(setting: Array, axis: int, x: Array) -> Array:
    """A scale or zero point for the whole tensor, or for each place along an axis."""
    return xp.single(setting) if setting.shape in ((), (1,)) else xp.on_axis(setting, axis, x.ndim)


def _centred(x: Array, zero: Array, axis: int, dtype: Any) -> Array:
    x = xp.cast(x, dtype)
    return x if zero is None else x - _on_axis(xp.cast(zero, dtype), axis, x)


@moves
def QuantizeLinear(
    x: Array, scale: Array, zero: Array = None, *, axis: int = 1, saturate: int = 1
) -> Array:
    dtype = np.dtype(np.uint8) if zero is None else zero.dtype
    if not is_plain(dtype) or not is_plain(x.dtype):
        raise Unsupported(f"quantising {x.dtype} to {dtype} is not covered")
    steps = xp.cast(np.rint(x / _on_axis(scale, axis, x)), np.float32)
    if zero is not None:
        steps = steps + _on_axis(xp.cast(zero, np.float32), axis, x)
    return xp.cast(Clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


@moves
def DequantizeLinear(x: Array, scale: Array, zero: Array = None, *, axis: int = 1) -> Array:
    if not is_plain(x.dtype) or not is_plain(scale.dtype):
        raise Unsupported(f"dequantising {x.dtype} is not covered")
    return xp.cast(_centred(x, zero, axis, np.float32) * _on_axis(scale, axis, x), scale.dtype)


@moves
def MatMulInteger(a: Array, b: Array, a_zero: Array = None, b_zero: Array = None) -> Array:
    if any(zero is not None and zero.ndim > 1 for zero in (a_zero, b_zero)):
        raise Unsupported("zero points of several dimensions are not covered")
    # These sums are exact in float64, for which, unlike for integers, there is a BLAS.
    product = xp.matmul(_centred(a, a_zero, -2, np.float64), _centred(b, b_zero, -1, np.float64))
    return xp.cast(product, np.int32)


@moves
def ConvInteger(
    x: Array, w: Array, x_zero: Array = None, w_zero: Array = None, *, group: int = 1, **rest: Any
) -> Array:
    x, w = _centred(x, x_zero, 1, np.float64), _centred(w, w_zero, 0, np.float64)
    return xp.cast(Conv(x, w, group=group, **rest), np.int32)
