"""Appends nodes to a graph. Every front end builds through this."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from anabranch.errors import CompileError
from anabranch.graph.nodes import Apply, Assign, Block, Constant, Graph, Node, Value
from anabranch.ops import OPS, Op, op_for
from anabranch.source import Source

N = TypeVar("N", bound=Node)
OpLike = Op | str | Callable[..., Any]


class Builder:
    """Wherever a value is expected, any other object stands for itself as a constant."""

    def __init__(self, name: str = "graph") -> None:
        self.graph = Graph(name)
        self.block: Block = self.graph.body
        #: The line that new nodes are put down to.
        self.source: Source | None = None

    def input(self, name: str, dtype: DTypeLike | None = None) -> Value:
        """Add a parameter. An argument is cast to `dtype`, if one is declared."""
        parameter = Value(name)
        self.graph.inputs.append(parameter)
        if dtype is None:
            return parameter
        declared = Value(name, np.dtype(dtype))
        self.assign([declared], [parameter])
        return declared

    def value(self, item: Any) -> Value:
        return item if isinstance(item, Value) else Constant(value=item)

    def add(self, node: N) -> N:
        node.source = node.source or self.source
        self.block.append(node)
        return node

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """Append to a block of a control-flow node for a while."""
        outer, self.block = self.block, block
        try:
            yield
        finally:
            self.block = outer

    def op(self, op: OpLike, /, *operands: Any, **keywords: Any) -> Value:
        """Apply an op, given by name or as the function itself. Other callables are opaque."""
        return self.unpack(1, op, *operands, **keywords)[0]

    def unpack(
        self, count: int, op: OpLike, /, *operands: Any, **keywords: Any
    ) -> tuple[Value, ...]:
        """Apply an op whose result unpacks to `count` values (0 drops it, 1 keeps it whole)."""
        found = find_op(op)
        if found is None:
            found, operands = OPS["call"], (op, *operands)
        inputs = tuple(self.value(item) for item in (*operands, *keywords.values()))
        outputs = tuple(Value() for _ in range(count))
        return self.add(Apply(found, inputs, outputs, tuple(keywords))).outputs

    def assign(self, targets: Sequence[Value], sources: Sequence[Any]) -> None:
        self.add(Assign(tuple(targets), tuple(self.value(item) for item in sources)))


def find_op(op: OpLike) -> Op | None:
    if isinstance(op, Op):
        return op
    if not isinstance(op, str):
        return op_for(op)
    if found := OPS.get(op) or OPS.get(f"np.{op}"):
        return found
    raise CompileError(
        f"there is no op named {op!r}.\n"
        "  Pass the function itself. That goes for one made with anabranch.kernel too."
    )
