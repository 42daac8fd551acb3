"""Reductions, which end a fused chain, and the statistics that are built from them."""

from dataclasses import replace
from typing import Any

import numpy as np

from anabranch.native.kernels.nest import Reduction
from anabranch.native.kernels.reducers import reducer
from anabranch.native.llvm.numbers import BOOL, F64, I64, U64, DType, Val, part_of
from anabranch.native.regions.segment import Segment
from anabranch.native.regions.values import (
    NONE,
    Array,
    Decline,
    Numeric,
    Ramp,
    Scalar,
    Value,
    c_strides,
    constant,
    settled,
    size_of,
    static,
)
from anabranch.native.rules import complexes, elementwise, rows, views
from anabranch.native.rules.dtypes import tensor
from anabranch.native.rules.registry import rule
from anabranch.ops import Op

_FALSE, _ZERO = constant(False), constant(0)
_COUNT_IS_AN_INT = not isinstance(np.count_nonzero(np.empty(0)), np.generic)


def total(code: Segment, name: str, value: Numeric, dtype: DType, last: bool = True) -> Val:
    """Reduce over every axis."""
    result = reduce(code, name, value, dtype, range(len(value.shape)), False, last)
    assert isinstance(result, Scalar)
    return result.value  # type: ignore[no-any-return]


def reduce(
    code: Segment, name: str, value: Numeric, dtype: DType, axes: Any, keep: bool, last: bool = True
) -> Scalar | Array:
    """`dtype` is what the terms are cast to."""
    shape, axes = code.canonical(value.shape), frozenset(axes)
    for axis in axes if name.endswith(("max", "min")) else ():
        code.check(shape[axis] > 0, "an empty axis")
    name, by_position = {"any": "max", "all": "min"}.get(name, name), name.startswith("arg")
    if dtype.kind == "c" and name != "sum":
        raise Decline(f"no native row for {dtype}")
    if dtype.kind in "fc" and name in ("sum", "prod") and len(shape) > 1:
        code.check_axes(shape)
    kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))
    spread = [axis for axis, extent in enumerate(shape) if extent != 1]
    whole = axes.issuperset(spread)
    marks = [axis in axes for axis in spread]
    trailing = whole or (marks[-1] and marks == sorted(marks))
    if marks and marks[-1] and not trailing:
        raise Decline("axes that do not adjoin")
    # Along the last axis, where NumPy sums pairwise, float64 makes a float32 sum as accurate.
    widens = name == "sum" and dtype.kind in "fc" and trailing
    plan = reducer(name, np.promote_types(dtype, F64) if widens else dtype)
    terms, result = [elementwise.cast(code, value, dtype)], I64 if by_position else dtype
    if by_position:
        steps = c_strides([n if axis in axes else 1 for axis, n in enumerate(shape)], 1)
        terms.append(Ramp(I64, shape, 0, 0, tuple(s * (a in axes) for a, s in enumerate(steps))))
    final = kept if keep else tuple(n for axis, n in enumerate(shape) if axis not in axes)
    if whole:
        item = code.reduce(
            shape, Reduction(plan, terms, frozenset(range(len(shape)))), last and not final
        )
        number = Scalar(result, item[-1].cast(result))
        if not final:
            return number
        array = code.allocate(result, final)
        code.fn.store(number.value, array.data)
        return array
    targets = [code.allocate(each, kept) for each in ((result,) if trailing else plan.dtypes)]
    for target, start in zip(() if trailing else targets, plan.start, strict=False):
        code.fill(target, Scalar(target.dtype, start))
    code.reduce(shape, Reduction(plan, terms, axes, targets), last)
    return replace(targets[-1], shape=final)


def _operand(code: Segment, a: Value, axis: Value, may_turn: bool) -> tuple[Numeric, list[int]]:
    value = tensor(a)
    rank = len(value.shape)
    axes = list(range(rank)) if views.is_none(axis) else views.axes_of(axis, rank)
    if not rank or not axes:
        raise Decline("an unusual choice of axes")
    if isinstance(value, Array):
        code.check(
            not value.order or (may_turn and rank == 2), "a transposed or Fortran-ordered operand"
        )
        views.check_order(code, value)
        if value.order:
            return views.pick_axes(value, [1, 0]), [1 - axis for axis in axes]
    return value, axes


def sum_dtype(dtype: DType) -> DType:
    return {"f": dtype, "c": dtype, "u": U64}.get(dtype.kind, I64)


def _float_dtype(dtype: DType) -> DType:
    return dtype if dtype.kind in "fc" else F64


def _divide(code: Segment, value: Numeric, count: Any) -> Numeric:
    divisor = Scalar(F64, count.cast(F64) if isinstance(count, Val) else float(count))
    return elementwise.cast(code, elementwise.apply(code, "np.divide", value, divisor), value.dtype)


@rule("reduce")
def _reduce(
    code: Segment, op: Op, a: Value, /, axis: Value = NONE, *, keepdims: Value = _FALSE
) -> Value:
    name, keep = op.variant, bool(static(keepdims))
    if name.startswith("arg") and not isinstance(axis, Scalar) and not views.is_none(axis):
        raise Decline("an unusual choice of axes")
    value, axes = _operand(
        code, a, axis, not (keep or (name.startswith("arg") and views.is_none(axis)))
    )
    if name in ("any", "all"):
        return reduce(code, name, value, BOOL, axes, keep)
    if name == "count_nonzero":
        result = reduce(code, "sum", elementwise.cast(code, value, BOOL), I64, axes, keep)
        return (
            replace(result, weak=_COUNT_IS_AN_INT)
            if isinstance(result, Scalar) and views.is_none(axis)
            else result
        )
    if name == "mean":
        count = size_of([value.shape[axis] for axis in axes])
        code.check(count > 0, "an empty axis")
        return _divide(
            code, reduce(code, "sum", value, _float_dtype(value.dtype), axes, keep), count
        )
    dtype = sum_dtype(value.dtype) if name in ("sum", "prod") else value.dtype
    return reduce(code, name, value, dtype, axes, keep)


@rule("spread")
def _spread(
    code: Segment,
    op: Op,
    a: Value,
    /,
    axis: Value = NONE,
    *,
    ddof: Value = _ZERO,
    keepdims: Value = _FALSE,
) -> Value:
    keep, lost = bool(static(keepdims)), static(ddof)
    value, axes = _operand(code, a, axis, not keep)
    count, dtype = size_of([value.shape[axis] for axis in axes]), _float_dtype(value.dtype)
    code.check(type(lost) is int and (count > 0) & (count - lost > 0), "too few items")
    array = code.force(value)
    code.flush()
    by_axis = len(axes) < len(array.shape)
    mean = _divide(code, reduce(code, "sum", array, dtype, axes, by_axis, last=False), count)
    deviation = elementwise.apply(code, "np.subtract", array, mean)
    squares = complexes.squared_size(code, deviation)
    variance = _divide(
        code, reduce(code, "sum", squares, squares.dtype, axes, keep, last=False), count - lost
    )
    return variance if op.variant == "var" else elementwise.apply(code, "np.sqrt", variance)


@rule("norm")
def _norm(
    code: Segment,
    op: Op,
    x: Value,
    /,
    ord: Value = NONE,
    axis: Value = NONE,
    keepdims: Value = _FALSE,
) -> Value:
    order, keep = static(ord), bool(static(keepdims))
    value, axes = _operand(code, x, axis, not keep)
    dtype = _float_dtype(value.dtype)
    is_plain = len(axes) == 1 and isinstance(order, int | float)
    if (order is not None and not is_plain) or (len(axes) > 2 and not views.is_none(axis)):
        raise Decline("a matrix norm")
    value, dtype = elementwise.cast(code, value, dtype), part_of(dtype)
    if order in (None, 2):
        squares = complexes.squared_size(code, value)
        return elementwise.apply(code, "np.sqrt", reduce(code, "sum", squares, dtype, axes, keep))
    if order not in (1, float("inf")):
        raise Decline("an unusual norm")
    sizes = elementwise.apply(code, "np.absolute", value)
    return reduce(code, "sum" if order == 1 else "max", sizes, dtype, axes, keep)


@rule("cumsum")
def _cumsum(code: Segment, op: Op, a: Value, /, axis: Value = NONE) -> Value:
    rank = len(tensor(a).shape)
    if not rank or not (views.is_none(axis) or views.axis_of(axis, rank) == rank - 1):
        raise Decline("a running sum across rows")
    elementwise.require_c_order([a])
    code.flush()
    array = code.contiguous(settled(a))
    shape = (size_of(array.shape),) if views.is_none(axis) else array.shape
    dtype = sum_dtype(array.dtype)
    source, result = replace(array, shape=shape), code.allocate(dtype, shape)
    with rows.in_batches(code, [source, result], 1, size_of(shape)) as (fn, _, starts, lengths):
        running = fn.var(complex(-0.0, -0.0) if dtype.kind == "c" else -0.0, dtype)
        with fn.count(0, lengths[0]) as at:
            running.value += fn.load(starts[0], at * array.dtype.itemsize, array.dtype).cast(dtype)
            fn.store(running.value, starts[1], at * dtype.itemsize)
    return result
