"""The compiler's forks, as they can be told from the tasks. Each has a sequential form too."""

import dataclasses
from itertools import pairwise

from anabranch.ops.forks import RETRY
from anabranch.program.code import Code, Function
from anabranch.program.naming import unused_name
from anabranch.program.tasks import AnyTask, Identity, Kernel, LabelSet, StreamActive


def retry_labels(function: Function) -> set[str]:
    """The handlers that only take a failed fork to its sequential form."""
    return {
        label.label
        for stream in function.streams[:1]
        for label, first in pairwise(stream.tasks)
        if isinstance(label, LabelSet) and isinstance(first, Kernel) and first.op == RETRY.name
    }


def _forks_beyond(function: Function, most: int) -> bool:
    if len(function.streams) <= most or not retry_labels(function):
        return False
    awake = 1
    for task in function.streams[0].tasks:
        # Each fork is joined before the next label.
        awake = 1 if isinstance(task, LabelSet) else awake + isinstance(task, StreamActive)
        if awake > most:
            return True
    return False


def check_cap(code: Code, most: int) -> None:
    for each in code.functions:
        if len(each.streams) > most and not retry_labels(each):
            raise ValueError(
                f"streams={most} is too few: {each.name!r} was written with {len(each.streams)}.\n"
                "  Leave the option out. To limit its threads, use a Runtime with fewer workers."
            )


def cap_streams(code: Code, most: int) -> Code:
    """Have each function whose forks are too wide take their sequential forms."""
    functions = [_in_order(each) if _forks_beyond(each, most) else each for each in code.functions]
    return (
        code if functions == [*code.functions] else dataclasses.replace(code, functions=functions)
    )


def _in_order(function: Function) -> Function:
    written = {slot for stream in function.streams for task in stream.tasks for slot in task.writes}
    never = unused_name("#never", function.constants, function.parameters, written)

    def change(task: AnyTask) -> AnyTask:
        if isinstance(task, Kernel) and task.op == "worth_forking":
            return Identity((never,), task.outputs, source=task.source, on_error=task.on_error)
        return task

    constants = {**function.constants, never: False}
    return dataclasses.replace(function.rewritten(change), constants=constants)
