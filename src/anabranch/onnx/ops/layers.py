"""Matrix products and normalisations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anabranch.onnx import arrays as xp
from anabranch.onnx.ops.table import computes, moves
from anabranch.onnx.tensor import Array
from anabranch.onnx.tracing import Unsupported


@computes
def MatMul(a: Array, b: Array) -> Array:
    return xp.matmul(a, b)


@computes
def Gemm(
    a: Array,
    b: Array,
    c: Array = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    version: int,
) -> Array:
    a, b = xp.ranked(a, 2) if version < 29 else a, xp.ranked(b, 2)
    a = xp.moveaxis(a, -1, -2) if transA and a.ndim > 1 else a
    y = xp.matmul(a, xp.transpose(b, (1, 0)) if transB else b)
    y = y if alpha == 1 else y * alpha
    if c is not None and beta != 0:
        y = y + (c if beta == 1 else c * beta)
    return xp.cast(y, a.dtype)


def per_channel(values: Array, like: Array) -> Array:
    """Values for each channel, shaped to broadcast against (batch, channels, ...)."""
    return xp.index(xp.cast(values, like.dtype), (..., *[None] * (like.ndim - 1 - values.ndim)))


def _standardise(x: Array, axes: Sequence[int], epsilon: float) -> tuple[Array, Array, Array]:
    mean = xp.reduce("mean", x, axes)
    centred = x - mean
    inverse = 1 / np.sqrt(xp.reduce("mean", centred * centred, axes) + epsilon)
    return centred * inverse, mean, inverse


@computes
def BatchNormalization(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    outputs: Sequence[bool],
) -> Array:
    if training_mode or any(outputs[1:]):
        raise Unsupported("training mode is not covered")
    # With constant statistics this leaves a product and a sum, which fuse with their neighbours.
    factor = scale / np.sqrt(variance + epsilon)
    return x * per_channel(factor, x) + per_channel(bias - mean * factor, x)


@computes
def InstanceNormalization(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    standard, _, _ = _standardise(x, range(2, x.ndim), epsilon)
    return standard * per_channel(scale, x) + per_channel(bias, x)


@moves
def LayerNormalization(
    x: Array,
    scale: Array,
    bias: Array = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Array]:
    if stash_type != 1:
        raise Unsupported("a stash type other than float is not covered")
    wide = xp.cast(x, np.float64 if x.dtype == np.float64 else np.float32)
    standard, *statistics = _standardise(wide, range(x.ndim)[axis:], epsilon)
    y = xp.cast(standard, x.dtype) * scale
    return [y if bias is None else y + bias, *(xp.cast(each, np.float32) for each in statistics)]


@computes
def LpNormalization(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    total = xp.reduce("sum", abs(x) if p == 1 else x * x, [axis])
    return x / xp.where(total == 0, 1.0, total if p == 1 else np.sqrt(total))


@computes
def LRN(
    x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Array:
    widths: list[Any] = [(0, 0)] * x.ndim
    widths[1] = (size - 1) // 2, size // 2
    squares = xp.reduce("sum", xp.windows(xp.pad(x * x, widths), 1, size), [-1], keepdims=False)
    return x / np.power(bias + alpha / size * squares, beta)
