"""What specialisation found out about a task, for listings and traces."""

from typing import NamedTuple


class Note(NamedTuple):
    """Which processor a task got when it was last specialised, and its types or the reason."""

    native: bool
    text: str
