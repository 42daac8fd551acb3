"""Sorts, by NumPy's own function for each row, and the median."""

from typing import Any

from anabranch.native.llvm import capi
from anabranch.native.llvm.numbers import BOOL, F64, I32, I64, equal
from anabranch.native.regions.segment import Segment
from anabranch.native.regions.values import (
    NONE,
    Array,
    Decline,
    Lazy,
    Scalar,
    Value,
    constant,
    size_of,
)
from anabranch.native.rules import elementwise, rows, views
from anabranch.native.rules.dtypes import tensor
from anabranch.native.rules.registry import rule
from anabranch.ops import Op

_LAST = constant(-1)
#: Nanoseconds for each item, roughly.
_COSTS = {"sort": 3, "argsort": 12}


def _sorted(code: Segment, name: str, value: Array | Lazy) -> Array:
    """Along the last axis."""
    if value.dtype.kind == "c" or not (function := capi.sort_function(name, value.dtype)):
        raise Decline(f"no native row for {value.dtype}")
    code.check(size_of(value.shape) > 0, "an empty array")
    array = code.contiguous(value)
    result = code.allocate(I64 if name == "argsort" else array.dtype, array.shape)
    nanoseconds = size_of(value.shape) * _COSTS[name]
    with rows.in_batches(code, [array, result], 1, nanoseconds) as batch:
        fn, (source, target), length = batch.fn, batch.starts, batch.lengths[0]
        if name == "sort":
            capi.call(fn, "memcpy", I64, target, source, length * array.dtype.itemsize)
            fn.call(function, I32, target, length, 0)
        else:
            with fn.count(0, length) as index:
                fn.store(index, target, index * I64.itemsize)
            fn.call(function, I32, source, target, length, 0)
    return result


@rule("sort")
def _sort(code: Segment, op: Op, a: Value, /, axis: Value = _LAST) -> Value:
    at = views.axis_of(axis, len(tensor(a).shape))
    elementwise.require_c_order([a])
    code.flush()
    result = _sorted(code, op.variant, rows.axis_last(code, a, at, tensor(a).dtype))
    return rows.axis_back(code, result, at)


@rule("median")
def _median(code: Segment, op: Op, a: Value, /, axis: Value = NONE) -> Value:
    fn, rank, dtype = code.fn, len(tensor(a).shape), tensor(a).dtype
    dtype = dtype if dtype.kind in "fc" else F64
    at = rank - 1 if views.is_none(axis) else views.axis_of(axis, rank)
    code.check(rank > 0 and at >= rank - 2, "an axis far from the last")
    elementwise.require_c_order([a])
    code.flush()
    value = rows.axis_last(code, a, at, dtype)
    if views.is_none(axis) and rank > 1:
        value = code.contiguous(value).view([size_of(value.shape)], None)
    ranked, length = _sorted(code, "sort", value), value.shape[-1]
    code.spend(8000)

    def middle(emit: Any, odd: Any, *items: Any) -> Any:
        # NumPy takes a mean, whose sum starts from zero. NaNs have been sorted to the end.
        low, high, last = items
        mean = emit.select(odd, low + 0.0, (low + high + 0.0) / 2.0)
        return emit.select(last.ne(last), last, mean)

    *outer, inner = range(len(ranked.shape))
    places = (length - 1) // 2, length // 2, length - 1
    picked = [views.pick_axes(views.narrow(ranked, inner, place, 1), outer) for place in places]
    odd = equal(length & 1, 1)
    if not outer:
        return Scalar(dtype, middle(code.emit, odd, *(fn.load(x.data, 0, dtype) for x in picked)))
    return Lazy(dtype, picked[0].shape, middle, [Scalar(BOOL, odd), *picked])
