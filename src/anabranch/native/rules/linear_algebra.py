"""`np.linalg` on one matrix. NumPy's own loops do the work, without the Python round them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from anabranch.native.llvm import capi
from anabranch.native.llvm.numbers import F64, DType, Int, equal
from anabranch.native.regions.segment import Segment
from anabranch.native.regions.values import Array, Decline, Scalar, Value, settled
from anabranch.native.rules import elementwise
from anabranch.native.rules.dtypes import tensor
from anabranch.native.rules.registry import rule
from anabranch.ops import Op

#: Beside a larger matrix the Python costs nothing, and it reports a lack of memory.
_MOST_ROWS = 256
_LOOPS = {
    "solve": "(m,m),(m,n)->(m,n)",
    "solve1": "(m,m),(m)->(m)",
    "inv": "(m,m)->(m,m)",
    "cholesky_lo": "(m,m)->(m,m)",
    "det": "(m,m)->()",
}


@rule("linalg")
def _linalg(code: Segment, op: Op, a: Value, /, *others: Value) -> Value:
    tensors = [tensor(each) for each in (a, *others)]
    ranks = [len(each.shape) for each in tensors]
    if ranks not in ([[2, 1], [2, 2]] if op.variant == "solve" else [[2]]):
        raise Decline("a stack of matrices")
    name = "solve1" if ranks == [2, 1] else {"cholesky": "cholesky_lo"}.get(op.variant, op.variant)
    ufunc = getattr(getattr(np.linalg, "_umath_linalg", None), name, None)
    code.check(capi.has_loops(ufunc, _LOOPS[name]), "no generated kernel")
    rows = code.same(code.same(*tensors[0].shape), tensors[-1].shape[0])
    counts = [rows, *(tensors[1].shape[1:] if others else ())]
    for count in counts:
        code.check((count > 0) & (count <= _MOST_ROWS), "a large or empty matrix")
    dtype = np.result_type(*(each.dtype if each.dtype.kind in "fc" else F64 for each in tensors))
    wide = np.promote_types(dtype, F64)
    code.flush()
    arrays = [code.force(elementwise.cast(code, settled(each), wide)) for each in tensors]
    for array in arrays:
        # The loops copy with BLAS, which counts strides in items.
        for stride in array.strides:
            code.check(equal(stride % wide.itemsize, 0))
    result = code.allocate(wide, () if name == "det" else tuple(code.canonical(tensors[-1].shape)))
    first = _call(code, ufunc, wide, [*arrays, result], counts)
    return (
        Scalar(dtype, first.cast(dtype)) if name == "det" else elementwise.cast(code, result, dtype)
    )


def _call(
    code: Segment, ufunc: Any, dtype: DType, arrays: list[Array], counts: Sequence[Int]
) -> Any:
    """Gives the result's first item. A failure leaves NaNs, and NumPy is left to report it."""
    fn, rows = code.fn, counts[0]
    fn.store(fn.value(math.nan, dtype), arrays[-1].data)
    code.work_here(300 + rows * rows * (rows + counts[-1]) // 8)
    code.spend(2500)
    steps = [*[0] * len(arrays), *(stride for array in arrays for stride in array.strides)]
    capi.call_loop(fn, ufunc, dtype, [array.data for array in arrays], [1, *counts], steps)
    first = fn.load(arrays[-1].data, 0, dtype)
    code.check(first.eq(first))
    return first
