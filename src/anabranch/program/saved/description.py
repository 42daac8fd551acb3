"""The part of a file that is not array data, as it is encoded in JSON."""

import inspect
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from anabranch.program.code import Code, Port
from anabranch.program.saved.constants import AnyRecord, Natural
from anabranch.program.tasks import Stream

#: How many inlined calls a task's source line may lie within.
DEEPEST_SOURCE = 200


class Contents(NamedTuple):
    code: Code
    signature: inspect.Signature
    inputs: Sequence[Port]
    outputs: Sequence[Port]


class Record(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    pass


class SavedParameter(Record):
    name: str
    kind: Literal[
        "POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD", "VAR_POSITIONAL", "KEYWORD_ONLY", "VAR_KEYWORD"
    ]
    default: Natural | None = None


class SavedFunction(Record):
    name: str
    parameters: list[str]
    streams: list[Stream]
    #: For each constant slot, its place in the table of constants.
    constants: dict[str, Natural]


class Description(Record):
    signature: list[SavedParameter]
    inputs: list[Port]
    outputs: list[Port]
    generator: bool
    #: The ops that are not in the table, and are given at load.
    kernels: list[str]
    constants: list[AnyRecord]
    functions: list[SavedFunction]
