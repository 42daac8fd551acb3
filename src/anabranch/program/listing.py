"""A program as text: its streams, where each kernel runs and why, and a summary by source line."""

import reprlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CellType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from anabranch.ops import OPS, UNBOUND, Effect, Op
from anabranch.ops.selection import PROCESSORS, describe_choice
from anabranch.program import tasks
from anabranch.program.code import Code, Function
from anabranch.source import Source

#: What specialising found, by (function, stream, position): whether native, and the types or why.
Notes = Mapping[tuple[str, int, int], tuple[bool, str]]

_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_OPAQUE = "may run any Python"
_WIDEST_COLUMN = 60
_LONGEST_CONSTANT = 40
_MOST_ITEMS = 6


class Placement(NamedTuple):
    """Where a kernel runs: "native", "native?" (not yet tried), "numpy", "opaque" or "host"."""

    processor: str
    detail: str = ""


def printable(text: str) -> str:
    """The user's text, with nothing in it that could break a line or drive a terminal."""
    return text if text.isprintable() else repr(text)


def describe_constant(value: Any, depth: int = 0) -> str:
    """A short form of a constant. It calls no `__repr__` of the user's."""
    kind = type(value)
    if kind is int and value.bit_length() > 128:
        return f"<int of {value.bit_length()} bits>"
    if kind in (str, bytes):
        return repr(value[:_LONGEST_CONSTANT]) + "..." * (len(value) > _LONGEST_CONSTANT)
    if kind in (int, float, complex, bool, range) or value is None or value is UNBOUND:
        return reprlib.repr(value)
    if value is ...:
        return "..."
    if isinstance(value, np.ndarray):
        return f"<{value.dtype.name}{list(value.shape)}>"
    if isinstance(value, np.number | np.bool):
        return f"{value.dtype.name}({value})"
    if isinstance(value, np.dtype):
        return value.name
    if kind is slice and depth < 2:
        ends = (value.start, value.stop, value.step)[: 2 + (value.step is not None)]
        return ":".join("" if end is None else describe_constant(end, 2) for end in ends)
    if kind is tuple and depth < 2 and len(value) <= _MOST_ITEMS:
        items = ", ".join(describe_constant(item, depth + 1) for item in value)
        return f"({items}{',' * (len(value) == 1)})"
    if callable(value) or kind is ModuleType:
        name = getattr(value, "__name__", None)
        if isinstance(name, str):
            return printable(name)
    return f"<{printable(kind.__name__)}>"


def describe_task(task: tasks.Task, function: Function) -> str:
    """One task on one line, with the function's constants shown in place."""

    def slot(name: str) -> str:
        if name in function.constants:
            return describe_constant(function.constants[name])
        return f"%{printable(name)}"

    def slots(names: Iterable[str]) -> str:
        return ", ".join(map(slot, names))

    match task:
        case tasks.Operation():
            text = _operation(task, function, slot)
            if isinstance(task, tasks.Host):
                text = f"{'await' if task.awaits else 'host'} {text}"
            return f"{slots(task.outputs)} = {text}" if task.outputs else text
        case tasks.Identity():
            moves = set(task.moves)
            sources = [
                f"{'move ' * (source in moves)}{slot(source)}"
                + (f" as {printable(task.casts[target])}" if target in task.casts else "")
                for source, target in zip(task.sources, task.targets, strict=False)
            ]
            return f"{slots(task.targets)} = {', '.join(sources)}"
        case tasks.LabelSet():
            return f"{printable(task.label)}:" + "".join(
                f" {verb} {slot(name)}"
                for verb, name in (("count", task.counts), ("catch", task.catches))
                if name
            )
        case tasks.LabelGoto():
            return f"goto {printable(task.label)}"
        case tasks.LabelSwitch():
            default = "" if task.default is None else f" else {printable(task.default)}"
            table = ", ".join(map(printable, task.labels))
            return f"switch {slot(task.index)} -> [{table}]{default}"
        case tasks.StreamActive():
            return f"activate stream {task.stream}"
        case tasks.StreamSwitch():
            test = f"{slot(task.left)} {_COMPARISONS[task.compare]} {slot(task.right)}"
            return f"activate stream {task.stream} if {test}"
        case tasks.EventRecord():
            return f"record {printable(task.event)}"
        case tasks.EventWait():
            return f"wait {printable(task.event)}"
        case tasks.Free():
            return f"free {slots((*task.slots, *task.arrays))}"
        case tasks.Call():
            return f"{slot(task.output)} = call {printable(task.function)}({slots(task.inputs)})"
    return f"{type(task).__name__.lower()} {slots(task.reads)}".rstrip()


def _operation(task: tasks.Operation, function: Function, slot: Callable[[str], str]) -> str:
    known = [function.constants.get(name) for name in task.inputs[:2]]
    if len(task.inputs) == 2 and isinstance(known[1], str):
        if task.op == "global":
            return f"global {printable(known[1])}"
        if task.op == "getattr" and type(known[0]) is not CellType:
            return f"{slot(task.inputs[0])}.{printable(known[1])}"
    split = max(len(task.inputs) - len(task.keywords), 0)
    operands = [slot(name) for name in task.inputs[:split]]
    operands += [
        f"{printable(keyword)}={slot(name)}"
        for keyword, name in zip(task.keywords, task.inputs[split:], strict=False)
    ]
    if task.op[:1] in (".", "@") and split:
        arguments = f"({', '.join(operands[1:])})" * (task.op[0] == ".")
        return f"{operands[0]}.{printable(task.op[1:])}{arguments}"
    return f"{printable(task.op)}({', '.join(operands)})"


def _place(
    task: tasks.Operation, op: Op | None, note: tuple[bool, str] | None, declined: str | None
) -> Placement:
    if op is None:
        return Placement("unknown", "no such op")
    if isinstance(task, tasks.Host):
        return Placement("host", "on the caller's event loop")
    if note and note[0]:
        return Placement("native", note[1])
    if choice := describe_choice(op):
        processor, _, row = choice.partition(" ")
        return Placement(processor, row) if processor in PROCESSORS else Placement("kernel", choice)
    if op.effect is Effect.OPAQUE and op.rule is None:
        in_table = op.savable and OPS.get(op.name) is op
        return Placement("numpy", "runs in Python") if in_table else Placement("opaque", _OPAQUE)
    if op.rule is None:
        return Placement("numpy", "no native kernel")
    if note:
        return Placement("numpy", note[1])
    return Placement("numpy", declined) if declined else Placement("native?")


def listing(code: Code, notes: Notes | None = None, declined: str | None = None) -> str:
    """The whole program. `declined` is the reason why none of it runs native, if there is one."""
    lines: list[str] = []
    by_line: dict[tuple[str, int], list[tuple[str, Placement]]] = defaultdict(list)
    for function in code.functions:
        parameters = ", ".join(f"%{printable(name)}" for name in function.parameters)
        lines.append(f"function {printable(function.name)}({parameters})")
        for number, stream in enumerate(function.streams):
            placements: dict[int, Placement] = {}
            for position, task in enumerate(stream.tasks):
                if isinstance(task, tasks.Operation):
                    op = code.kernels.get(task.op) or OPS.get(task.op)
                    note = (notes or {}).get((function.name, number, position))
                    placements[position] = placement = _place(task, op, note, declined)
                    if task.source:
                        by_line[task.source.file, task.source.line].append((task.op, placement))
            lines.append(f"stream {number}{' (head)' * bool(number and stream.head)}")
            lines += _columns(list(_rows(stream, function, placements)))
        lines.append("")
    if by_line:
        lines += [
            "by source line",
            *_columns([_summary(*item) for item in sorted(by_line.items())]),
        ]
    if any(" native? " in f"{line} " for line in lines):
        lines += ["", "native?: has a native kernel, but has not run as native code so far"]
    return "\n".join(lines).rstrip()


def _rows(
    stream: tasks.Stream, function: Function, placements: dict[int, Placement]
) -> Iterator[tuple[str, ...]]:
    for position, task in enumerate(stream.tasks):
        text = describe_task(task, function)
        if not isinstance(task, tasks.LabelSet):
            text = f"    {text}"
        if task.on_error and position in placements:
            text += f" ! {printable(task.on_error)}"
        processor, detail = placements.get(position, ("", ""))
        shown = task.source and not isinstance(task, tasks.Free | tasks.LabelGoto)
        source = printable(str(task.source)) if shown else ""
        yield f"{position:3}", text, f"{processor} {printable(detail)}", source


def _summary(line: tuple[str, int], kernels: list[tuple[str, Placement]]) -> tuple[str, ...]:
    counts = Counter(placement.processor for _, placement in kernels)
    reasons: dict[str, dict[str, None]] = defaultdict(dict)
    for op, (processor, detail) in kernels:
        if not processor.startswith("native"):
            reasons[detail][op] = None
    return (
        printable(str(Source(*line))),
        ", ".join(f"{count} {processor}" for processor, count in sorted(counts.items())),
        printable("; ".join(f"{', '.join(ops)}: {why}" for why, ops in reasons.items())),
    )


def _columns(rows: list[tuple[str, ...]]) -> list[str]:
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    return [f"  {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in rows]
