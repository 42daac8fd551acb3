"""Free each value after its last use, and at a branch what only the other branches read."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from anabranch.program.code import Function
from anabranch.program.flow import Flow
from anabranch.program.tasks import AnyTask, Free, Identity, LabelSet, LabelSwitch, Return, Stream


def place_frees(function: Function, variables: Collection[str]) -> Function:
    tasks = function.streams[0].tasks
    flow = Flow(tasks, function.constants)
    # An error's message tells the trip, so a loop's counter outlives its last use.
    counters = {task.counts for task in tasks if isinstance(task, LabelSet)}
    dead_after: dict[int, list[str]] = defaultdict(list)
    for position, dead in flow.last_uses():
        if isinstance(tasks[position], LabelSwitch):
            live = flow.live_at(position)
            for target in flow.successors(position):
                dead_after[target] += sorted(live - flow.live_at(target))
        elif dead and not isinstance(tasks[position], Return):
            dead_after[position] += dead

    result: list[AnyTask] = []
    for position, task in enumerate(tasks):
        dead = [s for s in dict.fromkeys(dead_after.get(position, ())) if s not in counters]
        result += _with_frees(task, dead, variables)
    return dataclasses.replace(function, streams=[Stream(result), *function.streams[1:]])


def _with_frees(task: AnyTask, dead: list[str], variables: Collection[str]) -> Iterable[AnyTask]:
    temporaries = tuple(slot for slot in dead if slot not in variables)
    arrays = tuple(slot for slot in dead if slot in variables)
    if isinstance(task, Identity):
        moves = tuple(s for s in temporaries if s in task.sources and s not in task.targets)
        task = replace(task, moves=moves)
        temporaries = tuple(slot for slot in temporaries if slot not in moves)
    yield task
    if temporaries or arrays:
        yield Free(temporaries, arrays, source=task.source, on_error=task.on_error)
