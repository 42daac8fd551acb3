"""`options(streams=n)` on programs that come with their streams."""

import pickle

import numpy as np
import pytest

import anabranch as ab
from anabranch import tasks as t


@ab.kernel(pure=True)
def slow(x):
    return x + 1


@ab.jit(streams=3)
def three(x):
    return slow(x), slow(x), slow(x)


def streams_used(program):
    with ab.trace() as trace:
        program.run_sync(np.ones(2))
    return len(trace.runs[0].lanes)


def test_a_loaded_program_runs_its_forks_in_order_if_they_are_too_wide(tmp_path, processors):
    three.compile().save(tmp_path / "three.abp")
    loaded = ab.load(tmp_path / "three.abp", {"slow": slow}).options(processors=processors)
    assert [streams_used(loaded.options(streams=n)) for n in (None, 3, 2, 1)] == [3, 3, 1, 1]
    assert ab.verify(loaded.options(streams=1)).proved
    assert streams_used(ab.jit(lambda x: loaded.run_sync(x), streams=1)) == 1


def test_the_cap_survives_pickling(tmp_path):
    ab.jit(lambda x: (np.sort(x), np.sort(-x)), streams=2).compile().save(tmp_path / "two.abp")
    loaded = pickle.loads(pickle.dumps(ab.load(tmp_path / "two.abp").options(streams=1)))
    assert "worth_forking" not in str(loaded)
    assert "worth_forking" in str(loaded.options(streams=2))


def test_streams_that_were_written_by_hand_cannot_be_made_fewer():
    program = ab.Program([[t.StreamActive(1), t.Return("x")], []], ["x"])
    assert program.options(streams=2).run_sync(1) == 1
    with pytest.raises(ValueError, match="streams=1 is too few: 'main' was written with 2"):
        program.options(streams=1)
