"""Single random numbers that native code draws are those that the Generator would give."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anabranch as ab
from tests.differential.compare import compiled, difference, load, outcome
from tests.native.support import regions

BIT_GENERATORS = ["PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64"]
DRAWS = {
    "random_standard_uniform": ["random()"],
    "random_standard_normal": ["standard_normal()"],
    "random_standard_exponential": ["standard_exponential()"],
    "random_normal": ["normal()", "normal(i)", "normal(-1.5, i + 0.5)"],
    "random_uniform": ["uniform()", "uniform(0.25)", "uniform(np.float32(0.1), i + 1)"],
    "random_exponential": ["exponential()", "exponential(i + 1)"],
    "random_bounded_uint64_fill": [
        "integers(i + 1)",
        "integers(-3, i)",
        "integers(2**32 - 20 + i)",
        "integers(-(2**63), 2**63 - 1)",
    ],
}


def drawing(calls):
    lines = [f"        out.append(rng.{call})" for call in calls]
    source = ["def draw(rng, out):", "    for i in range(40):", *lines]
    return load("\n".join(source) + "\n", np=np)["draw"]


def assert_same_stream(ours, function, bit_generator="PCG64"):
    results = []
    for each in (ours, function):
        rng, out = np.random.Generator(getattr(np.random, bit_generator)(7)), []
        results.append((outcome(each, (rng, out)), out, rng.bit_generator.state))
    assert difference(*results) is None


@pytest.mark.parametrize("routine", DRAWS)
def test_each_method_gives_numpys_stream_with_each_bit_generator(routine):
    function = drawing(DRAWS[routine])
    with regions() as texts, compiled(function, "eager") as ours:
        for bit_generator in BIT_GENERATORS:
            assert_same_stream(ours, function, bit_generator)
    assert any(routine in text for text in texts)


@pytest.mark.parametrize(
    "call",
    ["integers(30 - i)", "normal(0, 30 - i)", "exponential(30.0 - i)", "uniform(0, 1e307 * i)"],
)
def test_a_parameter_that_turns_invalid_raises_at_that_draw(call):
    function = drawing([call])
    with compiled(function, "eager") as ours:
        assert_same_stream(ours, function)


def test_native_draws_take_turns_with_numpys():
    function = drawing(["integers(9)", "random(2)", "normal(scale=2)", "random()", "poisson(3)"])
    with compiled(function, "eager") as ours:
        assert_same_stream(ours, function)


def test_generators_may_change_places_in_a_loop():
    def alternate(a, b):
        total = 0.0
        for _ in range(50):
            total = total / 2 + a.random()
            a, b = b, a
        return total

    with compiled(alternate, "eager") as ours:
        got, want = (f(*map(np.random.default_rng, (1, 2))) for f in (ours, alternate))
    assert got == want


def test_two_runs_that_share_a_generator_never_get_the_same_number():
    @ab.jit
    def fill(rng, out):
        for i in range(len(out)):
            out[i] = rng.random()

    rng, outs = np.random.default_rng(3), np.zeros((2, 400_000))
    fill.run_sync(np.random.default_rng(), outs[0])
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(fill.run_sync, [rng, rng], outs))
    want = np.random.default_rng(3).random(outs.size + 1)
    np.testing.assert_array_equal(np.sort(outs, axis=None), np.sort(want[:-1]))
    assert rng.random() == want[-1]
