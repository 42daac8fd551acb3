"""Places in the user's code."""

import os

import msgspec


class Source(msgspec.Struct, frozen=True, array_like=True, cache_hash=True):
    """A line of the user's code and, for an inlined helper, the line that called it."""

    file: str
    line: int
    function: str = ""
    caller: "Source | None" = None

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"
