"""Shows what native code a test really compiled, so that no test passes on NumPy alone."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from anabranch.native.llvm import machine
from anabranch.native.regions.straight import Straight
from tests.differential.compare import EXACT, compiled, difference, outcome, sharing_difference


@contextmanager
def regions():
    """The IR of each region that is compiled inside the block."""
    texts, load = [], machine.MachineCode.__init__

    def record(self, text, exports, *imports):
        if "region" in exports:
            texts.append(text)
        load(self, text, exports, *imports)

    with mock.patch.object(machine.MachineCode, "__init__", record):
        yield texts


@contextmanager
def natively(cases):
    """Inside the block, a library call has to be compiled for each of the cases."""
    compiled_calls, write = set(), Straight._generated

    def record(self, op, task, operands):
        result = write(self, op, task, operands)
        compiled_calls.update([task.outputs] * op.heavy)
        return result

    with mock.patch.object(Straight, "_generated", record):
        yield
    assert len(compiled_calls) >= len(cases)


def check(function, make=tuple, *, mode="eager", tolerance=EXACT, uses="@region"):
    """Two calls give what Python gives, and leave their arguments as Python does."""
    with regions() as texts, compiled(function, mode) as ours:
        for _ in range(2):
            mine, theirs = make(), make()
            got, want = (outcome(ours, mine), mine), (outcome(function, theirs), theirs)
            assert difference(got, want, tolerance) is None
            assert sharing_difference(got, want) is None
    assert any(uses in text for text in texts)


def in_new_process(module, function, *arguments):
    """Call a test module's function in a fresh interpreter, and give what it printed."""
    script = f"from tests.native.{module} import {function}; {function}(*{arguments!r})"
    command, root = [sys.executable, "-c", script], Path(__file__).parents[2]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout
