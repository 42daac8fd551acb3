"""Making complex numbers, and taking them apart."""

from dataclasses import replace

from anabranch.native.llvm.numbers import BOOL, C128, F64, part_of
from anabranch.native.regions.segment import Segment
from anabranch.native.regions.values import Array, Decline, Lazy, Numeric, Scalar, Value, constant
from anabranch.native.rules import elementwise, scalars
from anabranch.native.rules.dtypes import as_value, convert, numeric, tensor
from anabranch.native.rules.registry import rule
from anabranch.ops import Op

_ZERO = constant(0)


@rule("complex")
def _complex(code: Segment, op: Op, real: Value, imag: Value = _ZERO, /) -> Value:
    if imag is _ZERO:
        return replace(convert(code, scalars.scalar(real), C128), weak=True)
    parts = (as_value(code, convert(code, scalars.scalar(each), F64)) for each in (real, imag))
    return Scalar(C128, code.fn.pair(*parts), True)


def copied_part(code: Segment, value: Numeric, name: str) -> Numeric:
    """The real or the imaginary part, for arithmetic: it need not be a view."""
    if isinstance(value, Scalar):
        return Scalar(part_of(value.dtype), getattr(value.value, name), value.weak)
    return Lazy(part_of(value.dtype), value.shape, lambda emit, z: getattr(z, name), [value])


def squared_size(code: Segment, value: Numeric) -> Numeric:
    if value.dtype.kind != "c":
        return elementwise.apply(code, "np.square", value)
    parts = (squared_size(code, copied_part(code, value, name)) for name in ("real", "imag"))
    return elementwise.apply(code, "np.add", *parts)


@rule("part")
def _part(code: Segment, op: Op, value: Value, /) -> Value:
    number = value if isinstance(value, Scalar) else tensor(value)
    if number.dtype.kind != "c":
        code.check(op.variant == "real" and number.dtype != BOOL, "a part that is not there")
        return number
    if isinstance(number, Scalar):
        return copied_part(code, number, op.variant)
    array, dtype = code.force(number), part_of(number.dtype)
    narrow: Array = replace(array, dtype=dtype)
    offset = dtype.itemsize * (op.variant == "imag")
    return narrow.view(array.shape, array.strides, offset, array.order)


@rule("conjugate")
def _conjugate(code: Segment, op: Op, value: Value, /) -> Value:
    number = value if isinstance(value, Scalar) else tensor(value)
    if number.dtype.kind != "c":
        code.check(number.dtype != BOOL, "the conjugate of a bool")
        return number
    result = elementwise.apply(code, "np.conjugate", number)
    return replace(result, weak=number.weak) if isinstance(number, Scalar) else result


@rule("angle")
def _angle(code: Segment, op: Op, z: Value, /) -> Value:
    number = numeric(code, z)
    if number.dtype.kind != "c":
        raise Decline("the angle of a real number")
    elementwise.require_c_order([number])
    elementwise.check_forward(code, [number])
    parts = (copied_part(code, number, name) for name in ("imag", "real"))
    return elementwise.apply(code, "np.arctan2", *parts)
