"""Where source comes from, and the wording of every refusal."""

import ast
import inspect
import linecache
import subprocess
import sys
from pathlib import Path

import pytest

import anabranch as ab
from anabranch.frontend import capture
from anabranch.frontend.context import MAX_NESTING


def refusal(function, *arguments):
    with pytest.raises(ab.CompileError) as caught:
        capture(function, arguments)
    return str(caught.value)


def test_a_function_from_a_notebook_cell(monkeypatch):
    name, text = "<cell-7>", "import math\ndef f(x):\n    return math.floor(x)\nawait_me = 1\n"
    monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
    namespace = {}
    for statement in ast.parse(text).body:
        exec(compile(ast.Module([statement], []), name, "exec"), namespace)
    assert ab.jit(namespace["f"]).run_sync(2.5) == 2


def test_lambdas_on_one_line_are_told_apart():
    first, second, third = lambda x: x + 1, lambda x: x + 2, (lambda x: lambda x: x + 3)(0)
    assert [ab.jit(f).run_sync(0) for f in (first, second, third)] == [1, 2, 3]


def test_a_function_whose_asserts_pytest_rewrote():
    def positive(x):
        assert x > 0
        return x

    assert ab.jit(positive).run_sync(1) == 1


def test_postponed_annotations_are_not_evaluated(module):
    made = module("""
        from __future__ import annotations
        def f():
            def g(x: Missing) -> list[Missing]: ...
            return g.__annotations__
    """)
    assert ab.jit(made.f).run_sync() == made.f()


def test_unreachable_nested_code_is_harmless(agree):
    def f(x):
        if 1 - 1:
            return lambda: x
        return x

    agree(f, (1,))


def test_unreadable_source_is_refused():
    message = refusal(eval("lambda: 1"))
    assert "<string>:1: the source of <lambda> cannot be read" in message
    assert "Define the function in a file or a notebook cell" in message


def test_source_that_changed_since_the_import_is_never_compiled(module):
    made = module("def f():\n    return 'imported'\ndef g():\n    return f()\n")
    Path(made.__file__).write_text("def f():\n    return 'edited'\ndef g():\n    return f()\n")
    message = refusal(made.f)
    assert f"{made.__file__}:1: the source of f no longer matches" in message
    assert "Reload the module" in message
    assert ab.jit(made.g).run_sync() == "imported"


@pytest.mark.parametrize(
    "call",
    ["locals()", "vars()", "dir()", "eval('x')", "exec('x', None, {})", "sys._getframe(0)",
     "inspect.currentframe()"],
)  # fmt: skip
def test_looking_at_the_frame_is_refused(module, call):
    made = module(f"import inspect, sys\ndef f(x):\n    return {call}")
    message = refusal(made.f, 1)
    assert f"{made.__file__}:3: " in message and f"return {call}" in message
    assert "looks at the function's Python frame" in message
    assert "Name the variables that it needs" in message


def test_the_same_functions_work_when_given_what_to_look_at(agree):
    agree(lambda x: (eval("x + 1", {"x": x}), dir(x)[0], "stack" in vars(inspect)), (1,))


@pytest.mark.skipif(sys.version_info < (3, 12), reason="new syntax")
@pytest.mark.parametrize(
    ("line", "problem", "remedy"),
    [
        ("def g[T](x: T): ...", "cannot have type parameters", "Define it at the top level"),
        ("type Pair = tuple", "a TypeAlias node cannot be compiled", "Move it into a helper"),
    ],
)
def test_newer_syntax_that_is_refused(module, line, problem, remedy):
    message = refusal(module(f"def f():\n    {line}").f)
    assert ":2: " in message and problem in message and remedy in message


def nested_calls(depth):
    return "def f(x):\n    return " + "abs(" * depth + "x" + ")" * depth


def test_nesting_is_limited(module):
    assert ab.jit(module(nested_calls(MAX_NESTING - 3)).f).run_sync(-1) == 1
    deep = module(nested_calls(150)).f
    message = refusal(deep, 1)
    assert ":2: the code nests more than 64 levels deep" in message
    assert "Give the inner parts names" in message
    assert ab.jit(lambda x: deep(x)).run_sync(-1) == 1


def test_running_out_of_stack_is_a_refusal(module):
    function, limit = module(nested_calls(60)).f, sys.getrecursionlimit()

    def descend(levels):
        return descend(levels - 1) if levels else refusal(function, 1)

    assert "nests too deeply for the stack" in descend(limit - len(inspect.stack(0)) - 120)


def test_long_chains_do_not_count_as_nesting(module):
    arms = "".join(f"    elif x == {i}:\n        y = {i}\n" for i in range(1, 300))
    choices = " ".join(f"{i} if x == {i} else" for i in range(200))
    made = module(
        f"def f(x):\n    if x == 0:\n        y = 0\n{arms}"
        f"    return y, {' + '.join(['x'] * 600)}, {'1 + x * (' * 80}1{')' * 80}, {choices} -1"
    )
    assert ab.jit(made.f).options(processors=["numpy"]).run_sync(299) == made.f(299)


def test_nested_code_is_refused_without_column_numbers(tmp_path):
    script = tmp_path / "bare.py"
    script.write_text(
        "import anabranch as ab\ndef f():\n    return lambda: 1\nab.jit(f).run_sync()"
    )
    command = [sys.executable, "-B", "-X", "no_debug_ranges", script]
    message = subprocess.run(command, capture_output=True, text=True).stderr
    assert "bare.py:3: nested code cannot be found without column numbers" in message
    assert "Run Python without -X no_debug_ranges" in message
