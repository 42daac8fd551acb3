"""Matrix products. Which kernel runs follows from the operands' ranks and layouts alone."""

import graphlib
import re
from dataclasses import replace
from itertools import pairwise

from anabranch.native.kernels import gemm
from anabranch.native.llvm.numbers import BOOL, F64, Val
from anabranch.native.regions.segment import Segment
from anabranch.native.regions.values import Array, Decline, Scalar, Value, settled, size_of, static
from anabranch.native.rules import creation, elementwise, reductions, views
from anabranch.native.rules.dtypes import common_dtype, tensor
from anabranch.native.rules.registry import rule
from anabranch.ops import Op

#: Larger products go to BLAS, which is tuned for them on every machine.
_MOST_MULTIPLICATIONS = 2.0**32
_MOST_COMPLEX_MULTIPLICATIONS = 2.0**18
_FEWEST_OUTPUTS = 8


def _with_unit_stride(code: Segment, array: Array) -> Array:
    adjacent = array.shape[-1] == 1 or array.strides[-1] == array.dtype.itemsize
    return array if adjacent else code.contiguous(array)


@rule("matmul")
def _matmul(code: Segment, op: Op, left: Value, right: Value, /) -> Value:
    a, b = tensor(left), tensor(right)
    dtype, ranks = common_dtype([a, b]), (len(a.shape), len(b.shape))
    if dtype.kind == "b" or not min(ranks) or (op.variant == "dot" and max(ranks) > 2):
        raise Decline("an unusual product")
    depth = code.same(a.shape[-1], b.shape[-min(ranks[1], 2)])
    if ranks == (1, 1):
        terms = elementwise.apply(code, "np.multiply", a, b)
        return Scalar(dtype, reductions.total(code, "sum", terms, dtype))
    batch = elementwise.broadcast(code, [a.shape[:-2], b.shape[:-2]])
    shape = (*batch, *a.shape[-2:-1], *b.shape[1:][-1:])
    code.check((depth > 0) & (size_of(shape) > 0), "an empty product")
    work = size_of([n.cast(F64) if isinstance(n, Val) else float(n) for n in (*shape, depth)])
    is_dear = dtype.kind == "c" and min(ranks) > 1
    code.check(
        work <= (_MOST_COMPLEX_MULTIPLICATIONS if is_dear else _MOST_MULTIPLICATIONS),
        "a product that is large enough for BLAS",
    )
    code.flush()
    x, y = (code.force(elementwise.cast(code, settled(each), dtype)) for each in (a, b))
    for each in (x, y):
        views.check_order(code, each)
        outer = [r for r, n in zip((each.order or ())[:-2], each.shape, strict=False) if n != 1]
        code.check(outer == sorted(outer), "a stack of matrices in an unusual order")
    x = x if ranks[0] > 1 else views.pick_axes(x, [None, 0])
    y = y if ranks[1] > 1 else views.pick_axes(y, [0, None])
    if len(x.shape) > 2 and not x.contiguous:
        code.check(views.has_gaps(x))
    if all(extent == 1 for extent in y.shape[:-2]) and x.contiguous:
        # A stack of matrices times one matrix is one tall matrix times it.
        x = x.view((size_of(x.shape[:-1]), depth), None)
        y, batch = views.pick_axes(y, [-2, -1]), ()
    result = code.allocate(dtype, shape)
    if not batch and (x.shape[-2] == 1 or y.shape[-1] == 1):
        # Read the matrix along its memory, whichever way round it is.
        vector, matrix = (
            (x, y) if x.shape[-2] == 1 else (views.pick_axes(y, [1, 0]), views.pick_axes(x, [1, 0]))
        )
        if matrix.order or matrix.shape[-1] == 1:
            rows = _with_unit_stride(code, views.pick_axes(matrix, [1, 0]))
            gemm.row_products(code, rows, _with_unit_stride(code, vector), result)
            return result
        x, y = vector, matrix
    code.check_axes(code.canonical(shape))
    flat = replace(result, shape=(*batch, x.shape[-2], y.shape[-1]))
    gemm.tiled_product(code, x, y, flat, depth)
    return result


@rule("vdot")
def _vdot(code: Segment, op: Op, a: Value, b: Value, /) -> Value:
    if len(tensor(a).shape) != 1 or len(tensor(b).shape) != 1:
        raise Decline("operands that have to be flattened")
    is_complex = tensor(a).dtype.kind == "c"
    return _matmul(code, op, elementwise.apply(code, "np.conjugate", a) if is_complex else a, b)


@rule("convolve")
def _convolve(code: Segment, op: Op, a: Value, v: Value, /, mode: Value | None = None) -> Value:
    """The taps times the matrix of the signal's windows."""
    is_mirrored, dtype = op.variant == "convolve", common_dtype([tensor(a), tensor(v)])
    extent = ("full" if is_mirrored else "valid") if mode is None else static(mode)
    ranks = len(tensor(a).shape), len(tensor(v).shape)
    if ranks != (1, 1) or dtype.kind == "b" or extent not in ("full", "same", "valid"):
        raise Decline("an unusual convolution")
    (length,), (count,) = tensor(a).shape, tensor(v).shape
    code.check((count > 0) & (count <= length), "more taps than samples")
    code.flush()
    signal, taps = (elementwise.cast(code, settled(each), dtype) for each in (a, v))
    if is_mirrored:
        taps = views.narrow(code.force(taps), 0, count - 1, count, -1)
    elif dtype.kind == "c":
        taps = elementwise.apply(code, "np.conjugate", taps)
    samples, taps = code.contiguous(signal), code.force(taps)
    if extent != "valid":
        if dtype.kind in "fc":
            # The padding must add nothing.
            finite = elementwise.apply(code, "np.isfinite", taps)
            code.check(reductions.total(code, "all", finite, BOOL, last=False))
        before = count - 1 if extent == "full" else count // 2
        after = count - 1 if extent == "full" else (count - 1) // 2
        samples = creation.padded(code, samples, [(before, after)], Scalar(dtype, 0))
    outputs = length if extent == "same" else samples.shape[0] - (count - 1)
    code.check(outputs >= _FEWEST_OUTPUTS, "a convolution that is nearly a dot product")
    result = code.allocate(dtype, (outputs,))
    windows = samples.view((count, outputs), (dtype.itemsize,) * 2)
    row = replace(result, shape=(1, outputs))
    gemm.tiled_product(code, views.pick_axes(taps, [None, 0]), windows, row, count)
    return result


@rule("einsum")
def _einsum(code: Segment, op: Op, subscripts: Value, /, *operands: Value) -> Value:
    """A product and a sum, if some order of the letters reads every operand along its memory."""
    text = static(subscripts)
    found = re.fullmatch(r"([a-zA-Z]+(?:,[a-zA-Z]+)+)->([a-zA-Z]*)", str(text).replace(" ", ""))
    terms, output = (found[1].split(","), found[2]) if found else ([], "")
    ranks = [len(tensor(operand).shape) for operand in operands]
    if not terms or ranks != [*map(len, terms)] or not set(output) <= set("".join(terms)):
        raise Decline("subscripts that only NumPy reads")
    sorter = graphlib.TopologicalSorter({letter: () for letter in output + "".join(terms)})
    for term in (*terms, output):
        for outer, inner in pairwise(term):
            sorter.add(inner, outer)
    try:
        letters = list(sorter.static_order())
    except graphlib.CycleError:
        raise Decline("subscripts that transpose") from None
    dtype = common_dtype([*map(tensor, operands)])
    if dtype.kind not in "fc" or any(getattr(operand, "order", None) for operand in operands):
        raise Decline("an unusual product")
    code.flush()
    product, *factors = (
        elementwise.cast(
            code,
            views.pick_axes(
                code.force(operand), [term.index(x) if x in term else None for x in letters]
            ),
            dtype,
        )
        for operand, term in zip(operands, terms, strict=True)
    )
    for factor in factors:
        product = elementwise.apply(code, "np.multiply", product, factor)
    summed = [axis for axis, letter in enumerate(letters) if letter not in output]
    return reductions.reduce(code, "sum", product, dtype, summed, False) if summed else product


@rule("outer")
def _outer(code: Segment, op: Op, a: Value, b: Value, /) -> Value:
    if len(tensor(a).shape) != 1 or len(tensor(b).shape) != 1:
        raise Decline("operands that have to be flattened")
    column = views.pick_axes(code.force(a), [0, None])
    return elementwise.apply(code, "np.multiply", column, code.force(b))
