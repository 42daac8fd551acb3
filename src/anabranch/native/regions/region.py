"""The region compiler: from one position and a sample frame, as far as native code can go.

A label is a basic block, so a region holds whole loops. It ends wherever Python is needed.
"""

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Hashable
from typing import Self

from anabranch.gil import breathe
from anabranch.native.llvm.numbers import I64, WORD, Val
from anabranch.native.notes import Note
from anabranch.native.regions.exits import ExitWriter
from anabranch.native.regions.joins import Arrival, Version, choose, outline, shared_views
from anabranch.native.regions.request import Lessons, Request
from anabranch.native.regions.segment import Checkpoint, Slots
from anabranch.native.regions.straight import Straight
from anabranch.native.regions.values import (
    Boxed,
    Decline,
    Scalar,
    Value,
)
from anabranch.native.rules import scalars
from anabranch.native.rules.dtypes import Ambiguous
from anabranch.native.support import structs
from anabranch.native.support.memory import GO_ON
from anabranch.native.support.structs import Context
from anabranch.program.tasks import Free, Identity, Kernel, LabelGoto, LabelSet, LabelSwitch, Task

_MOST_TASKS = 4000
_MOST_VERSIONS = 4
_MOST_OPTIMISED_LINES = 4000


class Region(Straight):
    def __init__(self, request: Request, lessons: Lessons, dry: bool) -> None:
        super().__init__(request, lessons, dry)
        self.has_loop = False
        #: The most words that an exit spills.
        self.words = 0
        self._families: dict[int, list[Version]] = {}
        self._waiting: dict[tuple[int, int], list[Arrival]] = {}
        self._versions: list[Version] = []
        #: The tasks written so far, each as often as it was.
        self.size = 0
        around = self.flow.loops_around(request.entry)
        self._is_mid_trip = bool(around) and around[-1] != request.entry

    @classmethod
    def rehearse(cls, request: Request) -> Self:
        """Walk the region until its types settle. It has no kernels yet: see `for_real`."""
        lessons = Lessons()
        while True:
            known = lessons.size()
            region = cls(request, lessons, dry=True)
            try:
                region.walk()
            except Ambiguous:
                lessons = Lessons(exact=True)
                continue
            # With no jump back and nothing written, all that a pass learns is what it reads.
            if lessons.size() == known or not (region.has_loop or lessons.volatile):
                return region

    def for_real(self) -> Self:
        region = type(self)(self.request, self.lessons, dry=False)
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
        self._write_waiting()
        for slot, entry_value in self._entries.items():
            if entry_value.path in self.inputs.loaded:
                self.lessons.loaded.setdefault(slot)

    def _write_waiting(self) -> None:
        while self._waiting:
            key = min(self._waiting)
            self._join(key[0] if key[1] == 0 else ~key[1], self._waiting.pop(key))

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

    def _outline(self, arrival: Arrival) -> Hashable:
        exact = self.lessons.exact
        types = frozenset((slot, outline(value, exact)) for slot, value in arrival.slots.items())
        return types, frozenset(shared_views(arrival.slots).items())

    def _block(self, position: int) -> None:
        code, tasks = self.code, self.stream.tasks
        code.position, code.unrecorded, self._done = position, 0, []
        code.checkpoint = Checkpoint(position, dict(code.slots), self._freed)
        start = position
        while True:
            breathe()
            task = tasks[position] if position < len(tasks) else None
            code.position, code.ending, code.acted = position, (), False
            self.size += 1
            if self._is_full() or (self.request.single and position != self.request.entry):
                return self._leave("leave")
            if position in self.survey.cuts and position != self.request.entry:
                return self._leave("leave")
            if isinstance(task, LabelGoto):
                return self._jump(self.flow.labels[task.label], position)
            if isinstance(task, LabelSet) and position != start:
                return self._jump(position, None)
            try:
                if isinstance(task, LabelSwitch):
                    return self._switch(task)
                if not isinstance(task, Kernel | Identity | Free | LabelSet):
                    return self._other_task(task)
                position = self._task(task, position)
            except Decline as reason:
                self.notes[position] = Note(False, str(reason))
                return self._leave("decline")

    def _is_full(self) -> bool:
        return self.size > _MOST_TASKS

    def _other_task(self, task: Task | None) -> None:
        self._leave("leave")

    def _is_elsewhere(self, backward: bool) -> bool:
        """A loop that this region did not enter from the top has a region of its own."""
        return backward or self._is_mid_trip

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
        if task.truth and not self.request.probe and self._select(index.ne(0), position):
            return None
        blocks = [fn.new_block() for _ in targets]
        fn.switch(index, blocks)
        freed, done = self._freed, self._done
        for block, target in zip(blocks, targets, strict=True):
            with code.branch(block):
                self._freed, self._done = freed, list(done)
                self._jump(target, position)

    def _select(self, condition: Val, position: int) -> bool:
        """Run both arms and pick the results, which beats a branch that cannot be predicted."""
        code, fn, freed = self.code, self.fn, self._freed
        arms, join = self.survey.short_arms(position) or ((), 0)
        kernels = [
            task for arm in arms for at in arm if isinstance(task := self.stream.tasks[at], Kernel)
        ]
        read = {slot for task in kernels for slot in task.reads} & code.slots.keys()
        if not kernels or not all(isinstance(self._read(slot), Scalar) for slot in sorted(read)):
            return False
        live = {*self.flow.live_at(join), *self.flow.trip_counters(join)}
        outcomes, passed = [], []
        for arm in arms:
            with code.branch(fn.block), contextlib.suppress(Decline):
                code.doubts = []
                at = arm.start
                while at < arm.stop and all(isinstance(v, Scalar) for v in self._operands(at)):
                    at = self._task(self.stream.tasks[at], at)  # type: ignore[arg-type]
                if at == arm.stop:
                    outcomes.append({slot: code.slots.get(slot) for slot in live})
                    passed.append(functools.reduce(operator.and_, code.doubts, True))
        merged = choose(fn, condition, outcomes, self.inputs.load, self.lessons.exact)
        if merged is None:
            self._freed = freed
            return False
        code.check((passed[0] | condition) & (passed[1] | ~condition))
        code.slots.update(merged)
        code.spend(40)
        self._jump(join, position)
        return True

    def _operands(self, position: int) -> list[Value]:
        return [self.inputs.load(self._raw(slot)) for slot in self.stream.tasks[position].reads]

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
        if target in loops and target not in families and self._is_elsewhere(backward):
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
        if self._reuse(family, arrival, target):
            self.has_loop = True
            return None
        if len(family) >= _MOST_VERSIONS:
            return fn.jump(self._exit("leave"))
        # After the rest of the loop, and before what follows it.
        return self._waiting.setdefault((loops[target] + 1, ~target), []).append(arrival)

    def _reuse(self, family: list[Version], arrival: Arrival, position: int) -> bool:
        """Jump to a block that is already written, if one has these types."""
        for version in family:
            if version.outline == self._outline(arrival):
                wrong = version.admit(self.fn, arrival)
                self.lessons.varying.update((position, *leaf) for leaf in wrong)
                return True
        return False

    def _before_return(self, number: Val, words: Val) -> None:
        """The last thing that an exit does, with its words spilt."""

    def _write_exits(self, checkpoint: Checkpoint, indices: list[int]) -> None:
        fn, first = self.fn, self.exits[indices[0]]
        fn.block, fn.known = fn.new_block(), {}
        stubs = {self._stubs[index][0]: structs.LOSING + 1 + index for index in indices}
        for block in stubs:
            fn.blocks[block].append(f"br label %{fn.block}")
        number = fn.effect(f"phi i64 {', '.join(f'[{n}, %{b}]' for b, n in stubs.items())}", I64)
        words = fn.parameters[1] + WORD * self.inputs.words
        writer = ExitWriter(fn, self.inputs, first, words)
        writer.write(checkpoint.slots, self.function.slots)
        first.cleared = sorted(checkpoint.freed - checkpoint.slots.keys())
        for index in indices:
            self.exits[index] = dataclasses.replace(first, why=self.exits[index].why)
        self.words = max(self.words, writer.used)
        self._before_return(number, words)
        fn.store(words, fn.parameters[2])
        Context(fn, self.code.context).saved = self.code.saved.value
        fn.line(f"ret {number}")

    def _finish(self) -> None:
        fn = self.fn
        fn.blocks["entry"].append(f"br label %{self._first_block}")
        for version in self._versions:
            version.close(fn)
        # Exits from one checkpoint share the code that spills it.
        shared: dict[Checkpoint, list[int]] = {}
        for index, (_, checkpoint) in enumerate(self._stubs):
            shared.setdefault(checkpoint, []).append(index)
        for checkpoint, indices in shared.items():
            breathe()
            self._write_exits(checkpoint, indices)
        lines = sum(map(len, fn.blocks.values()))
        if self.code.has_long_work and not self.has_loop and lines > _MOST_OPTIMISED_LINES:
            # Its time goes into its kernels, and optimising what joins them would take seconds.
            fn.attributes += " noinline optnone"
        self.module.define(fn, "region")
