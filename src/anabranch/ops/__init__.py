"""The op library: one record per op."""

from anabranch.ops import arrays, checks, elementwise, forks, language, scans, tensors
from anabranch.ops.language import UNBOUND
from anabranch.ops.record import OPS, Effect, Op, define, op_for

__all__ = [
    "OPS",
    "UNBOUND",
    "Effect",
    "Op",
    "affinity",
    "arrays",
    "checks",
    "define",
    "elementwise",
    "handling",
    "forks",
    "language",
    "op_for",
    "scans",
    "statements",
    "tensors",
]
