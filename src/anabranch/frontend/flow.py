"""Conditions: `if`, `and`, `or`, `not` and comparisons, with each truth test made once."""

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from anabranch.frontend.context import Lowering, lowers
from anabranch.frontend.variables import is_literal
from anabranch.graph.nodes import Break, Constant, If, Scope, Value, While

Action = Callable[[], Any]
_COMPARISONS = {
    ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne",
    ast.Is: "is", ast.IsNot: "is_not",
}  # fmt: skip


def known_truth(value: Value) -> bool | None:
    return bool(value.value) if isinstance(value, Constant) and is_literal(value.value) else None


def branch(
    cx: Lowering, condition: Value, then: Action | None, otherwise: Action | None = None
) -> None:
    if (truth := known_truth(condition)) is not None:
        if taken := then if truth else otherwise:
            taken()
        return
    node = cx.add(If(cx.value(condition)))
    for block, action in ((node.then, then), (node.otherwise, otherwise)):
        if action:
            with cx.inside(block):
                action()


def leave_if(cx: Lowering, condition: Value, truth: bool, target: Scope | While) -> None:
    def leave() -> None:
        cx.jump(Break(target))

    branch(cx, condition, leave if truth else None, None if truth else leave)


def is_compound(test: ast.expr) -> bool:
    test, _ = _without_not(test)
    return isinstance(test, ast.BoolOp) or (isinstance(test, ast.Compare) and len(test.ops) > 1)


def _without_not(test: ast.expr) -> tuple[ast.expr, bool]:
    negated = False
    while isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        test, negated = test.operand, not negated
    return test, negated


def leave_when(cx: Lowering, test: ast.expr, truth: bool, target: Scope | While) -> None:
    """Leave `target` if the truth of `test` is `truth`; otherwise go on."""
    test, negated = _without_not(test)
    truth ^= negated
    with cx.at(test):
        if not is_compound(test):
            leave_if(cx, cx.expression(test), truth, target)
            return
        # One operand settles an `or` by being true, and an `and` or a chain by being false.
        settles = isinstance(test, ast.BoolOp) and isinstance(test.op, ast.Or)
        with cx.scope() as settled:
            early = target if settles == truth else settled
            if isinstance(test, ast.BoolOp):
                for operand in test.values[:-1]:
                    if not cx.ended:
                        leave_when(cx, operand, settles, early)
                if not cx.ended:
                    leave_when(cx, test.values[-1], truth, target)
            else:
                assert isinstance(test, ast.Compare)
                last = _chain(cx, test, lambda link: leave_if(cx, link, False, early))
                leave_if(cx, last, truth, target)


def choose(cx: Lowering, arms: Sequence[tuple[ast.expr, Action]], otherwise: Action) -> None:
    """Run the first arm whose test is true. The arms lie side by side, however many they are."""
    if len(arms) == 1 and not is_compound(arms[0][0]):
        test, negated = _without_not(arms[0][0])
        actions = (otherwise, arms[0][1]) if negated else (arms[0][1], otherwise)
        branch(cx, cx.expression(test), *actions)
        return

    def take(action: Action) -> None:
        action()
        cx.jump(Break(done))

    with cx.scope() as done:
        for test, action in arms:
            cx.locate(test)
            if is_compound(test):
                with cx.scope() as skipped:
                    leave_when(cx, test, False, skipped)
                    if not cx.ended:
                        take(action)
            else:
                branch(cx, cx.expression(test), partial(take, action))
            if cx.ended:
                return
        otherwise()


@lowers(ast.If)
def _if(cx: Lowering, node: ast.If) -> None:
    arms = [(node.test, partial(cx.statements, node.body))]
    while len(node.orelse) == 1 and isinstance(node.orelse[0], ast.If):
        node = node.orelse[0]
        arms.append((node.test, partial(cx.statements, node.body)))
    choose(cx, arms, partial(cx.statements, node.orelse))


@lowers(ast.IfExp)
def _conditional(cx: Lowering, node: ast.expr) -> Value:
    result, arms = Value(), []

    def give(arm: ast.expr) -> None:
        cx.assign([result], [cx.expression(arm)])

    while isinstance(node, ast.IfExp):
        arms.append((node.test, partial(give, node.body)))
        node = node.orelse
    choose(cx, arms, partial(give, node))
    return result


@lowers(ast.BoolOp)
def _short_circuit(cx: Lowering, node: ast.BoolOp) -> Value:
    result = Value()
    with cx.scope() as settled:
        for operand in node.values:
            value = cx.expression(operand)
            cx.assign([result], [value])
            if operand is not node.values[-1]:
                tested = value if isinstance(value, Constant) else result
                leave_if(cx, tested, isinstance(node.op, ast.Or), settled)
            if cx.ended:
                break
    return result


@lowers(ast.Compare)
def _comparison(cx: Lowering, node: ast.Compare) -> Value:
    result = Value()

    def stop_if_false(link: Value) -> None:
        cx.assign([result], [link])
        leave_if(cx, result, False, settled)

    if len(node.ops) == 1:
        return _chain(cx, node, stop_if_false)
    with cx.scope() as settled:
        cx.assign([result], [_chain(cx, node, stop_if_false)])
    return result


def _chain(cx: Lowering, node: ast.Compare, between: Callable[[Value], None]) -> Value:
    """The last link of a chain of comparisons. Each earlier link goes to `between`."""
    left, link = cx.expression(node.left), None
    for operator, operand in zip(node.ops, node.comparators, strict=True):
        if link:
            between(link)
        right = cx.expression(operand)
        link, left = _compare(cx, operator, left, right), right
    assert link
    return link


def _compare(cx: Lowering, operator: ast.cmpop, left: Value, right: Value) -> Value:
    if isinstance(operator, ast.In | ast.NotIn):
        found = cx.op("contains", right, left)
        return found if isinstance(operator, ast.In) else cx.op("not", found)
    if isinstance(operator, ast.Is | ast.IsNot):
        return identical(cx, left, right, isinstance(operator, ast.Is))
    return cx.op(_COMPARISONS[type(operator)], left, right)


def identical(cx: Lowering, left: Value, right: Value, wanted: bool = True) -> Value:
    if isinstance(right, Constant) and right.value is None:
        if isinstance(left, Constant):
            return cx.value((left.value is None) == wanted)
        if left in cx.facts and cx.hint(left) is None:
            # A local function or a method: asking must not make it escape.
            return cx.value(not wanted)
    return cx.op("is" if wanted else "is_not", left, right)
