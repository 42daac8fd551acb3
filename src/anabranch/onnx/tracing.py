"""Writes down what the op functions do, and does at once whatever needs no run-time value."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn, TypeAlias

import numpy as np

from anabranch.graph.builder import Builder
from anabranch.graph.nodes import Block, Value
from anabranch.ops import OPS, Op


class NotStatic(Exception):
    """An op needs a rank, an axis or a setting that only a run will tell."""


class Unsupported(Exception):
    """This way of running an op does not cover the node. Another way may."""


class Symbol:
    """Stands for an object that exists only during a run."""

    def __init__(self, value: Value) -> None:
        self.value = value

    def __bool__(self) -> NoReturn:
        raise NotStatic


class Tracer(Builder):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        #: For each open block, the integers already computed in it.
        self.integers: list[dict[tuple[Any, ...], Int]] = [{}]
        self._weights: dict[int, tuple[Any, Value]] = {}

    @property
    def is_nested(self) -> bool:
        return len(self.integers) > 1

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _tracer.set(self)
        try:
            yield
        finally:
            _tracer.reset(token)

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        self.integers.append({})
        try:
            with super().inside(block):
                yield
        finally:
            self.integers.pop()

    def value(self, item: Any) -> Value:
        if isinstance(item, Symbol):
            return item.value
        if isinstance(item, np.ndarray):
            if id(item) not in self._weights:
                plain = item[()] if item.ndim == 0 and item.dtype.kind in "biuf" else None
                constant = np.asarray(item, order="C") if plain is None else plain
                self._weights[id(item)] = item, super().value(constant)
            return self._weights[id(item)][1]
        if isinstance(item, tuple) and not is_known(item):
            return self.op("make_tuple", *item)
        if isinstance(item, slice) and not is_known(item):
            return self.op("slice", item.start, item.stop, item.step)
        return super().value(item)


_tracer: ContextVar[Tracer] = ContextVar("tracer")


def tracer() -> Tracer:
    return _tracer.get()


def is_tracing() -> bool:
    return _tracer.get(None) is not None


def is_known(item: Any) -> bool:
    if isinstance(item, tuple | list):
        return all(map(is_known, item))
    if isinstance(item, slice):
        return is_known((item.start, item.stop, item.step))
    return not isinstance(item, Symbol | Value)


def emit(op: str | Op, /, *operands: Any, **keywords: Any) -> Value:
    return tracer().op(op, *operands, **keywords)


class Int(Symbol):
    """A Python integer of a run: an extent, a trip count, or arithmetic on those.

    Equal computations give the same object, so `==` (identity) reads "is known to equal".
    """

    def __init__(self, value: Value, *, natural: bool = False) -> None:
        super().__init__(value)
        #: Known not to be negative.
        self.natural = natural
        #: How many blocks enclose its definition.
        self.depth = len(tracer().integers)
        #: It is `base + offset`, so that padding and then trimming gives the same extent back.
        self.base, self.offset = self, 0

    def __add__(self, other: "Dim") -> "Dim":
        if isinstance(other, Int):
            return integer("add", self, other)
        if self.offset + other == 0:
            return self.base
        result: Any = integer("add", self.base, self.offset + other)
        result.base, result.offset = self.base, self.offset + other
        return natural(result) if self.natural and other >= 0 else result

    def __mul__(self, other: "Dim") -> "Dim":
        return 0 if other == 0 else self if other == 1 else integer("mul", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: "Dim") -> "Dim":
        if not isinstance(other, Int):
            return self + -other
        return (
            self.offset - other.offset if other.base is self.base else integer("sub", self, other)
        )

    def __rsub__(self, other: int) -> "Dim":
        return integer("sub", other, self)

    def __neg__(self) -> "Dim":
        return 0 - self

    def __floordiv__(self, other: "Dim") -> "Dim":
        return self if other == 1 else integer("floordiv", self, other)

    def __rfloordiv__(self, other: int) -> "Dim":
        return integer("floordiv", other, self)

    def __mod__(self, other: "Dim") -> "Dim":
        return 0 if other == 1 else integer("mod", self, other)

    def __rmod__(self, other: int) -> "Dim":
        return integer("mod", other, self)

    def __index__(self, *_: object) -> NoReturn:
        raise NotStatic

    __lt__ = __le__ = __gt__ = __ge__ = __index__


Dim: TypeAlias = int | Int


def is_natural(number: Any) -> bool:
    return number.natural if isinstance(number, Int) else bool(number >= 0)


def natural(number: Dim) -> Dim:
    """Note that no run that succeeds has a negative number here."""
    if isinstance(number, Int):
        number.natural = True
    elif number < 0:
        raise ValueError(f"an extent comes to {number}")
    return number


def integer(op: str, left: Dim, right: Dim) -> Dim:
    """Apply a binary operator of Python's. A comparison gives 0 or 1."""
    if is_known((left, right)):
        return int(OPS[op].kernel(left, right))
    key = (op, left, right)
    for computed in tracer().integers:
        if key in computed:
            return computed[key]
    value = emit(op, left, right)
    if op in ("eq", "lt"):
        result = Int(emit("int", value), natural=True)
    else:
        result = Int(value, natural=op != "sub" and is_natural(left) and is_natural(right))
    tracer().integers[-1][key] = result
    return result


def equal(left: Dim, right: Dim) -> Dim:
    if left is right:
        return 1
    for a, b in ((left, right), (right, left)):
        if isinstance(a, Int) and isinstance(b, int) and a.base.natural and b < a.offset:
            return 0
    return integer("eq", left, right)


def less(left: Dim, right: Dim) -> Dim:
    return 0 if right == 0 and is_natural(left) else integer("lt", left, right)


def select(flag: Dim, chosen: Dim, otherwise: Dim) -> Dim:
    """`chosen if flag else otherwise`, for a flag of 0 or 1, with no branch."""
    if isinstance(flag, int):
        return chosen if flag else otherwise
    result = otherwise + flag * (chosen - otherwise)
    return natural(result) if is_natural(chosen) and is_natural(otherwise) else result


def larger(left: Dim, right: Dim) -> Dim:
    if right == 0 and is_natural(left):
        return left
    result = select(less(right, left), left, right)
    return natural(result) if is_natural(left) or is_natural(right) else result
