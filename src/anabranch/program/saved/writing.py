"""A program to a file, or a refusal that names the line that stands in the way."""

import functools
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from anabranch.errors import ProgramError
from anabranch.gil import breathe
from anabranch.ops import Effect
from anabranch.program import tasks
from anabranch.program.code import Code, Function
from anabranch.program.naming import unused_name
from anabranch.program.saved.constants import ConstantWriter, Unsavable, check_sizes
from anabranch.program.saved.container import write_file
from anabranch.program.saved.description import (
    DEEPEST_SOURCE,
    Contents,
    Description,
    SavedFunction,
    SavedParameter,
)
from anabranch.program.saved.freezing import freeze
from anabranch.program.saved.policy import known_name, objection, portable_name
from anabranch.source import Source

_WRAP_IT = "Move that work into a function marked with anabranch.kernel, and bind it at load"
_PASS_IT = "Pass it as an argument"
#: What the user wrote, for the ops that a refusal most often meets.
_PLAIN_WORDS = {
    "global": "reads a global that is not defined",
    "getattr": "reads an attribute, or calls a method, that only the run can find",
    "setattr": "sets an attribute or a variable of an enclosing function",
    "context_methods": "enters a context manager other than np.errstate",
    "make_function": "makes a function or a generator",
    "make_cell": "shares a variable with a nested function",
    "import_module": "imports a module",
}


def write_program(path: str, contents: Contents, fixed: Sequence[Any] = ()) -> list[str]:
    """Give the names to bind at load. `fixed` are the values of the code's first parameters."""
    writer = _Writer(contents.code)
    description = writer.describe(contents, fixed)
    try:
        check_sizes(description.constants)
        encoded = msgspec.json.encode(description)
    except (ValueError, TypeError) as error:
        raise _refusal("the program", f"cannot be encoded: {error}", _PASS_IT) from None
    write_file(path, encoded, writer.constants.data)
    return [*description.kernels, *writer.callables]


def _refusal(subject: str, problem: str, fix: str) -> ProgramError:
    return ProgramError(f"cannot save: {subject} {problem}.\n  {fix}.")


class _Writer:
    def __init__(self, code: Code) -> None:
        self.code = code
        self.constants = ConstantWriter(self._name_callable)
        self.callables: dict[str, None] = {}
        self._read_as: dict[int, str] = {}
        self._source = functools.cache(self._portable)

    def describe(self, contents: Contents, fixed: Sequence[Any]) -> Description:
        entry, *others = self.code.functions
        frozen = [freeze(entry, fixed, self._read_as)]
        frozen += [freeze(function, (), self._read_as) for function in others]
        if fixed and any(
            isinstance(task, tasks.Call) and task.function == entry.name
            for function in frozen
            for stream in function.streams
            for task in stream.tasks
        ):
            raise _refusal(f"the method {entry.name}", "calls itself", "Make it a function")
        functions = [self._function(function) for function in frozen]
        signature = [
            SavedParameter(
                name,
                each.kind.name,  # type: ignore[arg-type]
                None if each.default is each.empty else self._add(each.default, f"input {name!r}"),
            )
            for name, each in contents.signature.parameters.items()
        ]
        return Description(
            signature,
            [*contents.inputs],
            [*contents.outputs],
            self.code.generator,
            [*self.code.kernels],
            self.constants.records,
            functions,
        )

    def _function(self, function: Function) -> SavedFunction:
        numbers: dict[str, int] = {}
        for number, stream in enumerate(function.streams):
            for position, task in enumerate(stream.tasks):
                breathe()
                where = str(task.source or f"stream {number}, task {position}")
                self._check(task, function, where)
                for slot in task.reads:
                    if slot in function.constants and slot not in numbers:
                        numbers[slot] = self._add(function.constants[slot], where)
        streams = [
            replace(stream, tasks=[replace(t, source=self._source(t.source)) for t in stream.tasks])
            for stream in function.streams
        ]
        return SavedFunction(function.name, [*function.parameters], streams, numbers)

    def _check(self, task: tasks.Task, function: Function, where: str) -> None:
        if not isinstance(task, tasks.Operation):
            return
        if problem := objection(task, function, self.code.kernels, _is_the_users):
            raise _refusal(where, _PLAIN_WORDS.get(task.op, problem), _WRAP_IT)
        written = [task.named["out"]] if "out" in task.keywords else []
        if task.op not in self.code.kernels and self.code.op(task.op).effect is Effect.WRITES:
            written += task.inputs[:1]
        for slot in written:
            if isinstance(function.constants.get(slot), np.ndarray | list | dict | set):
                problem = "changes a global, and the constants of a saved program are read-only"
                raise _refusal(where, problem, f"{_PASS_IT}, or change a copy")

    def _add(self, value: Any, where: str) -> int:
        try:
            return self.constants.add(value)
        except Unsavable as what:
            raise _refusal(where, f"uses {what}, which a file cannot hold", _PASS_IT) from None

    def _name_callable(self, function: Any) -> str:
        own = getattr(function, "__name__", type(function).__name__)
        wanted = self._read_as.get(id(function), str(own))
        name = unused_name(wanted, self.callables, self.code.kernels)
        self.callables[name] = None
        return name

    def _portable(self, source: Source | None) -> Source | None:
        chain: list[Source] = []
        while source and len(chain) < DEEPEST_SOURCE:
            chain.append(source)
            source = source.caller
        result = None
        for each in reversed(chain):
            result = replace(each, file=portable_name(each.file), caller=result)
        return result


def _is_the_users(value: Any) -> bool:
    return callable(value) and known_name(value) is None
