import itertools
from dataclasses import dataclass

import numpy as np
import pytest

from anabranch.graph.nodes import Case
from tests.frontend.support import Noisy, nodes_of, noted, ops_of


def test_conditions_test_each_truth_once_and_in_order(agree):
    def decide(log, *truths):
        a, b, c = [Noisy(log, name, truth) for name, truth in zip("abc", truths)]
        if (a and not b) or c:
            log.append("first")
        elif not (a or b):
            log.append("second")
        while a and (b or c):
            log.append("loop")
            break
        return (a and b and c).name, (a or b).name, 1 if not a or c else 2

    agree(decide, *(([], *truths) for truths in itertools.product([False, True], repeat=3)))


def test_a_chained_comparison_evaluates_each_operand_at_most_once(agree):
    def between(log, x):
        if not 0 < noted(log, x) <= noted(log, 5) != noted(log, x):
            log.append("outside")
        return 0 < noted(log, x) < noted(log, 3), x in (1, 2), x not in [5], x is not None

    agree(between, *(([], x) for x in (-1, 1, 4, 5, 9)))


def test_loop_else_runs_only_without_a_break(agree):
    def search(rows, wanted):
        for i, row in enumerate(rows):
            j = 0
            while j < len(row):
                if row[j] == wanted:
                    break
                if row[j] < 0:
                    return "negative"
                j += 1
            else:
                continue
            break
        else:
            return None
        return i, j

    agree(search, *(([[1, 2], [], [3, 4, -1]], wanted) for wanted in (1, 4, 7)), ([[1]], 2))


def test_ranges_count_as_pythons_do(agree):
    def count(start, stop, step):
        forwards = [i for i in range(start, stop, step)]
        backwards = [i for i in reversed(range(start, stop, step))]
        fixed = [(i, j) for i, j in zip(reversed(range(stop)), reversed(range(start, stop, -2)))]
        return forwards, backwards, fixed, [i for i in reversed(range(start, stop, -1))]

    grid = itertools.product([-3, 0, 7], [-4, 0, 7], [-3, -1, 0, 1, 2])
    agree(count, *grid, (np.int8(1), np.int64(4), True), (0, 2.0, 1))
    agree(lambda n: [i for i in range(n - 2, n + 2)], (2**63,))


def test_a_loop_does_not_notice_its_variable_or_bound_being_rebound(agree):
    def meddle(n):
        seen = []
        for i in range(n):
            seen.append(i)
            i, n = 10, 0
        return seen, i

    agree(meddle, (3,), (0,))


def test_zip_and_enumerate_consume_what_python_consumes(agree):
    def pair(a, b):
        first, second = iter(a), iter(b)
        pairs = [(i, x, y) for i, (x, y) in enumerate(zip(first, second), start=5)]
        whole = [item for item in enumerate(zip(range(9), b, strict=False))]
        return pairs, list(first), list(second), whole, [p for p in zip(a, b, strict=True)]

    agree(pair, ([1, 2, 3], "xyz"), ([1, 2, 3], "x"), ([1], "xyz"), ([1], 5))
    assert {"zip", "enumerate", "range", "make_tuple"}.isdisjoint(
        ops_of(lambda a: [i + x + y for i, (x, y) in enumerate(zip(a, range(3)))], [])
    )


def test_min_and_max_keep_pythons_order_with_nan_and_ties(agree):
    agree(lambda a, b: (min(a, b), max(a, b), max(b, 0, a)), (np.nan, 1.0), (1.0, np.nan), (1, 1.0))


def test_a_variable_may_change_type_round_a_loop(agree):
    def drift(x):
        best, total = None, 0
        for row in x:
            best = row if best is None else np.maximum(best, row)
            total = total + row[0]
        return best, total

    agree(drift, (np.arange(6, dtype="f").reshape(3, 2),), (np.zeros((0, 2)),))


def test_an_unbound_variable_raises_as_in_python(agree):
    def maybe(bind, drop):
        def peek():
            return x  # noqa: F821

        if bind:
            x = 1
        for _ in range(drop):
            del x
        return peek() if bind is None else x  # noqa: F821

    agree(maybe, (True, 0), (False, 0), (True, 1), (True, 2), (None, 0))


def test_surely_bound_variables_are_not_checked():
    def sure(p):
        if p:
            x = 1
        elif p is None:
            raise ValueError
        else:
            x = 2
        while True:
            y = x
            if y:
                break
        return y

    assert "check_bound" not in ops_of(sure, 1)


def test_integer_cases_are_a_switch_that_suits_any_subject(agree):
    def route(subject):
        match subject:
            case 0 | -2:
                return "low"
            case 1:
                result = "one"
            case _:
                result = "other"
        return result

    agree(route, *((s,) for s in (0, -2, 1, 1.0, True, 7, "1", None, np.array([1]), np.ones(2))))
    assert any(isinstance(node, Case) for node in nodes_of(route, 0))


@dataclass
class Point:
    x: int
    y: int


@pytest.mark.parametrize(
    "subjects",
    [
        [None, True, 1, "text", 2.5, -2.5, b"ab", np.arange(2)[:1]],
        [[], [1], (1, 2), [2, 1], [1, 2, 3, 4], [[5, 6], 7], range(3)],
        [{}, {"k": 1}, {"k": 2, "z": 3}, Point(0, 4), Point(4, 0), Point(3, 3), Point(1, 2)],
    ],
)
def test_structural_patterns(agree, subjects):
    def describe(subject):
        a = rest = "unset"
        match subject:
            case None | True:
                kind = "singleton"
            case str(a) | (float() as a) if a != -2.5:
                kind = "scalar"
            case [] | [_]:
                kind = "short"
            case [1, a] | [a, 1]:
                kind = "pair"
            case [[a, _], *rest] | [_, *rest, a]:
                kind = "long"
            case {"k": 2 as a, **rest}:
                kind = "mapping"
            case Point(0, a) | Point(x=a, y=0):
                kind = "axis"
            case Point(a, y=rest) if a == rest:
                kind = "diagonal"
            case other:
                kind = type(other).__name__
        return kind, a, rest

    agree(describe, *((subject,) for subject in subjects))
