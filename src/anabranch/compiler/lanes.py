"""Shares jobs out over lanes, one for each stream, by playing the run through on rough costs."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise

from anabranch.compiler.dataflow import DESCRIBING, Job, ancestors_first, low_memory_order
from anabranch.gil import breathe
from anabranch.ops import Effect

#: In the units of `Job.cost`.
_UNKNOWN_COST = 20.0
_HAND_OFF = 1.0
_LIGHT_COSTS: dict[str | None, float] = {"spread": 3.0, "matmul": 3.0}
_USUAL_LIGHT_COST = 0.5


def duration(job: Job) -> float:
    if job.cost:
        return _UNKNOWN_COST if job.cost == float("inf") else job.cost
    if job.node.op.effect is Effect.VIEW or job.rule in DESCRIBING:
        return 0.0
    return _LIGHT_COSTS.get(job.rule, _USUAL_LIGHT_COST)


class Lanes:
    """Lane 0 is the parent stream. Every lane keeps to `order`, so no wait can deadlock.

    A heavy job goes where it could start first. A light one stays with the heavy job that it
    feeds or follows, so that the native processor finds whole chains to fuse.
    """

    def __init__(self, jobs: Sequence[Job], count: int) -> None:
        self.order: list[Job] = []
        self.lane: dict[Job, int] = {}
        self._placed: set[Job] = set()
        self._ends: dict[Job, float] = {}
        self._free_at = [0.0] * count
        self._heavy_spans: list[tuple[float, float]] = []
        # A job that joins lanes would stall its own, so it waits for a few more heavy jobs.
        joins: deque[tuple[int, Job]] = deque()
        order = low_memory_order(jobs)
        for job in order:
            breathe()
            if job.cost:
                while joins and len(self._heavy_spans) - joins[0][0] >= count:
                    self._place(joins.popleft()[1])
                self._place(job)
            elif job.costly:
                lanes = {self.lane.get(parent) for parent in job.parents if parent.costly}
                if len(lanes) == 1 and None not in lanes:
                    self._place(job)
                else:
                    joins.append((len(self._heavy_spans), job))
        for job in order:
            self._place(job)

    @property
    def overlaps(self) -> bool:
        """Whether two heavy jobs ever run at once."""
        return any(later[0] < first[1] for first, later in pairwise(sorted(self._heavy_spans)))

    def jobs_by_lane(self) -> list[list[Job]]:
        numbers = sorted(set(self.lane.values()))
        return [[job for job in self.order if self.lane[job] == number] for number in numbers]

    def _place(self, job: Job) -> None:
        """Give a lane to a job and to those of its ancestors that have none yet."""
        group = list(ancestors_first([job], self._placed))
        needs = [parent for each in group for parent in each.parents if parent in self.lane]
        if job.cost:
            lane = min(range(len(self._free_at)), key=lambda lane: self._start(lane, needs))
        else:
            lane = min((self.lane[parent] for parent in needs if parent.costly), default=0)
        for each in group:
            start = self._start(lane, each.parents)
            self._ends[each] = self._free_at[lane] = start + duration(each)
            self.lane[each] = lane
            self.order.append(each)
            if each.cost:
                self._heavy_spans.append((start, self._ends[each]))

    def _start(self, lane: int, needs: Sequence[Job]) -> float:
        arrivals = (self._ends[need] + _HAND_OFF * (self.lane[need] != lane) for need in needs)
        return max([self._free_at[lane], *arrivals])
