import traceback

import numpy as np
import pytest

import anabranch as ab
from tests.traces.programs import five_trips, line_of, traced


def test_the_hook_sees_the_inputs_and_outputs_of_every_kernel():
    def chain(x):
        for _ in range(30):
            x = (x + 1) * 2
        return x

    calls = []
    traced(chain, np.zeros(2), on_kernel=calls.append)
    products = [call for call in calls if call.op == "mul"]
    assert [call.trips for call in products] == [(trip,) for trip in range(1, 31)]
    np.testing.assert_equal((products[1].inputs, products[1].outputs), (([3, 3], 2), ([6, 6],)))
    assert products[0].source.line == line_of(chain, "* 2")


def test_a_hooked_run_leaves_later_runs_native():
    function = ab.jit(five_trips)
    for hook, native in ((lambda call: None, False), (None, True)):
        with ab.trace(on_kernel=hook) as trace:
            function.run_sync(np.ones(3))
        assert any(total.native for total in trace.runs[0].totals.values()) == native


def test_the_first_nan_stops_the_run_at_its_line_and_trip():
    def sink(x):
        out = np.empty((9, 1))
        for i in range(9):
            out[i] = np.sqrt(x - i) + 1
        return out

    with np.errstate(invalid="ignore"), pytest.raises(FloatingPointError) as caught:
        traced(sink, np.array([2.5]), on_kernel=ab.stop_at_nan)
    line = line_of(sink, "sqrt")
    assert str(caught.value) == f"np.sqrt gave a NaN at test_hooks.py:{line}"
    assert caught.value.__notes__[0].startswith("in trip 4 ")
    assert line in [frame.lineno for frame in traceback.extract_tb(caught.value.__traceback__)]


def test_a_nan_made_in_place_or_passed_in_is_caught():
    def scale(x, y):
        x *= y
        return x

    with np.errstate(invalid="ignore"), pytest.raises(FloatingPointError, match=r"py:\d+(\n|$)"):
        traced(scale, np.zeros(2), np.inf, on_kernel=ab.stop_at_nan)
    with pytest.raises(FloatingPointError, match="from an input that held one"):
        traced(scale, np.zeros(2), np.nan, on_kernel=ab.stop_at_nan)
