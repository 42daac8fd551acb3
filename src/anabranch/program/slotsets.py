"""Sets of slots as sparse bit sets.

Liveness keeps a set for each block, and one may hold thousands of slots. Here neighbouring blocks
share nearly all their storage, so a long program's time and memory stay in proportion to it.
"""

from collections.abc import Iterable, Iterator

#: The bits of each chunk that has any. Never changed once made.
Bits = dict[int, int]
_CHUNK = 2048


class SlotNumbers:
    def __init__(self, slots: Iterable[str]) -> None:
        self._names = list(dict.fromkeys(slots))
        self._places = {slot: divmod(number, _CHUNK) for number, slot in enumerate(self._names)}

    def bits(self, slots: Iterable[str]) -> Bits:
        """Slots that have no number are left out."""
        result: Bits = {}
        for slot in slots:
            if place := self._places.get(slot):
                result[place[0]] = result.get(place[0], 0) | 1 << place[1]
        return result

    def holds(self, bits: Bits, slot: str) -> bool:
        place = self._places.get(slot)
        return place is not None and bool(bits.get(place[0], 0) >> place[1] & 1)

    def names(self, bits: Bits) -> Iterator[str]:
        for chunk, word in sorted(bits.items()):
            while word:
                lowest = word & -word
                yield self._names[chunk * _CHUNK + lowest.bit_length() - 1]
                word ^= lowest


def union(left: Bits, right: Bits) -> Bits:
    if not left or not right or left is right:
        return left or right
    result = dict(left)
    for chunk, word in right.items():
        old = result.get(chunk, 0)
        if old is not word and (new := old | word) != old:
            result[chunk] = new
    return result


def difference(left: Bits, right: Bits) -> Bits:
    if not left or not right:
        return left
    result = dict(left)
    for chunk, word in right.items():
        if common := result.get(chunk, 0) & word:
            result[chunk] ^= common
            if not result[chunk]:
                del result[chunk]
    return result


def count(bits: Bits) -> int:
    return sum(word.bit_count() for word in bits.values())
