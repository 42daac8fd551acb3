"""What the native processor tells the rest of the package."""

from typing import Any, NamedTuple


class Note(NamedTuple):
    """Which processor a task got when it was last specialised, and its types or the reason."""

    native: bool
    text: str


class Resumed(list[tuple[list[Any], int]]):
    """In a Call's output slot: the slots and positions of the frames that it has already made."""
