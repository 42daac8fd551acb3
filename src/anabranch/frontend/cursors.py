"""Ways to step through an iterable. `range`, `zip` and `enumerate` need no objects."""

import ast
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from anabranch.frontend.context import Lowering
from anabranch.frontend.flow import branch, leave_if
from anabranch.frontend.invoking import host
from anabranch.frontend.targets import Item
from anabranch.graph.nodes import Constant, Value, While


class Cursor(Protocol):
    def test(self, cx: Lowering) -> Value:
        """Whether there is another item."""

    def take(self, cx: Lowering, loop: While) -> Item:
        """That item. It may still turn out that `loop` has to be left."""


class Stepper:
    """Any iterable."""

    def __init__(self, cx: Lowering, iterable: Value) -> None:
        self.iterator = cx.op("loop_iter", iterable)

    def test(self, cx: Lowering) -> Value:
        more, self.item = cx.unpack(2, "advance", self.iterator)
        return more

    def take(self, cx: Lowering, loop: While) -> Item:
        return self.item


class AsyncStepper(Stepper):
    def __init__(self, cx: Lowering, iterable: Value) -> None:
        self.iterator = host(cx, "call", [aiter, iterable], awaits=False)

    def test(self, cx: Lowering) -> Value:
        pair = host(cx, "advance_async", [self.iterator], awaits=True)
        more, self.item = cx.unpack(2, "identity", pair)
        return more


class Counter:
    def __init__(self, cx: Lowering, start: Value, stop: Value, step: Value) -> None:
        self.next, self.stop, self.step = cx.temporary(start), stop, step
        if isinstance(step, Constant):
            self.rising: Value = cx.value(step.value > 0)
        else:
            self.rising = cx.op("gt", step, 0)

    def test(self, cx: Lowering) -> Value:
        if isinstance(self.rising, Constant):
            return cx.op("lt" if self.rising.value else "gt", self.next, self.stop)
        more = Value()
        branch(
            cx,
            self.rising,
            lambda: cx.assign([more], [cx.op("lt", self.next, self.stop)]),
            lambda: cx.assign([more], [cx.op("gt", self.next, self.stop)]),
        )
        return more

    def take(self, cx: Lowering, loop: While) -> Item:
        return _count(cx, self.next, self.step)


class Zip:
    def __init__(self, cursors: Sequence[Cursor]) -> None:
        self.cursors = cursors

    def test(self, cx: Lowering) -> Value:
        return self.cursors[0].test(cx)

    def take(self, cx: Lowering, loop: While) -> Item:
        items = [self.cursors[0].take(cx, loop)]
        for cursor in self.cursors[1:]:
            leave_if(cx, cursor.test(cx), False, loop)
            items.append(cursor.take(cx, loop))
        return items


class Enumerate:
    def __init__(self, cx: Lowering, start: Value, inner: Cursor) -> None:
        self.next, self.inner = cx.temporary(start), inner

    def test(self, cx: Lowering) -> Value:
        return self.inner.test(cx)

    def take(self, cx: Lowering, loop: While) -> Item:
        item = self.inner.take(cx, loop)
        return [_count(cx, self.next, cx.value(1)), item]


def _count(cx: Lowering, counter: Value, step: Value) -> Value:
    # Counting before the body leaves nothing for `continue` to skip.
    current = cx.temporary(counter)
    cx.assign([counter], [cx.op("add", counter, step)])
    return current


def open_cursor(cx: Lowering, node: ast.expr, *, asynchronous: bool = False) -> Cursor:
    return AsyncStepper(cx, cx.expression(node)) if asynchronous else _prepare(cx, node)()


def _prepare(cx: Lowering, node: ast.expr) -> Callable[[], Cursor]:
    """Evaluate an iterable. `zip` evaluates all of its arguments before it starts on any."""
    with cx.at(node):
        if cursor := _take_apart(cx, node):
            return lambda: cursor
    iterable = cx.expression(node)
    return lambda: Stepper(cx, iterable)


def function_called(cx: Lowering, node: ast.expr) -> Any:
    """The global or builtin that `node` calls, if it is a plain call of one."""
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
        return None
    if cx.environment.find(node.func.id) or any(isinstance(a, ast.Starred) for a in node.args):
        return None
    with cx.inside([]):
        function = cx.expression(node.func)
    return function.value if isinstance(function, Constant) else None


def _take_apart(cx: Lowering, node: ast.expr) -> Cursor | None:
    function = function_called(cx, node)
    if function is None or not isinstance(node, ast.Call) or not node.args:
        return None
    keywords = {keyword.arg: keyword.value for keyword in node.keywords}
    if bounds := _range_bounds(cx, node):
        return Counter(cx, *bounds)
    if function is reversed and len(node.args) == 1 and not keywords:
        bounds = _range_bounds(cx, node.args[0])
        return bounds and _backwards(cx, *bounds)
    match keywords.get("strict"):
        case ast.Constant(value=False) if function is zip:
            del keywords["strict"]
    if function is zip and not keywords:
        prepared = [_prepare(cx, argument) for argument in node.args]
        return Zip([start() for start in prepared])
    starts = [*node.args[1:], *keywords.values()]
    if function is enumerate and len(starts) < 2 and keywords.keys() <= {"start"}:
        inner = _prepare(cx, node.args[0])
        first = _integer(cx, cx.expression(starts[0])) if starts else cx.value(0)
        return Enumerate(cx, first, inner())
    return None


def _range_bounds(cx: Lowering, node: ast.expr) -> tuple[Value, Value, Value] | None:
    if function_called(cx, node) is not range or not isinstance(node, ast.Call):
        return None
    if node.keywords or not 1 <= len(node.args) <= 3:
        return None
    given = [cx.expression(argument) for argument in node.args]
    bounds = [_integer(cx, value) for value in given]
    if len(bounds) == 1:
        bounds.insert(0, cx.value(0))
    start, stop, step = bounds if len(bounds) == 3 else (*bounds, cx.value(1))
    if not isinstance(step, Constant) or step.value == 0:
        branch(cx, cx.op("eq", step, 0), lambda: cx.throw("range", start, stop, step))
    return start, stop, step


def _backwards(cx: Lowering, start: Value, stop: Value, step: Value) -> Cursor:
    back = cx.value(-step.value) if isinstance(step, Constant) else cx.op("neg", step)
    if isinstance(step, Constant) and abs(step.value) == 1:
        last = cx.op("sub", stop, step)
    else:
        # The count is negative for an empty range, which then ends before it starts.
        count = cx.op("neg", cx.op("floordiv", cx.op("sub", start, stop), step))
        last = cx.op("add", start, cx.op("mul", cx.op("sub", count, 1), step))
    return Counter(cx, last, cx.op("sub", start, step), back)


def _integer(cx: Lowering, value: Value) -> Value:
    exact = isinstance(value, Constant) and type(value.value) is int
    return value if exact else cx.op("index", value)
