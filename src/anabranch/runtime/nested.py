"""Runs a program as a plain call that a kernel makes, on the kernel's own thread."""

from typing import Any

from anabranch.program.tasks import Return
from anabranch.runtime.callers import ThreadCaller
from anabranch.runtime.cursor import Cursor, Stopped
from anabranch.runtime.frames import Frame
from anabranch.runtime.run import Owner, Run
from anabranch.runtime.tracebacks import failed_at
from anabranch.runtime.traced import new_run


def run_within(owner: Owner, arguments: tuple[Any, ...], outer: Cursor) -> Any:
    """Most such calls are short, so their steps begin on `outer`'s own cursor and fuel.

    The call gets a run of its own only if it fails, needs a tick, or has a task for the cursor.
    """
    program = owner._load(arguments)
    function = program.entry
    bound = function.bound
    plain = not (bound.catches or function.has_heads or bound.record.read_only)
    if type(outer) is not Cursor or outer.stopping or not plain:
        run = new_run(owner, arguments, outer.run.runtime, ThreadCaller())
        return run.finish_here(run.cursor_type(run, 0, outer.context), outer)
    steps, slots, position, error = function.streams[0], [*arguments, *bound.blank], 0, None
    try:
        for _ in outer.fuel:
            position = steps[position](slots, outer)
            if position < 0:
                position = ~position
                listed = steps.stream.tasks
                if position < len(listed) and type(task := listed[position]) is Return:
                    return slots[bound.slots[task.value]] if task.value else None
                break
    except Stopped:
        raise
    except BaseException as raised:
        position, error = failed_at(raised, position % steps.bypass), raised
    run = Run(owner, (), outer.run.runtime, ThreadCaller())
    cursor = Cursor(run, 0, outer.context)
    run.program, cursor.frame, cursor.position = program, Frame(function, ()), position
    cursor.frame.slots = slots
    if error is not None:
        cursor.fail(error)
        del error
    return run.finish_here(cursor, outer)
