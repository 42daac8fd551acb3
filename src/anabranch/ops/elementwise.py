"""Ufuncs, the operators that stand for them, and the functions of `math`."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch.ops.record import OPS, Effect, define

FLOATS = "fd"
INTEGERS = "bhilqBHILQ"
NUMBERS = INTEGERS + FLOATS
BITS = "?" + INTEGERS
REALS = "?" + NUMBERS
COMPLEX = "FD"


def elementwise(
    ufunc: np.ufunc, rows: str, formula: Callable[..., Any] | None = None, *, rounds: bool = False
) -> None:
    """Where there is no formula, or it gives None, generated code calls NumPy's own inner loop."""
    name = f"np.{ufunc.__name__}"
    define(name, ufunc, rule="ufunc", variant=ufunc, rows=rows, formula=formula, rounds=rounds)


elementwise(np.add, REALS + COMPLEX, lambda emit, x, y: x | y if x.is_bool else x + y)
elementwise(np.subtract, NUMBERS + COMPLEX, lambda emit, x, y: x - y)
elementwise(np.multiply, REALS + COMPLEX, lambda emit, x, y: emit.multiply(x, y))
elementwise(np.divide, FLOATS + COMPLEX, lambda emit, x, y: emit.divide(x, y))
elementwise(np.floor_divide, NUMBERS, lambda emit, x, y: emit.floor_divide(x, y))
elementwise(np.remainder, NUMBERS, lambda emit, x, y: emit.remainder(x, y))
elementwise(np.power, FLOATS + COMPLEX)
elementwise(np.negative, NUMBERS + COMPLEX, lambda emit, x: -x)
elementwise(np.positive, NUMBERS + COMPLEX, lambda emit, x: x)
elementwise(np.conjugate, NUMBERS + COMPLEX, lambda emit, x: emit.conjugate(x))
elementwise(np.absolute, REALS + COMPLEX, lambda emit, x: emit.absolute(x))
elementwise(np.fabs, FLOATS, lambda emit, x: emit.absolute(x))
elementwise(np.square, NUMBERS + COMPLEX, lambda emit, x: emit.multiply(x, x))
elementwise(np.reciprocal, FLOATS, lambda emit, x: 1.0 / x)
elementwise(np.sign, NUMBERS, lambda emit, x: emit.sign(x))
elementwise(np.maximum, REALS, lambda emit, x, y: emit.select((x > y) | x.ne(x), x, y))
elementwise(np.minimum, REALS, lambda emit, x, y: emit.select((x < y) | x.ne(x), x, y))
elementwise(np.sqrt, FLOATS + COMPLEX, lambda emit, x: emit.sqrt(x))
elementwise(np.floor, FLOATS, lambda emit, x: emit.intrinsic("floor", x))
elementwise(np.ceil, FLOATS, lambda emit, x: emit.intrinsic("ceil", x))
elementwise(np.trunc, FLOATS, lambda emit, x: emit.intrinsic("trunc", x))
elementwise(np.rint, FLOATS, lambda emit, x: emit.intrinsic("rint", x))
elementwise(np.copysign, FLOATS, lambda emit, x, y: emit.intrinsic("copysign", x, y))
elementwise(np.exp, FLOATS + COMPLEX, lambda emit, x: emit.exp(x), rounds=True)
elementwise(np.log, FLOATS + COMPLEX, lambda emit, x: emit.log(x), rounds=True)
elementwise(np.tanh, FLOATS + COMPLEX, lambda emit, x: emit.tanh(x), rounds=True)
elementwise(np.less, REALS, lambda emit, x, y: x < y)
elementwise(np.less_equal, REALS, lambda emit, x, y: x <= y)
elementwise(np.greater, REALS, lambda emit, x, y: x > y)
elementwise(np.greater_equal, REALS, lambda emit, x, y: x >= y)
elementwise(np.equal, REALS + COMPLEX, lambda emit, x, y: x.eq(y))
elementwise(np.not_equal, REALS + COMPLEX, lambda emit, x, y: x.ne(y))
elementwise(np.isnan, REALS + COMPLEX, lambda emit, x: x.ne(x))
elementwise(np.isinf, FLOATS, lambda emit, x: emit.absolute(x).eq(math.inf))
elementwise(np.isfinite, FLOATS + COMPLEX, lambda emit, x: (x - x).eq(0))
elementwise(np.logical_and, REALS, lambda emit, x, y: x.ne(0) & y.ne(0))
elementwise(np.logical_or, REALS, lambda emit, x, y: x.ne(0) | y.ne(0))
elementwise(np.logical_xor, REALS, lambda emit, x, y: x.ne(0) ^ y.ne(0))
elementwise(np.logical_not, REALS, lambda emit, x: x.eq(0))
elementwise(np.bitwise_and, BITS, lambda emit, x, y: x & y)
elementwise(np.bitwise_or, BITS, lambda emit, x, y: x | y)
elementwise(np.bitwise_xor, BITS, lambda emit, x, y: x ^ y)
elementwise(np.invert, BITS, lambda emit, x: ~x)
elementwise(np.left_shift, INTEGERS, lambda emit, x, y: emit.shift_left(x, y))
elementwise(np.right_shift, INTEGERS, lambda emit, x, y: emit.shift_right(x, y))

for _ufunc in (np.sin, np.cos, np.tan, np.sinh, np.cosh):
    elementwise(_ufunc, FLOATS + COMPLEX)

_BORROWED = """arcsin arccos arctan arctan2 arcsinh arccosh arctanh hypot exp2 expm1 log2 log10
    log1p cbrt logaddexp logaddexp2 fmod fmax fmin deg2rad rad2deg degrees radians heaviside"""
for _name in _BORROWED.split():
    elementwise(getattr(np, _name), FLOATS)

for _ufunc in vars(np).values():
    if isinstance(_ufunc, np.ufunc) and f"np.{_ufunc.__name__}" not in OPS:  # noqa: SIM102
        if _ufunc.signature is None:
            define(f"np.{_ufunc.__name__}", _ufunc)


def erf(x: Any) -> Any:
    """The error function of a float array, which NumPy lacks."""
    x = np.asarray(x)
    flat = np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size)
    return flat.reshape(x.shape).astype(x.dtype if x.dtype.kind in "fV" else np.float64)[()]


# `variant` lends the dtype rules of a ufunc that has the same ones.
define(
    "erf", erf, rule="ufunc", variant=np.tanh, rows=FLOATS, formula=lambda emit, x: emit.erf(x),
    rounds=True,
)  # fmt: skip


def python_operator(name: str, syntax: str, ufunc: np.ufunc, *, in_place: bool = False) -> None:
    like = OPS[f"np.{ufunc.__name__}"]
    traits = {"variant": ufunc, "rows": like.rows, "formula": like.formula, "rounds": like.rounds}
    define(name, getattr(operator, f"__{name}__"), syntax=syntax, rule="operator", **traits)
    if in_place:
        kernel = getattr(operator, f"__i{name}__")
        assignment = syntax.format("", "").strip() + "="
        define(f"i{name}", kernel, Effect.WRITES, syntax=assignment, rule="in_place", **traits)


python_operator("add", "{0} + {1}", np.add, in_place=True)
python_operator("sub", "{0} - {1}", np.subtract, in_place=True)
python_operator("mul", "{0} * {1}", np.multiply, in_place=True)
python_operator("truediv", "{0} / {1}", np.divide, in_place=True)
python_operator("floordiv", "{0} // {1}", np.floor_divide, in_place=True)
python_operator("mod", "{0} % {1}", np.remainder, in_place=True)
python_operator("pow", "{0} ** {1}", np.power, in_place=True)
python_operator("and", "{0} & {1}", np.bitwise_and, in_place=True)
python_operator("or", "{0} | {1}", np.bitwise_or, in_place=True)
python_operator("xor", "{0} ^ {1}", np.bitwise_xor, in_place=True)
python_operator("lshift", "{0} << {1}", np.left_shift, in_place=True)
python_operator("rshift", "{0} >> {1}", np.right_shift, in_place=True)
python_operator("lt", "{0} < {1}", np.less)
python_operator("le", "{0} <= {1}", np.less_equal)
python_operator("gt", "{0} > {1}", np.greater)
python_operator("ge", "{0} >= {1}", np.greater_equal)
python_operator("eq", "{0} == {1}", np.equal)
python_operator("ne", "{0} != {1}", np.not_equal)
python_operator("neg", "-{0}", np.negative)
python_operator("pos", "+{0}", np.positive)
python_operator("invert", "~{0}", np.invert)
_ABSOLUTE = OPS["np.absolute"]
define(
    "abs", abs, rule="operator", variant=np.absolute, rows=_ABSOLUTE.rows, formula=_ABSOLUTE.formula
)

# These call the C library's function of the same name, as `math` does, so the bits agree.
_C_FUNCTIONS = """sqrt exp expm1 log log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh
    tanh erf erfc fabs copysign pow fmod""".split()  # noqa: SIM905
_MATH_RULES = {
    **dict.fromkeys(_C_FUNCTIONS, "math"),
    **dict.fromkeys(("floor", "ceil", "trunc"), "to_integer"),
    **dict.fromkeys(("isnan", "isinf", "isfinite"), "classify"),
}
for _name, _function in vars(math).items():
    if callable(_function) and not _name.startswith("_"):
        define(f"math.{_name}", _function, rule=_MATH_RULES.get(_name), variant=_name)
