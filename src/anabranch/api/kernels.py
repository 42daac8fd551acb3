"""`kernel`: a user's function as an op."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

from anabranch.errors import CompileError
from anabranch.ops.record import Effect, Op, OwnsOp
from anabranch.ops.rows import Row, RowLike
from anabranch.ops.selection import PROCESSORS, KernelSet, Selector

F = TypeVar("F", bound=Callable[..., Any])
Rows = str | Sequence[RowLike] | None


class UserKernel(Selector, OwnsOp):
    """An op of the user's. Called directly, it selects just as it does in a program."""

    __name__: str
    __qualname__: str

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        pure: bool,
        writes: Sequence[int],
        cost: float,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        super().__init__(KernelSet(name, frozenset(writes)))
        effect = Effect.OPAQUE if not pure else Effect.WRITES if writes else Effect.VIEW
        self.op = Op(name, self, effect, cost=cost)

    @property
    def name(self) -> str:
        return self.op.name

    def register(self, *, rows: Rows = None, processor: str = "numpy") -> Callable[[F], F]:
        """Add a further kernel for this op. The decorated function itself is left as it is."""
        if processor not in PROCESSORS:
            raise CompileError(
                f"kernel {self.name!r} names the unknown processor {processor!r}.\n"
                f"  Choose one of {', '.join(map(repr, PROCESSORS))}."
            )
        specs = [rows] if isinstance(rows, str) else rows
        parsed: Sequence[Row | None] = [None] if specs is None else [Row(spec) for spec in specs]
        if not parsed:
            raise CompileError(
                f"kernel {self.name!r} has no rows, so nothing could select it.\n"
                "  Give it a row, or leave `rows` out to take any operands."
            )

        def add(function: F) -> F:
            if not callable(function) or inspect.iscoroutinefunction(function):
                raise CompileError(
                    f"kernel {self.name!r} must be a synchronous function, not {function!r}.\n"
                    "  Await asynchronous work in the jit function itself."
                )
            self.kernels.add(function, processor, parsed)
            return function

        return add

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<kernel {self.name}>"


@overload
def kernel(name: Callable[..., Any], /) -> UserKernel: ...
@overload
def kernel(
    name: str | None = None,
    *,
    rows: Rows = None,
    processor: str = "numpy",
    pure: bool = False,
    writes: int | Sequence[int] = (),
    cost: float | None = None,
) -> Callable[[Callable[..., Any]], UserKernel]: ...
def kernel(
    name: str | Callable[..., Any] | None = None,
    *,
    rows: Rows = None,
    processor: str = "numpy",
    pure: bool = False,
    writes: int | Sequence[int] = (),
    cost: float | None = None,
) -> Any:
    """Make the decorated function an op, by the name that listings and saved programs use.

    `rows` are the dtypes and layouts that it takes, such as `["float32 C, float32?"]`. A `pure`
    kernel depends on its operands alone and changes nothing but those at the positions in
    `writes`. If it writes none, it may run on a side stream: always, or, given its `cost` in
    nanoseconds for each element, when its operands are large enough.
    """
    positions = [writes] if isinstance(writes, int) else list(writes)
    if not all(isinstance(position, int) and position >= 0 for position in positions):
        raise CompileError(
            f"`writes` holds the positions of operands, not {writes!r}.\n"
            "  Write writes=[0] for a kernel that changes its first operand."
        )
    if cost is not None and not cost > 0:
        raise CompileError(
            f"`cost` is a positive number of nanoseconds for each element, not {cost!r}.\n"
            "  Leave it out if you have not measured it."
        )

    def decorate(function: Callable[..., Any]) -> UserKernel:
        title = name if isinstance(name, str) else getattr(function, "__name__", "kernel")
        made = UserKernel(function, title, pure, positions, cost or math.inf)
        made.register(rows=rows, processor=processor)(function)
        return made

    return decorate(name) if callable(name) else decorate
