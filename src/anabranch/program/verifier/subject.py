"""The function under examination, and the words in which findings about it are put."""

from collections.abc import Sequence
from functools import cached_property

from anabranch.errors import ProgramError
from anabranch.gil import breathe
from anabranch.program import tasks
from anabranch.program.code import Code, Function

#: A stream's number and a position in it.
Place = tuple[int, int]

_WORK_PER_TASK = 100
_WORK_ALLOWED_ANYWAY = 1_000_000


class Unproved(Exception):
    """The program is not of the kind that can be proved. It may still be right."""


def clears(task: tasks.Task) -> Sequence[str]:
    match task:
        case tasks.Free():
            return (*task.slots, *task.arrays)
        case tasks.Identity():
            return [slot for slot in task.moves if slot not in task.targets]
    return ()


def jump_targets(task: tasks.Task) -> Sequence[str]:
    match task:
        case tasks.LabelGoto():
            return (task.label,)
        case tasks.LabelSwitch():
            return task.labels if task.default is None else (*task.labels, task.default)
    return ()


def always_raises(task: tasks.Task) -> bool:
    return isinstance(task, tasks.Operation) and task.op in ("raise", "reraise")


class Subject:
    def __init__(self, code: Code, function: Function) -> None:
        self.code = code
        self.function = function
        self.main = function.streams[0].tasks
        size = sum(len(stream.tasks) for stream in function.streams)
        self._work_left = _WORK_ALLOWED_ANYWAY // len(code.functions) + _WORK_PER_TASK * size

    def task(self, place: Place) -> tasks.Task:
        return self.function.streams[place[0]].tasks[place[1]]

    @cached_property
    def labels(self) -> dict[str, int]:
        """Where stream 0 sets each of its labels."""
        return {t.label: at for at, t in enumerate(self.main) if isinstance(t, tasks.LabelSet)}

    def spend(self, work: int = 1) -> None:
        """Keeps the proof linear, however the program is tangled."""
        breathe()
        self._work_left -= work
        if self._work_left < 0:
            raise Unproved(self._within("the streams and jumps are too tangled to follow"))

    def name(self, place: Place) -> str:
        task = self.task(place)
        what = task.op if isinstance(task, tasks.Operation) else type(task).__name__
        text = f"{what}{f', {task.source}' if task.source else ''}"
        return f"stream {place[0]}, task {place[1]} ({text if text.isprintable() else repr(text)})"

    def error(self, wrong: str, fix: str, kind: type[ProgramError] = ProgramError) -> ProgramError:
        return kind(f"{self._within(wrong)}.\n  {fix}.")

    def unproved(self, place: Place, why: str) -> Unproved:
        return Unproved(self._within(f"{self.name(place)} {why}"))

    def _within(self, text: str) -> str:
        several = len(self.code.functions) > 1
        return f"in function {self.function.name!r}, {text}" if several else text
