"""The onnx package's node tests.

All of them run on the NumPy processor. A fixed share also runs on the default processors, where
each costs a compile; `python -m tests.onnx.conformance` runs them all there.
"""

import dataclasses
import importlib.util
import re
import zlib

import pytest

from anabranch.native import gates
from tests.onnx.conformance import assert_same, cases, check, plain
from tests.onnx.helpers import judge, load

RANDOM = "test_bernoulli.*"
OVERHANG = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
LAST_BITS = "test_logsoftmax_small_log.*_expanded(_ver18)?|test_attention_4d_causal_fp16.*"
EXPECTED_FAILURES = {
    RANDOM: "it expects the draws of one particular random generator",
    OVERHANG: "it counts ceil_mode's overhang as padding, which ONNX Runtime does not",
    LAST_BITS: "its tolerance is finer than the rounding of the model's own arithmetic",
}
if importlib.util.find_spec("PIL") is None:
    EXPECTED_FAILURES["test_image_decoder.*"] = "onnx.reference needs Pillow, and says so"


def named(pattern):
    return [name for name in cases() if re.fullmatch(pattern, name)]


REASONS = {name: why for pattern, why in EXPECTED_FAILURES.items() for name in named(pattern)}
MARKED = [
    pytest.param(name, marks=pytest.mark.xfail(reason=REASONS[name], strict=True))
    if name in REASONS
    else name
    for name in cases()
    if not re.fullmatch(RANDOM, name)  # Ten coin tosses would now and then come out as expected.
]
PASSING = [name for name in cases() if name not in REASONS]
CONTROL_FLOW = named("test_(if|loop|scan).*")
SHARE = sorted({*CONTROL_FLOW, *(name for name in PASSING if zlib.crc32(name.encode()) % 25 == 0)})


@pytest.mark.parametrize("name", MARKED)
def test_node(name):
    check(cases()[name], ["numpy"])


@pytest.mark.parametrize("name", [name for name in PASSING if "expanded" not in name])
def test_node_with_constant_settings_and_symbolic_extents(name):
    check(cases()[name], ["numpy"], as_exported=True)


@pytest.mark.parametrize("name", SHARE)
def test_node_on_the_default_processors(name, monkeypatch):
    monkeypatch.setattr(gates, "EAGER", True)  # Or work this small would stay in Python.
    check(cases()[name], ["native", "numpy"], as_exported=True)


def test_at_least_95_percent_and_all_control_flow_are_expected_to_pass():
    assert len(PASSING) >= 0.95 * len(cases())
    assert CONTROL_FLOW
    assert set(CONTROL_FLOW) <= set(PASSING)


@pytest.mark.parametrize("name", named(LAST_BITS))
def test_a_miss_in_the_last_bits_is_no_more_than_that(name):
    atol = 1e-3 if "16" in name else 1e-7
    check(dataclasses.replace(cases()[name], atol=atol), ["numpy"])


@pytest.mark.parametrize("name", named(OVERHANG))
def test_the_disputed_average_is_onnx_runtimes(name):
    case = cases()[name]
    x = case.data_sets[0][0][0]
    assert_same(load(case.model).run_sync(x), judge(case.model).run(None, {"x": x}), 1e-4, 1e-6)


@pytest.mark.parametrize("name", named(RANDOM))
def test_random_cases_draw_zeros_and_ones_of_the_right_type(name):
    (x,), (expected,) = cases()[name].data_sets[0]
    (drawn,) = load(cases()[name].model).run_sync(plain(x))
    assert (drawn.dtype, drawn.shape) == (expected.dtype, expected.shape)
    assert set(drawn.tolist()) <= {0, 1}
