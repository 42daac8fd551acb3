"""What the region compiler knows of a slot's value."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from anabranch.native.feedback import Hint
from anabranch.native.llvm.numbers import BOOL, C128, F64, I64, DType, Int, Val, factors

#: One type for each kind and width: C's `long long` has the same bits but is another scalar type.
DTYPES = {
    dtype.type: dtype
    for dtype in map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8 c8 c16".split())  # noqa: SIM905
}
PYTHON_DTYPES = {bool: BOOL, int: I64, float: F64, complex: C128}
NUMBER_TYPES = frozenset[type]({*PYTHON_DTYPES, *DTYPES})
PYTHON_TYPES = {dtype: kind for kind, dtype in PYTHON_DTYPES.items()}
#: Types that are made from a few attributes, and so can be taken apart.
FIELDS: dict[type, tuple[str, ...]] = {
    slice: ("start", "stop", "step"),
    range: ("start", "stop", "step"),
}
Shape: TypeAlias = tuple[Int, ...]


class Decline(Exception):
    """Native code has no way to run a task on such operands, so Python will."""


@dataclass(eq=False)
class Scalar:
    dtype: DType
    value: Any
    #: A Python number, not a NumPy scalar. Where both reach a label, only run time knows.
    weak: Int = False
    shape = ()

    @property
    def is_constant(self) -> bool:
        return not isinstance(self.value, Val)


@dataclass(eq=False)
class Array:
    dtype: DType
    shape: Shape
    record: Int
    data: Int
    #: In bytes; None if C-contiguous.
    explicit_strides: Shape | None = None
    #: It is its record's array, and not a view of it.
    whole: Int = False
    writeable: bool = True
    #: Each axis's rank in memory, outermost first, if they are not in C's order.
    order: tuple[int, ...] | None = None

    @property
    def contiguous(self) -> bool:
        return self.explicit_strides is None

    @property
    def strides(self) -> Shape:
        return self.explicit_strides or c_strides(self.shape, self.dtype.itemsize)

    def view(
        self,
        shape: Sequence[Int],
        strides: Sequence[Int] | None,
        offset: Int = 0,
        order: Any = None,
    ) -> "Array":
        """`order` is anything that sorts the axes as they lie in memory."""
        shape = tuple(shape)
        if strides is not None:
            natural = c_strides(shape, self.dtype.itemsize)
            axes = zip(shape, strides, natural, strict=True)
            same = all(n == 1 or factors(a) == factors(b) for n, a, b in axes)
            strides = None if same else tuple(strides)
        ranks = [rank for rank, n in zip(order or (), shape, strict=False) if n != 1]
        if strides is None or ranks == sorted(ranks):
            order = None
        else:
            order = tuple(sorted(order).index(rank) for rank in order)
        data = self.data + offset
        return replace(
            self, shape=shape, explicit_strides=strides, data=data, whole=False, order=order
        )


@dataclass(eq=False)
class Ramp(Array):
    """An array with no memory, whose items are their own offsets."""


@dataclass(eq=False)
class Lazy:
    """An elementwise result that has not been computed, in the hope of fusing it with its user."""

    dtype: DType
    shape: Shape
    formula: Callable[..., Any]
    operands: Sequence["Numeric"]
    #: Roughly, hundredths of a nanosecond for each item.
    cost: int = 3
    array: Array | None = None
    nodes: int = field(init=False)

    def __post_init__(self) -> None:
        self.nodes = sum(1 for _ in expression([self]))


@dataclass(eq=False)
class Gather(Lazy):
    """The items of `operands[0]`, moved by the byte offsets in `operands[1]`, within `source`."""

    source: Array | None = None


@dataclass(eq=False)
class Const:
    value: Any


@dataclass(eq=False)
class Entry:
    """A Python object as it was on entry, and the expression over the slots `s` that finds it."""

    path: str
    sample: Any
    slot: int | None = None


@dataclass(eq=False)
class Group:
    """A tuple, one of `FIELDS`, or a list that no one else has seen."""

    kind: type
    items: tuple["Value", ...]
    #: The object that it was read from, which spares making another.
    origin: "Const | Entry | None" = None


@dataclass(eq=False)
class Items:
    """A Python list, which stays where it is."""

    entry: Entry
    address: Val


@dataclass(eq=False)
class Boxed:
    """A Python object that a call in place gave."""

    record: Int
    hint: Hint
    #: The hint has been checked, and there is no native form.
    checked: bool = False


@dataclass(eq=False)
class Cursor:
    """A `for` loop's iterator."""

    source: "Value"
    index: Int


Numeric: TypeAlias = Scalar | Array | Lazy
Value: TypeAlias = Numeric | Const | Entry | Group | Items | Boxed | Cursor
NONE = Const(None)


def c_strides(shape: Sequence[Int], itemsize: int) -> Shape:
    strides = [itemsize]
    for extent in reversed(shape[1:]):
        strides.append(strides[-1] * extent)
    return tuple(reversed(strides))[: len(shape)]


def size_of(shape: Sequence[Int]) -> Int:
    return math.prod(shape)


def integer(value: Int) -> Scalar:
    return Scalar(I64, value, True)


def truth(value: Int) -> Scalar:
    return Scalar(BOOL, value, True)


def fits_a_word(value: Any) -> bool:
    return type(value) is not int or -(2**63) <= value < 2**63


def constant(value: Any) -> Value:
    kind = type(value)
    if kind in PYTHON_DTYPES and fits_a_word(value):
        return Scalar(PYTHON_DTYPES[kind], value, True)
    if kind in DTYPES:
        return Scalar(value.dtype, value.item())
    if kind is tuple and len(value) <= 64:
        return Group(tuple, tuple(map(constant, value)), Const(value))
    if kind in FIELDS:
        items = tuple(constant(getattr(value, name)) for name in FIELDS[kind])
        return Group(kind, items, Const(value))
    return Const(value)


def static(value: Value) -> Any:
    """The Python object, for an operand such as an axis that has to be known now."""
    if isinstance(value, Const) or (isinstance(value, Scalar) and value.is_constant):
        return value.value
    if isinstance(value, Group) and value.kind in (tuple, list):
        return tuple(map(static, value.items))
    raise Decline("an option that is known only at run time")


def settled(value: Any) -> Any:
    """The value with computed arrays in place of the lazy ones that they came from."""
    if isinstance(value, Lazy):
        return value.array or value
    if isinstance(value, Group):
        return replace(value, items=tuple(map(settled, value.items)))
    return value


def parts(value: Value) -> Iterator[Value]:
    if isinstance(value, Group):
        for item in value.items:
            yield from parts(item)
    elif isinstance(value, Cursor):
        yield from parts(value.source)
    else:
        yield settled(value)


def expression(roots: Sequence[Numeric]) -> Iterator[Numeric]:
    """Each node that computing the roots involves, once, after its operands."""
    seen: set[Numeric] = set()

    def visit(node: Numeric) -> Iterator[Numeric]:
        if node not in seen:
            seen.add(node)
            for operand in node.operands if isinstance(node, Lazy) else ():
                yield from visit(settled(operand))
            yield node

    for root in roots:
        yield from visit(settled(root))


def describe(value: Value) -> str:
    """For listings and traces."""
    match value:
        case Scalar(weak=True):
            return PYTHON_TYPES[value.dtype].__name__
        case Scalar() | Array() | Lazy():
            dtype = value.dtype
            name = "bool" if dtype == BOOL else f"{dtype.kind}{8 * dtype.itemsize}"
            extents = ", ".join("n" if isinstance(n, Val) else str(n) for n in value.shape)
            return name if isinstance(value, Scalar) else f"{name}[{extents}]"
        case Group():
            return value.kind.__name__
        case Boxed():
            return value.hint.kind.__name__ if value.hint.kind else "object"
        case Items() | Cursor():
            return "list" if isinstance(value, Items) else "iterator"
    thing = value.sample if isinstance(value, Entry) else value.value
    kind = type(thing)
    return f"{thing.dtype} array" if kind is np.ndarray else kind.__name__
