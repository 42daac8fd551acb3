"""Which slots the streams of a function share, and where stream 0 lets others see them."""

from collections import defaultdict

from anabranch.gil import breathe
from anabranch.program.code import Function
from anabranch.program.flow import shared_slots, touched_by
from anabranch.program.tasks import EventRecord, EventWait, StreamActive, StreamSwitch, Task


class Sharing:
    """Side streams that signal one another are a *group*. No two compiled forks share one."""

    def __init__(self, function: Function) -> None:
        shared = shared_slots(function)
        #: For each stream, the shared slots that it touches.
        self.slots = [
            shared & touched_by(stream.tasks) if shared else shared for stream in function.streams
        ]
        self._waiters: dict[str, set[int]] = defaultdict(set)
        for number, stream in enumerate(function.streams[1:], 1):
            for task in stream.tasks:
                if isinstance(task, EventWait):
                    self._waiters[task.event].add(number)
        self._neighbours: dict[int, set[int]] = defaultdict(set)
        for number, stream in enumerate(function.streams[1:], 1):
            breathe()
            for other in {other for task in stream.tasks for other in self._let_in_by(task)}:
                self._neighbours[number].add(other)
                self._neighbours[other].add(number)
        self._group_slots: dict[int, frozenset[str]] = {}

    def exposed_by(self, task: Task) -> frozenset[str]:
        """The slots of stream 0 that others may touch once it has run this task."""
        groups = [self._slots_of_group(number) for number in self._let_in_by(task)]
        return groups[0] if len(groups) == 1 else frozenset[str]().union(*groups)

    def _let_in_by(self, task: Task) -> set[int]:
        if isinstance(task, StreamActive | StreamSwitch):
            return {task.stream}
        return self._waiters[task.event] if isinstance(task, EventRecord) else set()

    def _slots_of_group(self, number: int) -> frozenset[str]:
        if number not in self._group_slots:
            group, waiting = {number}, [number]
            while waiting:
                found = self._neighbours[waiting.pop()] - group
                waiting += found
                group |= found
            slots = self.slots[0].intersection(s for each in group for s in self.slots[each])
            self._group_slots.update(dict.fromkeys(group, slots))
        return self._group_slots[number]
