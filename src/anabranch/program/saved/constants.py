"""Constants as records in one table. A record refers only to earlier ones, so none has a cycle."""

import math
import re
import struct
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from anabranch.gil import breathe
from anabranch.program.readonly import ReadOnlyDict, ReadOnlyList
from anabranch.program.saved.container import ALIGNMENT, Bytes
from anabranch.program.saved.policy import known_name, known_value

DEEPEST_CONSTANT = 64
#: Counting a part once for each place that it appears in, since hashing it costs that much.
MOST_ITEMS = 10_000_000
_MOST_COLLISIONS = 64
_DTYPE = re.compile(r"[<>|]([biufcSU]\d{1,7}|O|[mM]8(\[\d{0,9}[a-zA-Z]{1,2}\])?)", re.ASCII)

Natural = Annotated[int, msgspec.Meta(ge=0)]
Shape = Annotated[list[Natural], msgspec.Meta(max_length=64)]


class Record(msgspec.Struct, tag=True, forbid_unknown_fields=True):
    pass


class Plain(Record):
    value: bool | str | None


class Integer(Record):
    hex: str


class Floating(Record):
    """One IEEE double, big-endian, for a float; two for a complex number."""

    hex: str


class Binary(Record):
    value: bytes


class DType(Record):
    dtype: str


class Array(Record):
    dtype: str
    shape: Shape
    offset: Natural
    form: Literal["C", "F", "scalar"]


class ObjectArray(Record):
    shape: Shape
    items: list[Natural]


class Collection(Record):
    """A dict's items are its keys and values in turn."""

    kind: Literal["tuple", "list", "set", "dict", "slice", "range"]
    items: list[Natural]


class Known(Record):
    """One of the classes and functions that every reader has: see `policy`."""

    name: str


class Bound(Record):
    """A callable of the user's, given at load."""

    name: str


AnyRecord = (
    Plain | Integer | Floating | Binary | DType | Array | ObjectArray | Collection | Known | Bound
)

_KINDS: dict[type, Any] = {
    tuple: "tuple", list: "list", ReadOnlyList: "list", set: "set", frozenset: "set",
    dict: "dict", ReadOnlyDict: "dict", slice: "slice", range: "range",
}  # fmt: skip


class Unsavable(Exception):
    """Says what kind of value a file cannot hold."""


class ConstantWriter:
    def __init__(self, name_callable: Callable[[Any], str]) -> None:
        self.records: list[AnyRecord] = []
        self.data: list[Bytes] = []
        self._name_callable = name_callable
        self._size = 0
        #: Holds each value too, so that its id is not used again.
        self._numbers: dict[int, tuple[int, Any]] = {}

    def add(self, value: Any, depth: int = 0) -> int:
        if id(value) not in self._numbers:
            breathe()
            if depth > DEEPEST_CONSTANT:
                raise Unsavable(f"a value that is nested more than {DEEPEST_CONSTANT} deep")
            self.records.append(self._record(value, depth + 1))
            self._numbers[id(value)] = len(self.records) - 1, value
        return self._numbers[id(value)][0]

    def _record(self, value: Any, depth: int) -> AnyRecord:
        kind = type(value)
        if value is None or kind in (bool, str):
            return Plain(value)
        if kind is int:
            return Integer(f"{value:x}")
        if kind in (float, complex):
            parts = (value,) if kind is float else (value.real, value.imag)
            return Floating(struct.pack(f">{len(parts)}d", *parts).hex())
        if kind is bytes:
            return Binary(value)
        if isinstance(value, np.dtype):
            return DType(_dtype_text(value))
        if kind is np.ndarray and value.dtype == object:
            return ObjectArray(list(value.shape), [self.add(item, depth) for item in value.flat])
        if kind is np.ndarray or isinstance(value, np.generic):
            return self._array(value)
        if kind is dict and "__builtins__" in value:
            raise Unsavable("a module's globals")
        if kind in _KINDS:
            return Collection(_KINDS[kind], [self.add(item, depth) for item in _items(value)])
        if name := known_name(value):
            return Known(name)
        if callable(value):
            return Bound(self._name_callable(value))
        raise Unsavable(f"a value of type {kind.__name__}")

    def _array(self, value: Any) -> Array:
        array = np.asarray(value)
        form: Any = "scalar" if array is not value else "F" if array.flags.fnc else "C"
        padding = np.zeros(-self._size % ALIGNMENT, np.uint8)
        record = Array(_dtype_text(array.dtype), list(array.shape), self._size + padding.size, form)
        self.data += padding, array.ravel("F" if form == "F" else "C").view(np.uint8)
        self._size = record.offset + array.nbytes
        return record


def _items(collection: Any) -> Any:
    if isinstance(collection, slice | range):
        return collection.start, collection.stop, collection.step
    if isinstance(collection, dict):
        return [part for pair in collection.items() for part in pair]
    return collection


def _dtype_text(dtype: np.dtype[Any]) -> str:
    if not _DTYPE.fullmatch(dtype.str) or np.dtype(dtype.str) != dtype:
        raise Unsavable(f"the dtype {dtype}")
    return dtype.str


def check_sizes(records: Sequence[AnyRecord]) -> None:
    """Raise `ValueError` if building the constants would take more than linear time or stack."""
    depths: list[int] = []
    sizes: list[int] = []
    total = 0
    for record in records:
        breathe()
        items = record.items if isinstance(record, Collection | ObjectArray) else []
        if max(items, default=-1) >= len(sizes):
            raise ValueError("a constant refers to a later one")
        depths.append(max((depths[item] + 1 for item in items), default=0))
        own = len(record.hex) // 64 if isinstance(record, Integer) else 0
        sizes.append(1 + own + sum(sizes[item] for item in items))
        total += sizes[-1]
        if depths[-1] > DEEPEST_CONSTANT or total > MOST_ITEMS:
            raise ValueError(
                f"the constants nest more than {DEEPEST_CONSTANT} deep, or have more than "
                f"{MOST_ITEMS:,} items outside arrays"
            )


def read_constants(
    records: Sequence[AnyRecord], data: Bytes, bound: Mapping[str, Any]
) -> list[Any]:
    check_sizes(records)
    values: list[Any] = []
    for record in records:
        breathe()
        values.append(_value(record, values, data, bound))
    return values


def _value(record: AnyRecord, earlier: list[Any], data: Bytes, bound: Mapping[str, Any]) -> Any:
    match record:
        case Plain() | Binary():
            return record.value
        case Integer():
            return int(record.hex, 16)
        case Floating():
            parts = [part for (part,) in struct.iter_unpack(">d", bytes.fromhex(record.hex))]
            return parts[0] if len(parts) == 1 else complex(*parts)
        case DType():
            return _dtype(record.dtype)
        case Array():
            return _array(record, data)
        case ObjectArray():
            array = np.fromiter((earlier[item] for item in record.items), object)
            array.flags.writeable = False
            return array.reshape(record.shape)
        case Collection():
            return _collection(record.kind, [earlier[item] for item in record.items])
        case Known():
            return known_value(record.name)
    return bound[record.name]


def _dtype(text: str) -> np.dtype[Any]:
    if not _DTYPE.fullmatch(text):
        raise ValueError(f"{text!r:.40} is not a dtype that a file may hold")
    return np.dtype(text)


def _array(record: Array, data: Bytes) -> Any:
    dtype = _dtype(record.dtype)
    size = math.prod(record.shape) * dtype.itemsize
    # Bytes that are taken for object pointers would let a file read and write any memory.
    if dtype.hasobject or record.offset % ALIGNMENT or record.offset + size > data.size:
        raise ValueError("an array has an invalid dtype or lies outside the data")
    flat = data[record.offset : record.offset + size].view(dtype)
    if record.form != "scalar":
        return flat.reshape(record.shape, order=record.form)
    if size > 1024 or (dtype.kind == "U" and flat.view(f"{dtype.str[0]}u4").max() > 0x10FFFF):
        raise ValueError("a scalar is too long, or is invalid text")
    return flat.reshape(())[()]


def _collection(kind: str, items: list[Any]) -> Any:
    if kind in ("set", "dict"):
        keys = items[::2] if kind == "dict" else items
        if max(Counter(map(hash, keys)).values(), default=0) > _MOST_COLLISIONS:
            raise ValueError("too many keys have the same hash")
        pairs = zip(keys, items[1::2], strict=True)
        return frozenset(keys) if kind == "set" else ReadOnlyDict(pairs)
    if kind in ("slice", "range"):
        return slice(*items) if kind == "slice" else range(*items)
    return tuple(items) if kind == "tuple" else ReadOnlyList(items)
