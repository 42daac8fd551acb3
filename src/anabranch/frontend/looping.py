"""Tells which callees have to be part of a graph, and cannot be left to Python."""

import ast
import functools
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any

from anabranch.errors import CompileError
from anabranch.frontend.definitions import Definition, definition_of, is_users
from anabranch.ops import OPS
from anabranch.ops.callees import entry_method, names_in, reached_by

Test = Callable[[Definition], bool]
_ROUNDING = frozenset(name.rpartition(".")[2] for name, op in OPS.items() if op.rounds)


def has_user_loop(callee: Any) -> bool:
    """Whether a callable of the user's loops or recurs, itself or by a helper that it names."""
    return _search(callee, lambda definition: definition.has_loop)


def needs_a_graph(callee: Any) -> bool:
    """Whether it loops, or would round otherwise in Python than where a guess has inlined it."""
    return _search(callee, lambda definition: definition.has_loop or _rounds(definition))


def _rounds(definition: Definition) -> bool:
    return not _ROUNDING.isdisjoint(names_in(definition.code)) or any(
        isinstance(node, ast.MatMult) for node in ast.walk(definition.node)
    )


def _search(callee: Any, test: Test) -> bool:
    try:
        return _recurs_or(test, callee, {})
    except RecursionError:
        return False


def _recurs_or(test: Test, callee: Any, finished: dict[FunctionType, bool]) -> bool:
    if type(callee) is functools.partial:
        return _recurs_or(test, callee.func, finished)
    function, receiver = callee, None
    if method := callee if type(callee) is MethodType else entry_method(callee):
        function, receiver = method.__func__, method.__self__
    if type(function) is not FunctionType or not is_users(function):
        return False
    if function in finished:
        return not finished[function]
    try:
        definition = definition_of(function)
    except CompileError:
        return False
    if definition.is_async or definition.is_generator:
        return False
    finished[function] = False
    if test(definition) or any(_recurs_or(test, f, finished) for f in _named(function, receiver)):
        return True
    finished[function] = True
    return False


def _named(function: FunctionType, receiver: Any) -> list[Any]:
    found, names = list(reached_by(function, receiver)), names_in(function.__code__)
    modules = [vars(item) for item in found if type(item) is ModuleType]
    return found + [module[name] for module in modules for name in names if name in module]
