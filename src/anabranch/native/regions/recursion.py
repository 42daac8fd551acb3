"""A function that calls itself, as jumps within one region and a stack of spilt values.

An exit at depth boxes each waiting frame in turn, and Python then carries on with real frames.
"""

from dataclasses import dataclass, field
from itertools import accumulate

from anabranch.native.feedback import Hint
from anabranch.native.llvm import capi
from anabranch.native.llvm.numbers import I64, WORD, Val, room_for
from anabranch.native.regions.joins import Arrival, Leaf, Version, leaves, rebuild
from anabranch.native.regions.region import Region
from anabranch.native.regions.request import Lessons, Request
from anabranch.native.regions.segment import Checkpoint, Slots
from anabranch.native.regions.values import NONE, Boxed, Decline
from anabranch.native.support.memory import GO_ON
from anabranch.native.support.structs import Record
from anabranch.program.tasks import Call, Return, Task

#: A frame's first word is the number of its site.
_FRAME_WORDS, _MOST_FRAMES = 48, 160
_MOST_VERSIONS = 3
_SPARE_TASKS = 200
#: In nanoseconds: what Python spends on a call and its return, and on taking over a frame.
_CALL_COST = 150
_UNWINDING_COST = 3000
#: Where calls and returns meet. Neither is the position of a task.
_CALLED, _RETURNED = -1, -2
_RESULT = "result"


class Overgrown(Exception):
    """So many mixes of types reach the calls and returns that Python had better make them."""


@dataclass(eq=False)
class _Site:
    """A call, and what its frame keeps meanwhile."""

    position: int
    slots: Slots
    freed: frozenset[str]
    families: dict[int, list[Version]]


@dataclass(eq=False)
class _Dispatch:
    """Where results of one type are sent back to their sites."""

    version: Version
    resumes: list[str] = field(default_factory=list)


class RecursiveRegion(Region):
    def __init__(self, request: Request, lessons: Lessons, dry: bool) -> None:
        super().__init__(request, lessons, dry)
        fn = self.fn
        self._bottom = fn.scratch(WORD * _FRAME_WORDS * _MOST_FRAMES)
        self._top = fn.var(self._bottom)
        #: The record of the list of frames that an exit has boxed so far.
        nothing = Record(fn, fn.scratch(Record.size))
        nothing.array = capi.address_of(fn, "None", None)
        self._boxed = fn.var(nothing.address)
        self._unwind = fn.new_block()
        self._sites: list[_Site] = []
        self._starts: list[Version] = []
        self._dispatches: list[_Dispatch] = []

    def _is_full(self) -> bool:
        if self.size > _SPARE_TASKS + 2 * len(self.stream.tasks):
            raise Overgrown
        return super()._is_full()

    def _is_elsewhere(self, backward: bool) -> bool:
        return False

    def _other_task(self, task: Task | None) -> None:
        if isinstance(task, Call) and task.function == self.function.name:
            self._call(task)
        elif isinstance(task, Return):
            self._return(task)
        else:
            super()._other_task(task)

    def _call(self, task: Call) -> None:
        code, fn, position = self.code, self.fn, self.code.position
        code.flush()
        arguments = [self._read(slot) for slot in task.inputs]
        live = {*self.flow.live_at(position + 1), *self.flow.trip_counters(position)} - {
            task.output
        }
        kept = {slot: value for slot, value in code.slots.items() if slot in live}
        words = [
            item for value in kept.values() for item, _, _ in leaves(value) if isinstance(item, Val)
        ]
        offsets = list(accumulate((room_for(word.dtype) for word in words), initial=WORD))
        if offsets[-1] > WORD * _FRAME_WORDS:
            raise Decline("a call that keeps too many values")
        top = self._top.value
        code.check(top < self._bottom + WORD * _FRAME_WORDS * _MOST_FRAMES)
        for offset, word in zip([0, *offsets], [len(self._sites), *words], strict=False):
            fn.store(word, top, offset)
        self._top.value = top + WORD * _FRAME_WORDS
        freed = self._freed | (code.slots.keys() - live)
        self._sites.append(_Site(position, kept, freed, self._families))

        # The waiting frame's references go with it.
        needed = self.flow.live_at(0)
        passed = dict(zip(self.function.record.parameters, arguments, strict=True))
        passed = {slot: value for slot, value in passed.items() if slot in needed}
        code.slots = {**passed, **{f"{slot} kept": value for slot, value in kept.items()}}
        code.settle_references()
        code.slots, code.held = passed, code.references(passed.values())
        code.position, self._freed = 0, frozenset()
        code.spend(_CALL_COST)
        self._commit()
        self._poll(beyond=GO_ON)
        self.has_loop, self.gain = True, self.gain + _CALL_COST
        arrival = Arrival(fn.block, dict(code.slots), frozenset(), {})
        if self._reuse(self._starts, arrival, _CALLED):
            return None
        if len(self._starts) == _MOST_VERSIONS:
            return fn.jump(self._exit("leave"))
        version = self._open(arrival, _CALLED)
        self._starts.append(version)
        start = Arrival(version.block, dict(version.slots), frozenset(), {})
        return self._waiting.setdefault((0, 0), []).append(start)

    def _open(self, arrival: Arrival, position: int) -> Version:
        version = Version(self.fn.new_block(), self._outline(arrival))
        self._versions.append(version)
        varying = self.lessons.varying
        version.open(self.fn, [arrival], lambda slot, leaf, _: (position, slot, leaf) in varying)
        return version

    def _return(self, task: Return) -> None:
        code, fn = self.code, self.fn
        code.flush()
        result = self._read(task.value) if task.value else NONE
        self._commit()
        arrival = Arrival(fn.new_block(), {_RESULT: result}, frozenset(), {})
        versions = [dispatch.version for dispatch in self._dispatches]
        is_new = all(version.outline != self._outline(arrival) for version in versions)
        full = is_new and len(versions) == _MOST_VERSIONS
        fn.branch(self._top.value.eq(self._bottom) | full, self._exit("leave"), arrival.block)
        fn.block, code.slots = arrival.block, arrival.slots
        code.settle_references()
        arrival.block = fn.block
        if full:
            fn.line("unreachable")
        elif not self._reuse(versions, arrival, _RETURNED):
            self._dispatches.append(_Dispatch(self._open(arrival, _RETURNED)))

    def _write_waiting(self) -> None:
        """Each site goes on once for each type of result, which may find more of both."""
        super()._write_waiting()
        while dispatch := next(
            (d for d in self._dispatches if len(d.resumes) < len(self._sites)), None
        ):
            site = self._sites[len(dispatch.resumes)]
            dispatch.resumes.append(self.fn.new_block())
            slots = self._pop(site, dispatch.resumes[-1])
            slots[self.stream.tasks[site.position].writes[0]] = dispatch.version.slots[_RESULT]
            self._families, self._freed = site.families, site.freed
            self.code.restart(slots)
            self._block(site.position + 1)
            super()._write_waiting()

    def _pop(self, site: _Site, block: str) -> Slots:
        fn, end = self.fn, WORD
        fn.block, fn.known = block, {}
        top = self._top.value = self._top.value - WORD * _FRAME_WORDS

        def reload(leaf: Leaf) -> object:
            nonlocal end
            item, dtype, _ = leaf
            if not isinstance(item, Val):
                return item
            offset, end = end, end + room_for(dtype)
            return fn.load(top, offset, dtype)

        return {slot: rebuild(value, reload) for slot, value in site.slots.items()}

    def _switch_on_site(self, block: str, targets: list[str]) -> None:
        fn = self.fn
        fn.block, fn.known = block, {}
        if targets:
            fn.switch(fn.load(self._top.value, -WORD * _FRAME_WORDS), targets)
        else:
            fn.line("unreachable")

    def _finish(self) -> None:
        fn = self.fn
        for dispatch in self._dispatches:
            self._switch_on_site(dispatch.version.block, dispatch.resumes)
        unwinders = [fn.new_block() for _ in self._sites]
        for site, block in zip(self._sites, unwinders, strict=True):
            slots = self._pop(site, block)
            slots[self.stream.tasks[site.position].writes[0]] = Boxed(self._boxed.value, Hint())
            self.code.checkpoint = Checkpoint(site.position, slots, site.freed)
            fn.jump(self._exit("call"))
        self._switch_on_site(self._unwind, unwinders)
        super()._finish()

    def _before_return(self, number: Val, words: Val) -> None:
        fn, context = self.fn, self.code.context
        deep, bottom = fn.new_block(), fn.new_block()
        fn.branch(self._top.value.eq(self._bottom), bottom, deep)
        fn.block, known = deep, dict(fn.known)
        self._boxed.value = fn.call("ab_box_frame", I64, context, self._boxed.value, number, words)
        self.code.saved.value -= _UNWINDING_COST
        fn.jump(self._unwind)
        fn.block, fn.known = bottom, known
