"""What the tasks that Python runs in a loop have been giving, so that native code can expect it."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

#: Runs of one task after which its loop is worth compiling again, with Python called in place.
HOT = 400
#: A prime, so that the samples do not fall in step with a short inner loop.
_ALWAYS_SAMPLED, _SAMPLED_EVERY = 12, 13
_MOST_PROMOTIONS = 4
#: Beside a kernel on a larger array, leaving native code costs nothing.
_LARGEST_ARRAY = 4096
_TWINS = [frozenset[type]({kind, np.dtype(kind).type}) for kind in (int, float, complex)]


class Hint(NamedTuple):
    """A guess at an object, which native code checks before it relies on it."""

    #: Its exact type; or two that hold the same bits; or none, for anything at all.
    kinds: frozenset[type] = frozenset()
    #: Of a tuple's items.
    items: "tuple[Hint, ...] | None" = None
    #: Of an array. An extent of -1 varies; there is no shape if it is large or not contiguous.
    dtype: np.dtype[Any] | None = None
    shape: tuple[int, ...] | None = None
    flags: int = 0

    @property
    def kind(self) -> type | None:
        return next(iter(self.kinds)) if len(self.kinds) == 1 else None


def hint_of(value: Any, depth: int = 0) -> Hint:
    kinds = frozenset([type(value)])
    if type(value) is tuple and len(value) <= 8 and depth < 2:
        return Hint(kinds, tuple(hint_of(item, depth + 1) for item in value))
    if type(value) is np.ndarray:
        handy = value.flags.c_contiguous and value.size <= _LARGEST_ARRAY
        return Hint(kinds, None, value.dtype, value.shape if handy else None, value.flags.num)
    if type(value) is int and value.bit_length() > 63:
        return Hint()
    return Hint(kinds)


def _merged(a: Hint, b: Hint) -> Hint | None:
    if a == b:
        return a
    if a.kinds != b.kinds:
        return (
            Hint(a.kinds | b.kinds) if a.kinds and b.kinds and a.kinds | b.kinds in _TWINS else None
        )
    if a.items is not None and b.items is not None and len(a.items) == len(b.items):
        pairs = zip(a.items, b.items, strict=True)
        return Hint(a.kinds, tuple(_merged(*pair) or Hint() for pair in pairs))
    if a.shape and b.shape and len(a.shape) == len(b.shape) and a.dtype == b.dtype:
        shape = tuple(x if x == y else -1 for x, y in zip(a.shape, b.shape, strict=True))
        return a._replace(shape=shape) if (a.flags ^ b.flags) & ~_OWNS_DATA == 0 else None
    return None


_OWNS_DATA = 0x4


class Feedback:
    def __init__(self, positions: Iterable[int], promote: Callable[[int], None]) -> None:
        #: The tasks whose Python steps report to `observe`.
        self.watched = set(positions)
        self.promotions = 0
        self._promote = promote
        self._counts: dict[int, int] = {}
        self._seen: dict[int, list[list[Any]]] = {}

    def observe(self, position: int, value: Any) -> Any:
        count = self._counts[position] = self._counts.get(position, 0) + 1
        is_due = count <= _ALWAYS_SAMPLED or count % _SAMPLED_EVERY == 0
        if is_due and position in self.watched:
            self._sample(position, hint_of(value))
            if count >= HOT:
                self._cool(position)
        return value

    def has_run(self, position: int) -> bool:
        return position in self._counts

    def _sample(self, position: int, hint: Hint) -> None:
        seen = self._seen.setdefault(position, [])
        for entry in seen:
            if merged := _merged(entry[0], hint):
                entry[:] = merged, entry[1] + 1
                return
        seen.append([hint, 1])

    def _cool(self, position: int) -> None:
        self.promotions += 1
        if self.promotions >= _MOST_PROMOTIONS:
            self.watched.clear()
        self.watched -= {
            at for at, count in list(self._counts.items()) if count >= min(HOT, _ALWAYS_SAMPLED)
        }
        self._promote(position)

    def suggest(self, position: int, hint: Hint) -> None:
        """For a task that native code runs, and that Python may therefore never see."""
        self._seen.setdefault(position, [[hint, 1]])

    def expected(self, position: int) -> Hint | None:
        """What a task gives nearly always, if it has been seen in a hot loop."""
        seen = self._seen.get(position)
        if not (seen and self.promotions):
            return None
        usual = max(seen, key=lambda entry: entry[1])
        hint: Hint = usual[0]
        if 5 * usual[1] >= 4 * sum(entry[1] for entry in seen):
            return hint
        # Arrays of several kinds need a gate, which has a variant for each.
        return None if any(_has_array(entry[0]) for entry in seen) else Hint()


def _has_array(hint: Hint) -> bool:
    return hint.dtype is not None or any(map(_has_array, hint.items or ()))
