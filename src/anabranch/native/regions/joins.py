"""Where paths meet. A block is written once for each mix of types that reaches its label."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from anabranch.native.llvm.ir import Fn
from anabranch.native.llvm.numbers import BOOL, I64, DType, Val, type_name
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

#: One run-time part of a value: what it holds, its type, and whether a loop is bound to change it.
Leaf = tuple[Any, DType, bool]


def outline(value: Value, exact: bool) -> Hashable:
    """What two values must share for one block to serve both."""
    match value:
        case Scalar():
            return value.dtype, value.weak if exact else None
        case Array():
            unit = value.contiguous or value.strides[-1] == value.dtype.itemsize
            layout = value.contiguous, unit, value.order, value.writeable
            return value.dtype, len(value.shape), layout
        case Group():
            return value.kind, *(outline(item, exact) for item in value.items)
        case Cursor():
            return Cursor, outline(value.source, exact)
        case Boxed():
            return value.hint, value.checked
        case Items():
            return value.entry.path
        case Entry():
            return value.path
    assert isinstance(value, Const)
    return id(value.value)


def shared_views(slots: Slots) -> dict[str, str]:
    """For each slot that holds the very same view as an earlier one, that slot."""
    first: dict[Value, str] = {}
    for slot, value in sorted(slots.items()):
        if isinstance(value, Array) and value.whole is not True:
            first.setdefault(value, slot)
    return {slot: first[value] for slot, value in slots.items() if first.get(value, slot) != slot}


def rebuild(value: Value, new: Callable[[Leaf], Any]) -> Value:
    """The value with `new(leaf)` for each of its leaves, in a fixed order."""
    match value:
        case Scalar():
            number = new((value.value, value.dtype, True))
            has_twin = value.dtype in PYTHON_TYPES
            return Scalar(value.dtype, number, has_twin and new((value.weak, BOOL, False)))
        case Array():
            strides = value.explicit_strides
            return replace(
                value,
                record=new((value.record, I64, True)),
                data=new((value.data, I64, True)),
                whole=new((value.whole, BOOL, False)),
                shape=tuple(new((extent, I64, False)) for extent in value.shape),
                explicit_strides=strides and tuple(new((each, I64, False)) for each in strides),
            )
        case Boxed():
            return replace(value, record=new((value.record, I64, True)))
        case Group():
            return Group(value.kind, tuple(rebuild(item, new) for item in value.items))
        case Cursor():
            source = rebuild(value.source, lambda leaf: new((leaf[0], leaf[1], False)))
            return Cursor(source, new((value.index, I64, True)))
    return value


def leaves(value: Value) -> list[Leaf]:
    found: list[Leaf] = []
    rebuild(value, lambda leaf: found.append(leaf) or leaf[0])  # type: ignore[func-returns-value]
    return found


def choose(
    fn: Fn, condition: Val, arms: list[dict[str, Any]], load: Callable[[Value], Value], exact: bool
) -> Slots | None:
    """The second arm's slots if the condition holds, else the first's; if only numbers differ."""
    if len(arms) != 2:
        return None
    chosen: Slots = {}
    for slot, value in arms[0].items():
        if value is not arms[1][slot]:
            no, yes = load(value), load(arms[1][slot])
            if not (isinstance(no, Scalar) and isinstance(yes, Scalar)) or outline(
                no, exact
            ) != outline(yes, exact):
                return None
            number = fn.select(condition, *(fn.value(each.value, no.dtype) for each in (yes, no)))
            weak = no.weak if no.weak is yes.weak else fn.select(condition, yes.weak, no.weak)
            chosen[slot] = Scalar(no.dtype, number, weak)
        elif value is not None:
            chosen[slot] = value
    return chosen


def _identical(x: Any, y: Any) -> bool:
    return x is y or (not isinstance(x, Val) and repr(x) == repr(y))


@dataclass
class Arrival:
    """A jump whose block has not yet been told where it goes."""

    block: str
    slots: Slots
    freed: frozenset[str]
    #: For each enclosing loop's header, the versions that a jump back may reuse.
    families: dict[int, list["Version"]]


@dataclass(eq=False)
class Version:
    block: str
    outline: Hashable
    slots: Slots = field(default_factory=dict)
    #: For each leaf that varies: its variable, and the value that each arrival gives it.
    phis: dict[tuple[str, int], tuple[Val, list[str]]] = field(default_factory=dict)

    def open(
        self, fn: Fn, arrivals: list[Arrival], may_vary: Callable[[str, int, bool], bool]
    ) -> None:
        twins = shared_views(arrivals[0].slots)
        for slot, value in arrivals[0].slots.items():
            if slot in twins:
                continue
            others = [leaves(arrival.slots[slot]) for arrival in arrivals[1:]]
            numbers: Iterator[int] = iter(range(1 << 20))

            def new(
                leaf: Leaf, slot: str = slot, others: Any = others, numbers: Any = numbers
            ) -> Any:
                number, (item, dtype, changes) = next(numbers), leaf
                agreed = all(_identical(item, other[number][0]) for other in others)
                if agreed and not may_vary(slot, number, changes):
                    return item
                self.phis[slot, number] = fn.fresh(dtype), []
                return self.phis[slot, number][0]

            self.slots[slot] = rebuild(value, new)
        self.slots.update((slot, self.slots[first]) for slot, first in twins.items())
        for arrival in arrivals:
            self.admit(fn, arrival)

    def admit(self, fn: Fn, arrival: Arrival) -> list[tuple[str, int]]:
        """Jump here. Gives the leaves that were wrongly assumed not to vary."""
        wrong, twins = [], shared_views(arrival.slots)
        for slot, value in arrival.slots.items():
            if slot in twins:
                continue
            pairs = zip(leaves(value), leaves(self.slots[slot]), strict=True)
            for number, ((item, dtype, _), (assumed, _, _)) in enumerate(pairs):
                if (slot, number) in self.phis:
                    incoming = f"[{fn.value(item, dtype).text}, %{arrival.block}]"
                    self.phis[slot, number][1].append(incoming)
                elif not _identical(item, assumed):
                    wrong.append((slot, number))
        fn.blocks[arrival.block].append(f"br label %{self.block}")
        return wrong

    def close(self, fn: Fn) -> None:
        fn.blocks[self.block][:0] = [
            f"{variable.text} = phi {type_name(variable.dtype)} {', '.join(incoming)}"
            for variable, incoming in self.phis.values()
        ]
