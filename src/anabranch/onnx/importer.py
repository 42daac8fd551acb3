"""Walks a model's nodes and gives each to the first way of running it that fits."""

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper

from anabranch.errors import CompileError
from anabranch.onnx import fallbacks, survey
from anabranch.onnx.files import damaged, to_array
from anabranch.onnx.kinds import Kind
from anabranch.onnx.ops import DEFINITIONS, Subgraph
from anabranch.onnx.ordering import running_order
from anabranch.onnx.tracing import NotStatic, Tracer, Unsupported, is_known
from anabranch.ops import Effect, Op
from anabranch.source import Source


@dataclass(frozen=True)
class Scope:
    opsets: Mapping[str, int]
    names: ChainMap[str, Any] = field(default_factory=ChainMap)
    #: Inside a function, the attributes of the node that called it.
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    declared: Mapping[str, onnx.TypeProto] = field(default_factory=dict)
    #: The model's node, while the nodes of its standard function body stand in for it.
    source: Source | None = None


class Importer:
    def __init__(self, model: onnx.ModelProto, name: str, tracer: Tracer) -> None:
        self.name, self.tracer = name, tracer
        self.functions = survey.local_functions(model)
        #: Nodes whose attributes or types turned out not to be covered, and why.
        self.problems: dict[str, str] = {}
        self._kernel_numbers = itertools.count(1)
        self._nodes_left = 4 * survey.MOST_NODES

    def graph(self, graph: onnx.GraphProto, outer: Scope, inputs: Mapping[str, Any]) -> list[Any]:
        try:
            weights = {tensor.name: to_array(tensor) for tensor in graph.initializer}
            weights |= {tensor.values.name: to_array(tensor) for tensor in graph.sparse_initializer}
        except (ValueError, TypeError, LookupError, MemoryError) as error:
            raise damaged(self.name, f"a weight does not match its description ({error})") from None
        declared = {info.name: info.type for info in (*graph.value_info, *graph.output)}
        scope = replace(
            outer, names=outer.names.new_child({**weights, **inputs}), declared=declared
        )
        self._nodes(graph.node, scope)
        return self._look_up([output.name for output in graph.output], scope)

    def _look_up(self, names: Iterable[str], scope: Scope) -> list[Any]:
        try:
            return [scope.names[name] if name else None for name in names]
        except KeyError as error:
            raise damaged(self.name, f"{error} is read before anything produces it") from None

    def _nodes(self, nodes: Sequence[onnx.NodeProto], scope: Scope) -> None:
        self._nodes_left -= len(nodes)
        if self._nodes_left < 0:
            raise CompileError(f"{self.name} unfolds to too many nodes.\n  Flatten the model.")
        caller = self.tracer.source
        # In a loop's body a sequence may grow in place, so there the order has to stay.
        for position in range(len(nodes)) if self.tracer.is_nested else running_order(nodes):
            node = nodes[position]
            label = str(node.name or node.op_type)
            self.tracer.source = scope.source or Source(self.name, position, label, caller)
            inputs = self._look_up(node.input, scope)
            try:
                results = self._node(_with_attributes(node, scope.attributes), inputs, scope)
                if any(node.output[len(results) :]):
                    raise ValueError(f"it has {len(results)} outputs, not {len(node.output)}")
            except CompileError:
                raise
            except Exception as error:
                raise CompileError(
                    f"{self.name}: node {position} ({node.op_type} {node.name!r}) cannot be "
                    f"imported: {error}.\n  Check the model with onnx.checker, or export it again."
                ) from error
            scope.names.update(zip(node.output, results, strict=False))
        self.tracer.source = caller

    def _node(self, node: onnx.NodeProto, inputs: list[Any], scope: Scope) -> list[Any]:
        if function := self.functions.get(survey.function_key(node)):
            return self._call(function, node, inputs, scope, scope.source)
        domain = survey.domain_of(node)
        schema = fallbacks.find_schema(domain, node.op_type, scope.opsets[domain])
        reasons: list[str] = []
        for way in (self._written, self._expanded, self._reference):
            try:
                return list(way(schema, node, inputs, scope))
            except Unsupported as reason:
                reasons += reason.args
        self.problems[survey.op_label(node, scope.opsets)] = "; ".join(reasons)
        # Go on with stand-ins for the results, so that one error can list every such node.
        return self._kernel("unsupported", lambda: None, schema, node, inputs, scope)

    def _written(self, schema: Any, node: onnx.NodeProto, inputs: list[Any], scope: Scope) -> Any:
        definition = DEFINITIONS.get(node.op_type)
        if definition is None or schema.domain:
            raise Unsupported
        attributes = {a.name: self._attribute(a, scope) for a in node.attribute}
        wanted = [bool(name) for name in node.output]
        run = definition.bind(attributes, schema.since_version, wanted)
        try:
            return run(*inputs)
        except NotStatic:
            if any(isinstance(value, Subgraph) for value in attributes.values()):
                raise Unsupported("the rank of an operand is unknown") from None
        except (ValueError, IndexError):
            # Shapes that make no sense in a branch are an error only for a run that takes it.
            if not self.tracer.is_nested or any(a.HasField("g") for a in node.attribute):
                raise

        def deferred(*arrays: Any) -> list[Any]:
            return list(itertools.compress(run(*arrays), wanted))

        return self._kernel("deferred", deferred, schema, node, inputs, scope)

    def _expanded(self, schema: Any, node: onnx.NodeProto, inputs: list[Any], scope: Scope) -> Any:
        body = fallbacks.function_body(schema, scope.opsets[schema.domain], node, inputs)
        return self._call(body, node, inputs, scope, self.tracer.source)

    def _reference(self, schema: Any, node: onnx.NodeProto, inputs: list[Any], scope: Scope) -> Any:
        if not fallbacks.has_reference(schema.domain, node.op_type, schema.since_version):
            raise Unsupported(f"onnx.reference does not implement version {schema.since_version}")
        run = fallbacks.reference_kernel(node, scope.opsets)
        if is_known(inputs) and "seed" not in schema.attributes:
            kinds = fallbacks.result_kinds(schema, node, inputs, scope.declared)
            if not any(kind.sequence or kind.optional for kind in kinds):
                return _by_position(node, _on_arrays(run, kinds)(*inputs))
        return self._kernel("reference", run, schema, node, inputs, scope)

    def _kernel(
        self,
        way: str,
        run: Callable[..., Any],
        schema: Any,
        node: onnx.NodeProto,
        inputs: list[Any],
        scope: Scope,
    ) -> list[Any]:
        """One task that calls Python, named so that the listing shows which way it runs."""
        kinds = fallbacks.result_kinds(schema, node, inputs, scope.declared)
        name = f"onnx.{way}.{node.op_type}#{next(self._kernel_numbers)}"
        effect = Effect.OPAQUE if "seed" in schema.attributes else Effect.VIEW
        results = self.tracer.op(Op(name, _on_arrays(run, kinds), effect, savable=False), *inputs)
        symbols = [k.symbol(self.tracer.op("getitem", results, at)) for at, k in enumerate(kinds)]
        return _by_position(node, symbols)

    def _call(
        self,
        function: onnx.FunctionProto,
        node: onnx.NodeProto,
        inputs: list[Any],
        outer: Scope,
        source: Source | None,
    ) -> list[Any]:
        padded = itertools.chain(inputs, itertools.repeat(None))
        scope = Scope(
            {**outer.opsets, **survey.opsets_of(function)},
            ChainMap(dict(zip(function.input, padded, strict=False))),
            {a.name: a for a in (*function.attribute_proto, *node.attribute)},
            source=source,
        )
        self._nodes(function.node, scope)
        wanted = zip(function.output, node.output, strict=False)
        return self._look_up([inner if name else "" for inner, name in wanted], scope)

    def _attribute(self, attribute: AttributeProto, scope: Scope) -> Any:
        value = helper.get_attribute_value(attribute)
        match attribute.type:
            case AttributeProto.GRAPH:
                return Subgraph(value, lambda inputs: self.graph(value, scope, inputs))
            case AttributeProto.TENSOR | AttributeProto.SPARSE_TENSOR:
                return to_array(value)
            case AttributeProto.STRING:
                return value.decode()
            case AttributeProto.STRINGS:
                return [item.decode() for item in value]
        return value


def _with_attributes(node: onnx.NodeProto, given: Mapping[str, AttributeProto]) -> onnx.NodeProto:
    """The node with its references to a function's attributes filled in."""
    if not any(attribute.ref_attr_name for attribute in node.attribute):
        return node
    filled = onnx.NodeProto()
    filled.CopyFrom(node)
    del filled.attribute[:]
    for attribute in node.attribute:
        if found := given.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
            filled.attribute.append(found)
            filled.attribute[-1].name = attribute.name
    return filled


def _by_position(node: onnx.NodeProto, named_results: Iterable[Any]) -> list[Any]:
    results = iter(named_results)
    return [next(results) if name else None for name in node.output]


def _on_arrays(run: Callable[..., Any], kinds: Sequence[Kind]) -> Callable[..., tuple[Any, ...]]:
    """Give `run` arrays in place of NumPy's scalars, and hold its results to their dtypes."""

    def kernel(*inputs: Any) -> tuple[Any, ...]:
        with np.errstate(all="ignore"):
            results = run(*(np.asarray(x) if isinstance(x, np.generic) else x for x in inputs))
        return tuple(
            result if kind.sequence or kind.optional else np.asarray(result, kind.dtype)
            for result, kind in zip(results, kinds, strict=True)
        )

    return kernel
