"""A program as text: its streams, where each kernel runs and why, and a summary by source line."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from anabranch.ops import OPS, Effect, Op
from anabranch.ops.selection import PROCESSORS, describe_choice
from anabranch.program import tasks
from anabranch.program.code import Code, Function
from anabranch.program.forks import retry_labels
from anabranch.program.notation import Expression, describe_operation, describe_task, printable
from anabranch.source import Source

#: What specialising found, by (function, stream, position): whether native, and the types or why.
Notes = Mapping[tuple[str, int, int], tuple[bool, str]]

_UNTRIED = "untried"
_LEGEND = f"{_UNTRIED}: has a native kernel, but no run or example so far has made use of it"
_OPAQUE = "may run any Python"
_WIDTH = 100
#: The widest that each column gets.
_LABEL, _TASK, _WHERE, _SOURCE = 6, 42, 23, 20


class Placement(NamedTuple):
    """Where a kernel runs, and why if not as generated code."""

    processor: str = ""
    reason: str = ""
    types: str = ""


@dataclass
class _Row:
    """A task, and the kernels before it whose results only it reads."""

    position: int
    task: tasks.Task
    placement: Placement
    inlined: dict[str, Expression] = field(default_factory=dict)


def listing(code: Code, notes: Notes | None = None, declined: str | None = None) -> str:
    """The whole program. `declined` is the reason why none of it runs native, if there is one."""
    lines: list[str] = []
    by_line: dict[Source | str, list[tuple[str, Placement]]] = defaultdict(list)
    for function in code.functions:
        parameters = ", ".join(f"%{printable(name)}" for name in function.parameters)
        lines += _wrapped(f"function {printable(function.name)}({parameters})", _WIDTH)
        temporaries, retries = _read_once(function), retry_labels(function)
        for number, stream in enumerate(function.streams):
            rows: list[_Row] = []
            for position, task in _shown(stream.tasks):
                placement = Placement()
                if isinstance(task, tasks.Operation):
                    op = code.kernels.get(task.op) or OPS.get(task.op)
                    note = (notes or {}).get((function.name, number, position))
                    placement = _place(task, op, note, declined)
                    line = task.source and Source(task.source.file, task.source.line)
                    by_line[line or f"stream {number}"].append((task.op, placement))
                _append(rows, _Row(position, task, placement), function, temporaries)
            lines.append(f"stream {number}{' (head)' * bool(number and stream.head)}")
            lines += _table([*_cells(rows, function, retries)])
        lines.append("")
    if by_line:
        lines += ["by source line", *_summary(by_line)]
    if any(each.processor == _UNTRIED for kernels in by_line.values() for _, each in kernels):
        lines += ["", _LEGEND]
    return "\n".join(lines).rstrip()


def _place(
    task: tasks.Operation, op: Op | None, note: tuple[bool, str] | None, declined: str | None
) -> Placement:
    if op is None:
        return Placement("unknown", "no such op")
    if isinstance(task, tasks.Host):
        return Placement("host", "on the caller's event loop")
    if note and note[0]:
        return Placement("native", types=note[1])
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
    return Placement("numpy", declined) if declined else Placement(_UNTRIED)


def _shown(stream: Sequence[tasks.Task]) -> Iterator[tuple[int, tasks.Task]]:
    """Leaves out the compiler's trip counters, and its frees but for variables at a label."""
    by_hand = not any(task.source for task in stream)
    counters = {task.counts for task in stream if isinstance(task, tasks.LabelSet)}
    for position, task in enumerate(stream):
        if by_hand:
            yield position, task
        elif isinstance(task, tasks.Free):
            if task.arrays and isinstance(stream[position - 1], tasks.LabelSet):
                yield position, replace(task, slots=())
        elif isinstance(task, tasks.LabelSet):
            yield position, replace(task, counts=None)
        elif not (isinstance(task, tasks.Identity) and counters.issuperset(task.targets)):
            yield position, task


def _read_once(function: Function) -> set[str]:
    """The compiler's temporaries that one task sets and one reads."""
    every = [task for stream in function.streams for task in stream.tasks]
    uses = Counter(slot for task in every for slot in (*task.reads, *task.writes))
    return {slot for slot, count in uses.items() if count == 2 and slot.isdigit()}


def _append(rows: list[_Row], row: _Row, function: Function, temporaries: set[str]) -> None:
    """Take the rows that make its operands into this one, for as long as it fits its column."""
    for slot in reversed(row.task.reads if isinstance(row.task, tasks.Kernel) else ()):
        last = rows[-1] if rows else row
        made = last.task
        if not (isinstance(made, tasks.Kernel) and [*made.outputs] == [slot]):
            continue
        if slot not in temporaries or not made.source or _setting(last) != _setting(row):
            break
        inlined = {**row.inlined, slot: describe_operation(made, function, last.inlined)}
        if last is row or len(describe_task(row.task, function, inlined)) > _TASK:
            break
        row.position, row.inlined = rows.pop().position, inlined
    rows.append(row)


def _setting(row: _Row) -> tuple[object, ...]:
    return row.task.source, row.task.on_error, row.placement.processor, row.placement.reason


def _cells(rows: list[_Row], function: Function, retries: set[str]) -> Iterator[tuple[str, ...]]:
    """A label goes beside the task that follows it, and a source line is shown as it changes."""
    label, previous = "", None
    for row, following in zip(rows, [*rows[1:], None], strict=False):
        task, (processor, reason, types) = row.task, row.placement
        text = describe_task(task, function, row.inlined)
        if isinstance(task, tasks.LabelSet):
            has_room = following and not isinstance(following.task, tasks.LabelSet)
            if has_room and len(text) <= _LABEL:
                label = text
            else:
                yield str(row.position), text, "", "", ""
            continue
        if processor and task.on_error and task.on_error not in retries:
            text += f" ! {printable(task.on_error)}"
        source = ""
        if task.source and not isinstance(task, tasks.Free | tasks.LabelGoto):
            line = printable(str(task.source))
            source, previous = "" if line == previous else line, line
        where = f"{processor} {printable(reason or types)}"
        if len(where) > _WHERE:
            # A reason is in the summary too.
            where = processor if reason else f"{where[: _WHERE - 3]}..."
        yield str(row.position), label, text, where, _tail(source, _SOURCE)
        label = ""


def _table(cells: list[tuple[str, ...]]) -> Iterator[str]:
    full = [each for each in cells if each[2]]
    digits = max((len(each[0]) for each in cells), default=0)
    labels, texts, wheres = (max((len(each[n]) for each in full), default=0) for n in (1, 2, 3))
    margin, texts = digits + labels + 5, min(texts, _TASK)
    for position, label, text, where, source in cells:
        start = f"  {position:>{digits}}  {label:{labels}} "
        if len(text) > texts:
            for part in _wrapped(text, _WIDTH - margin):
                yield start + part
                start = " " * margin
            text = ""
        if line := f"{start}{text:{texts}}  {where:{wheres}}  {source}".rstrip():
            yield line


def _summary(by_line: Mapping[Source | str, list[tuple[str, Placement]]]) -> Iterator[str]:
    """Neighbouring lines whose kernels all run in one place, for one reason, share a row."""

    def sameness(line: Source | str) -> object:
        places = {(each.processor, each.reason) for _, each in by_line[line]}
        return (line.file, places) if isinstance(line, Source) and len(places) == 1 else line

    rows = []
    order = sorted(by_line, key=lambda x: (x.file, x.line) if isinstance(x, Source) else ("", 0))
    for _, group in groupby(order, sameness):
        first, *rest = lines = list(group)
        last = "".join(f"-{line.line}" for line in rest[-1:] if isinstance(line, Source))
        kernels = [kernel for line in lines for kernel in by_line[line]]
        rows.append((_tail(printable(f"{first}{last}"), _SOURCE + 8), _account(kernels)))
    width = max(len(title) for title, _ in rows)
    for title, account in rows:
        for part in account:
            for text in _wrapped(part, _WIDTH - width - 4):
                yield f"  {title:{width}}  {text}"
                title = ""


def _account(kernels: list[tuple[str, Placement]]) -> Iterator[str]:
    """How many run in each place and, if that is not native code, which and why."""
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for op, placement in kernels:
        groups[placement.processor, placement.reason].append(op)
    for (processor, reason), ops in sorted(groups.items()):
        why = f"  {', '.join(dict.fromkeys(ops))}: {reason}" if reason else ""
        yield printable(f"{len(ops)} {processor}{why}")


def _wrapped(text: str, width: int) -> list[str]:
    if len(text) <= width:
        return [text]
    return textwrap.wrap(text, width, subsequent_indent="    ", break_on_hyphens=False)


def _tail(text: str, width: int) -> str:
    """A long file name loses its start, as the line number matters most."""
    return text if len(text) <= width else f"...{text[3 - width :]}"
