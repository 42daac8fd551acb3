import dataclasses
import gc
import os
import sysconfig
import traceback
import weakref

import numpy as np
import pytest

import anabranch as ab
from tests.runtime.loops import on_both_loops


def helper(a, b):
    return a @ b


@ab.jit
def fails_in_trip_three(a):
    for i in range(5):
        try:
            helper(a, np.ones(2 + (i == 2)))
        finally:
            i = None


@ab.jit
def call(function):
    return function()


@ab.jit
def factorial(n):
    return 1 if n <= 1 else n * factorial.run_sync(n - 1)


def lines_of(error):
    entries = traceback.extract_tb(error.__traceback__)
    assert not [e for e in entries if os.path.dirname(ab.__file__) in e.filename]
    return [(entry.name, entry.line) for entry in entries[1:]]


@on_both_loops
async def test_a_traceback_has_the_users_lines_and_trip_and_none_of_ours(loop, processors):
    failing = fails_in_trip_three.options(processors=processors)
    with pytest.raises(ValueError, match="matmul") as awaited:
        await failing(np.ones(2))
    with pytest.raises(ValueError, match="matmul") as called:
        failing.run_sync(np.ones(2))
    for error in awaited.value, called.value:
        assert lines_of(error) == [
            ("fails_in_trip_three", "helper(a, np.ones(2 + (i == 2)))"),
            ("helper", "return a @ b"),
        ]
        (note,) = error.__notes__
        assert note.startswith("in trip 3 of the loop at test_errors.py:")


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.skipif(
    sysconfig.get_config_var("Py_GIL_DISABLED") == 1,
    reason="only the thread that made an array frees it",
)
@pytest.mark.parametrize("ending", ["return", "error", "cancel"])
@on_both_loops
async def test_no_cycle_keeps_a_runs_arrays_alive(loop, ending, processors, no_collector):
    @ab.jit
    def holds(x, watch, end):
        y = x + 1
        watch(y)
        end()
        return y

    seen, x = [], np.ones(3)
    seen.append(weakref.ref(x))
    holds = holds.options(processors=processors)
    async with loop.scope() as scope:
        end = {"return": int, "error": {}.popitem, "cancel": scope.cancel}[ending]
        try:
            await holds(x, lambda y: seen.append(weakref.ref(y)), end)
        except KeyError:
            pass
    del x
    await loop.sleep(0.001)
    assert [reference() is None for reference in seen] == [True, True]


@on_both_loops
async def test_stop_iteration_from_a_kernel_is_not_mistaken_for_an_end(loop):
    exhausted = iter(()).__next__
    with pytest.raises(StopIteration):
        call.run_sync(exhausted)
    with pytest.raises(RuntimeError, match="StopIteration") as raised:
        await call(exhausted)
    assert isinstance(raised.value.__cause__, StopIteration)


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int = 0


@pytest.mark.parametrize("kind", [MemoryError, SystemExit, Frozen])
async def test_any_error_fails_its_run_alone(kind):
    @ab.jit
    def raises(kind):
        for _ in range(3):
            raise kind

    with ab.Runtime(1) as runtime:
        with pytest.raises(kind):
            await raises.options(runtime=runtime)(kind)
        assert await call.options(runtime=runtime)(int) == 0
        assert runtime.statistics().threads == 1


async def test_an_error_keeps_its_own_context():
    def chained():
        try:
            {}["key"]
        except KeyError:
            raise ValueError("second")  # noqa: B904

    try:
        raise OSError
    except OSError:
        with pytest.raises(ValueError, match="second") as raised:
            await call(chained)
    assert isinstance(raised.value.__context__, KeyError)


def test_recursion_is_exact_and_bounded(processors):
    function = factorial.options(processors=processors)
    assert function.run_sync(25) == 15511210043330985984000000
    with pytest.raises(RecursionError):
        function.run_sync(1_000_000)


def tribonacci(n, divisor):
    if n < 3:
        return 1 // divisor
    return tribonacci(n - 1, divisor) + tribonacci(n - 2, divisor) + tribonacci(n - 3, divisor)


async def test_recursion_outlasts_many_ticks_and_reports_each_call(processors):
    function = ab.jit(tribonacci).options(processors=processors)
    assert await function(18, 1) == tribonacci(18, 1)
    with pytest.raises(ZeroDivisionError) as ours:
        await function(30, 0)
    with pytest.raises(ZeroDivisionError) as pythons:
        tribonacci(30, 0)
    assert lines_of(ours.value) == lines_of(pythons.value)


def test_awaiting_outside_a_loop_points_to_run_sync():
    with pytest.raises(ab.Error, match="run_sync"):
        call(int).send(None)


@pytest.mark.parametrize(
    ("changes", "kind", "words"),
    [
        ({"procesors": ["numpy"]}, TypeError, "no option 'procesors'.\n.*processors, streams"),
        ({"processors": "numpy"}, TypeError, "must be a list"),
        ({"processors": ["cuda"]}, ValueError, "cuda"),
        ({"processors": []}, ValueError, "'numpy' comes last"),
        ({"streams": 0}, ValueError, "streams must be at least 1"),
        ({"priority": "high"}, TypeError, "priority must be an integer"),
        ({"runtime": 2}, TypeError, "anabranch.Runtime"),
        ({"read_ahead": -1}, ValueError, "at least 0"),
        ({"read_ahead": "newest"}, ValueError, "'latest'"),
    ],
)
def test_a_bad_option_is_refused_at_once(changes, kind, words):
    with pytest.raises(kind, match=words):
        call.options(**changes)
