"""Turns a stream's labels and jumps into Python control flow, one *step* at a time.

A step is `step(slots, cursor) -> position`. It starts at one position and runs until it meets a
loop that it is not inside, a gate to native code, or a task for the cursor, whose position it
returns inverted. A step that starts at a loop's header holds the whole loop, slots in locals.
"""

import operator
from collections import Counter
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from types import BuiltinFunctionType, TracebackType
from typing import Any

import numpy as np

from anabranch.program.bound import BoundStream
from anabranch.program.tasks import Kernel, LabelGoto, LabelSet, LabelSwitch, Task
from anabranch.runtime.statements import DISTRIBUTORS, MARK, Statements

Step = Callable[[list[Any], Any], int]

#: CPython compiles with the GIL held and limits nesting, so steps are kept small and shallow.
_MOST_TASKS = 600
_DEEPEST_INDENT = 40
_DEEPEST_LOOP = 12


@dataclass
class _Loop:
    header: int
    last: int
    exits: Counter[int] = field(default_factory=Counter)


def pick(index: Any, size: int, has_default: bool) -> int:
    number = int(index) if type(index).__name__ == "bool" else operator.index(index)
    if not (has_default or 0 <= number < size):
        raise IndexError(f"switch index {number} is out of range for {size} branches")
    return number


def failed_position(traceback: TracebackType) -> int | None:
    """The position of the task that raised, if this is the frame of a step."""
    positions = traceback.tb_frame.f_globals.get("__positions__")
    return None if positions is None else int(positions[traceback.tb_lineno])


class StepWriter:
    """Python has no goto. A jump becomes nesting, `continue` or `break` where it can, and
    otherwise sets `go`, which guards the blocks that it has to pass."""

    def __init__(self, out: Statements, entry: int, gates: Container[int]) -> None:
        self.out = out
        self.stream: BoundStream = out.stream
        self.flow = out.stream.flow
        self.entry = entry
        #: The position whose gate, if it has one, has already sent the cursor here.
        self._past_gate: int | None = entry
        self.gates = gates
        self.furthest = entry
        self.repeats = False
        self._loops: list[_Loop] = []
        self._tested: set[int] = set()
        self._room = _MOST_TASKS

    def write(self) -> None:
        self.out.indent = 2
        if self.out.in_locals:
            # Looking for an array to free costs as much as a task in a loop that makes none.
            self.out.keeps_variables = not self._may_make_arrays(
                self.entry, self.flow.loops[self.entry]
            )
            exits = self._loop(self.entry)
            self._tested.update(exits)
            self.out.line("return go")
        else:
            self._drain(self._block(self.entry))

    def _may_make_arrays(self, start: int, stop: int) -> bool:
        op = self.stream.function.code.op
        tasks = self.stream.tasks[start:stop]
        ops = (op(task.op) for task in tasks if isinstance(task, Kernel))
        return any(each.heavy or each.name.startswith(("np.", ".copy")) for each in ops)

    def _block(self, position: int) -> Counter[int]:
        """Write on from a position. Gives the jumps that drop out of the end, by target."""
        out, tasks = self.out, self.stream.tasks
        while True:
            task = tasks[position] if position < len(tasks) else None
            self._room -= 1
            if isinstance(task, LabelSwitch):
                return self._switch(position, task)
            if isinstance(task, LabelGoto):
                out.settle()
                return self._jump(self.flow.labels[task.label], position)
            if position in out.shortcuts and position != self._past_gate:
                out.test_for_gate(position)
            out.slow = False
            if task is not None and type(task) in DISTRIBUTORS:
                out.distribute(position, task)
            elif (jumps := self._for_cursor(position, task)) is not None:
                return jumps
            position += 1
            if position < len(tasks) and isinstance(tasks[position], LabelSet):
                out.settle()
                return self._jump(position, position - 1)
            if self._stops_at(position):
                return self._leave(position)
            if out.slow and out.settled:
                out.line(f"if not run.tank: {out.leave(position)}")

    def _for_cursor(self, position: int, task: Task | None) -> Counter[int] | None:
        """Write a task that is no statement. None means that the next one follows."""
        return self._leave(~position)

    def _may_enter_loop(self) -> bool:
        return 0 < len(self._loops) < _DEEPEST_LOOP

    def _stops_at(self, position: int) -> bool:
        self.furthest = max(self.furthest, position)
        return position in self.gates or self._room <= 0

    def _leave(self, code: int) -> Counter[int]:
        self.out.settle()
        self.out.line(self.out.leave(code))
        return Counter()

    def _jump(self, target: int, origin: int, edges: int = 1) -> Counter[int]:
        loop = self._loops[-1] if self._loops else None
        enclosing = any(outer.header == target for outer in self._loops)
        enters_loop = target in self.flow.loops and not enclosing
        if (
            self._stops_at(target)
            or (target <= origin and not enclosing)
            or (enters_loop and not self._may_enter_loop())
        ):
            return self._leave(target)
        if loop and target == loop.header:
            self.repeats = True
            self.out.line("continue")
            return Counter()
        self.out.line(f"go = {target}")
        if loop and not loop.header < target <= loop.last:
            loop.exits[target] += edges
            self.out.line("break")
            return Counter()
        return Counter({target: edges})

    def _switch(self, position: int, task: LabelSwitch) -> Counter[int]:
        out = self.out
        index = out.switch_index(position, task)
        frees = out.take_frees()
        targets = self.flow.successors(position)
        if task.truth and len(task.labels) == 2:
            arms = [(f"if {index}:", targets[1]), ("else:", targets[0])]
        else:
            index = f"bool({index})" if task.truth else index
            out.line(f"i = pick({index}, {len(task.labels)}, {task.default is not None})", position)
            if len(targets) > _DEEPEST_INDENT or len(targets) < 2:
                out.write_frees(frees)
                table = out.bind(dict(enumerate(targets[: len(task.labels)])))
                out.line(out.leave(f"{table}.get(i, {targets[-1] if targets else 0})"))
                return Counter()
            arms = [(f"{'el' * bool(n)}if i == {n}:", t) for n, t in enumerate(targets[:-1])]
            arms.append(("else:", targets[-1]))
        dropped: Counter[int] = Counter()
        for head, target in arms:
            out.line(head, position)
            out.indent += 1
            out.line("pass")
            out.write_frees(frees)
            dropped += self._drain(self._jump(target, position), only_complete=True)
            out.indent -= 1
        return dropped

    def _drain(self, jumps: Counter[int], only_complete: bool = False) -> Counter[int]:
        """Write the jumps' targets in order, or only those that nothing else jumps to."""
        out = self.out
        while ready := [
            target
            for target, edges in jumps.items()
            if not only_complete
            or (edges == self.flow.forward_edges[target] and out.indent < _DEEPEST_INDENT)
        ]:
            target = min(ready)
            guarded = len(jumps) > 1
            if guarded:
                self._tested.update(jumps)
                out.line(f"if go == {target}:")
                out.indent += 1
                out.line("pass")
            del jumps[target]
            jumps += self._inner_loop(target) if target in self.flow.loops else self._block(target)
            out.indent -= guarded
        return jumps

    def _loop(self, header: int) -> Counter[int]:
        out = self.out
        self._loops.append(_Loop(header, self.flow.loops[header]))
        out.line("for _ in fuel:", header)
        out.indent += 1
        self._drain(self._block(header))
        out.indent -= 1
        out.line(f"else: {out.leave(header)}")
        return self._loops.pop().exits

    def _inner_loop(self, header: int) -> Counter[int]:
        exits = self._loop(header)
        dropped: Counter[int] = Counter()
        for target, edges in exits.items():
            if len(exits) > 1:
                self._tested.update(exits)
                self.out.line(f"if go == {target}:")
                self.out.indent += 1
            dropped += self._jump(target, header, edges)
            self.out.indent -= len(exits) > 1
        return dropped

    def _body(self) -> list[str]:
        lines = [
            (indent, text)
            for indent, text in self.out.lines
            if not text.startswith("go = ") or int(text[5:]) in self._tested
        ]
        return [
            " " * indent + text
            for (indent, text), (following, _) in zip(lines, [*lines[1:], (0, "")], strict=True)
            if text != "pass" or following < indent
        ]

    def function(self) -> Step:
        out, body = self.out, self._body()
        if out.in_locals:
            taken = [f" v{n} = s[{n}]" for n in sorted(out.read | out.written)]
            emptied = [f" s[{n}] = None" for n in sorted(out.written)]
            returned = [f"  s[{n}] = v{n}" for n in sorted(out.written)] or ["  pass"]
            body = [" fuel = run.fuel", *taken, *emptied, " try:", *body, " finally:", *returned]
        return self._define("s, run", body)

    def _define(self, parameters: str, body: list[str]) -> Callable[..., Any]:
        lines, positions = [f"def step({parameters}):"], [self.entry] * 2
        for line in "\n".join(body).split("\n"):
            before, *marked = line.split(MARK)
            positions.append(int(marked[0]) if marked else positions[-1])
            lines.append(before + "".join(marked[1:]))
        namespace = self.out.namespace
        namespace.update(__positions__=positions, pick=pick, COMPILED=_COMPILED)
        exec(compile("\n".join(lines), f"<{self.stream.function.name!r}>", "exec"), namespace)
        step: Callable[..., Any] = namespace.pop("step")
        return step


_COMPILED = frozenset({BuiltinFunctionType, np.ufunc, type(np.sum)})
