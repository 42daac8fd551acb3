"""Where a stream may enter native code."""

from collections.abc import Callable
from typing import Any, NamedTuple

from anabranch.program.bound import BoundStream

Step = Callable[[list[Any], Any], int]


class Note(NamedTuple):
    """Which processor a task got when it was last specialised, and its types or the reason."""

    native: bool
    text: str


class Gates:
    def __init__(
        self, stream: BoundStream, steps: dict[int, Step], moved: Callable[[int], None]
    ) -> None:
        self.positions: set[int] = set()
        self.notes: dict[int, Note] = {}

    def warm(self, slots: list[Any]) -> None:
        """Compile the stream's start for such a frame, running none of the user's code."""

    def step(self, code: int) -> Step | None:
        return None
