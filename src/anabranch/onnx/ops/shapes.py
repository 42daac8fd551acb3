"""Ops that make tensors, or change their shape."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from anabranch.onnx import arrays as xp
from anabranch.onnx.kinds import dtype_of
from anabranch.onnx.ops.table import computes, moves
from anabranch.onnx.tensor import Array, Tensor, apply, broadcast
from anabranch.onnx.tracing import Int, Unsupported, emit, equal, is_known, is_tracing, select
from anabranch.ops import OPS


@moves
def Constant(**rest: Any) -> Array:
    ((form, value),) = rest.items()
    dtypes = {"value": None, "float": np.float32, "int": np.int64, "string": object}
    return np.asarray(value, dtypes[form.rpartition("_")[2].removesuffix("s")])


@moves
def ConstantOfShape(shape: Array, *, value: Any = None) -> Array:
    fill = np.float32(0) if value is None else value.reshape(())[()]
    return xp.full(xp.ints(shape), fill, fill.dtype)


@computes
def Range(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    if start.dtype.kind == "i":
        return xp.cast(xp.arange(*(xp.number(x) for x in (start, limit, delta))), start.dtype)
    start, limit, delta = map(xp.single, (start, limit, delta))
    (count,) = xp.ints(np.ceil(xp.cast(limit - start, np.float64) / delta))
    return start + xp.cast(xp.arange(0, count), start.dtype) * delta


def _random(op: str, like: bool) -> Any:
    def draw(
        x: Array = None,
        *,
        shape: Any = None,
        dtype: int = 0,
        seed: float | None = None,
        mean: float = 0.0,
        scale: float = 1.0,
        low: float = 0.0,
        high: float = 1.0,
    ) -> Array:
        shape = tuple(x.shape if like else shape)
        bits = None if seed is None else int(np.float32(seed).view(np.uint32))
        if is_tracing():
            drawn = Tensor(emit(op, shape, bits), np.float64, shape)
        else:
            drawn = OPS[op].kernel(shape, bits)
        drawn = drawn * (scale * (high - low)) + (mean + low)
        return xp.cast(drawn, dtype_of(dtype) if dtype else x.dtype if like else np.float32)

    return draw


for _name in ("Normal", "Uniform"):
    moves(_random(f"random_{_name.lower()}", like=False), f"Random{_name}")
    moves(_random(f"random_{_name.lower()}", like=True), f"Random{_name}Like")


@moves
def Identity(x: Any) -> Any:
    return x


@moves
def Dropout(
    x: Array, ratio: Any = 0.5, training: Any = None, *, seed: int = 0, version: int, outputs: Any
) -> Any:
    if training is not None and (not is_known(training) or training):
        raise Unsupported("training mode is not covered")
    return [x, xp.full(x.shape, 1, bool if version >= 10 else x.dtype)] if any(outputs[1:]) else x


@moves
def Shape(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    if xp.shape_of(x) is None:
        extents = emit("getitem", emit("@shape", x), slice(start, end))
        return apply("np.array", np.int64, [None], extents, np.dtype(np.int64))
    return xp.from_items(x.shape[start:end])


@moves
def Size(x: Array) -> Array:
    unranked = xp.shape_of(x) is None
    return xp.from_items(Int(emit("@size", x), natural=True) if unranked else xp.product(x.shape))


@moves
def Reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    extents, old = xp.ints(shape), xp.shape_of(x)
    if not allowzero and old is None and not (is_known(extents) and all(extents)):
        # The zeros that stand for `x`'s own extents need a rank: pad the shape, whatever it is.
        padded = emit("add", emit("@shape", x), (0,) * len(extents))
        old = tuple(Int(emit("getitem", padded, at), natural=True) for at in range(len(extents)))
    for axis, (extent, kept) in enumerate(zip(extents, old or (), strict=False)):
        if not allowzero and extent is not kept:
            extents[axis] = select(equal(extent, 0), kept, extent)
    return xp.reshape(x, extents)


@moves
def Flatten(x: Array, *, axis: int = 1) -> Array:
    return xp.reshape(x, (xp.product(x.shape[:axis]), xp.product(x.shape[axis:])))


@moves
def Squeeze(x: Array, axes: Any = None) -> Array:
    if axes is not None:
        return xp.squeeze(x, xp.known_ints(axes))
    if xp.shape_of(x) is None or not is_known(x.shape):
        return apply("np.squeeze", x.dtype, None, x)
    return xp.squeeze(x, [axis for axis, extent in enumerate(x.shape) if extent == 1])


@moves
def Unsqueeze(x: Array, axes: Any) -> Array:
    return xp.expand_dims(x, xp.known_ints(axes))


@moves
def Transpose(x: Array, *, perm: Sequence[int] | None = None) -> Array:
    return xp.transpose(x, range(x.ndim)[::-1] if perm is None else perm)


@moves
def Expand(x: Array, shape: Array) -> Array:
    wanted = xp.ints(shape)
    merged: Any = broadcast(x.shape, wanted)
    for axis in range(-len(merged), 0):
        if merged[axis] is None:
            merged[axis] = select(equal(wanted[axis], 1), x.shape[axis], wanted[axis])
    return xp.broadcast_to(x, merged)


@moves
def Tile(x: Array, repeats: Array) -> Array:
    pairs = list(zip(xp.ints(repeats), x.shape, strict=True))
    spread = xp.expand_dims(x, range(0, 2 * x.ndim, 2))
    copies = xp.broadcast_to(spread, [n for pair in pairs for n in pair])
    return xp.reshape(copies, [times * extent for times, extent in pairs])


@moves
def Concat(*parts: Array, axis: int) -> Array:
    return xp.concatenate(parts, axis)


@moves
def Split(
    x: Array, split: Any = None, *, axis: int = 0, num_outputs: int = 0, outputs: Sequence[bool]
) -> list[Array]:
    if split is None:
        size = (x.shape[axis] + len(outputs) - 1) // len(outputs)
        edges = [size * part for part in range(len(outputs) + 1)]
    else:
        edges = [0, *itertools.accumulate(xp.ints(split))]
    return [xp.sliced(x, axis, *pair) for pair in itertools.pairwise(edges)]


@moves
def Pad(
    x: Array, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> Array:
    amounts = xp.ints(pads)
    half = len(amounts) // 2
    if axes is None:
        x = xp.ranked(x, half)
    axes = range(half) if axes is None else xp.known_ints(axes)
    widths = {axis: (amounts[at], amounts[half + at]) for at, axis in enumerate(axes)}
    if mode == "reflect" and is_known(amounts) and min(amounts, default=0) >= 0:
        for axis, (before, after) in widths.items():
            x = _reflect(x, normalize_axis_index(axis, x.ndim), before, after)
        return x
    fill: Any = "" if x.dtype == object else 0
    if value is not None and xp.shape_of(np.asarray(value) if is_known(value) else value) != (0,):
        fill = np.asarray(value).item() if is_known(value) else xp.single(value)
    return xp.pad(x, widths, fill, mode)


def _reflect(x: Array, axis: int, before: int, after: int) -> Array:
    extent = x.shape[axis]
    if isinstance(extent, int) and max(before, after) >= extent:
        return xp.pad(x, {axis: (before, after)}, mode="reflect")
    left = [xp.sliced(x, axis, before, 0, -1)] if before else []
    right = [xp.sliced(x, axis, -2, -2 - after, -1)] if after else []
    # The reshape fails if the axis turns out too short to reflect that far.
    shape = [n + (before + after) if at == axis else n for at, n in enumerate(x.shape)]
    return xp.reshape(xp.concatenate([*left, x, *right], axis), shape)


@moves
def DepthToSpace(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    (batch, channels, height, width), size = xp.ranked(x, 4).shape, blocksize
    depth = channels // (size * size)
    middle = (size, size, depth) if mode == "DCR" else (depth, size, size)
    order = (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)
    blocks = xp.transpose(xp.reshape(x, (batch, *middle, height, width)), order)
    return xp.reshape(blocks, (batch, depth, height * size, width * size))


@moves
def SpaceToDepth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    (batch, channels, height, width), size = xp.ranked(x, 4).shape, blocksize
    blocks = xp.reshape(x, (batch, channels, height // size, size, width // size, size))
    blocks = xp.transpose(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return xp.reshape(blocks, (batch, channels * size * size, height // size, width // size))
