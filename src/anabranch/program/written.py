"""A hand-written program as `Code`. It catches slips of form; the verifier judges the meaning."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

import msgspec
from msgspec.structs import asdict

from anabranch.errors import ProgramError
from anabranch.ops import OPS, Op, op_for
from anabranch.program import tasks
from anabranch.program.code import Code, Function
from anabranch.program.naming import Kernels, op_of, unused_name

StreamLike = tasks.Stream | Sequence[tasks.Task]
_LISTS_OF_NAMES = frozenset(
    {"inputs", "outputs", "keywords", "labels", "sources", "targets", "moves", "slots", "arrays"}
)


def assemble(
    name: str,
    streams: Sequence[StreamLike],
    inputs: Sequence[str],
    constants: Mapping[str, Any],
    kernels: Kernels,
    functions: Mapping[str, Code],
) -> Code:
    _check_names("inputs", inputs)
    _check_names("constants", [*constants])
    assembler = _Assembler(kernels)
    built = [assembler.stream(number, stream) for number, stream in enumerate(_listed(streams))]
    everything = [Function(name, tuple(inputs), built, dict(constants))]
    for title, code in functions.items():
        everything += assembler.adopt(title, code)
    emits = (
        isinstance(task, tasks.Emit)
        for function in everything
        for stream in function.streams
        for task in stream.tasks
    )
    return Code(everything, assembler.kernels, any(emits))


def _listed(items: Any) -> Sequence[Any]:
    if isinstance(items, str) or not isinstance(items, Iterable):
        raise ProgramError(
            f"a program is a list of streams, each a list of tasks, but {items!r:.80} is no list.\n"
            "  For one stream, write Program([[task, task, ...]])."
        )
    return list(items)


def _check_names(what: str, names: Any) -> None:
    if isinstance(names, str):
        raise ProgramError(f"{what} is the string {names!r}, not a list.\n  Write [{names!r}].")
    for name in names if isinstance(names, Sequence) else [None]:
        if not (name and isinstance(name, str)):
            raise ProgramError(
                f"{what} must be a list of names, not {names!r:.80}.\n"
                "  Name each with a string that is not empty. A fixed value goes in constants=."
            )


class _Assembler:
    def __init__(self, kernels: Kernels) -> None:
        self.kernels: dict[str, Op] = {}
        self._names: dict[int, str] = {}
        #: Where a kernel was given the name of a table op, what it is called instead.
        self._renamed: dict[str, str] = {}
        for name, function in kernels.items():
            if not callable(function):
                raise ProgramError(f"kernel {name!r} is not callable.\n  Give a function.")
            self._renamed[name] = self._add(name, op_of(name, function))

    def _add(self, wanted: str, op: Op) -> str:
        if id(op.kernel) not in self._names:
            self._names[id(op.kernel)] = name = unused_name(wanted, OPS, self.kernels)
            self.kernels[name] = op
        return self._names[id(op.kernel)]

    def stream(self, number: int, stream: StreamLike) -> tasks.Stream:
        head = isinstance(stream, tasks.Stream) and stream.head
        given = _listed(stream.tasks if isinstance(stream, tasks.Stream) else stream)
        checked = [self._task(f"stream {number}, task {at}", task) for at, task in enumerate(given)]
        return tasks.Stream(checked, head)

    def _task(self, where: str, task: Any) -> tasks.AnyTask:
        if type(task) not in get_args(tasks.AnyTask):
            raise ProgramError(f"{where} is {task!r:.80}, not a task.\n  Use anabranch.tasks.")
        fields = asdict(task)
        where += f" ({type(task).__name__})"
        for field in fields.keys() & _LISTS_OF_NAMES:
            _check_names(f"{where}: {field}", fields[field])
        if "op" in fields:
            fields["op"] = self._op_name(fields["op"])
        try:
            checked: tasks.AnyTask = msgspec.convert(fields, type(task))
        except msgspec.ValidationError as error:
            raise ProgramError(
                f"{where} has a field of the wrong type: {error}.\n"
                "  Slots, labels and events go by name, and streams by number."
            ) from None
        return checked

    def _op_name(self, op: Any) -> Any:
        if isinstance(op, str):
            return self._renamed.get(op) or (
                f"np.{op}" if op not in OPS and f"np.{op}" in OPS else op
            )
        if not callable(op):
            return op
        if (found := op_for(op)) and OPS.get(found.name) is found:
            return found.name
        name = found.name if found else str(getattr(op, "__name__", "kernel"))
        return self._add(name, op_of(name, op))

    def adopt(self, title: str, code: Code) -> list[Function]:
        """Another program's functions, its first under `title`."""
        names = {function.name: f"{title}.{function.name}" for function in code.functions}
        names[code.functions[0].name] = title
        ops = {name: self._add(name, op) for name, op in code.kernels.items()}
        return [
            f.renamed(names, lambda op: ops.get(op) or self._op_name(op)) for f in code.functions
        ]
