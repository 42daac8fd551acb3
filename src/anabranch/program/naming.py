"""The names by which a user reaches into a program: its inputs, and its own kernels."""

import inspect
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

from anabranch.ops import Effect, Op, op_for
from anabranch.ops.selection import Selector

#: The user's functions, by the names that a program knows them by.
Kernels = Mapping[str, Callable[..., Any]]


class Input(inspect.Parameter):
    """A parameter whose name may be any text, such as a model's "input.1"."""

    __slots__ = ("_text",)

    def __init__(self, name: str, kind: Any, **rest: Any) -> None:
        super().__init__("input", kind, **rest)
        self._text = name

    @property
    def name(self) -> str:
        return self._text

    def __str__(self) -> str:
        return super().__str__().replace("input", self._text, 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            type(self),
            (self._text, self.kind),
            {"_default": self.default, "_annotation": self.empty},
        )


def unused_name(wanted: str, *taken: Container[str]) -> str:
    """The name itself if it is free, or else `name.2`, `name.3` and so on."""
    name, number = wanted, 1
    while any(name in names for names in taken):
        name = f"{wanted}.{(number := number + 1)}"
    return name


def signature_of(names: Iterable[str]) -> inspect.Signature:
    distinct: dict[str, None] = {}
    for name in names:
        distinct[f"{name}#{len(distinct)}" if name in distinct else name] = None
    return inspect.Signature([Input(name, Input.POSITIONAL_OR_KEYWORD) for name in distinct])


def op_of(name: str, function: Callable[..., Any]) -> Op:
    """The op for a function that the user gives by name. Nothing is assumed of a plain one."""
    op = op_for(function)
    if op and isinstance(op.kernel, Selector):
        return op
    # The runtime knows some of the table's ops by name, so this one must not pass for them.
    return Op(f"{name}()", function, Effect.OPAQUE, savable=False)
