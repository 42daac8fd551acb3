"""A whole program as data."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from msgspec.structs import replace

from anabranch.gil import breathe
from anabranch.ops import OPS, Op
from anabranch.program.tasks import AnyTask, Call, Operation, Stream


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
    #: The read-only constants of a loaded program. A result gets copies of any that it holds.
    read_only: Sequence[Any] = ()

    def rewritten(self, change: Callable[[AnyTask], AnyTask]) -> Self:
        def changed(task: AnyTask) -> AnyTask:
            breathe()
            return change(task)

        streams = [Stream([*map(changed, each.tasks)], each.head) for each in self.streams]
        return dataclasses.replace(self, streams=streams)

    def renamed(self, functions: Mapping[str, str], op_name: Callable[[str], str]) -> Self:
        """As a part of another program, where functions and ops go by other names."""

        def change(task: AnyTask) -> AnyTask:
            if isinstance(task, Call):
                return replace(task, function=functions.get(task.function, task.function))
            return replace(task, op=op_name(task.op)) if isinstance(task, Operation) else task

        return dataclasses.replace(self.rewritten(change), name=functions[self.name])


@dataclass(frozen=True, eq=False)
class Code:
    #: A run starts in the first; the others are reached by `Call`.
    functions: Sequence[Function]
    #: Ops that are not in the table: the user's own kernels.
    kernels: Mapping[str, Op] = field(default_factory=dict)
    generator: bool = False

    def op(self, name: str) -> Op:
        return self.kernels.get(name) or OPS[name]
