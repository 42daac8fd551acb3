"""A whole program as data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from anabranch.ops import OPS, Op
from anabranch.program.tasks import Stream


class Port(NamedTuple):
    """What is declared of an input or output. An extent is a number, a name or unknown."""

    name: str
    dtype: str | None = None
    shape: tuple[int | str | None, ...] | None = None


@dataclass(frozen=True, eq=False)
class Function:
    """Streams that share one frame of slots. Host, Emit, Call and Return belong to stream 0."""

    name: str
    parameters: Sequence[str]
    streams: Sequence[Stream]
    #: Slots that are set before the first task, and never written or freed.
    constants: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Code:
    #: A run starts in the first; the others are reached by `Call`.
    functions: Sequence[Function]
    #: Ops that are not in the table: the user's own kernels.
    kernels: Mapping[str, Op] = field(default_factory=dict)
    generator: bool = False

    def op(self, name: str) -> Op:
        return self.kernels.get(name) or OPS[name]
