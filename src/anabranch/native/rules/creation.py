"""New arrays: filled, counted, or joined from others."""

from collections.abc import Sequence
from typing import Any

from anabranch.native.llvm.numbers import F64, I64, DType, Int, Val, ceil_div
from anabranch.native.regions.segment import Segment
from anabranch.native.regions.values import (
    NONE,
    Array,
    Decline,
    Group,
    Lazy,
    Numeric,
    Ramp,
    Scalar,
    Shape,
    Value,
    constant,
    settled,
    size_of,
    static,
)
from anabranch.native.rules import elementwise, scalars, views
from anabranch.native.rules.dtypes import as_value, common_dtype, convert, dtype_option, tensor
from anabranch.native.rules.registry import rule
from anabranch.native.support.structs import Record
from anabranch.ops import Op

_ZERO, _ONE, _LAST = constant(0), constant(1), constant(-1)
#: NumPy gets larger zeros from the system, untouched until they are used.
_MOST_ZERO_BYTES = 64 << 20


def _filled(code: Segment, op: Op, shape: Shape, like: DType | None, options: Any) -> Value:
    name, fill = op.variant.removesuffix("_like"), None
    if name == "full":
        fill, *options = options
        like = like or scalars.scalar(fill).dtype
    if len(options) > 1:
        raise Decline("arguments that the generated kernel does not take")
    dtype = dtype_option(options[0] if options else None, like or F64)
    code.check_size(shape)
    if name == "empty":
        code.flush()
        return code.allocate(dtype, shape)
    if name == "zeros":
        code.check(size_of(shape) * dtype.itemsize <= _MOST_ZERO_BYTES, "a very large array")
    number = convert(code, scalars.scalar(fill or (_ONE if name == "ones" else _ZERO)), dtype)
    return Lazy(dtype, shape, lambda emit, x: x, [number], 0)


def _options(op: Op, positional: Sequence[Value], dtype: Value | None) -> list[Value]:
    if op.variant.startswith("full") and not positional:
        raise Decline("arguments that the generated kernel does not take")
    return [*positional, *([dtype] if dtype else [])]


@rule("fill")
def _fill(
    code: Segment, op: Op, shape: Value, /, *rest: Value, dtype: Value | None = None
) -> Value:
    return _filled(code, op, views.extents_of(code, shape), None, _options(op, rest, dtype))


@rule("fill_like")
def _fill_like(
    code: Segment, op: Op, a: Value, /, *rest: Value, dtype: Value | None = None
) -> Value:
    elementwise.require_c_order([a])
    return _filled(code, op, tensor(a).shape, tensor(a).dtype, _options(op, rest, dtype))


@rule("arange")
def _arange(code: Segment, op: Op, /, *bounds: Value, dtype: Value | None = None) -> Value:
    if (
        not 1 <= len(bounds) <= 3
        or common_dtype([*map(scalars.scalar, bounds), Scalar(I64, 0)]) != I64
    ):
        raise Decline("a range that is not of integers")
    numbers = [scalars.index_of(code, bound) for bound in bounds]
    start, stop, step = [0, *numbers, 1] if len(numbers) == 1 else [*numbers, 1][:3]
    wanted = dtype_option(dtype, I64)
    # Where every item is exact in the wanted dtype, it does not matter how NumPy steps.
    limit = 1 << (40 if wanted.itemsize == 8 else 24)
    if wanted.itemsize < 4 or wanted.kind in "uc":
        raise Decline(f"a range of {wanted}")
    for number in (start, stop, step):
        code.check((number > -limit) & (number < limit), "a very long range")
    if isinstance(step, Val) or step >= 0:
        code.check(step > 0, "a zero step")
        length = ceil_div(code.fn.maximum(stop - start, 0), step)
    else:
        length = ceil_div(code.fn.maximum(start - stop, 0), -step)
    code.check_size([length])
    ramp = Ramp(I64, (length,), 0, start, (step,))
    return Lazy(wanted, ramp.shape, lambda emit, x: x.cast(wanted), [ramp])


@rule("eye")
def _eye(code: Segment, op: Op, size: Value, /, *, dtype: Value | None = None) -> Value:
    shape, wanted = (scalars.index_of(code, size),) * 2, dtype_option(dtype, F64)
    code.check_size(shape)
    return Lazy(
        wanted, shape, lambda emit, x: x.eq(0).cast(wanted), [Ramp(I64, shape, 0, 0, (1, -1))]
    )


def _nested(value: Value, at: tuple[int, ...] = ()) -> tuple[Shape, dict[tuple[int, ...], Any]]:
    """The shape of nested sequences, and their items by position."""
    if not (isinstance(value, Group) and value.kind in (list, tuple) and value.items):
        return (), {at: value if isinstance(value, Scalar) else tensor(value)}
    inner = [_nested(item, (*at, number)) for number, item in enumerate(value.items)]
    if len({shape for shape, _ in inner}) > 1:
        raise Decline("ragged sequences")
    return (len(inner), *inner[0][0]), {k: v for _, items in inner for k, v in items.items()}


@rule("array")
def _array(code: Segment, op: Op, a: Value, /, dtype: Value | None = None) -> Value:
    if isinstance(a, Array | Lazy):
        wanted = dtype_option(dtype, a.dtype)
        is_view = isinstance(a, Array) and not a.contiguous
        if op.variant == "ascontiguousarray":
            code.check(len(a.shape) > 0, "an array with no axes")
            if is_view and wanted == a.dtype:
                code.check(views.has_gaps(code.force(a)))
                return code.copy(a)
        elif op.variant == "array" or wanted != a.dtype:
            elementwise.require_c_order([a])
        return (
            code.copy(elementwise.cast(code, a, wanted))
            if op.variant == "array"
            else elementwise.cast(code, a, wanted)
        )
    code.check(isinstance(a, Group) or op.variant != "ascontiguousarray", "a single number")
    return from_items(code, a, dtype)


def from_items(code: Segment, a: Value, dtype: Value | None = None) -> Array:
    code.flush()
    outer, items = _nested(settled(a))
    if len({len(item.shape) for item in items.values()}) > 1:
        raise Decline("ragged sequences")
    wanted = dtype_option(dtype, common_dtype([Scalar(item.dtype, 0) for item in items.values()]))
    inner = next(iter(items.values())).shape
    for item in items.values():
        inner = tuple(map(code.same, inner, item.shape))
    items = {at: elementwise.cast(code, item, wanted) for at, item in items.items()}
    result = code.allocate(wanted, (*outer, *inner))
    for at, item in items.items():
        _put(code, views.basic_index(code, result, [*map(constant, at)]), item)
    return result


def _put(code: Segment, target: Array, value: Numeric) -> None:
    if isinstance(value, Scalar):
        code.fn.store(as_value(code, value), target.data)
    else:
        code.fill(target, value)


def _join(code: Segment, pieces: Sequence[Array | Scalar], axis: int) -> Array:
    shapes = [piece.shape or (1,) for piece in pieces]
    if len({len(shape) for shape in shapes}) > 1:
        raise Decline("pieces of different ranks")
    if any(isinstance(piece, Array) and piece.order for piece in pieces):
        raise Decline("a transposed or Fortran-ordered operand")
    dtype, shape = common_dtype([Scalar(piece.dtype, 0) for piece in pieces]), list(shapes[0])
    for other in shapes[1:]:
        shape = [
            a + b if at == axis else code.same(a, b)
            for at, (a, b) in enumerate(zip(shape, other, strict=True))
        ]
    items = [elementwise.cast(code, piece, dtype) for piece in pieces]
    head, kept = pieces[0], False
    if (
        axis == 0
        and isinstance(head, Array)
        and head.dtype == dtype
        and code.may_grow(head, pieces[1:])
    ):
        # An array that is appended to trip by trip gets spare room, and then grows where it is.
        seen_by_python = Record(code.fn, head.record).capacity.eq(0)
        room = (shape[0] + code.fn.select(seen_by_python, 0, shape[0] // 2), *shape[1:])
        result = code.allocate(dtype, tuple(shape), donor=head, room=room)
        kept = result.record.eq(head.record)
    else:
        result = code.allocate(dtype, tuple(shape))
    start: Int = 0
    for item, own in zip(items, shapes, strict=True):
        extent = code.fn.select(kept, 0, own[axis]) if item is head else own[axis]
        if isinstance(head, Array) and extent is not own[axis]:
            item = head.view((extent, *own[1:]), None)
        _put(code, views.narrow(result, axis, start, extent), item)
        start, kept = start + own[axis], False
    return result


def in_a_row(code: Segment, items: Sequence[Value]) -> Array:
    """`np.r_[...]`, of numbers and vectors."""
    if not items or not all(isinstance(x, Scalar) or len(tensor(x).shape) == 1 for x in items):
        raise Decline("pieces that are not vectors")
    code.flush()
    pieces = [item if isinstance(item, Scalar) else code.force(item) for item in items]
    dtype = common_dtype(pieces)
    return _join(code, [convert(code, x, dtype) if isinstance(x, Scalar) else x for x in pieces], 0)


@rule("join")
def _concatenate(code: Segment, op: Op, /, *operands: Value, axis: Value | None = None) -> Value:
    name = op.variant
    if name in ("concatenate", "stack") and len(operands) == 2 and axis is None:
        axis = operands[1]
        operands = operands[:1]
    if len(operands) != 1 + (name == "append") or (
        axis and name.endswith(("vstack", "hstack", "_stack"))
    ):
        raise Decline("arguments that the generated kernel does not take")
    if name != "append" and not (isinstance(operands[0], Group) and operands[0].items):
        raise Decline("pieces in a Python list")
    code.flush()
    pieces: list[Any] = []
    for piece in map(settled, operands if name == "append" else views.items_of(operands[0])):
        if isinstance(piece, Group):
            piece = from_items(code, piece)
        pieces.append(piece if isinstance(piece, Scalar) else code.force(piece))
    if name in ("append", "hstack") and axis is None and all(len(p.shape) < 2 for p in pieces):
        return _join(code, pieces, 0)
    ranks = [len(tensor(piece).shape) for piece in pieces]
    if min(ranks) == 0 or (name == "append" and axis is None):
        raise Decline("pieces that have to be flattened")
    if name == "column_stack":
        columns = [views.pick_axes(x, [0, None]) if len(x.shape) == 1 else x for x in pieces]
        return _join(code, columns, 1)
    at = views.axis_of(axis or (_ONE if name == "hstack" else _ZERO), ranks[0] + (name == "stack"))
    for number, (piece, rank) in enumerate(zip(list(pieces), ranks, strict=True)):
        if name == "stack" or (name == "vstack" and rank == 1):
            code.check(at <= rank, "pieces of different ranks")
            pieces[number] = views.pick_axes(piece, [*range(at), None, *range(at, rank)])
    return _join(code, pieces, at)


@rule("roll")
def _roll(code: Segment, op: Op, a: Value, /, shift: Value, axis: Value = NONE) -> Value:
    rank = len(tensor(a).shape)
    if views.is_none(axis) and rank != 1:
        raise Decline("a roll across rows")
    elementwise.require_c_order([a])
    axes = [0] if views.is_none(axis) else views.axes_of(axis, rank)
    shifts = views.extents_of(code, shift)
    code.check(len(shifts) == len(axes) > 0, "shifts that have to broadcast")
    code.flush()
    array = code.force(a)
    for at, steps in zip(axes, shifts, strict=True):
        array = _rolled(code, array, at, steps)
    return array


def _rolled(code: Segment, array: Array, at: int, steps: Int) -> Array:
    extent = array.shape[at]
    if isinstance(extent, Val) and not isinstance(steps, Val):
        code.check(extent >= abs(steps))
        moved, stays = (steps, extent - steps) if steps >= 0 else (extent + steps, -steps)
    else:
        code.check(extent > 0, "an empty axis")
        moved = steps % extent
        moved = code.fn.select(moved < 0, moved + extent, moved)
        stays = extent - moved
    result = code.allocate(array.dtype, array.shape)
    code.fill(views.narrow(result, at, moved, stays), views.narrow(array, at, 0, stays))
    code.fill(views.narrow(result, at, 0, moved), views.narrow(array, at, stays, moved))
    return result


@rule("diff")
def _diff(code: Segment, op: Op, a: Value, /, *, axis: Value = _LAST) -> Value:
    at, array = views.axis_of(axis, len(tensor(a).shape)), code.force(a)
    code.check(array.shape[at] > 0, "an empty axis")
    later, earlier = (views.narrow(array, at, start, array.shape[at] - 1) for start in (1, 0))
    return elementwise.apply(code, "np.subtract", later, earlier)


@rule("pad")
def _pad(
    code: Segment,
    op: Op,
    a: Value,
    /,
    pad_width: Value,
    mode: Value | None = None,
    *,
    constant_values: Value = _ZERO,
) -> Value:
    rank, kind = len(tensor(a).shape), "constant" if mode is None else static(mode)
    pairs = views.items_of(pad_width)
    if not isinstance(pairs[0], Group):
        pairs = (pad_width,)
    widths = [views.extents_of(code, pair) for pair in pairs * (rank if len(pairs) == 1 else 1)]
    if (
        kind != "constant"
        or len(widths) != rank
        or {len(pair) for pair in widths} not in ({1}, {2})
    ):
        raise Decline("an unusual padding")
    elementwise.require_c_order([a])
    for pair in widths:
        code.check_size(pair)
    filler = convert(code, scalars.scalar(constant_values), tensor(a).dtype)
    code.flush()
    return padded(code, code.force(a), widths, filler)


def padded(code: Segment, array: Array, widths: Sequence[Shape], filler: Scalar) -> Array:
    shape = tuple(n + pair[0] + pair[-1] for n, pair in zip(array.shape, widths, strict=True))
    middle = result = code.allocate(array.dtype, shape)
    for axis, (extent, pair) in enumerate(zip(array.shape, widths, strict=True)):
        for start, width in ((0, pair[0]), (pair[0] + extent, pair[-1])):
            if width != 0:
                code.fill(views.narrow(middle, axis, start, width), filler)
        middle = views.narrow(middle, axis, pair[0], extent)
    code.fill(middle, array)
    return result
