"""Reads what traced native code has tallied, and meters the arrays that it allocates."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from anabranch.native.notes import Note
from anabranch.native.tally import MOST_TRIPS, Ledger, Stretch, Tally
from anabranch.ops import OPS, Effect
from anabranch.runtime.buffers import Array, BufferPool, is_unshared
from anabranch.traces.recorder import SLOW, Recorder
from anabranch.traces.recording import FOLLOWERS
from anabranch.traces.records import Span, Total
from anabranch.traces.series import SMALLEST_TRACKED, MemoryMeter

_LONGEST_LOG = 8192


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
        self.tally.close(self._budget.take(self.tally.logged))

    def totals(self) -> Iterator[tuple[int, Total]]:
        ran, types = list(self.tally.totals()), self._types()
        scalar = [(s, count) for s, count, _ in ran if not s.array_work and self._kernels(s)]
        for stretch, count, time in ran:
            kernels = self._kernels(stretch)
            fused = kernels[-1] if stretch.array_work and kernels else None
            for number in stretch.sites:
                site = self._sites[number]
                if site.kind not in FOLLOWERS:
                    taken = [count * (arm == self._arm(stretch)) for arm in range(len(site.arms))]
                    group = fused if number in kernels else None
                    yield number, Total(count, 0, count, taken, types.get(number, ""), group)
            if self._is_back_edge(stretch) and not stretch.array_work:
                # The clock is read here only now and then, for all of the loop's scalar work.
                weights = [
                    (number, float(passes))
                    for other, passes in scalar
                    for number in self._kernels(other)
                    if stretch.target in self._sites[number].loops
                ]
            else:
                weights = [(number, self._weight(number, types)) for number in kernels]
            whole = sum(weight for _, weight in weights)
            for number, weight in weights:
                yield number, Total(time=round(time * weight / whole))

    def spans(self) -> Iterator[Span]:
        types = self._types()
        for stretch, begin, end, trips in self.tally.entries():
            last = self._sites[stretch.sites[-1]]
            known = tuple(trips[: min(len(last.loops), MOST_TRIPS)])
            begin, end = begin - self._origin, end - self._origin
            if kernels := self._kernels(stretch):
                detail = types.get(kernels[-1], "")
                yield Span("kernel", self._stream, begin, end, kernels, known, True, detail)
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

    def _is_back_edge(self, stretch: Stretch) -> bool:
        return stretch.target is not None and stretch.target <= stretch.sites[-1]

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
