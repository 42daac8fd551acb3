"""exp, log, tanh and erf as polynomials. LLVM's own would call the C library item by item."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from anabranch.native.llvm.numbers import F32, F64, I32, I64, Val

if TYPE_CHECKING:
    from anabranch.native.kernels.formulas import Formulas

# ln 2 in two parts, the first so short that its product with any exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = -2.121944400546905827678785e-4
# Half of pi in three parts, the first two so short that their products with a count are exact.
_HALF_PI = 1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21
_LARGEST_ANGLE = 1e6
_POINTS = 256


def _horner(emit: "Formulas", x: Val, coefficients: Sequence[float]) -> Any:
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = emit.multiply_add(x, total, coefficient)
    return total


def _bits(x: Val) -> tuple[Any, int, int]:
    """The integer type of a float's bits, its fraction's width and its exponent's bias."""
    return (I32, 23, 127) if x.dtype == F32 else (I64, 52, 1023)


def _split_exponent(emit: "Formulas", x: Val) -> tuple[Any, Any]:
    """An integer n and a small p, such that e**x = 2**n * (1 + p)."""
    integer, fraction, _ = _bits(x)
    # Adding this rounds to a whole number, which can then be read from the low bits.
    shifter = emit.fn.value(1.5 * 2**fraction, x.dtype)
    shifted = emit.multiply_add(x, math.log2(math.e), shifter)
    n = shifted - shifter
    r = emit.multiply_add(n, -_LN2_LOW, emit.multiply_add(n, -_LN2_HIGH, x))
    series = [1 / math.factorial(k) for k in range(2, 8 if x.dtype == F32 else 14)]
    p = emit.multiply_add(r * r, _horner(emit, r, series), r)
    return shifted.reinterpret(integer) - shifter.reinterpret(integer), p


def _power_of_two(n: Val, like: Val) -> Any:
    _, fraction, bias = _bits(like)
    return ((n + bias) << fraction).reinterpret(like.dtype)


def exp(emit: "Formulas", x: Val) -> Any:
    limit = 110.0 if x.dtype == F32 else 750.0
    x = emit.select(x > limit, limit, emit.select(x < -limit, -limit, x))
    n, p = _split_exponent(emit, x)
    # In two steps, to overflow and to underflow gradually as the true value does.
    half = n >> 1
    return (p + 1.0) * _power_of_two(half, x) * _power_of_two(n - half, x)


def _sine_and_cosine(emit: "Formulas", x: Val, terms: int) -> tuple[Any, Any]:
    """Of a float64 up to `_LARGEST_ANGLE`."""
    shifter = emit.fn.value(1.5 * 2**52, F64)
    shifted = emit.multiply_add(x, 2 / math.pi, shifter)
    n, quarter, r = shifted - shifter, shifted.reinterpret(I64), x
    for piece in _HALF_PI:
        r = r - n * piece
    square = r * r
    sine, cosine = (
        _horner(emit, square, [(-1) ** k / math.factorial(2 * k + odd) for k in range(terms)])
        for odd in (1, 0)
    )
    sine, swapped = r * sine, (quarter & 1).ne(0)
    sine, cosine = emit.select(swapped, cosine, sine), emit.select(swapped, sine, cosine)
    return (
        emit.select((quarter & 2).ne(0), -sine, sine),
        emit.select(((quarter + 1) & 2).ne(0), -cosine, cosine),
    )


def complex_exp(emit: "Formulas", z: Val) -> Any:
    fn, x, angle = emit.fn, z.real, z.imag.cast(F64)
    size = exp(emit, x).cast(F64)
    sine, cosine = _sine_and_cosine(emit, angle, 6 if x.dtype == F32 else 9)
    sine = emit.select(angle.eq(0.0), angle, sine)
    result = fn.var(fn.pair(size * cosine, size * sine).cast(z.dtype))
    largest = 80.0 if x.dtype == F32 else 700.0
    usual = (emit.absolute(x) < largest) & (emit.absolute(angle) < _LARGEST_ANGLE)
    with fn.when(fn.any(~usual), rarely=True):
        result.value = emit.select(usual, result.value, emit.numpy_loop(np.exp, z))
    return result.value


def tanh(emit: "Formulas", x: Val) -> Any:
    size = emit.absolute(x)
    n, p = _split_exponent(emit, emit.select(size > 20.0, 40.0, size + size))
    scale = _power_of_two(n, x)
    grown = emit.multiply_add(scale, p, scale - 1.0)
    return emit.intrinsic("copysign", grown / (grown + 2.0), x)


def log(emit: "Formulas", x: Val) -> Any:
    integer, fraction, bias = _bits(x)
    tiny = x < 2.0 ** (1 - bias)
    bits = emit.select(tiny, x * 2.0**fraction, x).reinterpret(integer)
    # x = 2**n * (1 + f), with 1 + f within a factor of the root of 2 from 1.
    n = (bits - emit.fn.value(math.sqrt(0.5), x.dtype).reinterpret(integer)) >> fraction
    f = (bits - (n << fraction)).reinterpret(x.dtype) - 1.0
    n = emit.select(tiny, n - fraction, n).cast(I32).cast(x.dtype)
    s = f / (f + 2.0)
    series = [2 / (2 * k + 1) for k in range(1, 6 if x.dtype == F32 else 12)]
    half_square = 0.5 * f * f
    tail = s * emit.multiply_add(s * s, _horner(emit, s * s, series), half_square)
    result = emit.multiply_add(
        n, _LN2_HIGH, f - (half_square - emit.multiply_add(n, _LN2_LOW, tail))
    )
    special = emit.select(x.eq(0.0), -math.inf, emit.select(x < 0.0, math.nan, x))
    return emit.select((x > 0.0) & (x < math.inf), result, special)


def _fit(function: Callable[[float], float], degree: int) -> list[float]:
    """A polynomial that is close to a function from -1 to 1."""
    # Its Chebyshev series, from so many points that their rounding errors cancel.
    angles = [math.pi * (n + 0.5) / _POINTS for n in range(_POINTS)]
    middle = function(0.0)
    samples = [(angle, function(math.cos(angle)) - middle) for angle in angles]
    series = [
        math.fsum(value * math.cos(k * angle) for angle, value in samples) * 2 / _POINTS
        for k in range(degree + 1)
    ]
    series[0] = series[0] / 2 + middle
    return [float(coefficient) for coefficient in np.polynomial.chebyshev.cheb2poly(series)]


@cache
def _erf_tables(single: bool) -> tuple[float, list[float], float, float, list[float]]:
    last = 4.0 if single else 6.0
    near = [
        2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1))
        for k in range(10 if single else 19)
    ]
    near[0] -= 1
    # From 1 to `last`, erfc(x) * exp(x * x) is nearly a straight line in 1 / (x + 2).
    middle, radius = (1 / 3 + 1 / (last + 2)) / 2, (1 / 3 - 1 / (last + 2)) / 2

    def scaled_erfc(u: float) -> float:
        x = 1 / (middle + radius * u) - 2
        return math.erfc(x) * math.exp(x * x)

    return last, near, 1 / radius, middle / radius, _fit(scaled_erfc, 6 if single else 16)


def erf(emit: "Formulas", x: Val) -> Any:
    last, near, scale, shift, far = _erf_tables(x.dtype == F32)
    size = emit.absolute(x)
    size = emit.select(size > last, last, size)
    square = size * size
    small = emit.multiply_add(size, _horner(emit, square, near), size)
    n, p = _split_exponent(emit, -square)
    tail = (p + 1.0) * _power_of_two(n, x) * _horner(emit, scale / (size + 2.0) - shift, far)
    return emit.intrinsic("copysign", emit.select(size < 1.0, small, 1.0 - tail), x)
