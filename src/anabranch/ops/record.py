"""What is known of an op, and the table that holds one record for each."""

import enum
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


class Effect(enum.Enum):
    """What an op does when its operands are plain arrays and numbers."""

    FRESH = "fresh result"
    VIEW = "may view its operands"
    WRITES = "writes an operand"
    OPAQUE = "may do anything"


@dataclass(frozen=True, eq=False)
class Op:
    """One operation. `kernel` is its meaning, and is right for operands of any type."""

    name: str
    kernel: Callable[..., Any]
    effect: Effect = Effect.FRESH
    #: Python that means the same as calling `kernel`; `{0}` is an operand, `{rest}` all but the
    #: first. It saves a call, and lets NumPy reuse temporaries as it does in the user's own code.
    syntax: str | None = None
    #: Wraps `kernel` so that a long call lets other threads have the GIL.
    in_turns: Callable[[Callable[..., Any]], Callable[..., Any]] | None = None
    #: The native processor's rule for this op, if it has one.
    rule: str | None = None
    #: Tells apart the ops that share a rule.
    variant: Any = None
    #: The dtypes, as NumPy type characters, for which the native processor has a row.
    rows: str = ""
    #: One element of an elementwise op, written against `native.kernels.formulas.Formulas`.
    formula: Callable[..., Any] | None = None
    #: The native result may differ from NumPy's in the last bits.
    rounds: bool = False
    #: Safe to run from a file that nobody has vetted.
    savable: bool = True
    #: For a library call that takes long on large operands, rough nanoseconds for each element of
    #: the largest: 0 if no side stream is worth it, infinite if one always is.
    cost: float | None = None

    @property
    def heavy(self) -> bool:
        return self.cost is not None

    def effect_of_call(self, operands: int, keywords: Sequence[str]) -> Effect:
        """The effect of one call, which may name an output array or otherwise ask to write."""
        if self.effect in (Effect.WRITES, Effect.OPAQUE):
            return self.effect
        positional = operands - len(keywords)
        if positional > self._first_writing_position or not _WRITING.isdisjoint(keywords):
            return Effect.WRITES
        return self.effect

    @cached_property
    def _first_writing_position(self) -> float:
        if isinstance(self.kernel, np.ufunc):
            return self.kernel.nin
        if self.syntax is not None and not self.name.startswith("."):
            return float("inf")
        function = getattr(np, self.name[1:], None) if self.name[0] == "." else self.kernel
        try:
            names = list(inspect.signature(function).parameters)  # type: ignore[arg-type]
        except (TypeError, ValueError):
            return 2 if self.heavy else float("inf")
        return min((at for at, name in enumerate(names) if name in _WRITING), default=float("inf"))

    def __repr__(self) -> str:
        return f"<op {self.name}>"


_WRITING = frozenset({"out", "overwrite_input", "copy"})


class OwnsOp:
    """A callable that carries its own op, so that no table has to keep it alive."""

    op: Op


OPS: dict[str, Op] = {}
_BY_FUNCTION: dict[int, Op] = {}


def define(name: str, kernel: Callable[..., Any], *args: Any, **traits: Any) -> Op:
    """Add an op to the table."""
    op = OPS[name] = Op(name, kernel, *args, **traits)
    _BY_FUNCTION.setdefault(id(kernel), op)
    return op


def opaque(kernel: Kernel) -> Kernel:
    """Define an op that may run the user's code, and so cannot come from a file."""
    define(kernel.__name__, kernel, Effect.OPAQUE, savable=False)
    return kernel


def op_for(function: object) -> Op | None:
    """The op whose kernel is this very function, such as `np.sort`, `len` or a user's kernel."""
    # Not `isinstance`, which would ask an arbitrary object for its `__class__`.
    if issubclass(type(function), OwnsOp):
        return cast(OwnsOp, function).op
    return _BY_FUNCTION.get(id(function))
