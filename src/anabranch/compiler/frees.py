"""Free each value after its last use, and at a branch what only the other branches read."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable, Set

from msgspec.structs import replace

from anabranch.gil import breathe
from anabranch.program.code import Function
from anabranch.program.flow import Flow, touched_by
from anabranch.program.tasks import AnyTask, Free, Identity, LabelSet, LabelSwitch, Return, Stream

#: Thousands of exits that each leave thousands of values would make a program quadratic in size.
#: So longer lists than this are written only until they add up to a few slots for each task.
_LONG_LIST = 64
_SLOTS_PER_TASK = 4


def place_frees(function: Function, variables: Collection[str], released: Set[str]) -> Function:
    """`released` slots have frees already, which stand alone if a side stream touches them."""
    main, *sides = function.streams
    tasks = main.tasks
    flow = Flow(tasks, function.constants)
    # An error's message tells the trip, so a loop's counter outlives its last use.
    kept = {task.counts for task in tasks if isinstance(task, LabelSet)}
    kept.update(slot for side in sides for slot in touched_by(side.tasks) if slot in released)
    room = _SLOTS_PER_TASK * len(tasks)
    dead_after: dict[int, list[str]] = defaultdict(list)
    for position, dead in flow.last_uses():
        if isinstance(tasks[position], LabelSwitch):
            for target, count, slots in flow.left_behind(position):
                if count <= max(room, _LONG_LIST):
                    room -= count * (count > _LONG_LIST)
                    dead_after[target] += sorted(slots)
        elif dead and not _holds_nothing_after(tasks[position], function.constants):
            dead_after[position] += dead

    result: list[AnyTask] = []
    for position, task in enumerate(tasks):
        breathe()
        dead = [s for s in dict.fromkeys(dead_after.get(position, ())) if s not in kept]
        result += _with_frees(task, dead, variables) if dead else (task,)
    return dataclasses.replace(function, streams=[Stream(result), *sides])


def _holds_nothing_after(task: AnyTask, constants: Collection[str]) -> bool:
    """Whether a free would gain no memory: the frame is over, or has only borrowed constants."""
    if isinstance(task, Identity):
        return not task.casts and all(source in constants for source in task.sources)
    return isinstance(task, Return)


def _with_frees(task: AnyTask, dead: list[str], variables: Collection[str]) -> Iterable[AnyTask]:
    temporaries = tuple(slot for slot in dead if slot not in variables)
    arrays = tuple(slot for slot in dead if slot in variables)
    if isinstance(task, Identity):
        movable = set(task.sources).difference(task.targets)
        task = replace(task, moves=tuple(slot for slot in temporaries if slot in movable))
        temporaries = tuple(slot for slot in temporaries if slot not in movable)
    yield task
    if temporaries or arrays:
        yield Free(temporaries, arrays, source=task.source, on_error=task.on_error)
