import numpy as np
import pytest

from tests.differential.compare import Raised, difference, load, outcome, sharing_difference
from tests.differential.search import finding, for_each_program, shrink


@pytest.mark.parametrize(
    ("mode", "seed", "count"),
    [("numpy", 0, 100), ("native", 1, 25), ("eager", 2, 12), ("eager", 3, 12)],
)
def test_generated_programs_behave_as_they_do_undecorated(mode, seed, count):
    sources = []
    for_each_program(sources.append, seed, count)
    assert len(set(sources)) > count / 2
    for source in sources:
        if report := finding(source, mode):
            pytest.fail(report, pytrace=False)


def test_most_generated_programs_run_to_their_end_and_some_fail():
    failed = []

    def run(source):
        module = load(source)
        result = outcome(module["program"], module["arguments"](module["SIZES"][0]))
        failed.append(isinstance(result, Raised))

    for_each_program(run, seed=0, count=60)
    assert 0.03 < np.mean(failed) < 0.4


@pytest.mark.parametrize(
    ("got", "want"),
    [
        (1.0, np.float64(1)),
        (0.0, -0.0),
        (np.nan, np.inf),
        (np.ones(2), np.nextafter(np.ones(2), 2)),
        (np.ones(2, "i4"), np.ones(2, "i8")),
        (np.ones((2, 2)), np.ones((2, 2), order="F")),
        ([(2**70,)], [(2**70 + 1,)]),
        (Raised(KeyError), Raised(IndexError)),
    ],
)
def test_the_comparison_sees_small_differences(got, want):
    assert difference(got, want)
    assert difference(want, want) is None


def test_the_comparison_tells_a_view_from_a_copy():
    x = np.ones(3)
    assert "separate, not overlapping" in sharing_difference([x, x.copy()], [x, x[:]])


def test_shrinking_keeps_only_what_the_failure_needs():
    source = "def program():\n a = 1\n for i in b:\n  if c:\n   culprit()\n   break\n return a"
    assert shrink(source, lambda smaller: "culprit" in smaller) == "def program():\n    culprit()"
