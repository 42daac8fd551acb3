"""Keeps a stream whose types will not settle from spending its time in the compiler."""

from time import perf_counter

#: Tasks that may be compiled at no charge: so many, and so many times the stream's own.
_FREE_TASKS, _FREE_COPIES = 300, 4
#: Beyond those, the seconds of rest that each task costs: a few times what it takes to compile.
_PRICE = 0.005


class Budget:
    def __init__(self, tasks: int) -> None:
        self._free = _FREE_TASKS + _FREE_COPIES * tasks
        self._rests_until = 0.0

    def allows(self) -> bool:
        return self._free > 0 or perf_counter() >= self._rests_until

    def charge(self, tasks: int) -> None:
        self._free -= tasks
        if self._free <= 0:
            self._rests_until = max(self._rests_until, perf_counter()) + _PRICE * tasks
