"""Cuts stream 0 into straight runs, each with the side streams that it forks and joins."""

from dataclasses import dataclass

from anabranch.errors import ProgramError
from anabranch.program import tasks
from anabranch.program.verifier.memory import Aliases, Memory
from anabranch.program.verifier.sections import ENDS_A_RUN, SYNCHRONISING, Section
from anabranch.program.verifier.subject import Place, Subject, always_raises, jump_targets

#: The block before the first task, in which the head streams start.
ENTRY = -1


@dataclass(slots=True)
class Block:
    #: An order in which the tasks may run. With no race, every order has the same effect.
    places: list[Place]
    #: Blocks go by the position at which they start.
    successors: list[int]
    handlers: list[int]
    #: For a section that writes in place, what it does to memory.
    memory: Memory | None = None


def reachable_blocks(subject: Subject) -> dict[int, Block]:
    blocks: dict[int, Block] = {}
    aliases = Aliases(subject)
    deadlock: ProgramError | None = None
    waiting = [ENTRY]
    while waiting:
        start = waiting.pop()
        if start in blocks or start == len(subject.main):
            continue
        memory = None
        if start == ENTRY or isinstance(subject.main[start], SYNCHRONISING):
            section = play_section(subject, aliases, start)
            memory = section.memory if section.memory.written else None
            # Only certain once no other section turns out to leave an event behind.
            deadlock = deadlock or section.deadlock
            places, successors = section.places, section.successors
        else:
            places, successors = _straight_run(subject, start)
        labels = {subject.task(place).on_error for place in places}
        handlers = sorted(subject.labels[label] for label in labels if label)
        blocks[start] = Block(places, successors, handlers, memory)
        waiting += (*handlers, *successors)
    if deadlock:
        raise deadlock
    return blocks


def play_section(subject: Subject, aliases: Aliases, start: int) -> Section:
    section = Section(subject, aliases, max(start, 0))
    section.run(with_heads=start == ENTRY)
    return section


def _straight_run(subject: Subject, start: int) -> tuple[list[Place], list[int]]:
    main, places = subject.main, list[Place]()
    for position in range(start, len(main)):
        task = main[position]
        subject.spend()
        if position > start and (
            isinstance(task, (tasks.LabelSet, *SYNCHRONISING))
            or task.on_error != main[start].on_error
        ):
            return places, [position]
        places.append((0, position))
        if isinstance(task, ENDS_A_RUN) or always_raises(task):
            return places, [subject.labels[label] for label in jump_targets(task)]
    return places, []
