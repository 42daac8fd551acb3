"""Tells which callees, met only at run time, are worth running as programs of their own."""

from types import FunctionType, MethodType
from typing import Any

from anabranch.errors import CompileError
from anabranch.frontend.definitions import definition_of, is_users
from anabranch.ops.affinity import reached_by


def has_user_loop(function: Any) -> bool:
    """Whether a plain function or method of the user's loops or recurs, itself or by a helper."""
    try:
        return _loops(function, {})
    except RecursionError:
        return False


def _loops(callee: Any, finished: dict[Any, bool]) -> bool:
    function, receiver = callee, None
    if type(callee) is MethodType:
        function, receiver = callee.__func__, callee.__self__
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
    if definition.has_loop or any(_loops(f, finished) for f in reached_by(function, receiver)):
        return True
    finished[function] = True
    return False
