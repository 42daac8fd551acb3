"""The steps that ops' formulas are written in. Each works alike on scalars and on vectors."""

from typing import Any

import numpy as np

from anabranch.native.kernels import transcendental
from anabranch.native.llvm import capi
from anabranch.native.llvm.ir import WORD, Fn, Int, Val
from anabranch.native.llvm.machine import host


class Formulas:
    def __init__(self, fn: Fn) -> None:
        self.fn = fn
        self.select = fn.select
        self.intrinsic = fn.apply
        #: How many lanes hold real items.
        self.active: Int = 1

    exp, log, tanh, erf = (
        transcendental.exp,
        transcendental.log,
        transcendental.tanh,
        transcendental.erf,
    )

    def multiply_add(self, x: Any, y: Any, z: Any) -> Any:
        x, y, z = self.fn.alike(x, y, z)
        return self.fn.apply("fma", x, y, z) if x.is_float and host().has_fma else x * y + z

    def absolute(self, x: Val) -> Any:
        if x.is_float:
            return self.fn.apply("fabs", x)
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

    def numpy_loop(self, ufunc: np.ufunc, *operands: Val) -> Any:
        """Call NumPy's own inner loop on these lanes, for NumPy's own bits."""
        fn, dtype = self.fn, operands[0].dtype
        lanes = max(operand.lanes for operand in operands)
        # Well apart, or NumPy takes them to overlap and picks another algorithm.
        pitch = 2 * max(lanes * dtype.itemsize, 64)
        count = len(operands) + 1
        buffers, table = fn.scratch(pitch * count), fn.scratch(WORD * (2 * count + 1))
        for number, operand in enumerate((*operands, None)):
            if operand is not None:
                fn.store(operand, buffers, pitch * number)
            uniform = operand is not None and operand.lanes == 1
            fn.store(buffers + pitch * number, table, WORD * number)
            fn.store(0 if uniform else dtype.itemsize, table, WORD * (count + number))
        length = table + WORD * 2 * count
        fn.store(self.active if lanes > 1 else 1, length)
        loop, data = capi.inner_loop(ufunc, dtype)
        fn.call(loop, None, table, length, table + WORD * count, fn.load(fn.symbol(data)))
        return fn.load(buffers, pitch * len(operands), dtype, lanes)


def _shifts_all_out(count: Val) -> Any:
    return (count < 0) | (count >= 8 * count.dtype.itemsize)
