"""How often a burst looks up from its work, and what it then gives way to."""

from collections.abc import Iterator
from itertools import chain
from time import perf_counter
from typing import TYPE_CHECKING

from anabranch import gil

if TYPE_CHECKING:
    from anabranch.runtime.scheduler import Job

#: Seconds between two looks.
_TICK = 0.00025
#: A hand-over takes about 70 microseconds.
_HAND_OVER_EVERY = 0.00125
#: Another burst may take the GIL that was meant for the loop.
_HAND_OVER_IN_A_CROWD = 0.0004
#: Tasks that are quicker than this, in seconds, hold the GIL for most of their time.
_SMALL_KERNEL = 2.5e-6
#: Enough to pass a gate, enter a loop's step and make a trip.
_SMALLEST_TANK = 3
_FIRST_TANK = 8
#: A guess, where no loop tells.
TASKS_PER_STEP = 4
_LARGEST_TANK = 8192


class Paced:
    """Each step and each loop trip draws one item of `tank` through `fuel`.

    Iterating a list is the cheapest check that Python has, and another thread can empty it. The
    tank is sized to last for one tick.
    """

    tank: list[None]
    fuel: Iterator[None] = iter(())
    #: This outlasts the cancel's delivery: the graph may clean up, but not carry on.
    stopping = False
    #: Its place on the workers, or that of the burst that it runs inside.
    job: "Job | None" = None
    _handed_over = 0.0
    _filled = 0.0

    def poll(self) -> bool:
        """Called by native code now and then: whether it should come back."""
        self._handed_over = perf_counter()
        job = self.job
        return self.stopping or (job is not None and job.scheduler.is_due(job))

    def share_interpreter(self) -> None:
        """Hand the GIL over if that is due: a waiting event loop would otherwise wait 5 ms."""
        crowded = self.job is not None and self.job.scheduler.is_crowded
        period = _HAND_OVER_IN_A_CROWD if crowded else _HAND_OVER_EVERY
        if perf_counter() - self._handed_over > period and gil.hand_over():
            self._handed_over = perf_counter()

    def _first_fill(self) -> None:
        self._handed_over = self._filled = perf_counter()
        self.tank = [None] * _FIRST_TANK
        self.fuel = iter(self.tank)
        if self.stopping:
            self.tank.clear()

    def _tick(self, tasks_per_trip: int) -> bool:
        """Fill the tank again. Says whether the burst has to make way for another."""
        size, elapsed = len(self.tank), perf_counter() - self._filled
        if elapsed < _TICK / 2 and 0 < size < _LARGEST_TANK:
            self.tank = [None] * (2 * size)
        elif elapsed > _TICK or not size:
            self.tank = [None] * max(int(size * 0.75 * _TICK / (elapsed or 1)), _SMALLEST_TANK)
        self.fuel = iter(self.tank)
        self.share_interpreter()
        self._filled = perf_counter()
        if (job := self.job) is None:
            return False
        if elapsed < size * tasks_per_trip * _SMALL_KERNEL and not job.scheduler.claim_turn(job):
            return True
        return job.scheduler.is_due(job)

    def lasting_fuel(self) -> Iterator[None]:
        """Fuel that ticks by itself, and ends only when the burst has something else to do."""

        def tanks() -> Iterator[Iterator[None]]:
            yield self.fuel
            while self.tank and not (self._tick(TASKS_PER_STEP) or self.stopping):
                yield self.fuel

        return chain.from_iterable(tanks())

    def _fuel_one_step(self, trips: int) -> None:
        """Enough for one Python step, and none left over with which to pass a gate."""

        def one_step() -> Iterator[None]:
            self.fuel = iter([None] * trips)
            yield

        self.tank.clear()
        self.fuel = one_step()
