"""What a region is compiled from, and what one pass over it tells the next."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from anabranch.native.feedback import Feedback
from anabranch.native.regions.inputs import Extents
from anabranch.native.regions.segment import Segment
from anabranch.native.survey import Survey


class Probe(Protocol):
    """Watches native code, for a trace."""

    def segment(
        self, code: Segment, positions: Sequence[int], target: int | None, array_work: bool
    ) -> None:
        """Write IR for when these tasks have run and, if the last was a jump, gone to `target`."""


@dataclass
class Lessons:
    """What earlier passes over a region found out."""

    #: Leaves that change round a loop: (header, slot, leaf).
    varying: set[tuple[int, str, int]] = field(default_factory=set)
    #: Slots that are read, and so have to be counted from the start.
    loaded: dict[str, None] = field(default_factory=dict)
    volatile: set[str] = field(default_factory=set)
    #: Keep Python numbers and NumPy scalars apart, since some promotion depends on which it is.
    exact: bool = False

    def size(self) -> int:
        return len(self.varying) + len(self.loaded) + len(self.volatile) + self.exact


@dataclass(frozen=True)
class Request:
    survey: Survey
    entry: int
    frame: Sequence[Any]
    extents: Extents
    feedback: Feedback
    #: Compile the task at `entry` and no more.
    single: bool = False
    probe: Probe | None = None
