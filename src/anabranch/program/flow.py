"""Control flow and liveness within one stream, shared by the compiler and both processors."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, cached_property, reduce
from heapq import heappop, heappush
from itertools import chain, pairwise
from typing import NamedTuple

from anabranch.gil import breathe
from anabranch.program.code import Function
from anabranch.program.slotsets import Bits, SlotNumbers, count, difference, union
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
_JUMPS = (LabelGoto, LabelSwitch, Return)
_NONE: Bits = {}


def cleared_by(task: Task) -> Sequence[str]:
    if isinstance(task, Free):
        return (*task.slots, *task.arrays)
    return task.moves if isinstance(task, Identity) else ()


def touched_by(tasks: Sequence[Task]) -> set[str]:
    slots: set[str] = set()
    for task in tasks:
        breathe()
        slots.update(task.reads, task.writes)
    return slots


def shared_slots(function: Function) -> frozenset[str]:
    """The slots that more than one stream reads or writes."""
    if len(function.streams) == 1:
        return frozenset()
    users = Counter(slot for stream in function.streams for slot in touched_by(stream.tasks))
    return frozenset(s for s, count in users.items() if count > 1 and s not in function.constants)


class _Block(NamedTuple):
    """Tasks with one way in, one way out and one handler."""

    start: int
    #: The slots that it reads before it sets them, and those that it sets or clears.
    reads: Bits
    kills: Bits
    successors: Sequence[int]
    handler: int | None


class Flow:
    """A position is an index into `tasks`; the one after the last task is the stream's end.

    `shared` slots count as read wherever another stream may be let in, unless `exposed` gives
    fewer for that task. `kept` ones count as read at the end, for a stream that may run again.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        constants: Collection[str],
        shared: frozenset[str] = frozenset(),
        kept: frozenset[str] = frozenset(),
        exposed: Callable[[Task], frozenset[str]] | None = None,
    ) -> None:
        self.tasks = tasks
        self.end = len(tasks)
        self._constants = constants
        self.shared = shared
        self._kept = shared | kept
        self._exposed = exposed or (lambda task: shared)
        self.labels = {t.label: at for at, t in enumerate(tasks) if isinstance(t, LabelSet)}
        #: For each loop's header, the position of its last jump back.
        self.loops: dict[int, int] = {}
        self.forward_edges: Counter[int] = Counter()
        starts = {*range(0, self.end, _LONGEST_BLOCK), *self.labels.values(), self.end}
        for position, task in enumerate(tasks):
            breathe()
            if isinstance(task, _PUBLISHING) or task.on_error != tasks[position - 1].on_error:
                starts.add(position)
            jumps = isinstance(task, _JUMPS)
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
        headers, outer = self._nesting
        found, header = [], headers[bisect_right(headers, position) - 1]
        while header >= 0:
            if position <= self.loops[header]:
                found.append(header)
            header = outer[header]
        return found[::-1]

    @cached_property
    def _nesting(self) -> tuple[list[int], dict[int, int]]:
        """The headers in order, and for each the nearest loop that holds it; -1 is no loop."""
        headers, outer, unfinished = sorted(self.loops), {}, [-1]
        for header in headers:
            while self.loops.get(unfinished[-1], self.end) < header:
                unfinished.pop()
            outer[header] = unfinished[-1]
            unfinished.append(header)
        return [-1, *headers], outer

    def trip_counters(self, position: int) -> list[str]:
        return [slot for header in self.loops_around(position) for slot in self.tasks[header].reads]

    def live_at(self, position: int) -> set[str]:
        """The slots whose present value the task at `position`, or a later one, may read."""
        numbers, live_in = self._liveness
        if position in live_in:
            return set(numbers.names(live_in[position]))
        stop = self._starts[bisect_right(self._starts, position)]
        reads, kills = self._summarise(position, stop)
        live = set(numbers.names(self._live_out(stop))) - kills
        return live.union(reads, numbers.names(self._handler_needs(position)))

    def last_uses(self) -> Iterator[tuple[int, list[str]]]:
        """Each position, with the slots that it touches and that nothing reads afterwards."""
        holds = self._liveness[0].holds
        for start, stop in pairwise(self._starts):
            breathe()
            beyond = self._live_out(stop)
            needed = self._handler_needs(start)
            live: dict[str, bool] = {}
            for position in reversed(range(start, stop)):
                task = self.tasks[position]
                reads, writes = task.reads, task.writes
                dead = [
                    slot
                    for slot in dict.fromkeys((*reads, *writes))
                    if slot not in self._constants
                    and not (live[slot] if slot in live else holds(beyond, slot))
                    and not (needed and holds(needed, slot))
                ]
                yield position, dead
                live.update(dict.fromkeys((*writes, *cleared_by(task)), False))
                live.update(dict.fromkeys(reads, True))

    def left_behind(self, position: int) -> Iterator[tuple[int, int, Iterator[str]]]:
        """For each target of a switch: how many slots die on the way to it, and which."""
        numbers, live_in = self._liveness
        task = self.tasks[position]
        before = union(self._live_out(position + 1), self._handler_needs(position))
        for target in dict.fromkeys(self.successors(position)):
            dead = difference(before, live_in[target])
            local = [
                slot
                for slot in task.reads
                if slot not in self._constants and not numbers.holds(before, slot)
            ]
            yield target, count(dead) + len(local), chain(local, numbers.names(dead))

    def _live_out(self, stop: int) -> Bits:
        live_in = self._liveness[1]
        return reduce(union, (live_in[target] for target in self.successors(stop - 1)), _NONE)

    def _handler(self, position: int) -> int | None:
        label = self.tasks[position].on_error
        return None if label is None else self.labels[label]

    def _handler_needs(self, position: int) -> Bits:
        handler = self._handler(position)
        return _NONE if handler is None else self._liveness[1][handler]

    def _summarise(self, start: int, stop: int) -> tuple[list[str], set[str]]:
        reads: list[str] = []
        kills: set[str] = set()
        for task in self.tasks[start:stop]:
            reads += [s for s in task.reads if s not in kills and s not in self._constants]
            kills.update(task.writes, cleared_by(task))
        return reads, kills

    def _blocks(self) -> tuple[SlotNumbers, list[_Block]]:
        spans = list(pairwise(self._starts))
        # Most slots live and die within one block, and need no number.
        crossing = sorted(self._kept)
        for start, stop in spans:
            breathe()
            crossing += self._summarise(start, stop)[0]
        numbers = SlotNumbers(crossing)
        exposed_bits = cache(numbers.bits)
        blocks = []
        for start, stop in spans:
            breathe()
            reads, kills = map(numbers.bits, self._summarise(start, stop))
            if isinstance(self.tasks[start], _PUBLISHING):
                reads = union(reads, exposed_bits(self._exposed(self.tasks[start])))
            successors = self.successors(stop - 1)
            blocks.append(_Block(start, reads, kills, successors, self._handler(start)))
        return numbers, blocks

    @cached_property
    def _liveness(self) -> tuple[SlotNumbers, dict[int, Bits]]:
        """What is live at the start of each block."""
        numbers, blocks = self._blocks()
        live_in: dict[int, Bits] = dict.fromkeys(self._starts, _NONE)
        live_in[self.end] = numbers.bits(self._kept)
        before: dict[int | None, list[int]] = defaultdict(list)
        for index, block in enumerate(blocks):
            breathe()
            for target in (*block.successors, block.handler):
                before[target].append(index)
        # The last block first, so that one visit settles all code outside loops.
        stale = list(range(1 - len(blocks), 1))
        queued = [True] * len(blocks)
        while stale:
            breathe()
            index = -heappop(stale)
            queued[index] = False
            start, reads, kills, successors, handler = blocks[index]
            live = reduce(union, (live_in[target] for target in successors), _NONE)
            live = union(difference(live, kills), reads)
            if handler is not None:
                live = union(live, live_in[handler])
            if live != live_in[start]:
                live_in[start] = live
                for earlier in before[start]:
                    if not queued[earlier]:
                        queued[earlier] = True
                        heappush(stale, -earlier)
        return numbers, live_in
