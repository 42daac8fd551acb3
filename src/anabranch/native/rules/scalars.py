"""Arithmetic on single numbers. Wherever Python would raise or grow an integer, a check fails."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anabranch.native.llvm import capi
from anabranch.native.llvm.numbers import (
    BOOL,
    C128,
    F32,
    F64,
    I32,
    I64,
    U64,
    DType,
    Int,
    Val,
    negate,
)
from anabranch.native.regions import boxing, guests
from anabranch.native.regions.segment import Segment
from anabranch.native.regions.values import (
    Array,
    Const,
    Decline,
    Group,
    Lazy,
    Scalar,
    Value,
    constant,
    describe,
    fits_a_word,
    integer,
    truth,
)
from anabranch.native.rules import complex_scalars
from anabranch.native.rules.dtypes import (
    Ambiguous,
    as_value,
    convert,
    loop_dtypes,
    numeric,
    supported,
)
from anabranch.native.rules.registry import rule
from anabranch.ops import Op

_EXACT_IN_A_FLOAT = 1 << 53
_SMALL = 1 << 20
_LOGICAL = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.equal, np.not_equal)


def scalar(value: Value) -> Scalar:
    if not isinstance(value, Scalar):
        raise Decline(f"an operand of type {describe(value)}")
    return value


def index_of(code: Segment, value: Value, booleans: bool = False) -> Int:
    """As `operator.index`."""
    number = scalar(value)
    if number.dtype.kind not in ("iub" if booleans else "iu"):
        raise Decline("an index that is not an integer")
    return convert(code, number, I64).value


def truth_of(code: Segment, value: Value) -> Int:
    if isinstance(value, Const) and value.value is None:
        return False
    if isinstance(value, Group) and value.kind is tuple:
        return bool(value.items)
    if guests.kind_of(value) in guests.CONTAINERS:
        code.hold_gil()
        return capi.call(code.fn, "PyObject_IsTrue", I32, boxing.address_of(code, value)).ne(0)
    if isinstance(value, Array | Lazy) and all(extent == 1 for extent in value.shape):
        return code.fn.load(code.force(value).data, 0, value.dtype).ne(0)
    return convert(code, scalar(value), BOOL).value


def cast_at_edge(code: Segment, value: Value, dtype: DType) -> Value:
    if isinstance(value, Array | Lazy) and value.dtype == dtype:
        return value
    return convert(code, scalar(value), supported(dtype))


def compute(code: Segment, op: Op, operands: Sequence[Scalar]) -> Value:
    """A ufunc or an operator on scalars. Only an operator on Python numbers gives one again."""
    ufunc, weak = op.variant, op.rule != "ufunc"
    for operand in operands:
        weak = operand.weak & weak
    known = weak is True and all(operand.is_constant for operand in operands)
    if known and (folded := _fold(op, operands)):
        return folded
    if op.rule != "ufunc" and any(operand.dtype.kind == "c" for operand in operands):
        return complex_scalars.compute(code, op, operands)
    if weak is not False and ufunc not in _LOGICAL and all(o.dtype == BOOL for o in operands):
        # Python's bools count as integers, and NumPy's do not.
        if weak is not True:
            raise Ambiguous
        operands = [integer(convert(code, operand, I64).value) for operand in operands]
    dtype, result = loop_dtypes(ufunc, operands)
    if dtype.kind == "c" and ufunc is np.square:
        raise Decline("a single item")
    if dtype.char not in op.rows and not (ufunc is np.power and dtype == I64):
        raise Decline(f"no native row for {dtype}")
    if weak is not False and dtype == F64 and (ufunc is np.divide or result == BOOL):
        # Python divides and compares integers exactly, however large.
        for operand in operands:
            if operand.dtype == I64 and (result == BOOL or all(o.dtype != F64 for o in operands)):
                code.check(
                    (operand.value <= _EXACT_IN_A_FLOAT) & (operand.value >= -_EXACT_IN_A_FLOAT)
                )
    numbers = [convert(code, operand, dtype) for operand in operands]
    values = [as_value(code, number) for number in numbers]
    if ufunc is np.power and (op.rule != "ufunc" or dtype == I64):
        return Scalar(result, _power(code, values[0], numbers[1]), weak)
    if weak is not False:
        if ufunc in (np.divide, np.floor_divide, np.remainder):
            divisor = numbers[1].value
            code.check(
                divisor.ne(0) if isinstance(divisor, Val) else divisor != 0, "division by zero"
            )
        if dtype == I64 and ufunc in _OVERFLOWING:
            return Scalar(result, _exact(code, op, numbers), weak)
        if dtype == I64 and ufunc in _SAFE_WHEN:
            code.check(_SAFE_WHEN[ufunc](*values))
    return Scalar(result, code.emit.evaluate(op, *values), weak)


_OVERFLOWING: dict[Any, str] = {np.add: "sadd", np.subtract: "ssub", np.multiply: "smul"}
_SAFE_WHEN: dict[Any, Callable[..., Any]] = {
    np.negative: lambda x: x.ne(-(2**63)),
    np.absolute: lambda x: x.ne(-(2**63)),
    np.floor_divide: lambda x, y: x.ne(-(2**63)) | y.ne(-1),
    np.left_shift: lambda x, y: (y >= 0) & (y < 64) & ((x << (y & 63)) >> (y & 63)).eq(x),
    np.right_shift: lambda x, y: y >= 0,
}


def _fold(op: Op, operands: Sequence[Scalar]) -> Value | None:
    if op.variant in (np.power, np.left_shift) and abs(operands[1].value) > 64:
        return None
    try:
        result = op.kernel(*(operand.value for operand in operands))
    except (ArithmeticError, TypeError, ValueError):
        raise Decline("arithmetic that fails") from None
    if not fits_a_word(result):
        raise Decline("a very large integer")
    return constant(result)


def _overflowing(code: Segment, name: str, x: Val, y: Val) -> tuple[Val, Val]:
    fn, pair = code.fn, "{i64, i1}"
    both = fn.pure(fn.intrinsic(f"{name}.with.overflow.i64", pair, x, y), I64).text
    return fn.pure(f"extractvalue {pair} {both}, 0", I64), fn.pure(
        f"extractvalue {pair} {both}, 1", BOOL
    )


def _exact(code: Segment, op: Op, numbers: Sequence[Scalar]) -> Any:
    """A sum, difference or product of Python integers, checked to fit."""
    x, y = (as_value(code, number) for number in numbers)
    known, other = sorted(numbers, key=lambda number: not number.is_constant)
    is_small = known.is_constant and 0 < known.value < _SMALL
    if is_small and op.variant is np.multiply:
        # A range test leaves the product free to become shifts and additions.
        limit = (1 << 62) // known.value
        code.check((as_value(code, other) + limit).cast(U64) < 2 * limit)
        code.roomy.add(product := x * y)
        return product
    if not (is_small and other.value in code.roomy):
        _checked(code, _OVERFLOWING[op.variant], x, y)
    if op.variant is np.add and numbers[1].is_constant:
        return x + numbers[1].value
    return code.emit.evaluate(op, x, y)


def _checked(code: Segment, name: str, x: Val, y: Val) -> Val:
    result, overflowed = _overflowing(code, name, x, y)
    code.check(~overflowed)
    return result


def _power(code: Segment, base: Val, exponent: Scalar) -> Any:
    fn = code.fn
    if base.dtype == I64:
        code.check(exponent.value >= 0, "a negative power of an integer")
        if exponent.is_constant and exponent.value == 2:
            return _checked(code, "smul", base, base)
        total, failed = fn.var(1), fn.var(exponent.value > 64, BOOL)
        with fn.count(0, fn.minimum(exponent.value, 64)):
            total.value, overflowed = _overflowing(code, "smul", total.value, base)
            failed.value |= overflowed
        code.check(~failed.value)
        return total.value
    name, power = "powf" if base.dtype == F32 else "pow", as_value(code, exponent)
    if base.dtype == F64 and exponent.is_constant and exponent.value == 2:
        # The C library's square is the rounded product, unless that is very nearly a tie.
        square = base * base
        result = fn.var(square)
        error = fn.apply("fma", base, base, -square)
        with fn.when((square + error * 1.06).ne(square), rarely=True):
            result.value = capi.call(fn, name, F64, base, power)
        value = result.value
    else:
        value = capi.call(fn, name, base.dtype, base, power)
    code.check(code.emit.absolute(value) < math.inf)
    return value


def _as_float(code: Segment, value: Value) -> Val:
    return as_value(code, convert(code, scalar(value), F64))


@rule("math")
def _math(code: Segment, op: Op, /, *operands: Value) -> Value:
    if len(operands) != 1 + (op.variant in ("atan2", "copysign", "pow", "fmod")):
        raise Decline("arguments that the generated kernel does not take")
    numbers = [_as_float(code, operand) for operand in operands]
    if op.variant in ("sqrt", "fabs", "copysign"):
        result = code.fn.apply(op.variant, *numbers)
    else:
        result = capi.call(code.fn, op.variant, F64, *numbers)
    # `math` raises where C gives an infinity or a NaN.
    code.check(code.emit.absolute(result) < math.inf)
    return Scalar(F64, result, True)


@rule("classify")
def _classify(code: Segment, op: Op, value: Value, /) -> Value:
    size = code.emit.absolute(_as_float(code, value))
    tests = {"isnan": size.ne(size), "isinf": size.eq(math.inf), "isfinite": size < math.inf}
    return truth(tests[op.variant])


@rule("to_integer")
def _to_integer(code: Segment, op: Op, value: Value, /) -> Value:
    number = scalar(numeric(code, value) if op.variant in ("int", "index") else value)
    if number.dtype.kind == "c" or (number.dtype == BOOL and op.variant != "int"):
        raise Decline(f"rounding of a {describe(number)}")
    if number.dtype.kind != "f":
        if op.variant in ("int", "index", "round") or number.weak is True:
            return integer(convert(code, number, I64).value)
        raise Decline("rounding of a NumPy integer")
    if op.variant == "index" or (op.variant == "trunc" and number.dtype == F32):
        raise Decline("a float for an integer")
    how = {"int": "trunc", "round": "rint"}.get(op.variant, op.variant)
    return integer(
        convert(code, Scalar(F64, code.fn.apply(how, _as_float(code, number))), I64).value
    )


@rule("float")
def _float(code: Segment, op: Op, value: Value, /) -> Value:
    return Scalar(F64, convert(code, scalar(numeric(code, value)), F64).value, True)


@rule("cast")
def _cast(code: Segment, op: Op, value: Value, /) -> Value:
    return convert(code, scalar(value), np.dtype(op.variant))


@rule("truth")
def _truth(code: Segment, op: Op, value: Value, /) -> Value:
    known = truth_of(code, value)
    return truth(known if op.variant else negate(known))


@rule("item")
def _item(code: Segment, op: Op, value: Value, /) -> Value:
    if isinstance(value, Array | Lazy):
        for extent in value.shape:
            code.same(extent, 1)
        value = Scalar(value.dtype, code.fn.load(code.force(value).data, 0, value.dtype))
    dtype = {"b": BOOL, "f": F64, "c": C128}.get(scalar(value).dtype.kind, I64)
    return Scalar(dtype, convert(code, scalar(value), dtype).value, True)
