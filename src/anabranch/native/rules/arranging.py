"""Diagonals, triangles, pieces and copies: NumPy's own are mostly Python."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

from anabranch.native.llvm.numbers import F64, I64, Int, equal
from anabranch.native.regions.segment import Segment
from anabranch.native.regions.values import (
    NONE,
    Array,
    Decline,
    Group,
    Lazy,
    Ramp,
    Scalar,
    Value,
    constant,
    size_of,
    static,
)
from anabranch.native.rules import elementwise, reductions, scalars, views
from anabranch.native.rules.dtypes import as_value, common_dtype, convert, tensor
from anabranch.native.rules.registry import rule
from anabranch.ops import Op

_ZERO, _FIFTY, _TRUE = constant(0), constant(50), constant(True)
_MOST_PIECES = 16


def _matrix(value: Value) -> Array | Lazy:
    if len(tensor(value).shape) != 2:
        raise Decline("an array that is not a matrix")
    return tensor(value)


def _diagonal_of(code: Segment, a: Value) -> Array:
    array = code.force(_matrix(a))
    rows, columns = code.canonical(array.shape)
    return array.view(
        [rows if rows is columns else code.fn.minimum(rows, columns)], [sum(array.strides)]
    )


@rule("diagonal")
def _diagonal(code: Segment, op: Op, a: Value, /) -> Value:
    if op.variant == "trace":
        diagonal = _diagonal_of(code, a)
        dtype = reductions.sum_dtype(diagonal.dtype)
        return Scalar(dtype, reductions.total(code, "sum", diagonal, dtype))
    if op.variant != "diag" or len(tensor(a).shape) != 1:
        return replace(_diagonal_of(code, a), writeable=False)
    row = code.force(a)
    shape = row.shape * 2
    code.check_size(shape)
    operands = [Ramp(I64, shape, 0, 0, (1, -1)), row]
    return Lazy(row.dtype, shape, lambda emit, n, x: emit.select(n.eq(0), x, 0), operands)


@rule("fill_diagonal")
def _fill_diagonal(code: Segment, op: Op, a: Value, val: Value, /) -> Value:
    number = scalars.scalar(val)
    code.check(number.dtype.kind != "f" or tensor(a).dtype.kind in "fc", "a float for an integer")
    elementwise.assign(code, _diagonal_of(code, a), number)
    return NONE


@rule("triangle")
def _triangle(code: Segment, op: Op, m: Value, /, k: Value = _ZERO) -> Value:
    matrix, offset = _matrix(m), Scalar(I64, scalars.index_of(code, k))
    elementwise.require_c_order([matrix])

    def keep(emit: Any, beyond: Any, offset: Any, x: Any) -> Any:
        return emit.select(beyond <= offset if op.variant == "tril" else beyond >= offset, x, 0)

    return Lazy(
        matrix.dtype, matrix.shape, keep, [Ramp(I64, matrix.shape, 0, 0, (-1, 1)), offset, matrix]
    )


@rule("split")
def _split(code: Segment, op: Op, a: Value, sections: Value, /, axis: Value = _ZERO) -> Value:
    at, array = views.axis_of(axis, len(tensor(a).shape)), code.force(a)
    extent = array.shape[at]
    if isinstance(sections, Group):
        cuts = [0, *views.extents_of(code, sections), extent]
    else:
        count = static(scalars.scalar(sections))
        code.check(type(count) is int and 0 < count <= _MOST_PIECES, "many pieces")
        code.check(equal(extent % count, 0), "pieces that are not equal")
        size = extent // count
        return Group(list, tuple(views.narrow(array, at, n * size, size) for n in range(count)))
    for start, stop in pairwise(cuts):
        code.check(start <= stop, "cuts that are not in order")
    return Group(list, tuple(views.narrow(array, at, a, b - a) for a, b in pairwise(cuts)))


def _stretched(array: Array, axis: int, count: Int) -> Array:
    """A view with a new axis, along which each item is repeated."""
    shape, strides = list(array.shape), list(array.strides)
    shape.insert(axis, count)
    strides.insert(axis, 0)
    return array.view(shape, strides)


def _merged(code: Segment, stretched: Array, shape: tuple[Int, ...]) -> Array:
    code.check_size(stretched.shape)
    result = code.allocate(stretched.dtype, shape)
    code.fill(result.view(stretched.shape, None), stretched)
    return result


@rule("repeat")
def _repeat(code: Segment, op: Op, a: Value, /, repeats: Value, axis: Value = NONE) -> Value:
    shape, count = tensor(a).shape, scalars.index_of(code, repeats)
    at = len(shape) - 1 if views.is_none(axis) else views.axis_of(axis, len(shape))
    longer = [n * count if each == at else n for each, n in enumerate(shape)]
    final = (size_of(shape) * count,) if views.is_none(axis) else tuple(longer)
    code.flush()
    return _merged(code, _stretched(code.force(a), at + 1, count), final)


@rule("tile")
def _tile(code: Segment, op: Op, a: Value, /, reps: Value) -> Value:
    counts, rank = views.extents_of(code, reps), len(tensor(a).shape)
    elementwise.require_c_order([a])
    code.flush()
    array = views.pick_axes(code.force(a), [*[None] * (len(counts) - rank), *range(rank)])
    counts = (1,) * (rank - len(counts)) + counts
    shape = tuple(n * count for n, count in zip(array.shape, counts, strict=True))
    for axis, count in enumerate(counts):
        array = _stretched(array, 2 * axis, count)
    return _merged(code, array, shape)


@rule("unravel_index")
def _unravel_index(code: Segment, op: Op, indices: Value, /, shape: Value) -> Value:
    index, extents = scalars.index_of(code, indices), views.extents_of(code, shape)
    code.check_size(extents)
    code.check(
        bool(extents) and (index >= 0) & (index < size_of(extents)), "an index out of bounds"
    )
    places = []
    for extent in reversed(extents):
        code.check(extent > 0, "an empty axis")
        places.append(Scalar(I64, index % extent))
        index = index // extent
    return Group(tuple, tuple(reversed(places)))


@rule("linspace")
def _linspace(
    code: Segment,
    op: Op,
    start: Value,
    stop: Value,
    /,
    num: Value = _FIFTY,
    endpoint: Value = _TRUE,
) -> Value:
    ends, closed = [scalars.scalar(start), scalars.scalar(stop)], bool(static(endpoint))
    code.check(common_dtype([*ends, Scalar(F64, 1.0, True)]) == F64, "bounds that are not float64")
    first, last = (as_value(code, convert(code, end, F64)) for end in ends)
    count = scalars.index_of(code, num)
    code.check(count > 1, "a single point")
    code.check_size([count])
    step = (last - first) / code.fn.value(count - closed).cast(F64)
    code.check(step.ne(0.0))

    def point(emit: Any, n: Any, final: Any, first: Any, step: Any, last: Any) -> Any:
        return emit.select(n.eq(final), last, n.cast(F64) * step + first)

    numbers = [Scalar(F64, each) for each in (first, step, last)]
    return Lazy(
        F64,
        (count,),
        point,
        [Ramp(I64, (count,), 0, 0, (1,)), Scalar(I64, count - closed), *numbers],
    )
