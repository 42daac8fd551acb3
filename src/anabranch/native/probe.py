"""Watches native code for a trace: writes the IR that fills in a `Tally`.

Every segment is counted. Reading the clock costs as much as a tiny kernel, so those are sampled: a
dozen in a row are timed, then many are not. The time that passed meanwhile is set aside, for the
reader to divide among them.
"""

import weakref
from collections.abc import Sequence
from typing import Any

from anabranch.native.llvm import capi
from anabranch.native.llvm.ir import Fn, Module
from anabranch.native.llvm.numbers import I64, WORD, Int, Val
from anabranch.native.regions.segment import Segment
from anabranch.native.regions.values import Entry, Scalar
from anabranch.native.support.memory import argument
from anabranch.native.support.structs import CURSOR, Context, Struct
from anabranch.native.tally import MOST_TRIPS, Header, Ledger, Stretch
from anabranch.program.bound import BoundStream

#: The attribute of a cursor that holds the words of its tally.
_WORDS = "tally_words"
#: In nanoseconds of the time that Python would take, which native code keeps count of anyway: the
#: most work between two readings, and the least that is always worth one.
_LONGEST_GAP, _WORTH_TIMING = 400_000, 20_000
_SAMPLE_LENGTH = 12


class _Pace(Struct):
    """How one stay in native code is being timed."""

    #: The work that had been done at the last reading.
    read_at: Int
    #: How many more array segments are timed, however small they are.
    sampling: Int


class _Counters(Struct):
    """`tally.Counters`, as generated code sees them."""

    passes: Int
    timed: Int
    time: Int
    set_aside: Int


class TallyProbe:
    def __init__(self, ledger: Ledger, stream: BoundStream, first_site: int) -> None:
        self._ledger = ledger
        self._stream = stream
        self._first = first_site
        #: By name only: a value would keep its whole region alive.
        self._prologues = weakref.WeakKeyDictionary[Segment, tuple[str, str, str, str]]()

    def segment(
        self, code: Segment, positions: Sequence[int], target: int | None, array_work: bool
    ) -> None:
        if not positions:
            return
        fn, first = code.fn, self._first
        words, per_task, pace_address, note = self._prologue(code)
        sites = tuple(first + position for position in positions)
        work, own = code.saved.value, code.unrecorded
        # Only a call back into Python is slower here than there. It may take any time at all.
        is_guest = isinstance(own, int) and own < 0
        stretch = Stretch(sites, None if target is None else first + target, array_work, is_guest)
        for number in self._ledger.numbers(stretch):
            counters = _counters(fn, words, number)
            count = counters.passes + 1
            counters.passes = count
        trips, pace = self._trips(code, positions), _Pace(fn, pace_address)
        due: Int = is_guest or count <= per_task
        own = _WORTH_TIMING if is_guest else own
        if array_work:
            due |= (pace.sampling > 0) | (own > _WORTH_TIMING)
        if gap := self._longest_gap(positions[-1], target, array_work):
            due |= work - pace.read_at > gap
        with fn.when(due, rarely=True):
            fn.call(note, None, words, number, pace_address, work, own, *trips)

    def _longest_gap(self, last: int, target: int | None, array_work: bool) -> int | None:
        flow = self._stream.flow
        loops = flow.loops_around(last)
        if target is not None and loops and not loops[-1] <= target <= flow.loops[loops[-1]]:
            # What a loop has left untimed should not fall to whatever follows it.
            return _WORTH_TIMING
        return _LONGEST_GAP if array_work or (target is not None and target <= last) else None

    def _prologue(self, code: Segment) -> tuple[Val, Val, Val, str]:
        """Find the cursor's tally on entering the region, while the GIL is still held."""
        fn = code.fn
        if code not in self._prologues:
            block, known, fn.block, fn.known = fn.block, fn.known, "entry", {}
            cursor = argument(fn, Context(fn, code.context), CURSOR)
            name = capi.address_of(fn, _WORDS, _WORDS)
            array = capi.call(fn, "PyObject_GetAttr", I64, cursor, name)
            words = fn.load(array, capi.ARRAY_DATA)
            capi.call(fn, "Py_DecRef", None, array)
            per_task, pace = fn.load(words, WORD * Header.PER_TASK), fn.scratch(_Pace.size)
            _Pace(fn, pace).fill(sampling=_SAMPLE_LENGTH)
            fn.block, fn.known = block, known
            self._prologues[code] = words.text, per_task.text, pace.text, _write_note(fn.module)
        first, second, third, note = self._prologues[code]
        return Val(fn, first, I64), Val(fn, second, I64), Val(fn, third, I64), note

    def _trips(self, code: Segment, positions: Sequence[int]) -> list[Int]:
        """From the last checkpoint, since a jump out of a loop has dropped its counter by now."""
        trips: list[Int] = []
        for header in self._stream.flow.loops_around(positions[-1])[:MOST_TRIPS]:
            counters = self._stream.tasks[header].reads
            value = code.checkpoint.slots.get(counters[0]) if counters else None
            if isinstance(value, Entry) and type(value.sample) is int:
                value = code.inputs.load(value)
            known = isinstance(value, Scalar) and value.dtype == I64
            trips.append(value.value + int(header in positions) if known else 0)  # type: ignore[union-attr]
        return trips + [0] * (MOST_TRIPS - len(trips))


def _counters(fn: Fn, words: Val, number: Int) -> Any:
    return _Counters(fn, words + (number * _Counters.size + WORD * Header.SIZE))


def _write_note(module: Module) -> str:
    """Account for the time since the last reading, and log the segment if it is early or slow."""
    fn = Fn(module, 5 + MOST_TRIPS)
    fn.attributes += " noinline"
    words, number, pace_address, work, own, *trips = fn.parameters
    counters, pace = _counters(fn, words, number), _Pace(fn, pace_address)

    def field(index: Int) -> Any:
        return fn.load(words, WORD * index)

    now, lap, gap = capi.nanoseconds(fn), field(Header.LAP), work - pace.read_at
    elapsed = now - fn.load(lap)
    fn.store(now, lap)
    fn.store(number, words, WORD * Header.LATEST)
    # The time is this segment's own only if most of the work since the last reading was.
    alone = gap <= own * 2
    spent = fn.select(alone, elapsed, 0)
    counters.time += spent
    counters.timed += alone.cast(I64)
    counters.set_aside += elapsed - spent
    restart = (gap > _LONGEST_GAP) | (own > _WORTH_TIMING)
    pace.read_at, pace.sampling = work, fn.select(restart, _SAMPLE_LENGTH, pace.sampling - 1)

    wanted = (counters.passes <= field(Header.PER_TASK)) | (spent > field(Header.SLOW))
    used = field(Header.USED)
    with fn.when(wanted & (used < field(Header.ROOM)), rarely=True):
        entry = [number, now - spent, now, *trips]
        row = field(Header.LOG) + used * (WORD * len(entry))
        for index, word in enumerate(entry):
            fn.store(word, row, WORD * index)
        fn.store(used + 1, words, WORD * Header.USED)
    return fn.finish()
