"""The numbers of generated code, typed by NumPy dtypes, and their arithmetic.

Addresses are 64-bit integers, and a plain Python number may stand wherever a value does, so that
what is constant folds at once. A complex number is two adjacent lanes of floats.
"""

import struct
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from anabranch.native.llvm.ir import Fn

DType: TypeAlias = np.dtype[Any]
BOOL, U8, I32, I64, U64, F32, F64 = map(np.dtype, ("?", "u1", "i4", "i8", "u8", "f4", "f8"))
C64, C128 = np.dtype("c8"), np.dtype("c16")
WORD = 8

_FLOAT_COMPARISONS = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge"}


@cache
def part_of(dtype: DType) -> DType:
    """The dtype of a number's real part."""
    return {C64: F32, C128: F64}.get(dtype, dtype)


def room_for(dtype: DType) -> int:
    """The bytes that a number takes in a row of words."""
    return max(dtype.itemsize, WORD)


@cache
def type_name(dtype: DType | None, lanes: int = 1) -> str:
    if dtype is None:
        return "void"
    if dtype.kind == "c":
        return type_name(part_of(dtype), 2 * lanes)
    if dtype.kind == "f":
        name = "float" if dtype.itemsize == 4 else "double"
    else:
        name = "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"
    return name if lanes == 1 else f"<{lanes} x {name}>"


def literal(number: Any, dtype: DType, lanes: int = 1) -> str:
    if type(number) is int and lanes == 1 and dtype is I64 and abs(number) < 1 << 63:
        return str(number)
    if dtype.kind == "c":
        part = part_of(dtype)
        pair = [f"{type_name(part)} {literal(x, part)}" for x in (number.real, number.imag)]
        return f"<{', '.join(pair * lanes)}>"
    if lanes > 1:
        return f"splat ({type_name(dtype)} {literal(number, dtype)})"
    if dtype.kind == "b":
        return "true" if number else "false"
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return "0x" + struct.pack(">d", float(dtype.type(number))).hex()
    half = 1 << (8 * dtype.itemsize - 1)
    return str((int(number) + half) % (2 * half) - half)


def _arithmetic(integer: str, floating: str = "", swap: bool = False) -> Any:
    def method(self: "Val", other: Any) -> "Val":
        x, y = self.fn.alike(other, self) if swap else self.fn.alike(self, other)
        assert not x.is_complex or floating in ("fadd", "fsub")
        name = integer if x.is_whole else floating
        return self.fn.pure(f"{name} {x}, {y.text}", x.dtype, x.lanes)

    return method


def _comparison(name: str) -> Any:
    def method(self: "Val", other: Any) -> Any:
        x, y = self.fn.alike(self, other)
        if x.is_complex:
            real, imag = method(x.real, y.real), method(x.imag, y.imag)
            return {"eq": real.__and__, "ne": real.__or__}[name](imag)
        if x.is_float:
            test = f"fcmp {_FLOAT_COMPARISONS[name]}"
        else:
            test = f"icmp {'' if name in ('eq', 'ne') else 's' if x.is_signed else 'u'}{name}"
        return self.fn.pure(f"{test} {x}, {y.text}", BOOL, x.lanes)

    return method


class Val:
    """A scalar or a vector. `==` says whether two are the very same; `eq` writes a comparison."""

    __slots__ = ("dtype", "fn", "lanes", "text")
    __array_ufunc__ = None

    def __init__(self, fn: "Fn", text: str, dtype: DType, lanes: int = 1) -> None:
        self.fn, self.text, self.dtype, self.lanes = fn, text, dtype, lanes

    def __str__(self) -> str:
        return f"{type_name(self.dtype, self.lanes)} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a run-time value has no truth at compile time")

    is_float = property(lambda self: self.dtype.kind == "f")
    is_signed = property(lambda self: self.dtype.kind == "i")
    is_bool = property(lambda self: self.dtype.kind == "b")
    is_complex = property(lambda self: self.dtype.kind == "c")
    is_whole = property(lambda self: self.dtype.kind in "biu")

    @property
    def flat(self) -> "Val":
        """Complex numbers as twice as many floats."""
        return Val(self.fn, self.text, part_of(self.dtype), 2 * self.lanes)

    @property
    def paired(self) -> "Val":
        return Val(self.fn, self.text, C64 if self.dtype == F32 else C128, self.lanes // 2)

    def parts(self, *picks: int) -> Any:
        """Of each complex number, its real part for each 0 and its imaginary part for each 1."""
        lanes = [2 * lane + pick for lane in range(self.lanes) for pick in picks]
        return self.fn.shuffle(self.flat, self.flat, lanes)

    real = property(lambda self: self.parts(0))
    imag = property(lambda self: self.parts(1))

    _add, _mul = _arithmetic("add", "fadd"), _arithmetic("mul", "fmul")
    _sub, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", swap=True)
    _and, _or = _arithmetic("and"), _arithmetic("or")
    __xor__, __lshift__ = _arithmetic("xor"), _arithmetic("shl")
    __lt__, __le__, __gt__, __ge__, eq, ne = map(_comparison, ("lt", "le", "gt", "ge", "eq", "ne"))

    def __add__(self, other: Any) -> Any:
        if other == 0 and self.is_whole:
            return self
        total = self._add(other)
        self._note_offset(total, other)
        return total

    def __sub__(self, other: Any) -> Any:
        return self + -other if type(other) is int and self.dtype == I64 else self._sub(other)

    def _note_offset(self, total: "Val", amount: Any) -> None:
        if type(amount) is int:
            base, offset = offset_of(self)
            self.fn.offsets[total] = base, offset + amount

    def __mul__(self, other: Any) -> Any:
        if type(other) is int and other in (0, 1) and self.is_whole:
            return self if other else 0
        product = self._mul(other)
        if product.dtype == I64:
            self.fn.products[product] = self, other
        return product

    def __and__(self, other: Any) -> Any:
        return (self if other else False) if type(other) is bool else self._and(other)

    def __or__(self, other: Any) -> Any:
        return (True if other else self) if type(other) is bool else self._or(other)

    __radd__, __rmul__, __rand__, __ror__ = __add__, __mul__, __and__, __or__

    def __floordiv__(self, other: Any) -> Any:
        """Division toward zero, which is Python's for the sizes that it is used on."""
        if other == 1:
            return self
        return _arithmetic("sdiv" if self.is_signed else "udiv")(self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return self.fn.value(other, self.dtype) // self

    def __mod__(self, other: Any) -> Any:
        return _arithmetic("srem" if self.is_signed else "urem")(self, other)

    def __rmod__(self, other: Any) -> Any:
        return self.fn.value(other, self.dtype) % self

    def __rshift__(self, other: Any) -> Any:
        return _arithmetic("ashr" if self.is_signed else "lshr")(self, other)

    def __neg__(self) -> Any:
        return 0 - self if self.is_whole else self.fn.pure(f"fneg {self}", self.dtype, self.lanes)

    def __invert__(self) -> Any:
        return self ^ -1

    def cast(self, dtype: DType) -> "Val":
        """Convert as `astype` does, for values that the new dtype can hold."""
        old = self.dtype
        if dtype == old:
            return self
        if dtype.kind == "b":
            return self.ne(0)  # type: ignore[no-any-return]
        if dtype.kind == "c":
            part = part_of(dtype)
            return (
                self.flat.cast(part).paired if self.is_complex else self.fn.pair(self.cast(part), 0)
            )
        assert not self.is_complex
        if self.is_float and dtype.kind == "f":
            how = "fpext" if dtype.itemsize > old.itemsize else "fptrunc"
        elif self.is_float:
            how = "fptosi" if dtype.kind == "i" else "fptoui"
        elif dtype.kind == "f":
            how = "sitofp" if self.is_signed else "uitofp"
        elif self.is_bool or dtype.itemsize > old.itemsize:
            how = "sext" if self.is_signed else "zext"
        else:
            how = "trunc" if dtype.itemsize < old.itemsize else "bitcast"
        return self._convert(how, dtype)

    def reinterpret(self, dtype: DType) -> "Val":
        return self._convert("bitcast", dtype)

    def _convert(self, how: str, dtype: DType) -> "Val":
        return self.fn.pure(f"{how} {self} to {type_name(dtype, self.lanes)}", dtype, self.lanes)


#: An integer, or a truth value, that may be known already.
Int: TypeAlias = Any


def offset_of(number: Int) -> tuple[Val | None, int]:
    if isinstance(number, Val):
        return number.fn.offsets.get(number, (number, 0))
    return None, number


def factors(*numbers: Int) -> tuple[int, list[str]]:
    """A product as a constant and run-time factors, whatever order it was multiplied in."""
    constant, waiting = 1, list(numbers)
    names: list[str] = []
    while waiting and len(names) < 16:
        number = waiting.pop()
        if not isinstance(number, Val):
            constant *= number
        elif number in number.fn.products and len(waiting) < 16:
            waiting += number.fn.products[number]
        else:
            names.append(number.text)
    return constant, sorted([*names, *map(str, waiting)]) if constant else []


def negate(condition: Int) -> Int:
    return ~condition if isinstance(condition, Val) else not condition


def equal(x: Int, y: Int) -> Int:
    if x is y or not (isinstance(x, Val) or isinstance(y, Val)):
        return x is y or bool(x == y)
    return x.eq(y) if isinstance(x, Val) else y.eq(x)


def ceil_div(x: Int, y: Int) -> Int:
    return (x + (y - 1)) // y
