"""Python's complex numbers, as pairs of floats. NumPy's are left to NumPy."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from anabranch.native.llvm import capi
from anabranch.native.llvm.ir import F64
from anabranch.native.regions.segment import Segment
from anabranch.native.regions.values import Decline, Group, Scalar, Value
from anabranch.native.rules.dtypes import as_value, convert
from anabranch.native.rules.registry import rule
from anabranch.ops import Op


def is_complex(value: Value) -> bool:
    return isinstance(value, Group) and value.kind is complex


def _real(code: Segment, value: Value) -> Any:
    if not isinstance(value, Scalar):
        raise Decline("a part that is not a real number")
    return as_value(code, convert(code, value, F64))


def _parts(code: Segment, value: Value) -> list[Any]:
    if isinstance(value, Group) and value.kind is complex:
        return [_real(code, part) for part in value.items]
    if not isinstance(value, Scalar) or value.weak is not True:
        raise Decline("complex arithmetic of NumPy's")
    return [_real(code, value), code.fn.value(0.0, F64)]


def _pair(*parts: Any) -> Group:
    return Group(complex, tuple(Scalar(F64, part, True) for part in parts))


def compute(code: Segment, op: Op, operands: Sequence[Value]) -> Value:
    """Python's own formulas, for results where its versions agree: finite, with no zero to sign."""
    (a, b), *other = (_parts(code, operand) for operand in operands)
    exponent = operands[-1]
    if op.variant is np.absolute:
        size = capi.call(code.fn, "hypot", F64, a, b)
        code.check(size < math.inf)
        return Scalar(F64, size, True)
    if op.variant is np.negative:
        return _pair(-a, -b)
    c, d = other[0] if other else (a, b)
    if op.variant is np.power and isinstance(exponent, Scalar) and exponent.value == 2:
        (c, d), formula = (a, b), _FORMULAS[np.multiply]
    elif (formula := _FORMULAS.get(op.variant)) is None:
        raise Decline("complex arithmetic that only Python does")
    real, imaginary = formula(a, b, c, d)
    code.check(code.emit.absolute(real) + code.emit.absolute(imaginary) < math.inf)
    if not all(map(is_complex, operands)):
        code.check(real.ne(0.0) & imaginary.ne(0.0))
    return _pair(real, imaginary)


_FORMULAS: dict[Any, Any] = {
    np.add: lambda a, b, c, d: (a + c, b + d),
    np.subtract: lambda a, b, c, d: (a - c, b - d),
    np.multiply: lambda a, b, c, d: (a * c - b * d, a * d + b * c),
}


@rule("complex")
def _complex(code: Segment, op: Op, real: Value, imaginary: Value, /) -> Value:
    return _pair(_real(code, real), _real(code, imaginary))
