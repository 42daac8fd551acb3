"""Convolutions and pooling, in any number of dimensions.

They work channels-last, where patches are long runs of memory and per-channel arithmetic is along
the last axis. The transposes on the way in and out cancel between one layer and the next.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anabranch.onnx import arrays as xp
from anabranch.onnx.ops.table import computes
from anabranch.onnx.tensor import ALL, Array
from anabranch.onnx.tracing import Dim, larger, less, natural

Ints = Sequence[int] | None
#: A window of up to this many elements is written out as one fused expression of shifted slices.
MOST_TAPS = 49


@dataclass(frozen=True)
class Axis:
    """How a window moves along one spatial axis."""

    size: int
    stride: int
    dilation: int
    before: Dim
    after: Dim
    #: Padding that only `ceil_mode` adds.
    overhang: Dim
    count: Dim


def _axes(
    x: Array,
    kernel_shape: Sequence[int],
    strides: Ints = None,
    dilations: Ints = None,
    pads: Sequence[Dim] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[Axis]:
    rank, axes = len(kernel_shape), []
    ones, pads = [1] * rank, pads if pads and auto_pad == "NOTSET" else [0] * (2 * rank)
    columns = kernel_shape, strides or ones, dilations or ones, pads[:rank], pads[rank:]
    rows = zip(x.shape[2:], *columns, strict=True)
    for extent, size, stride, dilation, before, after in rows:
        span = (int(size) - 1) * dilation + 1
        if auto_pad.startswith("SAME"):
            total = larger((extent - 1) // stride * stride + span - extent, 0)
            before, after = _halves(total, auto_pad)
        room = extent + (before + after - span)
        count = room // stride + 1
        overhang: Dim = 0
        if ceil_mode and auto_pad == "NOTSET":
            count = (room + stride - 1) // stride + 1
            count -= 1 - less((count - 1) * stride, extent + before)  # None starts in the padding.
            overhang = larger((count - 1) * stride - room, 0)
        axes.append(Axis(size, stride, dilation, before, after, overhang, natural(count)))
    return axes


def _halves(total: Dim, auto_pad: str) -> tuple[Dim, Dim]:
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


def _padded(x: Array, axes: Sequence[Axis], fill: Any = 0) -> Array:
    """`x` channels-last, with its padding."""
    widths = {at: (axis.before, axis.after + axis.overhang) for at, axis in enumerate(axes, 1)}
    return xp.pad(xp.moveaxis(x, 1, -1), widths, fill)


def _taps(x: Array, axes: Sequence[Axis]) -> Iterator[Array]:
    """For each position in the window, the elements that it meets."""

    def slices(axis: Axis) -> Iterator[slice]:
        for at in range(axis.size):
            start, spare = at * axis.dilation, (axis.size - 1 - at) * axis.dilation
            yield slice(start or None, -spare or None, axis.stride if axis.stride > 1 else None)

    for key in itertools.product(*map(slices, axes)):
        yield xp.index(x, (ALL, *key))


def _windows(x: Array, axes: Sequence[Axis]) -> Array:
    """(batch, *positions, channels, *window)"""
    for at, axis in enumerate(axes, 1):
        x = xp.windows(x, at, axis.size, axis.stride, axis.dilation)
    return x


def _convolve(x: Array, w: Array, axes: Sequence[Axis], group: int) -> Array:
    """From channels-first operands to a channels-last result."""
    (filters, depth, *kernel), rank = w.shape, len(axes)
    if isinstance(x.shape[1], int) and isinstance(depth, int) and x.shape[1] != depth * group:
        raise ValueError(f"its input has {x.shape[1]} channels and its weights {depth * group}")
    x, taps = _padded(x, axes), math.prod(kernel)
    if group > 1 and (filters, depth) == (group, 1) and taps <= MOST_TAPS:
        weights = xp.transpose(xp.reshape(w, (filters, taps)), (1, 0))
        terms = (tap * xp.index(weights, at) for at, tap in enumerate(_taps(x, axes)))
        return functools.reduce(np.add, terms)
    # (group, *window, depth, filters of the group)
    w = xp.reshape(w, (group, filters // group, depth, *kernel))
    w = xp.transpose(w, (0, *range(3, 3 + rank), 2, 1))
    if group == 1:
        # (batch, *positions, *window, channels)
        patches = (
            next(_taps(x, axes)) if taps == 1 else xp.moveaxis(_windows(x, axes), rank + 1, -1)
        )
        return xp.contract(patches, xp.reshape(w, (taps * depth, filters)), rank + 1)
    positions = (x.shape[0], *(axis.count for axis in axes))
    view = _windows(xp.reshape(x, (*x.shape[:-1], group, depth)), axes)
    order = (rank + 1, *range(rank + 1), *range(rank + 3, view.ndim), rank + 2)
    patches = xp.reshape(xp.transpose(view, order), (group, xp.product(positions), taps * depth))
    y = xp.matmul(patches, xp.reshape(w, (group, taps * depth, filters // group)))
    return xp.reshape(xp.transpose(y, (1, 0, 2)), (*positions, filters))


@computes
def Conv(x: Array, w: Array, bias: Array = None, *, group: int = 1, **rest: Any) -> Array:
    kernel_shape = rest.pop("kernel_shape", None)
    w = xp.reshape(w, (*w.shape[:2], *kernel_shape)) if kernel_shape else w
    x = xp.ranked(x, w.ndim)
    y = _convolve(x, w, _axes(x, w.shape[2:], **rest), group)
    return xp.moveaxis(y if bias is None else y + bias, -1, 1)


@computes
def ConvTranspose(
    x: Array,
    w: Array,
    bias: Array = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    """An ordinary convolution that makes each stride's worth of outputs as further channels."""
    x, rank = xp.ranked(x, w.ndim), w.ndim - 2
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    spans = [(int(size) - 1) * by + 1 for size, by in zip(w.shape[2:], dilations, strict=True)]
    reaches = [-(-span // stride) for span, stride in zip(spans, strides, strict=True)]
    phased = _phase_weights(w, group, strides, dilations, spans, reaches)
    axes = _axes(x, reaches, pads=[reach - 1 for reach in reaches] * 2)
    y = _convolve(x, phased, axes, group)

    batch, counts, each = x.shape[0], [axis.count for axis in axes], w.shape[1]
    y = xp.reshape(y, (batch, *counts, group, *strides, each))
    interleaved = [axis for at in range(rank) for axis in (1 + at, rank + 2 + at)]
    y = xp.transpose(y, (0, *interleaved, rank + 1, y.ndim - 1))
    made = [count * stride for count, stride in zip(counts, strides, strict=True)]
    y = xp.reshape(y, (batch, *made, group * each))

    widths: list[tuple[Dim, Dim]] = []
    for at, (extent, stride) in enumerate(zip(x.shape[2:], strides, strict=True)):
        # How far the whole result reaches beyond `extent * stride`.
        beyond = spans[at] - stride + (output_padding[at] if output_padding else 0)
        cuts: tuple[Dim, Dim] = (pads[at], pads[rank + at]) if pads else (0, 0)
        if output_shape:
            cuts = _halves(larger(extent * stride + beyond - output_shape[at - rank], 0), auto_pad)
            widths.append((-cuts[0], output_shape[at - rank] + cuts[0] - made[at]))
            continue
        if auto_pad.startswith("SAME"):
            cuts = _halves(max(beyond, 0), auto_pad)
        widths.append((-cuts[0], beyond - (reaches[at] - 1) * stride - cuts[1]))
    y = xp.pad(y, dict(enumerate(widths, 1)))
    return xp.moveaxis(y if bias is None else y + bias, -1, 1)


def _phase_weights(
    w: Array,
    group: int,
    strides: Sequence[int],
    dilations: Sequence[int],
    spans: Sequence[int],
    reaches: Sequence[int],
) -> Array:
    """Turn (channels, filters, *kernel) to (group * strides * filters, depth, *reaches)."""
    (channels, each), rank = w.shape[:2], len(strides)
    pairs = list(zip(reaches, strides, strict=True))
    room = xp.full((channels, each, *map(math.prod, pairs)), 0, w.dtype)
    taps = (slice(0, span, by) for span, by in zip(spans, dilations, strict=True))
    w = xp.updated(room, (ALL, ALL, *taps), w)
    w = xp.reshape(w, (group, channels // group, each, *itertools.chain(*pairs)))
    w = xp.transpose(w, (0, *range(4, w.ndim, 2), 2, 1, *range(3, w.ndim, 2)))
    w = xp.index(w, (..., *[slice(None, None, -1)] * rank))
    return xp.reshape(w, (group * math.prod(strides) * each, channels // group, *reaches))


def _pool(name: str, x: Array, axes: Sequence[Axis]) -> Array:
    """The max or sum of each window of a padded, channels-last tensor."""
    if math.prod(axis.size for axis in axes) <= MOST_TAPS:
        return functools.reduce(np.maximum if name == "max" else np.add, _taps(x, axes))
    for at, axis in enumerate(axes, 1):
        view = xp.windows(x, at, axis.size, axis.stride, axis.dilation)
        x = xp.reduce(name, view, [-1], keepdims=False)
    return x


def _pooled(x: Array, window: dict[str, Any]) -> tuple[Array, list[Axis]]:
    x = xp.ranked(x, len(window["kernel_shape"]) + 2)
    return x, _axes(x, **window)


@computes
def MaxPool(x: Array, *, storage_order: int = 0, outputs: Sequence[bool], **rest: Any) -> Any:
    x, axes = _pooled(x, rest)
    padded = _padded(x, axes, -math.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min)
    results = [peak := _pool("max", padded, axes)]
    if any(outputs[1:]):
        order = (0, 1, *range(2, x.ndim)[:: -1 if storage_order else 1])
        flat = xp.reshape(xp.arange(0, xp.product(x.shape)), [x.shape[axis] for axis in order])
        places = _taps(_padded(xp.transpose(flat, order), axes, -1), axes)
        first = xp.full(peak.shape, -1, np.int64)
        for tap, place in zip(_taps(padded, axes), places, strict=True):
            first = xp.where((first < 0) & (tap == peak), place, first)
        results.append(first)
    return [xp.moveaxis(result, -1, 1) for result in results]


@computes
def AveragePool(x: Array, *, count_include_pad: int = 0, **rest: Any) -> Array:
    x, axes = _pooled(x, rest)
    counts: Any = math.prod(axis.size for axis in axes)
    if any((axis.before, axis.after, axis.overhang) != (0, 0, 0) for axis in axes):
        ones = xp.full((1, *x.shape[2:], 1), 1, x.dtype)
        for at, axis in enumerate(axes, 1):
            ones = xp.pad(ones, {at: (axis.before, axis.after)}, count_include_pad)
        overhangs = {at: (0, axis.overhang) for at, axis in enumerate(axes, 1)}
        counts = _pool("sum", xp.pad(ones, overhangs), axes)
    return xp.moveaxis(_pool("sum", _padded(x, axes), axes) / counts, -1, 1)


@computes
def LpPool(x: Array, *, p: int = 2, **rest: Any) -> Array:
    x, axes = _pooled(x, rest)
    return xp.moveaxis(_pool("sum", _padded(abs(x) ** p, axes), axes) ** (1 / p), -1, 1)


@computes
def GlobalAveragePool(x: Array) -> Array:
    return xp.reduce("mean", x, range(2, x.ndim))


@computes
def GlobalMaxPool(x: Array) -> Array:
    return xp.reduce("max", x, range(2, x.ndim))


@computes
def GlobalLpPool(x: Array, *, p: int = 2) -> Array:
    return xp.reduce("sum", abs(x) ** p, range(2, x.ndim)) ** (1 / p)
