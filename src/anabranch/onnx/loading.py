"""A model as a graph: checked inputs, its nodes, and outputs that belong to the caller."""

from typing import Any

import numpy as np
import onnx

from anabranch.errors import CompileError
from anabranch.graph.nodes import Graph, Return, Value
from anabranch.onnx import survey
from anabranch.onnx.files import ModelSource, read_model
from anabranch.onnx.importer import Importer, Scope
from anabranch.onnx.kinds import Container, Kind, declared_kind, kind_of
from anabranch.onnx.pruning import prune
from anabranch.onnx.tensor import Tensor
from anabranch.onnx.tracing import Tracer, Unsupported, emit
from anabranch.program.code import Port


def import_model(source: ModelSource) -> tuple[Graph, list[Port], list[Port]]:
    """The graph of a model, with its inputs and its outputs."""
    model, name = read_model(source)
    survey.survey(model, name)
    graph, tracer = model.graph, Tracer(name)
    # Older exporters list every weight as an input too.
    weights = {tensor.name for tensor in graph.initializer}
    weights |= {tensor.values.name for tensor in graph.sparse_initializer}
    parameters = [info for info in graph.input if info.name not in weights]
    importer = Importer(model, name, tracer)
    with tracer.active(), np.errstate(all="ignore"):
        inputs = {info.name: _checked_input(tracer, info) for info in parameters}
        try:
            results = importer.graph(graph, Scope(survey.opsets_of(model)), inputs)
        except CompileError:
            if not importer.problems:
                raise
        if importer.problems:
            raise survey.unsupported_error(name, importer.problems)
        if any(result is None for result in results):
            raise CompileError(f"{name} has an output that no node produces.\n  Export it again.")
        handed_out: set[Value] = set()
        tracer.add(Return(emit("make_tuple", *(_owned(x, handed_out) for x in results))))
    prune(tracer.graph, keep=[symbol.value for symbol in inputs.values()])
    return (
        tracer.graph,
        [_port(info, kind_of(inputs[info.name])) for info in parameters],
        [_port(info, kind_of(x)) for info, x in zip(graph.output, results, strict=True)],
    )


def _checked_input(tracer: Tracer, info: onnx.ValueInfoProto) -> Any:
    try:
        kind = declared_kind(info.type)
    except Unsupported as reason:
        raise CompileError(
            f"input {info.name!r} of {tracer.graph.name} cannot be used: {reason}.\n"
            "  Export the model with tensors as its inputs."
        ) from None
    shape = declared_kind(info.type, names=True).shape
    expected = (tracer.input(info.name), info.name, kind.dtype.name, shape)
    if kind.sequence or kind.optional:
        return kind.symbol(emit("expect_each", *expected, kind.sequence, kind.optional))
    return kind.symbol(emit("expect", *expected))


def _owned(result: Any, handed_out: set[Value]) -> Value:
    """A result that shares no memory with a weight, an argument or another result."""
    if isinstance(result, Container):
        return emit("copy_each", result)
    if isinstance(result, Tensor) and result.owner and result.owner not in handed_out:
        handed_out.add(result.owner)
        return result.value if result.known_shape else emit("np.asarray", result)
    return emit("np.array", result)


def _port(info: onnx.ValueInfoProto, found: Kind) -> Port:
    try:
        shape = declared_kind(info.type, names=True).shape
    except Unsupported:
        shape = None
    if shape is None and found.shape is not None:
        shape = tuple(n if isinstance(n, int) else None for n in found.shape)
    return Port(info.name, str(found), shape)
