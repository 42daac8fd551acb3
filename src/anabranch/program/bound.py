"""A function with its names resolved: slots to numbers, labels to positions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from anabranch.gil import breathe
from anabranch.program.code import Code, Function
from anabranch.program.flow import Flow, cleared_by
from anabranch.program.forks import retry_labels
from anabranch.program.sharing import Sharing
from anabranch.program.tasks import Task
from anabranch.program.verifier import Premises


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
        retries = retry_labels(function)
        #: Its side streams are the compiler's, so stream 0 soon waits for any that fails.
        self.retries = bool(retries)
        #: It has a handler of the user's, which a cancel must not slip past.
        self.catches = any(
            task.on_error and task.on_error not in retries
            for stream in function.streams
            for task in stream.tasks
        )
        by_hand = len(function.streams) > 1 and not retries
        #: What its proof takes for granted. The compiler's forks write to nothing in place.
        self.premises = (Premises(code, function) or None) if by_hand else None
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
