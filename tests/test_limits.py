"""Each limit in docs/limits.md that its own folder's tests do not reach."""

import os
import struct
import tracemalloc
from itertools import pairwise

import pytest

import anabranch as ab
from anabranch import tasks as t
from anabranch.program.code import Code, Function
from anabranch.program.saved import constants, container
from anabranch.program.verifier import verify_code
from anabranch.program.verifier.structure import MOST_TASKS
from anabranch.traces import files
from tests.program.test_loading import collection, forge, kernel, text


def refusal_in_little_memory(error, action):
    tracemalloc.start()
    try:
        with pytest.raises(error) as raised:
            action()
        assert tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()
    return str(raised.value)


def test_too_many_tasks_are_refused_before_any_is_read():
    code = Code([Function("f", [], [t.Stream([None] * (MOST_TASKS + 1))])])
    with pytest.raises(ab.ProgramError, match="1,000,001 tasks, and the limit is 1,000,000"):
        verify_code(code)


@pytest.mark.parametrize("limit", ["LARGEST_FILE", "LONGEST_DESCRIPTION"])
def test_too_large_a_program_is_neither_written_nor_read(limit, tmp_path, monkeypatch):
    path, size = tmp_path / "large.abp", 8 << 20
    monkeypatch.setattr(container, limit, size - 1)
    path.write_bytes(struct.pack("<8sQQQ", container.MAGIC, 1, size, 0))
    os.truncate(path, 64 + size)
    assert "is too large" in refusal_in_little_memory(ab.ProgramError, lambda: ab.load(path))
    with pytest.raises(ab.ProgramError, match="is too large"):
        ab.Program([[t.Return("text")]], [], {"text": "x" * size}).save(tmp_path / "new.abp")
    assert os.listdir(tmp_path) == ["large.abp"]


def test_too_large_a_trace_is_not_read(tmp_path, monkeypatch):
    path = tmp_path / "large.json"
    monkeypatch.setattr(files, "LARGEST_FILE", 8 << 20)
    path.write_bytes(bytes(files.LARGEST_FILE + 1))
    assert "is too large" in refusal_in_little_memory(ab.Error, lambda: ab.load_trace(path))


@pytest.mark.parametrize(("levels", "width"), [(constants.DEEPEST_CONSTANT + 1, 1), (8, 10)])
def test_constants_that_nest_too_deep_or_multiply_are_refused(levels, width, tmp_path):
    records = [text("leaf"), *(collection("tuple", *[n] * width) for n in range(levels))]
    path = str(tmp_path / "forged.abp")
    message = refusal_in_little_memory(ab.ProgramError, lambda: forge(path, [], records))
    assert "nest more than 64 deep, or have more than 10,000,000 items" in message


def test_a_source_line_within_too_many_calls_is_refused(tmp_path):
    source = None
    for _ in range(201):
        source = ["a.py", 1, "f", source]
    with pytest.raises(ab.ProgramError, match="within more than 200 calls"):
        forge(str(tmp_path / "forged.abp"), [kernel("make_list", source=source)])


@pytest.mark.parametrize(
    ("depth", "calls", "message"), [(33, 1, "more than 32 deep"), (7, 10, "the limit is 1,000,000")]
)
def test_a_model_that_nests_too_deep_or_multiplies_is_refused(depth, calls, message):
    helper = pytest.importorskip("onnx.helper")
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]

    def calling(level, count):
        op, domain = (f"F{level}", "local") if level < depth else ("Neg", "")
        names = ["x", *(f"t{n}" for n in range(count - 1)), "y"]
        return [helper.make_node(op, [a], [b], domain=domain) for a, b in pairwise(names)]

    functions = [
        helper.make_function("local", f"F{n}", ["x"], ["y"], calling(n + 1, calls), opsets)
        for n in range(depth)
    ]
    x, y = (helper.make_tensor_value_info(name, 1, [1]) for name in "xy")
    graph = helper.make_graph(calling(0, 1), "deep", [x], [y])
    with pytest.raises(ab.CompileError, match=message):
        ab.onnx.load(helper.make_model(graph, functions=functions, opset_imports=opsets))
