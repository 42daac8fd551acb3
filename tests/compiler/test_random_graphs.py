"""Random graphs with nested control flow verify, and give the same bits on 1 to 4 streams."""

import dataclasses
import random
import time

import numpy as np
import pytest

import anabranch as ab
from anabranch.program.tasks import EventRecord, EventWait, Free, Kernel, Stream, StreamActive
from anabranch.program.verifier import verify_code
from tests.compiler.support import bits

SEEDS = range(40)
RUNTIME = ab.Runtime(workers=4)
_delays = random.Random(0)


@ab.kernel(pure=True)
def slow(x, y):
    time.sleep(_delays.random() / 4000)
    return np.sin(x + 2 * y)


class Grower:
    """Grows one random program, either as a graph or, as the reference, by running it."""

    def __init__(self, seed, g):
        self.seed, self.g = seed, g

    def block(self, pool, path, depth):
        rng, pool = random.Random(f"{self.seed} {path}"), list(pool)
        for number in range(rng.randint(4, 12 if depth else 7)):
            a, b, roll = rng.choice(pool), rng.choice(pool), rng.random()
            if roll < 0.5:
                pool.append(self.g.op(slow, a, b))
            elif roll < 0.8 or not depth:
                pool.append(rng.choice([a * b, np.sort(a) - b, a[::-1], a + b.max()]))
            elif roll < 0.85:
                pool.append(a.copy())
                pool[-1][0] = b[1]
            else:
                pool.append(self.control(rng.randrange(4), a, pool, f"{path}.{number}", depth - 1))
        return pool[-1] + rng.choice(pool) * rng.choice(pool) / 8

    def control(self, kind, a, pool, path, depth):
        g = self.g
        arms = [lambda n=n: self.block(pool, f"{path}/{n}", depth) for n in range(3)]
        if kind == 0:
            return g.cond(a[0] > a[1], *arms[:2])
        if kind == 1:
            return g.switch(a.argmax(), arms[:2], arms[2])

        def step(x):
            return np.tanh(self.block([*pool, x], path, depth))

        if kind == 2:
            return g.while_loop(lambda n, x: n < 2, lambda n, x: (n + 1, step(x)), (0, a))[1]
        return g.scan(lambda x, item: (step(x * item), x), a, a[:2])[1].sum(axis=0)


class Eager:
    """What the builder's methods mean, in plain Python."""

    def op(self, function, *operands):
        return function(*operands)

    def cond(self, condition, then, otherwise):
        return then() if condition else otherwise()

    def switch(self, index, branches, default):
        return branches[index]() if index < len(branches) else default()

    def while_loop(self, test, body, carry):
        while test(*carry):
            carry = body(*carry)
        return carry

    def scan(self, body, carry, xs):
        ys = []
        for x in xs:
            carry, y = body(carry, x)
            ys.append(y)
        return carry, np.stack(ys)


def random_program(seed):
    g = ab.GraphBuilder()
    return g.build(Grower(seed, g).block([g.input("x"), g.input("y")], "", 2))


@pytest.mark.parametrize("seed", SEEDS)
async def test_one_and_four_streams_give_the_bits_of_plain_python(seed):
    inputs = np.random.default_rng(seed).standard_normal((2, 4))
    expected = bits(Grower(seed, Eager()).block(inputs, "", 2))
    program = random_program(seed).options(processors=["numpy"], runtime=RUNTIME)
    for streams in (1, 2, 4):
        twin = program.options(streams=streams)
        assert ab.verify(twin)
        assert bits(await twin(*inputs)) == expected


@pytest.mark.parametrize("seed", SEEDS[:4])
async def test_the_native_processor_gives_the_same_bits_on_one_and_four_streams(seed):
    inputs = np.random.default_rng(seed).standard_normal((2, 4))
    program = random_program(seed).options(runtime=RUNTIME)
    one, four = program.options(streams=1), program.options(streams=4)
    assert bits(await one(*inputs)) == bits(await four(*inputs))


def without_event(code, event):
    def kept(task):
        return not (isinstance(task, EventWait | EventRecord) and task.event == event)

    (function,) = code.functions
    streams = [Stream([*filter(kept, stream.tasks)]) for stream in function.streams]
    return dataclasses.replace(code, functions=[dataclasses.replace(function, streams=streams)])


def orders_a_conflict(function, event):
    """Whether two tasks that clash on a slot are ordered with this event, but not without."""
    tasks = {(s, n): t for s, each in enumerate(function.streams) for n, t in enumerate(each.tasks)}
    waits = {task.event: place for place, task in tasks.items() if isinstance(task, EventWait)}
    (record,) = (p for p, t in tasks.items() if isinstance(t, EventRecord) and t.event == event)

    def after(start):
        found = [start]
        for stream, number in found:
            task, following = tasks[stream, number], [(stream, number + 1)]
            if isinstance(task, EventRecord) and task.event != event:
                following.append(waits[task.event])
            elif isinstance(task, StreamActive):
                following.append((task.stream, 0))
            elif not isinstance(task, Kernel | Free | EventWait | EventRecord | ab.tasks.Identity):
                continue
            found += [place for place in following if place in tasks and place not in found]
        return set(found)

    job = max(
        p for p, t in tasks.items() if isinstance(t, Kernel) and p[0] == record[0] and p < record
    )
    for place in after(waits[event]) - after(job):
        other = tasks[place]
        changed = {*other.writes, *getattr(other, "slots", ())}
        if {*other.reads, *changed} & {*tasks[job].writes} or changed & {*tasks[job].reads}:
            return True
    return False


def test_deleting_a_needed_wait_is_always_caught():
    needed = 0
    for seed in SEEDS[:16]:
        code = random_program(seed).options(streams=4).code
        (function,) = code.functions
        for stream in function.streams:
            for event in (task.event for task in stream.tasks if isinstance(task, EventWait)):
                if orders_a_conflict(function, event):
                    needed += 1
                    with pytest.raises(ab.ProgramError, match=r"stream \d+, task \d+"):
                        verify_code(without_event(code, event))
    assert needed > 50


def test_the_verifier_names_the_race_that_a_missing_join_leaves():
    g = ab.GraphBuilder()
    x = g.input("x")
    arms = [g.cond(g.input(f"p{n}"), lambda: np.sort(x) + np.cumsum(x), lambda: x) for n in "abc"]
    code = g.build(sum(arms)).code
    for event in ("e0", "e1", "e2"):
        with pytest.raises(ab.ProgramError, match=r"(?s)np\.cumsum.*[Rr]ecord an event"):
            verify_code(without_event(code, event))
