"""A proof takes the arrays that a fork starts with to be distinct. Each run sees that they are."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from anabranch.errors import ProgramError
from anabranch.program.code import Code, Function
from anabranch.program.verifier.blocks import play_section, reachable_blocks
from anabranch.program.verifier.memory import Aliases
from anabranch.program.verifier.subject import Subject, Unproved

#: Strides that take more work than this to tell apart count as overlapping.
_MOST_WORK = 10_000

Pairs = frozenset[tuple[str, str]]


class Premises:
    """It is false if the function's forks write in place to nothing that they start with."""

    def __init__(self, code: Code, function: Function) -> None:
        self._code, self._function = code, function
        #: By where each fork starts: the slots whose data it writes, and all that it uses.
        self._forks: dict[int, tuple[list[str], list[str]]] = {}
        self._harmless: set[tuple[int, Pairs]] = set()
        with suppress(Unproved):
            for start, block in reachable_blocks(Subject(code, function)).items():
                if memory := block.memory:
                    used = memory.inherited
                    if written := [slot for slot in used if used[slot] in memory.written]:
                        self._forks[start] = written, [*used]

    def __bool__(self) -> bool:
        return bool(self._forks)

    def check(self, start: int, value_of: Callable[[str], Any]) -> None:
        """Where slots do share data, prove the fork again for that, or raise its race."""
        written, used = self._forks.get(start, ((), ()))
        pairs = frozenset(
            (slot, other)
            for slot in written
            for other in used
            if slot != other and _share_data(value_of(slot), value_of(other))
        )
        if not pairs or (start, pairs) in self._harmless:
            return
        subject = Subject(self._code, self._function)
        try:
            play_section(subject, Aliases(subject, pairs), start)
        except (ProgramError, Unproved) as race:
            names = ", ".join(f"{slot!r} and {other!r}" for slot, other in sorted(pairs))
            raise ProgramError(f"slots {names} share data in this run, so: {race}") from None
        self._harmless.add((start, pairs))


def _share_data(one: Any, other: Any) -> bool:
    theirs = list(_mutable_parts(other))
    return any(_overlap(part, each) for part in _mutable_parts(one) for each in theirs)


def _mutable_parts(value: Any) -> Iterator[Any]:
    waiting, seen = [value], set()
    while waiting:
        if id(item := waiting.pop()) not in seen:
            seen.add(id(item))
            if isinstance(item, np.ndarray | list | dict | set):
                yield item
            if isinstance(item, tuple | list | dict):
                waiting += item.values() if isinstance(item, dict) else item


def _overlap(one: Any, other: Any) -> bool:
    if not (isinstance(one, np.ndarray) and isinstance(other, np.ndarray)):
        return one is other
    try:
        return np.shares_memory(one, other, _MOST_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
