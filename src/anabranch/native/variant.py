"""A compiled region as a step: its plan in memory, and the few lines of Python round it."""

import dataclasses
from collections.abc import Callable, MutableMapping
from typing import TYPE_CHECKING, Any

import numpy as np

from anabranch.native import gates as policy
from anabranch.native.llvm import capi
from anabranch.native.llvm.ir import Module
from anabranch.native.llvm.machine import MachineCode
from anabranch.native.notes import Resumed
from anabranch.native.regions.exits import Exit
from anabranch.native.regions.region import Region
from anabranch.native.support import structs
from anabranch.native.support.linking import provide, routine
from anabranch.native.support.structs import Plan

if TYPE_CHECKING:
    from anabranch.native.gate import Gate

# The public `np.geterr` builds a dict; this is the object that it reads, one for each setting.
_error_settings = np._core.umath._extobj_contextvar.get  # type: ignore[attr-defined]
_quiet: list[Any] = [None]


def errors_are_quiet() -> bool:
    """Generated code ignores floating-point errors, so NumPy runs wherever they are to raise."""
    if _error_settings() is not _quiet[0]:
        if not {"warn", "ignore"}.issuperset(np.geterr().values()):
            return False
        _quiet[0] = _error_settings()
    return True


def _take(cursor: Any, dtype: Any, *shape: int) -> Any:
    return cursor.run.pool.take(dtype, *shape)


def _give(cursor: Any, arrays: list[Any]) -> None:
    cursor.run.pool.give(arrays)


def _compile(module: Module, kernels: MutableMapping[str, MachineCode]) -> MachineCode:
    """Kernels that another region of the stream has compiled are called where they are."""
    provide(module.declarations)
    lent = {name: code for name in module.definitions if (code := kernels.get(name))}
    for name in lent:
        del module.definitions[name]
    code = MachineCode(module.text(), list(module.definitions), lent)
    kernels.update((name, code) for name in module.definitions if name != "region")
    return code


_SOURCE = """
def {name}(s, run):
    try:
        if not ({guards}): return {missed}
        {fetch}
    except (AttributeError, LookupError, TypeError, ValueError): return {missed}
    r = {enter}(s, run, {tank}, {team}, {extras})
    return {leave}
"""
_POLL = """
def poll(s, run, tank, team, {extras}):
    if run.stopping: return None
    {share}
    try: return run.poll() or {stale}
    except (AttributeError, LookupError, TypeError, ValueError): return True
"""


class Variant:
    """If not `native` it is only the guards, and sends frames that pass them to Python."""

    def __init__(self, gate: "Gate", region: Region, native: bool) -> None:
        self._gate = gate
        self._exits = region.exits if native else []
        self.stops_for_python = any(exit.why == "decline" for exit in region.exits)
        self._function = region.function
        self._numbers = region.function.slots
        self._variables = region.survey.variables
        names: dict[str, Any] = region.inputs.objects | {"__name__": __name__}
        self._names = names
        self._write_entries(region, native)
        self.step: Callable[[list[Any], Any], int] = names["step"]
        self.attempt: Callable[[list[Any], Any], int | None] = names["attempt"]
        exits: list[Callable[..., int]] = [
            lambda s, r, run: gate.step(s, run, self if r else None),
            lambda s, r, run: gate.give_up(),
            *([self._first_exit] * len(self._exits) or [lambda s, r, run: gate.python]),
        ]
        self._lay_out_plan(region, native)
        names.update(exits=exits, settings=_error_settings, quiet=_quiet, ndarray=np.ndarray)
        names.update(frames=self._frames, blank=region.function.blank)

    def _write_entries(self, region: Region, native: bool) -> None:
        """The Python that checks the guards on objects, and fetches the other inputs."""
        inputs = region.inputs
        extras = "".join(f"e{number}, " for number in range(len(inputs.extras)))
        stale = [
            f"{path} is not e{n}" for n, path in enumerate(inputs.extras) if path in inputs.hoisted
        ]
        fields = {
            "guards": " and ".join(inputs.guards) or "True",
            "fetch": f"{extras} = {', '.join(inputs.extras)}," if extras else "pass",
            "extras": extras,
            "enter": "enter",
            "tank": "run.tank",
            "team": "run.run.runtime.team.board"
            if native and region.code.has_long_work
            else "None",
            "leave": "exits[r[0]](s, r, run)",
        }
        fast = fields | {"guards": f"settings() is quiet[0] and {fields['guards']}"}
        attempt = fields | {"leave": "exits[r[0]](s, r, run) if r[0] else None"}
        fits = fields | {"enter": "check", "tank": "None", "team": "None", "leave": "bool(r[0])"}
        self._define(
            _SOURCE.format(name="step", missed="exits[0](s, None, run)", **fast),
            _SOURCE.format(name="attempt", missed="None", **attempt),
            _POLL.format(
                share="run.share_interpreter()" if region.holds_gil else "",
                extras=extras,
                stale=" or ".join(stale) or "False",
            ),
        )
        self._fits_source = _SOURCE.format(name="fits", missed="False", **fits)

    def _lay_out_plan(self, region: Region, native: bool) -> None:
        """Compile the code, and put in memory what `ab_enter` has to know of it."""
        inputs, names, gate = region.inputs, self._names, self._gate
        self._code = _compile(region.module, gate.gates.kernels) if native else None
        tables = [[0], [0], *([exit.table for exit in self._exits] or [[0]])]
        self._tables = [np.array(table, np.int64) for table in tables]
        self._addresses = np.array([table.ctypes.data for table in self._tables], np.int64)
        names["constants"] = inputs.constants
        self._constants = np.array([*map(id, inputs.constants)], np.int64)
        plan = dict.fromkeys(Plan.offsets, 0) | {
            "exits": self._addresses.ctypes.data,
            "input_count": inputs.count,
            "words": inputs.words + region.words + 1,
            "poll": id(names["poll"]),
            "constants": self._constants.ctypes.data,
            "take": id(_take),
            "give": id(_give),
        }
        names["check"] = self._builtin(plan, inputs.rows)
        if self._code:
            plan["body"] = self._code.addresses["region"]
            plan["crossing"] = 0 if gate.single or policy.EAGER else gate.crossing_cost(region)
        names["enter"] = self._builtin(plan, inputs.rows)

    @staticmethod
    def _builtin(plan: dict[str, int], rows: list[int]) -> Any:
        return capi.builtin(routine("ab_enter"), np.array([*plan.values(), *rows], np.int64))

    def _define(self, *sources: str) -> None:
        exec(compile("".join(sources), "<native region>", "exec"), self._names)

    def fits(self, slots: list[Any]) -> bool:
        self._define(self._fits_source)
        return bool(self._names["fits"](slots, None))

    def _first_exit(self, slots: list[Any], results: tuple[Any, ...], cursor: Any, /) -> int:
        """Most exits are never taken, so the Python for each is written when it first is."""
        number = results[0]
        exit = self._exits[number - structs.LOSING - 1]
        self._define(self._exit_source(exit, f"exit{number}"))
        leave = self._names["exits"][number] = self._names[f"exit{number}"]
        code: int = leave(slots, results, cursor)
        if exit.why == "decline" or (exit.why == "bail" and self._is_heavy(exit.position)):
            self._gate.reopen(exit, slots)
        return code

    def _is_heavy(self, position: int) -> bool:
        """Such a task leaves what is too large or too small for it to NumPy, time after time."""
        op = self._gate.gates.survey.op(position)
        return op is not None and op.heavy

    def _frames(
        self, slots: list[Any], boxed: list[tuple[Any, ...]] | None, cursor: Any
    ) -> Resumed:
        """The frames of the calls that were under way in native code, outermost first."""
        frames = Resumed()
        for results in reversed(boxed or ()):
            exit, name = self._exits[results[0] - structs.LOSING - 1], f"frame{results[0]}"
            if name not in self._names:
                values = {number: f"s[{number}]" for number in exit.unchanged} | exit.writes
                blank = self._function.blank
                first = len(self._numbers) - len(blank)
                items = (
                    values.get(n, "None" if n < first else f"blank[{n - first}]")
                    for n in range(len(self._numbers))
                )
                self._define(f"def {name}(s, r): return [{', '.join(items)}]")
            frames.append((self._names[name](slots, results), self._gate.resume(exit)))
            if exit.why in ("poll", "raise"):
                cursor.tank.clear()
        return frames

    def _exit_source(self, exit: Exit, name: str) -> str:
        lines = [f"def {name}(s, r, run):"]
        if exit.why == "call":
            output = self._numbers[self._gate.gates.stream.tasks[exit.position].writes[0]]
            writes = exit.writes | {output: f"frames(s, {exit.writes[output]}, run)"}
            exit = dataclasses.replace(exit, writes=writes)
        if exit.writes:
            targets = ", ".join(f"s[{number}]" for number in exit.writes)
            lines.append(f"{targets} = {', '.join(exit.writes.values())}")
        for slot in exit.cleared:
            place = f"s[{self._numbers[slot]}]"
            test = f"if type({place}) is ndarray: " if slot in self._variables else ""
            lines.append(f"{test}{place} = None")
        if exit.why in ("poll", "raise"):
            lines.append("run.tank.clear()")
        return "\n ".join([*lines, f"return {self._gate.resume(exit)}"])
