"""Control flow, sequences and optionals."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.lib.array_utils import normalize_axis_index

from anabranch.onnx import arrays as xp
from anabranch.onnx.control import branch, loop
from anabranch.onnx.kinds import Container, Kind, declared_kind, dtype_of, kind_of
from anabranch.onnx.ops.table import Subgraph, moves, names_read
from anabranch.onnx.tensor import ALL, Array, Tensor, apply
from anabranch.onnx.tracing import Int, emit, less, tracer

Ints = Sequence[int]


@moves
def If(condition: Array, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Any]:
    return branch(condition, then_branch, else_branch)


def _hints(ports: Sequence[onnx.ValueInfoProto]) -> list[Kind | None]:
    typed = (port.type if port.type.tensor_type.elem_type else None for port in ports)
    return [None if proto is None else declared_kind(proto) for proto in typed]


@moves
def Loop(trips: Array = None, condition: Array = None, *carried: Any, body: Subgraph) -> list[Any]:
    # Exporters declare the trip number and the condition as scalars, or as vectors of one.
    number_key, flag_key = (
        (None,) * len(port.type.tensor_type.shape.dim) for port in body.proto.input[:2]
    )

    def trip(number: Int, values: list[Any]) -> tuple[Any, list[Any], list[Array]]:
        counter = xp.index(xp.from_items(number), number_key)
        again, *results = body(counter, xp.index(np.array(True), flag_key), *values)
        return again, results[: len(carried)], results[len(carried) :]

    limit = None if trips is None else xp.number(trips)
    hints = _hints(body.proto.output[1 + len(carried) :])
    first = list(carried)
    for at, (x, port) in enumerate(zip(carried, body.proto.input[2:], strict=False)):
        if (
            kind_of(x).sequence
            and not x.kind.optional
            and _grows_to(body.proto, port.name) == at + 1
        ):
            first[at] = Container(emit("list", x), replace(x.kind, growing=True))
    finals, stacks = loop(limit, True if condition is None else condition, first, trip, hints)
    for x in finals:
        if isinstance(x, Container):
            x.kind = replace(x.kind, growing=False)
    return [*finals, *stacks]


def _grows_to(graph: onnx.GraphProto, name: str) -> int | None:
    """The output that a sequence becomes by insertions alone, if no older state is read again."""
    older: set[str] = set()
    for node in graph.node:
        reads, op = names_read(node), None if node.domain else node.op_type
        if reads & older:
            return None
        if name not in reads or op in ("SequenceAt", "SequenceLength"):
            continue
        at = 0 if op in ("Identity", "SequenceInsert") else None
        if op == "If":
            places = {_grows_to(branch.g, name) for branch in node.attribute}
            at = places.pop() if len(places) == 1 else None
        if at is None:
            return None
        older.add(name)
        name = node.output[at]
    found = [port.name if port.name in {name, *older} else None for port in graph.output]
    return found.index(name) if [*filter(None, found)] == [name] else None


@moves
def Scan(
    *inputs: Array,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Ints = (),
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
    version: int,
) -> list[Array]:
    if version == 8:
        return _batched_scan(inputs[0], inputs[1:], body, num_scan_inputs, directions)
    states, scanned = inputs[:-num_scan_inputs], list(inputs[-num_scan_inputs:])
    for at, axis in enumerate(scan_input_axes):
        scanned[at] = xp.moveaxis(scanned[at], axis, 0) if axis else scanned[at]
    scanned = _reversed(scanned, scan_input_directions)
    steps = _length(scanned[0])
    # The reshape fails unless every scanned input is as long as the first.
    scanned = [
        x if xp.shape_of(x) is None else xp.reshape(x, (steps, *x.shape[1:])) for x in scanned
    ]

    def trip(number: Int, values: list[Array]) -> tuple[bool, list[Array], list[Array]]:
        results = body(*values, *(xp.index(x, number) for x in scanned))
        return True, results[: len(states)], results[len(states) :]

    finals, stacks = loop(steps, True, states, trip, _hints(body.proto.output[len(states) :]))
    stacks = _reversed(stacks, scan_output_directions)
    for at, axis in enumerate(scan_output_axes):
        stacks[at] = xp.moveaxis(stacks[at], 0, axis) if axis else stacks[at]
    return [*finals, *stacks]


def _length(x: Any) -> Any:
    shape = None if isinstance(x, Container) else xp.shape_of(x)
    return Int(emit("len", x), natural=True) if shape is None else shape[0]


def _reversed(tensors: Sequence[Array], directions: Ints) -> list[Array]:
    pairs = zip(tensors, directions or [0] * len(tensors), strict=True)
    return [xp.flip(x, 0, backwards) for x, backwards in pairs]


def _batched_scan(
    lengths: Array, inputs: Sequence[Array], body: Subgraph, scanned: int, directions: Ints
) -> list[Array]:
    """The first Scan had a batch axis, and a length for each of its sequences."""
    states, longest = len(inputs) - scanned, inputs[-1].shape[1]

    def one(number: Int, _: list[Array]) -> tuple[bool, list[Array], list[Array]]:
        length = longest if lengths is None else xp.number(xp.index(lengths, number))
        used = ALL if lengths is None else slice(length)
        parts = [
            xp.index(x, number if at < states else (number, used)) for at, x in enumerate(inputs)
        ]
        results = Scan(
            *parts, body=body, num_scan_inputs=scanned, scan_input_directions=directions, version=9
        )
        filled = (xp.pad(x, {0: (0, longest - length)}) for x in results[states:])
        return True, [], [*results[:states], *filled]

    return loop(inputs[0].shape[0], True, [], one)[1]


def _sequence(value: Any, *contents: Any) -> Container:
    """A sequence of these tensors, and of those in these sequences."""
    kinds = (replace(kind_of(x), sequence=True, optional=False) for x in contents)
    return Container(value, functools.reduce(Kind.join, kinds))


def _checked(sequence: Container, position: Array, spare: int = 0) -> Any:
    """A position that counts from the start. Unlike a slice, it fails if it is out of range."""
    at, length = xp.number(position), _length(sequence)
    # Item `i` of this range is `i` for a position from the start, and `length + i` from the end.
    places = emit("range", length + spare * (1 - less(at, 0)))
    return Int(emit("getitem", places, at), natural=True)


@moves
def SequenceEmpty(*, dtype: int = 1) -> Container:
    return Container(emit("make_list"), Kind(dtype_of(dtype), None, sequence=True, empty=True))


@moves
def SequenceConstruct(*tensors: Array) -> Container:
    return _sequence(emit("make_list", *tensors), *tensors)


@moves
def SequenceInsert(sequence: Container, x: Array, position: Array = None) -> Container:
    if position is None and sequence.kind.growing:
        tracer().unpack(0, ".append", sequence, x)
        return _sequence(sequence.value, sequence, x)
    if position is None:
        return _sequence(emit("add", sequence, emit("make_list", x)), sequence, x)
    at = _checked(sequence, position, spare=1)
    head = emit("add", emit("getitem", sequence, slice(at)), emit("make_list", x))
    return _sequence(emit("add", head, emit("getitem", sequence, slice(at, None))), sequence, x)


@moves
def SequenceErase(sequence: Container, position: Array = None) -> Container:
    at = _checked(sequence, np.array(-1) if position is None else position)
    parts = (emit("getitem", sequence, part) for part in (slice(at), slice(at + 1, None)))
    return _sequence(emit("add", *parts), sequence)


@moves
def SequenceAt(sequence: Container, position: Array) -> Array:
    item = emit("getitem", sequence, xp.number(position))
    return Tensor(item, sequence.kind.dtype, sequence.kind.shape)


@moves
def SequenceLength(sequence: Container) -> Array:
    return xp.from_items(_length(sequence))


@moves
def ConcatFromSequence(sequence: Container, *, axis: int, new_axis: int = 0) -> Array:
    shape: Any = sequence.kind.shape
    if shape is not None:
        at = axis % (len(shape) + new_axis)
        shape = (*shape[:at], None, *shape[at + 1 - new_axis :])
    op = "np.stack" if new_axis else "np.concatenate"
    return apply(op, sequence.kind.dtype, shape, sequence, axis=axis)


@moves
def SplitToSequence(x: Array, split: Array = None, *, axis: int = 0, keepdims: int = 1) -> Any:
    shape: Any = xp.shape_of(x)
    dropped = split is None and not keepdims
    if shape is not None:
        axis = normalize_axis_index(axis, x.ndim)
        shape = (*shape[:axis], *([] if dropped else [None]), *shape[axis + 1 :])
    if dropped:
        parts = emit("list", emit("np.moveaxis", x, axis, 0))
    elif split is None or xp.shape_of(split) == ():
        size = 1 if split is None else xp.number(split)
        extent = Int(emit("getitem", emit("@shape", x), axis), natural=True)
        parts = emit("np.split", x, xp.arange(size, extent, size), axis=axis)
    else:
        ends = emit("np.cumsum", xp.ranked(split, 1))
        parts = emit("np.split", x, emit("getitem", ends, slice(-1)), axis=axis)
    return Container(parts, Kind(x.dtype, shape, sequence=True))


@moves
def Optional(x: Any = None, *, type: Any = None) -> Container:
    kind = replace(declared_kind(type), empty=True) if x is None else kind_of(x)
    return Container(tracer().value(x), replace(kind, optional=True))


@moves
def OptionalHasElement(x: Any = None) -> Array:
    if x is None or not kind_of(x).optional:
        return np.array(x is not None)
    return Tensor(emit("np.bool", emit("is_not", x, None)), bool, ())


@moves
def OptionalGetElement(x: Any) -> Any:
    kind = kind_of(x)
    if not kind.optional:
        return x
    present = emit("expect_each", x, "optional", kind.dtype.name, None, kind.sequence, False)
    return replace(kind, optional=False).symbol(present)
