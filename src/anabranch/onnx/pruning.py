"""Removes what no output needs. ONNX's ops are pure, so nothing else can tell."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import compress

from anabranch.graph.nodes import Apply, Assign, Graph, If, Node, Return, Value, While, all_blocks
from anabranch.ops import Effect


def prune(graph: Graph, keep: Iterable[Value]) -> None:
    needs: defaultdict[Value | None, list[Value]] = defaultdict(list)
    pending: list[Value | None] = list(keep)
    for node in (node for block in all_blocks(graph) for node in block):
        match node:
            case Apply():
                for result in _results(node):
                    needs[result] += node.inputs
            case Assign():
                for target, source in zip(node.targets, node.sources, strict=True):
                    needs[target].append(source)
            case If() | While():
                pending.append(node.condition)
            case Return():
                pending.append(node.value)
    live: set[Value | None] = set()
    while pending:
        if (value := pending.pop()) not in live:
            live.add(value)
            pending += needs[value]
    for block in all_blocks(graph):
        block[:] = [node for node in block if _trimmed(node, live)]


def _results(node: Apply) -> tuple[Value, ...]:
    return node.inputs[:1] if node.op.effect is Effect.WRITES else node.outputs


def _trimmed(node: Node, live: set[Value | None]) -> bool:
    """Drop a node's dead assignments, and say whether it still does anything."""
    if isinstance(node, Assign):
        kept = [target in live for target in node.targets]
        node.targets, node.sources = (
            tuple(compress(x, kept)) for x in (node.targets, node.sources)
        )
        return any(kept)
    return not (isinstance(node, Apply) and live.isdisjoint(_results(node)))
