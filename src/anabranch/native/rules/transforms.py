"""Fourier transforms, by NumPy's own loops, with the rows shared among the workers."""

from typing import Any

import numpy as np

from anabranch.native.llvm import capi
from anabranch.native.llvm.numbers import C64, C128, F32, F64, Int, equal, part_of
from anabranch.native.regions.segment import Segment
from anabranch.native.regions.values import NONE, Value, constant, size_of
from anabranch.native.rules import elementwise, rows, scalars, views
from anabranch.native.rules.dtypes import tensor
from anabranch.native.rules.registry import rule
from anabranch.ops import Op

_LAST = constant(-1)
#: Beside a longer row the Python costs nothing, and it reports a lack of memory.
_LONGEST = 1 << 16
#: The loop takes rows in vectors, and makes its plan anew for each call.
_FEWEST_ROWS, _MOST_BATCHES = 8, 16
_LOOPS = {
    "fft": ("fft", "(n),()->(m)", C128, C128),
    "ifft": ("ifft", "(m),()->(n)", C128, C128),
    "rfft": ("rfft_n_even", "(n),()->(m)", F64, C128),
    "irfft": ("irfft", "(m),()->(n)", C128, F64),
}


def _transform(code: Segment, name: str, a: Value, length: Int | None, axis: int) -> Value:
    loop, signature, source, target = _LOOPS[name]
    ufunc: Any = getattr(getattr(np.fft, "_pocketfft_umath", None), loop, None)
    code.check(capi.has_loops(ufunc, signature), "no generated kernel")
    dtype, shape = np.result_type(tensor(a).dtype, 1j), tensor(a).shape
    if dtype == C64 and name[0] == "i":
        # As NumPy does, which takes forward transforms in double precision.
        source, target = C64, C64 if target == C128 else F32
    if length is None:
        length = 2 * (shape[axis] - 1) if name == "irfft" else shape[axis]
    code.check(
        (length > 0) & (length <= _LONGEST) & (size_of(shape) > 0), "a very long or empty row"
    )
    code.check(name != "rfft" or equal(length & 1, 0), "a row of odd length")
    elementwise.require_c_order([a])
    code.flush()
    array = code.contiguous(rows.axis_last(code, a, axis, source))
    *outer, _ = array.shape
    result = code.allocate(target, (*outer, length // 2 + 1 if name == "rfft" else length))
    count = size_of(outer)
    share = _FEWEST_ROWS * (count // (_FEWEST_ROWS * _MOST_BATCHES) + 1)
    with rows.in_batches(code, [array, result], share, 300 + 4 * count * length) as batch:
        fn, (read, written), items = batch.fn, batch.lengths, (source.itemsize, target.itemsize)
        scale = 1.0 / fn.value(written if name[0] == "i" else 1).cast(part_of(source))
        places = batch.starts[0], fn.in_words([scale]), batch.starts[1]
        steps = read * items[0], 0, written * items[1], *items
        capi.call_loop(fn, ufunc, source, places, [batch.count, read, written], steps)
    code.spend(3000)
    transformed = rows.axis_back(code, result, axis)
    return elementwise.cast(code, transformed, dtype if target.kind == "c" else part_of(dtype))


@rule("fft")
def _fft(code: Segment, op: Op, a: Value, /, n: Value = NONE, axis: Value = _LAST) -> Value:
    length = None if views.is_none(n) else scalars.index_of(code, n)
    return _transform(code, op.variant, a, length, views.axis_of(axis, len(tensor(a).shape)))


@rule("fft2")
def _fft2(code: Segment, op: Op, a: Value, /) -> Value:
    rank, name = len(tensor(a).shape), op.variant.removesuffix("2")
    code.check(rank > 1, "an array of one axis")
    passes = [(name, rank - 1), ("ifft" if name[0] == "i" else "fft", rank - 2)]
    for each, axis in reversed(passes) if name == "irfft" else passes:
        a = _transform(code, each, a, None, axis)
    return a
