from collections import Counter

import numpy as np

from anabranch.native.tally import Ledger, Stretch
from anabranch.traces.series import Activity, MemoryMeter


def test_activity_gets_coarser_but_keeps_its_totals_and_its_long_stretches():
    activity = Activity()
    activity.add("compile", 0, 10**6)
    for begin in range(10**6, 2 * 10**6, 20):
        activity.add("run", begin, begin + 15)
        activity.add("wait", begin + 15, begin + 20)
    assert len(activity.slices) <= 1024
    assert activity.slices[0].times == {"compile": 10**6}
    totals = sum((Counter(piece.times) for piece in activity.slices), Counter())
    assert totals == {"compile": 10**6, "run": 750_000, "wait": 250_000}


def test_the_memory_series_stays_short_and_keeps_a_brief_peak():
    meter = MemoryMeter(0)
    for trip in range(5000):
        meter.allocated(np.empty(1000 if trip == 77 else 10, np.uint8), trip)
    memory = meter.snapshot()
    assert len(memory.samples) <= 1024
    assert max(most for _, most, _ in memory.samples) == memory.peak == 1000
    assert (memory.peak_site, memory.allocations, memory.frees) == (77, 5000, 5000)


def test_a_ledger_never_outgrows_its_tallies():
    ledger = Ledger(tasks=40, edges=0)
    for start in range(40):
        for stop in range(start + 1, 41):
            for array_work in (False, True):
                numbers = ledger.numbers(Stretch(tuple(range(start, stop)), None, array_work))
                covered = [site for n in numbers for site in ledger.stretches[n].sites]
                assert covered == list(range(start, stop))
    assert len(ledger.stretches) <= ledger.capacity
