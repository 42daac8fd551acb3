"""The tasks that streams are made of. Slots, labels and events go by name, streams by number."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from anabranch.source import Source

__all__ = [
    "Call", "Emit", "EventRecord", "EventWait", "Free", "Host", "Identity", "Kernel", "LabelGoto",
    "LabelSet", "LabelSwitch", "Return", "Stream", "StreamActive", "StreamSwitch", "Task",
]  # fmt: skip


class Task(msgspec.Struct, frozen=True, tag=True, kw_only=True, omit_defaults=True):
    source: Source | None = None
    #: The label of a `LabelSet` with `catches`, where an error in this task goes.
    on_error: str | None = None

    @property
    def reads(self) -> Sequence[str]:
        return ()

    @property
    def writes(self) -> Sequence[str]:
        return ()


class Operation(Task, frozen=True):
    """An op over slots. The last inputs go by `keywords`; several outputs unpack the result."""

    op: str
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    keywords: Sequence[str] = ()

    @property
    def reads(self) -> Sequence[str]:
        return self.inputs

    @property
    def writes(self) -> Sequence[str]:
        return self.outputs

    @property
    def positional(self) -> Sequence[str]:
        return self.inputs[: max(len(self.inputs) - len(self.keywords), 0)]

    @property
    def named(self) -> dict[str, str]:
        """The slot for each keyword."""
        return dict(zip(self.keywords, self.inputs[len(self.positional) :], strict=False))


class Kernel(Operation, frozen=True):
    """Run an op on a worker."""


class Host(Operation, frozen=True):
    """Run an op on the caller's event loop and, if `awaits`, await its result there."""

    awaits: bool = True


class LabelSet(Task, frozen=True):
    """A place to jump to."""

    label: str
    #: A slot, holding an integer, that counts each pass: a loop's trips.
    counts: str | None = None
    #: The slot that receives the exception, if this label starts an error handler.
    catches: str | None = None

    @property
    def reads(self) -> Sequence[str]:
        return (self.counts,) if self.counts else ()

    @property
    def writes(self) -> Sequence[str]:
        return [slot for slot in (self.counts, self.catches) if slot]


class LabelGoto(Task, frozen=True):
    label: str


class LabelSwitch(Task, frozen=True):
    """Jump to `labels[index]`; any other integer goes to `default` or raises `IndexError`.

    With `truth`, the index is the slot's truth value, so that the table reads [false, true].
    """

    index: str
    labels: Sequence[str]
    default: str | None = None
    truth: bool = False

    @property
    def reads(self) -> Sequence[str]:
        return (self.index,)


class StreamActive(Task, frozen=True):
    """Have a sleeping stream run its tasks once. Activations count: none is lost."""

    stream: int


class StreamSwitch(Task, frozen=True):
    """Activate a stream if `left <compare> right`, and go on either way."""

    left: str
    compare: Literal["lt", "le", "gt", "ge", "eq", "ne"]
    right: str
    stream: int

    @property
    def reads(self) -> Sequence[str]:
        return (self.left, self.right)


class EventRecord(Task, frozen=True):
    """Let one `EventWait` on this event pass. Records count, so a loop can reuse its events."""

    event: str


class EventWait(Task, frozen=True):
    event: str


class Identity(Task, frozen=True):
    """`targets = sources`, all at once, copying no data.

    A source listed in `moves` is cleared; the others are borrowed. A target with a dtype in
    `casts` gets the source, or each item of a list, as an array of that dtype.
    """

    sources: Sequence[str]
    targets: Sequence[str]
    moves: Sequence[str] = ()
    casts: dict[str, str] = {}

    @property
    def reads(self) -> Sequence[str]:
        return self.sources

    @property
    def writes(self) -> Sequence[str]:
        return self.targets


class Free(Task, frozen=True):
    """Clear `slots`, and those of `arrays` that hold an array.

    The user's own variables go in `arrays`: dropping any other object early could run its
    finaliser early, and close a file that is still in use.
    """

    slots: Sequence[str] = ()
    arrays: Sequence[str] = ()


class Call(Task, frozen=True):
    """Run another function of the program in a frame of its own."""

    function: str
    inputs: Sequence[str]
    output: str

    @property
    def reads(self) -> Sequence[str]:
        return self.inputs

    @property
    def writes(self) -> Sequence[str]:
        return (self.output,)


class Return(Task, frozen=True):
    """End the function, once its other streams have nothing left to do."""

    value: str | None = None

    @property
    def reads(self) -> Sequence[str]:
        return (self.value,) if self.value else ()


class Emit(Task, frozen=True):
    """Hand a snapshot of a slot to the reader of `iterate`."""

    value: str

    @property
    def reads(self) -> Sequence[str]:
        return (self.value,)


AnyTask = (
    Kernel | Host | LabelSet | LabelGoto | LabelSwitch | StreamActive | StreamSwitch
    | EventRecord | EventWait | Identity | Free | Call | Return | Emit
)  # fmt: skip


class Stream(msgspec.Struct, frozen=True):
    """Tasks that run in order. Stream 0 and each `head` start with the run; the others sleep."""

    tasks: Sequence[AnyTask]
    head: bool = False
