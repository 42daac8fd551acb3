"""The graph: nested blocks of nodes, in source order, over dynamically typed values.

A value is a reference to a Python object, as a variable is. `Apply` gives a value its first
object and `Assign` rebinds it, which is how values cross a branch or a loop edge.
"""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from anabranch.gil import breathe
from anabranch.ops import Op
from anabranch.source import Source


@dataclass(eq=False, slots=True)
class Value:
    #: The user's name for it. A named value that is not an array lives as long as in Python.
    name: str | None = None
    #: If declared, `Assign` casts to it.
    dtype: np.dtype[Any] | None = None


@dataclass(eq=False, slots=True)
class Constant(Value):
    value: Any = None


@dataclass(eq=False, slots=True)
class Node:
    source: Source | None = field(default=None, kw_only=True)


Block = list[Node]


@dataclass(eq=False, slots=True)
class Apply(Node):
    """Run an op. The last inputs go by `keywords`; several outputs unpack the result."""

    op: Op
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    keywords: tuple[str, ...] = ()


@dataclass(eq=False, slots=True)
class Host(Apply):
    """Run an op on the caller's event loop and, if `awaits`, await its result there."""

    awaits: bool = True


@dataclass(eq=False, slots=True)
class Assign(Node):
    """`targets = sources`, all at once."""

    targets: tuple[Value, ...]
    sources: tuple[Value, ...]


@dataclass(eq=False, slots=True)
class If(Node):
    """Run `then` if `condition` is true as Python sees it, else `otherwise`."""

    condition: Value
    then: Block = field(default_factory=list)
    otherwise: Block = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Case(Node):
    """Run `branches[index]`. Any other integer runs `default`, or raises `IndexError`."""

    index: Value
    branches: list[Block] = field(default_factory=list)
    default: Block | None = None


@dataclass(eq=False, slots=True)
class While(Node):
    """Run `test`, then `body` if `condition` is true or absent, and again."""

    test: Block = field(default_factory=list)
    condition: Value | None = None
    body: Block = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Scope(Node):
    """A block that `Break` can leave: an inlined helper, or a loop with its `else`."""

    body: Block = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Try(Node):
    """If `body` raises, or is cancelled, bind the exception to `error` and run `handler`."""

    error: Value
    body: Block = field(default_factory=list)
    handler: Block = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Break(Node):
    """Go on after an enclosing loop or scope."""

    target: While | Scope


@dataclass(eq=False, slots=True)
class Continue(Node):
    target: While


@dataclass(eq=False, slots=True)
class Return(Node):
    value: Value


@dataclass(eq=False, slots=True)
class Emit(Node):
    """Hand a snapshot of a value to the reader of `iterate`."""

    value: Value


@dataclass(eq=False, slots=True)
class Call(Node):
    """Run a graph, or a finished program, in a frame of its own."""

    callee: "Graph | Callee"
    inputs: tuple[Value, ...]
    output: Value


@dataclass(eq=False)
class Graph:
    name: str
    inputs: list[Value] = field(default_factory=list)
    #: Running off its end returns None.
    body: Block = field(default_factory=list)
    #: Run through `iterate`, even if no `Emit` is ever reached.
    generator: bool = False


class Callee:
    """The base of jit functions and Programs, by which the lower layers know them."""

    #: For a jit function, the undecorated function or bound method; None for a Program.
    _function: Any = None

    def _link(self) -> tuple[Any, inspect.Signature]:
        """A Program's `program.Code`, and the signature that orders its inputs."""
        raise NotImplementedError


def blocks_of(node: Node) -> list[Block]:
    """The blocks nested directly in a node."""
    match node:
        case If():
            return [node.then, node.otherwise]
        case Case():
            return node.branches if node.default is None else [*node.branches, node.default]
        case While():
            return [node.test, node.body]
        case Scope():
            return [node.body]
        case Try():
            return [node.body, node.handler]
    return []


def all_blocks(graph: Graph) -> Iterator[Block]:
    """Every block, outer ones first. A caller may edit the block that it was just given."""
    waiting = [graph.body]
    while waiting:
        block = waiting.pop()
        yield block
        for node in block:
            breathe()
            waiting += blocks_of(node)


def values_read(node: Node) -> Sequence[Value]:
    match node:
        case Apply() | Call():
            return node.inputs
        case Assign():
            return node.sources
        case If() | While():
            return () if node.condition is None else (node.condition,)
        case Case():
            return (node.index,)
        case Return() | Emit():
            return (node.value,)
    return ()


def values_written(node: Node) -> Sequence[Value]:
    match node:
        case Apply():
            return node.outputs
        case Assign():
            return node.targets
        case Call():
            return (node.output,)
        case Try():
            return (node.error,)
    return ()
