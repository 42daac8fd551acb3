"""Checks that a graph reads only values that are set, and jumps only to what encloses it."""

from typing import NoReturn

from anabranch.errors import CompileError
from anabranch.gil import breathe
from anabranch.graph.nodes import (
    Block,
    Break,
    Call,
    Constant,
    Continue,
    Graph,
    Node,
    Return,
    Scope,
    Value,
    While,
    blocks_of,
    values_read,
    values_written,
)


def check_graph(entry: Graph) -> None:
    """Raise a `CompileError` for the first fault in a graph, or in one that it calls."""
    graphs, seen = [entry], {entry}
    for graph in graphs:
        checker = _Checker(graph)
        checker.block(graph.body)
        graphs += checker.callees - seen
        seen |= checker.callees


class _Checker:
    def __init__(self, graph: Graph) -> None:
        self.callees: set[Graph] = set()
        self._graph = graph
        self._set = set(graph.inputs)
        self._makers: dict[Value, Node] = {}
        self._enclosing: set[Node] = set()
        self._left_early: set[Node] = set()

    def block(self, block: Block) -> list[Value] | None:
        """The values that a block newly sets, or None if it never reaches its end."""
        added: list[Value] = []
        for node in block:
            breathe()
            if not self._node(node, added):
                self._set.difference_update(added)
                return None
        return added

    def _apart(self, block: Block) -> list[Value] | None:
        """Check a block that may not run, so that what it sets does not count afterwards."""
        added = self.block(block)
        self._set.difference_update(added or ())
        return added

    def _node(self, node: Node, added: list[Value]) -> bool:
        """Says whether the node may go on to the next."""
        if isinstance(node, While | Scope):
            self._repeat(node, added)
            return True
        self._read(node)
        if isinstance(node, Break | Continue):
            if node.target not in self._enclosing:
                self._refuse(node, "jumps to a loop that it is not in", "Move it into that loop.")
            self._left_early.add(node.target)
        elif isinstance(node, Call) and isinstance(node.callee, Graph):
            self._call(node, node.callee)
        written = values_written(node)
        if any(isinstance(value, Constant) for value in written):
            self._refuse(node, "assigns to a constant", "Assign to a value of the graph.")
        self._makers.update(dict.fromkeys(written, node))
        self._add(list(written), added)
        if arms := blocks_of(node):
            ends = [end for end in map(self._apart, arms) if end is not None]
            self._add([*set(ends[0]).intersection(*ends)] if ends else [], added)
            return bool(ends)
        return not isinstance(node, Break | Continue | Return)

    def _repeat(self, node: While | Scope, added: list[Value]) -> None:
        self._enclosing.add(node)
        certain = self.block(node.test if isinstance(node, While) else node.body)
        skippable = node in self._left_early
        if isinstance(node, While) and certain is not None:
            self._read(node)
            self._apart(node.body)
        self._enclosing.remove(node)
        if skippable:
            self._set.difference_update(certain or ())
        else:
            added += certain or ()

    def _add(self, values: list[Value], added: list[Value]) -> None:
        added += [value for value in values if value not in self._set]
        self._set.update(values)

    def _read(self, node: Node) -> None:
        for value in values_read(node):
            if value in self._set or isinstance(value, Constant):
                continue
            name = repr(value.name) if value.name else "a value"
            maker = self._makers.get(value)
            if maker is None:
                self._refuse(
                    node,
                    f"uses {name} that this graph has not set",
                    "If it belongs to another graph, pass it in as an input.",
                )
            where = f" at {maker.source}" if maker.source else ""
            self._refuse(
                node,
                f"uses {name} outside the branch or loop body that made it{where}",
                "Return it from every branch, or carry it round the loop, and use that result.",
            )

    def _call(self, node: Call, callee: Graph) -> None:
        self.callees.add(callee)
        if len(node.inputs) != len(callee.inputs):
            names = [value.name for value in callee.inputs]
            self._refuse(
                node,
                f"calls {callee.name!r} with {len(node.inputs)} arguments",
                f"Pass one for each of its inputs: {names}.",
            )

    def _refuse(self, node: Node, fault: str, advice: str) -> NoReturn:
        where = f"{node.source}: " if node.source else ""
        raise CompileError(f"{where}graph {self._graph.name!r} {fault}.\n  {advice}")
