"""Finds the shape and dtype that a loop body's result would have, when the body never runs."""

from collections.abc import Iterator, Mapping

from anabranch.graph.nodes import (
    Apply,
    Assign,
    Block,
    Case,
    Constant,
    Graph,
    If,
    Node,
    Value,
    all_blocks,
    blocks_of,
    values_read,
    values_written,
)
from anabranch.ops import OPS, Effect


def _one_path(block: Block) -> Iterator[Node]:
    for node in block:
        if isinstance(node, If | Case):
            yield from _one_path(blocks_of(node)[0])
        else:
            yield node


def _is_pure(node: Node) -> bool:
    if type(node) is not Apply:
        return isinstance(node, Assign)
    effect = node.op.effect_of_call(len(node.inputs), node.keywords)
    return OPS.get(node.op.name) is node.op and effect in (Effect.FRESH, Effect.VIEW)


def _changed_by(node: Node) -> Iterator[Value]:
    for block in all_blocks(Graph("", body=[node])):
        for inner in block:
            yield from values_written(inner)
            if isinstance(inner, Apply) and inner.op.name.startswith(".") and not _is_pure(inner):
                yield from inner.inputs[:1]


def probe(
    body: Block, result: Value, stand_ins: Mapping[Value, Value]
) -> tuple[Block, Value] | None:
    """A copy of the table ops that `result` comes from, working on stand-ins.

    A branch counts as its first arm. There is no probe if any other code has a say in the result.
    """
    needed, kept = {result}, []
    for node in reversed(list(_one_path(body))):
        if not needed.isdisjoint(_changed_by(node)):
            if not _is_pure(node):
                return None
            needed.difference_update(values_written(node))
            needed.update(v for v in values_read(node) if not isinstance(v, Constant))
            kept.append(node)
    copies: Block = []
    twins = dict(stand_ins)
    for node in reversed(kept):
        inputs = tuple(twins.get(value, value) for value in values_read(node))
        outputs = tuple(Value(dtype=value.dtype) for value in values_written(node))
        twins.update(zip(values_written(node), outputs, strict=True))
        if isinstance(node, Apply):
            copies.append(Apply(node.op, inputs, outputs, node.keywords, source=node.source))
        else:
            copies.append(Assign(outputs, inputs, source=node.source))
    return copies, twins.get(result, result)
