"""NumPy's functions for tensors, each in the form that the native processor has a rule for."""

import math
from collections.abc import Iterable, Sequence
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
    shape_of,
    to_base,
    transpose,
)
from anabranch.onnx.tracing import (
    Dim,
    Int,
    NotStatic,
    emit,
    is_known,
    is_natural,
    is_tracing,
    larger,
    tracer,
)
from anabranch.ops import OPS

__all__ = ["cast", "from_items", "index", "ranked", "shape_of", "transpose"]

#: A fill or range of more elements is made by the run that needs it, not at load.
MOST_FOLDED = 2**22


def ints(x: Any) -> list[Any]:
    """The `Dim`s in an attribute or in a tensor of known size."""
    if not isinstance(x, Tensor):
        return [int(item) for item in np.ravel(x)]
    if x.items is not None:
        return list(x.items.flat)
    if not is_known(x.shape):
        raise NotStatic
    return [Int(emit("int", x[at])) for at in np.ndindex(*map(int, x.shape))]


def known_ints(x: Any) -> list[int]:
    return [int(item) for item in ints(x)]


def single(x: Array) -> Array:
    """The one element of a tensor, with no dimensions."""
    shape = shape_of(x)
    return index(x, (0,) * len(shape)) if shape is not None and {*shape} <= {1} else reshape(x, ())


def product(extents: Iterable[Any]) -> Any:
    return math.prod(extents)


def along(axis: int, entry: Any) -> tuple[Any, ...]:
    """The key that indexes one axis."""
    return (*[ALL] * axis, entry) if axis >= 0 else (..., entry, *[ALL] * (-1 - axis))


def moveaxis(x: Array, source: int, destination: int) -> Array:
    order = list(range(x.ndim))
    order.insert(normalize_axis_index(destination, x.ndim), order.pop(source))
    return transpose(x, order)


def where(condition: Array, x: Any, y: Any) -> Array:
    return elementwise("np.where", condition, x, y)


def contiguous(x: Array) -> Array:
    if not isinstance(x, Tensor) or not x.strided or not x.known_shape:
        return x
    result = apply("np.ascontiguousarray", x.dtype, x.shape, x)
    result.strided = False
    return result


def reshape(x: Array, shape: Sequence[Dim]) -> Array:
    shape, old = tuple(shape), shape_of(x)
    if shape == old:
        return x
    if is_known(shape) and (items := items_of(x)):
        return from_items(items[0].reshape(shape), x.dtype)
    extents = [n if is_natural(n) else None for n in shape]
    if old is not None and is_known((old, shape)):
        extents = list(np.broadcast_to(False, tuple(map(int, old))).reshape(shape).shape)
    elif old is not None and -1 in shape:
        extents[shape.index(-1)] = _missing_extent(old, [n for n in shape if n != -1])
    return apply(".reshape", x.dtype, extents, contiguous(x), shape)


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
        return index(x, along(axis, ints(indices)[0]))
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
    adjacent = axes[-1] - axes[0] == len(axes) - 1
    if not adjacent:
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
        # One tall product, where NumPy would make one for each leading index.
        rows = reshape(a, (product(left[:-1]), left[-1]))
        return reshape(matmul(rows, b), (*left[:-1], right[1]))
    dtype, batch = a.dtype, broadcast(left[:-2], right[:-2]) or []
    if (layout := layout_of(a)) and layout[1][-1] == len(left) - 1:
        a = emit(".transpose", *layout)  # Its rows are whole, so it needs no copy.
    shape = (*batch, *left[-2:-1], *(right[-1:] if len(right) > 1 else ()))
    return apply("matmul", dtype, shape, a, contiguous(b))


def pad(
    x: Array, widths: Sequence[tuple[Dim, Dim]], fill: Any = 0, mode: str = "constant"
) -> Array:
    """As `np.pad`, but a negative width crops."""
    if layout := layout_of(x):
        base, order = layout
        moved = [widths[order.index(axis)] for axis in range(x.ndim)]
        return transpose(pad(base, moved, fill, mode), order)
    if mode == "constant":  # A crop may then reach into the other side's padding.
        return _cropped(_extended(x, widths, constant_values=fill), widths)
    return _extended(_cropped(x, widths), widths, mode=mode)


def _cropped(x: Array, widths: Sequence[tuple[Dim, Dim]]) -> Array:
    for axis, (before, after) in enumerate(widths):
        if not (is_natural(before) and is_natural(after)):
            stop = larger(x.shape[axis] - larger(-after, 0), 0)
            x = index(x, along(axis, slice(larger(-before, 0), stop)))
    return x


def _extended(x: Array, widths: Sequence[tuple[Dim, Dim]], **how: Any) -> Array:
    widths = tuple((larger(before, 0), larger(after, 0)) for before, after in widths)
    if all(width == (0, 0) for width in widths):
        return x
    shape = [n + (before + after) for n, (before, after) in zip(x.shape, widths, strict=True)]
    return apply("np.pad", x.dtype, shape, x, widths, **how)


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
