"""NumPy's functions, and the methods and attributes of its arrays.

`np.sum` names a function, `.sum` a method and `@shape` an attribute. A method or attribute op
means what Python means by it, whatever the object turns out to be.
"""

import operator
from typing import Any

import numpy as np

from anabranch.ops.accumulating import in_blocks
from anabranch.ops.record import Effect, define

FRESH, VIEW, WRITES = Effect.FRESH, Effect.VIEW, Effect.WRITES
#: The cost of an op that already splits over the cores, in BLAS or in native code.
SPLIT = 0.0


def function(names: str, effect: Effect = FRESH, **traits: Any) -> None:
    for name in names.split():
        variant = name.rpartition(".")[2]
        kernel = operator.attrgetter(name)(np)
        define(f"np.{name}", kernel, effect, **{"variant": variant, **traits})


def method(names: str, effect: Effect = FRESH, **traits: Any) -> None:
    for name in names.split():
        syntax = f"{{0}}.{name}({{rest}})"
        define(f".{name}", _method_caller(name), effect, syntax, **{"variant": name, **traits})


def _method_caller(name: str) -> Any:
    return lambda receiver, /, *args, **kwargs: getattr(receiver, name)(*args, **kwargs)


def both(names: str, effect: Effect = FRESH, **traits: Any) -> None:
    function(names, effect, **traits)
    method(names, effect, **traits)


def attribute(names: str, **traits: Any) -> None:
    for name in names.split():
        define(f"@{name}", operator.attrgetter(name), VIEW, f"{{0}}.{name}", variant=name, **traits)


define("matmul", operator.matmul, syntax="{0} @ {1}", rule="matmul", rounds=True, cost=SPLIT)
define("imatmul", operator.imatmul, WRITES, syntax="@=")
function("matmul", rule="matmul", rounds=True, cost=SPLIT)
both("dot", rule="matmul", rounds=True, cost=SPLIT)
function("vdot", rule="vdot", rounds=True, cost=SPLIT)
function("outer", rule="outer")

both("sum prod mean", rule="reduce", rounds=True)
both("any all argmax argmin", rule="reduce")
# Which of two zeros is the larger depends on the order.
both("max min", rule="reduce", rounds=True)
function("amax", rule="reduce", variant="max", rounds=True)
function("amin", rule="reduce", variant="min", rounds=True)
function("count_nonzero", rule="reduce")
both("var std", rule="spread", rounds=True)
function("linalg.norm", rule="norm", rounds=True)
both("cumsum", rule="cumsum", cost=3, in_turns=in_blocks)

function("zeros ones empty full", rule="fill")
function("zeros_like ones_like empty_like full_like", rule="fill_like")
function("arange", rule="arange")
function("eye identity", rule="eye")
function("linspace", rule="linspace")
function("tile", rule="tile")
function("tril triu", rule="triangle")
function("diag", VIEW, rule="diagonal")
both("diagonal", VIEW, rule="diagonal")
both("trace", rule="diagonal", rounds=True)
function("fill_diagonal", WRITES, rule="fill_diagonal")
function("split", VIEW, rule="split")
function("unravel_index", rule="unravel_index")
function("array", VIEW, rule="array")
function("asarray ascontiguousarray", VIEW, rule="array")
both("copy", rule="copy")
method("astype", VIEW, rule="astype")
function("where", rule="where")
both("clip", rule="clip")
function("concatenate stack vstack hstack column_stack append", rule="join")
function("roll", rule="roll")
function("diff", VIEW, rule="diff")
both("take", rule="take")
function("pad", rule="pad")
both("nonzero", rule="nonzero")
function("flatnonzero", rule="nonzero")
both("reshape", VIEW, rule="reshape")
both("ravel", VIEW, rule="ravel")
method("flatten", rule="ravel")
both("transpose swapaxes", VIEW, rule="transpose")
both("squeeze", VIEW, rule="squeeze")
function("expand_dims", VIEW, rule="expand_dims")
function("lib.stride_tricks.sliding_window_view", VIEW, rule="windows")
function("isclose allclose", rule="isclose")
function("array_equal", rule="array_equal")
function("cross", rule="cross")
function("flip", VIEW, rule="flip")
both("round", VIEW, rule="round")
function("around", VIEW, rule="round")
method("item", rule="item")
method("fill", WRITES, rule="fill_in_place")
attribute("T", rule="transpose")
attribute("shape ndim size dtype", rule="describe")
function("shape ndim size", rule="describe")
function(
    """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64
    complex128""",
    VIEW,
    rule="cast",
)
function("real imag", VIEW, rule="part")
attribute("real imag", rule="part")
method("conj conjugate", VIEW, rule="conjugate")
function("angle", rule="angle")

function("inner tensordot cov corrcoef", cost=SPLIT)
function("linalg.matrix_power", VIEW, cost=SPLIT)
function("einsum", VIEW, rule="einsum", rounds=True, cost=1)
function("nanmax nanmin average", cost=1)
both("cumprod", cost=3, in_turns=in_blocks)
both("repeat", rule="repeat", cost=3)
function("bincount partition kron", cost=3)
both("argpartition", cost=6)
function(
    """interp histogram2d polyfit polyval gradient trapezoid nansum nanmean nanstd nanvar nanargmax
    nanargmin unwrap fft.fftn fft.ifftn fft.rfftn fft.irfftn""",
    cost=6,
)
function("convolve correlate", rule="convolve", rounds=True, cost=6)
function("fft.fft fft.ifft fft.rfft fft.irfft", rule="fft", rounds=True, cost=6)
function("fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2", rule="fft2", rounds=True, cost=6)
function("sort", rule="sort", cost=6)
function("median", rule="median", cost=12)
function("nanmedian percentile nanpercentile quantile unique histogram isin", cost=12)
both("searchsorted", rule="searchsorted", cost=20)
both("argsort", rule="sort", cost=20)
function("lexsort digitize", cost=20)
function("linalg.solve linalg.inv linalg.det linalg.cholesky", rule="linalg", cost=20)
function("linalg.slogdet", cost=20)
function(
    """linalg.qr linalg.svd linalg.pinv linalg.lstsq linalg.eig linalg.eigh linalg.eigvals
    linalg.eigvalsh linalg.matrix_rank linalg.cond""",
    cost=100,
)
both("compress choose")
function(
    """logspace geomspace indices tri tril_indices triu_indices dstack delete insert argwhere
    take_along_axis select ptp sinc ravel_multi_index hanning hamming blackman kaiser vander resize
    result_type finfo iinfo isscalar issubdtype broadcast_shapes dtype fft.fftfreq fft.rfftfreq
    fft.fftshift fft.ifftshift packbits unpackbits"""
)
function(
    """fliplr flipud rot90 moveaxis broadcast_to broadcast_arrays array_split meshgrid ix_
    atleast_1d atleast_2d asanyarray asfortranarray nan_to_num float16""",
    VIEW,
)
method("view", VIEW)
method("tolist")
attribute("mT itemsize nbytes eps tiny")
function("copyto put putmask place put_along_axis", WRITES)
method("sort partition put", WRITES)

for _ufunc in (np.add, np.multiply, np.maximum, np.minimum, np.subtract, np.logaddexp):
    # A ufunc makes a new bound method on each access, so callers find these by name.
    for _method, _cost in {
        "at": 6,
        "reduce": 1,
        "accumulate": 3,
        "reduceat": 6,
        "outer": 3,
    }.items():
        _effect, _rule = (WRITES, "at") if _method == "at" else (FRESH, None)
        _name, _kernel = _ufunc.__name__, getattr(_ufunc, _method)
        define(f"np.{_name}.{_method}", _kernel, _effect, rule=_rule, variant=_name, cost=_cost)
