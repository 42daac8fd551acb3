"""NumPy's promotion and casts, for values that may be Python numbers."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from anabranch.native.llvm.numbers import BOOL, F64, I32, I64, U64, DType, Int, Val
from anabranch.native.regions.segment import Segment
from anabranch.native.regions.values import (
    DTYPES,
    PYTHON_TYPES,
    Array,
    Decline,
    Lazy,
    Numeric,
    Scalar,
    Value,
    describe,
    static,
)


class Ambiguous(Exception):
    """It matters whether a value is a Python number or a NumPy scalar, and that was let go."""


def numeric(code: Segment, value: Value) -> Numeric:
    """An operand of arithmetic, in which an array with no axes acts as a NumPy scalar."""
    if not isinstance(value, Scalar | Array | Lazy):
        raise Decline(f"an operand of type {describe(value)}")
    if value.shape or isinstance(value, Scalar):
        return value
    return Scalar(value.dtype, code.fn.load(code.force(value).data, 0, value.dtype))


def tensor(value: Value) -> Array | Lazy:
    if not isinstance(value, Array | Lazy):
        raise Decline(f"an operand of type {describe(value)}")
    return value


def supported(dtype: DType) -> DType:
    if dtype.type not in DTYPES or not dtype.isnative or dtype.metadata:
        raise Decline(f"no native row for {dtype}")
    return DTYPES[dtype.type]


def dtype_option(value: Value | None, default: DType) -> DType:
    named = None if value is None else static(value)
    if named is None:
        return default
    if not isinstance(named, str | type | np.dtype):
        raise Decline("an unusual dtype")
    try:
        return supported(np.dtype(named))
    except (TypeError, ValueError):
        raise Decline("an invalid dtype") from None


def _readings(value: Numeric) -> list[Any]:
    """What a value may be to NumPy's promotion: its dtype, or Python's weak number."""
    if not isinstance(value, Scalar) or value.weak is False or value.dtype == BOOL:
        return [value.dtype]
    return [PYTHON_TYPES[value.dtype]] + [value.dtype] * isinstance(value.weak, Val)


def _agreed(answers: set[Any]) -> Any:
    if len(answers) > 1:
        raise Ambiguous
    return answers.pop()


def loop_dtypes(ufunc: np.ufunc, operands: Sequence[Numeric]) -> tuple[DType, DType]:
    """The dtype that a ufunc computes in, and that of its result."""
    answers = set()
    for reading in itertools.product(*map(_readings, operands)):
        if all(isinstance(each, type) for each in reading):
            reading = tuple(operand.dtype for operand in operands)
        try:
            *inputs, output = ufunc.resolve_dtypes((*reading, None))
        except TypeError:
            raise Decline("operands that NumPy has no loop for") from None
        if len(set(inputs)) > 1:
            raise Decline("a loop of mixed dtypes")
        answers.add((supported(inputs[0]), supported(output)))
    return _agreed(answers)  # type: ignore[no-any-return]


def common_dtype(operands: Sequence[Numeric]) -> DType:
    samples = ([r() if isinstance(r, type) else r for r in _readings(each)] for each in operands)
    return supported(_agreed({np.result_type(*sample) for sample in itertools.product(*samples)}))


def astype(x: Val, dtype: DType) -> Any:
    """Cast items. A float that no integer can hold gives what NumPy gives on x86."""
    if not (x.is_float and dtype.kind in "iu"):
        return x.cast(dtype)
    fn, wide = x.fn, I32 if dtype.itemsize < 4 or dtype == I32 else I64
    limit = 2.0 ** (8 * wide.itemsize - 1)
    signed = fn.select((x >= -limit) & (x < limit), x.cast(wide), -int(limit)).cast(dtype)
    if dtype != U64:
        return signed
    return fn.select(x >= limit, fn.select(x < 2 * limit, x.cast(U64), 0), signed)


def _in_range(value: Any, source: DType, dtype: DType) -> Int:
    limits = np.iinfo(dtype)
    if source.kind == "f":
        return (value >= float(limits.min)) & (value < float(limits.max + 1))
    if np.can_cast(source, dtype):
        return True
    own = np.iinfo(source)
    return (value >= max(limits.min, own.min)) & (value <= min(limits.max, own.max))


def check_cast(source: DType, dtype: DType) -> None:
    if source.kind == "c" and dtype.kind not in "cb":
        raise Decline("a complex number for a real one")


def convert(code: Segment, scalar: Scalar, dtype: DType) -> Scalar:
    """A scalar in another dtype. One that does not fit is left for NumPy to report."""
    value = scalar.value
    check_cast(scalar.dtype, dtype)
    if dtype.kind in "iu":
        code.check(_in_range(value, scalar.dtype, dtype), f"a number that {dtype} cannot hold")
    if not isinstance(value, Val):
        with np.errstate(over="ignore"):
            return Scalar(dtype, dtype.type(value).item())
    if dtype.kind in "fc" and scalar.weak is True and value.is_whole:
        value = value.cast(F64)
    return Scalar(dtype, value.cast(dtype))


def as_value(code: Segment, scalar: Scalar) -> Val:
    return code.fn.value(scalar.value, scalar.dtype)
