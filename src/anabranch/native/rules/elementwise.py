"""Elementwise ops on arrays. Their results are lazy, so that their users can fuse with them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anabranch.native.kernels.complexes import multiplies_alike_backwards
from anabranch.native.kernels.nest import BORROWED_COST
from anabranch.native.llvm.numbers import BOOL, DType, equal, negate
from anabranch.native.regions.segment import Segment, apart, same_view
from anabranch.native.regions.values import (
    NONE,
    Array,
    Const,
    Decline,
    Lazy,
    Numeric,
    Scalar,
    Shape,
    Value,
    constant,
    settled,
    size_of,
    static,
)
from anabranch.native.rules import scalars, views
from anabranch.native.rules.dtypes import (
    astype,
    check_cast,
    common_dtype,
    convert,
    dtype_option,
    loop_dtypes,
    numeric,
    tensor,
)
from anabranch.native.rules.registry import rule
from anabranch.ops import OPS, Op

#: Longer chains are cut, to bound the size of a kernel and the depth of its expression.
_MOST_NODES = 80
#: Hundredths of a nanosecond for each item, where that is more than an addition's.
_COSTS = {np.divide: 15, np.sqrt: 25, np.floor_divide: 200, np.remainder: 200}
_ROUNDING_COST = 50
#: What `**` does for these powers.
_SHORT_CUTS = {0.5: "np.sqrt", -1: "np.reciprocal"}
_PRODUCTS = np.multiply, np.square
_COMPLEX_COSTS: dict[Any, int] = {np.divide: 100, np.exp: 200, **dict.fromkeys(_PRODUCTS, 20)}
_COMPLEX_COSTS |= dict.fromkeys((np.add, np.subtract, np.negative, np.conjugate), 6)


def broadcast(code: Segment, shapes: Sequence[Shape]) -> Shape:
    """Only an extent that is known to be 1 stretches; any others have to be equal."""
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        extents = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
        extent = extents[0] if extents else 1
        for other in extents[1:]:
            extent = code.same(extent, other)
        result.append(extent)
    return tuple(result)


def check_fits(code: Segment, shape: Shape, target: Shape) -> None:
    """Check that a shape broadcasts to a target's."""
    for axis in range(-len(shape), 0):
        if shape[axis] != 1:
            code.same(shape[axis], target[axis] if len(target) >= -axis else 1)


def _spread(shape: Shape) -> int:
    return sum(extent != 1 for extent in shape)


def _gives_c_order(operands: Sequence[Value]) -> bool:
    """NumPy lays a result out as its operands are, and a lazy one is always in C's order."""
    tensors = [settled(each) for each in operands if isinstance(each, Array | Lazy)]
    turned = [each for each in tensors if isinstance(each, Array) and each.order]
    plain = [each for each in tensors if each not in turned and _spread(each.shape) == 2]
    return not turned or (bool(plain) and all(len(each.shape) <= 2 for each in tensors))


def require_c_order(operands: Sequence[Value]) -> None:
    if not _gives_c_order(operands):
        raise Decline("a transposed or Fortran-ordered operand")


def _transposed(code: Segment, op: Op, operands: Sequence[Numeric]) -> Array:
    """On matrices in Fortran's order: the transpose of what their transposes give."""
    code.check(
        all(len(each.shape) <= 2 for each in operands), "a transposed or Fortran-ordered operand"
    )
    code.flush()
    flipped: list[Numeric] = []
    for each in operands:
        if not isinstance(each, Scalar):
            views.check_order(code, each := code.force(each))
            for stride in each.strides if each.order else ():
                code.check(negate(equal(stride, 0)), "a broadcast operand")
            each = views.pick_axes(each, [1, 0] if len(each.shape) == 2 else [0, None])
        flipped.append(each)
    return replace(views.pick_axes(code.force(apply(code, op, *flipped)), [1, 0]), whole=True)


def lazy(
    code: Segment,
    dtype: DType,
    formula: Callable[..., Any],
    operands: Sequence[Numeric],
    cost: int = 3,
) -> Lazy:
    shape = broadcast(code, [operand.shape for operand in operands])
    if all(_spread(operand.shape) < _spread(shape) for operand in operands):
        code.check_size(shape)
    for operand in operands:
        # A stretched operand would be computed again for each of its copies.
        if isinstance(operand, Lazy) and (
            _spread(operand.shape) < _spread(shape) or operand.nodes > _MOST_NODES
        ):
            code.force(operand)
    return Lazy(dtype, shape, formula, [settled(operand) for operand in operands], cost)


def _prepared(code: Segment, operand: Numeric, dtype: DType) -> Numeric:
    return convert(code, operand, dtype) if isinstance(operand, Scalar) else operand


def cast(code: Segment, value: Numeric, dtype: DType) -> Numeric:
    if isinstance(value, Scalar):
        return convert(code, value, dtype)
    if value.dtype == dtype:
        return value
    check_cast(value.dtype, dtype)
    return Lazy(dtype, value.shape, lambda emit, x: astype(x, dtype), [value])


def apply(code: Segment, op: Op | str, *values: Value, any_layout: bool = False) -> Numeric:
    op = OPS[op] if isinstance(op, str) else op
    if len(values) != op.variant.nin:
        raise Decline("arguments that the generated kernel does not take")
    operands = [numeric(code, value) for value in values]
    if all(isinstance(operand, Scalar) for operand in operands):
        if op.rule != "ufunc" and not all(isinstance(value, Scalar) for value in values):
            is_real = all(operand.dtype.kind != "c" for operand in operands)
            code.check(is_real or op.variant is not np.power, "a power of an array with no axes")
            op = OPS[f"np.{op.variant.__name__}"]
        return scalars.compute(code, op, operands)  # type: ignore[arg-type, return-value]
    if not any_layout and not _gives_c_order(operands):
        return _transposed(code, op, operands)
    dtype, result = loop_dtypes(op.variant, operands)
    if op.variant is np.power and (simpler := _simple_power(code, op, dtype, *operands)):
        return simpler
    if dtype.char not in op.rows:
        raise Decline(f"no native row for {dtype}")

    def formula(emit: Any, *items: Any) -> Any:
        return emit.evaluate(op, *(item.cast(dtype) for item in items))

    prepared = [_prepared(code, operand, dtype) for operand in operands]
    value = lazy(code, result, formula, prepared, _cost(op, dtype))
    if _has_two_loops(op, dtype):
        if not (op.variant is np.multiply and multiplies_alike_backwards(dtype)):
            check_forward(code, operands)
        code.check(len(value.shape) < 2 or negate(equal(size_of(value.shape), 1)), "a single item")
    return value


def _cost(op: Op, dtype: DType) -> int:
    if dtype.kind == "c":
        return _COMPLEX_COSTS.get(op.variant, BORROWED_COST)
    usual = _ROUNDING_COST if op.rounds else 3 if op.formula else BORROWED_COST
    return _COSTS.get(op.variant, usual)


def _has_two_loops(op: Op, dtype: DType) -> bool:
    """Whether NumPy may have a vector loop, and a plain one with other bits for odd operands."""
    if dtype.kind == "c":
        return op.variant in (*_PRODUCTS, np.absolute, np.power)
    return not op.formula


def check_forward(code: Segment, operands: Sequence[Value]) -> None:
    """NumPy's vector loops, whose bits we give, are not for arrays that run backwards."""
    for operand in map(settled, operands):
        for stride in (operand.explicit_strides or ()) if isinstance(operand, Array) else ():
            code.check(stride >= 0, "a reversed operand")


def _check_vector_output(code: Segment, output: Array, operands: Sequence[Value]) -> None:
    """NumPy takes its plain loop for an output of one item, or one that lies among the operands."""
    check_forward(code, [output])
    code.check(negate(equal(size_of(output.shape), 1)), "a single item")
    for other in map(settled, operands):
        if isinstance(other, Array) and not same_view(other, output):
            code.check(apart(code.fn, output, other))


def _simple_power(
    code: Segment, op: Op, dtype: DType, base: Numeric, power: Numeric
) -> Numeric | None:
    if dtype.kind == "c":
        return _complex_power(code, op, base, power)
    if not (isinstance(power, Scalar) and power.is_constant and base.dtype != BOOL):
        return None
    has_short_cuts = op.rule != "ufunc" and power.weak is True and base.dtype.kind == "f"
    if has_short_cuts and power.value in _SHORT_CUTS:
        return apply(code, _SHORT_CUTS[power.value], base, any_layout=True)
    if power.value != 2 and not (dtype.kind in "iu" and 2 < power.value <= 8):
        return None

    def formula(emit: Any, x: Any) -> Any:
        product = x = x.cast(dtype)
        for _ in range(int(power.value) - 1):
            product = product * x
        return product

    return lazy(code, dtype, formula, [base])


def _complex_power(code: Segment, op: Op, base: Numeric, power: Numeric) -> Numeric | None:
    if op.rule == "ufunc" or not isinstance(power, Scalar):
        return None
    if power.weak is True and power.dtype.kind == "i" and power.value == 2:
        return apply(code, "np.square", base)
    # The operator has short cuts for small powers, which vary with NumPy's version.
    code.check(power.dtype.kind == "c" or power.value > 2, "a small power of a complex array")
    return None


def assign(code: Segment, target: Array, value: Numeric) -> None:
    check_fits(code, value.shape, target.shape)
    if isinstance(value, Lazy) and _spread(value.shape) < _spread(target.shape):
        value = code.force(value)
    extra = len(value.shape) - len(target.shape)
    if extra > 0:
        array = code.force(value)
        value = array.view(array.shape[extra:], array.strides[extra:])
    code.store(target, cast(code, value, target.dtype))


def _into(code: Segment, op: Op, target: Value, operands: Sequence[Value]) -> Value:
    """Run an op with an existing array as its output."""
    array = code.force(target)
    result = apply(code, op, *map(settled, operands), any_layout=True)
    if not np.can_cast(result.dtype, array.dtype, "same_kind") or len(result.shape) > len(
        array.shape
    ):
        raise Decline("a result that its output cannot take")
    if _has_two_loops(op, loop_dtypes(op.variant, [numeric(code, x) for x in operands])[0]):
        _check_vector_output(code, array, operands)
    assign(code, array, result)
    return array


@rule("operator")
def _operator(code: Segment, op: Op, /, *operands: Value) -> Value:
    return apply(code, op, *operands)


@rule("ufunc")
def _ufunc(code: Segment, op: Op, /, *operands: Value, out: Value | None = None) -> Value:
    return apply(code, op, *operands) if out is None else _into(code, op, out, operands)


@rule("in_place")
def _in_place(code: Segment, op: Op, target: Value, other: Value, /) -> Value:
    if isinstance(target, Scalar):
        return apply(code, op, target, other)
    return _into(code, op, tensor(target), (target, other))


@rule("where")
def _where(code: Segment, op: Op, condition: Value, /, *choices: Value) -> Value:
    if not choices:
        from anabranch.native.rules.indexing import nonzero

        return nonzero(code, OPS["np.nonzero"], condition)
    if len(choices) != 2:
        raise Decline("arguments that the generated kernel does not take")
    test, *operands = (numeric(code, value) for value in (condition, *choices))
    require_c_order([test, *operands])
    dtype = common_dtype(operands)

    def formula(emit: Any, test: Any, yes: Any, no: Any) -> Any:
        return emit.select(test.cast(BOOL), yes.cast(dtype), no.cast(dtype))

    return lazy(code, dtype, formula, [test, *(_prepared(code, each, dtype) for each in operands)])


@rule("clip")
def _clip(code: Segment, op: Op, a: Value, low: Value = NONE, high: Value = NONE, /) -> Value:
    value = numeric(code, a)
    if isinstance(value, Scalar):
        value = Scalar(value.dtype, value.value)
    bounds = {
        name: numeric(code, bound)
        for name, bound in (("np.maximum", low), ("np.minimum", high))
        if not (isinstance(bound, Const) and bound.value is None)
    }
    if not bounds:
        raise Decline("no bounds")
    require_c_order([value])
    value = cast(code, value, common_dtype([value, *bounds.values()]))
    for name, bound in bounds.items():
        value = apply(code, name, value, bound)
    return value


@rule("astype")
def _astype(
    code: Segment, op: Op, a: Value, /, dtype: Value, *, copy: Value | None = None
) -> Value:
    if isinstance(a, Scalar):
        return convert(code, a, dtype_option(dtype, a.dtype))
    array = tensor(a)
    wanted = dtype_option(dtype, np.dtype(float))
    if wanted == array.dtype and not static(copy or constant(True)):
        return array
    require_c_order([array])
    return code.copy(cast(code, array, wanted))


@rule("copy")
def _copy(code: Segment, op: Op, a: Value, /) -> Value:
    if op.name == "np.copy":
        require_c_order([a])
    return code.copy(tensor(a))


@rule("fill_in_place")
def _fill_in_place(code: Segment, op: Op, a: Value, value: Value, /) -> Value:
    assign(code, code.force(a), scalars.scalar(value))
    return NONE
