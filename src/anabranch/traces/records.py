"""What a trace holds, as plain data. Times are nanoseconds since the trace began."""

from typing import Annotated, Literal

import msgspec

from anabranch.source import Source

Natural = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
#: What a stream can be doing. `queued` is ready to go on, but without a worker.
State = Literal["run", "compile", "host", "wait", "queued"]
Outcome = Literal["running", "done", "failed", "cancelled"]
SpanKind = Literal["kernel", "compile", "host", "wait", "jump", "record", "activate", "call"]


class Site(msgspec.Struct, frozen=True, omit_defaults=True):
    """One task of a program. A program's sites are numbered through all its streams."""

    function: str
    stream: Natural
    #: The type of the task, such as "Kernel" or "LabelSwitch".
    kind: str
    #: Its op, label, event or callee, or the number of the stream that it activates.
    name: str
    #: Its line in the listing.
    text: str
    source: Source | None = None
    #: The sites that it may jump to.
    targets: tuple[Natural, ...] = ()
    #: For a switch, the name of the arm behind each target.
    arms: tuple[str, ...] = ()
    #: For a switch, the first switch of its test: `a and b` has two.
    test: Natural | None = None
    #: For a switch in the test of a `while` or a `for`, the arms that end the loop.
    exits: tuple[Natural, ...] = ()
    #: The innermost arm that it is in, such as "true at solve.py:7".
    arm: str = ""
    #: The headers of the loops that it is in, outermost first.
    loops: tuple[Natural, ...] = ()


class Listing(msgspec.Struct, frozen=True):
    """A traced program, with enough of its source for the trace to be read on another machine."""

    name: str
    sites: list[Site]
    #: Text by file and line number.
    lines: dict[str, dict[int, str]]


class Span(msgspec.Struct, frozen=True, array_like=True):
    """One execution of a task, or of several that native code fused. A jump takes no time."""

    kind: SpanKind
    stream: Natural
    begin: Natural
    end: Natural
    sites: tuple[Natural, ...] = ()
    #: The trip of each loop round it, outermost first, counted from 1.
    trips: tuple[Natural, ...] = ()
    native: bool = False
    #: A kernel's dtypes and shapes, or the arm that a jump took.
    detail: str = ""


class Total(msgspec.Struct, array_like=True):
    """All that one task did. Time that tasks spent together is split among them."""

    count: Natural = 0
    time: Natural = 0
    #: How much of `count` was in native code.
    native: Natural = 0
    #: For a switch, how often it went to each target.
    taken: list[Natural] = []
    #: The dtypes and shapes that it was last seen with.
    detail: str = ""
    #: Kernels that native code ran as one have the same number here.
    fused: Natural | None = None

    def add(self, other: "Total") -> None:
        self.count += other.count
        self.time += other.time
        self.native += other.native
        mine = self.taken or [0] * len(other.taken)
        self.taken = [a + b for a, b in zip(mine, other.taken or [0] * len(mine), strict=True)]
        self.detail = other.detail or self.detail
        self.fused = self.fused if other.fused is None else other.fused


class Slice(msgspec.Struct, array_like=True):
    """A stretch of a stream's life. Short ones are merged, so it may hold several states."""

    begin: Natural
    end: Natural
    times: dict[State, Natural]


class Lane(msgspec.Struct):
    stream: Natural
    slices: list[Slice]


class Memory(msgspec.Struct):
    """The large arrays that a run's kernels made."""

    #: (time, most bytes held since the sample before, bytes held at that time)
    samples: list[tuple[Natural, Natural, Natural]] = []
    allocations: Natural = 0
    frees: Natural = 0
    allocated: Natural = 0
    peak: Natural = 0
    #: The site whose allocation reached the peak, if it is known.
    peak_site: Natural | None = None


class RunRecord(msgspec.Struct, kw_only=True):
    number: Natural
    #: Its place in the trace's listings; None if the run ended before it had a program.
    listing: Natural | None = None
    name: str
    begin: Natural
    end: Natural
    outcome: Outcome
    error: str = ""
    #: The site at which it failed or was cancelled.
    stopped_at: Natural | None = None
    #: How many runs this stands for: those past the trace's limit are added up.
    runs: Natural = 1
    totals: dict[Natural, Total] = {}
    spans: list[Span] = []
    #: Kernel executions that are in the totals, but have no span.
    dropped: Natural = 0
    lanes: list[Lane] = []
    memory: Memory = msgspec.field(default_factory=Memory)
    #: For a run that is under way, the site that each awake stream is at, and its state.
    places: dict[Natural, tuple[Natural, State]] = {}


class Records(msgspec.Struct, kw_only=True):
    version: int = 1
    listings: list[Listing] = []
    runs: list[RunRecord] = []
    #: When the first run began: the time from which a user counts.
    zero: Natural = 0
    #: The part of the trace that `select` kept, if it was given times.
    window: tuple[Natural, Natural] | None = None

    def sites_of(self, run: RunRecord) -> list[Site]:
        return [] if run.listing is None else self.listings[run.listing].sites
