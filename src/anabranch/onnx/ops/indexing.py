"""Slices, gathers, scatters and selections."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from anabranch.onnx import arrays as xp
from anabranch.onnx.ops.table import computes, moves
from anabranch.onnx.tensor import Array, apply, read_again
from anabranch.onnx.tracing import Unsupported, is_known, is_natural, larger, less, select

_FAR, _LIKELY_TOO_FAR = 2**62, 2**20
_SCATTERS = {
    "none": "setitem",
    "add": "np.add.at",
    "mul": "np.multiply.at",
    "max": "np.maximum.at",
    "min": "np.minimum.at",
}


@moves
def Slice(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    starts, ends = xp.ints(starts), xp.ints(ends)
    axes = range(len(starts)) if axes is None else xp.known_ints(axes)
    steps = [1] * len(starts) if steps is None else xp.ints(steps)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if not is_natural(step) and not is_natural(start) and start != -1:
            # Going backwards from before the first element, ONNX takes it and Python does not.
            start = select(less(step, 0), larger(start, -x.shape[axis]), start)
        if is_known((end, step)) and (end if step > 0 else -end) >= _FAR:
            end = None
        elif is_known(end) and end >= _LIKELY_TOO_FAR and xp.shape_of(x):
            # Generated code bets that a constant bound is in range.
            (length,) = read_again([x.shape[axis]], x)
            end = select(less(length, end), length, end)
        entry = slice(None if (start, step) == (0, 1) else start, end, None if step == 1 else step)
        extent = None if xp.shape_of(x) is None else x.shape[axis]
        whole = (
            isinstance(extent, int) and is_known(entry) and range(extent)[entry] == range(extent)
        )
        x = x if whole else xp.index(x, xp.along(axis, entry))
    return x


@moves
def Gather(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return xp.take(x, indices, axis)


def _positions(extent: Any, axis: int, rank: int) -> Array:
    """0, 1, 2... along one axis of an array of this rank."""
    return xp.on_axis(xp.arange(0, extent), axis, rank)


def _element_key(indices: Array, axis: int) -> tuple[Array, ...]:
    axis = normalize_axis_index(axis, indices.ndim)
    return tuple(
        indices if at == axis else _positions(extent, at, indices.ndim)
        for at, extent in enumerate(indices.shape)
    )


def _tuple_key(indices: Array) -> tuple[Array, ...]:
    return tuple(xp.index(indices, (..., at)) for at in range(indices.shape[-1]))


def _pick(x: Array, key: tuple[Array, ...], shape: Any) -> Array:
    return apply("getitem", x.dtype, shape, x, (*key, ...) if x.dtype == object else key)


@moves
def GatherElements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return _pick(x, _element_key(indices, axis), indices.shape)


@moves
def GatherND(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    batch = [_positions(indices.shape[at], at, indices.ndim - 1) for at in range(batch_dims)]
    key = (*batch, *_tuple_key(indices))
    if not key:
        raise Unsupported("index tuples of no length are not covered")
    return _pick(x, key, (*indices.shape[:-1], *x.shape[len(key) :]))


def _scatter(x: Array, key: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    if reduction not in _SCATTERS or not key:
        raise Unsupported(f"reduction {reduction!r} is not covered")
    return xp.updated(x, key, updates, _SCATTERS[reduction])


@moves
def ScatterElements(
    x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Array:
    return _scatter(x, _element_key(indices, axis), updates, reduction)


moves(ScatterElements, "Scatter")


@moves
def ScatterND(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    return _scatter(x, _tuple_key(indices), updates, reduction)


@moves
def NonZero(x: Array) -> Array:
    rows = apply("np.argwhere", np.int64, (None, x.ndim), x)
    return xp.transpose(rows, (1, 0))


@moves
def Compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    chosen = apply("np.flatnonzero", np.int64, [None], condition)
    return xp.take(xp.reshape(x, [-1]) if axis is None else x, chosen, axis or 0)


@moves
def OneHot(indices: Array, depth: Array, values: Array, *, axis: int = -1, version: int) -> Array:
    (count,), indices = xp.ints(depth), xp.cast(indices, np.int64)
    if version >= 11:
        indices = xp.where(indices < 0, indices + xp.from_items(count), indices)
    axis = normalize_axis_index(axis, indices.ndim + 1)
    hot = xp.expand_dims(indices, [axis]) == _positions(count, axis, indices.ndim + 1)
    return xp.where(hot, xp.index(values, 1), xp.index(values, 0))


@moves
def Trilu(x: Array, k: Any = None, *, upper: int = 1) -> Array:
    diagonal = 0 if k is None else xp.number(k)
    return apply("np.triu" if upper else "np.tril", x.dtype, xp.shape_of(x), x, diagonal)


@computes
def TopK(x: Array, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Array]:
    # A stable sort of the reversed order, so that ties go to the lower index.
    keys = x if not largest else -x if x.dtype.kind == "f" else ~x
    order = apply("np.argsort", np.int64, x.shape, keys, axis=axis, kind="stable")
    indices = xp.sliced(order, axis, xp.number(k))
    return [GatherElements(x, indices, axis=axis), indices]


@computes
def CumSum(x: Array, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Array:
    (axis,) = xp.known_ints(axis)
    x = xp.flip(x, axis, reverse)
    x = xp.pad(x, {axis: (1, -1)}) if exclusive else x
    sums = apply("np.cumsum", np.ones(1, x.dtype).sum().dtype, xp.shape_of(x), x, axis=axis)
    return xp.flip(xp.cast(sums, x.dtype), axis, reverse)


@computes
def Einsum(*operands: Array, equation: str) -> Array:
    equation = equation.replace(" ", "")
    # A trial on one element each finds the rank of the result.
    rank = np.einsum(equation, *(np.ones((1,) * x.ndim) for x in operands)).ndim
    return apply("np.einsum", operands[0].dtype, [None] * rank, equation, *operands, optimize=True)
