"""How each reduction starts and combines. Its state is a list of values, the result last."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from anabranch.native.llvm.ir import Fn
from anabranch.native.llvm.numbers import BOOL, I64, DType, Val

State = list[Any]


@dataclass(frozen=True)
class Reducer:
    dtypes: tuple[DType, ...]
    start: tuple[Any, ...]
    #: `merge(fn, earlier, later, in_order)`; lanes that are merged are not in order.
    merge: Callable[[Fn, State, State, bool], State]
    #: The result depends on the order of the terms.
    rounds: bool = False
    #: How many of the usual vectors its state needs, to hide the latency of `merge`.
    breadth: int = 1

    def across_lanes(self, fn: Fn, state: State) -> State:
        """Merge by halves, so that narrower vectors give the same bits as wider, padded ones."""
        while (half := state[0].lanes // 2) > 0:
            low, high = (
                [fn.shuffle(part, part, range(start, start + half)) for part in state]
                for start in (0, half)
            )
            state = self.merge(fn, low, high, False)
        return state

    def across_columns(self, fn: Fn, terms: State, columns: int) -> State:
        """Reduce each of the rows that lie side by side in vectors, as `across_lanes` would."""
        rows = terms[0].lanes // columns

        def starts(lanes: int) -> State:
            return [fn.value(*pair, lanes) for pair in zip(self.start, self.dtypes, strict=True)]

        state = self.merge(fn, starts(rows * columns), terms, True) if self.rounds else terms
        while columns > 1:
            half, padding = 1 << (columns - 1).bit_length() - 1, starts(rows * columns)
            low, high = (
                [
                    row * columns + column if column < columns else rows * columns
                    for row in range(rows)
                    for column in range(first, first + half)
                ]
                for first in (0, half)
            )
            halves = (
                [fn.shuffle(part, pad, picks) for part, pad in zip(state, padding, strict=True)]
                for picks in (low, high)
            )
            state, columns = self.merge(fn, next(halves), next(halves), False), half
        return state


def _beats(name: str, x: Val, y: Val) -> Any:
    """Whether x is further out than y. A NaN is the furthest out of all."""
    beyond = ~(x <= y if name.endswith("max") else x >= y)
    return beyond & y.eq(y) if x.is_float else beyond


def _worst(name: str, dtype: DType) -> Any:
    if dtype.kind == "f":
        low, high = -math.inf, math.inf
    else:
        low, high = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if name.endswith("max") else high


def reducer(name: str, dtype: DType) -> Reducer:
    if name == "sum":
        return Reducer((dtype,), (0,), lambda fn, a, b, _: [a[0] + b[0]], dtype.kind in "fc")
    if name == "prod":
        return Reducer((dtype,), (1,), lambda fn, a, b, _: [a[0] * b[0]], dtype.kind == "f")

    def extreme(fn: Fn, a: State, b: State, in_order: bool) -> State:
        beyond = b[0] > a[0] if name == "max" else b[0] < a[0]
        return [fn.select(beyond | b[0].ne(b[0]), b[0], a[0])]

    def position(fn: Fn, a: State, b: State, in_order: bool) -> State:
        later_wins = _beats(name, b[0], a[0])
        if not in_order:
            later_wins |= ~_beats(name, a[0], b[0]) & (b[1] < a[1])
        return [fn.select(later_wins, new, old) for old, new in zip(a, b, strict=True)]

    if name in ("max", "min"):
        return Reducer((dtype,), (_worst(name, dtype),), extreme, breadth=2)
    return Reducer((dtype, I64), (_worst(name, dtype), 0), position, breadth=2)
