"""Arithmetic, logic, activations and casts."""

import functools
import math
from typing import Any

import numpy as np

from anabranch.onnx import arrays as xp
from anabranch.onnx.kinds import dtype_of
from anabranch.onnx.ops.table import computes, moves
from anabranch.onnx.tensor import Array, elementwise, is_plain, items_of
from anabranch.onnx.tracing import Unsupported, is_known, is_natural

UFUNCS = {
    "Abs": np.absolute, "Neg": np.negative, "Sign": np.sign, "Reciprocal": np.reciprocal,
    "Ceil": np.ceil, "Floor": np.floor, "Round": np.rint, "Sqrt": np.sqrt, "IsNaN": np.isnan,
    "Exp": np.exp, "Expm1": np.expm1, "Log": np.log, "Log1p": np.log1p,
    "Sin": np.sin, "Cos": np.cos, "Tan": np.tan, "Sinh": np.sinh, "Cosh": np.cosh, "Tanh": np.tanh,
    "Asin": np.arcsin, "Acos": np.arccos, "Atan": np.arctan,
    "Asinh": np.arcsinh, "Acosh": np.arccosh, "Atanh": np.arctanh,
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply,
    "Equal": np.equal, "Less": np.less, "Greater": np.greater,
    "LessOrEqual": np.less_equal, "GreaterOrEqual": np.greater_equal,
    "Not": np.logical_not, "And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor,
    "BitwiseNot": np.invert, "BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
}  # fmt: skip


def _of_ufunc(ufunc: np.ufunc) -> Any:
    def apply(*operands: Array) -> Array:
        # NumPy would take one operand too many for the array to write to.
        if len(operands) != ufunc.nin:
            raise TypeError(f"it takes {ufunc.nin} inputs, not {len(operands)}")
        return ufunc(*operands)

    return apply


def _of_many(ufunc: np.ufunc) -> Any:
    return lambda *operands: functools.reduce(ufunc, operands)


for _name, _ufunc in UFUNCS.items():
    computes(_of_ufunc(_ufunc), _name)
for _name, _ufunc in {"Sum": np.add, "Max": np.maximum, "Min": np.minimum}.items():
    computes(_of_many(_ufunc), _name)
moves(xp.where, "Where")


@computes
def Mean(*operands: Array) -> Array:
    return functools.reduce(np.add, operands) / len(operands)


@computes
def Div(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return a / b
    items = items_of(a, b)
    if a.dtype.kind == "u" or (items and all(is_natural(n) for each in items for n in each.flat)):
        return a // b
    # ONNX rounds towards zero, and NumPy down.
    return a // b + xp.cast((a % b != 0) & ((a < 0) != (b < 0)), a.dtype)


@computes
def Mod(a: Array, b: Array, *, fmod: int = 0) -> Array:
    return np.fmod(a, b) if fmod else a % b


@computes
def Pow(x: Array, y: Array) -> Array:
    if is_known(y) and y.ndim == 0 and y in (2, 3):
        return x * x if y == 2 else x * x * x
    return xp.cast(np.power(x, xp.cast(y, x.dtype) if x.dtype.kind == "f" else y), x.dtype)


@computes
def BitShift(x: Array, y: Array, *, direction: str) -> Array:
    return x << y if direction == "LEFT" else x >> y


@computes
def IsInf(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    x = x if is_plain(x.dtype) else xp.cast(x, np.float32)
    return np.isinf(x) & xp.where(x < 0, bool(detect_negative), bool(detect_positive))


@computes
def Clip(x: Array, min: Any = None, max: Any = None) -> Array:
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


@computes
def Erf(x: Array) -> Array:
    return xp.cast(elementwise("erf", x), x.dtype)


@computes
def Relu(x: Array) -> Array:
    return np.maximum(x, 0)


@computes
def LeakyRelu(x: Array, *, alpha: float = 0.01) -> Array:
    return np.maximum(x, x * alpha) if 0 < alpha <= 1 else PRelu(x, alpha)


@computes
def PRelu(x: Array, slope: Any) -> Array:
    return xp.where(x < 0, x * slope, x)


@computes
def ThresholdedRelu(x: Array, *, alpha: float = 1.0) -> Array:
    return xp.where(x > alpha, x, 0.0)


@computes
def Elu(x: Array, *, alpha: float = 1.0) -> Array:
    return xp.where(x < 0, alpha * np.expm1(np.minimum(x, 0)), x)


@computes
def Sigmoid(x: Array) -> Array:
    small = np.exp(-abs(x))  # This cannot overflow, and keeps the tail's precision.
    return xp.where(x < 0, small, 1.0) / (1 + small)


@computes
def HardSigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return Clip(x * alpha + beta, 0, 1)


@computes
def Softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


@computes
def Softsign(x: Array) -> Array:
    return x / (1 + abs(x))


@computes
def Gelu(x: Array, *, approximate: str = "none") -> Array:
    if approximate == "tanh":
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + Erf(x * math.sqrt(0.5)))


@moves
def Cast(
    x: Array, like: Array = None, *, to: int = 0, saturate: int = 1, round_mode: str = "up"
) -> Array:
    """The last two attributes bear only on the 8-bit floats, which are left to the reference."""
    dtype = dtype_of(to) if like is None else like.dtype
    ordinary = all(is_plain(each) or each.name == "bfloat16" for each in (x.dtype, dtype))
    if not ordinary and x.dtype != dtype:
        raise Unsupported(f"a cast from {x.dtype} to {dtype} is not covered")
    return xp.cast(x, dtype)


moves(Cast, "CastLike")
