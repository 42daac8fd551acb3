"""The order in which a graph's nodes run.

Exporters and optimisers often interleave branches, and put first what is needed last. That keeps
many tensors alive at once, and parts arithmetic that could have been one kernel.
"""

from collections.abc import Iterable, Sequence

import onnx

from anabranch.onnx.ops import DEFINITIONS, elementwise
from anabranch.onnx.ops.table import names_read


def running_order(nodes: Sequence[onnx.NodeProto]) -> Sequence[int]:
    """A branch at a time, the longest first, with elementwise nodes just before their readers."""
    named = [(name, at) for at, node in enumerate(nodes) for name in node.output if name]
    makers = dict(named)
    needs: list[list[int]] = []
    depths: list[int] = []
    for at, node in enumerate(nodes):
        needed = sorted({makers[name] for name in names_read(node) if name in makers})
        if len(makers) < len(named) or (needed and needed[-1] >= at):
            return range(len(nodes))  # A name that is reused or read too early pins the order.
        needs.append(sorted(needed, key=lambda other: -depths[other]))
        depths.append(depths[needs[-1][0]] + 1 if needed else 0)
    order = _after_their_needs(sorted(range(len(nodes)), key=lambda at: -depths[at]), needs)
    return _after_their_needs([*(at for at in order if not _fuses(nodes[at])), *order], needs)


def _fuses(node: onnx.NodeProto) -> bool:
    definition = DEFINITIONS.get(node.op_type)
    return definition is not None and definition.function.__module__ == elementwise.__name__


def _after_their_needs(wanted: Iterable[int], needs: Sequence[Sequence[int]]) -> list[int]:
    done: dict[int, None] = {}
    stack = [(-1, iter(wanted))]
    while stack:
        if (need := next((at for at in stack[-1][1] if at not in done), None)) is None:
            done[stack.pop()[0]] = None
        else:
            stack.append((need, iter(needs[need])))
    return [*done][:-1]
