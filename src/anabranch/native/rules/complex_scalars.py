"""Operators on single complex numbers, which Python and NumPy each round in their own way."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from anabranch.native.kernels import complexes
from anabranch.native.llvm import capi
from anabranch.native.llvm.numbers import BOOL, C128, F64, I64, Val
from anabranch.native.regions.segment import Segment
from anabranch.native.regions.values import Decline, Scalar
from anabranch.native.rules.dtypes import Ambiguous, as_value, convert, loop_dtypes
from anabranch.ops import Op

#: From Python 3.14 a real operand is not given an imaginary zero, which shows in signs of zeros.
_REALS_STAY_REAL = math.copysign(1, (complex(0, -0.0) + 0.0).imag) < 0


def compute(code: Segment, op: Op, operands: Sequence[Scalar]) -> Scalar:
    first, last = operands[0], operands[-1]
    if any(isinstance(operand.weak, Val) for operand in operands):
        raise Ambiguous
    dtype, result = loop_dtypes(op.variant, operands)
    if dtype.char not in op.rows:
        raise Decline(f"no native row for {dtype}")
    values = [as_value(code, convert(code, operand, dtype)) for operand in operands]
    # A float64 is a float, so Python's complex number answers for it.
    if first.weak and (last.weak or (first.dtype == C128 and last.dtype == F64)):
        return Scalar(result, _pythons(code, op, operands, values), True)
    # Scalars of types that have to be promoted go through the ufunc.
    is_own = any(operand.dtype == dtype and not operand.weak for operand in operands)
    if op.variant is np.multiply and is_own:
        return Scalar(result, _product(*values, python=False))
    if op.variant is np.absolute:
        return Scalar(result, code.emit.numpy_loop(np.hypot, values[0].real, values[0].imag))
    code.check(is_own or op.variant is not np.power, "a power of mixed types")
    return Scalar(result, code.emit.evaluate(op, *values))


def _product(x: Val, y: Val, *, python: bool = True) -> Any:
    if (how := complexes.product_of(operator.mul, x.dtype, python)) is None:
        raise Decline("a product that rounds in an unknown way")
    return complexes.multiply(x, y, how)


def _pythons(code: Segment, op: Op, operands: Sequence[Scalar], values: list[Val]) -> Any:
    """For results that are finite: Python raises for the others, and its versions differ."""
    x, y, ufunc = values[0], values[-1], op.variant
    if ufunc in (np.equal, np.not_equal):
        inexact = any(each.dtype == I64 and each.value not in (0, 1, -1) for each in operands)
        code.check(not inexact, "a comparison that Python makes exactly")
        return code.emit.evaluate(op, x, y)
    real = [operand.dtype.kind != "c" for operand in operands]
    if ufunc is np.absolute:
        result = capi.call(code.fn, "hypot", F64, x.real, x.imag)
    elif ufunc is np.power:
        code.check(operands[1].value == 2 and operands[1].dtype != BOOL, "a power other than 2")
        result = _product(code.fn.value(1, C128), _product(x, x))
    elif _REALS_STAY_REAL and any(real):
        result = _mixed(code, op, x, y, real[0])
    elif ufunc is np.multiply:
        result = _product(x, y)
    elif ufunc is np.divide:
        is_plain = complexes.product_of(operator.mul, C128, True) is complexes.Product.PLAIN
        code.check(is_plain, "a quotient that rounds in an unknown way")
        result = complexes.divide(code.emit, x, y, by_reciprocal=False)
    else:
        result = code.emit.evaluate(op, *values)
    code.check((result - result).eq(0))
    return result


def _mixed(code: Segment, op: Op, x: Val, y: Val, real_first: bool) -> Any:
    if op.variant is np.divide and real_first:
        raise Decline("a real number over a complex one")
    apply, other = getattr(operator, op.name.removeprefix("i")), y if real_first else x
    if op.variant in (np.multiply, np.divide):
        imag = apply(other.imag, (x if real_first else y).real)
    else:
        imag = -other.imag if real_first and op.variant is np.subtract else other.imag
    return code.fn.pair(apply(x.real, y.real), imag)
