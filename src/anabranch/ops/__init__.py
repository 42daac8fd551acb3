"""The op library: one record per op."""

from anabranch.ops import arrays, checks, elementwise, language
from anabranch.ops.language import UNBOUND
from anabranch.ops.record import OPS, Effect, Op, define, op_for

__all__ = [
    "OPS",
    "UNBOUND",
    "Effect",
    "Op",
    "arrays",
    "checks",
    "define",
    "elementwise",
    "language",
    "op_for",
]
