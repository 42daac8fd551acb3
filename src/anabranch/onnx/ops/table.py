"""The table of ONNX ops. A function's signature is its op's schema.

Inputs come by position and attributes by name, so one parameter serves an attribute that a later
opset made an input. A function may also ask for `version`, the op's own version, and `outputs`,
which says of each output whether the model wants it. `**rest` takes any other attributes, and
must fail on one that it does not know.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import onnx

from anabranch.onnx.tensor import cast
from anabranch.onnx.tracing import Symbol, Unsupported

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Subgraph:
    proto: onnx.GraphProto
    run: Callable[[Mapping[str, Any]], list[Any]]

    def __call__(self, *inputs: Any) -> list[Any]:
        names = [info.name for info in self.proto.input]
        if len(inputs) > len(names):
            raise ValueError(f"its subgraph takes {len(names)} inputs, not {len(inputs)}")
        return self.run(dict(zip(names, inputs, strict=False)))


def names_read(node: onnx.NodeProto) -> set[str]:
    """Its inputs, and every name that its subgraphs read."""
    graphs = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    inner = (names_read(each) for graph in graphs for each in graph.node)
    return {*node.input, *(port.name for graph in graphs for port in graph.output)}.union(*inner)


@dataclass(frozen=True)
class Definition:
    function: Callable[..., Any]
    #: Does arithmetic, which for 16-bit floats is done in float32 and rounded once.
    computes: bool

    @cached_property
    def _parameters(self) -> frozenset[str]:
        return frozenset(inspect.signature(self.function).parameters)

    def bind(
        self, attributes: Mapping[str, Any], version: int, outputs: Sequence[bool]
    ) -> Callable[..., list[Any]]:
        """The op as a function from one node's inputs to its outputs."""
        if (unknown := attributes.keys() - self._parameters) and "rest" not in self._parameters:
            raise Unsupported(f"attribute {min(unknown)!r} is not covered")
        context = {"version": version, "outputs": outputs}
        keywords = {name: context[name] for name in context.keys() & self._parameters}

        def run(*inputs: Any) -> list[Any]:
            wide = [cast(x, np.float32) if self.computes and is_half(x) else x for x in inputs]
            returned = self.function(*wide, **attributes, **keywords)
            results: list[Any] = [
                x if x is None or isinstance(x, Symbol) else np.asarray(x)
                for x in (returned if isinstance(returned, list | tuple) else [returned])
            ]
            if not (self.computes and inputs and is_half(inputs[0])):
                return results
            return [cast(x, inputs[0].dtype) if x.dtype == np.float32 else x for x in results]

        return run


def is_half(x: Any) -> bool:
    return hasattr(x, "dtype") and x.dtype.name in ("float16", "bfloat16")


DEFINITIONS: dict[str, Definition] = {}


def computes(function: F, name: str | None = None) -> F:
    """Define an op that does arithmetic."""
    DEFINITIONS[name or function.__name__] = Definition(function, computes=True)
    return function


def moves(function: F, name: str | None = None) -> F:
    """Define an op that only moves elements about, or sees to dtypes itself."""
    DEFINITIONS[name or function.__name__] = Definition(function, computes=False)
    return function
