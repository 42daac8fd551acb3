"""Reads what traced native code has tallied, and meters the arrays that it allocates."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from anabranch.native.notes import Note
from anabranch.native.tally import MOST_TRIPS, Counters, Ledger, Stretch, Tally
from anabranch.ops import OPS, Effect
from anabranch.runtime.buffers import Array, BufferPool, is_unshared
from anabranch.traces.recorder import SLOW, Recorder
from anabranch.traces.recording import FOLLOWERS
from anabranch.traces.records import Span, Total
from anabranch.traces.series import SMALLEST_TRACKED, MemoryMeter

_LONGEST_LOG = 8192
#: Rough nanoseconds, used only to divide time that was measured for many passes together.
_CLOCK, _SCALAR_KERNEL = 20, 0.4


class NativeReadings:
    """A tally in a trace's terms."""

    def __init__(
        self, recorder: Recorder, ledger: Ledger, notes: Mapping[int, Mapping[int, Note]]
    ) -> None:
        """`notes` are those of each stream, by its first site."""
        self._sites, self._budget = recorder.sites, recorder.budget
        self._stream, self._origin = recorder.stream, recorder.origin
        self._notes = notes
        lap, room = recorder.lap.buffer_info()[0], min(self._budget.room, _LONGEST_LOG)
        self.tally = Tally(ledger, lap, self._budget.per_task, SLOW, max(room, 0))

    def close(self) -> None:
        # An entry may stand for two spans: its kernels, and its jump.
        self.tally.close(self._budget.take(2 * self.tally.logged) // 2)

    def totals(self) -> Iterator[tuple[int, Total]]:
        ran, types = list(self.tally.totals()), self._types()
        for (stretch, counters), time in zip(ran, self._times(ran), strict=True):
            count, arm, kernels = counters.passes, self._arm(stretch), self._kernels(stretch)
            weights = {number: self._weight(number, types) for number in kernels}
            whole = sum(weights.values())
            for number in stretch.sites:
                site, total = (
                    self._sites[number],
                    Total(count, native=0 if stretch.is_guest else count),
                )
                if number in weights:
                    total.time = round(time * weights[number] / whole)
                    total.detail = types.get(number, "")
                    total.fused = kernels[-1] if stretch.array_work else None
                total.taken = [count * (each == arm) for each in range(len(site.arms))]
                if site.kind not in FOLLOWERS:
                    yield number, total

    def _times(self, ran: list[tuple[Stretch, Counters]]) -> list[float]:
        """Each segment's own time, and its share of what its nest of loops has set aside."""
        set_aside: dict[tuple[int, ...], int] = defaultdict(int)
        claimed: dict[tuple[int, ...], float] = defaultdict(float)
        claims = []
        for stretch, (passes, timed, time, aside) in ran:
            nest, kernels = self._sites[stretch.sites[0]].loops[:1], len(self._kernels(stretch))
            each = kernels * _SCALAR_KERNEL
            if (stretch.array_work or stretch.is_guest) and kernels:
                each = max(time / timed - _CLOCK, 1) if timed else _CLOCK
            claims.append((nest, time, each * max(passes - timed, 0)))
            set_aside[nest] += aside
            claimed[nest] += claims[-1][2]
        return [
            time + set_aside[nest] * claim / (claimed[nest] or 1) for nest, time, claim in claims
        ]

    def spans(self) -> Iterator[Span]:
        types = self._types()
        for stretch, begin, end, trips in self.tally.entries():
            last = self._sites[stretch.sites[-1]]
            known = tuple(trips[: min(len(last.loops), MOST_TRIPS)])
            begin, end = begin - self._origin, end - self._origin
            if kernels := self._kernels(stretch):
                detail, native = types.get(kernels[-1], ""), not stretch.is_guest
                yield Span("kernel", self._stream, begin, end, kernels, known, native, detail)
            if (arm := self._arm(stretch)) is not None:
                at = stretch.sites[-1:]
                yield Span("jump", self._stream, end, end, at, known, True, last.arms[arm])

    def next_site(self) -> int | None:
        """Where native code went after it last read the clock."""
        if (stretch := self.tally.latest) is None:
            return None
        return stretch.sites[-1] + 1 if stretch.target is None else stretch.target

    def _types(self) -> dict[int, str]:
        return {
            first + position: f"-> {note.text.replace(' ', '')}"
            for first, notes in self._notes.items()
            for position, note in dict(notes).items()
            if note.native and note.text
        }

    def _kernels(self, stretch: Stretch) -> tuple[int, ...]:
        return tuple(number for number in stretch.sites if self._sites[number].kind == "Kernel")

    def _arm(self, stretch: Stretch) -> int | None:
        site = self._sites[stretch.sites[-1]]
        return (
            site.targets.index(stretch.target) if site.arms and stretch.target is not None else None
        )

    def _weight(self, number: int, types: dict[int, str]) -> float:
        """A kernel's rough share of the time of those that it is fused with."""
        op = OPS.get(self._sites[number].name)
        if op is None or op.effect is Effect.VIEW:
            return 0.01
        if op.heavy:
            return 4
        return (
            1 if "[" in types.get(number, "") or op.rule in ("reduce", "norm", "setitem") else 0.01
        )


class MeteredPool:
    """Stands in for the runtime's pool. What goes back to the pool counts as freed."""

    def __init__(self, pool: BufferPool, meter: MemoryMeter) -> None:
        self._pool = pool
        self._meter = meter

    def take(self, dtype: np.dtype[Any], *shape: int) -> Array | None:
        array = self._pool.take(dtype, *shape)
        if array is not None and array.nbytes >= SMALLEST_TRACKED:
            self._meter.allocated(array, None)
        return array

    def give(self, arrays: list[Array]) -> None:
        while arrays:
            last = [arrays.pop()]
            # The pool refuses an array that is watched, as the meter's are.
            if is_unshared(last):
                self._meter.released(id(last[0]))
            self._pool.give(last)
