"""What a region reads on entry, and the guards that make its assumptions true.

The compiler looks at a real frame. Whatever it looks at is guarded; nothing else is.
"""

import inspect
import types
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from anabranch.native.llvm import capi
from anabranch.native.llvm.ir import Fn
from anabranch.native.llvm.numbers import WORD, Val
from anabranch.native.regions.values import (
    DTYPES,
    FIELDS,
    NUMBER_TYPES,
    PYTHON_DTYPES,
    Array,
    Const,
    Cursor,
    Decline,
    Entry,
    Group,
    Items,
    Scalar,
    Value,
    fits_a_word,
)
from anabranch.native.support import structs
from anabranch.native.support.crossing import GUARDED_FLAGS, ORDERED, UNIT_STRIDE
from anabranch.native.support.structs import Context, Plan, Record
from anabranch.ops import UNBOUND

SCALAR_KINDS = {
    int: structs.PYTHON_INT,
    float: structs.PYTHON_FLOAT,
    complex: structs.PYTHON_COMPLEX,
    bool: structs.PYTHON_BOOL,
}
_ITERATORS = {type(iter(np.empty(0))), type(iter(range(0))), type(iter([]))}
#: Larger extents gain nothing from being constants.
_LARGEST_CONSTANT_EXTENT = 1024
_LONGEST_TUPLE = 16
_MOST_AXES = 8
_GENERATORS = {("numpy.random._generator", "Generator"), ("numpy.random.mtrand", "RandomState")}
DICT_ITEMS, ANYTHING = "[]", "*"


class Extents:
    """An extent is a guarded constant until it is first seen to change."""

    def __init__(self, unsteady: set[tuple[str, int, int]]) -> None:
        self._seen: dict[tuple[str, int, int], int] = {}
        self._unsteady = unsteady

    def is_steady(self, path: str, shape: tuple[int, ...], axis: int) -> bool:
        key, extent = (path, len(shape), axis), shape[axis]
        if self._seen.setdefault(key, extent) != extent:
            self._unsteady.add(key)
        return extent == 1 or (key not in self._unsteady and extent <= _LARGEST_CONSTANT_EXTENT)


def iterator_state(iterator: Any) -> tuple[Any, int]:
    _, (source,), *index = iterator.__reduce__()
    return source, (index and index[0]) or 0


def is_random(kind: type | None) -> bool:
    """Whether it is one of NumPy's generators, without importing them to find out."""
    return kind is not None and (kind.__module__, kind.__name__) in _GENERATORS


def is_field(descriptor: object) -> bool:
    """Whether a class's attribute only reads a slot, or an item of a named tuple."""
    return type(descriptor).__name__ in ("member_descriptor", "_tuplegetter")


def holds_numbers(items: Any) -> bool:
    """A guess, from the first item."""
    return any(type(item) in NUMBER_TYPES for item in items[:1])


def _order(array: Any) -> tuple[int, ...]:
    axes = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    return tuple(map(axes.index, range(array.ndim)))


def _layout(array: Any) -> int:
    sizes = [abs(s) for n, s in zip(array.shape, array.strides, strict=True) if n != 1 and s]
    ordered = ORDERED if sizes == sorted(sizes, reverse=True) else 0
    return ordered | (UNIT_STRIDE if array.strides[-1] == array.itemsize else 0)


class Inputs:
    def __init__(self, fn: Fn, extents: Extents, fixed_slots: set[int], volatile: set[str]) -> None:
        self.fn = fn
        self.rows: list[int] = []
        self.count = 0
        self.words = 0
        #: Python tests that must pass, in order, before `extras` may be evaluated.
        self.guards: list[str] = []
        #: The paths of the inputs that are not slots themselves.
        self.extras: list[str] = []
        #: Paths through globals, attributes and dicts, which another thread may rebind.
        self.hoisted: set[str] = set()
        self.objects: dict[str, Any] = {"iterator_state": iterator_state}
        self.loaded: dict[str, Value] = {}
        #: The names of attributes that the region itself sets, and DICT_ITEMS if it changes a dict.
        self.volatile = volatile
        self.constants: list[object] = []
        #: The records of the arrays among the inputs.
        self.records: set[Val] = set()
        self.largest = 0
        self._entries: list[Entry] = []
        self._addresses: dict[str, Val] = {}
        self._extents = extents
        self._fixed_slots = fixed_slots
        self._known: dict[str, Val] = {}

    def bind(self, thing: object) -> str:
        """A name by which generated Python finds an object."""
        name = f"k{id(thing)}"
        self.objects[name] = thing
        return name

    def entry(self, path: str, sample: Any, slot: int | None = None) -> Entry:
        self._entries.append(Entry(path, sample, slot))
        return self._entries[-1]

    def forget_samples(self) -> None:
        """The compiler's objects form cycles, which must not keep the user's arrays alive."""
        for entry in self._entries:
            entry.sample = None

    def load(self, value: Value) -> Value:
        """What an entry value turns out to be. One that native code cannot use stays as it is."""
        if not isinstance(value, Entry):
            return value
        if value.path not in self.loaded:
            with self._in_prologue():
                self.loaded[value.path] = self._load(value)
        return self.loaded[value.path]

    def address(self, entry: Entry) -> Val:
        if entry.path not in self._addresses:
            with self._in_prologue():
                word = self._read(entry, structs.ANY_OBJECT, 0)
                self._addresses[entry.path] = self.fn.load(word)
        return self._addresses[entry.path]

    def constant(self, thing: object) -> Any:
        """The address of an object, which the code itself must not hold if it is to be cached."""
        found = (n for n, other in enumerate(self.constants) if other is thing)
        if (number := next(found, len(self.constants))) == len(self.constants):
            self.constants.append(thing)
        plan = Plan(self.fn, Context(self.fn, self.fn.parameters[0]).plan)
        return self.fn.load(plan.constants, WORD * number)

    def check_steady(self, *changed_by: str) -> None:
        if not self.volatile.isdisjoint((ANYTHING, *changed_by)):
            raise Decline("a value that the loop may change")

    def hoist(self, path: str, sample: Any, *changed_by: str) -> Entry:
        self.check_steady(*changed_by)
        self.hoisted.add(path)
        for earlier in self._entries if type(sample) is types.FunctionType else ():
            if earlier.sample is sample and earlier.path != path:
                # A closure that calls itself would otherwise get a longer path at each depth.
                self.guard(f"{path} is {earlier.path}")
                self.address(self.entry(path, sample))
                return earlier
        entry = self.entry(path, sample)
        self.address(entry)
        return entry

    def attribute(self, owner: Value, name: str) -> Entry:
        """An attribute that is plain data, so that reading it early changes nothing."""
        if isinstance(owner, Const):
            path, thing = self.bind(owner.value), owner.value
        elif isinstance(owner, Entry):
            path, thing = owner.path, owner.sample
            self.guard(f"type({path}) is {self.bind(type(thing))}")
        else:
            raise Decline("an attribute that only Python can read")
        found = inspect.getattr_static(thing, name, UNBOUND)
        plain_lookup = isinstance(type(thing).__getattribute__, types.WrapperDescriptorType)
        is_data = found is not UNBOUND and not hasattr(type(found), "__get__")
        if is_random(type(thing)) and inspect.isroutine(found):
            return self.entry(f"getattr({path}, {self.bind(name)})", getattr(thing, name))
        if not (plain_lookup and (is_field(found) or is_data or type(thing) is types.CellType)):
            raise Decline("a method, a property or a missing attribute")
        on_class = inspect.getattr_static(type(thing), name, None)
        if is_data and (hasattr(type(thing), "__getattr__") or hasattr(type(on_class), "__get__")):
            # Another instance may not have it yet, and asking would compute it too early.
            self.guard(f"{self.bind(name)} in {path}.__dict__")
        try:
            sample = getattr(thing, name)
        except (AttributeError, ValueError):
            raise Decline("an attribute that is not set") from None
        return self.hoist(f"getattr({path}, {self.bind(name)})", sample, name)

    def guard(self, test: str) -> None:
        if test not in self.guards:
            self.guards.append(test)

    @contextmanager
    def _in_prologue(self) -> Iterator[None]:
        fn = self.fn
        block, known, fn.block, fn.known = fn.block, fn.known, "entry", self._known
        yield
        fn.block, fn.known = block, known

    def _read(self, entry: Entry, kind: int, *row: int, words: int = 1) -> Val:
        """Add a row to the table. Gives the address of its words."""
        where = entry.slot
        if where is None:
            self.extras += [] if entry.path in self.extras else [entry.path]
            where = ~(structs.FIRST_EXTRA + self.extras.index(entry.path))
        self.rows += (where, kind, *row)
        self.count += 1
        self.words += words
        address: Val = self.fn.parameters[1] + WORD * (self.words - words)
        return address

    def _expect(self, entry: Entry, kind: int, thing: object) -> Val:
        self.bind(thing)
        return self._read(entry, kind, id(thing))

    def _load(self, entry: Entry) -> Value:
        thing, path = entry.sample, entry.path
        kind = type(thing)
        if (kind in PYTHON_DTYPES and fits_a_word(thing)) or kind in DTYPES:
            dtype = PYTHON_DTYPES.get(kind) or DTYPES[kind]
            word = self._expect(entry, SCALAR_KINDS.get(kind, structs.NUMPY_SCALAR), kind)
            place = word if kind in (int, bool) else self.fn.load(word) + capi.PAYLOAD
            return Scalar(dtype, self.fn.load(place, 0, dtype), kind in PYTHON_DTYPES)
        if kind is np.ndarray:
            return self._array(entry)
        if thing is None or thing is UNBOUND or thing is ... or _names_a_dtype(thing):
            self._expect(entry, structs.SAME_OBJECT, thing)
            return Const(thing)
        if kind is list:
            return Items(entry, self.fn.load(self._expect(entry, structs.SAME_TYPE, list)))
        if kind is int:
            self._expect(entry, structs.SAME_TYPE, int)
            return entry
        self.guard(f"type({path}) is {self.bind(kind)}")
        if kind is tuple:
            self.guard(
                f"min(len({path}), {_LONGEST_TUPLE + 1}) == {min(len(thing), _LONGEST_TUPLE + 1)}"
            )
            if len(thing) <= _LONGEST_TUPLE and path.count("[") < 6:
                items = [self.entry(f"{path}[{n}]", item) for n, item in enumerate(thing)]
                for item in items if path in self.hoisted else ():
                    self.hoisted.add(item.path)
                    self.address(item)
                return Group(tuple, tuple(map(self.load, items)), entry)
        if kind in FIELDS:
            items = [self.entry(f"{path}.{n}", getattr(thing, n)) for n in FIELDS[kind]]
            return Group(kind, tuple(map(self.load, items)))
        return entry

    def iterator(self, entry: Entry) -> Value:
        """A loop's own iterator, part of the way through."""
        if type(entry.sample) not in _ITERATORS:
            return entry
        sequence, _ = iterator_state(entry.sample)
        if type(sequence) in (list, tuple) and not holds_numbers(sequence):
            return entry
        source, index = (
            self.load(self.entry(f"iterator_state({entry.path})[{n}]", part))
            for n, part in enumerate(iterator_state(entry.sample))
        )
        assert isinstance(index, Scalar)
        cursor = self.loaded[entry.path] = Cursor(source, index.value)
        return cursor

    def _array(self, entry: Entry) -> Value:
        array, fn = entry.sample, self.fn
        dtype, rank, flags = array.dtype, array.ndim, array.flags.num & GUARDED_FLAGS
        usable = dtype.type in DTYPES and dtype.isnative and flags & capi.ALIGNED
        layout = -1 if flags & (capi.C_CONTIGUOUS | capi.F_CONTIGUOUS) else _layout(array)
        if not usable or rank > _MOST_AXES:
            path = entry.path
            self.guard(
                f"type({path}) is {self.bind(np.ndarray)} and {path}.dtype.num == {dtype.num}"
                f" and ({path}.dtype.isnative, {path}.flags.aligned, {path}.ndim)"
                f" == {dtype.isnative, array.flags.aligned, rank}"
            )
            return entry
        self.largest = max(self.largest, array.size)
        fixed = entry.slot in self._fixed_slots
        wanted = [
            n
            if fixed or self._extents.is_steady(entry.path, array.shape, axis)
            else structs.ANY_EXTENT
            for axis, n in enumerate(array.shape)
        ]
        row = dtype.num, rank, flags, layout, dtype.itemsize, *wanted
        record = self._read(entry, structs.ARRAY, *row, words=Record.size // WORD + 2 * rank)
        self.records.add(record)
        shape = tuple(
            fn.load(record, Record.size + WORD * axis) if n == structs.ANY_EXTENT else n
            for axis, n in enumerate(wanted)
        )
        data, writeable = Record(fn, record).data, bool(flags & capi.WRITEABLE)
        result = Array(DTYPES[dtype.type], shape, record, data, None, True, writeable)
        if flags & capi.C_CONTIGUOUS:
            return result
        if flags & capi.F_CONTIGUOUS:
            result.explicit_strides = Array(dtype, shape[::-1], 0, 0).strides[::-1]
        else:
            strides = [fn.load(record, Record.size + WORD * (rank + axis)) for axis in range(rank)]
            strides[-1] = dtype.itemsize if layout & UNIT_STRIDE else strides[-1]
            result.explicit_strides = tuple(strides)
        if flags & capi.F_CONTIGUOUS or not layout & ORDERED:
            result.order = tuple(reversed(range(rank)))
        if result.order and rank > 2 and not flags & capi.F_CONTIGUOUS:
            result.order = _order(array)
            self.guard(f"type({entry.path}) is {self.bind(np.ndarray)}")
            self.guard(f"{self.bind(_order)}({entry.path}) == {result.order}")
        return result


def _names_a_dtype(thing: Any) -> bool:
    if isinstance(thing, np.dtype):
        return thing is DTYPES.get(thing.type)
    return type(thing) is type and thing in NUMBER_TYPES
