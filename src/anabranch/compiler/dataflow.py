"""A straight run of pure nodes, as jobs that may run in any order that their operands allow."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import CellType, EllipsisType
from typing import Any

import numpy as np

from anabranch.gil import breathe
from anabranch.graph.nodes import Apply, Assign, Constant, Node, Value, values_read, values_written
from anabranch.ops import Effect
from anabranch.ops.forks import largest_plain

_PURE = (Effect.FRESH, Effect.VIEW)
_NUMBER_TYPES = (bool, int, float, complex)
#: The rules whose result is much smaller than the operand that they read through.
REDUCING = frozenset({"reduce", "spread", "norm"})
#: Those that look at an array's shape alone.
DESCRIBING = frozenset({"describe", "len"})
#: Those that read only a part of their first operand.
PICKING = frozenset({"getitem", "take"})


def _is_inert(value: Any) -> bool:
    """Whether no op can reach the user's code through this constant."""
    kind = type(value)
    if kind is tuple:
        return all(map(_is_inert, value))
    if kind is type:
        return value in _NUMBER_TYPES or value.__module__ == "numpy"
    if kind in (str, bytes, EllipsisType) or issubclass(kind, np.dtype):
        return True
    return largest_plain([value]) is not None


def reads_outside(node: Node) -> bool:
    """A read of a global or a closure cell, which no pure op can change."""
    if type(node) is not Apply or not all(isinstance(value, Constant) for value in node.inputs):
        return False
    holders = [type(value.value) for value in node.inputs if isinstance(value, Constant)]
    return node.op.rule == "global" or (node.op.rule == "getattr" and holders[0] is CellType)


def is_pure(node: Node) -> bool:
    """Whether a node changes nothing but its own results, given plain operands."""
    if isinstance(node, Assign):
        allowed = all(target.dtype is None for target in node.targets)
    elif type(node) is Apply and node.op.savable:
        allowed = node.op.effect_of_call(len(node.inputs), node.keywords) in _PURE
    else:
        return False
    return allowed and all(_is_inert(v.value) for v in values_read(node) if isinstance(v, Constant))


def is_heavy(node: Node) -> bool:
    return type(node) is Apply and bool(node.op.cost)


@dataclass(eq=False, slots=True)
class Job:
    node: Apply
    parents: list["Job"]
    #: Its place in the source.
    number: int
    #: Nanoseconds for each element, and 0 for a light job.
    cost: float
    #: It is heavy, or needs a heavy job's result.
    costly: bool
    children: list["Job"] = field(default_factory=list)

    @property
    def rule(self) -> str | None:
        return self.node.op.rule


class Dataflow:
    """Jobs write only new temporaries, so until `commit` the run can be given up without trace."""

    def __init__(self, nodes: Sequence[Node], mentions: Counter[Value]) -> None:
        self.jobs: list[Job] = []
        self.makers: dict[Value, Job] = {}
        #: Reads of globals and cells, to be made before the guard.
        self.outside_reads: list[Apply] = []
        self._current: dict[Value, Value] = {}
        inside: Counter[Value] = Counter()
        read_first: set[Value] = set()
        for node in nodes:
            breathe()
            reads = values_read(node)
            inside.update((*reads, *values_written(node)))
            read_first.update(value for value in reads if value not in self._current)
            self._add(node, tuple(self._current.get(value, value) for value in reads))
        # What a loop's next trip reads is needed too, though nothing outside mentions it.
        needed = [v for v in self._current if mentions[v] > inside[v] or v in read_first]
        self.commit = Assign(
            tuple(needed), tuple(self._current[value] for value in needed), source=nodes[-1].source
        )

    def _add(self, node: Node, inputs: tuple[Value, ...]) -> None:
        outputs = inputs
        if isinstance(node, Apply):
            outputs = tuple(Value() for _ in node.outputs)
            twin = Apply(node.op, inputs, outputs, node.keywords, source=node.source)
            if reads_outside(node):
                self.outside_reads.append(twin)
            else:
                parents = [*dict.fromkeys(self.makers[v] for v in inputs if v in self.makers)]
                cost = node.op.cost or 0.0
                costly = cost > 0 or any(parent.costly for parent in parents)
                job = Job(twin, parents, len(self.jobs), cost, costly)
                self.jobs.append(job)
                self.makers.update(dict.fromkeys(outputs, job))
                for parent in parents:
                    parent.children.append(job)
        self._current.update(zip(values_written(node), outputs, strict=True))

    def given(self) -> list[Value]:
        """The operands that come from outside: variables, and constants that are arrays."""
        operands = dict.fromkeys(value for job in self.jobs for value in job.node.inputs)
        return [value for value in operands if value not in self.makers and _may_be_array(value)]

    def take_out(self, early: Sequence[Job]) -> None:
        """Treat the results of these jobs, whose parents are among them, as given."""
        taken = set(early)
        self.jobs = [job for job in self.jobs if job not in taken]
        self.makers = {value: job for value, job in self.makers.items() if job not in taken}
        for job in self.jobs:
            job.parents = [parent for parent in job.parents if parent not in taken]

    def sizing_values(self, jobs: Iterable[Job]) -> list[Value]:
        """The given values whose size tells how much work these jobs have."""
        found: dict[Value, None] = {}
        waiting = list(jobs)
        seen = set(waiting)
        for job in waiting:
            for position, value in enumerate(job.node.inputs):
                if maker := self.makers.get(value):
                    if not (maker in seen or maker.rule in REDUCING or maker.rule in DESCRIBING):
                        seen.add(maker)
                        waiting.append(maker)
                elif _may_be_array(value) and (position or job.rule not in PICKING):
                    found[value] = None
        return list(found)


def _may_be_array(value: Value) -> bool:
    return not isinstance(value, Constant) or (largest_plain([value.value]) or 0) > 0


def ancestors_first(roots: Iterable[Job], done: set[Job]) -> Iterator[Job]:
    """Each root after its ancestors, depth first. Jobs in `done` are skipped, and join it."""
    for root in roots:
        stack = [] if root in done else [(root, iter(root.parents))]
        while stack:
            job, parents = stack[-1]
            parent = next((each for each in parents if each not in done), None)
            if parent is None:
                stack.pop()
                done.add(job)
                yield job
            else:
                stack.append((parent, iter(parent.parents)))


def low_memory_order(jobs: Sequence[Job]) -> Sequence[Job]:
    """Finishing one result before the next is begun, unless the source's order holds less."""
    depth_first = list(ancestors_first((job for job in jobs if not job.children), set()))
    return min(depth_first, jobs, key=_most_arrays_held)


def _most_arrays_held(order: Sequence[Job]) -> int:
    readers = {job: len(job.children) for job in order}
    large: set[Job] = set()
    held = most = 0
    for job in order:
        shrinks = job.rule in REDUCING or job.rule in DESCRIBING
        if not shrinks and (job.cost or not job.parents or not large.isdisjoint(job.parents)):
            large.add(job)
            held += 1
        most = max(most, held)
        for parent in job.parents:
            readers[parent] -= 1
            held -= not readers[parent] and parent in large
    return most


def threshold_for(nanoseconds: float, cost: float) -> int:
    """The size at which work of this cost for each element takes so long."""
    return math.ceil(nanoseconds / cost)
