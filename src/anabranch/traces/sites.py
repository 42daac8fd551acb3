"""Numbers a program's tasks, and describes each so that a trace needs no program to be read."""

import linecache
from collections import defaultdict
from collections.abc import Iterator, Sequence

from anabranch.program import tasks
from anabranch.program.bound import BoundFunction, BoundStream
from anabranch.program.listing import describe_task
from anabranch.traces.records import Listing, Site

#: Lines without a task are kept if they lie this close to one, so that the source reads on.
_CONTEXT = 3


def first_sites(functions: Sequence[BoundFunction]) -> dict[BoundStream, int]:
    """The site of each stream's first task."""
    firsts, count = {}, 0
    for function in functions:
        for stream in function.streams:
            firsts[stream] = count
            count += len(stream.tasks)
    return firsts


def list_program(functions: Sequence[BoundFunction]) -> Listing:
    firsts = first_sites(functions)
    sites = [site for stream, first in firsts.items() for site in _sites(stream, first)]
    return Listing(functions[0].name, sites, _source_lines(sites))


def _sites(stream: BoundStream, first: int) -> Iterator[Site]:
    flow = stream.flow
    loops: tuple[int, ...] = ()
    inside: tuple[str, ...] = ()
    #: For each label, the arms that all the jumps to it so far have in common.
    entered: dict[int, tuple[str, ...]] = {}
    for position, task in enumerate(stream.tasks):
        loops = tuple(header for header in loops if position <= flow.loops[header])
        if position in flow.loops:
            loops += (position,)
        inside = entered.get(position, inside)
        following = flow.successors(position)
        jumps = isinstance(task, tasks.LabelGoto | tasks.LabelSwitch)
        arms = _arm_names(task) if isinstance(task, tasks.LabelSwitch) else ()
        leaves = loops and any(not loops[-1] <= to <= flow.loops[loops[-1]] for to in following)
        for index, target in enumerate(following):
            path = inside
            if arms and not leaves:
                path += (f"{arms[index]} at {task.source or f'task {position}'}",)
            entered[target] = _common(entered.get(target, path), path)
        yield Site(
            stream.function.name,
            stream.number,
            type(task).__name__,
            _name(task),
            describe_task(task, stream.function.record),
            task.source,
            tuple(first + target for target in following) if jumps else (),
            arms,
            inside[-1] if inside else "",
            tuple(first + header for header in loops),
        )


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
    # A saved program may name any file as its source, and traces get passed around.
    return {
        file: {n: text.rstrip() for n in sorted(numbers) if (text := linecache.getline(file, n))}
        for file, numbers in wanted.items()
        if file.endswith(".py") or file in linecache.cache
    }
