"""Label makers: one for each kind of control flow. Each yields its blocks where they belong."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from anabranch.errors import CompileError
from anabranch.graph.nodes import Block, Case, If, Node, Scope, Try, While
from anabranch.program.tasks import Identity, LabelSet, LabelSwitch

if TYPE_CHECKING:
    from anabranch.compiler.lowering import Lowering

#: Liveness visits a block once more for each loop round it.
DEEPEST_LOOP = 100


def _arms(out: "Lowering", arms: list[tuple[str, Block]]) -> Iterator[Block]:
    end, joins = out.fresh("L"), False
    for label, block in arms:
        out.add(LabelSet, label)
        yield block
        if out.reachable and label != arms[-1][0]:
            out.goto(end)
            joins = True
    if joins:
        out.add(LabelSet, end)


def label_if(out: "Lowering", node: If) -> Iterator[Block]:
    then, otherwise = out.fresh("L"), out.fresh("L")
    out.add(LabelSwitch, out.slot(node.condition), (otherwise, then), truth=True)
    yield from _arms(out, [(then, node.then), (otherwise, node.otherwise)])


def label_case(out: "Lowering", node: Case) -> Iterator[Block]:
    arms = [(out.fresh("L"), branch) for branch in node.branches]
    table = tuple(label for label, _ in arms)
    default = None
    if node.default is not None:
        default = out.fresh("L")
        arms.append((default, node.default))
    out.add(LabelSwitch, out.slot(node.index), table, default)
    yield from _arms(out, arms)


def label_while(out: "Lowering", node: While) -> Iterator[Block]:
    out.loop_depth += 1
    if out.loop_depth > DEEPEST_LOOP:
        where = f"{out.source}: " if out.source else ""
        raise CompileError(
            f"{where}this loop is nested more than {DEEPEST_LOOP} deep.\n"
            "  Move the inner loops into a program of their own, and call that."
        )
    test, body, end, trips = out.fresh("L"), out.fresh("L"), out.fresh("L"), out.fresh("trips#")
    out.continue_labels[node], out.break_labels[node] = test, end
    out.add(Identity, (out.constant(0),), (trips,))
    out.add(LabelSet, test, counts=trips)
    yield node.test
    if node.condition is not None:
        out.add(LabelSwitch, out.slot(node.condition), (end, body), truth=True)
        out.add(LabelSet, body)
    yield node.body
    out.goto(test)
    out.add(LabelSet, end)
    out.loop_depth -= 1


def label_scope(out: "Lowering", node: Scope) -> Iterator[Block]:
    end = out.break_labels[node] = out.fresh("L")
    yield node.body
    out.add(LabelSet, end)


def label_try(out: "Lowering", node: Try) -> Iterator[Block]:
    handler, end = out.fresh("L"), out.fresh("L")
    outer, out.on_error = out.on_error, handler
    yield node.body
    out.on_error = outer
    out.goto(end)
    out.add(LabelSet, handler, catches=out.slot(node.error))
    yield node.handler
    out.add(LabelSet, end)


LABEL_MAKERS: dict[type[Node], Callable[["Lowering", Any], Iterator[Block]]] = {
    If: label_if,
    Case: label_case,
    While: label_while,
    Scope: label_scope,
    Try: label_try,
}
