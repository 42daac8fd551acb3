"""Recursion over Python objects, which runs as Python's own calls until it needs the cursor."""

import itertools
import sys
import traceback
import weakref
from unittest import mock

import numpy as np
import pytest
import trio

import anabranch as ab
from anabranch.runtime import calls, pacing
from tests.differential.compare import difference
from tests.runtime.loops import HANG


def merge_sort(items):
    if len(items) < 2:
        return items
    left, right = merge_sort(items[: len(items) // 2]), merge_sort(items[len(items) // 2 :])
    merged = []
    while left and right:
        merged.append((left if left[0] <= right[0] else right).pop(0))
    return merged + left + right


def reachable(graph):
    order, seen = [], set()

    def visit(node):
        seen.add(node)
        for other in graph[node]:
            if other not in seen:
                visit(other)
        order.append(node)

    visit(0)
    return order


def spell(n):
    return "" if n == 0 else f"({spell_more(n - 1)})" + spell(n // 3)


def spell_more(n):
    return str(n) + spell(n // 2)


def halves(x):
    if len(x) == 1:
        return [x * 2]
    return [*halves(x[::2]), (x * x).sum(), *halves(np.sort(x[1::2]))]


def depth_of(n):
    return [n] if n == 0 else [depth_of(n - 1)[0] + 1]


CASES = {
    merge_sort: lambda: [str(n * 7919 % 1009) for n in range(400)],
    reachable: lambda: {n: [(n * 7 + 1) % 700, (n + 1) % 700] for n in range(700)},
    spell: lambda: 300,
    halves: lambda: np.arange(64.0),
    depth_of: lambda: sys.getrecursionlimit() - 120,
}


@pytest.mark.parametrize("period", [None, 2, 7])
@pytest.mark.parametrize("function", CASES, ids=lambda each: each.__name__)
def test_the_answer_is_pythons_wherever_the_calls_are_broken_off(function, period, processors):
    def scant_fuel(cursor):
        return itertools.islice(cursor.fuel, period)

    fuel = scant_fuel if period else pacing.Paced.lasting_fuel
    ours = ab.jit(function).options(processors=processors)
    with mock.patch.object(pacing.Paced, "lasting_fuel", fuel):
        for _ in range(2):
            assert difference(ours.run_sync(CASES[function]()), function(CASES[function]())) is None


def test_few_calls_need_a_frame():
    ours = ab.jit(merge_sort).options(processors=["numpy"])
    with mock.patch.object(calls, "Frame", wraps=calls.Frame) as frames:
        assert ours.run_sync([*range(5000, 0, -1)]) == [*range(1, 5001)]
    assert frames.call_count < 100


def descend(rows):
    for row in rows:
        if type(row) is list:
            descend(row)
        else:
            1 / row


def test_an_error_at_depth_has_each_calls_line_and_trip(processors):
    with pytest.raises(ZeroDivisionError) as caught:
        ab.jit(descend).options(processors=processors).run_sync([1, [[2, 2, [3, 3, 3, 0]]]])
    frames = traceback.extract_tb(caught.value.__traceback__)
    lines = [frame.line for frame in frames if frame.name == "descend"]
    assert lines == ["descend(row)"] * 3 + ["1 / row"]
    assert [note.split()[2] for note in caught.value.__notes__] == ["4", "3", "1", "2"]


def test_a_handler_above_the_recursion_gets_the_error_and_the_frames_let_go(processors):
    class Thing:
        pass

    def sink(n, held, refs):
        refs.append(weakref.ref(mine := Thing()))
        return sink(n - 1, [mine, held], refs) if n else {}[n]

    def guarded(refs):
        try:
            return sink(30, None, refs)
        except KeyError:
            pass
        return sum(ref() is not None for ref in refs[1:])

    assert ab.jit(guarded).options(processors=processors).run_sync([]) == 0


def test_endless_recursion_is_a_recursion_error(processors):
    with pytest.raises(RecursionError):
        ab.jit(depth_of).options(processors=processors).run_sync(-1)


async def test_a_deadline_stops_it(processors):
    def words(n):
        return "a" if n < 2 else (words(n - 1) + words(n - 2))[:5]

    slow = ab.jit(words).options(processors=processors)
    with trio.fail_after(HANG):
        with trio.move_on_after(0.2) as deadline:
            await slow(90)
        assert deadline.cancelled_caught
        assert await slow(9) == "aaaaa"
