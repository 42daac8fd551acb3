"""How each op that has a `rule` becomes code.

A rule gives the result, or raises `Decline`. It makes all its checks before it writes to memory
that Python can see, and flushes lazy values before it does.
"""

from collections.abc import Sequence

from anabranch.native.regions.segment import Segment
from anabranch.native.regions.values import Array, Decline, Lazy, Scalar, Value, settled
from anabranch.native.rules import (
    arranging,
    complexes,
    composites,
    creation,
    elementwise,
    indexing,
    linear_algebra,
    objects,
    products,
    reductions,
    scalars,
    sorting,
    transforms,
    views,
)
from anabranch.native.rules.registry import RULES
from anabranch.ops import Op

__all__ = [
    "apply_rule",
    "arranging",
    "complexes",
    "composites",
    "creation",
    "elementwise",
    "indexing",
    "linear_algebra",
    "objects",
    "products",
    "reductions",
    "scalars",
    "sorting",
    "transforms",
    "views",
]


def apply_rule(
    code: Segment, op: Op, operands: Sequence[Value], keywords: Sequence[str]
) -> tuple[Value, int]:
    """The result, and roughly the nanoseconds that Python would spend on the call itself."""
    if op.rule not in RULES:
        raise Decline("no generated kernel")
    function, signature = RULES[op.rule]
    operands = [settled(operand) for operand in operands]
    split = len(operands) - len(keywords)
    positional, named = operands[:split], dict(zip(keywords, operands[split:], strict=True))
    try:
        signature.bind(code, op, *positional, **named)
    except TypeError:
        raise Decline("arguments that the generated kernel does not take") from None
    if op.name[0] in ".@" and op.rule != "append" and not _has_attribute(positional, op.name[1:]):
        raise Decline("not an array")
    result = function(code, op, *positional, **named)
    values = [result, *operands]
    if isinstance(result, Lazy) or code.has_worked:
        return result, 500
    if any(isinstance(value, Array) for value in values):
        return result, 70
    strong = any(isinstance(value, Scalar) and value.weak is not True for value in values)
    return result, (200 if op.rule == "ufunc" else 50) if strong else 15


def _has_attribute(operands: Sequence[Value], name: str) -> bool:
    receiver = operands[0] if operands else None
    if isinstance(receiver, Scalar):
        numpys = receiver.weak is False and name in (
            "item",
            "astype",
            "dtype",
            "shape",
            "ndim",
            "conj",
        )
        return numpys or name in ("real", "imag", "conjugate")
    return isinstance(receiver, Array | Lazy)
