"""Writes straight runs of tasks: their slots, their checkpoints and their exits."""

import operator
from collections.abc import Sequence

import numpy as np

from anabranch.native.feedback import Hint, hint_of
from anabranch.native.llvm.ir import Fn, Module
from anabranch.native.llvm.numbers import I64
from anabranch.native.notes import Note
from anabranch.native.regions import boxing, draws, guests
from anabranch.native.regions.exits import Exit
from anabranch.native.regions.inputs import Inputs
from anabranch.native.regions.request import Lessons, Request
from anabranch.native.regions.segment import Checkpoint, Segment
from anabranch.native.regions.values import (
    NONE,
    PYTHON_TYPES,
    Boxed,
    Const,
    Decline,
    Entry,
    Group,
    Items,
    Scalar,
    Value,
    constant,
    describe,
    integer,
    settled,
)
from anabranch.native.rules import apply_rule, objects, scalars
from anabranch.native.rules.dtypes import Ambiguous
from anabranch.native.support.memory import YIELD
from anabranch.ops import OPS, Op
from anabranch.program.flow import cleared_by
from anabranch.program.tasks import Free, Identity, Kernel, LabelSet

#: In nanoseconds of the time that Python would have taken.
_FIRST_TICK, _TICK = 200_000, 800_000
#: How much sooner a call in place brings the next tick: it may take any time at all.
_BRIEF_CALL, _ANY_CALL = 40_000, 1 << 40
_BOXING_COST = 15
_WORTH_RELEASING = 1 << 20


class Straight:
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
        self.has_guests = False
        self.rounds = False
        #: Nanoseconds that Python would take to run each task once.
        self.gain = 0
        self._next_tick = self.fn.var(_FIRST_TICK)
        self._entries: dict[str, Entry] = {}
        self._freed = frozenset[str]()
        self._stubs: list[tuple[str, Checkpoint]] = []
        self._done: list[int] = []

    @property
    def holds_gil(self) -> bool:
        """Whether the code may use Python objects as it goes."""
        users = ("ab_hold", "ab_prepare", "ab_lock", "ab_list_put")
        return any(name in self.module.declarations for name in users)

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

    def _loaded(self, value: Value) -> Value:
        """An entry value in the form that it will have on later trips."""
        value = self.inputs.load(value)
        if isinstance(value, Entry) and value.slot in self.survey.iterator_numbers:
            return self.inputs.iterator(value)
        return value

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
        if code.acted or (code.worked_long and code.doubts is None):
            code.position, code.ending = after, ()
            code.flush()
            self._commit()
            if isinstance(task, Kernel) and not task.outputs and not self.notes[position].native:
                # A result that nothing takes may have a finaliser, which is due now.
                code.fn.call("ab_prepare", None, code.context)
            if code.worked_long:
                self._poll(beyond=YIELD)
        return after

    def _cross(self, task: Identity, source: str, target: str) -> Value:
        if target not in task.casts:
            return self._raw(source)
        return scalars.cast_at_edge(self.code, self._read(source), np.dtype(task.casts[target]))

    def _kernel(self, task: Kernel, position: int) -> Sequence[Value]:
        code, op = self.code, self.function.code.op(task.op)
        hint = code.hint = self.request.feedback.expected(position)
        is_attribute = op.name[0] == "@"
        if not (op.rule or hint or is_attribute or op.kernel is operator.call):
            raise Decline("no generated kernel")
        operands = [self._read(slot) for slot in task.inputs]
        if is_attribute and operands and guests.kind_of(operands[0]) not in (None, np.ndarray):
            # The user's own objects have attributes such as `size` too.
            op, operands = OPS["getattr"], [*operands, Const(op.name[1:])]
        try:
            (result, cost), note = self._generated(op, task, operands), None
        except Decline as reason:
            unpacks = len(task.outputs) > 1 and op.rule != "advance"
            if hint is None or unpacks or code.acted or not guests.is_tame(code, op, operands):
                raise
            result, cost = self._in_place(op, task, operands, hint)
            note = Note(False, str(reason))
        if op.rule == "advance":
            assert isinstance(result, Group)
            code.slots[task.inputs[0]], result = result.items[0], Group(tuple, result.items[1:])
        results = objects.unpack(code, result, len(task.outputs))
        code.spend(cost)
        self.gain += cost
        self.rounds |= op.rounds and not note
        self.notes[position] = note or Note(True, describe(results[0]) if results else "")
        return results

    def _suggest(self, position: int, result: Value) -> None:
        """Elsewhere this operand may be known only at run time, and the task be called in place."""
        if isinstance(result, Scalar) and isinstance(result.weak, bool):
            kind = PYTHON_TYPES[result.dtype] if result.weak else result.dtype.type
            self.request.feedback.suggest(position, Hint(frozenset([kind])))
        elif isinstance(result, Entry) or result is NONE:
            self.request.feedback.suggest(position, hint_of(getattr(result, "sample", None)))

    def _generated(self, op: Op, task: Kernel, operands: list[Value]) -> tuple[Value, int]:
        if op.kernel is operator.call and operands and not task.keywords:
            return draws.draw(self.code, operands[0], operands[1:]), 300
        if op.rule in ("list", "split") and not self.survey.is_read_at_once(self.code.position):
            raise Decline("a list that Python may keep")
        try:
            result, cost = apply_rule(self.code, op, operands, task.keywords)
        except Ambiguous:
            if not self.lessons.exact:
                raise
            raise Decline("a number that may be Python's or NumPy's") from None
        if any(isinstance(each, Entry | Items) for each in operands):
            self._suggest(self.code.position, result)
        return result, cost

    def _in_place(
        self, op: Op, task: Kernel, operands: list[Value], hint: Hint
    ) -> tuple[Value, int]:
        result = guests.call_in_place(self.code, op, operands, task.keywords, hint)
        sooner = _BRIEF_CALL if guests.is_brief(op, operands) else _ANY_CALL
        self._next_tick.value = self.fn.maximum(self._next_tick.value - sooner, -_ANY_CALL)
        self.has_guests = True
        return result, -_BOXING_COST * (1 + len(operands))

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
        code.unrecorded, code.has_worked, code.acted, self._done = 0, False, False, []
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
