"""The nodes that stream assignment adds to a graph."""

from dataclasses import dataclass

from anabranch.graph.nodes import Block, Node, Value


@dataclass(eq=False, slots=True)
class Activate(Node):
    """Start `body`, which has no control flow, on a side stream."""

    body: Block


@dataclass(eq=False, slots=True)
class Record(Node):
    pass


@dataclass(eq=False, slots=True)
class Wait(Node):
    record: Record


@dataclass(eq=False, slots=True)
class Release(Node):
    """Free values that a side stream touches, which one stream's liveness cannot place."""

    values: tuple[Value, ...]
