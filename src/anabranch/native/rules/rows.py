"""For rules that work a whole row at a time, with the rows shared among the workers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from anabranch.native.llvm.ir import Fn
from anabranch.native.llvm.numbers import DType, Int, ceil_div
from anabranch.native.regions.segment import Segment
from anabranch.native.regions.values import Array, Lazy, Value, settled, size_of
from anabranch.native.rules import elementwise, views
from anabranch.native.rules.dtypes import tensor


def axis_last(code: Segment, a: Value, axis: int, dtype: DType) -> Array | Lazy:
    """The operand, cast, with an axis swapped for the last."""
    value = tensor(settled(a))
    if axis != len(value.shape) - 1:
        value = _swapped(code.force(value), axis)
    return tensor(elementwise.cast(code, value, dtype))


def axis_back(code: Segment, result: Array, axis: int) -> Array | Lazy:
    return result if axis == len(result.shape) - 1 else code.copy(_swapped(result, axis))


def _swapped(array: Array, axis: int) -> Array:
    axes = list(range(len(array.shape)))
    axes[axis], axes[-1] = axes[-1], axis
    return views.pick_axes(array, axes)


class Batch(NamedTuple):
    """Within a kernel: some rows of each of several contiguous arrays."""

    fn: Fn
    count: Int
    starts: list[Int]
    lengths: list[Int]


@contextmanager
def in_batches(code: Segment, arrays: list[Array], rows: Int, nanoseconds: Int) -> Iterator[Batch]:
    kernel, total = code.kernel(), size_of(arrays[0].shape[:-1])
    code.work(nanoseconds)
    batches = ceil_div(total, rows)
    total, rows, lengths, data = kernel.receive(
        (total, rows, [each.shape[-1] for each in arrays], [each.data for each in arrays])
    )
    with kernel.units([batches], nanoseconds) as (number,):
        first = number * rows
        starts = [
            start + first * length * array.dtype.itemsize
            for start, length, array in zip(data, lengths, arrays, strict=True)
        ]
        yield Batch(kernel.fn, kernel.fn.minimum(total - first, rows), starts, lengths)
