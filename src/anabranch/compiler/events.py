"""Orders lanes with the fewest events, and frees each value once every lane is done with it."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from anabranch.compiler.dataflow import Job
from anabranch.compiler.signals import Activate, Record, Release, Wait
from anabranch.gil import breathe
from anabranch.graph.nodes import Block, Value

#: For each lane, the turn of its last job that is known to be over.
Clock = dict[int, int]
#: How many hand-overs a lane may be ahead of those who read them. It bounds what piles up.
_MOST_AHEAD = 1


@dataclass(eq=False, slots=True)
class _Step:
    lane: int
    #: Its place in the order that all lanes keep to.
    turn: int
    clock: Clock = field(default_factory=dict)
    #: Its waits, its job and its frees; and then what tells other lanes that it is over.
    work: Block = field(default_factory=list)
    signals: Block = field(default_factory=list)


class Fork:
    """`start` is the parent's block up to where it has nothing left to do, and `join` the rest."""

    def __init__(
        self, order: Sequence[Job], lane: Mapping[Job, int], keep: Iterable[Value]
    ) -> None:
        self._steps = {job: _Step(lane[job], turn) for turn, job in enumerate(order)}
        self._opening = _Step(0, -1)
        self._latest = {0: self._opening}
        self._bodies: dict[int, Block] = {0: []}
        self._readers: dict[int, deque[_Step]] = defaultdict(deque)
        self._uses: dict[Value, Clock] = {}
        for job, step in self._steps.items():
            self._uses.update((value, {}) for value in job.node.outputs)
            for value in (*job.node.inputs, *job.node.outputs):
                if value in self._uses:
                    self._uses[value][step.lane] = step.turn
        #: What side streams touch. The parent's own liveness frees the rest.
        self.shared = tuple(value for value, uses in self._uses.items() if any(uses))
        self._unfreed = set(self.shared).difference(keep)
        self._finished: list[Value] = []

        for job, step in self._steps.items():
            breathe()
            self._add(job, step)
        closing = _Step(0, len(order))
        self._wait_for(closing, list(self._latest.values()))
        self._free(closing)
        for step in (self._opening, *self._steps.values()):
            self._bodies[step.lane] += (*step.work, *step.signals)
        self.start, self.join = self._bodies[0], closing.work

    def _add(self, job: Job, step: _Step) -> None:
        needs = [self._steps[parent] for parent in job.parents]
        for other in {need.lane for need in needs} - {step.lane}:
            self._readers[other].append(step)
        readers = self._readers[step.lane]
        while job.cost and len(readers) > _MOST_AHEAD:
            needs.append(readers.popleft())
        if step.lane not in self._latest:
            # An activation orders just as an event does.
            own = [self._opening, *(need for need in needs if need.lane == 0)]
            starter = self._latest[step.lane] = max(own, key=lambda need: need.turn)
            body = self._bodies[step.lane] = []
            starter.signals.append(Activate(body, source=job.node.source))
        self._wait_for(step, needs)
        step.work.append(job.node)
        for value in dict.fromkeys((*job.node.inputs, *job.node.outputs)):
            if value in self._unfreed and max(self._uses[value].values()) == step.turn:
                self._finished.append(value)
        self._free(step)

    def _wait_for(self, step: _Step, needs: list[_Step]) -> None:
        clock = step.clock = {**self._latest[step.lane].clock, step.lane: step.turn}
        self._latest[step.lane] = step
        # The latest first, since only a later step can imply an earlier one.
        for need in sorted(needs, key=lambda need: -need.turn):
            if clock.get(need.lane, -1) < need.turn:
                need.signals.append(record := Record())
                step.work.append(Wait(record))
                for lane, turn in need.clock.items():
                    clock[lane] = max(turn, clock.get(lane, -1))

    def _free(self, step: _Step) -> None:
        over = {
            value: None
            for value in self._finished
            if all(step.clock.get(lane, -1) >= turn for lane, turn in self._uses[value].items())
        }
        if over:
            self._finished = [value for value in self._finished if value not in over]
            step.work.append(Release(tuple(over)))
