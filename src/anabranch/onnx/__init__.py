"""ONNX models as programs."""

try:
    import onnx as _onnx  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "anabranch.onnx needs the onnx package.\n  Install it: pip install 'anabranch[onnx]'",
        name="onnx",
    ) from error

from anabranch.api.programs import Program
from anabranch.onnx.files import ModelSource
from anabranch.onnx.loading import import_model

__all__ = ["load"]


def load(model: ModelSource) -> Program:
    """Import a model from a path, its bytes or a `ModelProto`.

    The program takes the model's inputs by position or name, and returns a tuple of its outputs.
    A damaged model, or one with ops that cannot be run, is a `CompileError`.
    """
    graph, inputs, outputs = import_model(model)
    return Program.from_graph(graph, inputs=inputs, outputs=outputs)
