"""The assumptions that a graph was built on, as one expression to check before each call."""

import re
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_TEMPLATE = """
def holds(a):
    try:
        return {}
    except (LookupError, AttributeError, ValueError, TypeError):
        return False
"""


@dataclass(frozen=True, eq=False)
class Hint:
    """An object seen at capture, and the expression that finds its like at a later call."""

    path: str
    seen: Any


class Guards:
    """Conditions are checked in order, so a later one may lean on an earlier one."""

    def __init__(self) -> None:
        self._conditions: dict[str, None] = {}
        self._objects: dict[str, Any] = {}
        #: Once one of these has gone, the guards can never hold again.
        self.mortal: list[weakref.ref[Any]] = []

    def name(self, item: object) -> str:
        """An expression for this very object, which the guards then keep alive."""
        name = f"k{id(item):x}"
        self._objects[name] = item
        return name

    def require(self, condition: str) -> None:
        self._conditions[condition] = None

    def same(self, path: str, item: object) -> None:
        if path != (name := self.name(item)):
            self.require(f"{path} is {name}")

    def same_while_alive(self, path: str, item: object) -> None:
        """`same`, for an object that may be too large to keep."""
        if path != self.name(item):
            self.mortal.append(reference := weakref.ref(item))
            self.require(f"{path} is {self.name(reference)}() is not None")

    def same_type(self, hint: Hint) -> None:
        self.same(f"type({hint.path})", type(hint.seen))

    def build(self) -> Callable[[tuple[Any, ...]], bool]:
        text = _TEMPLATE.format(" and ".join(self._conditions) or "True")
        used = self._objects.keys() & re.findall(r"\w+", text)
        namespace = {name: self._objects[name] for name in used}
        exec(compile(text, "<anabranch guards>", "exec"), namespace)
        holds: Callable[[tuple[Any, ...]], bool] = namespace.pop("holds")
        return holds
