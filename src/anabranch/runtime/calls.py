"""Follows Call and Return tasks quickly, for functions that have no handler and no head stream."""

import sys
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from anabranch.native.notes import Resumed
from anabranch.program.tasks import Call, Return
from anabranch.runtime.frames import Frame
from anabranch.runtime.loader import LoadedFunction
from anabranch.runtime.routines import Suspended, calls_under_way
from anabranch.runtime.tracebacks import failed_at, hide_our_frames

if TYPE_CHECKING:
    from anabranch.runtime.cursor import Cursor

#: Routines use Python's own stack, and should leave most of it to the kernels.
_DEEPEST_ROUTINE = 200
#: A callee, what picks its arguments, and the slot for its result; or only the slot to return.
Link = tuple["Links | None", Callable[[list[Any]], Sequence[Any]], int]


class Links(dict[int, Link | None]):
    """A function's Calls and Returns, by the inverted position that its steps give for them."""

    def __init__(self, function: LoadedFunction, table: "LinkTable") -> None:
        self.function = function
        self.steps = function.streams[0]
        self.blank = function.bound.blank
        self._table = table

    def __missing__(self, code: int) -> Link | None:
        tasks, slots = self.steps.stream.tasks, self.function.bound.slots
        task = tasks[~code] if ~code < len(tasks) else None
        link: Link | None = None
        if isinstance(task, Return) and task.value:
            link = None, tuple, slots[task.value]
        elif isinstance(task, Call):
            callee = self._table[task.function]
            bound = callee.function.bound
            copies_result = bound.record.read_only and callee is not self
            if not (bound.catches or callee.function.has_heads or copies_result):
                link = callee, _picker([slots[name] for name in task.inputs]), slots[task.output]
        self[code] = link
        return link

    def take_over(
        self, error: BaseException, slots: list[Any], position: int, waiting: list["Waiting"]
    ) -> tuple["Links", list[Any], int]:
        """Make frames of the routines that an error has left. Gives the innermost."""
        links, below = self, error.__traceback__ and error.__traceback__.tb_next
        for name, values, at in calls_under_way(below):
            (output,) = links.steps.stream.tasks[position].writes
            waiting.append((links, slots, position + 1, links.function.bound.slots[output]))
            links, position = self._table[name], at
            slots = [None] * len(links.function.bound.record.parameters) + links.blank
            for number, value in values.items():
                slots[number] = value
        # With those frames gone, the error is put down to that place.
        hide_our_frames(error)
        return links, slots, error.args[0] if type(error) is Suspended else position


#: A caller, its slots, where it goes on, and the slot for the result.
Waiting = tuple[Links, list[Any], int, int]


class LinkTable(dict[str, Links]):
    def __init__(self, functions: dict[str, LoadedFunction]) -> None:
        self._functions = functions

    def __missing__(self, name: str) -> Links:
        return self.setdefault(name, Links(self._functions[name], self))


def _picker(numbers: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(numbers) > 1:
        return itemgetter(*numbers)
    return itemgetter(slice(numbers[0], numbers[0] + 1) if numbers else slice(0))


def follow_calls(cursor: "Cursor", links: Links) -> None:
    """Go on from a Call until a tick, an error or another task. Only then are Frames made."""
    frame = cursor.frame
    slots, position = frame.slots, ~cursor.position
    waiting: list[Waiting] = []
    fuel = cursor.lasting_fuel()
    room = sys.getrecursionlimit() - frame.depth
    try:
        for _ in cursor.fuel:
            if position < 0:
                if (link := links[position]) is None:
                    break
                callee, pick, slot = link
                if callee is None:
                    if not waiting:
                        break
                    returned = slots
                    links, slots, position, target = waiting.pop()
                    slots[target] = returned[slot]
                    del returned
                elif len(waiting) >= room or type(slots[slot]) is Resumed:
                    break
                elif not callee.steps.prefers_routine:
                    waiting.append((links, slots, ~position + 1, slot))
                    links, slots, position = callee, [*pick(slots), *callee.blank], 0
                else:
                    depth = min(room - len(waiting) - 1, _DEEPEST_ROUTINE)
                    try:
                        slots[slot] = callee.steps.routine(cursor, fuel, depth, *pick(slots))
                        position = ~position + 1
                    except BaseException as error:
                        links, slots, position = links.take_over(error, slots, ~position, waiting)
                        if type(error) is Suspended:
                            continue
                        raise
            position = links.steps[position](slots, cursor)
    except BaseException as error:
        position = failed_at(error, position)
        raise
    finally:
        callees = [*waiting, (links, slots, 0, 0)][1:]
        for (_, _, resume, _), (links, slots, _, _) in zip(waiting, callees, strict=True):
            frame.resume, frame = resume - 1, Frame(links.function, (), frame)
            frame.slots = slots
        cursor.frame, cursor.position = frame, ~position if position < 0 else position
