"""A file to a program. Nothing in the file is trusted, whatever its checksum says."""

import inspect
from dataclasses import replace
from typing import Any

import msgspec

from anabranch.errors import ProgramError, UnboundKernelsError
from anabranch.gil import breathe
from anabranch.ops import OPS
from anabranch.program.code import Code, Function
from anabranch.program.naming import Input, Kernels, op_of
from anabranch.program.readonly import read_only_among
from anabranch.program.saved.constants import Bound, read_constants
from anabranch.program.saved.container import Bytes, read_file
from anabranch.program.saved.description import DEEPEST_SOURCE, Contents, Description
from anabranch.program.saved.policy import objection, portable_name
from anabranch.source import Source

_LAST_LINE = 1 << 30
_MOST_NAMES_SHOWN = 20


def read_program(path: str, kernels: Kernels) -> Contents:
    """The caller still has to verify the code."""
    encoded, data = read_file(path)
    try:
        description = msgspec.json.decode(encoded, type=Description)
        _check_bindings(path, description, kernels)
        return _contents(description, data, kernels)
    except (msgspec.DecodeError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise ProgramError(
            f"{path!r} is not a valid program: {str(error)[:300]}.\n  Save the program again."
        ) from None


def binding_advice(path: str, names: list[str]) -> str:
    pairs = [f"{name!r:.80}: ..." for name in names[:_MOST_NAMES_SHOWN]]
    return f"Bind by name at load: anabranch.load({path!r}, kernels={{{', '.join(pairs)}}})."


def _check_bindings(path: str, description: Description, kernels: Kernels) -> None:
    callables = [record.name for record in description.constants if isinstance(record, Bound)]
    missing = [
        name for name in (*description.kernels, *callables) if not callable(kernels.get(name))
    ]
    if missing:
        error = UnboundKernelsError(
            f"{path!r} calls functions that a file cannot hold, with {len(missing)} not given.\n"
            f"  {binding_advice(path, missing)}"
        )
        error.names = [f"{name!r:.80}" for name in missing[:_MOST_NAMES_SHOWN]]
        raise error


def _contents(description: Description, data: Bytes, kernels: Kernels) -> Contents:
    values = read_constants(description.constants, data, kernels)

    def constant(number: int) -> Any:
        if number >= len(values):
            raise ValueError(f"there is no constant {number}")
        return values[number]

    if taken := OPS.keys() & description.kernels:
        raise ValueError(f"its kernel {min(taken)!r} has the name of a built-in op")
    functions = [
        Function(f.name, f.parameters, f.streams, {s: constant(n) for s, n in f.constants.items()})
        for f in description.functions
    ]
    functions[:1] = [replace(first, read_only=read_only_among(values)) for first in functions[:1]]
    ops = {name: op_of(name, kernels[name]) for name in description.kernels}
    code = Code(functions, ops, description.generator)
    bound = {id(v) for v, r in zip(values, description.constants, strict=True) if type(r) is Bound}
    _check_tasks(code, bound)
    signature = inspect.Signature(
        [
            Input(each.name, getattr(Input, each.kind))
            if each.default is None
            else Input(each.name, getattr(Input, each.kind), default=constant(each.default))
            for each in description.signature
        ]
    )
    if not code.functions or len(signature.parameters) != len(code.functions[0].parameters):
        raise ValueError("its signature does not match its first function")
    return Contents(code, signature, description.inputs, description.outputs)


def _check_tasks(code: Code, bound: set[int]) -> None:
    sources: set[Source] = set()
    for function in code.functions:
        if "\0" in function.name:
            raise ValueError("a function has an invalid name")
        for number, stream in enumerate(function.streams):
            for position, task in enumerate(stream.tasks):
                breathe()
                if problem := objection(task, function, code.kernels, lambda f: id(f) in bound):
                    raise ValueError(f"stream {number}, task {position} {problem}")
                _check_source(task.source, sources)


def _check_source(source: Source | None, checked: set[Source]) -> None:
    chain = []
    while source:
        chain.append(source)
        source = source.caller
    # Before any is hashed, which takes a frame of the C stack for each link.
    if len(chain) > DEEPEST_SOURCE:
        raise ValueError(f"a source line lies within more than {DEEPEST_SOURCE} calls")
    for each in chain:
        if each in checked:
            return
        named = each.file == portable_name(each.file) and "\0" not in each.file + each.function
        if not (named and 0 <= each.line < _LAST_LINE):
            raise ValueError("a task has an invalid source line")
        checked.add(each)
