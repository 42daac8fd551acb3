"""Complex arithmetic, with the very roundings of NumPy's and Python's own."""

import enum
import operator
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from anabranch.native.llvm.numbers import DType, Val

if TYPE_CHECKING:
    from anabranch.native.kernels.formulas import Formulas


class Product(enum.Enum):
    """How a build of NumPy or Python rounds a product. It varies with the compiler and the CPU."""

    PLAIN = 0, 0
    FUSED = 1, -1


@cache
def product_of(
    multiply: Callable[[Any, Any], Any], dtype: DType, python: bool = False
) -> Product | None:
    """Tell by a number whose square's parts cancel, but for the bits that rounding drops."""
    part = 1 + 2.0 ** -(np.finfo(dtype).nmant // 2 + 2)
    x = (complex if python else dtype.type)(complex(part, part))
    signs = np.sign(multiply(x, x).real), np.sign(multiply(x, x.conjugate()).imag)
    return next((each for each in Product if each.value == signs), None)


def _backwards(x: Any, y: Any) -> Any:
    return (np.full(32, x)[::-1] * np.full(32, y))[0]


def multiplies_alike_backwards(dtype: DType) -> bool:
    return product_of(_backwards, dtype) is product_of(np.multiply, dtype)


def _turned(x: Val, y: Val) -> tuple[Val, Val]:
    """The terms of a product that have x's imaginary part."""
    signs = x.fn.value(complex(-1, 1), x.dtype, x.lanes).flat
    return x.parts(1, 1) * signs, y.parts(1, 0)


def multiply(x: Val, y: Val, how: Product | None = Product.PLAIN) -> Any:
    if how is None:
        return None
    x, y = x.fn.alike(x, y)
    turned = operator.mul(*_turned(x, y))
    if how is Product.FUSED:
        return x.fn.apply("fma", x.parts(0, 0), y.flat, turned).paired
    return (x.parts(0, 0) * y.flat + turned).paired


def multiply_add(emit: "Formulas", x: Val, y: Val, z: Val) -> Any:
    total = emit.multiply_add(*_turned(x, y), z.flat)
    return emit.multiply_add(x.parts(0, 0), y.flat, total).paired


def conjugate(x: Val) -> Any:
    return x.fn.shuffle(
        x.flat, (-x).flat, [n + n % 2 * 2 * x.lanes for n in range(2 * x.lanes)]
    ).paired


def divides_plainly(dtype: DType) -> bool:
    """NumPy's division is compiled as its scalars' products are, and not once for each CPU."""
    return product_of(operator.mul, dtype) is Product.PLAIN


def divide(emit: "Formulas", x: Val, y: Val, by_reciprocal: bool) -> Any:
    """Smith's method. NumPy multiplies by a reciprocal where Python divides."""
    x, y = emit.fn.alike(x, y)
    a, b, c, d = x.real, x.imag, y.real, y.imag
    wide = emit.absolute(c) >= emit.absolute(d)
    large, small = emit.select(wide, c, d), emit.select(wide, d, c)
    ratio = small / large
    size = large + small * ratio
    tops = (
        emit.select(wide, a + b * ratio, a * ratio + b),
        emit.select(wide, b - a * ratio, b * ratio - a),
    )
    parts = [top * (1.0 / size) if by_reciprocal else top / size for top in tops]
    # Dividing by zero is multiplying by infinity.
    zero = wide & c.eq(0.0)
    return emit.fn.pair(
        *(emit.select(zero, n * np.inf, p) for n, p in zip((a, b), parts, strict=True))
    )
