"""Watches native code for a trace: writes the IR that fills in a `Tally`.

Every segment is counted. Reading the clock costs as much as some fifty scalar tasks, so it is read
after array work, on a segment's first few passes, and now and then at a loop's back edge.
"""

import weakref
from collections.abc import Sequence
from typing import Any

from anabranch.native import capi
from anabranch.native.ir import I64, WORD, Fn, Int, Module, Val
from anabranch.native.memory import argument
from anabranch.native.segment import Segment
from anabranch.native.structs import CURSOR, Context
from anabranch.native.tally import MOST_TRIPS, Header, Ledger, Stretch
from anabranch.native.values import Entry, Scalar
from anabranch.program.bound import BoundStream

#: The attribute of a cursor that holds the words of its tally.
_WORDS = "tally_words"
#: Scalar work, in nanoseconds of the time that Python would take, between readings of the clock.
_UNTIMED_WORK = 50_000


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
        words, per_task, timed_at, note = self._prologue(code)
        sites = tuple(first + position for position in positions)
        stretch = Stretch(sites, None if target is None else first + target, array_work)
        for number in self._ledger.numbers(stretch):
            offset = WORD * (Header.SIZE + 2 * number)
            count = fn.load(words, offset) + 1
            fn.store(count, words, offset)
        trips = self._trips(code, positions)
        due: Int = array_work or count <= per_task
        if not array_work and target is not None and target <= positions[-1]:
            due |= code.saved.value - fn.load(timed_at) > _UNTIMED_WORK
        with fn.when(due, rarely=not array_work):
            fn.call(note, None, words, number, *trips)
            fn.store(code.saved.value, timed_at)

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
            per_task, timed_at = fn.load(words, WORD * Header.PER_TASK), fn.scratch(WORD)
            fn.store(0, timed_at)
            fn.block, fn.known = block, known
            self._prologues[code] = words.text, per_task.text, timed_at.text, _write_note(fn.module)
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


def _write_note(module: Module) -> str:
    """Give the time since the last reading to a segment, and log it if it is early or slow."""
    fn = Fn(module, 2 + MOST_TRIPS)
    fn.attributes += " noinline"
    words, number, *trips = fn.parameters

    def field(index: Int) -> Any:
        return fn.load(words, WORD * index)

    now, lap = capi.nanoseconds(fn), field(Header.LAP)
    begin = fn.load(lap)
    fn.store(now, lap)
    fn.store(number, words, WORD * Header.LATEST)
    at = number * 2 + Header.SIZE
    fn.store(field(at + 1) + (now - begin), words, WORD * (at + 1))
    wanted = (field(at) <= field(Header.PER_TASK)) | (now - begin > field(Header.SLOW))
    used = field(Header.USED)
    with fn.when(wanted & (used < field(Header.ROOM)), rarely=True):
        entry = [number, begin, now, *trips]
        row = field(Header.LOG) + used * (WORD * len(entry))
        for index, word in enumerate(entry):
            fn.store(word, row, WORD * index)
        fn.store(used + 1, words, WORD * Header.USED)
    return fn.finish()
