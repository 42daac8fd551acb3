"""`Flow` against the definition of liveness, on random jumps and handlers."""

import random

import pytest

from anabranch.program.flow import Flow, cleared_by
from anabranch.program.tasks import Free, Kernel, LabelGoto, LabelSet, LabelSwitch, Return

SLOTS = "abcdefg"
LABELS = [f"L{n}" for n in range(6)]


def random_tasks(rng):
    tasks = [LabelSet(label) for label in LABELS]
    for _ in range(40):
        a, b, c = rng.choices(SLOTS + "k", k=2) + rng.choices(SLOTS)
        kernel = Kernel("add", [a, b], [c], on_error=rng.choice([None] * 6 + LABELS[:1]))
        jumps = [LabelGoto(rng.choice(LABELS)), LabelSwitch(a, rng.sample(LABELS, 2)), Return(a)]
        tasks.append(rng.choice([kernel] * 12 + [Free([c]), *jumps]))
    rng.shuffle(tasks)
    return tasks


def may_be_read(flow, slot, starts):
    reached = list(starts)
    for position in reached:
        if position < flow.end:
            task = flow.tasks[position]
            if slot in task.reads:
                return True
            ahead = [] if slot in (*task.writes, *cleared_by(task)) else flow.successors(position)
            reached += {*ahead, *handler_of(flow, task)} - set(reached)
    return False


def handler_of(flow, task):
    return [flow.labels[task.on_error]] if task.on_error else []


@pytest.mark.parametrize("seed", range(30))
def test_liveness_and_loops_match_their_definitions(seed):
    flow = Flow(random_tasks(random.Random(seed)), {"k"})
    for position, dead in flow.last_uses():
        task = flow.tasks[position]
        assert flow.live_at(position) == {s for s in SLOTS if may_be_read(flow, s, [position])}
        ahead = [*flow.successors(position), *handler_of(flow, task)]
        touched = {*task.reads, *task.writes} - {"k"}
        assert set(dead) == {slot for slot in touched if not may_be_read(flow, slot, ahead)}
        around = sorted(first for first, last in flow.loops.items() if first <= position <= last)
        assert flow.loops_around(position) == around
