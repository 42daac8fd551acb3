"""A function with its names resolved: slots to numbers, labels to positions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from anabranch.program.code import Code, Function
from anabranch.program.flow import Flow, cleared_by, shared_slots
from anabranch.program.tasks import Task


@dataclass(frozen=True, eq=False)
class BoundStream:
    function: "BoundFunction"
    number: int
    tasks: Sequence[Task]
    flow: Flow


class BoundFunction:
    def __init__(self, code: Code, function: Function) -> None:
        self.code = code
        self.record = function
        self.name = function.name
        self.constants = function.constants
        names = dict.fromkeys((*function.parameters, *function.constants))
        for stream in function.streams:
            for task in stream.tasks:
                names.update(dict.fromkeys((*task.reads, *task.writes, *cleared_by(task))))
        self.slots = {name: number for number, name in enumerate(names)}
        #: A new frame is the arguments followed by this.
        self.blank: list[Any] = [function.constants.get(name) for name in names]
        del self.blank[: len(function.parameters)]
        self.catches = any(t.on_error for stream in function.streams for t in stream.tasks)
        shared = shared_slots(function)
        self.streams = [
            BoundStream(self, number, stream.tasks, self._flow(number, stream.tasks, shared))
            for number, stream in enumerate(function.streams)
        ]

    def _flow(self, number: int, tasks: Sequence[Task], shared: frozenset[str]) -> Flow:
        kept = frozenset(Flow(tasks, self.constants).live_at(0) if number else ())
        return Flow(tasks, self.constants, shared, kept)
