"""Removes what no output needs. ONNX's ops are pure, so nothing else can tell."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from anabranch.graph.nodes import Apply, Assign, Block, If, Node, Return, Value, While, blocks_of
from anabranch.ops import Effect


def prune(body: Block, keep: Iterable[Value]) -> None:
    needs: defaultdict[Value | None, list[Value]] = defaultdict(list)
    pending: list[Value | None] = list(keep)
    for node in _walk(body):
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
    live = set()
    while pending:
        if (value := pending.pop()) not in live:
            live.add(value)
            pending += needs[value]
    _sweep(body, live)


def _walk(block: Block) -> Iterator[Node]:
    for node in block:
        yield node
        for inner in blocks_of(node):
            yield from _walk(inner)


def _results(node: Apply) -> tuple[Value, ...]:
    return node.inputs[:1] if node.op.effect is Effect.WRITES else node.outputs


def _sweep(block: Block, live: set[Value | None]) -> None:
    kept: Block = []
    for node in block:
        if isinstance(node, Apply) and live.isdisjoint(_results(node)):
            continue
        if isinstance(node, Assign):
            pairs = [
                pair for pair in zip(node.targets, node.sources, strict=True) if pair[0] in live
            ]
            if not pairs:
                continue
            node.targets, node.sources = zip(*pairs, strict=True)
        for inner in blocks_of(node):
            _sweep(inner, live)
        kept.append(node)
    block[:] = kept
