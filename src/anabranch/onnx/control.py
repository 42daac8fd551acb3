"""Branches and loops over tensors, as the graph's own `If` and `While`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anabranch.graph.nodes import If, Value, While
from anabranch.onnx import arrays as xp
from anabranch.onnx.kinds import Kind, kind_of
from anabranch.onnx.tensor import Array, Tensor
from anabranch.onnx.tracing import Dim, Int, emit, is_known, tracer

#: From a trip's number and the carried values: whether to go on, the next ones, and rows to stack.
Body = Callable[[Int, list[Any]], tuple[Any, Sequence[Any], Sequence[Array]]]
#: A loop is traced again for each guess at its shapes that fails, so nested deeper it guesses less.
_DEEPEST_GUESS = 3


def truth(condition: Any) -> Any:
    """A flag, or a tensor of one element, as something that `if` can test."""
    if not isinstance(condition, Tensor | np.ndarray):
        return condition
    element = xp.single(condition)
    return xp.ints(element)[0] if is_known(element) or element.items is not None else element


def branch(
    condition: Any, then: Callable[[], Sequence[Any]], otherwise: Callable[[], Sequence[Any]]
) -> list[Any]:
    """`then() if condition else otherwise()`."""
    condition = truth(condition)
    if is_known(condition):
        return list(then() if condition else otherwise())
    node = tracer().add(If(condition.value))
    targets: list[Value] = []
    kinds = []
    for block, arm in ((node.then, then), (node.otherwise, otherwise)):
        with tracer().inside(block):
            results = arm()
            targets = targets or [Value() for _ in results]
            tracer().assign(targets, results)
            kinds.append([kind_of(result) for result in results])
    joined = zip(targets, *kinds, strict=True)
    return [_visible(a.join(b)).symbol(target) for target, a, b in joined]


def _visible(kind: Kind) -> Kind:
    """Forget the extents that were computed in a block that has ended."""
    depth = len(tracer().integers)
    shape = kind.shape and tuple(
        None if isinstance(n, Int) and n.depth > depth else n for n in kind.shape
    )
    return replace(kind, shape=shape)


def loop(
    trips: Dim | None,
    condition: Any,
    carried: Sequence[Any],
    body: Body,
    row_hints: Sequence[Kind | None] = (),
) -> tuple[list[Any], list[Array]]:
    """Run `body` at most `trips` times while the condition holds. Gives final values and stacks.

    `row_hints` fill in the shape of a stack of no rows, where the body does not settle it.
    """
    graph, condition = tracer(), truth(condition)
    kinds = [kind_of(x) for x in carried]
    if len(graph.integers) > _DEEPEST_GUESS:
        kinds = [kind.rank_only() for kind in kinds]
    count, going, slots = Value(), Value(), [Value() for _ in carried]
    while True:
        node = While()
        with graph.inside(node.body):
            trip = Int(count, natural=True)
            again, results, rows = body(trip, list(map(Kind.symbol, kinds, slots)))
            again, lists = truth(again), [Value() for _ in rows]
            for rows_so_far, row in zip(lists, rows, strict=True):
                graph.unpack(0, ".append", rows_so_far, row)
            graph.assign([count, going, *slots], [trip + 1, _flag(again), *results])
        wider = [_visible(a.join(kind_of(b))) for a, b in zip(kinds, results, strict=True)]
        if wider == kinds:
            break
        kinds = wider
    graph.assign(
        [count, going, *slots, *lists],
        [0, _flag(condition), *carried, *(emit("make_list") for _ in lists)],
    )
    unconditional = is_known((condition, again)) and bool(condition and again)
    with graph.inside(node.test):
        node.condition = going if trips is None else emit("lt", count, trips)
        if trips is not None and not unconditional:
            node.condition = emit("and", node.condition, going)
    graph.add(node)
    length = trips if unconditional and isinstance(trips, int) and trips > 0 else None
    hints = [*row_hints, *[None] * len(rows)]
    stacks = [
        _stack(rows_so_far, length or Int(count, natural=True), _visible(kind_of(row)), hint)
        for rows_so_far, row, hint in zip(lists, rows, hints, strict=False)
    ]
    return list(map(Kind.symbol, kinds, slots)), stacks


def _flag(condition: Any) -> Any:
    return bool(condition) if is_known(condition) else emit("bool", condition)


def _stack(rows: Value, length: Dim, row: Kind, hint: Kind | None) -> Array:
    hinted = hint.shape if hint else None
    shape = (hinted or ()) if row.shape is None else row.shape
    if hinted is not None and len(hinted) == len(shape):
        shape = tuple(b if a is None else a for a, b in zip(shape, hinted, strict=True))
    stacked = None if row.shape is None else (length, *row.shape)
    (result,) = branch(
        length,
        lambda: [Tensor(emit("np.stack", rows), row.dtype, stacked)],
        lambda: [xp.full([0, *(0 if n is None else n for n in shape)], 0, row.dtype)],
    )
    return result
