"""The table of rules. A rule is `rule(code, op, *operands)`, with NumPy's own parameter names."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
RULES: dict[str, tuple[Callable[..., Any], inspect.Signature]] = {}


def rule(name: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        RULES[name] = function, inspect.signature(function)
        return function

    return register
