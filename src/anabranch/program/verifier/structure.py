"""The first tier, which every program has to pass: each name and number refers to something."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from anabranch.errors import ProgramError
from anabranch.gil import breathe
from anabranch.ops import OPS
from anabranch.program import tasks
from anabranch.program.code import Code, Function
from anabranch.program.verifier.subject import Place, Subject, clears, jump_targets

MOST_TASKS = 1_000_000

#: What is wrong with a task, and what to do about it.
Fault = tuple[str, str]

_MAIN_ONLY = (tasks.Host, tasks.Emit, tasks.Call, tasks.Return)


def check_structure(code: Code) -> None:
    if not code.functions or not all(function.streams for function in code.functions):
        raise ProgramError("a function has no streams.\n  Give it at least one list of tasks.")
    size = sum(len(stream.tasks) for function in code.functions for stream in function.streams)
    if size > MOST_TASKS:
        raise ProgramError(
            f"the program has {size:,} tasks, and the limit is {MOST_TASKS:,}.\n"
            "  Use a loop in place of repeated tasks."
        )
    for name in _repeated(function.name for function in code.functions):
        raise ProgramError(f"two functions are named {name!r}.\n  Rename one of them.")
    functions = {function.name: function for function in code.functions}
    for function in code.functions:
        _Checker(Subject(code, function), functions).check()


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


class _Checker:
    def __init__(self, subject: Subject, functions: dict[str, Function]) -> None:
        self.subject = subject
        self.function = subject.function
        self.functions = functions
        self.labels: dict[str, Place] = {}
        self.waiters: dict[str, Place] = {}
        self.given = {*self.function.parameters, *self.function.constants}

    def check(self) -> None:
        subject = self.subject
        for name in _repeated((*self.function.parameters, *self.function.constants)):
            raise subject.error(
                f"slot {name!r} is named twice among the inputs and constants", "Rename one of them"
            )
        for place, task in self._tasks():
            self.given.update(task.writes)
            if isinstance(task, tasks.LabelSet):
                self.labels.setdefault(task.label, place)
        for place, task in self._tasks():
            for check in (self._slots, self._jumps, self._streams, self._operands):
                for wrong, fix in check(place, task):
                    raise subject.error(f"{subject.name(place)} {wrong}", fix)

    def _tasks(self) -> Iterator[tuple[Place, tasks.Task]]:
        for number, stream in enumerate(self.function.streams):
            for position, task in enumerate(stream.tasks):
                breathe()
                yield (number, position), task

    def _slots(self, place: Place, task: tasks.Task) -> Iterator[Fault]:
        for slot in task.reads:
            if slot not in self.given:
                yield (
                    f"reads slot {slot!r}, which nothing sets",
                    "Make it an input or a constant, or the output of an earlier task",
                )
        for slot in (*task.writes, *clears(task)):
            if slot in self.function.constants:
                yield (
                    f"writes or clears the constant {slot!r}",
                    "Borrow the constant into another slot with Identity, and change that one",
                )
            elif slot not in self.given:
                yield f"clears slot {slot!r}, which nothing sets", "Check the slot's name"

    def _jumps(self, place: Place, task: tasks.Task) -> Iterator[Fault]:
        if isinstance(task, tasks.LabelSet) and self.labels[task.label] != place:
            first = self.subject.name(self.labels[task.label])
            yield f"sets label {task.label!r}, as does {first}", "Rename one of them"
        handlers = () if task.on_error is None else (task.on_error,)
        for label in (*jump_targets(task), *handlers):
            if label not in self.labels:
                yield f"jumps to label {label!r}, which is never set", "Add a LabelSet for it"
            elif self.labels[label][0] != place[0]:
                yield (
                    f"jumps to label {label!r} of stream {self.labels[label][0]}",
                    "Jump within a stream, and reach another with StreamActive or an event",
                )
        for label in handlers:
            if not (label and getattr(self.subject.task(self.labels[label]), "catches", None)):
                yield (
                    f"sends its errors to label {label!r}, which catches none",
                    "Name a slot for the exception: LabelSet(label, catches=slot)",
                )

    def _streams(self, place: Place, task: tasks.Task) -> Iterator[Fault]:
        if place[0] and isinstance(task, _MAIN_ONLY):
            yield "is not on stream 0", "Move it there, and pass values in slots behind an event"
        elif isinstance(task, tasks.StreamActive | tasks.StreamSwitch):
            count = len(self.function.streams)
            if not 0 < task.stream < count:
                choices = f"1 to {count - 1}" if count > 2 else "1" if count == 2 else "none"
                yield f"activates stream {task.stream}", f"Name a side stream (here: {choices})"
        elif isinstance(task, tasks.EventWait | tasks.EventRecord) and not task.event:
            yield "has an event with an empty name", "Name it"
        elif isinstance(task, tasks.EventWait):
            first = self.waiters.setdefault(task.event, place)
            if first[0] != place[0]:
                yield (
                    f"waits for event {task.event!r}, as does {self.subject.name(first)}",
                    "Record one event for each stream that waits",
                )

    def _operands(self, place: Place, task: tasks.Task) -> Iterator[Fault]:
        match task:
            case tasks.Operation():
                if task.op not in OPS and task.op not in self.subject.code.kernels:
                    hint = f"Write 'np.{task.op}'" if f"np.{task.op}" in OPS else None
                    yield "names no op", hint or "Check the name, or pass a function in kernels="
                if task.keywords and (
                    len(task.keywords) > len(task.inputs) or _repeated(task.keywords)
                ):
                    yield (
                        f"has the keywords {list(task.keywords)} for {len(task.inputs)} inputs",
                        "Give each of the last inputs one keyword of its own",
                    )
            case tasks.Identity():
                yield from _identity_faults(task)
            case tasks.Call() if task.function not in self.functions:
                yield f"calls {task.function!r}, which is no function", "Pass it in functions="
            case tasks.Call():
                wanted = self.functions[task.function].parameters
                if len(task.inputs) != len(wanted):
                    yield (
                        f"passes {len(task.inputs)} inputs to {task.function!r}",
                        f"Pass one for each of {list(wanted)}",
                    )


def _identity_faults(task: tasks.Identity) -> Iterator[Fault]:
    if len(task.sources) != len(task.targets) or len(set(task.targets)) != len(task.targets):
        yield (
            f"assigns {list(task.sources)} to {list(task.targets)}",
            "Give each source one target of its own",
        )
    for slot in sorted(set(task.moves).difference(task.sources)):
        yield f"moves slot {slot!r}, which is not among its sources", "Clear it with Free"
    for slot in sorted(task.casts.keys() - task.targets):
        yield f"casts slot {slot!r}, which is not among its targets", "Key the casts by target"
    for dtype in task.casts.values():
        try:
            np.dtype(dtype)
        except (TypeError, ValueError, SyntaxError):
            yield f"casts to {dtype!r}, which is no dtype", "Use a name such as 'float32'"
