"""Numbers a program's tasks, and describes each so that a trace needs no program to be read."""

import linecache
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import cycle
from typing import NamedTuple

from msgspec.structs import replace

from anabranch.gil import breathe
from anabranch.program import tasks
from anabranch.program.bound import BoundFunction, BoundStream
from anabranch.program.notation import describe_task
from anabranch.source import Source
from anabranch.traces.conditions import UNSETTLED, Operand, operands_by_line
from anabranch.traces.records import Listing, Site

#: Lines without a task are kept if they lie this close to one, so that the source reads on.
_CONTEXT = 3
_CONTROL_WORDS = re.compile(r"\b(if|elif|while|for|case|and|or|not|assert|any|all)\b")


def first_sites(functions: Sequence[BoundFunction]) -> dict[BoundStream, int]:
    """The site of each stream's first task."""
    firsts, count = {}, 0
    for function in functions:
        for stream in function.streams:
            firsts[stream] = count
            count += len(stream.tasks)
    return firsts


def list_program(functions: Sequence[BoundFunction]) -> Listing:
    operands_in = cache(lambda file: operands_by_line(file) if _is_python(file) else {})
    sites = [
        site
        for stream, first in first_sites(functions).items()
        for site in _sites(stream, first, _match_operands(stream, operands_in))
    ]
    return Listing(functions[0].name, sites, _source_lines(sites))


def _match_operands(
    stream: BoundStream, operands_in: Callable[[str], dict[int, list[Operand]]]
) -> dict[int, Operand | None]:
    """The operand that each switch asks about, for the lines where the two can be paired off.

    None is for a switch that the user did not write, such as that of a `min`.
    """
    switches: dict[Source, list[int]] = defaultdict(list)
    for position, task in enumerate(stream.tasks):
        if isinstance(task, tasks.LabelSwitch) and task.truth and task.source:
            switches[task.source] += [position] * (len(task.labels) == 2 and not task.default)
    matched: dict[int, Operand | None] = {}
    for source, positions in switches.items():
        operands = operands_in(source.file).get(source.line, ())
        if len(positions) != len(operands) and _is_python(source.file):
            text = linecache.getline(source.file, source.line)
            written = not text or _CONTROL_WORDS.search(text)
            matched |= {at: None for at in positions if not written or _is_ours(stream, at)}
            positions = [at for at in positions if at not in matched]
        # A helper that is called twice from one line has its switches twice.
        if operands and len(positions) % len(operands) == 0:
            matched.update(zip(positions, cycle(operands)))
    return matched


def _is_ours(stream: BoundStream, switch: int) -> bool:
    """Whether a switch decides on a fork, or on replacing the best so far in a `min` or `max`."""
    before = reversed(stream.tasks[max(switch - 2, 0) : switch])
    test = next((task for task in before if isinstance(task, tasks.Kernel)), None)
    if test is None or test.op not in ("lt", "gt"):
        return test is not None and test.op == "worth_forking"
    arm = stream.flow.successors(switch)[1]
    return any(
        isinstance(task, tasks.Identity)
        and task.source == test.source
        and (*task.sources, *task.targets) == tuple(test.inputs)
        for task in stream.tasks[arm + 1 : arm + 3]
    )


class _Meaning(NamedTuple):
    """The fields of a `Site` that only a switch has, and the line of its whole test."""

    arms: tuple[str, ...] = ()
    exits: tuple[int, ...] = ()
    test: int | None = None
    where: Source | None = None


class _Tests:
    """Groups a stream's switches, which it is shown in order, into the tests of the source."""

    def __init__(self, stream: BoundStream, operands: dict[int, Operand | None]) -> None:
        self._stream, self._operands = stream, operands
        #: The first switch of each test that is under way, and of each loop's own test.
        self._firsts: dict[object, int] = {}

    def meaning(self, position: int, loop: int | None) -> _Meaning:
        stream, task = self._stream, self._stream.tasks[position]
        if not isinstance(task, tasks.LabelSwitch):
            return _Meaning()
        arms, test, where = _arm_names(task), position, task.source
        if (operand := self._operands.get(position)) and where:
            where = replace(where, line=operand.owner[0])
            arms, test = operand.arms, self._firsts.setdefault((where, operand.owner), position)
            if UNSETTLED not in arms:
                del self._firsts[where, operand.owner]
        if operand is None and position in self._operands:
            return _Meaning(arms)
        if loop is not None and where == stream.tasks[loop].source:
            targets = stream.flow.successors(position)
            exits = tuple(n for n, target in enumerate(targets) if _leaves(stream, loop, target))
            if exits and (self._firsts.setdefault(loop, test) == test or where):
                return _Meaning(arms, exits, test, where)
        return _Meaning(arms, (), test, where)


def _sites(stream: BoundStream, first: int, operands: dict[int, Operand | None]) -> Iterator[Site]:
    flow = stream.flow
    loops: tuple[int, ...] = ()
    inside: tuple[str, ...] = ()
    #: For each label, the arms that all the jumps to it so far have in common.
    entered: dict[int, tuple[str, ...]] = {}
    tests = _Tests(stream, operands)
    for position, task in enumerate(stream.tasks):
        breathe()
        loops = tuple(header for header in loops if position <= flow.loops[header])
        if position in flow.loops:
            loops += (position,)
        inside = entered.get(position, inside)
        following = flow.successors(position)
        arms, exits, test, where = tests.meaning(position, loops[-1] if loops else None)
        for index, target in enumerate(following):
            path = inside
            if test is not None and not exits and arms[index] != UNSETTLED:
                path += (f"{arms[index]} at {where or f'task {position}'}",)
            entered[target] = _common(entered.get(target, path), path)
        yield Site(
            stream.function.name,
            stream.number,
            type(task).__name__,
            _name(task),
            describe_task(task, stream.function.record),
            task.source,
            targets=tuple(first + to for to in following if arms or type(task) is tasks.LabelGoto),
            arms=arms,
            test=None if test is None else first + test,
            exits=exits,
            arm=inside[-1] if inside else "",
            loops=tuple(first + header for header in loops),
        )


def _leaves(stream: BoundStream, header: int, position: int) -> bool:
    """Whether the way from a position is out of a loop, with no work on the way."""
    flow = stream.flow
    while header < position <= flow.loops[header]:
        if not isinstance(stream.tasks[position], tasks.LabelSet | tasks.Free | tasks.LabelGoto):
            return False
        before, (position,) = position, flow.successors(position)
        if position <= before:
            return position < header
    return position != header


def _is_python(file: str) -> bool:
    """A saved program may name any file as its source, and traces get passed around."""
    return file.endswith(".py") or file in linecache.cache


def _common(one: tuple[str, ...], other: tuple[str, ...]) -> tuple[str, ...]:
    while one != other[: len(one)]:
        one = one[:-1]
    return one


def _arm_names(task: tasks.LabelSwitch) -> tuple[str, ...]:
    names = [f"case {index}" for index in range(len(task.labels))]
    if task.truth:
        names[:2] = ["false", "true"][: len(names)]
    return (*names, "default") if task.default is not None else tuple(names)


def _name(task: tasks.Task) -> str:
    for field in ("op", "label", "event", "function", "stream"):
        if hasattr(task, field):
            return str(getattr(task, field))
    return "yield" if isinstance(task, tasks.Emit) else type(task).__name__.lower()


def _source_lines(sites: list[Site]) -> dict[str, dict[int, str]]:
    wanted: dict[str, set[int]] = defaultdict(set)
    for source in {site.source for site in sites if site.source}:
        wanted[source.file].update(range(source.line - _CONTEXT, source.line + _CONTEXT + 1))
    return {
        file: {n: text.rstrip() for n in sorted(numbers) if (text := linecache.getline(file, n))}
        for file, numbers in wanted.items()
        if _is_python(file)
    }
