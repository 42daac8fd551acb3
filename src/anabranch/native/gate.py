"""One gate: the variants of the region behind it, one for each mix of types."""

import traceback
import warnings
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from anabranch.gil import compiling
from anabranch.native import gates as policy
from anabranch.native.notes import Note
from anabranch.native.regions.exits import Exit
from anabranch.native.regions.inputs import Extents
from anabranch.native.regions.recursion import Overgrown, RecursiveRegion
from anabranch.native.regions.region import Region
from anabranch.native.regions.request import Request
from anabranch.native.regions.values import DTYPES
from anabranch.native.variant import Variant, errors_are_quiet
from anabranch.program.tasks import Free, Kernel

if TYPE_CHECKING:
    from anabranch.native.gates import Gates

_MOST_VARIANTS = 24
#: Visits after which a region with no loop and no large array is compiled, or given up.
_PATIENCE = 32
_REHEARSALS_TO_A_COMPILE = 6
_LARGE = 1 << 15
#: In nanoseconds, what a call with a frame costs beyond a routine's.
_FRAME_COST = 1500


class Gate:
    def __init__(self, gates: "Gates", position: int, single: bool) -> None:
        self.gates = gates
        self.position = position
        self.single = single
        self.python = position + gates.bypass
        self._alone = position + 2 * gates.bypass
        self.code = self._alone if single else position
        self.required = gates.survey.rounds(position)
        self._variants: list[Variant] = []
        self._extents = Extents(gates.unsteady)
        self._visits = 0
        self._skips = 0

    def step(self, slots: list[Any], cursor: Any, tried: Variant | None = None) -> int:
        """Enter by the variant that fits, which then takes this step's place."""
        if not errors_are_quiet():
            return self.python
        seen = self._variants
        for variant in seen:
            if variant is not tried and (code := variant.attempt(slots, cursor)) is not None:
                if self.code in self.gates.steps:
                    self.gates.steps[self.code] = variant.step
                return code
        self._visits += 1
        if self._skips and self._visits % _PATIENCE:
            return self.python
        if not (self.single or policy.EAGER or self.gates.budget.allows()):
            if not self.required:
                self.gates.rest(self.position)
            return self._alone if self.required else self.python
        with compiling(), self.gates.lock:
            made = self._specialise(slots) if self._variants is seen else None
        if made is None:
            return self.python if self._variants is seen else self.code
        # A variant misses its own sample only if another thread has just rebound an attribute.
        code = made.attempt(slots, cursor)
        return self.python if code is None else code

    def warm(self, slots: list[Any]) -> None:
        with self.gates.lock:
            if not any(variant.fits(slots) for variant in self._variants):
                self._specialise(slots)

    def _specialise(self, slots: list[Any]) -> Variant | None:
        try:
            return self._compile(slots)
        except Exception as error:
            # NumPy still gives the right answer, so a fault of ours need not fail the run.
            self.gates.close(self.position)
            self.gates.steps[self.code] = lambda slots, cursor: self.python
            self.gates.notes[self.position] = Note(False, f"could not be compiled: {error!r}")
            details = "".join(traceback.format_exception(error))
            message = f"anabranch could not generate native code, and runs on NumPy:\n{details}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            return None

    def _compile(self, slots: list[Any]) -> Variant | None:
        gates = self.gates
        request = Request(
            gates.survey,
            self.position,
            slots,
            self._extents,
            gates.feedback,
            self.single,
            gates.probe,
        )
        region = self._rehearse(request)
        gates.notes.update((at, note) for at, note in region.notes.items() if not note.native)
        gates.budget.charge(region.size // _REHEARSALS_TO_A_COMPILE)
        stuck = not any(note.native for note in region.notes.values()) and not region.has_loop
        if not stuck and self._pays(region):
            region, self._skips = region.for_real(), 0
            gates.notes.update(region.notes)
            gates.budget.charge(0 if self.single else region.size)
            variant = Variant(self, region, native=True)
        elif self._passes_for_now(region, slots):
            return None
        else:
            variant = Variant(self, region, native=False)
        self._variants = [variant, *self._variants[: _MOST_VARIANTS - 1]]
        return variant

    def _rehearse(self, request: Request) -> Region:
        if self.gates.tries_recursion and not (self.single or request.probe):
            with suppress(Overgrown):
                region = RecursiveRegion.rehearse(request)
                # Leaving at depth is dear, since Python has to take over each waiting frame.
                stops = (exit.position for exit in region.exits if exit.why == "decline")
                leaves = any(map(request.feedback.has_run, stops))
                if not leaves and (self._pays(region) or not region.has_loop):
                    return region
            self.gates.tries_recursion = False
        return Region.rehearse(request)

    def _passes_for_now(self, region: Region, slots: list[Any]) -> bool:
        """Python runs this time. Says whether that is all, or holds for all such types."""
        gates = self.gates
        for exit in region.exits:
            if exit.why == "decline":
                self.reopen(exit, slots)
        if self.required:
            numbers = gates.stream.function.slots
            for slot in gates.stream.tasks[self.position].reads:
                if _is_exotic(slots[numbers[slot]]):
                    gates.add_shortcut(self.position, slot, slots[numbers[slot]])
            return False
        self._skips += 1
        if self._skips > 1 and self._variants:
            self._skips = 0
        elif self._skips > 1:
            gates.close(self.position)
        return self._skips > 0

    def _pays(self, region: Region) -> bool:
        if policy.EAGER or region.rounds:
            return True
        if region.has_loop:
            return region.gain > 0 or not region.has_guests
        large = region.code.has_long_work and region.inputs.largest >= _LARGE
        return large or (self._skips > 0 and region.gain > self.crossing_cost(region))

    def crossing_cost(self, region: Region) -> int:
        """Nanoseconds to enter and leave, roughly."""
        inputs = region.inputs
        paths = [*inputs.extras, *inputs.guards]
        base = 250 + _FRAME_COST * self.gates.displaces_routine
        return base + 15 * inputs.count + sum(200 if "iterator_state" in p else 50 for p in paths)

    def start_afresh(self) -> None:
        """More is known now, so what stopped short of a task may be able to go on."""
        self._variants = [variant for variant in self._variants if not variant.stops_for_python]
        self._skips = 0

    def give_up(self) -> int:
        """Crossing has cost more than it saved."""
        if self.required:
            self.gates.steps[self.code] = lambda slots, cursor: self._alone
        else:
            self.gates.close(self.position)
        return self.code

    def resume(self, exit: Exit) -> int:
        """The code of the step that takes over at an exit."""
        gates, position = self.gates, exit.position
        if exit.why == "bail" and gates.survey.rounds(position) and not self.single:
            # The check that failed may have been a later task's.
            return position + 2 * gates.bypass
        if exit.why == "decline" and gates.survey.rounds(position) and position != self.position:
            return position
        if exit.why in ("bail", "decline", "raise", "call"):
            return position + gates.bypass
        return position

    def reopen(self, exit: Exit, slots: list[Any]) -> None:
        """Try native code again after a declined task, and all that must share its fate."""
        stream, position = self.gates.stream, exit.position
        task, numbers = stream.tasks[position], stream.function.slots
        exotic = {slot for slot in task.reads if _is_exotic(slots[numbers[slot]])}
        while exotic and position + 1 < len(stream.tasks):
            exotic.update(task.writes)
            task = stream.tasks[position + 1]
            if not (
                isinstance(task, Free) or (isinstance(task, Kernel) and exotic & {*task.reads})
            ):
                break
            position += 1
        self.gates.open_after(position + 1)


def _is_exotic(value: Any) -> bool:
    """Whether a value is an array or a NumPy scalar of a kind that native code never takes."""
    if isinstance(value, np.ndarray) and type(value) is not np.ndarray:
        return True
    return isinstance(value, np.ndarray | np.generic) and value.dtype.type not in DTYPES
