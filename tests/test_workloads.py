import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import anabranch as ab
from benchmarks.answers import mismatch
from benchmarks.programs.assorted import ASSORTED
from benchmarks.programs.everyday import EVERYDAY
from benchmarks.programs.workloads import WORKLOADS
from tests.differential.compare import difference


async def check(function, make_inputs, processors, seeds_and_scales):
    ours = ab.jit(function).options(processors=processors)
    for seed, scale in seeds_and_scales:
        mine, theirs = (make_inputs(np.random.default_rng(seed), scale) for _ in range(2))
        assert mismatch(await ours(*mine), function(*theirs)) is None, (seed, scale)
        for used, expected in zip(mine, theirs):
            if isinstance(expected, np.ndarray):
                assert difference(used, expected) is None


@pytest.mark.parametrize("name", WORKLOADS)
async def test_a_workload_gives_numpys_answer(name, processors):
    await check(*WORKLOADS[name], processors, [(0, 0.04), (1, 0.04), (2, 0.1)])


@pytest.mark.parametrize("name", EVERYDAY)
async def test_an_everyday_program_gives_numpys_answer(name, processors):
    await check(*EVERYDAY[name], processors, [(0, 0.1), (1, 0.25)])


@pytest.mark.parametrize("name", ASSORTED)
async def test_an_assorted_program_gives_numpys_answer(name):
    await check(*ASSORTED[name], ["native", "numpy"], [(0, 0.3)])


@pytest.mark.parametrize(
    "got",
    [np.array([1.0, 2.001]), np.array([1.0, np.nan]), np.float32([1, 2]), np.ones(3), [1.0, 2.0]],
)
def test_the_benchmark_notices_a_wrong_answer(got):
    assert mismatch((0, got), (0, np.array([1.0, 2.0])))


def test_the_benchmark_command_prints_and_saves_its_measurements(tmp_path):
    saved = tmp_path / "results.json"
    options = ["--only", "collatz", "--scale", "0.05", "--no-peers", "--json", saved]
    output = subprocess.check_output(
        [sys.executable, "-m", "benchmarks", *options], cwd=Path(__file__).parents[1], text=True
    )
    (result,) = json.loads(saved.read_text())["results"]
    assert "collatz" in output
    assert {"anabranch", "NumPy"} <= result["seconds"].keys() & result["first_call_seconds"].keys()
    assert not result["wrong"]
