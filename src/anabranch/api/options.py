"""The settings that `jit(...)` and `.options(...)` take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self, TypedDict

from anabranch.errors import check_integer
from anabranch.runtime.workers import Runtime


class OptionValues(TypedDict, total=False):
    """`Options` as keywords, for a type checker."""

    processors: Sequence[str]
    streams: int | None
    priority: int
    runtime: Runtime | None
    read_ahead: int | str


@dataclass(frozen=True)
class Options:
    processors: Sequence[str] = ("native", "numpy")
    streams: int | None = None
    priority: int = 0
    runtime: Runtime | None = None
    read_ahead: int | str = 0

    def __post_init__(self) -> None:
        if not isinstance(self.processors, list | tuple):
            raise TypeError(f"processors must be a list such as ['numpy'], not {self.processors!r}")
        if list(self.processors) not in (["native", "numpy"], ["numpy"]):
            raise ValueError(
                f"processors must be ['native', 'numpy'] or ['numpy'], not {self.processors!r}.\n"
                "  'numpy' comes last, because it runs whatever the others have no kernel for."
            )
        object.__setattr__(self, "processors", tuple(self.processors))
        check_integer("streams", 1 if self.streams is None else self.streams, 1)
        check_integer("priority", self.priority)
        if not isinstance(self.runtime, Runtime | None):
            raise TypeError(f"runtime must be an anabranch.Runtime or None, not {self.runtime!r}")
        if not isinstance(self.read_ahead, str):
            check_integer("read_ahead", self.read_ahead, 0)
        elif self.read_ahead != "latest":
            raise ValueError(f"read_ahead must be a count or 'latest', not {self.read_ahead!r}")

    def values(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def changed(self, changes: Mapping[str, Any]) -> Self:
        names = self.values()
        if unknown := [name for name in changes if name not in names]:
            raise TypeError(
                f"there is no option {unknown[0]!r}.\n  The options are {', '.join(names)}."
            )
        return replace(self, **changes)
