"""Times the contenders on one program, in turns, and checks their answers."""

import statistics
import time
import warnings
from dataclasses import dataclass, field

import trio

from benchmarks.answers import mismatch
from benchmarks.contenders import CONTENDERS, PEERS

_ROUNDS = 5
_TURN_SECONDS = 0.025
#: A contender stops after three rounds if it has been timed for this long.
_ENOUGH_SECONDS = 0.6


@dataclass
class Result:
    """What was measured of one program at one scale. Each dict is keyed by contender."""

    suite: str
    name: str
    scale: float
    seconds: dict[str, float] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    wrong: dict[str, str] = field(default_factory=dict)
    first_call_seconds: dict[str, float] = field(default_factory=dict)
    peak_bytes: dict[str, int | None] = field(default_factory=dict)


async def compete(result, function, arguments, names):
    want = function(*arguments)
    calls = {}
    for name in names:
        call = CONTENDERS[name](function)
        try:
            with warnings.catch_warnings(action="ignore"):
                got = await call(*arguments)
        except Exception as error:
            failures = result.refused if name in PEERS else result.wrong
            failures[name] = f"{type(error).__name__}: {error}".splitlines()[0]
            continue
        if found := mismatch(got, want, same_types=name not in PEERS):
            result.wrong[name] = found
        calls[name] = call

    samples = {name: [] for name in calls}
    for round_number in range(_ROUNDS):
        for name, call in calls.items():
            if round_number < 3 or sum(samples[name]) < _ENOUGH_SECONDS:
                await _wait_until_idle()
                samples[name] += await _turn(call, arguments)
    result.seconds = {name: statistics.median(times) for name, times in samples.items()}


async def _turn(call, arguments):
    times = []
    while sum(times) < _TURN_SECONDS:
        start = time.perf_counter()
        await call(*arguments)
        times.append(time.perf_counter() - start)
    return times


async def _wait_until_idle():
    """BLAS and XLA leave threads spinning after a call, which would slow the next contender."""
    for _ in range(30):
        before = time.process_time()
        await trio.sleep(0.01)
        if time.process_time() - before < 0.003:
            return
