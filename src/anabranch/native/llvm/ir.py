"""A small writer of LLVM IR as text. `llvmlite.ir` takes some fifty times as long."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from anabranch.native.llvm.numbers import (
    BOOL,
    I64,
    U8,
    WORD,
    DType,
    Int,
    Val,
    literal,
    negate,
    part_of,
    type_name,
)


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
        self.definitions: dict[str, str] = {}

    def define(self, fn: "Fn", name: str | None = None) -> str:
        """Add a function. With no name it is named after its text, and so shared with its twins."""
        text = fn.text()
        name = name or f"f{hashlib.sha256(text.encode()).hexdigest()[:32]}"
        self.definitions[name] = f"define {type_name(fn.returns)} @{name}{text}"
        return name

    def text(self) -> str:
        declared = (
            text for name, text in self.declarations.items() if name not in self.definitions
        )
        return "\n".join([*declared, *self.definitions.values()])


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
            return Val(self, literal(item, dtype, lanes), dtype, lanes)
        if item.lanes >= lanes:
            return item
        if item.is_complex:
            return self.shuffle(item, item, [0] * lanes)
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
        if x.is_complex:
            return self.shuffle(x.flat, y.flat, [2 * n + i for n in picks for i in (0, 1)]).paired
        if len(picks) == 1:
            return self.pure(f"extractelement {x}, i32 {picks[0]}", x.dtype)
        mask = ", ".join(f"i32 {pick}" for pick in picks)
        return self.pure(
            f"shufflevector {x}, {y}, <{len(picks)} x i32> <{mask}>", x.dtype, len(picks)
        )

    def pair(self, real: Any, imag: Any) -> Val:
        """Complex numbers from their parts."""
        lanes = self.alike(real, imag)[0].lanes
        x, y = (self.value(part, lanes=max(lanes, 2)) for part in self.alike(real, imag))
        return self.shuffle(x, y, [n + i * x.lanes for n in range(lanes) for i in (0, 1)]).paired

    def _twice(self, mask: Int, lanes: int) -> Int:
        """A mask for complex numbers, as one for their parts."""
        if lanes == 1 or not isinstance(mask, Val):
            return lanes == 1 or mask
        return self.shuffle(mask, mask, [n // 2 for n in range(2 * lanes)])

    def select(self, condition: Int, yes: Any, no: Any) -> Any:
        if not isinstance(condition, Val):
            return yes if condition else no
        yes, no = (self.value(x, lanes=condition.lanes) for x in self.alike(yes, no))
        if yes.is_complex and condition.lanes > 1:
            return self.select(self._twice(condition, yes.lanes), yes.flat, no.flat).paired
        return self.pure(f"select {condition}, {yes}, {no}", yes.dtype, yes.lanes)

    def any(self, flags: Val) -> Any:
        if flags.lanes == 1:
            return flags
        name = f"vector.reduce.or.{suffix(BOOL, flags.lanes)}"
        return self.pure(self.intrinsic(name, "i1", flags), BOOL)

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

    def in_words(self, items: Sequence[Any]) -> Val:
        """The address of a row of values. The last alone may be complex."""
        place = self.scratch(WORD * (len(items) + 1))
        for number, item in enumerate(items):
            self.store(item, place, WORD * number)
        return place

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
        scattered, part = isinstance(offset, Val) and offset.lanes > 1, part_of(dtype)
        if dtype.kind == "c" and scattered:
            starts = address, address + part.itemsize
            return self.pair(*(self.load(start, offset, part, lanes, mask) for start in starts))
        if dtype.kind == "c":
            return self.load(address, offset, part, 2 * lanes, self._twice(mask, lanes)).paired
        kind, place = type_name(dtype, lanes), self.pointer(address, offset)
        if lanes == 1 or (mask is True and not scattered):
            return self.effect(f"load {kind}, ptr {place}, align {dtype.itemsize}", dtype, lanes)
        name, where = _masked("gather" if scattered else "load", dtype, lanes, place)
        rest = self.value(mask, BOOL, lanes), self.value(0, dtype, lanes)
        return self.effect(self.intrinsic(name, kind, where, "i32 1", *rest), dtype, lanes)

    def store(self, item: Any, address: Int, offset: Int = 0, mask: Int = True) -> None:
        value = self.value(item)
        value = value.cast(U8) if value.is_bool else value
        scattered = isinstance(offset, Val) and offset.lanes > 1
        if value.is_complex and scattered:
            self.store(value.real, address, offset, mask)
            return self.store(value.imag, address + value.flat.dtype.itemsize, offset, mask)
        if value.is_complex:
            return self.store(value.flat, address, offset, self._twice(mask, value.lanes))
        place = self.pointer(address, offset)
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
