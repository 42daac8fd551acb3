"""Proves that every path sets a slot before reading it.

Each read sends a demand backwards until a write meets it. A demand that gets to a `Free`, or to
the start, is an error. Demands travel as bit masks, a batch of slots at a time: one mask for all
the slots would make each step cost as much as the program is long.
"""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush

from anabranch.errors import ProgramError
from anabranch.program import tasks
from anabranch.program.verifier.blocks import ENTRY, Block
from anabranch.program.verifier.subject import Place, Subject, clears

_BATCH = 4096
_FIX = "Set it on every path to this task, with Identity if there is nothing to compute"


@dataclass(slots=True)
class _Summary:
    #: The first read of each slot that the block needs from before it.
    needs: dict[str, Place] = field(default_factory=dict)
    #: What each slot was left as: None if set, or else the task that cleared it.
    leaves: dict[str, Place | None] = field(default_factory=dict)
    #: The slots that may be clear when an error cuts the block short.
    drops: dict[str, Place] = field(default_factory=dict)


@dataclass(slots=True)
class _Masks:
    needs: int = 0
    sets: int = 0
    clears: int = 0
    drops: int = 0


def check_reads(subject: Subject, blocks: dict[int, Block]) -> None:
    _Demands(subject, blocks).check()


class _Demands:
    def __init__(self, subject: Subject, blocks: dict[int, Block]) -> None:
        self.subject = subject
        self.blocks = blocks
        self.summaries = {start: self._summarise(start) for start in sorted(blocks)}
        #: For each block, those that lead to it, and whether by an error.
        self.before: dict[int, list[tuple[int, bool]]] = defaultdict(list)
        for start, block in blocks.items():
            for target in set(block.successors):
                self.before[target].append((start, False))
            for target in block.handlers:
                self.before[target].append((start, True))

    def _summarise(self, start: int) -> _Summary:
        subject, places, summary = self.subject, self.blocks[start].places, _Summary()
        if start == ENTRY:
            summary.leaves = dict.fromkeys(subject.function.parameters)
        for place in places:
            subject.spend()
            task = subject.task(place)
            for slot in task.reads:
                if cleared := summary.leaves.get(slot):
                    raise self._error(slot, place, cleared)
                if slot not in summary.leaves and slot not in subject.function.constants:
                    summary.needs.setdefault(slot, place)
            for slot in clears(task):
                summary.leaves[slot] = place
                if place is not places[-1]:
                    summary.drops[slot] = place
            # A label's `catches` slot is set by the error that leads to it, not by the label.
            written = task.reads if isinstance(task, tasks.LabelSet) else task.writes
            summary.leaves.update(dict.fromkeys(written))
        return summary

    def check(self) -> None:
        needed = dict.fromkeys(slot for each in self.summaries.values() for slot in each.needs)
        slots, numbers = list(needed), {slot: n for n, slot in enumerate(needed)}
        # Masks are made batch by batch, so only one batch's are held at a time.
        facts: dict[int, list[tuple[int, str, int]]] = defaultdict(list)
        for start, summary in self.summaries.items():
            self.subject.spend()
            kinds = [(slot, "clears" if by else "sets") for slot, by in summary.leaves.items()]
            kinds += [(slot, "needs") for slot in summary.needs]
            kinds += [(slot, "drops") for slot in summary.drops]
            for slot, kind in kinds:
                if slot in numbers:
                    batch, bit = divmod(numbers[slot], _BATCH)
                    facts[batch].append((start, kind, bit))
        for batch, entries in facts.items():
            masks: dict[int, _Masks] = defaultdict(_Masks)
            for start, kind, bit in entries:
                self.subject.spend(0)
                setattr(masks[start], kind, getattr(masks[start], kind) | 1 << bit)
            self._send_back(masks, slots[batch * _BATCH : (batch + 1) * _BATCH])

    def _send_back(self, masks: dict[int, _Masks], slots: list[str]) -> None:
        bits = {slot: 1 << bit for bit, slot in enumerate(slots)}
        queued = {start for start, each in masks.items() if each.needs}
        # Later blocks first, so that most demands are merged before they move on.
        queue = [-start for start in queued]
        heapify(queue)
        while queue:
            start = -heappop(queue)
            queued.remove(start)
            demand = masks[start].needs
            if start == ENTRY:
                raise self._trace(slots[demand.bit_length() - 1], ENTRY)
            for earlier, by_error in self.before[start]:
                self.subject.spend()
                theirs = masks[earlier]
                if by_error:
                    passed = demand & ~bits.get(self._caught(start), 0)
                    unmet = passed & theirs.drops
                else:
                    passed, unmet = demand & ~theirs.sets, demand & theirs.clears
                if unmet:
                    slot, summary = slots[unmet.bit_length() - 1], self.summaries[earlier]
                    raise self._trace(
                        slot, start, (summary.drops if by_error else summary.leaves)[slot]
                    )
                if earlier == ENTRY and by_error:
                    passed &= ~sum(bits.get(slot, 0) for slot in self.subject.function.parameters)
                if passed & ~theirs.needs:
                    theirs.needs |= passed
                    if earlier not in queued:
                        queued.add(earlier)
                        heappush(queue, -earlier)

    def _caught(self, handler: int) -> str:
        return self.subject.main[handler].writes[-1]

    def _trace(self, slot: str, start: int, cleared: Place | None = None) -> ProgramError:
        """Follow a demand that was not met forwards, to the read that made it."""
        waiting, seen = deque([start]), {start}
        while slot not in (summary := self.summaries[start := waiting.popleft()]).needs:
            block = self.blocks[start]
            onward = [handler for handler in block.handlers if self._caught(handler) != slot]
            if slot not in summary.leaves:
                onward += block.successors
            waiting += (each for each in onward if each not in seen and each in self.blocks)
            seen.update(onward)
        return self._error(slot, summary.needs[slot], cleared)

    def _error(self, slot: str, reader: Place, cleared: Place | None) -> ProgramError:
        reads = f"{self.subject.name(reader)} reads slot {slot!r}"
        if cleared is None:
            return self.subject.error(f"{reads}, which may not be set yet", _FIX)
        return self.subject.error(
            f"{reads} after {self.subject.name(cleared)} has cleared it",
            "Clear it after its last read, or set it again",
        )
