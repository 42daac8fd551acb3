"""Ops that are not written here: their standard function bodies, and `onnx.reference`."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper, shape_inference

from anabranch.onnx.kinds import Kind, declared_kind, kind_of
from anabranch.onnx.tensor import MOST_ITEMS
from anabranch.onnx.tracing import Unsupported

_REFERENCE_MODULES = {
    "": "onnx.reference.ops._op_list",
    "ai.onnx.ml": "onnx.reference.ops.aionnxml._op_list",
    "ai.onnx.preview.training": "onnx.reference.ops.aionnx_preview_training._op_list",
}


@cache
def find_schema(domain: str, op_type: str, opset: int) -> Any:
    try:
        return defs.get_schema(op_type, opset, domain)
    except (defs.SchemaError, TypeError, UnicodeDecodeError):
        return None


def has_body(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


def function_body(
    schema: Any, opset: int, node: onnx.NodeProto, inputs: Sequence[Any]
) -> onnx.FunctionProto:
    """The op in terms of simpler ones. A body names its own opset, so a later one serves too."""
    if not has_body(schema):
        raise Unsupported("it has no function body")
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = max((v for v in versions if v <= opset), default=min(versions))
    if schema.has_function:
        body = schema.get_function_with_opset_version(version)
    else:
        types = [onnx.TypeProto() if x is None else kind_of(x).to_proto() for x in inputs]
        body = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), [proto.SerializeToString() for proto in types]
        )
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(body)
    if not function.node:
        raise Unsupported("its function body does not cover these attributes or types")
    for name, attribute in schema.attributes.items():
        if attribute.default_value.type:
            function.attribute_proto.append(attribute.default_value)
            function.attribute_proto[-1].name = name
    return function


def _meaning(schema: Any) -> object:
    """All of an op's definition but the dtypes that it takes."""
    defaults = {name: str(a.default_value) for name, a in schema.attributes.items()}
    return "".join((schema.doc or "").split()), defaults, [x.name for x in schema.inputs]


@cache
def has_reference(domain: str, op_type: str, version: int) -> bool:
    """Whether `onnx.reference` implements this very version of an op.

    Its class `Op_11` serves from version 11 up to the next class, and a plain `Op` serves all, but
    each is written to the last version that it serves.
    """
    if domain not in _REFERENCE_MODULES:
        return False
    classes = vars(importlib.import_module(_REFERENCE_MODULES[domain]))
    suffixes = (name.removeprefix(f"{op_type}_") for name in classes)
    starts = [int(suffix) for suffix in suffixes if suffix.isdigit()]
    if version in starts:
        return True
    if not (min(starts) < version if starts else op_type in classes):
        return False
    last = min((start - 1 for start in starts if start > version), default=2**20)
    asked, written = (find_schema(domain, op_type, v) for v in (version, last))
    return _meaning(asked) == _meaning(written)


def reference_kernel(node: onnx.NodeProto, opsets: Mapping[str, int]) -> Callable[..., Any]:
    from onnx.reference import ReferenceEvaluator

    def ports(names: Sequence[str]) -> list[onnx.ValueInfoProto]:
        return [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names) if name]

    graph = helper.make_graph([node], node.op_type, ports(node.input), ports(node.output))
    evaluator, names = ReferenceEvaluator(graph, opsets=dict(opsets)), list(node.input)

    def run(*inputs: Any) -> Any:
        return evaluator.run(None, {n: x for n, x in zip(names, inputs, strict=True) if n})

    return run


def result_kinds(
    schema: Any, node: onnx.NodeProto, inputs: Sequence[Any], declared: Mapping[str, onnx.TypeProto]
) -> list[Kind]:
    """The dtype and rank of each named output, by ONNX's inference or else as the model says."""
    given = {name: x for name, x in zip(node.input, inputs, strict=True) if name}
    data = {
        name: numpy_helper.from_array(x, name)
        for name, x in given.items()
        if isinstance(x, np.ndarray) and x.size <= MOST_ITEMS
    }
    kinds = {name: kind_of(x) for name, x in given.items()}
    shapeless = {name: Kind(k.dtype, None, k.sequence, k.optional) for name, k in kinds.items()}
    inferred: Mapping[str, onnx.TypeProto] = {}
    for known, constants in ((kinds, data), (shapeless, {})):
        types = {name: kind.to_proto() for name, kind in known.items()}
        try:
            inferred = shape_inference.infer_node_outputs(schema, node, types, constants)
            break
        except (shape_inference.InferenceError, onnx.checker.ValidationError):
            continue
    results = []
    for name in filter(None, node.output):
        try:
            kind = declared_kind(inferred.get(name, onnx.TypeProto()))
        except Unsupported:
            kind = declared_kind(declared.get(name, onnx.TypeProto()))
        results.append(kind.rank_only())
    return results
