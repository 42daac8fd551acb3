"""A proved program whose inputs turn out to share data."""

import numpy as np
import pytest

import anabranch as ab
from anabranch import tasks as t

WRITE = [t.Kernel("iadd", ["a", "one"], ["written"]), t.EventRecord("done")]
READ = t.Kernel(".sum", ["b"], ["total"])
END = [t.EventWait("done"), t.Return("total")]


def program(main, side=WRITE, **more):
    made = ab.Program([main, side], ["a", "b"], {"one": 1}, **more)
    assert ab.verify(made).proved
    return made


@pytest.mark.parametrize(
    ("main", "side"),
    [([t.StreamActive(1), READ, *END], WRITE), ([READ, *END], t.Stream(WRITE, head=True))],
    ids=["activated", "head"],
)
def test_a_race_through_two_inputs_is_refused_before_anything_is_written(main, side, processors):
    racy, x = program(main, side).options(processors=processors), np.zeros(6)
    for a, b in ((x, x), (x[:4], x[3:])):
        with pytest.raises(ab.ProgramError, match=r"(?s)'a' and 'b' share data.*race.*Record an"):
            racy.run_sync(a, b)
    assert not x.any()
    assert racy.run_sync(x[::2], x[1::2]) == 0
    assert x.tolist() == [1, 0] * 3


def test_inputs_may_share_data_where_events_order_the_accesses():
    x = np.zeros(3)
    after = program([t.StreamActive(1), t.EventWait("done"), READ, t.Return("total")])
    assert [after.run_sync(x, x) for _ in range(2)] == [3, 6]
    gated = program(
        [t.StreamActive(1), READ, t.EventRecord("go"), *END], [t.EventWait("go"), *WRITE]
    )
    assert gated.run_sync(x, x) == 6


def test_data_that_a_call_or_a_container_shares_is_seen_too():
    x = np.zeros(3)
    racy = program([t.StreamActive(1), READ, *END])
    with pytest.raises(ab.ProgramError, match="share data"):
        ab.jit(lambda x: racy.run_sync(x, x[::-1])).run_sync(x)
    stacked = program([t.StreamActive(1), t.Kernel("np.stack", ["b"], ["total"]), *END])
    with pytest.raises(ab.ProgramError, match="share data"):
        stacked.run_sync(x, [np.ones(3), x])
