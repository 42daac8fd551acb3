import sys
from typing import NamedTuple

import numpy as np
import pytest

from anabranch.cli import main

SOURCE = """\
import numpy as np

def halve(x, limit=1.0):
    steps = 0
    while np.abs(x).max() > limit:
        x = x / 2
        steps += 1
    return x, steps

def echo(value):
    print("chatter")
    return value

def pick(x, i):
    return x[i]

def forever(x):
    while True:
        x = x + 1

def count(n):
    for i in range(n):
        yield np.full(2, i)

def root(x):
    return np.sqrt(x)

if __name__ == "__main__":
    raise SystemExit("the main block ran")
"""


class Answer(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def anabranch(tmp_path, monkeypatch, capsys):
    """The command, in a folder that has job.py and x.npy."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setenv("COLUMNS", "80")
    (tmp_path / "job.py").write_text(SOURCE)
    np.save("x.npy", np.array([8.0, -2.0]))

    def command(line, *words):
        code = main([*line.split(), *words])
        return Answer(code, *capsys.readouterr())

    yield command
    for name in ("job", "job_as_target"):
        sys.modules.pop(name, None)
