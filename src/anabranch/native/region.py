"""The region compiler: from one position and a sample frame, as far as native code can go.

A label is a basic block, so a region holds whole loops. It ends wherever Python is needed.
"""

import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from anabranch.gil import breathe
from anabranch.native import boxing, draws, guests, structs
from anabranch.native.exits import Exit, ExitWriter
from anabranch.native.feedback import Feedback
from anabranch.native.inputs import Extents, Inputs
from anabranch.native.ir import I64, WORD, Fn, Module, Val
from anabranch.native.joins import Arrival, Version, outline
from anabranch.native.memory import GO_ON, YIELD
from anabranch.native.notes import Note
from anabranch.native.rules import apply_rule, objects, scalars
from anabranch.native.rules.dtypes import Ambiguous
from anabranch.native.segment import Checkpoint, Segment, Slots
from anabranch.native.structs import Context
from anabranch.native.survey import Survey
from anabranch.native.values import (
    Boxed,
    Const,
    Decline,
    Entry,
    Group,
    Value,
    constant,
    describe,
    integer,
    settled,
)
from anabranch.ops import OPS, Op
from anabranch.program.flow import cleared_by
from anabranch.program.tasks import Free, Identity, Kernel, LabelGoto, LabelSet, LabelSwitch

_MOST_TASKS = 4000
_MOST_VERSIONS = 4
#: In nanoseconds of the time that Python would have taken.
_FIRST_TICK, _TICK = 200_000, 800_000
_WORTH_RELEASING = 1 << 20


class Probe(Protocol):
    """Watches native code, for a trace."""

    def segment(
        self, code: Segment, positions: Sequence[int], target: int | None, array_work: bool
    ) -> None:
        """Write IR for when these tasks have run and, if the last was a jump, gone to `target`."""


@dataclass
class Lessons:
    """What earlier passes over a region found out."""

    #: Leaves that change round a loop: (header, slot, leaf).
    varying: set[tuple[int, str, int]] = field(default_factory=set)
    #: Slots that are read, and so have to be counted from the start.
    loaded: dict[str, None] = field(default_factory=dict)
    volatile: set[str] = field(default_factory=set)
    #: Keep Python numbers and NumPy scalars apart, since some promotion depends on which it is.
    exact: bool = False

    def size(self) -> int:
        return len(self.varying) + len(self.loaded) + len(self.volatile) + self.exact


@dataclass(frozen=True)
class Request:
    survey: Survey
    entry: int
    frame: Sequence[Any]
    extents: Extents
    feedback: Feedback
    #: Compile the task at `entry` and no more.
    single: bool = False
    probe: Probe | None = None


def rehearse(request: Request) -> "Region":
    """Walk the region until its types settle. It has no kernels yet: see `Region.for_real`."""
    lessons = Lessons()
    while True:
        known = lessons.size()
        region = Region(request, lessons, dry=True)
        try:
            region.walk()
        except Ambiguous:
            lessons = Lessons(exact=True)
            continue
        if lessons.size() == known:
            return region


class Region:
    def __init__(self, request: Request, lessons: Lessons, dry: bool) -> None:
        self.request, self.lessons = request, lessons
        self.survey, self.stream = request.survey, request.survey.stream
        self.flow, self.function = self.stream.flow, self.stream.function
        self.module = Module()
        self.fn = Fn(self.module, 3, I64)
        fixed = {self.function.slots[slot] for slot in self.function.constants}
        self.inputs = Inputs(self.fn, request.extents, fixed, lessons.volatile)
        self.code = Segment(self.fn, self.inputs, dry)
        self.code.commit, self.code.bail, self.code.exit = self._commit, self._bail, self._exit
        self.exits: list[Exit] = []
        self.notes: dict[int, Note] = {}
        self.has_loop = False
        self.has_guests = False
        self.rounds = False
        #: Nanoseconds that Python would take to run each task once.
        self.gain = 0
        self.words = 0
        self._next_tick = self.fn.var(_FIRST_TICK)
        self._entries: dict[str, Entry] = {}
        self._freed = frozenset[str]()
        self._families: dict[int, list[Version]] = {}
        self._waiting: dict[tuple[int, int], list[Arrival]] = {}
        self._versions: list[Version] = []
        self._stubs: list[tuple[str, Checkpoint]] = []
        self._done: list[int] = []
        self._room = _MOST_TASKS
        around = self.flow.loops_around(request.entry)
        self._is_mid_trip = bool(around) and around[-1] != request.entry

    @property
    def holds_gil(self) -> bool:
        """Whether the code may use Python objects as it goes."""
        users = ("ab_hold", "ab_prepare", "ab_lock", "ab_list_length", "ab_list_get", "ab_list_put")
        return any(name in self.module.declarations for name in users)

    def for_real(self) -> "Region":
        region = Region(self.request, self.lessons, dry=False)
        region.walk()
        region._finish()
        return region

    def walk(self) -> None:
        try:
            self._walk()
        finally:
            self.inputs.forget_samples()

    def _walk(self) -> None:
        fn, entry = self.fn, self.request.entry
        live = sorted({*self.flow.live_at(entry), *self.flow.trip_counters(entry)})
        slots: Slots = {slot: self._entry(slot) for slot in live}
        for slot in self.lessons.loaded:
            self.inputs.load(self._entry(slot))
        self._first_block = fn.new_block()
        self._waiting[entry, 0] = [Arrival(self._first_block, slots, frozenset(), {})]
        while self._waiting:
            key = min(self._waiting)
            self._join(key[0] if key[1] == 0 else ~key[1], self._waiting.pop(key))
        for slot, entry_value in self._entries.items():
            if entry_value.path in self.inputs.loaded:
                self.lessons.loaded.setdefault(slot)

    def _entry(self, slot: str) -> Entry:
        if slot not in self._entries:
            number = self.function.slots[slot]
            self._entries[slot] = self.inputs.entry(
                f"s[{number}]", self.request.frame[number], number
            )
        return self._entries[slot]

    def _raw(self, slot: str) -> Value:
        if slot not in self.function.constants:
            return self.code.slots.get(slot) or self._entry(slot)
        value = self.function.constants[slot]
        return self._entry(slot) if type(value) is np.ndarray else constant(value)

    def _read(self, slot: str) -> Value:
        value = self._raw(slot)
        if isinstance(value, Boxed):
            value = self.code.slots[slot] = boxing.unbox(self.code, value)
        return self._loaded(value)

    def _join(self, position: int, arrivals: list[Arrival]) -> None:
        """Write the block at a label, once for each mix of types among the jumps to it."""
        changing = self.survey.changed_in_loop(position)
        for slot in arrivals[0].slots:
            values = [arrival.slots[slot] for arrival in arrivals]
            if slot in changing or any(value is not values[0] for value in values):
                for arrival in arrivals:
                    arrival.slots[slot] = self._loaded(arrival.slots[slot])
        groups: dict[Hashable, list[Arrival]] = {}
        for arrival in arrivals:
            families = tuple(map(id, arrival.families.values()))
            groups.setdefault((self._outline(arrival), families), []).append(arrival)
        for group in groups.values():
            self._families = dict(group[0].families)
            version = Version(self.fn.new_block(), self._outline(group[0]))
            self._versions.append(version)
            if position in self.flow.loops:
                self._families.setdefault(position, []).append(version)
            version.open(
                self.fn,
                group,
                lambda slot, leaf, changes: (
                    (changes and slot in changing) or (position, slot, leaf) in self.lessons.varying
                ),
            )
            self.fn.block = version.block
            self.code.restart(dict(version.slots))
            self._freed = frozenset[str]().union(*(arrival.freed for arrival in group))
            self._block(position)

    def _loaded(self, value: Value) -> Value:
        """An entry value in the form that it will have on later trips."""
        value = self.inputs.load(value)
        if isinstance(value, Entry) and value.slot in self.survey.iterator_numbers:
            return self.inputs.iterator(value)
        return value

    def _outline(self, arrival: Arrival) -> Hashable:
        exact = self.lessons.exact
        return frozenset((slot, outline(value, exact)) for slot, value in arrival.slots.items())

    def _block(self, position: int) -> None:
        code, tasks = self.code, self.stream.tasks
        code.position, code.unrecorded, self._done = position, 0, []
        code.checkpoint = Checkpoint(position, dict(code.slots), self._freed)
        start = position
        while True:
            breathe()
            task = tasks[position] if position < len(tasks) else None
            code.position, code.ending, code.acted = position, (), False
            self._room -= 1
            if self._room < 0 or (self.request.single and position != self.request.entry):
                return self._leave("leave")
            if isinstance(task, LabelGoto):
                return self._jump(self.flow.labels[task.label], position)
            if isinstance(task, LabelSet) and position != start:
                return self._jump(position, None)
            try:
                if isinstance(task, LabelSwitch):
                    return self._switch(task)
                if not isinstance(task, Kernel | Identity | Free | LabelSet):
                    return self._leave("leave")
                position = self._task(task, position)
            except Decline as reason:
                self.notes[position] = Note(False, str(reason))
                return self._leave("decline")

    def _task(self, task: Kernel | Identity | Free | LabelSet, position: int) -> int:
        """Write a task and the Frees that follow it. Gives the next position."""
        code, tasks, after = self.code, self.stream.tasks, position + 1
        while after < len(tasks) and isinstance(tasks[after], Free):
            after += 1
        cleared = [slot for each in tasks[position:after] for slot in cleared_by(each)]
        code.ending = (*task.writes, *cleared)
        results: Sequence[Value] = ()
        if isinstance(task, Kernel):
            results = self._kernel(task, position)
        elif isinstance(task, Identity):
            results = [
                self._cross(task, *pair) for pair in zip(task.sources, task.targets, strict=True)
            ]
        elif isinstance(task, LabelSet) and task.counts:
            results = [integer(scalars.index_of(code, self._read(task.counts)) + 1)]
        elif isinstance(task, LabelSet) and task.catches:
            results = [self._raw(task.catches)]
        code.slots.update(zip(task.writes, results, strict=True))
        for slot in cleared:
            self._drop(slot)
        self._done += range(position, after)
        if code.acted:
            code.position, code.ending = after, ()
            code.flush()
            self._commit()
            if code.worked_long:
                self._poll(beyond=YIELD)
        return after

    def _cross(self, task: Identity, source: str, target: str) -> Value:
        if target not in task.casts:
            return self._raw(source)
        return scalars.cast_at_edge(self.code, self._read(source), np.dtype(task.casts[target]))

    def _kernel(self, task: Kernel, position: int) -> Sequence[Value]:
        code, op = self.code, self.function.code.op(task.op)
        hint = self.request.feedback.expected(position)
        if op.rule is None and hint is None and op.kernel is not operator.call:
            raise Decline("no generated kernel")
        operands = [self._read(slot) for slot in task.inputs]
        if op.name[0] == "@" and operands and guests.kind_of(operands[0]) not in (None, np.ndarray):
            # The user's own objects have attributes such as `size` too.
            op, operands = OPS["getattr"], [*operands, Const(op.name[1:])]
        try:
            result, cost = self._generated(op, task, operands)
            note = None
        except Decline as reason:
            if hint is None or code.acted or not guests.is_tame(code, op, operands):
                raise
            if len(task.outputs) > 1 and op.rule != "advance":
                raise
            result, sooner = guests.call_in_place(code, op, operands, task.keywords, hint)
            self._next_tick.value = code.fn.maximum(self._next_tick.value - sooner, -1 << 50)
            cost, note, self.has_guests = -15 * (1 + len(operands)), Note(False, str(reason)), True
        if op.rule == "advance":
            assert isinstance(result, Group)
            code.slots[task.inputs[0]], result = result.items[0], Group(tuple, result.items[1:])
        results = objects.unpack(code, result, len(task.outputs))
        code.spend(cost)
        self.gain += cost
        self.rounds |= op.rounds and not note
        self.notes[position] = note or Note(True, describe(results[0]) if results else "")
        return results

    def _generated(self, op: Op, task: Kernel, operands: list[Value]) -> tuple[Value, int]:
        if op.kernel is operator.call and operands and not task.keywords:
            return draws.draw(self.code, operands[0], operands[1:]), 300
        if op.rule == "list" and not self.survey.is_read_at_once(self.code.position):
            raise Decline("a list that Python may keep")
        return apply_rule(self.code, op, operands, task.keywords)

    def _drop(self, slot: str) -> None:
        value = self.code.slots.get(slot)
        if isinstance(value, Entry):
            if type(value.sample) is np.ndarray and value.sample.nbytes >= _WORTH_RELEASING:
                self.inputs.load(value)
            elif self._is_last_holder(slot, value):
                return
        self.code.slots.pop(slot, None)
        if slot not in self._freed and (slot in self._entries or value is None):
            self._freed |= {slot}

    def _is_last_holder(self, slot: str, value: Entry) -> bool:
        """Whether a dead variable may be all that keeps an object, such as a file, from closing."""
        if slot not in self.survey.variables or value.slot in (None, self.function.slots[slot]):
            return False
        is_data = isinstance(value.sample, int | float | np.generic | np.ndarray)
        is_data |= type(value.sample) in guests.CONTAINERS
        return not (is_data or value.slot in self.survey.lasting_numbers)

    def _commit(self, target: int | None = None) -> None:
        code = self.code
        code.slots = {slot: settled(value) for slot, value in code.slots.items()}
        code.settle_references()
        if code.unrecorded != 0:
            code.saved.value += code.unrecorded
        if self.request.probe and not code.dry and (self._done or target is not None):
            self.request.probe.segment(code, self._done, target, code.has_worked)
        code.unrecorded, code.has_worked, self._done = 0, False, []
        code.checkpoint = Checkpoint(code.position, dict(code.slots), self._freed)

    def _exit(self, why: str) -> str:
        self.exits.append(Exit(self.code.checkpoint.position, why))
        self._stubs.append((self.fn.new_block(), self.code.checkpoint))
        return self._stubs[-1][0]

    def _bail(self) -> str:
        checkpoint = self.code.checkpoint
        checkpoint.bail = checkpoint.bail or self._exit("bail")
        return checkpoint.bail

    def _leave(self, why: str) -> None:
        self.code.ending = ()
        self.code.flush()
        self._commit()
        self.fn.jump(self._exit(why))

    def _poll(self, beyond: int) -> None:
        """Leave at this checkpoint if `tick` gives a reason that is more pressing than `beyond`."""
        fn, saved = self.fn, self.code.saved.value
        self.code.worked_long = False
        with fn.when(saved > self._next_tick.value, rarely=True):
            self._next_tick.value = saved + _TICK
            onward = fn.new_block()
            fn.branch(
                fn.call("ab_tick", I64, self.code.context) > beyond, self._exit("poll"), onward
            )
            fn.block = onward

    def _switch(self, task: LabelSwitch) -> None:
        code, fn, position = self.code, self.fn, self.code.position
        targets = self.flow.successors(position)
        code.flush()
        if task.truth:
            index = scalars.truth_of(code, self._read(task.index))
            index = index.cast(I64) if isinstance(index, Val) else int(index)
        else:
            index = scalars.index_of(code, self._read(task.index), booleans=True)
        if task.default is None and not (task.truth and len(targets) == 2):
            code.check((index >= 0) & (index < len(targets)), "an index with no label")
        if not isinstance(index, Val):
            return self._jump(targets[index if 0 <= index < len(task.labels) else -1], position)
        blocks = [fn.new_block() for _ in targets]
        cases = " ".join(f"i64 {n}, label %{block}" for n, block in enumerate(blocks[:-1]))
        fn.line(f"switch {index}, label %{blocks[-1]} [{cases}]")
        freed, done = self._freed, self._done
        for block, target in zip(blocks, targets, strict=True):
            with code.branch(block):
                self._freed, self._done = freed, list(done)
                self._jump(target, position)

    def _jump(self, target: int, origin: int | None) -> None:
        code, fn = self.code, self.fn
        code.flush()
        live = {*self.flow.live_at(target), *self.flow.trip_counters(target)}
        for slot in [slot for slot in code.slots if slot not in live]:
            self._drop(slot)
        for slot in [slot for slot, value in code.slots.items() if isinstance(value, Boxed)]:
            self._read(slot)
        backward = origin is not None and target <= origin
        self._done += () if origin is None else (origin,)
        code.spend(30 if backward else 0)
        code.position = target
        self._commit(None if origin is None else target)
        loops = self.flow.loops
        families = {h: family for h, family in self._families.items() if h <= target <= loops[h]}
        arrival = Arrival(fn.block, dict(code.slots), self._freed, families)
        if target in loops and target not in families and (backward or self._is_mid_trip):
            # That loop has a region of its own, and writing it again would be slow to compile.
            return fn.jump(self._exit("leave"))
        if any(slot not in live for slot in code.slots):
            # A dead variable keeps an object alive, which only Python's slots can do.
            return fn.jump(self._exit("leave"))
        for slot in live - code.slots.keys():
            arrival.slots[slot] = self._entry(slot)
        if not backward:
            return self._waiting.setdefault((target, 0), []).append(arrival)
        self._poll(beyond=GO_ON)
        arrival.block = fn.block
        for slot in self.survey.changed_in_loop(target) & arrival.slots.keys():
            arrival.slots[slot] = self._loaded(arrival.slots[slot])
        family = families.get(target, [])
        for version in family:
            if version.outline == self._outline(arrival):
                self.has_loop = True
                wrong = version.admit(fn, arrival)
                return self.lessons.varying.update((target, *leaf) for leaf in wrong)
        if len(family) >= _MOST_VERSIONS:
            return fn.jump(self._exit("leave"))
        # After the rest of the loop, and before what follows it.
        return self._waiting.setdefault((loops[target] + 1, ~target), []).append(arrival)

    def _finish(self) -> None:
        fn = self.fn
        fn.blocks["entry"].append(f"br label %{self._first_block}")
        for version in self._versions:
            version.close(fn)
        stubs = zip(self.exits, self._stubs, strict=True)
        for number, (exit, (block, checkpoint)) in enumerate(stubs, structs.LOSING + 1):
            breathe()
            fn.block, fn.known = block, {}
            words = fn.parameters[1] + WORD * self.inputs.words
            writer = ExitWriter(fn, self.inputs, exit, words)
            writer.write(checkpoint.slots, self.function.slots)
            exit.cleared = sorted(checkpoint.freed - checkpoint.slots.keys())
            self.words = max(self.words, writer.used)
            fn.store(words, fn.parameters[2])
            Context(fn, self.code.context).saved = self.code.saved.value
            fn.line(f"ret i64 {number}")
        self.module.define(fn, "region")
