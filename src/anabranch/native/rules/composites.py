"""Everyday NumPy functions that are a few other rules put together, with NumPy's own bits."""

import math

from anabranch.native.llvm.numbers import BOOL, F64
from anabranch.native.regions.segment import Segment
from anabranch.native.regions.values import (
    NONE,
    Array,
    Decline,
    Group,
    Numeric,
    Scalar,
    Value,
    constant,
    static,
    truth,
)
from anabranch.native.rules import reductions, scalars, views
from anabranch.native.rules.dtypes import common_dtype, numeric, tensor
from anabranch.native.rules.elementwise import apply, cast, require_c_order
from anabranch.native.rules.registry import rule
from anabranch.ops import Op

_RTOL, _ATOL, _ZERO = constant(1e-5), constant(1e-8), constant(0)


def _all(code: Segment, flags: Numeric) -> Value:
    is_scalar = isinstance(flags, Scalar)
    return truth(
        scalars.truth_of(code, flags) if is_scalar else reductions.total(code, "all", flags, BOOL)
    )


@rule("isclose")
def _isclose(
    code: Segment, op: Op, a: Value, b: Value, /, rtol: Value = _RTOL, atol: Value = _ATOL
) -> Value:
    x, y = numeric(code, a), numeric(code, b)
    if isinstance(y, Scalar) and y.weak is True:
        y = Scalar(F64, cast(code, y, F64).value, True)  # type: ignore[union-attr]
    if y.dtype != F64 or x.dtype != F64 or not all(isinstance(t, Scalar) for t in (rtol, atol)):
        raise Decline("operands that are not float64")
    gap = apply(code, "np.absolute", apply(code, "np.subtract", x, y))
    size = apply(code, "np.absolute", y)
    allowed = apply(code, "np.add", atol, apply(code, "np.multiply", rtol, size))
    near = apply(code, "np.less_equal", gap, allowed)
    near = apply(code, "np.bitwise_and", near, apply(code, "np.less", size, constant(math.inf)))
    flags = apply(code, "np.bitwise_or", near, apply(code, "np.equal", x, y))
    return flags if op.variant == "isclose" else _all(code, flags)


@rule("array_equal")
def _array_equal(code: Segment, op: Op, a: Value, b: Value, /) -> Value:
    code.check(len(tensor(a).shape) == len(tensor(b).shape), "arrays of different ranks")
    for x, y in zip(tensor(a).shape, tensor(b).shape, strict=True):
        code.same(x, y)
    return _all(code, apply(code, "np.equal", a, b))


@rule("round")
def _round(code: Segment, op: Op, a: Value, /, decimals: Value = _ZERO) -> Value:
    value, places = numeric(code, a), static(decimals)
    if value.dtype.kind != "f" or type(places) is not int or not 0 <= places <= 8:
        raise Decline("an unusual rounding")
    if not places:
        return apply(code, "np.rint", value)
    scale = constant(10.0**places)
    return apply(
        code, "np.divide", apply(code, "np.rint", apply(code, "np.multiply", value, scale)), scale
    )


@rule("divmod")
def _divmod(code: Segment, op: Op, x: Value, y: Value, /) -> Value:
    operands = scalars.scalar(x), scalars.scalar(y)
    return Group(tuple, (apply(code, "floordiv", *operands), apply(code, "mod", *operands)))


@rule("flip")
def _flip(code: Segment, op: Op, m: Value, /, axis: Value = NONE) -> Value:
    rank = len(tensor(m).shape)
    code.check(rank > 0, "an array with no axes")
    array = code.force(m)
    for at in range(rank) if views.is_none(axis) else views.axes_of(axis, rank):
        array = views.narrow(
            array, at, code.fn.maximum(array.shape[at] - 1, 0), array.shape[at], -1
        )
    return array


@rule("cross")
def _cross(code: Segment, op: Op, a: Value, b: Value, /) -> Value:
    shapes = tensor(a).shape, tensor(b).shape
    code.check(len(shapes[0]) == len(shapes[1]) > 0, "vectors that have to broadcast")
    shape = (*map(code.same, *shapes),)
    code.same(shape[-1], 3)
    dtype = common_dtype([tensor(a), tensor(b)])
    code.check(dtype.kind == "f", "vectors of integers")
    code.flush()
    x, y = code.force(a), code.force(b)
    require_c_order([x])
    require_c_order([y])
    result = code.allocate(dtype, code.canonical(shape))

    def part(array: Array, index: int) -> Array:
        return views.narrow(array, len(shape) - 1, index % 3, 1)

    for n in range(3):
        terms = (apply(code, "np.multiply", part(x, n + i), part(y, n + 3 - i)) for i in (1, 2))
        code.fill(part(result, n), apply(code, "np.subtract", *terms))
    return result
