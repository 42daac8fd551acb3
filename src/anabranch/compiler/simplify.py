"""Graph passes that hold whatever the values' types turn out to be.

Arithmetic may raise or run the user's code, so none is shared or dropped here: the native
processor does that, once it has seen the operands.
"""

import copy
from collections import Counter

from anabranch.gil import breathe
from anabranch.graph.nodes import (
    Apply,
    Assign,
    Block,
    Break,
    Case,
    Continue,
    Graph,
    Node,
    Return,
    Value,
    all_blocks,
    values_read,
)

_HARMLESS = frozenset({"make_tuple", "make_list", "slice", "is", "is_not"})


def count_reads(graph: Graph) -> Counter[Value]:
    reads: Counter[Value] = Counter()
    for block in all_blocks(graph):
        for node in block:
            breathe()
            for value in values_read(node):
                reads[value] += 1
    return reads


def copy_graph(graph: Graph) -> Graph:
    """New nodes and blocks over the same values."""
    result = Graph(graph.name, graph.inputs, list(graph.body), graph.generator)
    twins: dict[Node, Node] = {}
    for block in all_blocks(result):
        for position, node in enumerate(block):
            breathe()
            if type(node) is Apply:
                # The commonest node by far, and `copy` is slow.
                fields = node.op, node.inputs, node.outputs, node.keywords
                block[position] = Apply(*fields, source=node.source)
                continue
            twin = block[position] = twins[node] = copy.copy(node)
            if isinstance(twin, Break | Continue):
                twin.target = twins[twin.target]  # type: ignore[assignment]
            elif isinstance(twin, Case):
                twin.branches = [list(branch) for branch in twin.branches]
            for field in ("then", "otherwise", "default", "test", "body", "handler"):
                if (inner := getattr(twin, field, None)) is not None:
                    setattr(twin, field, list(inner))
    return result


def drop_dead_nodes(graph: Graph) -> None:
    """Drop what follows a jump, and results that nothing reads."""
    reads = count_reads(graph)
    for block in all_blocks(graph):
        kept: Block = []
        for node in block:
            breathe()
            if type(node) is Apply and len(node.outputs) == 1:
                (output,) = node.outputs
                if not reads[output] and output.name is None:
                    if node.op.name in _HARMLESS:
                        continue
                    node.outputs = ()
            kept.append(node)
            if isinstance(node, Break | Continue | Return):
                break
        block[:] = kept


def write_results_directly(graph: Graph) -> None:
    """Turn `t = op(...); x = t` into `x = op(...)`."""
    reads = count_reads(graph)
    for block in all_blocks(graph):
        kept: Block = []
        for node in block:
            breathe()
            last = kept[-1] if kept else None
            if (
                isinstance(node, Assign)
                and isinstance(last, Apply)
                and node.sources == last.outputs
                and len(set(node.targets)) == len(node.targets)
                and all(reads[value] == 1 and value.name is None for value in node.sources)
                and all(target.dtype is None for target in node.targets)
            ):
                last.outputs = node.targets
            else:
                kept.append(node)
        block[:] = kept
