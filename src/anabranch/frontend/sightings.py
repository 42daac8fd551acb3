"""The classes and functions that a capture has come across, from which to guess at callees."""

import contextlib
import inspect
import itertools
from collections import deque
from types import FunctionType, ModuleType
from typing import Any

from anabranch.ops import op_for
from anabranch.ops.callees import reached_by

_MOST_OBJECTS, _MOST_ITEMS = 256, 16
_HEAP_TYPE_FLAG = 1 << 9


class Sightings:
    """It keeps no instance, and runs none of the user's code to look inside one."""

    def __init__(self) -> None:
        self.classes: dict[int, type] = {}
        #: Functions that objects hold, by the name of the attribute.
        self.functions: dict[str, dict[int, Any]] = {}

    def look_at(self, root: Any) -> None:
        pending = [root]
        for item in itertools.islice(pending, _MOST_OBJECTS):
            kind = type(item)
            if any(kind is container for container in (list, tuple, deque, dict)):
                # Another thread may be changing it, and a guess is not worth an error.
                with contextlib.suppress(RuntimeError):
                    items = item.values() if kind is dict else item
                    pending += itertools.islice(items, _MOST_ITEMS)
            elif issubclass(kind, type):
                pending += self._add_class(item)
            elif kind.__flags__ & _HEAP_TYPE_FLAG and not issubclass(kind, ModuleType):
                pending += [kind, *self._attributes(item)]

    def _add_class(self, kind: type) -> list[type]:
        """Note a class, and give those that its constructor may make instances of."""
        if id(kind) in self.classes or not kind.__flags__ & _HEAP_TYPE_FLAG:
            return []
        self.classes[id(kind)] = kind
        constructor = inspect.getattr_static(kind, "__init__", None)
        reached = reached_by(constructor) if type(constructor) is FunctionType else ()
        return [item for item in reached if issubclass(type(item), type)]

    def _attributes(self, item: Any) -> list[Any]:
        found: dict[str, Any] = {}
        for base in type(item).__mro__:
            for name, member in list(vars(base).items()):
                if inspect.ismemberdescriptor(member):
                    with contextlib.suppress(AttributeError):
                        found[name] = member.__get__(item)
                elif name == "__dict__" and inspect.isgetsetdescriptor(member):
                    found |= member.__get__(item)
        for name, value in found.items():
            # The graph will hold the function, so it must not be one that holds data.
            if op_for(value) or (type(value) is FunctionType and not value.__closure__):
                self.functions.setdefault(name, {})[id(value)] = value
        return list(found.values())
