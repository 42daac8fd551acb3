"""What tasks do to slots and to the arrays in them, and whether two of them can collide."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from anabranch.ops import UNBOUND, Effect, Op
from anabranch.ops.selection import Selector
from anabranch.program import tasks
from anabranch.program.verifier.subject import Place, Subject, clears

#: For each stream, how many of its tasks are known to be over.
Clock = dict[int, int]
#: A piece of memory: what a group of slots held when the section began, or one task's result.
Region = str | int

_IMMUTABLE = (int, float, complex, str, bytes, range, slice, np.generic, np.dtype, type)
_HOLDS_ALL_OPERANDS = (None, "tuple", "list")


def written_in_place(task: tasks.Operation, op: Op) -> Sequence[str]:
    if isinstance(op.kernel, Selector):
        return [slot for at, slot in enumerate(task.inputs) if at in op.kernel.kernels.writes]
    if op.effect_of_call(len(task.inputs), task.keywords) is not Effect.WRITES:
        return ()
    if op.effect is Effect.WRITES:
        return task.inputs[:1]
    if "out" in task.keywords:
        return (task.named["out"],)
    if isinstance(op.kernel, np.ufunc):
        return task.positional[op.kernel.nin :]
    return task.inputs


def shared_data(task: tasks.Task, subject: Subject) -> list[tuple[str, Sequence[str]]]:
    """Each slot that a task sets, with the slots whose data it may then share."""
    if isinstance(task, tasks.Identity):
        return [(t, (s,)) for s, t in zip(task.sources, task.targets, strict=True)]
    viewed: Sequence[str] = ()
    if isinstance(task, tasks.Operation):
        op = subject.code.op(task.op)
        viewed = written_in_place(task, op)
        if op.effect is Effect.VIEW and op.rule not in ("describe", "global", "slice"):
            viewed = task.inputs if op.rule in _HOLDS_ALL_OPERANDS else task.inputs[:1]
        elif op.rule in ("iter", "advance"):
            viewed = task.inputs
    return [(slot, viewed) for slot in task.writes]


class Aliases:
    """Groups the slots that may share data anywhere in a function, or were `seen` to in a run."""

    def __init__(self, subject: Subject, seen: Iterable[tuple[str, str]] = ()) -> None:
        self._subject = subject
        self._seen = seen

    def regions(self, slot: str) -> frozenset[Region]:
        return frozenset(() if self._holds_no_data(slot) else (_root(self._parents, slot),))

    def _holds_no_data(self, slot: str) -> bool:
        constants = self._subject.function.constants
        if slot not in constants:
            return False
        items = constants[slot] if type(constants[slot]) is tuple else (constants[slot],)
        return all(
            isinstance(item, _IMMUTABLE) or item is None or item is ... or item is UNBOUND
            for item in items
        )

    @cached_property
    def _parents(self) -> dict[str, str]:
        parents: dict[str, str] = {}
        for slot, other in self._seen:
            parents[_root(parents, slot)] = _root(parents, other)
        for stream in self._subject.function.streams:
            for task in stream.tasks:
                for slot, sources in shared_data(task, self._subject):
                    self._subject.spend(len(sources))
                    for source in sources:
                        if not self._holds_no_data(source):
                            parents[_root(parents, slot)] = _root(parents, source)
        return parents


def _root(parents: dict[str, str], slot: str) -> str:
    while (parent := parents.get(slot, slot)) != slot:
        parents[slot] = parents.get(parent, parent)
        slot = parents[slot]
    return slot


#: For each stream, its latest access: the tick, the task and the slot that it went through.
_Accesses = dict[int, tuple[int, Place, str]]


class Memory:
    """The reads and writes of one section. It raises at the first that is not ordered."""

    def __init__(self, subject: Subject, aliases: Aliases) -> None:
        self._subject = subject
        self._aliases = aliases
        self._held: dict[str, frozenset[Region]] = {}
        self._results = 0
        #: The slots that it uses as they were when it began, by the region of each.
        self.inherited: dict[str, Region] = {}
        self.written: set[Region] = set()
        # A key is a slot's name, or a region in a tuple.
        self._reads: dict[object, _Accesses] = defaultdict(dict)
        self._writes: dict[object, _Accesses] = defaultdict(dict)

    def access(self, place: Place, clock: Clock) -> None:
        task = self._subject.task(place)
        for slot in task.reads:
            self._touch(slot, slot, place, clock, writing=False)
            if slot not in self._held:
                self.inherited.update((slot, region) for region in self._aliases.regions(slot))
        for slot in (*task.writes, *clears(task)):
            self._touch(slot, slot, place, clock, writing=True)
        if isinstance(task, tasks.Operation):
            for slot in written_in_place(task, self._subject.code.op(task.op)):
                for region in self._regions((slot,)):
                    self.written.add(region)
                    self._touch((region,), slot, place, clock, writing=True)
        if not isinstance(task, tasks.Identity):
            for slot in task.reads:
                for region in self._regions((slot,)):
                    self._touch((region,), slot, place, clock, writing=False)
        shared = [(slot, self._regions(of)) for slot, of in shared_data(task, self._subject)]
        for slot, regions in shared:
            self._results += 1
            self._held[slot] = regions or frozenset({self._results})

    def _regions(self, slots: Iterable[str]) -> frozenset[Region]:
        held = [self._held.get(slot) or self._aliases.regions(slot) for slot in slots]
        self._subject.spend(sum(map(len, held)))
        return frozenset[Region]().union(*held)

    def _touch(self, key: object, slot: str, place: Place, clock: Clock, writing: bool) -> None:
        earlier = [(self._writes[key], True)]
        if writing:
            earlier.append((self._reads.pop(key, {}), False))
        for accesses, wrote in earlier:
            for stream, (tick, other, other_slot) in accesses.items():
                if tick > clock.get(stream, 0):
                    mine, theirs = (place, slot, writing), (other, other_slot, wrote)
                    first, writer = (mine, theirs) if wrote else (theirs, mine)
                    raise self._race(first, writer, in_place=key != slot)
        access = clock.get(place[0], 0), place, slot
        if writing:
            self._writes[key] = {place[0]: access}
        else:
            self._reads[key][place[0]] = access

    def _race(
        self, first: tuple[Place, str, bool], writer: tuple[Place, str, bool], in_place: bool
    ) -> Exception:
        subject, (place, slot, writes), (other, other_slot, _) = self._subject, first, writer
        frees = other_slot in clears(subject.task(other))
        action = "writing it in place" if in_place else "clearing it" if frees else "writing it"
        through = f" through slot {other_slot!r}" if other_slot != slot else ""
        fix = (
            "Record an event after one write and wait for it before the other"
            if writes
            else "Record an event after the read and wait for it before the slot is cleared"
            if frees
            else "Record an event after the write and wait for it before the read"
        )
        return subject.error(
            f"race: {subject.name(place)} {'writes' if writes else 'reads'} slot {slot!r} "
            f"while {subject.name(other)} may be {action}{through}",
            fix,
        )
