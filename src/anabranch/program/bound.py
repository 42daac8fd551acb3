"""A function with its names resolved: slots to numbers, labels to positions."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from anabranch.gil import breathe
from anabranch.ops.forks import RETRY
from anabranch.program.code import Code, Function
from anabranch.program.flow import Flow, cleared_by
from anabranch.program.sharing import Sharing
from anabranch.program.tasks import Kernel, LabelSet, Task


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
                breathe()
                names.update(dict.fromkeys((*task.reads, *task.writes, *cleared_by(task))))
        self.slots = {name: number for number, name in enumerate(names)}
        #: A new frame is the arguments followed by this.
        self.blank: list[Any] = [function.constants.get(name) for name in names]
        del self.blank[: len(function.parameters)]
        retries = _retry_labels(function.streams[0].tasks)
        #: Its side streams are the compiler's, so stream 0 soon waits for any that fails.
        self.retries = bool(retries)
        #: It has a handler of the user's, which a cancel must not slip past.
        self.catches = any(
            task.on_error and task.on_error not in retries
            for stream in function.streams
            for task in stream.tasks
        )
        sharing = Sharing(function)
        self.streams = [
            BoundStream(self, number, stream.tasks, self._flow(number, stream.tasks, sharing))
            for number, stream in enumerate(function.streams)
        ]

    def _flow(self, number: int, tasks: Sequence[Task], sharing: Sharing) -> Flow:
        shared = sharing.slots[number]
        if number == 0:
            return Flow(tasks, self.constants, shared, exposed=sharing.exposed_by)
        kept = frozenset(Flow(tasks, self.constants).live_at(0))
        return Flow(tasks, self.constants, shared, kept)


def _retry_labels(tasks: Sequence[Task]) -> set[str]:
    """The handlers that only take a failed fork to its sequential form."""
    return {
        label.label
        for label, first in pairwise(tasks)
        if isinstance(label, LabelSet) and isinstance(first, Kernel) and first.op == RETRY.name
    }
