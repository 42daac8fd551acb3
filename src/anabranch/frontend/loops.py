"""`while`, `for` and comprehensions."""

import ast
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from anabranch.frontend.context import Lowering, lowers
from anabranch.frontend.cursors import Cursor, open_cursor
from anabranch.frontend.flow import is_compound, known_truth, leave_when
from anabranch.frontend.scopes import Comprehension, comprehension_names
from anabranch.frontend.targets import Item, assign_to
from anabranch.frontend.variables import open_scope
from anabranch.graph.nodes import Break, Continue, Scope, Value, While


@contextmanager
def each(cx: Lowering, cursor: Cursor) -> Iterator[tuple[While, Item]]:
    """What is built inside this block runs for each item."""
    loop = cx.add(While())
    with cx.inside(loop.test):
        loop.condition = cursor.test(cx)
    with cx.inside(loop.body):
        yield loop, cursor.take(cx, loop)


def _body(cx: Lowering, node: ast.While | ast.For | ast.AsyncFor, loop: While, end: Scope) -> None:
    cx.frame.loops.append((loop, end if node.orelse else loop))
    cx.statements(node.body)
    cx.frame.loops.pop()


@lowers(ast.For, ast.AsyncFor)
def _for(cx: Lowering, node: ast.For | ast.AsyncFor) -> None:
    cursor = open_cursor(cx, node.iter, asynchronous=isinstance(node, ast.AsyncFor))
    with cx.scope() as end:
        with each(cx, cursor) as (loop, item):
            assign_to(cx, node.target, item)
            _body(cx, node, loop, end)
        cx.statements(node.orelse)


@lowers(ast.While)
def _while(cx: Lowering, node: ast.While) -> None:
    with cx.scope() as end:
        loop = cx.add(While())
        if is_compound(node.test):
            with cx.inside(loop.body):
                leave_when(cx, node.test, False, loop)
        else:
            with cx.inside(loop.test):
                condition = cx.value(cx.expression(node.test))
            loop.condition = None if known_truth(condition) else condition
        with cx.inside(loop.body):
            _body(cx, node, loop, end)
        cx.statements(node.orelse)


@lowers(ast.Break)
def _break(cx: Lowering, node: ast.Break) -> None:
    cx.add(Break(cx.frame.loops[-1][1]))


@lowers(ast.Continue)
def _continue(cx: Lowering, node: ast.Continue) -> None:
    cx.add(Continue(cx.frame.loops[-1][0]))


def first_cursor(cx: Lowering, node: Comprehension) -> Cursor:
    """The outermost iterable, which is evaluated at once and in the enclosing scope."""
    clause = node.generators[0]
    return open_cursor(cx, clause.iter, asynchronous=bool(clause.is_async))


def comprehend(
    cx: Lowering, node: Comprehension, cursor: Cursor, innermost: Callable[[], object]
) -> None:
    """Build the loops and filters of a comprehension around `innermost`."""
    outer = cx.environment
    cx.environment = open_scope(cx, node, comprehension_names(node), outer, {})
    with ExitStack() as nest:
        for clause in node.generators:
            if clause is not node.generators[0]:
                nest.enter_context(cx.at(clause.iter))
                cursor = open_cursor(cx, clause.iter, asynchronous=bool(clause.is_async))
            _, item = nest.enter_context(each(cx, cursor))
            assign_to(cx, clause.target, item)
            skipped = nest.enter_context(cx.scope())
            for test in clause.ifs:
                leave_when(cx, test, False, skipped)
        innermost()
    cx.environment = outer


@lowers(ast.ListComp, ast.SetComp)
def _collection(cx: Lowering, node: ast.ListComp | ast.SetComp) -> Value:
    make, add = ("make_list", ".append") if isinstance(node, ast.ListComp) else ("make_set", ".add")
    cursor, result = first_cursor(cx, node), cx.op(make)
    comprehend(cx, node, cursor, lambda: cx.do(add, result, cx.expression(node.elt)))
    return result


@lowers(ast.DictComp)
def _dictionary(cx: Lowering, node: ast.DictComp) -> Value:
    cursor, result = first_cursor(cx, node), cx.op("make_dict")

    def put() -> None:
        cx.do("setitem", result, cx.expression(node.key), cx.expression(node.value))

    comprehend(cx, node, cursor, put)
    return result
