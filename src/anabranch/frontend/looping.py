"""Tells which callees hold a loop that a cancel has to reach."""

import functools
from types import FunctionType, MethodType, ModuleType
from typing import Any

from anabranch.errors import CompileError
from anabranch.frontend.definitions import definition_of, is_users
from anabranch.ops.callees import entry_method, names_in, reached_by


def has_user_loop(callee: Any) -> bool:
    """Whether a callable of the user's loops or recurs, itself or by a helper that it names."""
    try:
        return _loops(callee, {})
    except RecursionError:
        return False


def _loops(callee: Any, finished: dict[FunctionType, bool]) -> bool:
    if type(callee) is functools.partial:
        return _loops(callee.func, finished)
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
    if definition.has_loop or any(_loops(item, finished) for item in _named(function, receiver)):
        return True
    finished[function] = True
    return False


def _named(function: FunctionType, receiver: Any) -> list[Any]:
    found, names = list(reached_by(function, receiver)), names_in(function.__code__)
    modules = [vars(item) for item in found if type(item) is ModuleType]
    return found + [module[name] for module in modules for name in names if name in module]
