"""Distributes tasks to Python statements: the NumPy processor.

The text holds only numbers, our own templates and plain ASCII identifiers for keywords and
attributes. All else that comes from the program is handed to the generated code as an object.
"""

import keyword
from collections import Counter
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from anabranch.native.feedback import Feedback
from anabranch.ops import UNBOUND, Effect, Op
from anabranch.ops.checks import cast
from anabranch.ops.language import ITERABLES
from anabranch.program.bound import BoundStream
from anabranch.program.tasks import Free, Identity, Kernel, LabelSet, LabelSwitch, Task

_DEEPEST_EXPRESSION = 24
#: Opens a line whose errors belong to the task at the position that follows.
MARK = "\0"


class Pending(NamedTuple):
    slot: str
    text: str
    depth: int
    slow: bool


def foldable_slots(stream: BoundStream, native: bool) -> frozenset[str]:
    """Temporaries that are written once and read once, and so need never be stored."""
    reads = Counter(slot for task in stream.tasks for slot in task.reads)
    writes = Counter(slot for task in stream.tasks for slot in task.writes)
    kept = {slot for task in stream.tasks if isinstance(task, Free) for slot in task.arrays}
    dying = {slot for at, dead in stream.flow.last_uses() for slot in dead}
    kept |= stream.flow.shared
    for task in stream.tasks if native else ():
        # NumPy multiplies into a large temporary, turning the product round if that is on the
        # right. For complex numbers this changes bits that native code has to match.
        if isinstance(task, Kernel) and task.op == "mul" and task.inputs:
            by_a_real = type(stream.function.constants.get(task.inputs[0])) in (int, float)
            kept.update(() if by_a_real else task.inputs[1:])
    return frozenset(s for s in dying if reads[s] == writes[s] == 1 and s not in kept)


class Statements:
    """Writes straight-line tasks, folding temporaries back into nested expressions."""

    def __init__(self, stream: BoundStream, foldable: frozenset[str], in_locals: bool) -> None:
        self.stream = stream
        self.foldable = foldable
        self.in_locals = in_locals
        self.lines: list[tuple[int, str]] = []
        self.indent = 0
        self.namespace: dict[str, Any] = {"ndarray": np.ndarray, "cast": cast, "UNBOUND": UNBOUND}
        self.read: set[int] = set()
        self.written: set[int] = set()
        #: The last statement may have taken long, so a cancel should be noticed after it.
        self.slow = False
        #: Leave variables set until they are next assigned, as Python does.
        self.keeps_variables = False
        self.shortcuts: dict[int, tuple[str, type, type | None]] = {}
        self.feedback: Feedback | None = None
        #: The statement that hands a position back to the cursor.
        self.leaving = "return {}"
        self._pending: list[Pending] = []
        self._folded: set[str] = set()
        self._frees: dict[str, bool] = {}
        self._objects: dict[int, str] = {}

    def line(self, text: str, position: int | None = None) -> None:
        mark = "" if position is None else f"{MARK}{position}{MARK}"
        self.lines.append((self.indent, mark + text))

    def leave(self, code: int | str) -> str:
        return self.leaving.format(code)

    def bind(self, thing: object) -> str:
        name = self._objects.setdefault(id(thing), f"k{len(self._objects)}")
        self.namespace[name] = thing
        return name

    def load(self, slot: str) -> str:
        function = self.stream.function
        if slot in function.constants:
            return self.bind(function.constants[slot])
        self.read.add(function.slots[slot])
        return self._place(function.slots[slot])

    def store(self, slot: str) -> str:
        self._frees.pop(slot, None)
        self.written.add(self.stream.function.slots[slot])
        return self._place(self.stream.function.slots[slot])

    def _place(self, number: int) -> str:
        return f"v{number}" if self.in_locals else f"s[{number}]"

    @property
    def settled(self) -> bool:
        return not self._pending

    def operands(self, slots: Sequence[str]) -> list[Pending]:
        """Expressions for slots that are about to be evaluated in this order."""
        waiting = {entry.slot for entry in self._pending}
        wanted = [slot for slot in slots if slot in waiting]
        split = len(self._pending) - len(wanted)
        if [entry.slot for entry in self._pending[split:]] != wanted:
            self.store_pending()
            split = 0
        taken = {entry.slot: entry for entry in self._pending[split:]}
        del self._pending[split:]
        self._folded.update(taken)
        return [taken.get(slot) or Pending(slot, self.load(slot), 0, False) for slot in slots]

    def consume(self, slots: Sequence[str]) -> list[str]:
        """Operands for a statement, with everything earlier already run."""
        taken = self.operands(slots)
        self.store_pending()
        self.slow |= any(entry.slow for entry in taken)
        return [entry.text for entry in taken]

    def store_pending(self) -> None:
        for entry in self._pending:
            self.line(f"{self.store(entry.slot)} = {entry.text}")
        self._pending.clear()

    def take_frees(self) -> dict[str, bool]:
        frees, self._frees = self._frees, {}
        return frees

    def write_frees(self, frees: dict[str, bool]) -> None:
        for slot, only_arrays in frees.items():
            test = f"if type({self.load(slot)}) is ndarray: " if only_arrays else ""
            self.line(f"{test}{self.store(slot)} = None")

    def settle(self) -> None:
        self.store_pending()
        self.write_frees(self.take_frees())

    def test_for_gate(self, position: int) -> None:
        """Go to the task's gate, unless an operand is of a type that native code never takes."""
        slot, kind, items = self.shortcuts[position]
        self.settle()
        operand = self.load(slot)
        test = f"type({operand}) is not {self.bind(kind)}"
        test += f" or {operand}.dtype.type is not {self.bind(items)}" if items else ""
        self.line(f"if {test}: {self.leave(position)}")

    def distribute(self, position: int, task: Task) -> None:
        DISTRIBUTORS[type(task)](self, position, task)
        if self.feedback and position in self.feedback.watched:
            self._observe(position, task, self.feedback)
        if not self._pending:
            self.settle()

    def _observe(self, position: int, task: Task, feedback: Feedback) -> None:
        observe = f"{self.bind(feedback)}.observe({position}, "
        if self._pending and self._pending[-1].slot in task.writes:
            # Within the expression, so that NumPy can still reuse the temporary.
            self._pending[-1] = self._pending[-1]._replace(
                text=f"{observe}{self._pending[-1].text})"
            )
            return
        is_advance = isinstance(task, Kernel) and task.op == "advance" and len(task.outputs) == 2
        test = f"if {self.load(task.writes[0])}: " if is_advance else ""
        result = self.load(task.writes[-1]) if task.writes else "None"
        self.line(f"{test}{observe}{result})", position)

    def free(self, position: int, task: Free) -> None:
        # Deferred, since an expression that is still pending may read these slots.
        self._frees.update((slot, False) for slot in task.slots if slot not in self._folded)
        if not self.keeps_variables:
            self._frees.update((slot, True) for slot in task.arrays)

    def label(self, position: int, task: LabelSet) -> None:
        if task.counts:
            self.load(task.counts)
            self.line(f"{self.store(task.counts)} += 1", position)

    def switch_index(self, position: int, task: LabelSwitch) -> str:
        return self.consume([task.index])[0]

    def identity(self, position: int, task: Identity) -> None:
        sources = [
            f"cast({text}, {self.bind(np.dtype(task.casts[slot]))})" if slot in task.casts else text
            for text, slot in zip(self.consume(task.sources), task.targets, strict=True)
        ]
        self.free(position, Free(task.moves))
        if sources:
            self.line(
                f"{', '.join(map(self.store, task.targets))} = {', '.join(sources)}", position
            )

    def kernel(self, position: int, task: Kernel) -> None:
        op = self.stream.function.code.op(task.op)
        shape = (op.rule or op.name, len(task.inputs), len(task.outputs))
        if not task.keywords and shape in _STATEMENT_FORMS:
            _STATEMENT_FORMS[shape](self, position, task, op)
            return
        # `item in container` evaluates its operands the other way round.
        order = -1 if task.op == "contains" and len(task.inputs) == 2 else 1
        taken = self.operands(task.inputs[::order])[::order]
        call = self._call(op, task, [entry.text for entry in taken])
        text = f"(\n{MARK}{position}{MARK}{call})"
        depth = 1 + max((entry.depth for entry in taken), default=0)
        # An attribute is opaque only because it might be a property.
        is_call = op.effect is Effect.OPAQUE and op.rule != "getattr"
        slow = op.heavy or is_call or any(entry.slow for entry in taken)
        folds = len(task.outputs) == 1 and task.outputs[0] in self.foldable
        if folds and depth < _DEEPEST_EXPRESSION:
            self._pending.append(Pending(task.outputs[0], text, depth, slow))
            return
        self.store_pending()
        targets = ", ".join(map(self.store, task.outputs))
        self.line(f"{targets} = {text}" if targets else text, position)
        self.slow |= slow

    def _call(self, op: Op, task: Kernel, operands: list[str]) -> str:
        split = len(operands) - len(task.keywords)
        named = [
            f"{name}={text}" if _is_plain_name(name) else f"**{{{self.bind(name)}: {text}}}"
            for name, text in zip(task.keywords, operands[split:], strict=True)
        ]
        syntax = op.syntax if op.rule != "in_place" and op.name != "imatmul" else None
        if op.in_turns:
            return f"{self.bind(op.in_turns(op.kernel))}({', '.join([*operands[:split], *named])})"
        if op.name == "call_dynamic" and split:
            # Only what is written in Python can have a loop that a cancel must reach.
            callee = f"(f if type(f := {operands[0]}) in COMPILED else run.cancellable(f))"
            return f"{callee}({', '.join([*operands[1:split], *named])})"
        name = self._constant_name(task, 1)
        if op.name == "getattr" and name and len(operands) == 2:
            return f"{operands[0]}.{name}"
        if op.name == "global" and not named and all(map(str.isidentifier, operands)):
            return "({0}[{1}] if {1} in {0} else {2}({0}, {1}))".format(
                *operands, self.bind(op.kernel)
            )
        if syntax and "{rest}" in syntax and split:
            return syntax.format(operands[0], rest=", ".join([*operands[1:split], *named]))
        if syntax and not named and "{rest}" not in syntax:
            if "{items}" in syntax:
                return syntax.format(items="".join(f"{text}, " for text in operands) or " ")
            if syntax.count("{") == split:
                return syntax.format(*operands)
        return f"{self.bind(op.kernel)}({', '.join([*operands[:split], *named])})"

    def _constant_name(self, task: Kernel, operand: int) -> str | None:
        slot = task.inputs[operand] if operand < len(task.inputs) - len(task.keywords) else ""
        name = self.stream.function.constants.get(slot)
        return name if type(name) is str and _is_plain_name(name) else None

    def _set_attribute(self, position: int, task: Kernel, op: Op) -> None:
        value, owner, name = self.consume((task.inputs[2], *task.inputs[:2]))
        if owner.startswith("("):
            self.line(f"t, o = {value}, {owner}")
            value, owner = "t", "o"
        plain = self._constant_name(task, 1)
        text = f"{owner}.{plain} = {value}" if plain else f"setattr({owner}, {name}, {value})"
        self.line(text + "; t = o = None" * (owner == "o"), position)

    def _set_item(self, position: int, task: Kernel, op: Op) -> None:
        container, key, value = task.inputs
        value, container, key = self.consume((value, container, key))
        self.line(f"{container}[\n{MARK}{position}{MARK}{key}] = {value}", position)

    def _in_place(self, position: int, task: Kernel, op: Op) -> None:
        left, right = self.consume(task.inputs)
        target = self.store(task.outputs[0])
        if target == left:
            self.line(f"{target} {op.syntax} {right}", position)
        elif task.outputs[0] in self.foldable and not task.on_error and target not in right:
            self.line(f"{target} = {left}")
            self.line(f"{target} {op.syntax} {right}", position)
        else:
            self.line(f"t = {left}")
            self.line(f"t {op.syntax} {right}; {target} = t; t = None", position)

    def _read_cell(self, position: int, task: Kernel, op: Op) -> None:
        self.store_pending()
        operands, target = self.consume(task.inputs), self.store(task.outputs[0])
        self.line(f"try: {target} = {operands[0]}.cell_contents", position)
        self.line(f"except ValueError: {target} = {self.bind(op.kernel)}({', '.join(operands)})")

    def _shadows(self, position: int, task: Kernel, op: Op) -> None:
        self.store_pending()
        (owner, name, function), method = self.consume(task.inputs), self.bind(MethodType)
        plain = self._constant_name(task, 1)
        self.line(f"t = {owner}.{plain}" if plain else f"t = getattr({owner}, {name})", position)
        test = (
            f"type(t) is not {method} or t.__self__ is not {owner} or t.__func__ is not {function}"
        )
        self.line(f"{self.store(task.outputs[0])} = {test}; t = None")

    def _iterate(self, position: int, task: Kernel, op: Op) -> None:
        (iterable,), usual = self.consume(task.inputs), self.bind(ITERABLES)
        self.line(f"t = {iterable}")
        iterator = f"iter(t) if type(t) in {usual} else {self.bind(op.kernel)}(t)"
        self.line(f"{self.store(task.outputs[0])} = {iterator}; t = None", position)

    def _advance(self, position: int, task: Kernel, op: Op) -> None:
        (iterator,) = self.consume(task.inputs)
        more, item = map(self.store, task.outputs)
        self.line(f"for {item} in {iterator}: {more} = True; break", position)
        self.line(f"else: {more} = False")


def _is_plain_name(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not (keyword.iskeyword(name) or "__" in name)


_STATEMENT_FORMS: dict[tuple[str | None, int, int], Callable[..., None]] = {
    ("setitem", 3, 0): Statements._set_item,
    ("setattr", 3, 0): Statements._set_attribute,
    ("in_place", 2, 1): Statements._in_place,
    ("cell", 3, 1): Statements._read_cell,
    ("shadows", 3, 1): Statements._shadows,
    ("iter", 1, 1): Statements._iterate,
    ("advance", 1, 2): Statements._advance,
}

DISTRIBUTORS: dict[type[Task], Callable[[Statements, int, Any], None]] = {
    Kernel: Statements.kernel,
    Identity: Statements.identity,
    Free: Statements.free,
    LabelSet: Statements.label,
}
