"""Reads a model, its external data and its tensors."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from anabranch.errors import CompileError

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto


def read_model(source: ModelSource) -> tuple[onnx.ModelProto, str]:
    """The model with all of its data inside it, and a name for it."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    label = path.name if path else "the model"
    if isinstance(source, onnx.ModelProto):
        model = source
    elif isinstance(source, bytes | bytearray | memoryview):
        model = _parse(bytes(source), label)
    elif path:
        model = _parse(path.read_bytes(), label)
    else:
        raise TypeError(f"expected a path, bytes or a ModelProto, not {type(source).__name__}")
    if not (model.graph.output and model.opset_import):
        raise damaged(label, "it has no outputs or names no opset")
    for tensor in _tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor.raw_data = _external_data(tensor, path)
            tensor.data_location = onnx.TensorProto.DEFAULT
    return model, path.name if path else str(model.graph.name) or "model"


def damaged(label: str, reason: object) -> CompileError:
    return CompileError(
        f"{label} is not a valid ONNX model: {reason}.\n  Download or export it again."
    )


def _parse(data: bytes, label: str) -> onnx.ModelProto:
    try:
        return onnx.load_model_from_string(data)
    except Exception as error:  # Each of protobuf's back ends has errors of its own.
        raise damaged(label, error) from None


def _tensors(message: Any) -> Iterator[onnx.TensorProto]:
    if isinstance(message, onnx.TensorProto):
        yield message
    elif not isinstance(message, onnx.ValueInfoProto):
        for field, content in message.ListFields():
            if field.message_type is not None:
                for inner in [content] if hasattr(content, "ListFields") else content:
                    yield from _tensors(inner)


def _external_data(tensor: onnx.TensorProto, model: Path | None) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    subject = f"tensor {tensor.name!r} keeps its data in {location!r}"
    if model is None:
        raise CompileError(
            f"{subject}, and a model in memory has no folder to find that in.\n"
            "  Pass the model's path instead."
        )
    try:
        file = (model.parent / location).resolve()
        # A download cache links both files into one store, so the model's real folder counts too.
        folders = (model.parent.resolve(), model.resolve().parent)
        if os.path.isabs(location) or not any(map(file.is_relative_to, folders)):
            raise CompileError(
                f"{subject}, which is outside the model's folder.\n"
                "  Save the model with its data beside it."
            )
        if not file.is_file():
            raise ValueError("there is no such file")
        offset, size = int(entries.get("offset", 0)), file.stat().st_size
        length = int(entries.get("length", size - offset))
        if not 0 <= offset <= offset + length <= size:
            raise ValueError(f"it has {size} bytes, not {length} from offset {offset}")
        with file.open("rb") as stream:
            stream.seek(offset)
            return bytes(stream.read(length))
    except (OSError, ValueError, RuntimeError) as error:
        raise damaged(model.name, f"{subject}, but {error}") from None


def to_array(tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Any:
    if isinstance(tensor, onnx.TensorProto):
        return numpy_helper.to_array(tensor)
    values, indices = to_array(tensor.values), to_array(tensor.indices)
    dense = np.zeros(tuple(tensor.dims), values.dtype)
    if indices.ndim == 1:
        dense.reshape(-1)[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return dense
