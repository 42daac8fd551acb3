"""The steps that ops' formulas are written in. Each works alike on scalars and on vectors."""

from typing import Any

import numpy as np

from anabranch.native.kernels import complexes, transcendental
from anabranch.native.llvm import capi
from anabranch.native.llvm.ir import Fn
from anabranch.native.llvm.machine import host
from anabranch.native.llvm.numbers import Int, Val, part_of
from anabranch.ops import Op


class Formulas:
    def __init__(self, fn: Fn) -> None:
        self.fn = fn
        self.select = fn.select
        self.intrinsic = fn.apply
        #: How many lanes hold real items.
        self.active: Int = 1

    erf = transcendental.erf

    def exp(self, x: Val) -> Any:
        return (transcendental.complex_exp if x.is_complex else transcendental.exp)(self, x)

    def log(self, x: Val) -> Any:
        return None if x.is_complex else transcendental.log(self, x)

    def tanh(self, x: Val) -> Any:
        return None if x.is_complex else transcendental.tanh(self, x)

    def sqrt(self, x: Val) -> Any:
        return None if x.is_complex else self.fn.apply("sqrt", x)

    def multiply(self, x: Val, y: Val) -> Any:
        if x.is_complex:
            return complexes.multiply(x, y, complexes.product_of(np.multiply, x.dtype))
        return x & y if x.is_bool else x * y

    def divide(self, x: Val, y: Val) -> Any:
        if not x.is_complex:
            return x / y
        return complexes.divide(self, x, y, True) if complexes.divides_plainly(x.dtype) else None

    def conjugate(self, x: Val) -> Any:
        return complexes.conjugate(x) if x.is_complex else x

    def multiply_add(self, x: Any, y: Any, z: Any) -> Any:
        x, y, z = self.fn.alike(x, y, z)
        if x.is_complex:
            return complexes.multiply_add(self, x, y, z)
        return self.fn.apply("fma", x, y, z) if x.is_float and host().has_fma else x * y + z

    def absolute(self, x: Val) -> Any:
        if not x.is_whole:
            return None if x.is_complex else self.fn.apply("fabs", x)
        return self.select(x < 0, -x, x) if x.is_signed else x

    def sign(self, x: Val) -> Any:
        one = self.fn.value(1, x.dtype)
        return self.select(x > 0, one, self.select(x < 0, -one, self.select(x.eq(0), 0, x)))

    def _divide(self, x: Val, y: Val) -> tuple[Any, Any]:
        """Python's `divmod`. Dividing by zero gives zeros, and never traps."""
        if not x.is_signed:
            safe = self.select(y.eq(0), 1, y)
            return self.select(y.eq(0), 0, x // safe), x % safe
        if y.text.isdigit() and int(y.text).bit_count() == 1:
            return x >> (int(y.text).bit_length() - 1), x & (int(y.text) - 1)
        safe = self.select(y.eq(0) | y.eq(-1), 1, y)
        quotient, rest = x // safe, x % safe
        wrong_side = rest.ne(0) & ((rest ^ safe) < 0)
        quotient = self.select(y.eq(0) | y.eq(-1), x * y, quotient - wrong_side.cast(x.dtype))
        return quotient, self.select(wrong_side, rest + y, rest)

    def floor_divide(self, x: Val, y: Val) -> Any:
        return None if x.is_float else self._divide(x, y)[0]

    def remainder(self, x: Val, y: Val) -> Any:
        return None if x.is_float else self._divide(x, y)[1]

    def shift_left(self, x: Val, y: Val) -> Any:
        return self.select(_shifts_all_out(y), 0, x << y)

    def shift_right(self, x: Val, y: Val) -> Any:
        emptied = x >> (8 * x.dtype.itemsize - 1) if x.is_signed else 0
        return self.select(_shifts_all_out(y), emptied, x >> y)

    def evaluate(self, op: Op, *operands: Val) -> Any:
        """One item, or one vector, of an elementwise op whose operands are already cast."""
        result = op.formula(self, *operands) if op.formula else None
        return self.numpy_loop(op.variant, *operands) if result is None else result

    def numpy_loop(self, ufunc: np.ufunc, *operands: Val) -> Any:
        """Call NumPy's own inner loop on these lanes, for NumPy's own bits."""
        fn, dtype = self.fn, operands[0].dtype
        lanes = max(operand.lanes for operand in operands)
        result = part_of(dtype) if ufunc is np.absolute else dtype
        # Well apart, or NumPy takes them to overlap and picks another algorithm.
        pitch = 2 * max(lanes * dtype.itemsize, 64)
        buffers = fn.scratch(pitch * (len(operands) + 1))
        places = [buffers + pitch * number for number in range(len(operands) + 1)]
        for operand, place in zip(operands, places, strict=False):
            fn.store(operand, place)
        steps = [*(dtype.itemsize * (operand.lanes > 1) for operand in operands), result.itemsize]
        capi.call_loop(fn, ufunc, dtype, places, [self.active if lanes > 1 else 1], steps)
        return fn.load(places[-1], 0, result, lanes)


def _shifts_all_out(count: Val) -> Any:
    return (count < 0) | (count >= 8 * count.dtype.itemsize)
