"""Looks for a generated program that `jit` gets wrong, and cuts it down."""

import ast
import traceback

import hypothesis

from tests.differential.compare import (
    REORDERED,
    compiled,
    difference,
    load,
    outcome,
    sharing_difference,
)
from tests.differential.generator import programs


def fault(source, mode):
    """How the program behaves differently under `jit`, or None."""
    module = load(source)
    with compiled(module["program"], mode) as ours:
        for size in module["SIZES"]:
            want, want_rounded = _observe(module["program"], module["arguments"](size))
            try:
                got, got_rounded = _observe(ours, module["arguments"](size))
            except Exception:
                return traceback.format_exc(limit=-6)
            found = (
                difference(got["result"], want["result"])
                or difference(got["arguments"], want["arguments"], where="arguments")
                or difference(got_rounded, want_rounded, REORDERED, "rounded")
                or sharing_difference(got, want)
            )
            if found:
                return f"with N = {size}, {found}"
    return None


def _observe(function, arguments):
    result = outcome(function, arguments)
    return {"result": result, "arguments": dict(enumerate(arguments[1:], 1))}, arguments[0]


def for_each_program(check, seed, count):
    """Call `check(source)` on the programs that the seed stands for."""

    # Hypothesis would shrink by thousands of runs, each a compile; `shrink` needs a few dozen.
    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(programs)
    def run(source):
        check(source)

    run()


def shrink(source, still_fails):
    """Drop and unwrap statements of `program` for as long as it goes on failing."""
    module = ast.parse(source)

    def reduce(block):
        for at in reversed(range(len(block))):
            statement = block[at]
            if _holds_a_loop_together(statement):
                continue
            for replacement in ([], *_blocks(statement)):
                before = block[:]
                block[at : at + 1] = replacement
                block[:] = block or [ast.Pass()]
                if _compiles(smaller := ast.unparse(module)) and still_fails(smaller):
                    break
                block[:] = before
            else:
                for inner in _blocks(statement):
                    reduce(inner)

    while True:
        before = ast.unparse(module)
        reduce(module.body[-1].body)
        if ast.unparse(module) == before:
            return before


def _blocks(statement):
    parts = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    blocks = (getattr(part, name, []) for part in parts for name in ("body", "orelse", "finalbody"))
    return [block for block in blocks if block]


def _holds_a_loop_together(statement):
    return isinstance(statement, ast.AugAssign) and ast.unparse(statement)[:2] in ("i0", "i1", "i2")


def _compiles(source):
    try:
        compile(source, "<shrunk>", "exec")
    except SyntaxError:  # a `break` that has lost its loop
        return False
    return True


def finding(source, mode):
    """A report on a failing program, with the smallest form of it that still fails; or None."""
    if (first := fault(source, mode)) is None:
        return None
    smallest = shrink(source, lambda smaller: fault(smaller, mode) is not None)
    return f"# In mode {mode}, {fault(smallest, mode) or first}\n{smallest}\n"
