"""Compiled code with what is derived from it, each made once and shared by every twin and run."""

import contextlib
import dataclasses
import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

from anabranch import gil
from anabranch.api.options import Options
from anabranch.compiler import compile_graph
from anabranch.errors import ProgramError
from anabranch.ops.selection import describe_choice, for_processors
from anabranch.program import tasks
from anabranch.program.code import Code
from anabranch.program.listing import listing
from anabranch.program.verifier import Verdict, verify_code
from anabranch.runtime.loader import Loader

if TYPE_CHECKING:
    from anabranch.frontend import Capture

Arguments = tuple[Any, ...]


class Checked:
    """Code, verified at most once."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self._verdict: Verdict | None = None

    def verdict(self) -> Verdict:
        if self._verdict is None:
            with gil.compiling():
                self._verdict = verify_code(self.code)
        return self._verdict


class Build:
    """A program's code, for one choice of processors."""

    def __init__(self, checked: Checked, processors: Sequence[str]) -> None:
        self.code = code = checked.code
        self.verdict = checked.verdict
        #: The Programs that were linked in from arguments.
        self.linked: list[weakref.ref[Any]] = []
        self._native = "native" in processors
        selected = dataclasses.replace(code, kernels=for_processors(code.kernels, processors))
        self.loader = Loader(selected, self._native, lambda _: checked.verdict().proved)

    def warm(self, arguments: Arguments) -> None:
        """Get ready for such arguments, without running anything."""
        entry = self.loader.load(arguments).entry
        main = entry.streams[0]
        if main.gates:
            main.gates.warm([*arguments, *entry.bound.blank])
        if self.code.kernels:
            self._select_kernels(arguments)

    def _select_kernels(self, arguments: Arguments) -> None:
        """A user's kernel whose operands are already known can be chosen now, for the listing."""
        code = self.loader.code
        entry = code.functions[0]
        known = {**entry.constants, **dict(zip(entry.parameters, arguments, strict=True))}
        for task in entry.streams[0].tasks:
            if isinstance(task, tasks.Kernel) and all(slot in known for slot in task.inputs):
                describe_choice(code.op(task.op), [known[slot] for slot in task.positional])
            for slot in task.writes:
                known.pop(slot, None)

    def listing(self) -> str:
        notes = {
            (name, number, position): note
            for program in [*self.loader.loaded.values()]
            for name, function in program.functions.items()
            for number, steps in enumerate(function.streams)
            if steps.gates
            for position, note in steps.gates.notes.copy().items()
        }
        return listing(self.loader.code, notes, self._why_not_native())

    def _why_not_native(self) -> str | None:
        if not self._native:
            return "the native processor is not in use"
        try:
            return None if self.verdict() else "the program is unproved"
        except ProgramError:
            return "the program is invalid"


Variant = tuple[Callable[[Arguments], bool], Build]


class _Variants:
    """A function's builds. Each is right for as long as what it inlined stays the same."""

    _MOST_KEPT = 16

    def __init__(self) -> None:
        self._by_options: dict[Any, list[Variant]] = {}
        self._lock = threading.Lock()

    def under(self, options: Options) -> list[Variant]:
        """The builds for these options, newest first. The list is kept up to date."""
        return self._by_options.setdefault((tuple(options.processors), options.streams), [])

    def build(self, arguments: Arguments, options: Options) -> Build:
        variants = self.under(options)
        if found := _first_that_holds(variants, arguments):
            return found
        # The lock is inside, so that those who wait for it free their workers too.
        with gil.compiling(), self._lock:
            if found := _first_that_holds(variants, arguments):
                return found
            captured = self._capture(arguments)
            build = Build(
                Checked(compile_graph(captured.graph, options.streams)), options.processors
            )
            build.loader.load(arguments)
            forget = functools.partial(_forget_dead, weakref.ref(self))
            build.linked = [weakref.ref(program(), forget) for program in captured.mortal]
            variants[:] = [(captured.holds, build), *variants[: self._MOST_KEPT - 1]]
            return build

    def _capture(self, arguments: Arguments) -> "Capture":
        raise NotImplementedError


class Variants(_Variants):
    def __init__(self, function: FunctionType) -> None:
        super().__init__()
        self.function = function

    def _capture(self, arguments: Arguments) -> "Capture":
        from anabranch.frontend import capture

        return capture(self.function, arguments)


class ClosureVariants(_Variants):
    """The builds of whichever closure of one definition comes as the last argument."""

    #: These are called from loops, where even a rare compile would be felt.
    _MOST_KEPT = 256

    def _capture(self, arguments: Arguments) -> "Capture":
        from anabranch.frontend import capture

        return capture(arguments[-1], arguments, shared=True)


def _forget_dead(owner: weakref.ref[_Variants], dead: weakref.ref[Any]) -> None:
    """A build holds the constants of the Programs that it calls, so it has to go when they do."""
    # No lock: the collector may call this on a thread that holds it.
    for variants in [*found._by_options.values()] if (found := owner()) else ():
        for variant in variants.copy():
            if dead in variant[1].linked:
                with contextlib.suppress(ValueError):
                    variants.remove(variant)


def _first_that_holds(variants: list[Variant], arguments: Arguments) -> Build | None:
    for holds, build in variants:
        if holds(arguments):
            return build
    return None
