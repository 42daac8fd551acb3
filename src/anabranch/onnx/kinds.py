"""ONNX's types: tensors, sequences of them, and optionals of either."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper

from anabranch.graph.nodes import Value
from anabranch.onnx.tensor import Tensor, shape_of
from anabranch.onnx.tracing import Symbol, Unsupported


@dataclass(frozen=True)
class Kind:
    """In a run a sequence is a list, and an optional is its content or None."""

    dtype: np.dtype[Any]
    #: Of the tensor, or of every tensor in the sequence. None where it varies or is unknown.
    shape: tuple[Any, ...] | None
    sequence: bool = False
    optional: bool = False
    #: Holds no tensor, so that its shape is no constraint.
    empty: bool = False
    #: A list that nothing will read again once it has been added to, so that it can grow in place.
    growing: bool = False

    def join(self, other: "Kind") -> "Kind":
        """What is known of a value that has one kind or the other."""
        if (self.dtype, self.sequence) != (other.dtype, other.sequence):
            raise TypeError(f"one value is both {self} and {other}")
        shape = None
        if self.empty or other.empty:
            shape = other.shape if self.empty else self.shape
        elif (a := self.shape) is not None and (b := other.shape) is not None and len(a) == len(b):
            shape = tuple(m if m == n else None for m, n in zip(a, b, strict=True))
        optional, empty = self.optional or other.optional, self.empty and other.empty
        return Kind(
            self.dtype, shape, self.sequence, optional, empty, self.growing or other.growing
        )

    def rank_only(self) -> "Kind":
        return replace(self, shape=self.shape and (None,) * len(self.shape))

    def symbol(self, value: Value) -> Any:
        if self.sequence or self.optional:
            return Container(value, self)
        return Tensor(value, self.dtype, self.shape)

    def to_proto(self) -> onnx.TypeProto:
        shape = self.shape and [n if isinstance(n, int) else None for n in self.shape]
        proto = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(self.dtype), shape)
        proto = helper.make_sequence_type_proto(proto) if self.sequence else proto
        return helper.make_optional_type_proto(proto) if self.optional else proto

    def __str__(self) -> str:
        text = f"sequence of {self.dtype}" if self.sequence else str(self.dtype)
        return f"optional {text}" if self.optional else text


class Container(Symbol):
    """A sequence or an optional."""

    def __init__(self, value: Value, kind: Kind) -> None:
        super().__init__(value)
        self.kind = kind


def kind_of(x: Any) -> Kind:
    return x.kind if isinstance(x, Container) else Kind(x.dtype, shape_of(x))


def dtype_of(element_type: int) -> np.dtype[Any]:
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(element_type))
    except KeyError:
        raise Unsupported(f"element type {element_type} is not one that onnx knows") from None


def declared_kind(proto: onnx.TypeProto, *, names: bool = False) -> Kind:
    """With `names`, a symbolic dimension is its name instead of None."""
    match proto.WhichOneof("value"):
        case "optional_type":
            inner = declared_kind(proto.optional_type.elem_type, names=names)
            return replace(inner, optional=True)
        case "sequence_type" if proto.sequence_type.elem_type.HasField("tensor_type"):
            inner = declared_kind(proto.sequence_type.elem_type, names=names)
            return replace(inner, sequence=True)
        case "tensor_type":
            tensor = proto.tensor_type
            shape = tuple(
                dim.dim_value
                if dim.HasField("dim_value") and dim.dim_value >= 0
                else (names and dim.dim_param) or None
                for dim in tensor.shape.dim
            )
            return Kind(dtype_of(tensor.elem_type), shape if tensor.HasField("shape") else None)
    raise Unsupported("its type is not a tensor, a sequence of tensors or an optional")
