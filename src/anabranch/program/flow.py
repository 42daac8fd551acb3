"""Control flow and liveness within one stream, shared by the compiler and both processors."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from anabranch.program.code import Function
from anabranch.program.tasks import (
    EventRecord,
    Free,
    Identity,
    LabelGoto,
    LabelSet,
    LabelSwitch,
    Return,
    StreamActive,
    StreamSwitch,
    Task,
)

#: Long straight runs are cut, so that asking what is live at a position stays cheap.
_LONGEST_BLOCK = 128
_PUBLISHING = (StreamActive, StreamSwitch, EventRecord)


def cleared_by(task: Task) -> Sequence[str]:
    if isinstance(task, Free):
        return (*task.slots, *task.arrays)
    return task.moves if isinstance(task, Identity) else ()


def shared_slots(function: Function) -> frozenset[str]:
    """The slots that more than one stream reads or writes."""
    if len(function.streams) == 1:
        return frozenset()
    users = Counter(
        slot
        for stream in function.streams
        for slot in {slot for task in stream.tasks for slot in (*task.reads, *task.writes)}
    )
    return frozenset(s for s, count in users.items() if count > 1 and s not in function.constants)


class Flow:
    """A position is an index into `tasks`; the one after the last task is the stream's end.

    `shared` slots count as read wherever another stream may be let in, and `kept` ones as read at
    the end, for a stream that may be activated again.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        constants: Collection[str],
        shared: frozenset[str] = frozenset(),
        kept: frozenset[str] = frozenset(),
    ) -> None:
        self.tasks = tasks
        self.end = len(tasks)
        self._constants = constants
        self.shared = shared
        self._kept = shared | kept
        self.labels = {t.label: at for at, t in enumerate(tasks) if isinstance(t, LabelSet)}
        #: For each loop's header, the position of its last jump back.
        self.loops: dict[int, int] = {}
        self.forward_edges: Counter[int] = Counter()
        starts = {*range(0, self.end, _LONGEST_BLOCK), *self.labels.values(), self.end}
        for position, task in enumerate(tasks):
            jumps = isinstance(task, LabelGoto | LabelSwitch | Return)
            if jumps:
                starts.add(position + 1)
            if jumps or (position + 1 < self.end and isinstance(tasks[position + 1], LabelSet)):
                for target in self.successors(position):
                    if target <= position:
                        self.loops[target] = position
                    else:
                        self.forward_edges[target] += 1
        self._starts = sorted(starts)

    def successors(self, position: int) -> Sequence[int]:
        task = self.tasks[position]
        if isinstance(task, LabelGoto):
            return (self.labels[task.label],)
        if isinstance(task, LabelSwitch):
            default = () if task.default is None else (task.default,)
            return [self.labels[label] for label in (*task.labels, *default)]
        return () if isinstance(task, Return) else (position + 1,)

    def loops_around(self, position: int) -> list[int]:
        """The headers of the loops that hold a position, outermost first."""
        return sorted(header for header, last in self.loops.items() if header <= position <= last)

    def trip_counters(self, position: int) -> list[str]:
        return [slot for header in self.loops_around(position) for slot in self.tasks[header].reads]

    def live_at(self, position: int) -> set[str]:
        """The slots whose present value the task at `position`, or a later one, may read."""
        if position in self._live_in:
            return set(self._live_in[position])
        stop = self._starts[bisect_right(self._starts, position)]
        live = self._live_out(stop, self._live_in)
        for at in reversed(range(position, stop)):
            self._step_back(at, live, self._live_in)
        return live

    def last_uses(self) -> Iterator[tuple[int, list[str]]]:
        """Each position, with the slots that it touches and that nothing reads afterwards."""
        for start, stop in zip(self._starts, self._starts[1:], strict=False):
            live = self._live_out(stop, self._live_in)
            for position in reversed(range(start, stop)):
                task = self.tasks[position]
                touched = dict.fromkeys((*task.reads, *task.writes))
                needed = self._handler_needs(task, self._live_in)
                dead = [
                    s for s in touched if not (s in live or s in self._constants or s in needed)
                ]
                yield position, dead
                self._step_back(position, live, self._live_in)

    @cached_property
    def _live_in(self) -> dict[int, frozenset[str]]:
        live_in = dict.fromkeys(self._starts, frozenset[str]())
        live_in[self.end] = self._kept
        blocks = list(zip(self._starts, self._starts[1:], strict=False))[::-1]
        changed = True
        while changed:
            changed = False
            for start, stop in blocks:
                live = self._live_out(stop, live_in)
                for position in reversed(range(start, stop)):
                    self._step_back(position, live, live_in)
                if len(live) != len(live_in[start]):
                    live_in[start] = frozenset(live)
                    changed = True
        return live_in

    def _live_out(self, stop: int, live_in: dict[int, frozenset[str]]) -> set[str]:
        return set[str]().union(*(live_in[target] for target in self.successors(stop - 1)))

    def _handler_needs(self, task: Task, live_in: dict[int, frozenset[str]]) -> Collection[str]:
        return () if task.on_error is None else live_in[self.labels[task.on_error]]

    def _step_back(self, at: int, live: set[str], live_in: dict[int, frozenset[str]]) -> None:
        task = self.tasks[at]
        live.difference_update(task.writes, cleared_by(task))
        live.update(slot for slot in task.reads if slot not in self._constants)
        if isinstance(task, _PUBLISHING):
            live |= self.shared
        live.update(self._handler_needs(task, live_in))
