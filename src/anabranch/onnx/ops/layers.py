"""Matrix products, normalisations and spectra."""

from collections.abc import Sequence

import numpy as np

from anabranch.onnx import arrays as xp
from anabranch.onnx.ops.table import computes, moves
from anabranch.onnx.tensor import Array, apply
from anabranch.onnx.tracing import Unsupported

computes(xp.matmul, "MatMul")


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


def _affine(x: Array, scale: Array, bias: Array) -> Array:
    scale, bias = (xp.on_axis(xp.cast(each, x.dtype), 1, x.ndim) for each in (scale, bias))
    return x * scale + bias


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
    return _affine(x, factor, bias - mean * factor)


@computes
def InstanceNormalization(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    return _affine(_standardise(x, range(2, x.ndim), epsilon)[0], scale, bias)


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
    padded = xp.pad(x * x, {1: ((size - 1) // 2, size // 2)})
    squares = xp.reduce("sum", xp.windows(padded, 1, size), [-1], keepdims=False)
    return x / np.power(bias + alpha / size * squares, beta)


@computes
def STFT(
    signal: Array, step: Array, taper: Array = None, length: Array = None, *, onesided: int = 1
) -> Array:
    if signal.ndim == 3:  # Exporters also leave out the axis of real and imaginary parts.
        if signal.shape[2] != 1:
            raise Unsupported("a signal that may be complex is not covered")
        signal = xp.squeeze(signal, [2])
    size = (signal if taper is None else taper).shape[-1] if length is None else xp.number(length)
    # Models divide one part by the other, and in float32 a silent frame's are often both just 0.
    frames = xp.windows(xp.cast(signal, np.float64), 1, size, xp.number(step))
    frames = frames if taper is None else frames * taper
    shape = (*frames.shape[:2], size // 2 + 1 if onesided else size)
    spectra = apply("np.fft.rfft" if onesided else "np.fft.fft", np.complex128, shape, frames)
    parts = [apply(part, np.float64, shape, spectra) for part in ("@real", "@imag")]
    return xp.cast(xp.concatenate([xp.expand_dims(x, [3]) for x in parts], 3), signal.dtype)
