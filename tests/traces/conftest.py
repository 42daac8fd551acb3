import time

import numpy as np
import pytest

import anabranch as ab
from tests.traces.programs import doubling, fork, traced


@pytest.fixture(scope="session")
def forked():
    """The trace of a run whose stream 0 had to wait for stream 1."""
    with ab.trace() as trace:

        def slow(x):
            while trace.runs[0].places.get(0, (0, ""))[1] != "wait":
                time.sleep(0.001)
            time.sleep(0.05)
            return x

        fork(slow).run_sync(np.ones(3))
    return trace


@pytest.fixture(scope="session")
def stacked():
    return traced(doubling, np.ones(10_000), 4, processors=["numpy"])
