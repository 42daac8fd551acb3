"""Finishes a graph: drops unreachable nodes, and checks for variables that are surely bound."""

from anabranch.frontend.context import NOT_YET_BOUND, Lowering, walk
from anabranch.graph.nodes import (
    Apply,
    Assign,
    Block,
    Break,
    Case,
    Constant,
    Continue,
    If,
    Node,
    Return,
    Scope,
    Try,
    Value,
    While,
    blocks_of,
    values_read,
)
from anabranch.ops import UNBOUND

#: A bit for each variable that may be unbound at some point; None where no path leads.
State = int | None


def _is_unbound(value: Value) -> bool:
    return isinstance(value, Constant) and value.value is UNBOUND


def _join(*states: State) -> State:
    joined = None
    for state in states:
        if state is not None:
            joined = state | (joined or 0)
    return joined


class _Analysis:
    def __init__(self) -> None:
        self.bits: dict[Value, int] = {}
        self.checked: set[Value] = set()
        self.exits: dict[Node, State] = {}

    def bit(self, value: Value) -> int:
        return self.bits.setdefault(value, 1 << len(self.bits))

    def unbound_in(self, *blocks: Block) -> int:
        state = 0
        for node in (node for block in blocks for node in walk(block)):
            if isinstance(node, Assign) and _is_unbound(node.sources[0]):
                state |= self.bit(node.targets[0])
        return state

    def block(self, block: Block, state: State) -> State:
        kept = []
        for node in block:
            if state is None:
                break
            if isinstance(node, Apply) and node.op.rule == "check_bound":
                if not state & self.bits.get(node.inputs[0], 0):
                    continue
                self.checked.add(node.inputs[0])
                state &= ~self.bit(node.inputs[0])
            kept.append(node)
            state = self.node(node, state)
        block[:] = kept
        return state

    def node(self, node: Node, state: int) -> State:
        match node:
            case Assign():
                for target, source in zip(node.targets, node.sources, strict=True):
                    if _is_unbound(source):
                        state |= self.bit(target)
                    else:
                        state &= ~self.bits.get(target, 0)
            case If() | Case():
                return _join(*(self.block(block, state) for block in blocks_of(node)))
            case While():
                tested = self.block(node.test, state | self.unbound_in(node.test, node.body))
                self.block(node.body, tested)
                if tested is None:
                    node.condition = None
                return _join(tested if node.condition else None, self.exits.get(node))
            case Scope():
                return _join(self.block(node.body, state), self.exits.get(node))
            case Try():
                failed = state | self.unbound_in(node.body)
                return _join(self.block(node.body, state), self.block(node.handler, failed))
            case Break():
                self.exits[node.target] = _join(self.exits.get(node.target), state)
                return None
            case Continue() | Return():
                return None
        return state


def _drop_bookkeeping(block: Block, checked: set[Value], markers: set[Value]) -> None:
    """Drop the assignments that only serve checks which are gone."""
    for node in block:
        if isinstance(node, Assign):
            pairs = [
                (target, source)
                for target, source in zip(node.targets, node.sources, strict=True)
                if target in checked or not (target in markers or source is NOT_YET_BOUND)
            ]
            node.targets = tuple(target for target, _ in pairs)
            node.sources = tuple(source for _, source in pairs)
        for inner in blocks_of(node):
            _drop_bookkeeping(inner, checked, markers)
    block[:] = [node for node in block if not isinstance(node, Assign) or node.targets]


def finish(cx: Lowering) -> None:
    body = cx.graph.body
    analysis = _Analysis()
    analysis.block(body, 0)
    _drop_bookkeeping(body, analysis.checked, cx.markers)
    used = {value for node in walk(body) for value in values_read(node)}
    prologue = []
    for node in reversed(cx.prologue):
        assert isinstance(node, Apply | Assign)
        if (node.outputs if isinstance(node, Apply) else node.targets)[0] in used:
            used.update(values_read(node))
            prologue.append(node)
    body[:0] = reversed(prologue)
