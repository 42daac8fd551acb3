"""Leaving a region: native code spills what it changed, and Python puts that in the slots."""

from dataclasses import dataclass, field
from typing import Any

from anabranch.native.llvm import capi
from anabranch.native.llvm.ir import Fn
from anabranch.native.llvm.numbers import I64, WORD, Val, room_for
from anabranch.native.regions.inputs import SCALAR_KINDS, Inputs
from anabranch.native.regions.segment import Slots
from anabranch.native.regions.values import (
    PYTHON_TYPES,
    Array,
    Boxed,
    Const,
    Cursor,
    Entry,
    Group,
    Items,
    Scalar,
    Value,
)
from anabranch.native.support import structs
from anabranch.native.support.structs import Record


def resume_iterator(source: Any, index: int) -> Any:
    iterator = iter(source)
    iterator.__setstate__(index)
    return iterator


@dataclass
class Exit:
    position: int
    #: "bail" after a failed check, "decline" at a task for Python, "call" for a frame that waits
    #: for another, "poll", "raise" or "leave".
    why: str
    unchanged: list[int] = field(default_factory=list)
    #: Slots whose values died in native code.
    cleared: list[str] = field(default_factory=list)
    table: list[int] = field(default_factory=lambda: [0])
    #: Slot numbers, and the Python expressions over `s` and the boxed results `r` that they get.
    writes: dict[int, str] = field(default_factory=dict)


class ExitWriter:
    def __init__(self, fn: Fn, inputs: Inputs, exit: Exit, words: Val) -> None:
        self.fn, self.inputs, self.exit, self.words = fn, inputs, exit, words
        self.used = 0
        self._boxed: dict[Any, str] = {}

    def write(self, slots: Slots, numbers: dict[str, int]) -> None:
        for slot, value in slots.items():
            if isinstance(value, Entry) and value.slot == numbers[slot]:
                self.exit.unchanged.append(value.slot)
            else:
                self.exit.writes[numbers[slot]] = self._expression(value)

    def _expression(self, value: Value) -> str:
        match value:
            case Entry() if value.path not in self.inputs.hoisted:
                return value.path
            case Items():
                return self._expression(value.entry)
            case Const():
                return self.inputs.bind(value.value)
            case Cursor():
                index = self._expression(Scalar(I64, value.index, True))
                resume, source = self.inputs.bind(resume_iterator), self._expression(value.source)
                return f"{resume}({source}, {index})"
            case Group() if value.origin:
                return self._expression(value.origin)
            case Group():
                items = "".join(f"{self._expression(item)}, " for item in value.items)
                literal: dict[type, str] = {tuple: f"({items})", list: f"[{items}]"}
                return literal.get(value.kind) or f"{value.kind.__name__}({items})"
            case Scalar(weak=True) if value.is_constant:
                return self.inputs.bind(value.value)
        if value not in self._boxed:
            assert isinstance(value, Scalar | Array | Boxed | Entry)
            self._spill(value)
            self.exit.table[0] += 1
            self._boxed[value] = f"r[{self.exit.table[0]}]"
        return self._boxed[value]

    def _spill(self, value: Scalar | Array | Boxed | Entry) -> None:
        fn = self.fn
        if isinstance(value, Boxed | Entry):
            # An attribute may have been rebound since it was read.
            thing = (
                Record(fn, value.record).array
                if isinstance(value, Boxed)
                else self.inputs.address(value)
            )
            row, words = [structs.SAME_OBJECT, 0, 0, 0, WORD], [1, thing]
        elif isinstance(value, Scalar):
            kind, words = scalar_words(fn, value)
            row = [kind, id(value.dtype), 0, 0, room_for(value.dtype)]
        else:
            flags, words = array_flags(value), array_words(value)
            row = [structs.ARRAY, id(value.dtype), len(value.shape), flags, value.dtype.itemsize]
        self.inputs.bind(getattr(value, "dtype", None))
        self.exit.table += row
        for word in words:
            fn.store(word, self.words, WORD * self.used)
            self.used += room_for(fn.value(word).dtype) // WORD


def scalar_words(fn: Fn, value: Scalar) -> tuple[int, list[Any]]:
    kind = SCALAR_KINDS.get(PYTHON_TYPES.get(value.dtype, object), structs.NUMPY_SCALAR)
    return kind, [_flag(value.weak), fn.value(value.value, value.dtype)]


def array_flags(value: Array) -> int:
    """A whole array of our own making that is not in C's order is in Fortran's."""
    order = capi.F_CONTIGUOUS if value.order else capi.C_CONTIGUOUS
    return order | capi.WRITEABLE * value.writeable


def array_words(value: Array) -> list[Any]:
    return [value.record, value.data, _flag(value.whole), *value.shape, *value.strides]


def _flag(flag: Any) -> Any:
    return flag.cast(I64) if isinstance(flag, Val) else int(flag)
