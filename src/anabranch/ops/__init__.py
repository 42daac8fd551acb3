"""The op library: one record per op."""

from anabranch.ops import (
    affinity,
    arrays,
    callees,
    checks,
    elementwise,
    forks,
    handling,
    language,
    scans,
    statements,
    tensors,
)
from anabranch.ops.language import UNBOUND
from anabranch.ops.record import OPS, Effect, Op, define, op_for

__all__ = [
    "OPS",
    "UNBOUND",
    "Effect",
    "Op",
    "affinity",
    "arrays",
    "callees",
    "checks",
    "define",
    "elementwise",
    "forks",
    "handling",
    "language",
    "op_for",
    "scans",
    "statements",
    "tensors",
]
