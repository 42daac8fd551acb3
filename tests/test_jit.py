import functools
import gc
import inspect
import pickle
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import trio

import anabranch as ab
from anabranch.api import builds

this_module = sys.modules[__name__]


@pytest.fixture
def compiles(monkeypatch):
    """The name and thread of each compile."""
    log, compile_graph = [], builds.compile_graph

    def record(graph, streams):
        log.append((graph.name, threading.current_thread()))
        return compile_graph(graph, streams)

    monkeypatch.setattr(builds, "compile_graph", record)
    return log


def helper(x):
    return x + 1


@ab.jit
def importable(x):
    """Says what it does."""
    return helper(x)


class Scaler:
    unit = 10

    def __init__(self, factor):
        self.factor = factor

    @ab.jit
    def scale(self, x, offset=0):
        return self.factor * x + offset

    @ab.jit
    def multiples(self, n):
        for i in range(n):
            yield self.factor * i

    @ab.jit
    @classmethod
    def in_units(cls, x):
        return cls.unit * x

    @ab.jit
    @staticmethod
    def twice(x):
        return 2 * x

    def plain(self, x):
        return self.factor - x


async def test_jit_takes_options_or_none():
    def double(x):
        return 2 * x

    for made in (ab.jit(double), ab.jit()(double), ab.jit(ab.jit(double), streams=1)):
        assert await made(2) == made.run_sync(2) == 4
        assert made.__wrapped__ is double
    assert "not in use" in str(ab.jit(processors=["numpy"])(double).compile())
    assert (importable.__name__, importable.__doc__) == ("importable", "Says what it does.")
    assert str(inspect.signature(importable)) == "(x)"


@pytest.mark.parametrize("thing", [None, 3, len, np.sum, Scaler, functools.partial(helper, 1)])
def test_what_is_not_a_python_function_is_refused(thing):
    with pytest.raises(ab.CompileError, match="takes a Python function"):
        ab.jit(thing)


def test_arguments_bind_as_in_python():
    def function(a, /, b=2, *rest, c, d=4, **named):
        return a, b, rest, c, d, named

    made = ab.jit(function)
    for args, kwargs in [((1,), {"c": 3}), ((1, 2, 3), {"c": 0, "a": 5, "self": 6})]:
        assert made.run_sync(*args, **kwargs) == function(*args, **kwargs)
    with pytest.raises(TypeError, match=r"function\(\) missing 1 required keyword-only.*'c'"):
        made.run_sync(1)
    function.__defaults__, function.__kwdefaults__ = (7, 8), {"c": 9, "d": 0}
    assert made.run_sync() == (7, 8, (), 9, 0, {})


def test_a_function_whose_code_is_replaced_follows_it():
    def old(x):
        return x

    def new(x, y):
        return x + y

    made = ab.jit(old)
    assert made.run_sync(1) == 1
    old.__code__ = new.__code__
    assert made.run_sync(1, y=2) == 3


async def test_a_method_is_bound_for_every_way_of_running_it(compiles):
    two, three = Scaler(2), Scaler(3)
    assert await two.scale(5) == 10
    assert three.scale.run_sync(5, offset=1) == 16
    assert await two.scale.options(priority=1)(1) == 2
    assert Scaler.scale.run_sync(three, 1) == 3
    program = three.scale.compile(1)
    three.factor = 4
    assert await program(2) == 8
    assert [port.name for port in program.inputs] == ["x", "offset"]
    assert len(compiles) <= 1
    async with two.multiples.iterate(3) as values:
        assert [value async for value in values] == [0, 2, 4]


async def test_class_static_and_bound_methods():
    class Larger(Scaler):
        unit = 100

    assert (await Scaler.in_units(2), Larger(0).in_units.run_sync(2)) == (20, 200)
    assert (await Scaler.twice(2), Scaler(0).twice.run_sync(2)) == (4, 4)
    assert await ab.jit(Scaler(5).plain)(1) == 4


def test_concurrent_first_calls_compile_once(compiles):
    made, barrier = ab.jit(helper), threading.Barrier(6, timeout=30)

    def call(x):
        barrier.wait()
        return made.run_sync(x)

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(call, range(6))) == [1, 2, 3, 4, 5, 6]
    assert len(compiles) == 1


async def test_prepare_compiles_off_the_loop_and_runs_nothing(compiles):
    log, x = [], np.zeros(3)

    @ab.jit
    def bump(x):
        x += 1
        log.append(x)

    program = await bump.prepare(x)
    assert isinstance(program, ab.Program)
    assert not log and not x.any()
    await bump(x)
    await program(x)
    assert x.tolist() == [2, 2, 2]
    ((_, thread),) = compiles
    assert thread is not threading.current_thread()


def test_a_compiled_program_follows_helpers_and_function_arguments(monkeypatch):
    program = importable.compile(1)
    monkeypatch.setattr(this_module, "helper", lambda x: x - 1)
    assert program.run_sync(1) == 0
    assert " - " in str(program)
    apply = ab.jit(lambda f, x: f(x)).compile(helper, 1)
    assert apply.run_sync(lambda x: 5 * x, 2) == 10


def test_nothing_keeps_an_example_or_a_dropped_function_alive():
    def function(x):
        return x + 1

    x = np.ones(3)
    program, example, dropped = ab.jit(function).compile(x), weakref.ref(x), weakref.ref(function)
    del x, function
    gc.collect()
    assert example() is None
    del program
    gc.collect()
    assert dropped() is None


def call_first(callbacks, *args, **kwargs):
    callback = callbacks[0]
    return callback(args[0], step=kwargs["step"]) if kwargs else callback(args[0])


@pytest.mark.parametrize("kwargs", [{}, {"step": 2}])
async def test_a_loop_that_is_reached_through_a_value_can_be_cancelled(kwargs, processors):
    started, give_up = threading.Event(), []

    def spin(n, step=1):
        started.set()
        while not give_up:
            n += step

    async def cancel_once_started(scope):
        await trio.to_thread.run_sync(started.wait, 30, abandon_on_cancel=True)
        scope.cancel()

    guard = threading.Timer(30, give_up.append, [True])
    guard.daemon = True
    guard.start()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(cancel_once_started, nursery.cancel_scope)
        await ab.jit(call_first, processors=processors)([spin], 0, **kwargs)
    guard.cancel()
    assert nursery.cancel_scope.cancelled_caught and not give_up


def test_closures_that_are_made_afresh_share_one_compile(compiles):
    def summing(k):
        def total(n):
            result = 0
            for i in range(n):
                result += k * i
            return result

        return total

    made = ab.jit(call_first, processors=["numpy"])
    assert [made.run_sync([summing(k)], 4) for k in range(20)] == [6 * k for k in range(20)]
    assert len(compiles) == 2


def test_a_looping_method_that_is_reached_through_a_value_keeps_its_instance(compiles):
    class Counter:
        count = 0

        def advance(self, n):
            for _ in range(n):
                self.count += 1
            return self.count

    made, first, second = ab.jit(call_first), Counter(), Counter()
    assert [made.run_sync([each.advance], 3) for each in (first, second, first)] == [3, 3, 6]
    assert len(compiles) == 2


def test_a_callee_that_cannot_be_compiled_runs_as_it_is():
    def peek(n):
        for _ in range(n):
            n += 1
        return locals()["n"]

    assert ab.jit(call_first).run_sync([peek], 3) == 6


def test_an_importable_function_pickles_by_name():
    assert pickle.loads(pickle.dumps(importable)) is importable
    twin = pickle.loads(pickle.dumps(importable.options(priority=4)))
    assert (twin._options.priority, twin.run_sync(1)) == (4, 2)
    assert pickle.loads(pickle.dumps(importable.compile(1))).run_sync(1) == 2
    assert pickle.loads(pickle.dumps(Scaler(3).scale)).run_sync(2) == 6
    assert pickle.loads(pickle.dumps(Scaler.in_units)).run_sync(2) == 20


def test_a_closure_is_compiled_once_however_often_it_arrives_and_is_never_stale(compiles):
    pytest.importorskip("cloudpickle")
    base = 1

    @ab.jit(streams=1)
    def factorial(n):
        return n * factorial.run_sync(n - 1) if n else base

    assert [pickle.loads(pickle.dumps(factorial)).run_sync(n) for n in (3, 4, 5)] == [6, 24, 120]
    assert len(compiles) == 1
    base = 2
    assert pickle.loads(pickle.dumps(factorial)).run_sync(3) == 12


def test_a_function_of_a_script_can_be_sent_to_another_process(tmp_path):
    pytest.importorskip("cloudpickle")
    script = tmp_path / "script.py"
    script.write_text(
        "import pickle, sys, numpy as np, anabranch as ab\n"
        "SCALE = 3\n"
        "@ab.jit\n"
        "def total(n):\n"
        "    return np.arange(n).sum() * SCALE\n"
        "sys.stdout.buffer.write(pickle.dumps(total))\n"
    )
    parcel = subprocess.check_output([sys.executable, script])
    script.unlink()
    assert pickle.loads(parcel).run_sync(4) == 18
