"""Builtins that use up a generator expression, as loops: cancellable, and open to native code."""

import ast
import collections
import inspect
import math
from collections.abc import Callable
from functools import partial
from types import BuiltinMethodType, FunctionType
from typing import Any

import numpy as np

from anabranch.frontend.context import Lowering
from anabranch.frontend.cursors import function_called, open_cursor
from anabranch.frontend.flow import branch, identical
from anabranch.frontend.inlining import containing_stop
from anabranch.frontend.invoking import invoke, where_it_belongs
from anabranch.frontend.loops import comprehend, each, first_cursor
from anabranch.frontend.scopes import suspends
from anabranch.frontend.targets import pack
from anabranch.graph.nodes import Break, Constant, Value

#: Builds a loop that hands each item to a function.
Feed = Callable[[Callable[[Value], Any]], None]
#: These read their whole argument, so a list will do.
_COLLECTORS = (list, tuple, set, frozenset, dict, sorted, math.fsum, math.prod, collections.Counter)


def is_inlinable(node: ast.expr) -> bool:
    """A generator expression, and not an asynchronous one."""
    return isinstance(node, ast.GeneratorExp) and not suspends(node)


def _makes_generator(cx: Lowering, node: ast.expr) -> bool:
    """A call or a variable whose value runs the user's code for each item."""
    if isinstance(node, ast.Name):
        variable = cx.environment.find(node.id)
        # One that is bound twice could be anything, and `dict` or `next` would treat it otherwise.
        return bool(variable and variable.single and node.id in cx.environment.names.generators)
    function = function_called(cx, node)
    if type(function) is FunctionType:
        return inspect.isgeneratorfunction(function)
    return function is map or function is filter


def _feed(cx: Lowering, node: ast.expr) -> Feed:
    """Start on an iterable now, and loop later: the other arguments are evaluated in between."""
    if not (isinstance(node, ast.GeneratorExp) and is_inlinable(node)):
        cursor = open_cursor(cx, node)

        def plain(take: Callable[[Value], Any]) -> None:
            with each(cx, cursor) as (_, item):
                take(pack(cx, item))

        return plain
    first = first_cursor(cx, node)

    def generated(take: Callable[[Value], Any]) -> None:
        with containing_stop(cx, "generator"):
            comprehend(cx, node, first, lambda: take(cx.expression(node.elt)))

    return generated


def collect(cx: Lowering, feed: Feed) -> Value:
    items = cx.op("make_list")
    feed(partial(cx.do, ".append", items))
    return items


def consume(cx: Lowering, callee: Value, node: ast.Call) -> Value | None:
    """The result of a call, if it is one of these."""
    names = [keyword.arg for keyword in node.keywords if keyword.arg]
    if not isinstance(callee, Constant) or not node.args or len(names) < len(node.keywords):
        return None
    if any(isinstance(argument, ast.Starred) for argument in node.args):
        return None
    function, extra = callee.value, len(node.args) - 1
    generated = is_inlinable(node.args[0]) or _makes_generator(cx, node.args[0])
    rule: Callable[..., Value]
    if (function is min or function is max) and not extra and {*names} <= {"key", "default"}:
        if not generated and "key" not in names:
            return None
        rule = partial(_extreme, function)
    elif not generated:
        return None
    elif function is sum and extra + len(names) < 2 and {*names} <= {"start"}:
        rule = _sum
    elif (function is any or function is all) and not extra and not names:
        rule = partial(_search, function is any)
    elif function is next and extra < 2 and not names:
        rule = _first
    elif (_collects(function) and not extra) or (
        function is np.fromiter and extra < 2 and "count" not in names
    ):
        rule = partial(_collected, callee)
    else:
        return None
    feed = _feed(cx, node.args[0])
    positional = [cx.expression(argument) for argument in node.args[1:]]
    keywords = {name: cx.expression(k.value) for name, k in zip(names, node.keywords, strict=True)}
    return rule(cx, feed, *positional, **keywords)


def _collects(function: Any) -> bool:
    joins = type(function) is BuiltinMethodType and function.__qualname__ == "str.join"
    return joins or any(function is collector for collector in _COLLECTORS)


def _collected(
    callee: Constant, cx: Lowering, feed: Feed, /, *more: Value, **keywords: Value
) -> Value:
    items = collect(cx, feed)
    if callee.value is list and not keywords:
        return items
    return invoke(cx, callee, [items, *more], keywords)


def _sum(cx: Lowering, feed: Feed, start: Value | None = None) -> Value:
    # Summing nothing gives the start back, and rejects a string as Python does.
    total = cx.temporary(0 if start is None else cx.op("sum", (), start))
    feed(lambda item: cx.assign([total], [cx.op("add", total, item)]))
    return total


def _search(wanted: bool, cx: Lowering, feed: Feed) -> Value:
    result = cx.temporary(not wanted)

    def found() -> None:
        cx.assign([result], [wanted])
        cx.add(Break(done))

    with cx.scope() as done:
        feed(lambda item: branch(cx, item, found if wanted else None, None if wanted else found))
    return result


def _first(cx: Lowering, feed: Feed, default: Value | None = None) -> Value:
    result = Value()

    def found(item: Value) -> None:
        cx.assign([result], [item])
        cx.add(Break(done))

    with cx.scope() as done:
        feed(found)
        if default is None:
            cx.throw("raise", StopIteration)
        else:
            cx.assign([result], [default])
    return result


def _extreme(
    function: Any, cx: Lowering, feed: Feed, key: Value | None = None, default: Value | None = None
) -> Value:
    started, best, best_score = cx.temporary(False), cx.temporary(default), Value()
    if key:
        cx.assign([best_score], [None])

    def consider(item: Value) -> None:
        score, targets = item, [started, best]
        if key:
            no_key = identical(cx, key, cx.value(None))
            score = where_it_belongs(cx, no_key, lambda: item, lambda: invoke(cx, key, [item]))
            targets.append(best_score)
        keep = partial(cx.assign, targets, [True, item, score][: len(targets)])
        beats = partial(cx.op, "lt" if function is min else "gt", score, targets[-1])
        branch(cx, started, lambda: branch(cx, beats(), keep), keep)

    feed(consider)
    if default is None:
        branch(cx, started, None, lambda: cx.throw(function.__name__, ()))
    return best
