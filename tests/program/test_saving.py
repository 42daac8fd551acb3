import dataclasses
import math
import os
import pickle
import subprocess
import sys
import traceback
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import trio

import anabranch as ab
from anabranch import tasks as t
from benchmarks.programs.workloads import WORKLOADS

FIXTURE = Path(__file__).with_name("version1.abp")
WEIGHTS = np.arange(6.0).reshape(2, 3)
SETTINGS = {"rate": 0.5, "layers": [WEIGHTS, WEIGHTS]}
COUNTER = 0
RNG = np.random.default_rng(0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "program.abp"


@pytest.fixture
def reload(path):
    def reload(function, *examples, **kernels):
        program = (
            function if isinstance(function, ab.Program) else ab.jit(function).compile(*examples)
        )
        program.save(path)
        return ab.load(path, kernels).options(processors=["numpy"])

    return reload


def returning(value):
    return ab.Program([[t.Return("value")]], constants={"value": value})


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_workload_saves(name, reload):
    function, make_inputs = WORKLOADS[name]
    arguments = make_inputs(np.random.default_rng(0), 0.01 if name != "adaptive_ode" else 0.1)
    if name == "adaptive_ode":
        arguments = (arguments[0], 0.01, 1e-4)
    program = reload(function)
    assert ab.verify(program).proved
    np.testing.assert_equal(program.run_sync(*arguments), function(*arguments))


def careful(a, /, *rest, scale=2.0, dtype=np.float32, **named):
    assert a.ndim == 2, f"need a matrix, not {a.shape!r:>8}"
    if not isinstance(a, np.ndarray | list):
        raise TypeError("no array")
    try:
        with np.errstate(divide="raise"):
            result = np.linalg.inv(a) / (len(rest) - 1)
    except np.linalg.LinAlgError:
        result = np.zeros(a.shape, dtype)
    except (FloatingPointError, KeyError) as error:
        raise ValueError(f"bad: {error}") from error
    finally:
        named["seen"] = max(rest, key=abs, default=None)
    return result * scale * math.pi, named


def test_handlers_errstate_text_and_signatures_survive(reload, processors):
    program = reload(careful).options(processors=processors)
    for args, kwargs in [((np.eye(2), 1, -5), {"k": 1}), ((np.zeros((2, 2)),), {"scale": 1})]:
        np.testing.assert_equal(program.run_sync(*args, **kwargs), careful(*args, **kwargs))
    with pytest.raises(ValueError, match="bad: divide by zero"):
        program.run_sync(np.eye(2), 1)
    with pytest.raises(AssertionError, match="need a matrix") as caught:
        program.run_sync(np.ones(1))
    last = traceback.extract_tb(caught.tb)[-1]
    assert (last.filename, last.lineno) == ("test_saving.py", careful.__code__.co_firstlineno + 1)


def test_globals_cells_and_attributes_are_as_they_were_at_the_save(reload, monkeypatch):
    @dataclasses.dataclass
    class Model:
        bias: np.ndarray

        @ab.jit
        def apply(self, x):
            for layer in SETTINGS["layers"]:
                x = x + layer * SETTINGS["rate"]
            return x + self.bias + shift

    shift, model = 1, Model(np.ones(3))
    expected = model.apply.__wrapped__(1.0)
    program = reload(model.apply.compile())
    shift, model.bias = 2, None
    monkeypatch.setitem(SETTINGS, "rate", 9)
    np.testing.assert_equal(program.run_sync(1.0), expected)
    np.testing.assert_equal(reload(program).run_sync(x=1.0), expected)
    np.testing.assert_equal(pickle.loads(pickle.dumps(program)).run_sync(1.0), expected)


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, -(1 << 200), -0.0, math.nan, 1 - 2j, "é\0", b"\xff", ..., range(1, 9, 2)),
        *((1, (slice(1, None),)), [1, [2]], {"a": 1, (1, 2): None}, frozenset({1})),
        *(np.float16(2), np.bool(True), np.str_("ab"), np.datetime64("2020-01"), np.dtype(">i2")),
        *(np.array(3), np.empty((0, 2)), WEIGHTS.T, WEIGHTS[:, ::2], WEIGHTS.astype(">c8")),
        *(np.array(["a", "bc"]), np.array([["a"], [1]], object), np.int8, int, KeyError, np.sin),
    ],
    ids=repr,
)
def test_a_constant_comes_back_the_same(value, reload):
    loaded = reload(returning(value)).run_sync()
    assert isinstance(loaded, type(value))
    assert repr(loaded) == repr(value)
    if isinstance(value, np.ndarray):
        assert loaded.flags.fnc == value.flags.fnc


def test_a_constant_is_stored_once_and_loaded_without_a_copy(path):
    large = np.ones(1 << 20)
    returning((large, [large])).save(path)
    assert path.stat().st_size < large.nbytes + 2000
    tracemalloc.start()
    program = ab.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * large.nbytes
    ((first, (second,)),) = program.code.functions[0].constants.values()
    assert first is second and first.ctypes.data % 64 == 0


def test_no_run_and_no_caller_can_change_a_loaded_constant(reload, processors):
    def choose(how):
        target = WEIGHTS if how else np.ones(3)
        items = SETTINGS["layers"] if how else []
        if how == 1:
            for i in range(2):
                target[i] += 1
        elif how in (0, 2):
            np.add.at(target, 0, 1)
        elif how == 3:
            np.add.at(target[0], [0], 1)
        elif how == 4:
            items.append(1)
        return target

    program = reload(choose).options(processors=processors)
    for how in (1, 2, 3, 4):
        with pytest.raises(ValueError, match="read-only"):
            program.run_sync(how)
    assert program.run_sync(0).tolist() == [2, 1, 1]
    program.run_sync(5)[...] = -1
    np.testing.assert_equal(program.run_sync(5), WEIGHTS)


def test_a_result_that_is_a_loaded_constant_is_the_callers_own(reload, processors):
    def parts(given, default=WEIGHTS):
        return {"all": (WEIGHTS, WEIGHTS[1:], [default]), "list": SETTINGS["layers"], "own": given}

    loaded = reload(parts).options(processors=processors)
    given, table = np.broadcast_to(1.0, 3), {"it": loaded}
    ways = [
        loaded,
        pickle.loads(pickle.dumps(loaded, 5)),
        ab.jit(lambda x: loaded.run_sync(x)),
        ab.jit(lambda x: table["it"].run_sync(x)),
    ]
    for way in ways * 2:
        result = way.run_sync(given)
        np.testing.assert_equal(result, parts(given))
        whole, view, (default,) = result["all"]
        assert result["own"] is given and default is whole and type(result["list"]) is list
        whole[...] = view[...] = -1
        result["list"].append(None)


async def test_a_loaded_generator_yields_its_constants_as_plain_containers(reload):
    def settings():
        yield SETTINGS["layers"], {"weights": WEIGHTS}

    async with reload(settings).iterate() as values:
        layers, named = await anext(values)
    assert type(layers) is list and named["weights"].flags.writeable


def writes_a_global_array(x):
    WEIGHTS[0] = x


def rebinds_a_global(x):
    global COUNTER; COUNTER = x  # fmt: skip # noqa: E702


def calls_its_argument(f):
    return f(1)


def calls_a_method(x):
    return x.tofile("anywhere")


def uses_an_object(x):
    return x, RNG


def imports(x):
    import not_installed as _  # noqa: F401


def leaks_its_module(x):
    return globals()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (writes_a_global_array, "changes a global"),
        (rebinds_a_global, "changes a global"),
        (calls_its_argument, "only the run knows"),
        (calls_a_method, "calls a method"),
        (uses_an_object, "type Generator"),
        (imports, "imports a module"),
        (leaks_its_module, "a module's globals"),
    ],
)
def test_what_a_file_cannot_hold_is_refused_with_its_line(function, message, path):
    line = function.__code__.co_firstlineno + 1
    with pytest.raises(ab.ProgramError, match=f"test_saving.py:{line} .*{message}.*\n  "):
        ab.jit(function).compile(lambda x: x).save(path)
    assert os.listdir(path.parent) == []


def test_opaque_calls_and_kernels_are_named_and_bound_at_load(path):
    @ab.kernel("twice", pure=True)
    def double(x):
        return 2 * x

    def function(x):
        try:
            return double(x) + RNG.normal()
        except TypeError:
            print("failed")

    with pytest.warns(UserWarning, match=r"opaque calls \['normal', 'print'\].*\n.*kernels=\{"):
        assert ab.jit(function).compile().save(path) == ["twice", "normal", "print"]
    with pytest.raises(ab.ProgramError, match=r"kernels=\{'twice': \.\.\., 'print': \.\.\.\}"):
        ab.load(path, {"normal": float})
    printed = []
    for twice in (double, lambda x: x + x):
        program = ab.load(path, {"twice": twice, "normal": lambda: 1, "print": printed.append})
        assert (program.run_sync(3), program.run_sync(None)) == (7, None)
    assert printed == ["failed"] * 2


async def test_an_async_generator_saves(reload):
    async def halves(x):
        with np.errstate(all="ignore"):
            while x > 1:
                await trio.sleep(0)
                yield (x := x / 2)

    with pytest.warns(UserWarning):
        program = reload(halves, sleep=trio.sleep)
    async with program.iterate(8) as values:
        assert [value async for value in values] == [4, 2, 1]


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full(descriptor):
        raise OSError("disk full")

    returning(1).save(path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="disk full"):
        returning(2).save(path)
    assert os.listdir(path.parent) == [path.name]
    assert ab.load(path).run_sync() == 1


def test_a_constant_that_holds_itself_is_refused(path):
    ring = []
    ring.append(ring)
    with pytest.raises(ab.ProgramError, match="nested more than 64 deep"):
        returning(ring).save(path)


def test_a_file_of_the_first_version_still_runs(processors):
    # It holds `settle`: halve `x @ WEIGHTS.T` until it is under `limit`, counting the trips.
    program = ab.load(FIXTURE).options(processors=processors)
    y, trips = program.run_sync(np.ones(3), limit=2.0)
    assert (y.tolist(), y.dtype, trips) == ([0.375, 1.5], np.float32, 3)
    with pytest.raises(ValueError, match="limit 0 is not positive"):
        program.run_sync(np.ones(3), limit=0)


def test_a_loaded_program_runs_in_a_process_that_has_loaded_none():
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).run_sync([1, 1, 1])[1])"
    parcel = pickle.dumps(ab.load(FIXTURE).options(processors=["numpy"]))
    assert subprocess.check_output([sys.executable, "-c", script], input=parcel).strip() == b"4"
