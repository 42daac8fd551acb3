"""A small writer of LLVM IR as text, typed by NumPy dtypes.

`llvmlite.ir` takes some fifty times as long to say the same. Addresses are 64-bit integers, and a
plain Python number may stand wherever a value does, so that what is constant folds at once.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]
BOOL, U8, I32, I64, U64, F32, F64 = map(np.dtype, ("?", "u1", "i4", "i8", "u8", "f4", "f8"))
WORD = 8

_FLOAT_COMPARISONS = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge"}


def type_name(dtype: DType | None, lanes: int = 1) -> str:
    if dtype is None:
        return "void"
    if dtype.kind == "f":
        name = "float" if dtype.itemsize == 4 else "double"
    else:
        name = "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"
    return name if lanes == 1 else f"<{lanes} x {name}>"


def _literal(number: Any, dtype: DType) -> str:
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
        name = floating if x.is_float else integer
        return self.fn.pure(f"{name} {x}, {y.text}", x.dtype, x.lanes)

    return method


def _comparison(name: str) -> Any:
    def method(self: "Val", other: Any) -> "Val":
        x, y = self.fn.alike(self, other)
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

    _add, _mul = _arithmetic("add", "fadd"), _arithmetic("mul", "fmul")
    _sub, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", swap=True)
    _and, _or = _arithmetic("and"), _arithmetic("or")
    __xor__, __lshift__ = _arithmetic("xor"), _arithmetic("shl")
    __lt__, __le__, __gt__, __ge__, eq, ne = map(_comparison, ("lt", "le", "gt", "ge", "eq", "ne"))

    def __add__(self, other: Any) -> Any:
        if other == 0 and not self.is_float:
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
        if type(other) is int and other in (0, 1) and not self.is_float:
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
        return self.fn.pure(f"fneg {self}", self.dtype, self.lanes) if self.is_float else 0 - self

    def __invert__(self) -> Any:
        return self ^ -1

    def cast(self, dtype: DType) -> "Val":
        """Convert as `astype` does, for values that the new dtype can hold."""
        old = self.dtype
        if dtype == old:
            return self
        if dtype.kind == "b":
            return self.ne(0)  # type: ignore[no-any-return]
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


class Var:
    """A mutable local, which LLVM keeps in a register."""

    def __init__(self, fn: "Fn", first: Val) -> None:
        self._fn, self._like = fn, first
        self._place = fn.alloca(type_name(first.dtype, first.lanes))
        self.value = first

    @property
    def value(self) -> Any:
        dtype, lanes = self._like.dtype, self._like.lanes
        return self._fn.effect(f"load {type_name(dtype, lanes)}, ptr {self._place}", dtype, lanes)

    @value.setter
    def value(self, new: Any) -> None:
        self._fn.line(f"store {self._fn.alike(new, self._like)[0]}, ptr {self._place}")


class Module:
    def __init__(self) -> None:
        self.declarations: dict[str, str] = {}
        self._names: dict[str, str] = {}

    def define(self, fn: "Fn", name: str | None = None) -> str:
        """Add a function. One with no name is private, and shared with any exact twin."""
        text = f"{'' if name else 'internal '}{type_name(fn.returns)} @\0{fn.text()}"
        return self._names.setdefault(text, name or f"f{len(self._names)}")

    def text(self) -> str:
        defined = set(self._names.values())
        declared = [text for name, text in self.declarations.items() if name not in defined]
        functions = ["define " + text.replace("\0", name) for text, name in self._names.items()]
        return "\n".join([*declared, *functions])


class Fn:
    """One function being written."""

    def __init__(self, module: Module, parameters: int, returns: DType | None = None) -> None:
        self.module = module
        self.returns = returns
        self.attributes = 'nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512"'
        self.parameters = [Val(self, f"%p{n}", I64) for n in range(parameters)]
        self.blocks: dict[str, list[str]] = {"entry": []}
        self.block = "entry"
        #: Results of pure instructions that dominate the present block.
        self.known: dict[str, Val] = {}
        #: The factors of each product, by which strides are seen to be equal.
        self.products: dict[Val, tuple[Any, Any]] = {}
        #: Values that are another plus a constant.
        self.offsets: dict[Val, tuple[Val | None, int]] = {}
        self._allocas: list[str] = []
        self._count = 0

    def text(self) -> str:
        lines = [f"({', '.join(map(str, self.parameters))}) {self.attributes} {{"]
        for name, block in self.blocks.items():
            lines += [f"{name}:", *(self._allocas if name == "entry" else ()), *block]
        return "\n".join([*lines, "}"])

    def line(self, text: str) -> None:
        self.blocks[self.block].append(text)

    def fresh(self, dtype: DType, lanes: int = 1) -> Val:
        self._count += 1
        return Val(self, f"%v{self._count}", dtype, lanes)

    def effect(self, text: str, dtype: DType, lanes: int = 1) -> Val:
        result = self.fresh(dtype, lanes)
        self.line(f"{result.text} = {text}")
        return result

    def pure(self, text: str, dtype: DType, lanes: int = 1) -> Val:
        key = text + dtype.char
        if key not in self.known:
            self.known[key] = self.effect(text, dtype, lanes)
        return self.known[key]

    def value(self, item: Any, dtype: DType = I64, lanes: int = 1) -> Val:
        """A number as a constant, or a scalar spread over `lanes`."""
        if not isinstance(item, Val):
            text = _literal(item, dtype)
            return Val(
                self, text if lanes == 1 else f"splat ({type_name(dtype)} {text})", dtype, lanes
            )
        if item.lanes >= lanes:
            return item
        vector = type_name(item.dtype, lanes)
        first = self.pure(f"insertelement {vector} poison, {item}, i32 0", item.dtype, lanes)
        return self.shuffle(first, first, [0] * lanes)

    def alike(self, *items: Any) -> list[Val]:
        values = [item for item in items if isinstance(item, Val)]
        dtype = values[0].dtype if values else BOOL if type(items[0]) is bool else I64
        lanes = max((value.lanes for value in values), default=1)
        return [self.value(item, dtype, lanes) for item in items]

    def iota(self, lanes: int, dtype: DType = I64) -> Val:
        items = ", ".join(f"{type_name(dtype)} {lane}" for lane in range(lanes))
        return Val(self, f"<{items}>" if lanes > 1 else "0", dtype, lanes)

    def vector(self, numbers: Sequence[int]) -> Val:
        return Val(self, f"<{', '.join(f'i64 {number}' for number in numbers)}>", I64, len(numbers))

    def shuffle(self, x: Val, y: Val, picks: Sequence[int]) -> Val:
        if len(picks) == 1:
            return self.pure(f"extractelement {x}, i32 {picks[0]}", x.dtype)
        mask = ", ".join(f"i32 {pick}" for pick in picks)
        return self.pure(
            f"shufflevector {x}, {y}, <{len(picks)} x i32> <{mask}>", x.dtype, len(picks)
        )

    def select(self, condition: Int, yes: Any, no: Any) -> Any:
        if not isinstance(condition, Val):
            return yes if condition else no
        yes, no = (self.value(x, lanes=condition.lanes) for x in self.alike(yes, no))
        return self.pure(f"select {condition}, {yes}, {no}", yes.dtype, yes.lanes)

    def minimum(self, x: Int, y: Int) -> Int:
        return self.select(x < y, x, y)

    def maximum(self, x: Int, y: Int) -> Int:
        return self.select(x > y, x, y)

    def symbol(self, name: str) -> Val:
        """The address of a function of this module, or of something that `machine` was told of."""
        self.module.declarations.setdefault(name, f"declare void @{name}()")
        return Val(self, f"ptrtoint (ptr @{name} to i64)", I64)

    def call(self, callee: str | Val, returns: DType | None, *arguments: Any) -> Any:
        listed = ", ".join(str(self.value(argument)) for argument in arguments)
        if isinstance(callee, Val):
            target = self.pointer(callee)
        else:
            self.symbol(callee)
            target = f"@{callee}"
        text = f"call {type_name(returns)} {target}({listed})"
        return self.line(text) if returns is None else self.effect(text, returns)

    def intrinsic(self, name: str, returns: str, *arguments: Any) -> str:
        """The text of a call to `llvm.name`. LLVM declares it, and works out its suffix."""
        types = ", ".join(str(argument).rsplit(" ", 1)[0] for argument in map(_typed, arguments))
        self.module.declarations.setdefault(name, f"declare {returns} @llvm.{name}({types})")
        return f"call {returns} @llvm.{name}({', '.join(map(str, arguments))})"

    def apply(self, name: str, *operands: Any) -> Val:
        """An intrinsic whose operands and result are all of one type."""
        values = self.alike(*operands)
        dtype, lanes = values[0].dtype, values[0].lanes
        text = self.intrinsic(f"{name}.{suffix(dtype, lanes)}", type_name(dtype, lanes), *values)
        return self.pure(text, dtype, lanes)

    def alloca(self, of: str) -> str:
        name = self.fresh(I64).text
        self._allocas.append(f"{name} = alloca {of}")
        return name

    def scratch(self, size: int) -> Val:
        """The address of stack memory that lasts for this call."""
        place = self.alloca(f"[{size} x i8], align 64")
        address = self.fresh(I64)
        self._allocas.append(f"{address.text} = ptrtoint ptr {place} to i64")
        return address

    def var(self, first: Any, dtype: DType = I64, lanes: int = 1) -> Var:
        return Var(self, self.value(first, dtype, lanes))

    def pointer(self, address: Int, offset: Int = 0) -> str:
        base = self.pure(f"inttoptr {self.value(address)} to ptr", I64).text
        if offset == 0:
            return base
        offset = self.value(offset)
        return self.pure(f"getelementptr i8, ptr {base}, {offset}", I64, offset.lanes).text

    def load(
        self, address: Int, offset: Int = 0, dtype: DType = I64, lanes: int = 1, mask: Int = True
    ) -> Any:
        """Adjacent items, or one at each of a vector of offsets. Lanes off the mask read as 0."""
        if dtype == BOOL:
            return self.load(address, offset, U8, lanes, mask).ne(0)
        kind, place = type_name(dtype, lanes), self.pointer(address, offset)
        scattered = isinstance(offset, Val) and offset.lanes > 1
        if lanes == 1 or (mask is True and not scattered):
            return self.effect(f"load {kind}, ptr {place}, align {dtype.itemsize}", dtype, lanes)
        name, where = _masked("gather" if scattered else "load", dtype, lanes, place)
        rest = self.value(mask, BOOL, lanes), self.value(0, dtype, lanes)
        return self.effect(self.intrinsic(name, kind, where, "i32 1", *rest), dtype, lanes)

    def store(self, item: Any, address: Int, offset: Int = 0, mask: Int = True) -> None:
        value = self.value(item)
        value = value.cast(U8) if value.is_bool else value
        place = self.pointer(address, offset)
        scattered = isinstance(offset, Val) and offset.lanes > 1
        if value.lanes == 1 or (mask is True and not scattered):
            self.line(f"store {value}, ptr {place}, align {value.dtype.itemsize}")
            return
        name, where = _masked("scatter" if scattered else "store", value.dtype, value.lanes, place)
        mask = self.value(mask, BOOL, value.lanes)
        self.line(self.intrinsic(name, "void", value, where, "i32 1", mask))

    def new_block(self) -> str:
        name = f"b{len(self.blocks)}"
        self.blocks[name] = []
        return name

    def jump(self, target: str) -> None:
        self.line(f"br label %{target}")

    def branch(self, condition: Int, yes: str, no: str, likely: bool = False) -> None:
        weights = ', !prof !{!"branch_weights", i32 2000, i32 1}' if likely else ""
        self.line(f"br {self.value(condition, BOOL)}, label %{yes}, label %{no}{weights}")

    def switch(self, index: Val, targets: Sequence[str]) -> None:
        """Any index that is out of range goes to the last target."""
        cases = " ".join(f"i64 {n}, label %{block}" for n, block in enumerate(targets[:-1]))
        self.line(f"switch {index}, label %{targets[-1]} [{cases}]")

    def give(self, result: Any = None) -> None:
        """Return. What is written next is never reached."""
        self.line("ret void" if self.returns is None else f"ret {self.value(result, self.returns)}")
        self.block = self.new_block()

    def finish(self, result: Any = None, name: str | None = None) -> str:
        self.give(result)
        del self.blocks[self.block]
        return self.module.define(self, name)

    @contextmanager
    def _nested(self, block: str, then: str, after: str) -> Iterator[None]:
        known, self.known, self.block = self.known, dict(self.known), block
        yield
        self.jump(then)
        self.known, self.block = known, after

    @contextmanager
    def when(self, condition: Int, rarely: bool = False) -> Iterator[None]:
        inside, after = self.new_block(), self.new_block()
        if rarely:
            self.branch(negate(condition), after, inside, likely=True)
        else:
            self.branch(condition, inside, after)
        with self._nested(inside, after, after):
            yield

    @contextmanager
    def loop(self) -> Iterator[Any]:
        """Repeat for ever. Gives a function that leaves the loop unless a condition holds."""
        head, after = self.new_block(), self.new_block()
        self.jump(head)

        def only_while(condition: Int) -> None:
            on = self.new_block()
            self.branch(condition, on, after)
            self.block = on

        with self._nested(head, head, after):
            yield only_while

    @contextmanager
    def count(self, start: Int, stop: Int, step: Int = 1) -> Iterator[Int]:
        if all(type(n) is int for n in (start, stop, step)) and start < stop <= start + step:
            yield start
            return
        counter = self.var(start)
        with self.loop() as only_while:
            index = counter.value
            only_while(index < stop)
            yield index
            counter.value = index + step


def _typed(argument: Any) -> str:
    return (
        f"{type_name(argument.dtype, argument.lanes)} _" if isinstance(argument, Val) else argument
    )


def _masked(action: str, dtype: DType, lanes: int, place: str) -> tuple[str, str]:
    many = action in ("gather", "scatter")
    name = f"masked.{action}.{suffix(dtype, lanes)}.{f'v{lanes}' if many else ''}p0"
    return name, f"{f'<{lanes} x ptr>' if many else 'ptr'} {place}"


def suffix(dtype: DType, lanes: int = 1) -> str:
    name = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else type_name(dtype)
    return name if lanes == 1 else f"v{lanes}{name}"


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
