"""Keeps a stream whose types will not settle from spending its time in the compiler."""

from time import perf_counter

#: Tasks that may be compiled at no charge: so many, and so many times the stream's own.
_FREE_TASKS, _FREE_COPIES = 300, 4
#: Roughly, the seconds that a task takes to compile.
_PRICE = 0.002
#: A longer gap between two refusals is more likely idleness than work.
_LONGEST_GAP = 0.01


class Budget:
    """Beyond its allowance, a stream compiles for only as long as it has gone without."""

    def __init__(self, tasks: int) -> None:
        self._credit = _PRICE * (_FREE_TASKS + _FREE_COPIES * tasks)
        self._asked = 0.0

    def allows(self) -> bool:
        if self._credit <= 0:
            before, self._asked = self._asked, perf_counter()
            self._credit += min(self._asked - before, _LONGEST_GAP)
        return self._credit > 0

    def charge(self, tasks: int) -> None:
        self._credit -= _PRICE * tasks
