"""Where a stream enters native code, and whether that pays.

Results must not depend on earlier calls. So an op whose native form rounds differently always has
a gate, and runs natively whenever its operands' types allow. Every other op gives NumPy's very
bits, and is run by whichever processor has proved quicker.
"""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np

from anabranch.native.budget import Budget
from anabranch.native.feedback import Feedback
from anabranch.native.notes import Note
from anabranch.native.survey import Survey
from anabranch.program.bound import BoundStream
from anabranch.program.tasks import Free, Identity, Kernel, LabelGoto, LabelSet, LabelSwitch

if TYPE_CHECKING:
    from anabranch.native.regions.request import Probe

Step = Callable[[list[Any], Any], int]

#: For tests: compile whatever can be compiled, however little it gains.
EAGER = False


class Gates:
    """A step's code is a position, plus `bypass` for Python or twice that for one task alone."""

    def __init__(
        self,
        stream: BoundStream,
        steps: dict[int, Step],
        moved: Callable[[int | None], None],
        probe: "Probe | None" = None,
    ) -> None:
        self.stream = stream
        self.survey = Survey(stream)
        self.budget = Budget(len(stream.tasks))
        #: The extents that any gate has seen change, which spares the others finding out.
        self.unsteady: set[tuple[str, int, int]] = set()
        #: The code that holds each kernel, by the kernel's name.
        self.kernels: WeakValueDictionary[str, Any] = WeakValueDictionary()
        self.steps = steps
        self.probe = probe
        self.bypass = len(stream.tasks) + 1
        self.notes: dict[int, Note] = {}
        self.lock = threading.RLock()
        self._moved = moved
        #: For an op that rounds, an operand and the types that rule native code out: Python tests
        #: for those itself, and comes to the gate only with others.
        self.shortcuts: dict[int, tuple[str, type, type | None]] = {}
        self._closed: set[int] = set()
        #: Gates that are closed only until the budget allows another compile.
        self.resting: set[int] = set()
        #: While any gate is in use, its function's calls need frames.
        self.displaces_routine = False
        self.in_use: set[int] = set()
        #: Until it has been tried in vain, with what Python has been seen to give so far.
        self.tries_recursion = self.survey.calls_itself
        self._gates: dict[int, Any] = {}
        in_loops = {at for header, last in stream.flow.loops.items() for at in range(header, last)}
        in_loops.update(range(len(stream.tasks)) if self.survey.calls_itself else ())
        kernels = (at for at in in_loops if isinstance(stream.tasks[at], Kernel))
        self.feedback = Feedback(kernels, self._promote)
        self.positions = {*stream.flow.loops, *filter(self.survey.rounds, range(len(stream.tasks)))}
        self.positions.update([0] * self.survey.calls_itself)
        for position in range(len(stream.tasks)):
            if position == 0 or not self._may_be_native(position - 1):
                self.positions.update(self._start_after(position))

    def _may_be_native(self, position: int) -> bool:
        task = self.stream.tasks[position]
        if isinstance(task, Kernel):
            return self.stream.function.code.op(task.op).rule is not None
        return isinstance(task, Identity | Free | LabelSet | LabelGoto | LabelSwitch)

    def _start_after(self, position: int) -> list[int]:
        """The first task from here, if there may be enough native work from there on."""
        tasks = self.stream.tasks
        while position < len(tasks) and isinstance(tasks[position], Free):
            position += 1
        for ahead in range(position, len(tasks)):
            task = tasks[ahead]
            if not self._may_be_native(ahead):
                break
            if isinstance(task, LabelSet | LabelGoto | LabelSwitch) or (
                isinstance(task, Kernel)
                and self.stream.function.code.op(task.op).rule not in _SLIGHT
            ):
                return [position]
        return []

    def open_after(self, position: int) -> None:
        """Python had to run the task before this position."""
        for start in self._start_after(position):
            if not (start in self.positions or start in self._closed or start in self.shortcuts):
                self.positions.add(start)
                self._moved(start)

    def close(self, position: int) -> None:
        self._closed.add(position)
        self.positions.discard(position)
        self.in_use.discard(position)
        self._moved(position)

    def rest(self, position: int) -> None:
        self.resting.add(position)
        self.close(position)

    def wake(self) -> None:
        if self.budget.allows():
            rested, self.resting = self.resting, set()
            self._reopen(rested)

    def _reopen(self, positions: set[int]) -> None:
        self._closed -= positions
        self.positions |= positions
        self._moved(None)
        for position in positions:
            self.steps.pop(position, None)

    def add_shortcut(self, position: int, slot: str, value: Any) -> None:
        if position not in self.shortcuts:
            items = value.dtype.type if type(value) is np.ndarray else None
            self.shortcuts[position] = slot, type(value), items
            self.positions.discard(position)
            self.in_use.discard(position)
            self._moved(position)

    def _promote(self, position: int) -> None:
        """Python has run a task so often that its loops are to be compiled round it."""
        flow, self.tries_recursion = self.stream.flow, self.survey.calls_itself
        header = 0 if self.survey.calls_itself else flow.loops_around(position)[0]
        last = flow.end if self.survey.calls_itself else flow.loops[header]
        for code, gate in list(self._gates.items()):
            if header <= code <= last:
                gate.start_afresh()
                self.steps.pop(code, None)
        self._reopen({at for at in self._closed if header <= at <= last})

    def step(self, code: int) -> Step | None:
        """The step for a code, unless that is Python's."""
        position, single = code % self.bypass, code >= 2 * self.bypass
        if not (single or code in self.positions or code in self.shortcuts):
            return None
        self.in_use.update({code} & self.positions)
        if code not in self._gates:
            from anabranch.native.support import linking

            linking.start_early()
            from anabranch.native.gate import Gate

            self._gates[code] = Gate(self, position, single)
        return self._gates[code].step  # type: ignore[no-any-return]

    def warm(self, slots: list[Any]) -> None:
        """Compile the stream's start for such a frame, running none of the user's code."""
        if self.step(0):
            self._gates[0].warm(slots)


#: Rules that do next to nothing, and so never make a region worth entering.
_SLIGHT = frozenset(
    {"identity", "global", "getattr", "tuple", "list", "slice", "range", "is", "check_bound"}
    | {"isinstance", "describe", "len", "iter"}
)
