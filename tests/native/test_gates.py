"""When native code is entered, left and compiled."""

import ctypes
import functools
import gc
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import anabranch as ab
from anabranch.native import budget
from anabranch.native.llvm import machine
from tests.differential.values import array
from tests.native.support import check, regions
from tests.runtime.loops import HANG, wait_until


@pytest.mark.parametrize("mode", ["native", "eager"])
def test_integers_outgrow_a_word_and_come_back(mode):
    def there_and_back(n):
        x, largest = 1, 0
        for i in range(2 * n):
            x = x * 3 + i if i < n else x // 3
            largest = max(largest, x)
        return x, largest

    check(there_and_back, lambda: (60,), mode=mode)


def test_errstate_raise_is_honoured_by_code_that_is_already_compiled():
    @ab.jit
    def square(x):
        for _ in range(20):
            x = x * x
        return x

    assert np.isinf(square.run_sync(np.full(3, 2.0))).all()
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        square.run_sync(np.full(3, 2.0))


def test_errstate_inside_the_function_applies_to_its_block_alone():
    def divide(x):
        failures = 0
        for i in range(20):
            y = x / (i % 2)
            try:
                with np.errstate(divide="raise"):
                    y = x / (i % 3)
            except FloatingPointError:
                failures += 1
        return failures, y

    check(divide, lambda: (np.ones(3),))


def test_a_loop_leaves_a_shared_iterator_where_it_stopped():
    def split(items):
        rest, total = iter(items), 0
        for item in rest:
            total += item
            if item == 50:
                break
        return total, list(rest)

    check(split, lambda: (list(range(60)),))


def test_a_cached_property_is_not_computed_before_its_turn():
    class Samples:
        def __init__(self):
            self.values = np.zeros(10)

        @functools.cached_property
        def total(self):
            return self.values.sum()

    @ab.jit
    def fill(samples):
        for i in range(10):
            samples.values[i] = i
        return samples.total

    cached = Samples()
    assert cached.total == fill.run_sync(cached) == 0
    assert fill.run_sync(Samples()) == 45


@contextmanager
def spinning(function, *arguments):
    """Runs a loop in a thread. It counts its trips in `beat[0]`."""
    beat = np.zeros(1, np.int64)
    with ab.Runtime(workers=1) as runtime, ThreadPoolExecutor(1) as thread:
        run = ab.jit(function).options(runtime=runtime).run_sync
        future = thread.submit(run, beat, *arguments)
        try:
            wait_until(lambda: beat[0] > 100_000)
            yield future, beat
        finally:
            runtime.close()


RUNNING = True


def test_a_global_that_changes_during_a_run_is_seen(monkeypatch):
    def spin(beat):
        while RUNNING:
            beat[0] += 1
        return "stopped"

    with spinning(spin) as (future, _):
        monkeypatch.setitem(globals(), "RUNNING", False)
        assert future.result(HANG) == "stopped"


def test_an_attribute_that_changes_is_seen_but_a_value_read_earlier_is_kept():
    def spin(beat, state):
        name, first = state.name, state.pair[0]
        while not state.stop:
            beat[0] += 1
        return name, first, state.name

    state = SimpleNamespace(name="old", pair=("old", 1), stop=False)
    with spinning(spin, state) as (future, _):
        vars(state).update(name="new", pair=("new", 2), stop=True)
        assert future.result(HANG) == ("old", "old", "new")


def test_a_numeric_loop_goes_on_while_another_thread_keeps_the_gil():
    def spin(beat):
        while True:
            beat[0] += 1

    def advances_during_a_call_that_keeps_the_gil(beat):
        copies = np.zeros(2, np.int64)
        first, second, source = copies.ctypes.data, copies[1:].ctypes.data, beat.ctypes.data
        ballast = np.zeros(4_000_000, np.uint8)
        copy = ctypes.PYFUNCTYPE(ctypes.c_void_p, *[ctypes.c_size_t] * 3)(address)
        # `map` runs no bytecode between the calls, so the GIL cannot change hands.
        start = ballast.ctypes.data
        list(map(copy, [first, start, second], [source, start + 1, source], [8, 3_000_000, 8]))
        return copies[1] > copies[0]

    address = ctypes.cast(ctypes.memmove, ctypes.c_void_p).value
    with spinning(spin) as (_, beat):
        wait_until(lambda: advances_during_a_call_that_keeps_the_gil(beat))


def test_new_lengths_and_numbers_need_no_new_code():
    @ab.jit
    def decay(x, rate, trips):
        for _ in range(trips):
            x = x * rate
        return x

    with regions() as texts:
        for n in range(2, 60):
            assert decay.run_sync(np.ones(n), float(n), n % 4).tolist() == [n ** (n % 4)] * n
    assert 1 <= len(texts) <= 2


def test_threads_that_arrive_together_share_one_compile():
    @ab.jit
    def triangle(n):
        total = 0
        for i in range(n):
            total += i
        return total

    def run(n):
        start.wait(HANG)
        return triangle.run_sync(n)

    start = threading.Barrier(4)
    with regions() as texts, ThreadPoolExecutor(4) as threads:
        assert list(threads.map(run, [10, 20, 30, 40])) == [45, 190, 435, 780]
    assert len(texts) == 1


def test_a_collection_leaves_the_freeing_of_code_to_the_next_compile():
    code = machine.MachineCode("define i64 @f() { ret i64 1 }", ["f"])
    code.cycle = code
    del code
    gc.collect()
    engines = list(machine._dropped)
    assert engines and not any(engine.closed for engine in engines)
    machine.MachineCode("define i64 @f() { ret i64 2 }", ["f"])
    assert all(engine.closed for engine in engines)


def test_dropped_code_gives_its_memory_back(monkeypatch):
    def resident_bytes():
        gc.collect()
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * 4096

    def compile_many():
        for number in range(150):
            machine.MachineCode(f"define i64 @f() {{ ret i64 {number} }}", ["f"])

    if not os.path.exists("/proc/self/statm"):
        pytest.skip("needs Linux")
    monkeypatch.setenv("ANABRANCH_CACHE", "")
    compile_many()
    before = resident_bytes()
    compile_many()
    assert resident_bytes() - before < 150 * 20_000


def test_regions_of_one_stream_share_their_kernels():
    @ab.jit
    def relax(x, label):
        while x.max() > 1:
            x = np.tanh(x) * 1.1
        return x, label + label

    with regions() as texts:
        for label in (np.ones(2), np.ones((2, 2))):
            assert relax.run_sync(np.full(8, 3.0), label)[0].max() <= 1
    definitions = [line for text in texts for line in text.splitlines() if "define void" in line]
    assert len(texts) == 2 and len(definitions) == len(set(definitions))


def test_types_that_never_settle_are_not_compiled_for_ever(monkeypatch):
    def spread(x):
        for _ in range(3):
            x = x + x
        return x.sum()

    monkeypatch.setattr(budget, "_FREE_TASKS", 0)
    monkeypatch.setattr(budget, "_PRICE", 1e6)
    arrays = [array(0, (2,) * rank, "float32") for rank in range(1, 9)]
    ours = ab.jit(spread)
    with regions() as texts:
        sums = [ours.run_sync(x) for x in arrays * 2]
    assert sums == [ab.jit(spread).run_sync(x) for x in arrays * 2]
    assert 0 < sum("@ab_tick" in text for text in texts) < len(arrays)
