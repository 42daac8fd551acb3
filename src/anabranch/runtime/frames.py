"""The slots of one call."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from anabranch.runtime.loader import LoadedFunction

if TYPE_CHECKING:
    from anabranch.runtime.streams import Streams


class Frame:
    """Shared by the call's streams."""

    __slots__ = ("caller", "depth", "function", "guarded", "resume", "slots", "streams")

    def __init__(
        self, function: LoadedFunction, arguments: Sequence[Any], caller: "Frame | None" = None
    ) -> None:
        bound = function.bound
        self.function = function
        self.slots = [*arguments, *bound.blank]
        self.caller = caller
        self.depth: int = caller.depth + 1 if caller else 0
        #: This function, or one that waits for it, has a `try` or a `with`.
        self.guarded: bool = bound.catches or (caller is not None and caller.guarded)
        #: The position of the Call that this frame is waiting for.
        self.resume = 0
        self.streams: Streams | None = None

    def is_protected_at(self, position: int) -> bool:
        """Whether stream 0 is inside a `try` or a `with`, here or in a caller."""
        frame: Frame | None = self
        while frame and frame.guarded:
            tasks = frame.function.bound.streams[0].tasks
            if position < len(tasks) and tasks[position].on_error:
                return True
            frame = frame.caller
            position = frame.resume if frame else 0
        return False

    def is_cleaning_up_at(self, position: int) -> bool:
        """Whether stream 0 has caught a cancel, or the like, that it may yet raise again."""
        if not self.slots:
            return False
        bound = self.function.bound
        live = bound.streams[0].flow.live_at(position % self.function.streams[0].bypass)
        return any(is_cancel(self.slots[bound.slots[slot]]) for slot in live)


def is_cancel(value: object) -> bool:
    kind = type(value)
    return issubclass(kind, BaseException) and not issubclass(kind, Exception)
