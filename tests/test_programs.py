import pickle
import threading

import numpy as np
import pytest
import trio

import anabranch as ab
from anabranch import tasks as t
from anabranch.frontend import capture
from anabranch.graph.builder import Builder
from anabranch.graph.nodes import Return
from anabranch.program.code import Port
from benchmarks.programs.workloads import fan_out


def pipeline():
    consumer = [
        t.Identity(["zero", "zero"], ["total", "taken"]),
        t.StreamActive(1),
        t.LabelSet("take", counts="taken"),
        t.EventWait("full"),
        t.Kernel("add", ["total", "item"], ["total"]),
        t.EventRecord("empty"),
        t.Kernel("lt", ["taken", "n"], ["more"]),
        t.LabelSwitch("more", ["end", "take"], truth=True),
        t.LabelSet("end"),
        t.Return("total"),
    ]
    producer = [
        t.Identity(["zero"], ["made"]),
        t.LabelSet("make", counts="made"),
        t.Kernel("mul", ["made", "x"], ["item"]),
        t.EventRecord("full"),
        t.EventWait("empty"),
        t.Kernel("lt", ["made", "n"], ["again"]),
        t.LabelSwitch("again", ["stop", "make"], truth=True),
        t.LabelSet("stop"),
    ]
    return ab.Program([consumer, producer], ["x", "n"], {"zero": 0})


async def test_a_producer_and_a_consumer_take_turns(processors):
    program = pipeline().options(processors=processors)
    assert not ab.verify(program).proved
    assert (await program(np.arange(3), n=100)).tolist() == [0, 5050, 10100]


async def test_head_streams_start_with_the_run_and_overlap():
    barrier = threading.Barrier(2, timeout=30)
    main = [t.Kernel("meet", [], ["a"]), t.EventWait("e"), t.Kernel("add", ["a", "b"], ["c"])]
    side = t.Stream([t.Kernel("meet", [], ["b"]), t.EventRecord("e")], head=True)
    program = ab.Program([[*main, t.Return("c")], side], kernels={"meet": barrier.wait})
    assert ab.verify(program).proved
    assert await program.options(runtime=ab.Runtime(workers=2))() == 1


@pytest.mark.parametrize(("x", "runs"), [(0, 3), (5, 2)])
def test_activations_count_and_a_stream_switch_goes_on_either_way(x, runs):
    main = [t.StreamActive(1), t.StreamActive(1), t.StreamSwitch("x", "lt", "one", 1)]
    log = []
    ab.Program([main, [t.Kernel(log.append, ["x"])]], ["x"], {"one": 1}).run_sync(x)
    assert log == [x] * runs


def test_a_bad_switch_index_raises_unless_there_is_a_default(processors):
    def switch(default):
        arms = [t.LabelSet("a"), t.Return("one"), t.LabelSet("b"), t.Return("i")]
        program = ab.Program([[t.LabelSwitch("i", ["a"], default), *arms]], ["i"], {"one": 1})
        return program.options(processors=processors)

    assert [switch("b").run_sync(i) for i in (0, -1, 7)] == [1, -1, 7]
    with pytest.raises(IndexError):
        switch(None).run_sync(1)


def test_identity_swaps_borrows_and_casts(processors):
    main = [
        t.Identity(["a", "b"], ["b", "a"], casts={"a": "float32"}),
        t.Identity(["b"], ["c"], moves=["b"]),
        t.Kernel("make_tuple", ["a", "c"], ["both"]),
        t.Free(["a"], ["c"]),
        t.Return("both"),
    ]
    x = np.ones(2)
    cast, same = ab.Program([main], ["a", "b"]).options(processors=processors).run_sync(x, 2 * x)
    assert same is x
    assert (cast.dtype, cast.tolist()) == (np.float32, [2, 2])


def test_an_op_may_be_a_name_a_function_or_a_kernel(processors):
    @ab.kernel(rows="float64")
    def halve(x):
        return x / 2

    main = [
        t.Kernel("sqrt", ["x"], ["x"]),
        t.Kernel(np.cumsum, ["x"], ["x"]),
        t.Kernel(halve, ["x"], ["x"]),
        t.Kernel("add", ["x"], ["x"]),
        t.Return("x"),
    ]
    program = ab.Program([main], ["x"], kernels={"add": lambda x: x + 10})
    assert program.options(processors=processors).run_sync(np.full(2, 4.0)).tolist() == [11, 12]


def test_a_function_calls_itself_and_a_compiled_one(processors):
    factorial = [
        t.LabelSwitch("n", ["base", "step"], truth=True),
        t.LabelSet("base"),
        t.Return("one"),
        t.LabelSet("step"),
        t.Kernel("sub", ["n", "one"], ["m"]),
        t.Call("main", ["m"], "below"),
        t.Kernel("mul", ["n", "below"], ["result"]),
        t.Return("result"),
    ]
    functions = {
        "factorial": ab.Program([factorial], ["n"], {"one": 1}),
        "negate": ab.jit(lambda x: -x).compile(),
    }
    main = [t.Call("factorial", ["n"], "y"), t.Call("negate", ["y"], "z"), t.Return("z")]
    program = ab.Program([main], ["n"], functions=functions)
    assert program.options(processors=processors).run_sync(25) == -15511210043330985984000000


async def test_host_tasks_await_and_emit_yields():
    send, receive = trio.open_memory_channel(2)
    send.send_nowait(1)
    send.send_nowait(2)
    send.close()
    main = [
        t.LabelSet("next"),
        t.Host("receive", [], ["item"], on_error="closed"),
        t.Emit("item"),
        t.LabelGoto("next"),
        t.LabelSet("closed", catches="error"),
    ]
    async with ab.Program([main], kernels={"receive": receive.receive}).iterate() as items:
        assert [item async for item in items] == [1, 2]


async def test_an_unproved_program_that_deadlocks_says_so():
    program = ab.Program(
        [[t.StreamSwitch("x", "gt", "zero", 1), t.EventWait("e")], [t.EventRecord("e")]],
        ["x"],
        {"zero": 0},
    )
    await program(1)
    with trio.fail_after(30), pytest.raises(ab.DeadlockError, match=r"stream 0.*'e'"):
        await program(0)


def test_an_invalid_program_never_starts():
    log = []
    program = ab.Program([[t.Kernel(log.append, ["x"]), t.LabelGoto("nowhere")]], ["x"])
    with pytest.raises(ab.ProgramError, match="nowhere"):
        program.run_sync(1)
    assert log == []


@pytest.mark.parametrize(
    ("streams", "rest", "message"),
    [
        ([t.Return()], {}, "list of streams"),
        ([[t.Return]], {}, "not a task"),
        ([[t.Kernel("neg", "xy", ["z"])]], {}, r"inputs is the string 'xy'.*\n.*\['xy'\]"),
        ([[t.Kernel("add", ["x", 1], ["z"])]], {}, "constants="),
        ([[t.EventWait(0)]], {}, "go by name"),
        ([[t.StreamSwitch("a", "<", "b", 1)]], {}, "compare"),
        ([[]], {"inputs": "xy"}, "is the string"),
        ([[]], {"kernels": {"f": 3}}, "not callable"),
    ],
)
def test_slips_of_form_are_caught_at_once(streams, rest, message):
    with pytest.raises(ab.ProgramError, match=message):
        ab.Program(streams, **rest)


def difference():
    builder = Builder("difference")
    builder.add(Return(builder.op("sub", builder.input("a"), builder.input("b"))))
    return ab.Program.from_graph(builder.graph, [Port("input.1"), Port("class")])


def test_inputs_may_have_any_names():
    program = difference()
    for each in (program, pickle.loads(pickle.dumps(program))):
        assert each.run_sync(**{"class": 1, "input.1": 5}) == each.run_sync(5, 1) == 4
    assert ab.jit(lambda a: program.run_sync(a, **{"class": 2})).run_sync(5) == 3
    for args, kwargs in [((1,), {}), ((1,), {"input.1": 2}), ((1, 2, 3), {})]:
        with pytest.raises(TypeError, match=r"Its inputs are \['input.1', 'class'\]"):
            program.run_sync(*args, **kwargs)


def test_the_stream_count_recompiles_a_graph_and_survives_pickling():
    program = ab.Program.from_graph(capture(fan_out, (None, None)).graph)
    one, four = program.options(streams=1), program.options(streams=4)
    assert len(one.code.functions[0].streams) == 1 < len(four.code.functions[0].streams)
    assert len(pickle.loads(pickle.dumps(one)).code.functions[0].streams) == 1


def test_a_program_that_arrives_twice_is_loaded_once():
    sent = pipeline().options(priority=3)
    first, second = (pickle.loads(pickle.dumps(sent)) for _ in range(2))
    assert first.run_sync(1, 4) == 10
    assert first._build() is second._build()
    assert first._options.priority == 3


@pytest.mark.parametrize("kind", [ab.Error, ab.CompileError, ab.ProgramError, ab.DeadlockError])
def test_our_errors_pickle(kind):
    error = pickle.loads(pickle.dumps(kind("why")))
    assert (type(error), error.args) == (kind, ("why",))


async def test_a_program_is_prepared_without_running():
    calls = []
    work = [t.Kernel("np.exp", ["x"], ["y"]), t.Kernel(calls.append, ["y"]), t.Return("y")]
    program = ab.Program([work], ["x"])
    assert await program.prepare(np.ones(64, np.float32)) is program
    assert "native f32[64]" in str(program) and not calls
    with pytest.raises(ab.ProgramError, match="nothing sets"):
        await ab.Program([[t.Return("unset")]]).prepare()
    compiled = ab.jit(lambda x: np.exp(x).sum()).compile()
    assert "native f64" in str(compiled.compile(np.ones(64)))
