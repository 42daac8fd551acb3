"""The traced twin of a loaded program: the same steps, with calls to a recorder written in."""

import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

from anabranch.gil import compiling, this_thread
from anabranch.native.gates import Gates
from anabranch.native.notes import Note
from anabranch.native.tally import Ledger
from anabranch.ops import Op
from anabranch.program.bound import BoundFunction, BoundStream
from anabranch.program.tasks import Free, Kernel, LabelSwitch, Task
from anabranch.runtime.loader import LoadedProgram, Steps
from anabranch.runtime.statements import Statements
from anabranch.runtime.steps import Step, pick
from anabranch.traces.recorder import Folded, Recorder
from anabranch.traces.records import Listing
from anabranch.traces.sites import first_sites, list_program


class TracedStatements(Statements):
    """Counts each task but frees and gotos, which follow from the task before them."""

    def __init__(self, steps: "TracedSteps", foldable: frozenset[str], in_locals: bool) -> None:
        super().__init__(steps.stream, foldable, in_locals)
        self._first = steps.first_site
        self._makers: dict[str, int] = {}
        self._unmarked: int | None = None
        self.lines.append((2, "mark, jumped, counts = run.recording_tools"))

    def distribute(self, position: int, task: Task) -> None:
        self._unmarked = position
        super().distribute(position, task)
        if isinstance(task, Kernel):
            if self._unmarked is not None:
                # It was written as a statement, such as `x += y`, and not as an expression.
                result = self.load(task.outputs[-1]) if task.outputs else "None"
                self.line(self._mark(result, task.inputs), position)
            self._makers.update(dict.fromkeys(task.outputs, self._first + position))
        elif not isinstance(task, Free):
            self.line(f"counts[{self._first + position}] += 1")

    def switch_index(self, position: int, task: LabelSwitch) -> str:
        index = super().switch_index(position, task)
        site = self._first + position
        trips = "".join(f"{trip}, " for trip in self._trips(position))
        if task.truth:
            index = f"1 if {index} else 0"
            if len(task.labels) == 2:
                return f"jumped({site}, {index}, ({trips}))"
        table = f"{len(task.labels)}, {task.default is not None}"
        return f"{self.bind(_switch)}(run.recorder, {site}, {index}, {table}, ({trips}))"

    def _call(self, op: Op, task: Kernel, operands: list[str]) -> str:
        return self._mark(f"({super()._call(op, task, operands)})", task.inputs)

    def _mark(self, result: str, inputs: Sequence[str]) -> str:
        position, self._unmarked = self._unmarked, None
        assert position is not None
        operands = [
            self.bind(Folded(self._makers[slot])) if slot in self._folded else self.load(slot)
            for slot in inputs
        ]
        rest = ", ".join([*self._trips(position), *operands])
        return f"mark({self._first + position}, {result}, {rest})"

    def _trips(self, position: int) -> list[str]:
        """A loop that has no counter of its own goes by the passes of its header."""
        return [
            self.load(counter[0])
            if (counter := self.stream.tasks[header].reads)
            else f"counts[{self._first + header}]"
            for header in self.stream.flow.loops_around(position)
        ]


def _switch(
    recorder: Recorder, site: int, index: Any, size: int, has_default: bool, trips: tuple[int, ...]
) -> int:
    number = index if type(index) is int and 0 <= index < size else pick(index, size, has_default)
    recorder.jumped(site, number if 0 <= number < size else size, trips)
    return number


class TracedSteps(Steps):
    def __init__(self, twin: "Twin", stream: BoundStream, native: bool, proved: bool) -> None:
        self.first_site = twin.first_sites[stream]
        self._hooked = twin.hooked
        self._ledger = twin.ledger
        super().__init__(stream, native, proved)
        if self.gates:
            twin.notes[self.first_site] = self.gates.notes

    def _new_gates(self) -> Gates:
        from anabranch.native.probe import TallyProbe

        gates = super()._new_gates()
        gates.probe = TallyProbe(self._ledger, self.stream, self.first_site)
        return gates

    def _new_statements(self, in_locals: bool) -> Statements:
        # A hook is shown every operand, so each has to be stored.
        return TracedStatements(self, frozenset() if self._hooked else self._foldable, in_locals)

    def __missing__(self, code: int) -> Step:
        with this_thread.cursor.recorder.compiling():
            return super().__missing__(code)


class Twin:
    """It does not refer to its original, so the two are unloaded together."""

    def __init__(self, original: LoadedProgram, hooked: bool) -> None:
        bound = [function.bound for function in original.functions.values()]
        self.hooked = hooked
        self.first_sites = first_sites(bound)
        self.listing = _listings.get(bound[0]) or _listings.setdefault(
            bound[0], list_program(bound)
        )
        sites = self.listing.sites
        self.ledger = Ledger(len(sites), sum(len(site.targets) for site in sites))
        #: What specialising found in each stream that may run native code, by its first site.
        self.notes: dict[int, dict[int, Note]] = {}
        native = original.native and not hooked
        self.program = LoadedProgram(bound, native, original.proved, partial(TracedSteps, self))


_twins = weakref.WeakKeyDictionary[LoadedProgram, dict[bool, Twin]]()
#: One listing serves every mix of argument types, so that their runs add up in a view.
_listings = weakref.WeakKeyDictionary[BoundFunction, Listing]()


def traced_twin(program: LoadedProgram, hooked: bool) -> Twin:
    twins = _twins.setdefault(program, {})
    if hooked not in twins:
        with compiling():
            twins.setdefault(hooked, Twin(program, hooked))
    return twins[hooked]
