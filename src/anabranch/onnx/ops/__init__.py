"""The ONNX ops that are written here, each a function named after its op."""

from anabranch.onnx.ops import (  # noqa: F401
    convolution,
    elementwise,
    flow,
    indexing,
    layers,
    quantised,
    recurrent,
    reductions,
    resize,
    shapes,
)
from anabranch.onnx.ops.table import DEFINITIONS, Subgraph

__all__ = ["DEFINITIONS", "Subgraph"]
