"""Facts about a stream's tasks that hold for every region in it."""

from collections import Counter
from functools import cached_property

from anabranch.ops import Op
from anabranch.program.bound import BoundStream
from anabranch.program.tasks import Call, Free, Identity, Kernel, LabelGoto, LabelSet, LabelSwitch

_LONGEST_ARM = 10
_LONGEST_RUN = 700
_CHEAP = frozenset({"add", "sub", "mul", "neg", "and", "or", "xor", "lshift", "rshift"})
_LIST_READERS = frozenset({"join", "array", "reshape", "fill", "pad", "transpose", "split", "tile"})


class Survey:
    def __init__(self, stream: BoundStream) -> None:
        self.stream = stream
        self._changed: dict[int, frozenset[str]] = {}

    def op(self, position: int) -> Op | None:
        task = self.stream.tasks[position] if position < len(self.stream.tasks) else None
        return self.stream.function.code.op(task.op) if isinstance(task, Kernel) else None

    def rule(self, position: int) -> str | None:
        return op.rule if (op := self.op(position)) else None

    @cached_property
    def calls_itself(self) -> bool:
        """Only in a function whose frames are nothing but their slots."""
        function = self.stream.function
        calls = (task for task in self.stream.tasks if isinstance(task, Call))
        is_plain = len(function.streams) == 1 and not function.catches
        return is_plain and any(call.function == function.name for call in calls)

    @cached_property
    def iterators(self) -> frozenset[str]:
        """The slots of loops' own iterators."""
        tasks = enumerate(self.stream.tasks)
        return frozenset(s for at, task in tasks if self.rule(at) == "iter" for s in task.writes)

    @cached_property
    def iterator_numbers(self) -> frozenset[int]:
        return frozenset(self.stream.function.slots[slot] for slot in self.iterators)

    @cached_property
    def variables(self) -> frozenset[str]:
        """The slots that may be cleared only of arrays: all that no task clears outright."""
        cleared = {slot for t in self.stream.tasks if isinstance(t, Free) for slot in t.slots}
        cleared.update(
            slot for t in self.stream.tasks if isinstance(t, Identity) for slot in t.moves
        )
        return frozenset(self.stream.function.slots.keys() - cleared)

    @cached_property
    def lasting_numbers(self) -> frozenset[int]:
        """The numbers of the variables that are assigned once, and so hold on to their objects."""
        function = self.stream.function
        writes = Counter(slot for task in self.stream.tasks for slot in task.writes)
        writes.update(function.record.parameters)
        return frozenset(function.slots[slot] for slot in self.variables if writes[slot] == 1)

    @cached_property
    def cuts(self) -> frozenset[int]:
        """Gates at which a long run outside loops is cut, so that each part compiles on its own."""
        cuts, last, in_loop_until = set(), 0, -1
        for position in range(len(self.stream.tasks)):
            in_loop_until = max(in_loop_until, self.stream.flow.loops.get(position, -1))
            if position > max(last + _LONGEST_RUN, in_loop_until) and self.rounds(position):
                cuts.add(last := position)
        return frozenset(cuts)

    def rounds(self, position: int) -> bool:
        return (op := self.op(position)) is not None and op.rounds

    def changed_in_loop(self, header: int) -> frozenset[str]:
        if header not in self._changed:
            tasks = self.stream.tasks[header : self.stream.flow.loops.get(header, header - 1) + 1]
            advanced = {slot for task in tasks for slot in task.reads} & self.iterators
            self._changed[header] = frozenset({s for task in tasks for s in task.writes} | advanced)
        return self._changed[header]

    def short_arms(self, position: int) -> tuple[list[range], int] | None:
        """The arms of a two-way switch and their join, if both are just a little arithmetic."""
        tasks, flow, arms, joins = self.stream.tasks, self.stream.flow, [], set()
        for start in flow.successors(position):
            stop = start + 1
            while stop < min(start + _LONGEST_ARM, len(tasks)) and self._is_cheap(stop):
                stop += 1
            if stop == len(tasks) or not isinstance(tasks[stop], LabelSet | LabelGoto):
                return None
            if start <= position or start in flow.loops or tasks[start].writes:
                return None
            arms.append(range(start, stop))
            joins.add(flow.successors(stop)[0] if isinstance(tasks[stop], LabelGoto) else stop)
        join = joins.pop()
        return (arms, join) if len(arms) == 2 and not joins and join > position else None

    def _is_cheap(self, position: int) -> bool:
        task = self.stream.tasks[position]
        if not isinstance(task, Kernel):
            return isinstance(task, Free) or (isinstance(task, Identity) and not task.casts)
        name, constants = task.op.removeprefix("i"), self.stream.function.constants
        by_constant = name in ("floordiv", "mod") and type(constants.get(task.inputs[-1])) is int
        return by_constant or name in _CHEAP

    def is_read_at_once(self, position: int, nested: bool = False) -> bool:
        """Whether the list made here only goes into a function such as `np.concatenate`."""
        tasks = self.stream.tasks
        if not tasks[position].writes or (slot := tasks[position].writes[0]) in self.variables:
            return False
        for at in range(position + 1, min(position + 200, len(tasks))):
            if isinstance(tasks[at], LabelSet | LabelGoto | LabelSwitch):
                return False
            if slot in tasks[at].reads:
                rule = self.rule(at)
                is_index = rule in ("getitem", "setitem") and tasks[at].reads.index(slot) == 1
                is_nested = rule in ("list", "tuple") and self.is_read_at_once(at, nested=True)
                # Unpacking would let out the lists within.
                is_unpacked = rule == "identity" and len(tasks[at].writes) > 1 and not nested
                return is_index or is_nested or is_unpacked or rule in _LIST_READERS
        return False
