"""Short forms of the benchmarks. Their timings are not judged here."""

import subprocess
import sys
from pathlib import Path

import pytest


def benchmark(name, options):
    done = subprocess.run(
        [sys.executable, "-m", f"benchmarks.{name}", *options.split()],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_short_soak_gives_right_answers_and_leaks_nothing():
    pytest.importorskip("psutil")
    shown = benchmark("soak", "--runs 2400 --functions 20 --seed 1")
    assert all(word in shown for word in ("2400 runs", "right", "cancelled", "failed as NumPy"))


def test_the_load_benchmark_reports_every_load():
    shown = benchmark("load", "--seconds 0.05")
    assert all(row in shown for row in ("8 native runs", "compiles", "Two native runs"))


def test_the_overheads_benchmark_reports_every_way_to_run():
    shown = benchmark("overheads", "--rounds 1 --calls 10")
    assert all(row in shown for row in ("run_sync", "trio", "asyncio", "import"))
