import dataclasses
import itertools

import numpy as np
import pytest
from msgspec.structs import replace

import anabranch as ab
from anabranch.program.tasks import (
    Call,
    Emit,
    EventRecord,
    EventWait,
    Free,
    Identity,
    Kernel,
    LabelGoto,
    LabelSet,
    LabelSwitch,
    Return,
    Stream,
    StreamActive,
    StreamSwitch,
)
from anabranch.program.verifier import subject, verify_code
from benchmarks.programs.workloads import WORKLOADS


def verify(*streams):
    return ab.verify(ab.Program(streams, ["x", "p"], {"one": 1, "rows": slice(1)}))


def sine(source, target, **rest):
    return Kernel("np.sin", [source], [target], **rest)


def branch(then, otherwise):
    return LabelSwitch("p", [otherwise, then], truth=True)


@pytest.mark.parametrize(
    ("streams", "message"),
    [
        ([], "has no streams"),
        ([[LabelGoto("L")]], "label 'L', which is never set"),
        ([[LabelSwitch("p", [], "L")]], "label 'L', which is never set"),
        ([[LabelSet("L"), LabelSet("L")]], r"task 1 \(LabelSet\) sets label 'L', as does"),
        ([[LabelGoto("L")], [LabelSet("L")]], "label 'L' of stream 1"),
        ([[sine("x", "y", on_error="L"), LabelSet("L")]], "which catches none"),
        ([[StreamActive(1)]], "activates stream 1"),
        ([[StreamActive(0)], []], "activates stream 0"),
        ([[StreamSwitch("x", "lt", "p", -1)], []], "activates stream -1"),
        ([[EventWait("e")], [EventWait("e")]], "one event for each stream"),
        ([[EventRecord("")]], "empty name"),
        ([[], [Return()]], "not on stream 0"),
        ([[], [Emit("x")]], "not on stream 0"),
        ([[sine("ghost", "y")]], "reads slot 'ghost', which nothing sets"),
        ([[Free(["ghost"])]], "clears slot 'ghost'"),
        ([[sine("x", "one")]], "the constant 'one'"),
        ([[Free(["one"])]], "the constant 'one'"),
        ([[Kernel("nonesuch", ["x"])]], "names no op"),
        ([[Kernel("np.sum", ["x"], [], ["a", "axis"])]], "keywords"),
        ([[Identity(["x"], ["a", "b"])]], "one target"),
        ([[Identity(["x"], ["a"], moves=["p"])]], "not among its sources"),
        ([[Identity(["x"], ["a"], casts={"x": "int8"})]], "not among its targets"),
        ([[Identity(["x"], ["a"], casts={"a": "float9"})]], "no dtype"),
        ([[Call("f", [], "y")]], "no function"),
        ([[Call("main", ["x"], "y")]], "passes 1 inputs"),
    ],
)
def test_a_name_that_refers_to_nothing_is_refused(streams, message):
    with pytest.raises(ab.ProgramError, match=message) as caught:
        verify(*streams)
    assert "\n  " in str(caught.value)


def test_a_race_names_both_tasks_the_slot_and_the_fix():
    with pytest.raises(ab.ProgramError) as caught:
        verify([StreamActive(1), Kernel("add", ["y", "x"], ["z"]), Return("z")], [sine("x", "y")])
    assert str(caught.value) == (
        "race: stream 0, task 1 (add) reads slot 'y' while stream 1, task 0 (np.sin) may be "
        "writing it.\n  Record an event after the write and wait for it before the read."
    )


@pytest.mark.parametrize(
    ("before", "beside", "message"),
    [
        ([], Free(["x"]), "clearing it"),
        ([], Identity(["x"], ["z"], moves=["x"]), "clearing it"),
        ([], sine("p", "y"), "writes slot 'y'"),
        ([], Kernel("iadd", ["x", "one"], ["z"]), "in place"),
        ([], Kernel("np.exp", ["p", "x"], [], ["out"]), "in place"),
        ([], Kernel("np.exp", ["p", "x"]), "in place"),
        ([Kernel("getitem", ["x", "rows"], ["v"])], Kernel(".fill", ["v", "one"]), "slot 'v'"),
        (
            [Kernel("@T", ["x"], ["t"]), LabelSet("L"), Identity(["t"], ["v"])],
            Kernel("setitem", ["v", "rows", "one"]),
            "through slot 'v'",
        ),
    ],
)
def test_changing_what_another_stream_uses_is_a_race(before, beside, message):
    side = [sine("x", "y"), EventRecord("done")]
    with pytest.raises(ab.ProgramError, match=f"race.*{message}"):
        verify([*before, StreamActive(1), beside, EventWait("done")], side)
    assert verify([*before, StreamActive(1), EventWait("done"), beside], side).proved


def test_writing_a_copy_is_no_race():
    main = [Kernel(".copy", ["x"], ["c"]), StreamActive(1), Kernel("iadd", ["c", "x"], ["c"])]
    assert verify(main, [sine("x", "y")]).proved


def test_order_carries_through_a_third_stream():
    first = Stream([sine("x", "a"), EventRecord("a"), EventRecord("first")], head=True)
    second = Stream([EventWait("a"), StreamActive(3)], head=True)
    third = [sine("a", "b"), EventRecord("b")]
    assert verify([EventWait("b"), Kernel("add", ["a", "b"], ["c"])], first, second, third).proved


def test_returning_joins_the_side_streams():
    assert verify([StreamActive(1), Return("y")], [sine("x", "y")]).proved


def test_a_certain_deadlock_says_who_waits_for_what():
    main = [StreamActive(1), EventWait("b"), EventRecord("a")]
    with pytest.raises(
        ab.ProgramError, match=r"stream 0.*event 'b'.*stream 1.*event 'a'"
    ) as caught:
        verify(main, [EventWait("a"), EventRecord("b")])
    assert isinstance(caught.value, ab.DeadlockError)


@pytest.mark.parametrize(
    ("main", "message"),
    [
        ([sine("y", "z"), sine("x", "y")], "task 0 .* 'y', which may not be set"),
        ([Free(["x"]), Return("x")], r"after stream 0, task 0 \(Free\)"),
        ([Identity(["x"], ["y"], ["x"]), LabelSet("L"), Return("x")], "has cleared it"),
        ([branch("a", "b"), LabelSet("a"), sine("x", "y"), LabelSet("b"), Return("y")], "task 4"),
        ([LabelSet("L"), sine("x", "y"), Free(["x"]), LabelGoto("L")], "task 1 .* after .* task 2"),
        ([LabelSet("L", counts="n")], "'n', which may not be set"),
        ([LabelSet("L", catches="e"), Return("e")], "'e', which may not be set"),
        (
            [sine("x", "y", on_error="h"), Return(), LabelSet("h", catches="e"), Return("y")],
            "task 3 .* 'y', which may not be set",
        ),
        (
            [
                Free(["x"], on_error="h"),
                sine("p", "x", on_error="h"),
                Return(),
                LabelSet("h", catches="e"),
                Return("x"),
            ],
            "has cleared it",
        ),
    ],
)
def test_a_read_of_a_slot_that_some_path_leaves_unset_is_refused(main, message):
    with pytest.raises(ab.ProgramError, match=message):
        verify(main)


@pytest.mark.parametrize(
    "main",
    [
        [sine("x", "y"), Free(["y"]), Free(["y"])],
        [Return(), sine("y", "y")],
        [
            *(branch("a", "b"), LabelSet("a"), sine("x", "y"), LabelGoto("c")),
            *(LabelSet("b"), Kernel("raise", ["x"]), LabelSet("c"), Return("y")),
        ],
        [sine("x", "x", on_error="h"), Return(), LabelSet("h", catches="e"), sine("e", "x")],
    ],
)
def test_what_cannot_go_wrong_is_proved(main):
    assert verify(main).proved


@pytest.mark.parametrize(
    ("streams", "reason"),
    [
        ([[StreamSwitch("x", "lt", "p", 1)], []], "on a condition"),
        ([[StreamActive(1)], [LabelSet("L")]], "on a side stream"),
        ([[StreamActive(1), LabelSet("L")], [sine("x", "y")]], "before stream 1 is joined"),
        ([[EventRecord("e"), LabelSet("L"), EventWait("e")]], "before event 'e' is waited for"),
        ([[StreamActive(1), StreamActive(2), EventWait("e")], *[[EventRecord("e")]] * 2], "order"),
    ],
)
def test_other_programs_are_valid_but_unproved(streams, reason):
    verdict = verify(*streams)
    assert not verdict
    assert reason in verdict.reason


def test_a_race_beyond_the_next_label_is_still_named():
    with pytest.raises(ab.ProgramError, match=r"race: stream 0, task 2.*'y'"):
        verify([StreamActive(1), LabelSet("L"), sine("y", "z")], [sine("x", "y"), EventRecord("e")])


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_workload_is_proved(name):
    assert ab.verify(ab.jit(WORKLOADS[name][0]).compile()).proved


def test_deleting_any_wait_of_a_compiled_program_is_caught():
    code = ab.jit(WORKLOADS["fan_out"][0], streams=4).compile().code
    (function,) = code.functions
    waits = [
        (number, at)
        for number, stream in enumerate(function.streams)
        for at, task in enumerate(stream.tasks)
        if isinstance(task, EventWait)
    ]
    assert waits
    for number, at in waits:
        streams = list(function.streams)
        kept = streams[number].tasks
        streams[number] = replace(streams[number], tasks=[*kept[:at], *kept[at + 1 :]])
        broken = dataclasses.replace(
            code, functions=[dataclasses.replace(function, streams=streams)]
        )
        with pytest.raises(ab.ProgramError, match="race"):
            verify_code(broken)


def unset_read_on_some_path(main):
    """The same question as the verifier's, answered by trying every state."""
    labels = {task.label: at for at, task in enumerate(main) if isinstance(task, LabelSet)}
    waiting, seen = [(0, frozenset({"x", "p"}))], set()
    while waiting:
        at, known = state = waiting.pop()
        if state in seen or at == len(main):
            continue
        seen.add(state)
        task = main[at]
        if not known.issuperset(task.reads):
            return True
        known = known.difference(getattr(task, "slots", ())).union(task.writes)
        targets = (
            [labels[label] for label in task.labels] if type(task) is LabelSwitch else [at + 1]
        )
        waiting += [(target, known) for target in targets]
    return False


def test_unset_reads_agree_with_a_search_of_every_state():
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(400):
        slots, labels = (
            rng.choice([*"xxab"], (12, 2)).tolist(),
            rng.choice([*"KLM"], (12, 2)).tolist(),
        )
        main = [
            [sine("p", a), sine("p", a), sine(a, b), Free([a]), branch(*pair)][rng.integers(5)]
            for (a, b), pair in zip(slots, labels, strict=True)
        ] + [sine("p", "a"), sine("p", "b")]
        for label in "KLM":
            main.insert(rng.integers(len(main)), LabelSet(label))
        try:
            refused = not verify(main).proved
        except ab.ProgramError:
            refused = True
        assert refused == unset_read_on_some_path(main), main
        outcomes.append(refused)
    assert 40 < sum(outcomes) < 360


def test_the_work_of_a_proof_grows_linearly(monkeypatch):
    def work(count):
        main, sides = [], []
        for n in range(count):
            main += [Identity(["one"], [f"n{n}"]), LabelSet(f"L{n}", counts=f"n{n}")]
            main += [StreamActive(n + 1), EventWait(f"e{n}"), branch(f"L{n}", f"M{n}")]
            main += [LabelSet(f"M{n}"), sine(f"y{n}", "x")]
            sides.append([sine("x", f"y{n}"), EventRecord(f"e{n}")])
        steps = itertools.count()
        monkeypatch.setattr(subject, "breathe", lambda: next(steps))
        assert verify(main, *sides).proved
        return next(steps)

    assert work(3000) < 11 * work(300)


def test_a_program_that_is_too_costly_to_follow_is_left_unproved(monkeypatch):
    monkeypatch.setattr(subject, "_WORK_ALLOWED_ANYWAY", 0)
    side = [*[Free(["p"])] * 400, EventRecord("e")]
    assert "tangled" in verify([StreamActive(1), EventWait("e")] * 400, side).reason
