"""Views: new extents and strides over the same memory. They cost no kernel."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from anabranch.native.llvm.numbers import BOOL, Int, Val, ceil_div, equal, negate, offset_of
from anabranch.native.regions.segment import Segment
from anabranch.native.regions.values import (
    NONE,
    Array,
    Const,
    Decline,
    Group,
    Lazy,
    Shape,
    Value,
    c_strides,
    integer,
    size_of,
    static,
)
from anabranch.native.rules import scalars
from anabranch.native.rules.dtypes import tensor
from anabranch.native.rules.registry import rule
from anabranch.ops import Op

#: A constant bound beyond this stands for "to the end".
_ENDLESS = 1 << 60
#: Bounds up to this are taken to lie within the array.
_NEAR_AN_END = 16


def is_none(value: Value) -> bool:
    return isinstance(value, Const) and value.value is None


def items_of(value: Value) -> tuple[Value, ...]:
    """A tuple's items, or a single value as the one item."""
    return value.items if isinstance(value, Group) and value.kind in (tuple, list) else (value,)


def extents_of(code: Segment, value: Value) -> Shape:
    return tuple(scalars.index_of(code, item) for item in items_of(value))


def axes_of(value: Value, rank: int) -> list[int]:
    axes = [static(item) for item in items_of(value)]
    if not all(type(axis) is int and -rank <= axis < rank for axis in axes):
        raise Decline("an invalid axis")
    if len({axis % rank for axis in axes}) < len(axes):
        raise Decline("a repeated axis")
    return [axis % rank for axis in axes]


def axis_of(value: Value, rank: int) -> int:
    if isinstance(value, Group):
        raise Decline("several axes")
    return axes_of(value, rank)[0]


def pick_axes(array: Array, axes: Sequence[int | None]) -> Array:
    """A view with these of the array's axes, and a new axis for each None."""
    strides, order = array.strides, array.order or range(len(array.shape))
    shape, strides, ranks = (
        tuple(filler if axis is None else each[axis] for axis in axes)
        for each, filler in ((array.shape, 1), (strides, 0), (order, -1))
    )
    return array.view(shape, strides, order=ranks)


def narrow(array: Array, axis: int, start: Int, extent: Int, step: Int = 1) -> Array:
    shape, strides = list(array.shape), list(array.strides)
    offset = start * strides[axis]
    shape[axis], strides[axis] = extent, strides[axis] * step
    return array.view(shape, strides, offset, array.order)


def wrap_index(code: Segment, index: Int, extent: Int) -> Int:
    index = code.fn.select(index < 0, index + extent, index)
    if isinstance(index, Val):
        # As unsigned numbers, one comparison tests both ends.
        code.check(code.fn.pure(f"icmp ult {index}, {code.fn.value(extent).text}", BOOL))
    else:
        code.check((index >= 0) & (index < extent), "an index out of bounds")
    return index


def slice_bounds(code: Segment, key: Group, extent: Int) -> tuple[Int, Int, Int]:
    """Start, length and step, as `slice.indices` gives them."""
    fn = code.fn
    start, stop, step = (None if is_none(x) else scalars.index_of(code, x) for x in key.items)
    step = 1 if step is None else step
    backward = not isinstance(step, Val) and step < 0
    code.check((step > 0) & (step < 1 << 31) if not backward else step > -(1 << 31), "a zero step")
    if type(stop) is int and stop >= _ENDLESS and not backward:
        stop = None
    if (
        isinstance(extent, Val)
        and not backward
        and not any(isinstance(x, Val) for x in (start, stop))
    ):
        # The usual case, in which nothing is clamped, keeps equal extents visibly equal.
        first, last = start or 0, stop or 0
        from_end = first < 0, stop is None or last < 0
        near_an_end = max(abs(first), abs(last)) <= _NEAR_AN_END
        if (
            near_an_end
            and from_end != (True, False)
            and (from_end[1] > from_end[0] or last >= first)
        ):
            length = extent + (last - first) if from_end == (False, True) else last - first
            needed = first - last if from_end == (False, True) else max(-first, last)
            code.check(needed == 0 or extent >= needed)
            return extent + first if first < 0 else first, ceil_div(length, step), step
    (base, first), (other, last) = offset_of(start), offset_of(stop)
    if base is not None and base is other and last - first == 1 and not backward:
        # `k : k + 1` is written to keep an axis, which then has to be able to broadcast.
        index: Int = start
        code.check((index >= 0) & (index < extent))
        return start, 1, step
    low, high = (-1, extent - 1) if backward else (0, extent)

    def clamp(bound: Int | None, default: Int) -> Int:
        if bound is None:
            return default
        return fn.select(bound < 0, fn.maximum(bound + extent, low), fn.minimum(bound, high))

    if backward:
        start, stop = clamp(start, high), clamp(stop, low)
        return start, ceil_div(fn.maximum(start - stop, 0), -step), step
    start, stop = clamp(start, low), clamp(stop, high)
    return start, ceil_div(fn.maximum(stop - start, 0), step), step


def expand_key(keys: Sequence[Value], rank: int) -> list[Value]:
    """An index with its ellipsis, or its missing tail, spelt out as whole slices."""
    dots = [at for at, key in enumerate(keys) if isinstance(key, Const) and key.value is ...]
    missing = rank - (len(keys) - len(dots) - sum(map(is_none, keys)))
    if missing < 0 or len(dots) > 1:
        raise Decline("too many indices")
    at = dots[0] if dots else len(keys)
    return [*keys[:at], *[Group(slice, (NONE,) * 3)] * missing, *keys[at + 1 :]]


def basic_index(code: Segment, array: Array, keys: Sequence[Value]) -> Array:
    shape, strides, ranks, offset, axis = [], [], [], 0, 0
    own_strides, order = array.strides, array.order or range(len(array.shape))
    for key in expand_key(keys, len(array.shape)):
        if is_none(key):
            shape.append(1)
            strides.append(0)
            ranks.append(-1)
            continue
        if isinstance(key, Group) and key.kind is slice:
            start, length, step = slice_bounds(code, key, array.shape[axis])
            shape.append(length)
            strides.append(own_strides[axis] * step)
            ranks.append(order[axis])
        else:
            start = wrap_index(code, scalars.index_of(code, key), array.shape[axis])
        offset = offset + start * own_strides[axis]
        axis += 1
    return array.view(shape, strides, offset, ranks)


def reshape(code: Segment, value: Array | Lazy, shape: Shape) -> Array:
    """`shape` has the right size. The result is a view just where NumPy's would be."""
    array = code.force(value)
    if array.contiguous:
        return array.view(shape, None)
    kept = iter(axis for axis, extent in enumerate(array.shape) if extent != 1)
    if [n for n in code.canonical(shape) if n != 1] == [
        n for n in code.canonical(array.shape) if n != 1
    ]:
        return pick_axes(array, [None if extent == 1 else next(kept) for extent in shape])
    code.check(_needs_copy(array, shape), "a reshape of a strided array")
    return code.contiguous(array).view(shape, None)


def _needs_copy(array: Array, shape: Shape) -> Int:
    """True if two axes that do not adjoin in memory must merge, for no new axis parts them."""
    axes = [(n, stride) for n, stride in zip(array.shape, array.strides, strict=True) if n != 1]
    needed: Int = False
    for at, ((_, outer), (extent, inner)) in enumerate(pairwise(axes)):
        before = size_of([n for n, _ in axes[: at + 1]])
        merged = (axes[at][0] > 1) & (extent > 1) & negate(equal(outer, inner * extent))
        for cut in range(len(shape) + 1):
            merged = merged & negate(equal(before, size_of(shape[:cut])))
        needed = needed | merged
    return needed


@rule("reshape")
def _reshape(code: Segment, op: Op, a: Value, /, *shape: Value) -> Value:
    if not shape or (len(shape) > 1 and op.name[0] != "."):
        raise Decline("arguments that the generated kernel does not take")
    extents = list(extents_of(code, shape[0] if len(shape) == 1 else Group(tuple, shape)))
    size, unknown = size_of(tensor(a).shape), [at for at, n in enumerate(extents) if n == -1]
    known = [n for n in extents if n != -1]
    code.check_size(known)
    if len(unknown) == 1:
        code.check(size_of(known) > 0, "a shape of unknown size")
        extents[unknown[0]] = _quotient(tensor(a).shape, known)
    code.check(len(unknown) < 2 and equal(size_of(extents), size), "a shape of another size")
    return reshape(code, tensor(a), tuple(extents))


def _quotient(numerator: Shape, denominator: Sequence[Int]) -> Int:
    """Shared extents cancel first, so that what is constant stays so."""
    above = list(numerator)
    below: list[Int] = []
    for extent in denominator:
        (above.remove if extent in above else below.append)(extent)
    return size_of(above) // size_of(below)


def check_order(code: Segment, array: Array) -> None:
    """Check that a view would be put in the same order if it came in from Python."""
    if not array.contiguous:
        axes = zip(array.shape, array.strides, strict=True)
        sizes = [code.fn.maximum(stride, -stride) for extent, stride in axes if extent != 1]
        ordered: Int = True
        for outer, inner in pairwise(sizes):
            ordered = ordered & ((outer >= inner) | equal(outer, 0))
        code.check(negate(ordered) if array.order else ordered, "a view in an unusual order")


def has_gaps(array: Array) -> Int:
    """Whether NumPy too would say that an array is not C-contiguous."""
    gaps: Int = False
    natural = c_strides(array.shape, array.dtype.itemsize)
    for extent, stride, wanted in zip(array.shape, array.strides, natural, strict=True):
        gaps = gaps | ((extent > 1) & negate(equal(stride, wanted)))
    return gaps & (size_of(array.shape) > 0)


@rule("ravel")
def _ravel(code: Segment, op: Op, a: Value, /) -> Value:
    value = tensor(a)
    if op.variant == "flatten":
        return replace(code.force(code.copy(value)), shape=(size_of(value.shape),))
    array = code.force(value)
    if not array.contiguous:
        code.check(has_gaps(array))
    return code.contiguous(array).view((size_of(array.shape),), None)


@rule("transpose")
def _transpose(code: Segment, op: Op, a: Value, /, *axes: Value) -> Value:
    rank = len(tensor(a).shape)
    order = list(range(rank))
    if op.variant == "swapaxes" and len(axes) == 2:
        first, second = (axis_of(axis, rank) for axis in axes)
        order[first], order[second] = second, first
    elif op.variant == "swapaxes" or (len(axes) > 1 and op.name[0] != "."):
        raise Decline("arguments that the generated kernel does not take")
    else:
        order = (
            axes_of(axes[0] if len(axes) == 1 else Group(tuple, axes), rank)
            if axes
            else order[::-1]
        )
    code.check(len(order) == rank, "axes that do not match")
    return pick_axes(code.force(a), order)


@rule("squeeze")
def _squeeze(code: Segment, op: Op, a: Value, /, axis: Value = NONE) -> Value:
    shape = tensor(a).shape
    if is_none(axis):
        dropped = [at for at, extent in enumerate(shape) if extent == 1]
        for extent in shape:
            code.check(extent.ne(1) if isinstance(extent, Val) else True)
    else:
        dropped = axes_of(axis, len(shape))
        for at in dropped:
            code.same(shape[at], 1)
    kept = [at for at in range(len(shape)) if at not in dropped]
    return pick_axes(code.force(a), kept) if dropped else a


@rule("expand_dims")
def _expand_dims(code: Segment, op: Op, a: Value, /, axis: Value) -> Value:
    own = iter(range(len(tensor(a).shape)))
    rank = len(tensor(a).shape) + len(items_of(axis))
    new = axes_of(axis, rank)
    return pick_axes(code.force(a), [None if at in new else next(own) for at in range(rank)])


@rule("windows")
def _windows(code: Segment, op: Op, x: Value, /, window_shape: Value, axis: Value = NONE) -> Value:
    array, window = code.force(x), extents_of(code, window_shape)
    rank = len(array.shape)
    axes = list(range(rank)) if is_none(axis) else axes_of(axis, rank)
    code.check(len(axes) == len(window), "a window that does not match its axes")
    shape, order = list(array.shape), array.order or range(rank)
    for at, width in zip(axes, window, strict=True):
        code.check((width > 0) & (width <= shape[at]), "a window that is too wide")
        shape[at] = shape[at] - (width - 1)
    strides = [*array.strides, *(array.strides[at] for at in axes)]
    ranks = [*(2 * each for each in order), *(2 * order[at] + 1 for at in axes)]
    return replace(array.view([*shape, *window], strides, order=ranks), writeable=False)


@rule("describe")
def _describe(code: Segment, op: Op, a: Value, /) -> Value:
    value: Any = a if op.name[0] == "@" else tensor(a)
    shape = code.canonical(value.shape)
    if op.variant == "shape":
        return Group(tuple, tuple(map(integer, shape)))
    if op.variant == "dtype":
        return Const(value.dtype)
    return integer(len(shape) if op.variant == "ndim" else size_of(shape))
