import numpy as np
import pytest

import anabranch as ab
from anabranch import tasks as t
from anabranch.program.listing import listing
from anabranch.program.notation import describe_constant, describe_task
from benchmarks.programs.workloads import WORKLOADS


def smooth(x, report):
    while x.max() > 0.5:
        x = np.unique(x[1:]) * 0.5
        report(x)
    return x


def row(text, *words):
    return next(line for line in text.splitlines() if all(word in line for word in words))


def test_a_listing_shows_labels_constants_lines_and_processors():
    text = str(ab.jit(smooth).compile())
    first = smooth.__code__.co_firstlineno
    assert text.startswith("function smooth(%x, %report)\nstream 0\n")
    assert row(text, "switch", "-> [L")
    assert row(text, "%x[1:]", "untried", f"test_listing.py:{first + 2}")
    assert row(text, "np.unique(", "numpy no native kernel")
    summary = text.partition("by source line")[2]
    assert row(summary, f":{first + 2}", "1 numpy  np.unique: no native kernel")
    assert row(summary, f":{first + 3}", "1 opaque")


def test_a_listing_says_when_native_code_is_turned_off():
    text = str(ab.jit(smooth).compile().options(processors=["numpy"]))
    assert row(text, "* 0.5", "numpy")
    assert row(text, "mul: the native processor is not in use")


def test_what_specialising_found_replaces_what_was_expected():
    program = ab.Program([[t.Kernel("neg", ["x"], ["y"]), t.Kernel("abs", ["y"], ["z"])]], ["x"])
    notes = {("main", 0, 0): (True, "f64[n]"), ("main", 0, 1): (False, "a complex operand")}
    text = listing(program.code, notes)
    assert row(text, "-%x", "native f64[n]")
    assert row(text, "abs(%y)", "numpy a complex operand")


def test_compiling_for_examples_shows_the_native_types():
    text = str(ab.jit(lambda a: np.exp(a).sum()).compile(np.ones(64, np.float32)))
    assert row(text, "np.exp(%a)", "native f32")


def test_a_listing_shows_the_kernel_that_was_selected():
    @ab.kernel(rows=["float32", "float64"], pure=True)
    def double(x):
        return 2 * x

    text = str(ab.jit(lambda x: double(x)).compile(np.ones(2, np.float16)))
    assert row(text, "double(%x)", "numpy") and row(text, "double(float32)", "casting")


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda a, b: (a - b) * (a + b), "(%a - %b) * (%a + %b)"),
        (lambda a, b: a - (b - a) - b, "%a - (%b - %a) - %b"),
        (lambda a, b: (-a) ** 2 + -(b**2), "(-%a) ** 2 + -%b ** 2"),
        (lambda a, b: (a**b) ** 2, "(%a ** %b) ** 2"),
        (lambda a, b: (a < b) == (b < a), "(%a < %b) == (%b < %a)"),
        (lambda a, b: (a @ b).T[:, b].sum(axis=0), "(%a @ %b).T[:, %b].sum(axis=0)"),
    ],
)
def test_a_chain_of_kernels_reads_as_the_expression_that_it_computes(function, text):
    assert row(str(ab.jit(function).compile()), f"= {text} ")


def test_only_the_frees_at_a_branch_and_those_written_by_hand_are_shown():
    text = str(ab.jit(lambda p, a, b: -a * 2 if p else -b * 2).compile())
    frees = [line.partition("free ")[2] for line in text.splitlines() if "free" in line]
    assert frees == ["%b, %p", "%a, %p"]
    assert row(str(ab.Program([[t.Free(["x"])]], ["x"])), "free %x")


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_listing_fits_a_terminal(name):
    program = ab.jit(WORKLOADS[name][0], processors=["numpy"]).compile()
    assert max(map(len, str(program).splitlines())) <= 100


def test_a_long_task_is_wrapped_and_loses_nothing():
    names = [f"operand{n}" for n in range(40)]
    text = str(ab.Program([[t.Kernel("make_tuple", names, ["y"])]], names))
    assert max(map(len, text.splitlines())) <= 100
    assert all(text.count(f"%{name},") == 2 for name in names[:-1])


def test_every_kind_of_task_has_a_line():
    lines = {
        "%y = np.sum(%x, axis=1)": t.Kernel("np.sum", ["x", "one"], ["y"], ["axis"]),
        "%y = %x.reshape(1)": t.Kernel(".reshape", ["x", "one"], ["y"]),
        "await identity(%x)": t.Host("identity", ["x"]),
        "L: count %n": t.LabelSet("L", counts="n"),
        "%x += 1": t.Kernel("iadd", ["x", "one"], ["x"]),
        "%y = [%x, 1]": t.Kernel("make_list", ["x", "one"], ["y"]),
        "goto L": t.LabelGoto("L"),
        "switch %x -> [A, B] else L": t.LabelSwitch("x", ["A", "B"], "L"),
        "activate stream 1": t.StreamActive(1),
        "activate stream 1 if %x <= 1": t.StreamSwitch("x", "le", "one", 1),
        "record e": t.EventRecord("e"),
        "wait e": t.EventWait("e"),
        "%a, %b = move %x, 1 as int8": t.Identity(["x", "one"], ["a", "b"], ["x"], {"b": "int8"}),
        "free %a, %b": t.Free(["a"], ["b"]),
        "%y = call f(%x)": t.Call("f", ["x"], "y"),
        "emit %y": t.Emit("y"),
        "return": t.Return(),
    }
    program = ab.Program([[*lines.values()]], ["x"], {"one": 1})
    assert [describe_task(task, program.code.functions[0]) for task in lines.values()] == [*lines]
    assert "the program is invalid" in str(program)


def test_the_users_text_cannot_break_a_line_and_their_repr_is_not_called():
    class Loud:
        def __repr__(self):
            raise AssertionError

    text = str(ab.Program([[t.Kernel("neg", ["a\n\x1b[2J"], ["y"])]], ["a\n\x1b[2J"]))
    assert "\x1b" not in text
    assert describe_constant((Loud(), np.ones((2, 3)), 1 << 99999)) == (
        "(<Loud>, <float64[2, 3]>, <int of 100000 bits>)"
    )
