"""A recursive function's tasks as one Python function, whose calls are Python's own.

A *routine* keeps its slots in locals. When it needs the cursor, or a task fails, the exception's
traceback holds every call that was under way, and those become ordinary frames.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from types import TracebackType
from typing import Any

from anabranch.program.bound import BoundFunction
from anabranch.program.tasks import Call, Free, Return, Task
from anabranch.runtime.statements import Statements
from anabranch.runtime.steps import StepWriter, failed_position

#: `routine(cursor, fuel, room, *arguments)`, where `room` is how much deeper it may go.
Routine = Callable[..., Any]
_MOST_TASKS = 500


class Suspended(BaseException):
    """Carries what a step would have returned."""


def with_routines(functions: Sequence[BoundFunction]) -> set[str]:
    """The short functions that may recur, and whose frames are nothing but their slots."""
    calls = {
        each.name: {task.function for task in each.streams[0].tasks if isinstance(task, Call)}
        for each in functions
        if len(each.streams) == 1 and len(each.streams[0].tasks) <= _MOST_TASKS
        if not (each.catches or each.record.read_only)
    }
    # What cannot be put in order has a cycle below it.
    sorter = TopologicalSorter(calls)
    with suppress(CycleError):
        sorter.prepare()
    while ready := sorter.get_ready():
        sorter.done(*ready)
        for name in ready:
            calls.pop(name, None)
    return calls.keys() & chain.from_iterable(calls.values())


class RoutineWriter(StepWriter):
    def __init__(self, out: Statements, gates: Container[int], callees: Mapping[str, Any]) -> None:
        super().__init__(out, 0, gates)
        out.leaving = "raise Suspended({})"
        out.namespace.update(Suspended=Suspended, __function__=out.stream.function.name)
        self._callees, self._past_gate = callees, None

    def write(self) -> None:
        out = self.out
        out.indent = 1
        out.keeps_variables = not self._may_make_arrays(0, self.flow.end)
        tested = {
            slot for task in self.stream.tasks if isinstance(task, Free) for slot in task.arrays
        }
        for slot in () if out.keeps_variables else sorted(tested - {*self._parameters}):
            out.line(f"{out.store(slot)} = None")
        out.line("for _ in fuel: break")
        out.line("else: room = 0")
        out.line(f"if not room: {out.leave(0)}")
        self._drain(self._jump(0, -1))

    @property
    def _parameters(self) -> tuple[str, ...]:
        return tuple(self.stream.function.record.parameters)

    def _may_enter_loop(self) -> bool:
        return not self._loops or super()._may_enter_loop()

    def _for_cursor(self, position: int, task: Task | None) -> Counter[int] | None:
        out = self.out
        if isinstance(task, Return):
            out.line(f"return {out.consume([task.value])[0] if task.value else None}", position)
            out.take_frees()
            return Counter()
        if not (isinstance(task, Call) and task.function in self._callees):
            return super()._for_cursor(position, task)
        arguments = ", ".join(out.consume(task.inputs))
        callee = out.bind(self._callees[task.function])
        out.line(
            f"{out.store(task.output)} = {callee}.routine(run, fuel, room - 1, {arguments})",
            position,
        )
        out.settle()
        return None

    def routine(self) -> Routine:
        names = ", ".join(map(self.out.load, self._parameters))
        return self._define(f"run, fuel, room, {names}", self._body())


def calls_under_way(traceback: TracebackType | None) -> Iterator[tuple[str, dict[int, Any], int]]:
    """The routines at the top of a traceback: their functions, slots and positions."""
    while traceback and (name := traceback.tb_frame.f_globals.get("__function__")) is not None:
        variables = traceback.tb_frame.f_locals.items()
        slots = {int(key[1:]): value for key, value in variables if key[0] == "v"}
        yield name, slots, failed_position(traceback) or 0
        traceback = traceback.tb_next
