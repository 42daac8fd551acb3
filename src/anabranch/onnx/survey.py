"""Looks over a whole model before any of it is imported, to refuse it in one error."""

from collections.abc import Iterable, Mapping

import onnx
from onnx import defs

from anabranch.errors import CompileError
from anabranch.onnx import fallbacks
from anabranch.onnx.ops import DEFINITIONS

OLDEST_OPSET = 7
#: With every call of a local function written out.
MOST_NODES = 1_000_000
#: Of subgraphs and function calls.
DEEPEST_NESTING = 32

FunctionKey = tuple[str, str, str]


def domain_of(item: onnx.NodeProto | onnx.FunctionProto | onnx.OperatorSetIdProto) -> str:
    return "" if item.domain == "ai.onnx" else item.domain


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in owner.opset_import}


def local_functions(model: onnx.ModelProto) -> dict[FunctionKey, onnx.FunctionProto]:
    return {(domain_of(f), f.name, f.overload): f for f in model.functions}


def function_key(node: onnx.NodeProto) -> FunctionKey:
    return domain_of(node), node.op_type, node.overload


def op_label(node: onnx.NodeProto, opsets: Mapping[str, int]) -> str:
    domain = domain_of(node)
    return f"{domain}{'.' if domain else ''}{node.op_type} (opset {opsets.get(domain, 'missing')})"


def unsupported_error(name: str, problems: Mapping[str, str]) -> CompileError:
    lines = "".join(f"\n    {label}: {why}" for label, why in sorted(problems.items()))
    return CompileError(
        f"{name} uses ops that anabranch cannot run:{lines}\n"
        "  Export it with standard ONNX ops only, or at a newer opset."
    )


def survey(model: onnx.ModelProto, name: str) -> None:
    functions, problems = local_functions(model), dict[str, str]()
    sizes: dict[tuple[FunctionKey, int], int] = {}

    def measure(nodes: Iterable[onnx.NodeProto], opsets: Mapping[str, int], depth: int) -> int:
        if depth > DEEPEST_NESTING:
            raise CompileError(
                f"{name} nests subgraphs and functions more than {DEEPEST_NESTING} deep, "
                "or a function calls itself.\n  Flatten the model."
            )
        size = 0
        for node in nodes:
            size += 1
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    size += measure(attribute.g.node, opsets, depth + 1)
            if function := functions.get(key := function_key(node)):
                if (key, depth) not in sizes:
                    inner = {**opsets, **opsets_of(function)}
                    sizes[key, depth] = measure(function.node, inner, depth + 1)
                size += sizes[key, depth]
            elif why := _obstacle(node, opsets):
                problems[op_label(node, opsets)] = why
        return size

    opsets = opsets_of(model)
    if opsets.get("", 0) > defs.onnx_opset_version():
        raise CompileError(
            f"{name} uses opset {opsets['']}, and the installed onnx package stops at "
            f"{defs.onnx_opset_version()}.\n  Upgrade onnx."
        )
    size = measure(model.graph.node, opsets, 0)
    if problems:
        raise unsupported_error(name, problems)
    if size > MOST_NODES:
        raise CompileError(
            f"{name} has {size:,} nodes once its functions are written out, and the limit is "
            f"{MOST_NODES:,}.\n  Use a Loop for what repeats."
        )


def _obstacle(node: onnx.NodeProto, opsets: Mapping[str, int]) -> str | None:
    domain = domain_of(node)
    schema = fallbacks.find_schema(domain, node.op_type, opsets.get(domain, 0))
    if schema is None:
        return "neither ONNX nor the model defines it"
    if not domain and opsets[""] < OLDEST_OPSET:
        # Some ops have not changed since, and ONNX's own tests still name their first opset.
        since = fallbacks.find_schema("", node.op_type, OLDEST_OPSET).since_version
        if since != schema.since_version:
            return f"opsets before {OLDEST_OPSET} are not supported"
    if (not domain and node.op_type in DEFINITIONS) or fallbacks.has_body(schema):
        return None
    if fallbacks.has_reference(domain, node.op_type, schema.since_version):
        return None
    return f"there is no implementation of its version {schema.since_version}"
