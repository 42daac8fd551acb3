"""NumPy's functions for tensors, each in the form that the native processor has a rule for."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from anabranch.onnx.tensor import (
    ALL,
    Array,
    Tensor,
    apply,
    broadcast,
    cast,
    elementwise,
    fresh,
    from_items,
    index,
    items_of,
    layout_of,
    ranked,
    read_again,
    shape_of,
    to_base,
    transpose,
)
from anabranch.onnx.tracing import Dim, Int, emit, is_known, is_natural, is_tracing, larger, tracer
from anabranch.ops import OPS

__all__ = ["cast", "from_items", "index", "ranked", "shape_of", "transpose"]

#: A fill or range of more elements is made by the run that needs it, not at load.
MOST_FOLDED = 2**22
#: For some axes, how much to add before and after.
Widths = Mapping[int, tuple[Dim, Dim]]
product: Any = math.prod


def ints(x: Any) -> list[Any]:
    """The `Dim`s in an attribute or in a tensor of known size."""
    if not isinstance(x, Tensor):
        return [int(item) for item in np.ravel(x)]
    if x.items is not None:
        return list(x.items.flat)
    return [Int(emit("int", x[at])) for at in np.ndindex(*map(int, x.shape))]


def known_ints(x: Any) -> list[int]:
    return [int(item) for item in ints(x)]


def single(x: Array) -> Array:
    """The one element of a tensor, with no dimensions."""
    shape = shape_of(x)
    return index(x, (0,) * len(shape)) if shape is not None and {*shape} <= {1} else reshape(x, ())


def number(x: Array) -> Any:
    """The `Dim` in a tensor of one element."""
    return ints(single(x))[0]


def along(axis: int, entry: Any) -> tuple[Any, ...]:
    """The key that indexes one axis."""
    return (*[ALL] * axis, entry) if axis >= 0 else (..., entry, *[ALL] * (-1 - axis))


def sliced(x: Array, axis: int, *bounds: Dim | None) -> Array:
    return index(x, along(axis, slice(*bounds)))


def flip(x: Array, axis: int, wanted: Any = True) -> Array:
    return sliced(x, axis, None, None, -1) if wanted else x


def on_axis(x: Array, axis: int, rank: int) -> Array:
    """`x`, shaped to broadcast from this axis on against an array of this rank."""
    return index(x, (..., *[None] * (rank - x.ndim - axis % rank)))


def moveaxis(x: Array, source: int, destination: int) -> Array:
    order = list(range(x.ndim))
    order.insert(normalize_axis_index(destination, x.ndim), order.pop(source))
    return transpose(x, order)


def where(condition: Array, x: Any, y: Any) -> Array:
    return elementwise("np.where", condition, x, y)


def contiguous(x: Array) -> Array:
    return apply(".copy", x.dtype, x.shape, x) if getattr(x, "strided", 0) and x.known_shape else x


def reshape(x: Array, shape: Sequence[Dim], like: Array = None) -> Array:
    """`like` is a recent array that has some of these extents, if `x` has not."""
    shape, old = tuple(shape), shape_of(x)
    if shape == old:
        return x
    if is_known(shape) and (items := items_of(x)):
        return from_items(items[0].reshape(shape), x.dtype)
    if layout := layout_of(x):
        axes, new_axes = zip(*_in_memory_order(x.shape, shape, layout[1]), strict=True)
        new_order = [*itertools.chain(*new_axes)]
        if new_order != sorted(new_order):
            base = _reshaped(transpose(x, [*itertools.chain(*axes)]), [shape[n] for n in new_order])
            return to_base(base, new_order)
    return _reshaped(x, shape, like)


def _in_memory_order(old: Sequence[Dim], new: Sequence[Dim], order: Sequence[int]) -> list[Any]:
    """Pairs of old and new axes: those at either end that a reshape keeps, and all between."""
    head, tail, most = 0, 0, min(len(old), len(new))
    while head < most and old[head] == new[head]:
        head += 1
    while head + tail < most and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    pairs: list[Any] = [([axis], [axis]) for axis in range(head)]
    pairs += [(range(head, len(old) - tail), range(head, len(new) - tail))]
    pairs += [([len(old) + axis], [len(new) + axis]) for axis in range(-tail, 0)]
    return sorted(pairs, key=lambda pair: max((order[axis] for axis in pair[0]), default=-1))


def _reshaped(x: Array, shape: Sequence[Dim], like: Array = None) -> Array:
    old, extents = shape_of(x), [n if is_natural(n) else None for n in shape]
    if old is not None and is_known((old, shape)):
        extents = list(np.broadcast_to(False, tuple(map(int, old))).reshape(shape).shape)
    elif old is not None and -1 in shape:
        missing: Any = _missing_extent(old, [n for n in shape if n != -1])
        extents[shape.index(-1)] = missing
        shape = [missing if n == -1 and missing in old else n for n in shape]
    x = contiguous(x)
    return apply(".reshape", x.dtype, extents, x, read_again(shape, x if like is None else like))


def _missing_extent(old: Sequence[Dim], given: Sequence[Dim]) -> Dim | None:
    left = [n for n in old if isinstance(n, Int)]
    for extent in given:
        if isinstance(extent, Int):
            if extent not in left:
                return None
            left.remove(extent)
    have, need = (math.prod(n for n in dims if isinstance(n, int)) for dims in (old, given))
    return product([*left, have // need]) if need and have % need == 0 else None


def expand_dims(x: Array, axes: Sequence[int]) -> Array:
    if shape_of(x) is None:
        return apply("np.expand_dims", x.dtype, None, x, tuple(axes))
    rank = x.ndim + len(axes)
    added = normalize_axis_tuple(tuple(axes), rank)
    return index(x, tuple(None if axis in added else ALL for axis in range(rank)))


def squeeze(x: Array, axes: Sequence[int]) -> Array:
    shape: Any = shape_of(x)
    if shape is not None:
        axes = normalize_axis_tuple(tuple(axes), x.ndim)
        if all(shape[axis] == 1 for axis in axes):
            return index(x, tuple(0 if axis in axes else ALL for axis in range(x.ndim)))
        shape = [n for axis, n in enumerate(shape) if axis not in axes]
    return apply("np.squeeze", x.dtype, shape, x, tuple(axes))


def _made(op: str, dtype: Any, shape: Sequence[Any], *operands: Any) -> Array:
    if is_tracing() and None not in shape and is_known(shape) and product(shape) > MOST_FOLDED:
        operands = (tracer().value(operands[0]), *operands[1:])
    return apply(op, dtype, shape, *operands, dtype=np.dtype(dtype))


def full(shape: Sequence[Dim], fill: Any, dtype: Any) -> Array:
    return _made("np.full", dtype, shape, tuple(shape), fill)


def arange(start: Dim, stop: Dim, step: Dim = 1) -> Array:
    count: Dim | None = stop if (start, step) == (0, 1) and is_natural(stop) else None
    if is_known((start, stop, step)):
        count = len(range(start, stop, step))
    return _made("np.arange", np.int64, [count], start, stop, step)


def broadcast_to(x: Array, shape: Sequence[Dim]) -> Array:
    if tuple(shape) == shape_of(x):
        return x
    if is_known((x, shape)) and (not is_tracing() or product(shape) <= MOST_FOLDED):
        return np.broadcast_to(x, tuple(map(int, shape)))
    result = Tensor(emit("np.empty", tuple(shape), dtype=x.dtype), x.dtype, shape)
    tracer().unpack(0, "setitem", result, ..., x)
    return fresh(result)


def updated(x: Array, key: tuple[Any, ...], values: Array, op: str = "setitem") -> Array:
    """A copy of `x` after `op(copy, key, values)`."""
    if is_known((x, key, values)):
        OPS[op].kernel(copy := np.array(x), key, values)
        return copy
    result = Tensor(emit("np.array", x), x.dtype, shape_of(x))
    tracer().unpack(0, op, result, key, values)
    return fresh(result)


def concatenate(parts: Sequence[Array], axis: int) -> Array:
    dtype = parts[0].dtype
    if len(parts) == 1:
        return parts[0]
    if items := items_of(*parts):
        return from_items(np.concatenate(items, axis), dtype)
    ranks = [len(shape) for shape in map(shape_of, parts) if shape is not None]
    if not ranks:
        return apply("np.concatenate", dtype, None, tuple(parts), axis=axis)
    parts = [ranked(part, ranks[0]) for part in parts]
    axis = normalize_axis_index(axis, ranks[0])
    if layout := next(filter(None, map(layout_of, parts)), None):
        order = layout[1]
        return transpose(_joined([to_base(x, order) for x in parts], order[axis]), order)
    return _joined(parts, axis)


def _joined(parts: Sequence[Array], axis: int) -> Array:
    columns = list(zip(*(part.shape for part in parts), strict=True))
    shape = [next(filter(is_known, column), column[0]) for column in columns]
    shape[axis] = sum(columns[axis])
    return apply("np.concatenate", parts[0].dtype, shape, tuple(parts), axis=axis)


def take(x: Array, indices: Array, axis: int) -> Array:
    if shape_of(indices) == ():
        return index(x, along(axis, number(indices)))
    if is_known(indices) and (items := items_of(x)):
        return from_items(np.take(items[0], indices, axis), x.dtype)
    shape = None
    if shape_of(x) is not None and shape_of(indices) is not None:
        axis = normalize_axis_index(axis, x.ndim)
        if (layout := layout_of(x)) and indices.ndim == 1:
            return transpose(take(layout[0], indices, layout[1][axis]), layout[1])
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return apply("np.take", x.dtype, shape, x, indices, axis=axis)


def reduce(name: str, x: Array, axes: Iterable[int], keepdims: bool = True) -> Array:
    """`name` is sum, prod, mean, max, min, argmax or argmin."""
    axes = sorted(normalize_axis_tuple(tuple(axes), x.ndim))
    if not axes:
        return x
    if layout := layout_of(x):
        base, order = layout
        kept = transpose(reduce(name, base, [order[axis] for axis in axes]), order)
        return kept if keepdims else squeeze(kept, axes)
    if axes[-1] - axes[0] >= len(axes):  # They are not adjacent.
        return reduce(name, reduce(name, x, axes[-1:], keepdims), axes[:-1], keepdims)
    dtype = getattr(np.ones(1, x.dtype), name)().dtype
    if len(axes) == x.ndim and not keepdims:
        return apply(f"np.{name}", dtype, (), x)
    shape = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    which = axes[0] if len(axes) == 1 else tuple(axes)
    kept = apply(f"np.{name}", dtype, shape, x, axis=which, keepdims=True)
    return kept if keepdims else squeeze(kept, axes)


def matmul(a: Array, b: Array) -> Array:
    left, right = shape_of(a), shape_of(b)
    if left is None or right is None:
        return apply("matmul", a.dtype, None, a, b)
    if len(left) > 2 and len(right) == 2:
        return contract(a, b, len(left) - 1)
    is_large = isinstance(b, np.ndarray) and len(left) == b.ndim == 2 and b.size > MOST_FOLDED
    if is_large and b.flags.f_contiguous and not is_known(a):
        # Laying it out afresh would take seconds, and as much memory again.
        return transpose(matmul(b.T, transpose(a, (1, 0))), (1, 0))
    dtype, batch = a.dtype, broadcast(left[:-2], right[:-2]) or []
    if (layout := layout_of(a)) and layout[1][-1] == len(left) - 1:
        a = emit(".transpose", *layout)  # Its rows are whole, so it needs no copy.
    shape = (*batch, *left[-2:-1], *(right[-1:] if len(right) > 1 else ()))
    return apply("matmul", dtype, shape, a, contiguous(b))


def contract(a: Array, matrix: Array, kept: int) -> Array:
    """Multiply all but the first axes of `a` by a matrix, in one product and not one per index."""
    depth, leading = product(a.shape[kept:]), a.shape[:kept]
    rows = _reshaped(a, (-1 if isinstance(depth, int) and depth else product(leading), depth))
    return reshape(matmul(rows, matrix), (*leading, matrix.shape[1]), like=a)


def pad(x: Array, widths: Widths, fill: Any = 0, mode: str = "constant") -> Array:
    """As `np.pad`, but a negative width crops."""
    if layout := layout_of(x):
        base, order = layout
        return transpose(pad(base, {order[at]: w for at, w in widths.items()}, fill, mode), order)
    if mode == "constant":  # A crop may then reach into the other side's padding.
        return _cropped(_extended(x, widths, constant_values=fill), widths)
    return _extended(_cropped(x, widths), widths, mode=mode)


def _cropped(x: Array, widths: Widths) -> Array:
    for axis, (before, after) in widths.items():
        if not (is_natural(before) and is_natural(after)):
            stop = larger(x.shape[axis] - larger(-after, 0), 0)
            x = sliced(x, axis, larger(-before, 0), stop)
    return x


def _extended(x: Array, widths: Widths, **how: Any) -> Array:
    pairs: list[tuple[Dim, Dim]] = [(0, 0)] * x.ndim
    for axis, (before, after) in widths.items():
        pairs[axis] = larger(before, 0), larger(after, 0)
    if set(pairs) <= {(0, 0)}:
        return x
    shape = [n + (before + after) for n, (before, after) in zip(x.shape, pairs, strict=True)]
    return apply("np.pad", x.dtype, shape, x, tuple(pairs), **how)


def windows(x: Array, axis: int, size: Dim, step: Dim = 1, dilation: Dim = 1) -> Array:
    """A view of every `step`th window along an axis. Each window lies along a new last axis."""
    span = (size - 1) * dilation + 1
    shape = [*x.shape, span]
    shape[axis] = shape[axis] - (span - 1)
    view = apply("np.lib.stride_tricks.sliding_window_view", x.dtype, shape, x, span, axis=axis)
    if isinstance(view, Tensor):
        view.owner, view.strided = None, True
    key = [ALL] * len(shape)
    key[axis], key[-1] = (ALL if by == 1 else slice(None, None, by) for by in (step, dilation))
    return index(view, tuple(key))
