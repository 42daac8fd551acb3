"""Reductions, and the softmax family."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anabranch.onnx import arrays as xp
from anabranch.onnx.control import branch
from anabranch.onnx.ops.table import computes
from anabranch.onnx.tensor import Array

Reducer = Callable[[Array, Sequence[int], bool], Array]


def _extreme(name: str) -> Reducer:
    def reducer(x: Array, axes: Sequence[int], keepdims: bool) -> Array:
        def of_nothing() -> Array:
            # NumPy has no answer for an empty set, and ONNX's is the far end of the dtype.
            ends: Any = (-np.inf, np.inf) if x.dtype.kind == "f" else (False, True)
            if x.dtype.kind in "iu":
                ends = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
            reduced = [axis % x.ndim for axis in axes]
            shape = [1 if axis in reduced else n for axis, n in enumerate(x.shape)]
            filled = xp.full(shape, ends[name == "min"], x.dtype)
            return filled if keepdims else xp.squeeze(filled, reduced)

        count = xp.product(x.shape[axis] for axis in axes)
        arms = (lambda: [xp.reduce(name, x, axes, keepdims)]), (lambda: [of_nothing()])
        return branch(count, *arms)[0]

    return reducer


def _total(x: Array, axes: Sequence[int], keepdims: bool) -> Array:
    return xp.reduce("sum", x, axes, keepdims)


def _log_sum_exp(x: Array, axes: Sequence[int], keepdims: bool) -> Array:
    x = x if x.dtype.kind == "f" else xp.cast(x, np.float64)
    peak = _extreme("max")(x, axes, True)
    peak = xp.where(np.isfinite(peak), peak, 0.0)
    result = np.log(_total(np.exp(x - peak), axes, True)) + peak
    return result if keepdims else xp.squeeze(result, axes)


REDUCERS: dict[str, Reducer] = {
    "ReduceSum": _total,
    "ReduceProd": lambda x, *how: xp.reduce("prod", x, *how),
    "ReduceMean": lambda x, *how: xp.reduce("mean", x, *how),
    "ReduceMax": _extreme("max"),
    "ReduceMin": _extreme("min"),
    "ReduceL1": lambda x, *how: _total(abs(x), *how),
    "ReduceL2": lambda x, *how: np.sqrt(_total(x * x, *how)),
    "ReduceSumSquare": lambda x, *how: _total(x * x, *how),
    "ReduceLogSum": lambda x, *how: np.log(_total(x, *how)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _reduction(reducer: Reducer) -> Any:
    def op(x: Array, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
        axes = [] if axes is None else xp.known_ints(axes)
        if not axes and not noop_with_empty_axes:
            if not keepdims and xp.shape_of(x) is None:
                x = xp.reshape(x, [-1])
            axes = range(x.ndim)
        return xp.cast(reducer(x, axes, bool(keepdims)), x.dtype)

    return op


def _position(name: str) -> Any:
    def op(x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
        if not select_last_index:
            return xp.reduce(name, x, [axis], bool(keepdims))
        backwards = xp.flip(x, axis)
        return xp.from_items(x.shape[axis] - 1) - xp.reduce(name, backwards, [axis], bool(keepdims))

    return op


def _over_axis(function: Callable[[Array, Sequence[int]], Array]) -> Any:
    def op(x: Array, *, axis: int | None = None, version: int) -> Array:
        if version >= 13:
            axes: Sequence[int] = [-1 if axis is None else axis]
        else:  # Until then, the tensor was taken as a matrix that is split before `axis`.
            axes = range(x.ndim)[1 if axis is None else axis :]
        return x if 0 in x.shape else function(x, axes)

    return op


def _softmax(x: Array, axes: Sequence[int]) -> Array:
    weights = np.exp(x - xp.reduce("max", x, axes))
    return weights / xp.reduce("sum", weights, axes)


def _log_softmax(x: Array, axes: Sequence[int]) -> Array:
    shifted = x - xp.reduce("max", x, axes)
    # The peak's 1 is kept out of the sum, where it would swallow a near-certain class's loss.
    rest = xp.reduce("sum", xp.where(shifted < 0, np.exp(shifted), 0.0), axes)
    peaks = xp.reduce("sum", xp.cast(shifted == 0, x.dtype), axes)
    return shifted - np.log1p(rest + (peaks - 1))


def _hardmax(x: Array, axes: Sequence[int]) -> Array:
    first = axes[0] % x.ndim
    count = xp.product(x.shape[axis] for axis in axes)
    rows = xp.reshape(x, (*x.shape[:first], count, xp.product(x.shape[first + len(axes) :])))
    hot = xp.reduce("argmax", rows, [first]) == xp.expand_dims(xp.arange(0, count), [1])
    return xp.reshape(xp.cast(hot, x.dtype), x.shape)


for _name, _reducer in REDUCERS.items():
    computes(_reduction(_reducer), _name)
computes(_position("argmax"), "ArgMax")
computes(_position("argmin"), "ArgMin")
computes(_over_axis(_softmax), "Softmax")
computes(_over_axis(_log_softmax), "LogSoftmax")
computes(_over_axis(_hardmax), "Hardmax")
