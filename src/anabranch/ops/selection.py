"""Chooses among a user's kernels for one op, from the operands' dtypes and layouts."""

import dataclasses
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from anabranch.errors import Error
from anabranch.ops.record import Op
from anabranch.ops.rows import Conversion, DType, Observed, Row

PROCESSORS = ("native", "numpy")
_MOST_CHOICES = 256


class NoKernelError(Error, TypeError):
    """None of an op's kernels has a row for these operands."""


class Candidate(NamedTuple):
    function: Callable[..., Any]
    processor: str
    #: None takes any operands.
    row: Row | None

    def __str__(self) -> str:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        return f"{self.processor} {name}{self.row or '(...)'}"


class Choice:
    """A candidate, and the casts round it."""

    def __init__(
        self, candidate: Candidate, conversions: Sequence[Conversion], operands: Sequence[Observed]
    ) -> None:
        self.candidate = candidate
        self.conversions = conversions
        #: A float result goes back to the widest dtype that was raised to its own.
        self._narrowed: dict[DType, DType] = {}
        for step in sorted(conversions, key=lambda step: step.original.itemsize):
            if step.widens and step.dtype.kind in "fc":
                self._narrowed[step.dtype] = step.original
        for seen in operands:
            if not isinstance(seen.kind, type):
                self._narrowed.pop(seen.kind, None)

    def run(self, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if not self.conversions:
            return self.candidate.function(*operands, **keywords)
        converted = list(operands)
        for position, _, dtype, layout in self.conversions:
            converted[position] = converted[position].astype(dtype, order=layout or "K")
        return self._narrow(self.candidate.function(*converted, **keywords))

    def _narrow(self, result: Any) -> Any:
        if type(result) in (tuple, list):
            return type(result)(map(self._narrow, result))
        if isinstance(result, tuple) and hasattr(result, "_make"):
            return result._make(map(self._narrow, result))
        if isinstance(result, np.ndarray | np.generic) and result.dtype in self._narrowed:
            return result.astype(self._narrowed[result.dtype])
        return result

    def __str__(self) -> str:
        casts = ", ".join(map(str, self.conversions))
        return f"{self.candidate}, casting {casts}" if casts else str(self.candidate)


class KernelSet:
    """The kernels of one op."""

    def __init__(self, name: str, writes: Collection[int]) -> None:
        self.name = name
        self.writes = writes
        self.candidates: list[Candidate] = []
        #: By processors and operands.
        self.choices: dict[tuple[Sequence[str], Sequence[Observed]], Choice] = {}
        self._parameters: list[inspect.Parameter] = []

    def add(self, function: Callable[..., Any], processor: str, rows: Sequence[Row | None]) -> None:
        self.candidates += [Candidate(function, processor, row) for row in rows]
        self.choices = {}
        try:
            parameters = [*inspect.signature(self.candidates[0].function).parameters.values()]
        except (TypeError, ValueError):
            return
        widest = max((len(each.row.operands) for each in self.candidates if each.row), default=0)
        self._parameters = [p for p in parameters[:widest] if p.kind <= p.POSITIONAL_OR_KEYWORD]

    def by_position(self, operands: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        """Take the operands that were passed by name out of `keywords`, so that rows see them."""
        rest = self._parameters[len(operands) :]
        while rest and rest[-1].name not in keywords:
            rest.pop()
        if any(each.default is each.empty and each.name not in keywords for each in rest):
            return operands
        return (*operands, *(keywords.pop(each.name, each.default) for each in rest))

    def choose(self, processors: Sequence[str], operands: Sequence[Any]) -> Choice:
        choices, observed = self.choices, tuple(map(Observed.of, operands))
        choice = choices.get((processors, observed))
        if choice is None:
            choice = self._select(processors, observed)
            if len(choices) >= _MOST_CHOICES:
                choices.clear()
            choices[processors, observed] = choice
        return choice

    def _select(self, processors: Sequence[str], operands: Sequence[Observed]) -> Choice:
        fitting = []
        for processor in processors:
            for candidate in self.candidates:
                if candidate.processor == processor:
                    steps = candidate.row.conversions(operands) if candidate.row else []
                    # A write to a converted copy would never reach the caller's array.
                    if steps is not None and not any(s.position in self.writes for s in steps):
                        fitting.append(Choice(candidate, steps, operands))
        if not fitting:
            raise NoKernelError(self._explain(processors, operands))
        return min(fitting, key=_conversion_cost)

    def _explain(self, processors: Sequence[str], operands: Sequence[Observed]) -> str:
        lines = [f"no kernel of {self.name!r} takes ({', '.join(map(str, operands))}). It has:"]
        for candidate in self.candidates:
            unused = "" if candidate.processor in processors else ", whose processor is not in use"
            lines.append(f"    {candidate}{unused}")
        if self.writes:
            lines.append("  An operand that is written in place is never converted.")
        return "\n".join([*lines, "  Convert the operands, or register a kernel for them."])


def _conversion_cost(choice: Choice) -> tuple[int, int]:
    return sum(step.widens for step in choice.conversions), len(choice.conversions)


class Selector:
    """An op's kernel that selects among a set, asking these processors in order."""

    def __init__(self, kernels: KernelSet, processors: Sequence[str] = PROCESSORS) -> None:
        self.kernels = kernels
        self.processors = tuple(processors)

    def __call__(self, /, *operands: Any, **keywords: Any) -> Any:
        if keywords:
            operands = self.kernels.by_position(operands, keywords)
        return self.kernels.choose(self.processors, operands).run(operands, keywords)


def for_processors(kernels: Mapping[str, Op], processors: Sequence[str]) -> dict[str, Op]:
    """A program's own ops, selecting only among these processors."""
    return {
        name: dataclasses.replace(op, kernel=Selector(op.kernel.kernels, processors))
        if isinstance(op.kernel, Selector)
        else op
        for name, op in kernels.items()
    }


def describe_choice(op: Op, operands: Sequence[Any] | None = None) -> str | None:
    """For a listing: the kernel that these operands select, or else those chosen so far."""
    if not isinstance(op.kernel, Selector):
        return None
    kernels, processors = op.kernel.kernels, op.kernel.processors
    if operands is not None:
        try:
            return str(kernels.choose(processors, operands))
        except NoKernelError:
            return "no kernel for these operands"
    chosen = [str(choice) for key, choice in [*kernels.choices.items()] if key[0] == processors]
    offered = [str(each) for each in kernels.candidates if each.processor in processors]
    if chosen or len(offered) == 1:
        return "; ".join(dict.fromkeys(chosen or offered))
    return f"one of {'; '.join(offered)}" if offered else "no kernel for these processors"
