"""A function that calls itself stays in native code, and hands its frames over when it must."""

import heapq
import math
import sys

import numpy as np
import pytest
import trio

import anabranch as ab
from benchmarks.programs.assorted import n_queens
from tests.differential.compare import compiled, difference, outcome


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def factorial(n):
    return 1 if n == 0 else n * factorial(n - 1)


def depth(n):
    return 0 if n == 0 else depth(n - 1) + 1


def quicksort(a, low, high):
    if low < high:
        pivot, i, j = a[(low + high) // 2], low, high
        while i <= j:
            while a[i] < pivot:
                i += 1
            while a[j] > pivot:
                j -= 1
            if i <= j:
                a[i], a[j] = a[j], a[i]
                i, j = i + 1, j - 1
        quicksort(a, low, j)
        quicksort(a, i, high)
    return a


def haar(x):
    if len(x) == 1:
        return x.copy()
    detail = x[::2] - x[1::2]
    return np.concatenate([haar(x[::2] + x[1::2]), haar(detail) * 2, detail[:0]])


def mixed_results(n):
    if n == 0:
        return None
    below = mixed_results(n - 1)
    if below is None:
        return 1
    return (below, n) if n == 3 else 0.5 if n == 4 else below + 1


def fails_at_the_bottom(n, x):
    return math.sqrt(x) if n == 0 else fails_at_the_bottom(n - 1, x - 1.0) + 1


def needs_python(n, log):
    if n % 7 == 3:
        log.append(str(n))
    heapq.heappush(log[0], -n)
    return n if n < 2 else needs_python(n - 1, log) + needs_python(n - 2, log)


CALLS = [
    (fibonacci, lambda: [18]),
    (factorial, lambda: [40]),
    (depth, lambda: [700]),
    (depth, lambda: [10**6]),
    (quicksort, lambda: [np.random.default_rng(0).random(500), 0, 499]),
    (haar, lambda: [np.arange(64.0) ** 2]),
    (mixed_results, lambda: [9]),
    (fails_at_the_bottom, lambda: [20, 30.0]),
    (fails_at_the_bottom, lambda: [20, 3.0]),
    (needs_python, lambda: [13, [[]]]),
    (n_queens, lambda: [6]),
]


@pytest.mark.parametrize("mode", ["native", "eager"])
@pytest.mark.parametrize(("function", "arguments"), CALLS, ids=[f.__name__ for f, _ in CALLS])
def test_recursion_gives_pythons_answer(function, arguments, mode):
    with compiled(function, mode) as ours:
        for _ in range(2):
            mine, theirs = arguments(), arguments()
            assert not difference(outcome(ours, mine), outcome(function, theirs))
            assert not difference(mine, theirs)


def test_calls_do_not_come_back_to_python():
    ours, steps = ab.jit(fibonacci), []
    ours.run_sync(10)
    sys.setprofile(lambda frame, event, argument: steps.append(event))
    try:
        assert ours.run_sync(25) == 75025
    finally:
        sys.setprofile(None)
    assert len(steps) < 2000


async def test_a_deadline_stops_a_recursion_that_would_take_years():
    slow = ab.jit(fibonacci)
    with trio.fail_after(30):
        with trio.move_on_after(0.3) as deadline:
            await slow(80)
        assert deadline.cancelled_caught
        assert await slow(20) == 6765
