"""Loads a program: binds its names once, and distributes its tasks to steps as they are reached."""

import threading
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from anabranch.native.gates import Gates
from anabranch.program.bound import BoundFunction, BoundStream
from anabranch.program.code import Code
from anabranch.runtime.routines import Routine, RoutineWriter, with_routines
from anabranch.runtime.statements import Statements, foldable_slots
from anabranch.runtime.steps import Step, StepWriter


class Steps(dict[int, Step]):
    """A stream's steps by position. `position + bypass` is the Python step behind a gate."""

    def __init__(self, stream: BoundStream, native: bool, proved: bool) -> None:
        self.stream = stream
        self.bypass = len(stream.tasks) + 1
        self._proved = proved
        self._lock = threading.RLock()
        self._python: dict[int, Step] = {}
        self._reach: dict[int, range] = {}
        #: The steps of the functions that its routine may call, if it may have one.
        self.callees: Mapping[str, Steps] = {}
        self.gates = self._new_gates() if native and proved else None

    def _new_gates(self) -> Gates:
        return Gates(self.stream, self, self._forget_python_steps)

    def _new_statements(self, in_locals: bool) -> Statements:
        return Statements(self.stream, self._foldable, in_locals)

    def __missing__(self, code: int) -> Step:
        with self._lock:
            step = self.gates.step(code) if self.gates else None
            if step is None:
                position = code % self.bypass
                step = self._python.get(position) or self._write(position)
                self._python[position] = step
            self[code] = step
            return step

    def _forget_python_steps(self, gate: int | None) -> None:
        """A gate has opened or closed, so the steps that lead to it end in the wrong place.

        None stands for every gate.
        """
        with self._lock:
            self.pop(gate or 0, None)
            vars(self).pop("routine", None)
            for position, reach in list(self._reach.items()):
                if gate is None or gate in reach:
                    del self._python[position], self._reach[position]
                    self.pop(position + self.bypass, None)
                    self.pop(position, None)

    @cached_property
    def _foldable(self) -> frozenset[str]:
        return foldable_slots(self.stream, bool(self.gates)) if self._proved else frozenset()

    def _statements(self, in_locals: bool) -> Statements:
        statements = self._new_statements(in_locals)
        if self.gates:
            statements.feedback, statements.shortcuts = self.gates.feedback, self.gates.shortcuts
        return statements

    @property
    def _open_gates(self) -> Collection[int]:
        return self.gates.positions if self.gates else ()

    @property
    def prefers_routine(self) -> bool:
        return bool(self.callees) and not (self.gates and self.gates.in_use)

    @cached_property
    def routine(self) -> Routine:
        with self._lock:
            writer = RoutineWriter(self._statements(True), self._open_gates, self.callees)
            writer.write()
            return writer.routine()

    def _write(self, position: int) -> Step:
        # Another stream of an unproved program may look at any slot at any time.
        in_locals = self._proved and position in self.stream.flow.loops
        while True:
            writer = StepWriter(self._statements(in_locals), position, self._open_gates)
            writer.write()
            if writer.repeats or not in_locals:
                self._reach[position] = range(position, writer.furthest + 1)
                return writer.function()
            in_locals = False


NewSteps = Callable[[BoundStream, bool, bool], Steps]


class LoadedFunction:
    def __init__(self, bound: BoundFunction, native: bool, proved: bool, steps: NewSteps) -> None:
        self.bound = bound
        self.streams = [steps(stream, native, proved) for stream in bound.streams]
        self.has_heads = any(stream.head for stream in bound.record.streams[1:])


class LoadedProgram:
    """Shared by every run. Dropping it unloads the program, machine code included."""

    def __init__(
        self, bound: list[BoundFunction], native: bool, proved: bool, steps: NewSteps = Steps
    ) -> None:
        self.functions = {each.name: LoadedFunction(each, native, proved, steps) for each in bound}
        self.entry = self.functions[bound[0].name]
        self.code = bound[0].code
        self.native = native
        self.proved = proved
        steps_of = {name: each.streams[0] for name, each in self.functions.items()}
        routines = {name: steps_of[name] for name in (with_routines(bound) if proved else ())}
        for each in routines.values():
            each.callees = routines
            if each.gates:
                each.gates.displaces_routine = True


class Loader:
    """Loads a program once for each mix of argument types.

    Where native code pays is learnt from running, and what holds for lists does not for arrays.
    """

    _MOST_MIXES = 32

    def __init__(self, code: Code, native: bool, prove: Callable[[Code], bool]) -> None:
        self.code = code
        self._native = native
        self._prove = prove
        self.loaded: dict[Any, LoadedProgram] = {}
        self._lock = threading.Lock()

    def key(self, arguments: tuple[Any, ...]) -> Any:
        if not self._native:
            return ()
        return tuple([a.dtype if type(a) is np.ndarray else type(a) for a in arguments])

    @cached_property
    def _bound(self) -> tuple[list[BoundFunction], bool]:
        proved = self._prove(self.code)
        return [BoundFunction(self.code, function) for function in self.code.functions], proved

    def load(self, arguments: tuple[Any, ...]) -> LoadedProgram:
        key = self.key(arguments)
        if (program := self.loaded.get(key)) is not None:
            return program
        with self._lock:
            if key not in self.loaded:
                if len(self.loaded) >= self._MOST_MIXES:
                    del self.loaded[next(iter(self.loaded))]
                bound, proved = self._bound
                self.loaded[key] = LoadedProgram(bound, self._native, proved)
            return self.loaded[key]
