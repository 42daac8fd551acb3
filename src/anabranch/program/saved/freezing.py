"""Cuts a function's ties to this process: what it reads of modules and objects becomes constant."""

import dataclasses
import inspect
from collections import Counter
from collections.abc import Iterable, Sequence
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from anabranch.gil import breathe
from anabranch.ops import OPS, op_for
from anabranch.program import tasks
from anabranch.program.code import Function
from anabranch.program.saved.policy import is_ufunc_at


class Fact(NamedTuple):
    """What a slot always holds: a "constant", an "errstate", the method to "enter" or "leave" one,
    or a constant function that is to be called while "handling" an error."""

    kind: str
    value: Any = None


def freeze(function: Function, fixed: Sequence[Any], names: dict[int, str]) -> Function:
    """`fixed` are the values of the first parameters. `names` learns what values were read as."""
    return _Freezer(function, fixed, names).function()


def _attribute(owner: Any, name: str) -> Any:
    if not isinstance(owner, ModuleType):
        found = inspect.getattr_static(owner, name)
        if isinstance(found, property) or type(getattr(type(found), "__get__", 0)) is FunctionType:
            # It would run the user's code, which may answer differently each time.
            raise AttributeError(name)
    return getattr(owner, name)


def _read(op: str, operands: list[Any]) -> Any:
    """The result of an op that only looks something up; an error if it is any other."""
    if op in ("global", "global_or_builtin", "read_cell"):
        return OPS[op].kernel(*operands)
    if op == "getattr":
        return _attribute(*operands)
    if op.startswith("@") and not isinstance(operands[0], np.ndarray | np.generic):
        return _attribute(operands[0], op[1:])
    if op == "getitem" and type(operands[0]) in (tuple, dict) and type(operands[1]) in (int, str):
        return operands[0][operands[1]]
    raise LookupError(op)


class _Freezer:
    def __init__(self, function: Function, fixed: Sequence[Any], names: dict[int, str]) -> None:
        self.original = function
        self.names = names
        self.tasks = [task for stream in function.streams for task in stream.tasks]
        self.writers = Counter(slot for task in self.tasks for slot in task.writes)
        self.parameters = function.parameters[len(fixed) :]
        self.taken = {*self.writers, *function.parameters, *function.constants}
        self.constants = dict(function.constants)
        self.prologue: list[tasks.AnyTask] = []
        for slot, value in zip(function.parameters, fixed, strict=False):
            if self.writers[slot]:
                self.prologue.append(tasks.Identity((self._constant(value),), (slot,)))
            else:
                self.constants[slot] = value
        self.writers.update(function.parameters)
        self.facts = {slot: Fact("constant", value) for slot, value in self.constants.items()}
        #: What each task is known to give, by its index in `tasks`.
        self.results: dict[int, list[Fact | None]] = {}

    def function(self) -> Function:
        while self._learn():
            pass
        indices = iter(range(len(self.tasks)))
        streams = [
            replace(
                stream, tasks=[new for _ in stream.tasks for new in self._rewrite(next(indices))]
            )
            for stream in self.original.streams
        ]
        streams[0] = replace(streams[0], tasks=[*self.prologue, *streams[0].tasks])
        used = {slot for stream in streams for task in stream.tasks for slot in task.reads}
        constants = {slot: value for slot, value in self.constants.items() if slot in used}
        return dataclasses.replace(
            self.original, parameters=self.parameters, streams=streams, constants=constants
        )

    def _learn(self) -> bool:
        """A slot gets a fact once all of its writers agree. Says whether any did."""
        known, votes = len(self.facts), Counter[tuple[str, str, int]]()
        for index, task in enumerate(self.tasks):
            breathe()
            if not (index in self.results and all(self.results[index])):
                self.results[index] = self._results_of(task)
            for slot, fact in zip(task.writes, self.results[index], strict=False):
                if fact and slot not in self.facts:
                    votes[slot, fact.kind, id(fact.value)] += 1
                    if votes[slot, fact.kind, id(fact.value)] == self.writers[slot]:
                        self.facts[slot] = fact
                        if fact.kind == "constant":
                            self.constants[slot] = fact.value
        return len(self.facts) > known

    def _results_of(self, task: tasks.Task) -> list[Fact | None]:
        facts = [self.facts.get(slot) for slot in task.reads]
        kinds = [fact and fact.kind for fact in facts]
        if isinstance(task, tasks.Identity):
            pairs = zip(task.targets, facts, strict=True)
            return [None if target in task.casts else fact for target, fact in pairs]
        if not (isinstance(task, tasks.Kernel) and facts):
            return [None]
        if task.op == "call" and self.constants.get(task.inputs[0]) is np.errstate:
            return [Fact("errstate")]
        if task.op == "called_from":
            return facts[:1]
        if task.op == "context_methods" and kinds[0] == "errstate":
            return [Fact("enter"), Fact("leave")]
        if task.op == "needs_loop" and kinds[0] in ("enter", "leave"):
            return [Fact("constant", False)]
        if task.op == "while_handling" and (callee := facts[1]):
            return [Fact("handling", callee.value) if callee.kind == "constant" else callee]
        if set(kinds) == {"constant"} and len(task.outputs) < 2 and not task.keywords:
            operands = [self.constants[slot] for slot in task.inputs]
            try:
                value = _read(task.op, operands)
            except (LookupError, AttributeError, NameError, ValueError, TypeError):
                return [None]
            for name in operands[1:]:
                if isinstance(name, str) and name != "cell_contents":
                    self.names.setdefault(id(value), name)
            return [Fact("constant", value)]
        return [None]

    def _constant(self, value: Any) -> str:
        number = len(self.taken)
        while (slot := f"#{number}") in self.taken:
            number += 1
        self.taken.add(slot)
        self.constants[slot] = value
        return slot

    def _variables(self, slots: Iterable[str]) -> tuple[str, ...]:
        return tuple(slot for slot in slots if slot not in self.constants)

    def _rewrite(self, index: int) -> list[tasks.AnyTask]:
        task, results = self.tasks[index], self.results[index]
        if isinstance(task, tasks.Free):
            freed = replace(
                task, slots=self._variables(task.slots), arrays=self._variables(task.arrays)
            )
            return [freed] if freed.slots or freed.arrays else []
        if isinstance(task, tasks.Identity):
            return self._assign(task, task.sources, task.moves, task.casts)
        if not isinstance(task, tasks.Operation):
            return [task]
        if (fact := results[0]) and fact.kind == "constant":
            return self._assign(task, [self._constant(fact.value)])
        if fact and task.op == "context_methods":
            # Each method's slot holds the manager itself.
            return self._assign(task, [task.inputs[0]] * 2)
        if fact and task.op == "while_handling":
            return self._assign(task, [task.inputs[fact.kind != "handling"]])
        if task.op == "exception_info":
            # Only `np.errstate` can be the manager, and it does not look.
            return self._assign(task, [self._constant(None)] * 3)
        if is_ufunc_at(task.op):
            inputs = (*task.inputs, self._constant(OPS[task.op.removesuffix(".at")].kernel))
            return [replace(task, op="checked_at", inputs=inputs, keywords=("ufunc",))]
        if task.op in ("call", "call_dynamic") and task.inputs:
            return [self._call(task)]
        return [task]

    def _assign(
        self,
        task: tasks.Task,
        sources: Sequence[str],
        moves: Sequence[str] = (),
        casts: dict[str, str] | None = None,
    ) -> list[tasks.AnyTask]:
        pairs = zip(task.writes, sources, strict=False)
        kept = {target: source for target, source in pairs if target not in self.constants}
        moved, common = self._variables(moves), {"source": task.source, "on_error": task.on_error}
        identity = tasks.Identity((*kept.values(),), (*kept,), moved, casts or {})
        return [replace(identity, **common)] if kept else []

    def _call(self, task: tasks.Kernel | tasks.Host) -> tasks.AnyTask:
        callee, *operands = task.inputs
        kind, value = self.facts.get(callee, ("", None))
        if kind in ("enter", "leave"):
            kernel = tasks.Kernel(f"{kind}_errstate", (callee,), task.outputs)
            return replace(kernel, source=task.source, on_error=task.on_error)
        if kind == "handling":
            awaited = self._constant(isinstance(task, tasks.Host) and task.awaits)
            inputs = (self._constant(value), callee, awaited, *operands)
            return replace(task, op="call_while_handling", inputs=inputs)
        op = op_for(value) if isinstance(task, tasks.Kernel) else None
        if op and OPS.get(op.name) is op and op.syntax is None:
            return replace(task, op=op.name, inputs=operands)
        return task
