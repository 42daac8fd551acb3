"""The constants of a loaded program: read-only, as all runs share them, and copied in a result."""

import copy
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

#: Containers that a run nests deeper than this are returned as they are.
_DEEPEST = 100


def _refuse(self: Any, *args: Any, **kwargs: Any) -> NoReturn:
    raise ValueError("the constants of a saved program are read-only.\n  Change a copy instead.")


class ReadOnlyList(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = extend = insert = pop = remove = reverse = sort = clear = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(self),)

    def __copy__(self) -> list[Any]:
        return list(self)


class ReadOnlyDict(dict[Any, Any]):
    __setitem__ = __delitem__ = __ior__ = _refuse
    update = setdefault = pop = popitem = clear = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)

    def __copy__(self) -> dict[Any, Any]:
        return dict(self)


_FROZEN = (ReadOnlyList, ReadOnlyDict)
_HOLDERS = frozenset({tuple, list, dict, *_FROZEN})


def read_only_among(constants: Sequence[Any]) -> list[Any]:
    return [each for each in constants if type(each) in (np.ndarray, *_FROZEN)]


def owned(value: Any, constants: Sequence[Any]) -> Any:
    """A result with writable copies in the place of these constants, and of views of them."""
    return _Copier(constants).own(value, 0) if _may_be_shared(value) else value


def _may_be_shared(value: Any) -> bool:
    return not value.flags.writeable if type(value) is np.ndarray else type(value) in _HOLDERS


class _Copier:
    def __init__(self, constants: Sequence[Any]) -> None:
        self._constants = constants
        #: Holds each original too, so that its id is not used again.
        self._done: dict[int, tuple[Any, Any]] = {}

    def own(self, value: Any, depth: int) -> Any:
        if depth > _DEEPEST or not _may_be_shared(value):
            return value
        if id(value) not in self._done:
            # It may hold itself.
            self._done[id(value)] = value, value
            own = self._array(value) if type(value) is np.ndarray else self._items(value, depth)
            self._done[id(value)] = value, own
        return self._done[id(value)][1]

    def _array(self, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        ours = (each for each in self._constants if type(each) is np.ndarray)
        shared = any(each is array or np.may_share_memory(each, array) for each in ours)
        return array.copy("K") if shared else array

    def _items(self, holder: Any, depth: int) -> Any:
        pairs = [*(holder.items() if isinstance(holder, dict) else enumerate(holder))]
        new = {key: own for key, item in pairs if (own := self.own(item, depth + 1)) is not item}
        if type(holder) is tuple:
            return tuple(new.get(key, item) for key, item in pairs) if new else holder
        result = copy.copy(holder) if type(holder) in _FROZEN else holder
        for key, own in new.items():
            result[key] = own
        return result
