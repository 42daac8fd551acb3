"""Reading and writing by index: single items, views, index arrays and masks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anabranch.native.kernels.nest_writer import lane_mask
from anabranch.native.llvm.numbers import BOOL, I64, U64, Int, equal
from anabranch.native.regions.segment import Segment, apart, same_view
from anabranch.native.regions.values import (
    NONE,
    Array,
    Const,
    Decline,
    Entry,
    Gather,
    Group,
    Lazy,
    Numeric,
    Scalar,
    Value,
    expression,
    settled,
    size_of,
    static,
)
from anabranch.native.rules import creation, elementwise, objects, reductions, scalars, views
from anabranch.native.rules.dtypes import as_value, common_dtype, convert, numeric, tensor
from anabranch.native.rules.registry import rule
from anabranch.ops import OPS, Op

_LEFT = Const("left")
_WHOLE = Group(slice, (NONE,) * 3)


def _keys(code: Segment, key: Value) -> list[Value]:
    keys = key.items if isinstance(key, Group) and key.kind is tuple else (key,)
    keys = tuple(
        creation.from_items(code, k) if isinstance(k, Group) and k.kind is list else k for k in keys
    )
    if any(isinstance(each, Array | Lazy) and not each.shape for each in keys):
        raise Decline("an index array with no axes")
    return list(keys)


def _is_item(array: Array, keys: Sequence[Value]) -> bool:
    return len(keys) == len(array.shape) and all(isinstance(key, Scalar) for key in keys)


def _is_fancy(keys: Sequence[Value]) -> bool:
    return any(isinstance(key, Array | Lazy) for key in keys)


def _picks_columns(array: Array, keys: Sequence[Value]) -> bool:
    """`a[:, picks]`, which NumPy makes as `a.T[picks].T`."""
    if not (len(array.shape) == len(keys) == 2 and isinstance(keys[1], Array | Lazy)):
        return False
    return len(keys[1].shape) == 1 and isinstance(keys[0], Group) and keys[0].kind is slice


def _is_mask(key: Value) -> bool:
    return isinstance(key, Array | Lazy) and key.dtype == BOOL


@rule("getitem")
def getitem(code: Segment, op: Op, container: Value, key: Value, /) -> Value:
    if isinstance(container, Entry) and container.sample is np.r_:
        code.inputs.guard(f"{container.path} is {code.inputs.bind(np.r_)}")
        return creation.in_a_row(
            code, key.items if isinstance(key, Group) and key.kind is tuple else [key]
        )
    if not isinstance(container, Array | Lazy):
        return objects.item_of(code, container, key)
    array, keys = code.force(container), _keys(code, key)
    if _picks_columns(array, keys):
        # A checkpoint after the picks are worked out would let go of them.
        code.flush()
        columns = _gather(code, views.pick_axes(array, [1, 0]), [settled(keys[1]), keys[0]])
        return views.pick_axes(code.force(columns), [1, 0])
    if _is_fancy(keys):
        return _gather(code, array, keys)
    view = views.basic_index(code, array, keys)
    if _is_item(array, keys):
        return Scalar(array.dtype, code.fn.load(view.data, 0, array.dtype))
    return view


def _gather(code: Segment, array: Array, keys: Sequence[Value], any_layout: bool = False) -> Gather:
    window, offsets = _select(code, array, keys, any_layout)
    return Gather(array.dtype, window.shape, _unused, [window, offsets], 30, source=array)


def _unused(*operands: Any) -> None:
    """A gather is a load, which the nest writes itself."""


@rule("take")
def _take(code: Segment, op: Op, a: Value, /, indices: Value, axis: Value = NONE) -> Value:
    rank = len(tensor(a).shape)
    if (
        _is_mask(indices)
        or isinstance(indices, Group | Const)
        or (views.is_none(axis) and rank != 1)
    ):
        raise Decline("an unusual take")
    at = 0 if views.is_none(axis) else views.axis_of(axis, rank)
    array = code.force(a)
    keys = [*[_WHOLE] * at, numeric(code, settled(indices))]
    if _is_fancy(keys):
        return _gather(code, array, keys, any_layout=True)
    taken = getitem(code, op, array, Group(tuple, tuple(keys)))
    return code.copy(taken) if isinstance(taken, Array) else taken


def _select(
    code: Segment, array: Array, keys: Sequence[Value], any_layout: bool = False
) -> tuple[Array, Lazy]:
    """The items that index arrays pick: a view of the first, and each one's offset from it."""
    checked = not _is_mask(keys[0])
    if not checked:
        mask = tensor(keys[0])
        code.check(len(mask.shape) <= len(array.shape), "too many indices")
        for own, wanted in zip(mask.shape, array.shape, strict=False):
            code.same(own, wanted)
        if len(mask.shape) > 1:
            if not array.contiguous or len(keys) > 1:
                raise Decline("a mask of several axes on a strided array")
            array = array.view((size_of(mask.shape), *array.shape[len(mask.shape) :]), None)
        keys = [flat_nonzero(code, mask), *keys[1:]]
    keys = views.expand_key(keys, len(array.shape))
    picked = [at for at, key in enumerate(keys) if isinstance(key, Array | Lazy | Scalar)]
    first, count = picked[0], len(picked)
    if any(map(views.is_none, keys)) or picked[-1] - first >= count or (first and not any_layout):
        # NumPy lays such results out in an order of its own.
        raise Decline("index arrays that do not come first")
    rest = views.basic_index(
        code, array, [_WHOLE if at in picked else k for at, k in enumerate(keys)]
    )
    if not any_layout and len(keys) - count > 1:
        elementwise.require_c_order([rest])
    indices = [
        _valid(code, keys[at], array.shape[at]) if checked or at else code.force(keys[at])
        for at in picked
    ]
    shape = elementwise.broadcast(code, [index.shape for index in indices])
    after = len(keys) - first - count
    spread = [
        views.pick_axes(index, [*range(len(index.shape)), *[None] * after])
        if isinstance(index, Array)
        else index
        for index in indices
    ]
    sizes = [Scalar(I64, n) for at in picked for n in (array.shape[at], array.strides[at])]

    def offset(emit: Any, *items: Any) -> Any:
        total = 0
        for index, extent, stride in zip(
            items, items[count::2], items[count + 1 :: 2], strict=False
        ):
            index = index.cast(I64)
            total = total + emit.select(index < 0, index + extent, index) * stride
        return total

    window = rest.view(
        (*rest.shape[:first], *shape, *rest.shape[first + count :]),
        (*rest.strides[:first], *[0] * len(shape), *rest.strides[first + count :]),
    )
    code.check_size(window.shape)
    return window, Lazy(I64, window.shape, offset, [*spread, *sizes])


def _valid(code: Segment, key: Value, extent: Int) -> Array | Scalar:
    """An index, checked to be within an axis."""
    if isinstance(key, Scalar):
        return Scalar(I64, views.wrap_index(code, scalars.index_of(code, key), extent))
    index = code.force(key)
    if index.dtype.kind not in "iu" or index.dtype == U64:
        raise Decline(f"an index array of {index.dtype}")
    elementwise.require_c_order([index])

    def outside(emit: Any, item: Any, size: Any) -> Any:
        return (item.cast(I64) >= size) | (item.cast(I64) < -size)

    strays = Lazy(BOOL, index.shape, outside, [index, Scalar(I64, extent)])
    code.check(~reductions.total(code, "any", strays, BOOL, last=False))
    return index


def flat_nonzero(code: Segment, value: Value) -> Array:
    fn, mask = code.fn, code.contiguous(value)
    size = size_of(mask.shape)
    count = reductions.total(code, "sum", elementwise.cast(code, mask, BOOL), I64, last=False)
    found = code.allocate(I64, (count,))
    code.work_here(size // 16 + count)
    filled, item = fn.var(0), mask.dtype.itemsize
    bits = fn.var(0)

    def read(start: Int, present: Int) -> None:
        flags = fn.load(mask.data, start * item, mask.dtype, 64, present).cast(BOOL)
        bits.value = fn.pure(f"bitcast {flags} to i64", I64)

    with fn.count(0, size, 64) as start:
        # Without AVX-512, a masked load of bytes is made one byte at a time.
        with fn.when(size - start >= 64):
            read(start, True)
        with fn.when(size - start < 64):
            read(start, lane_mask(fn, fn.minimum(size - start, 64), 64))
        with fn.loop() as only_while:
            only_while(bits.value.ne(0) & (filled.value < count))
            lane = fn.effect(fn.intrinsic("cttz.i64", "i64", bits.value, "i1 true"), I64)
            fn.store(start + lane, found.data, filled.value * I64.itemsize)
            filled.value += 1
            bits.value &= bits.value - 1
    # Fewer are found only if another thread has just changed the mask.
    code.check(filled.value.eq(count))
    return found


@rule("nonzero")
def nonzero(code: Segment, op: Op, a: Value, /) -> Value:
    if op.variant == "flatnonzero":
        return flat_nonzero(code, tensor(a))
    if len(tensor(a).shape) != 1:
        raise Decline("the positions in an array of several axes")
    return Group(tuple, (flat_nonzero(code, a),))


@rule("setitem")
def _setitem(code: Segment, op: Op, container: Value, key: Value, value: Value, /) -> Value:
    if not isinstance(container, Array | Lazy):
        return objects.set_item(code, container, key, value)
    if isinstance(container, Lazy) and _overwrite_middle(code, container, _keys(code, key), value):
        return NONE
    array, keys = code.force(container), _keys(code, key)
    code.check(array.writeable, "a read-only array")
    value = numeric(code, settled(value))
    if _picks_columns(array, keys) and len(value.shape) < 3:
        if value.shape:
            value = views.pick_axes(
                code.force(value), [1, 0] if len(value.shape) == 2 else [0, None]
            )
        _scatter(code, views.pick_axes(array, [1, 0]), keys[::-1], value)
    elif _is_fancy(keys):
        _scatter(code, array, keys, value)
    elif _is_item(array, keys):
        code.flush()
        item = as_value(code, convert(code, scalars.scalar(value), array.dtype))
        code.fn.store(item, views.basic_index(code, array, keys).data)
        code.acted = True
    else:
        target = views.basic_index(code, array, keys)
        if isinstance(value, Array) and len(target.shape) == 1:
            # Between overlapping runs of unlike strides NumPy copies directly, in its own order.
            step, other = target.strides[0], value.strides[-1]
            code.check(equal(step, other) | (step * other < 0) | apart(code.fn, target, value))
        # `a[i] += x` has already written through the view that it now assigns.
        if not (isinstance(value, Array) and same_view(value, target)):
            elementwise.assign(code, target, value)
    return NONE


def _overwrite_middle(code: Segment, lazy: Lazy, keys: Sequence[Value], value: Value) -> bool:
    """For `v = u.copy(); v[1:-1] = ...`: copy only the border that is not replaced."""
    size = size_of(lazy.shape)
    if (
        not isinstance(value, Lazy)
        or len(lazy.operands) != 1
        or (isinstance(size, int) and size < 4096)
    ):
        return False
    (source,) = map(settled, lazy.operands)
    plain = all(
        isinstance(k, Group) and k.kind is slice and views.is_none(k.items[2]) for k in keys
    )
    others = [each for each in code.pending(code.ending) if each is not lazy]
    if lazy.cost or not plain or isinstance(source, Lazy) or others or lazy in expression([value]):
        return False
    code.check(len(keys) <= len(lazy.shape), "too many indices")
    bounds = [views.slice_bounds(code, k, n)[:2] for k, n in zip(keys, lazy.shape, strict=False)]  # type: ignore[arg-type]
    shape = (*(length for _, length in bounds), *lazy.shape[len(bounds) :])
    if len(value.shape) != len(shape):
        return False
    elementwise.check_fits(code, value.shape, shape)
    middle = result = code.allocate(lazy.dtype, lazy.shape)

    def part(whole: Numeric, *span: Int) -> Numeric:
        return views.narrow(whole, *span) if isinstance(whole, Array) else whole

    for axis, (start, length) in enumerate(bounds):
        for span in ((axis, 0, start), (axis, start + length, lazy.shape[axis] - start - length)):
            if span[2] != 0:
                code.fill(views.narrow(middle, *span), part(source, *span))
        middle, source = (
            views.narrow(middle, axis, start, length),
            part(source, axis, start, length),
        )
    code.fill(middle, elementwise.cast(code, value, lazy.dtype))
    lazy.array = result
    return True


def _scatter(code: Segment, array: Array, keys: Sequence[Value], value: Numeric) -> None:
    mask = keys[0]
    covers = len(keys) == 1 and _is_mask(mask) and len(tensor(mask).shape) == len(array.shape)
    if covers and isinstance(value, Scalar):
        for own, wanted in zip(tensor(mask).shape, array.shape, strict=True):
            code.same(own, wanted)
        operands = [settled(mask), convert(code, value, array.dtype), array]
        chosen = Lazy(array.dtype, array.shape, lambda emit, *items: emit.select(*items), operands)
        return code.store(array, chosen)
    return _update(code, array, keys, value, lambda old, new: new)


@rule("at")
def _at(code: Segment, op: Op, a: Value, indices: Value, b: Value, /) -> Value:
    array, value, combine = code.force(a), numeric(code, settled(b)), OPS[f"np.{op.variant}"]
    code.check(array.writeable, "a read-only array")
    keys = _keys(code, settled(indices))
    if not _is_fancy(keys) or array.dtype.char not in combine.rows:
        raise Decline("an unusual update")
    if array.dtype.kind == "c" and combine.variant is np.multiply:
        raise Decline("a product that NumPy rounds in a way of its own")
    if common_dtype([array, Scalar(value.dtype, 0)]) != array.dtype:
        raise Decline("an update that has to be cast")
    _update(code, array, keys, value, lambda *pair: code.emit.evaluate(combine, *pair))
    return NONE


@rule("searchsorted")
def _searchsorted(code: Segment, op: Op, a: Value, v: Value, /, side: Value = _LEFT) -> Value:
    if len(tensor(a).shape) != 1 or static(side) not in ("left", "right"):
        raise Decline("an unusual search")
    dtype = common_dtype([tensor(a), Scalar(scalars.scalar(v).dtype, 0)])
    code.check(dtype.kind != "c", "a search among complex numbers")
    fn, array, key = code.fn, code.force(a), as_value(code, convert(code, scalars.scalar(v), dtype))

    def before(x: Any, y: Any) -> Any:
        return (x < y) | (y.ne(y) & x.eq(x))

    low, high = fn.var(0), fn.var(array.shape[0])
    with fn.loop() as only_while:
        only_while(low.value < high.value)
        middle = (low.value + high.value) >> 1
        item = fn.load(array.data, middle * array.strides[0], array.dtype).cast(dtype)
        beyond = before(item, key) if static(side) == "left" else ~before(key, item)
        low.value = fn.select(beyond, middle + 1, low.value)
        high.value = fn.select(beyond, high.value, middle)
    code.spend(700)
    return Scalar(I64, low.value)


def _update(
    code: Segment, array: Array, keys: Sequence[Value], value: Numeric, combine: Callable[..., Any]
) -> None:
    """Set each picked item, in order, to `combine(old, new)`."""
    code.flush()
    window, offsets = _select(code, array, keys)
    if len(window.shape) > 2 or len(value.shape) > len(window.shape):
        raise Decline("a scatter over several axes")
    elementwise.check_fits(code, value.shape, window.shape)
    # Both are computed first, since either may be read from the array that is written.
    items = elementwise.cast(code, settled(value), array.dtype)
    places = code.force(offsets)
    source = items if isinstance(items, Scalar) else code.force(code.copy(items))
    code.work_here(size_of(window.shape))
    with code.each_item(window.shape) as address_in:
        fn = code.fn
        if isinstance(source, Scalar):
            item = as_value(code, source)
        else:
            item = fn.load(address_in(source), 0, array.dtype)
        place = address_in(window) + fn.load(address_in(places))
        fn.store(combine(fn.load(place, 0, array.dtype), item), place)
