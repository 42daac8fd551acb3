import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

NUMPY = "--processors numpy"


def test_a_function_runs_on_a_file_and_a_literal_and_its_result_is_saved(anabranch):
    answer = anabranch("run job.py:halve x.npy 0.5 -o out.npz")
    assert (answer.code, answer.err) == (0, "")
    assert "float64[2]" in answer.out and "-0.125" in answer.out
    with np.load("out.npz") as saved:
        np.testing.assert_equal(dict(saved), {"result_0": [0.5, -0.125], "result_1": 4})


@pytest.mark.parametrize(
    ("word", "value"),
    [
        ("-1e-3", -0.001),
        ("-inf", "-inf"),
        ("(1, [None, True])", [1, [None, True]]),
        ("'a=b.npy'", "a=b.npy"),
        ("value=3", 3),
        ("int8:[1]", {"dtype": "int8", "shape": [1], "values": [1], "min": 1, "mean": 1, "max": 1}),
    ],
)
def test_literals_arrive_as_typed_and_json_holds_nothing_else(anabranch, word, value):
    answer = anabranch("run job.py:echo --json", word)
    results = json.loads(answer.out)["results"]
    assert results.get("result", list(results.values())) == value
    assert answer.err == "chatter\n"


def test_an_npz_gives_its_arrays_by_name_in_order_or_one_alone(anabranch):
    np.savez("named.npz", limit=4.0, x=[8.0])
    np.savez_compressed("plain.npz", [8.0], 4.0)
    np.savez("one.npz", anything=[8.0])
    for words in (
        "named.npz",
        "plain.npz",
        "named.npz:x limit=4",
        "x=one.npz limit=4",
        "one.npz 4",
    ):
        answer = anabranch(f"run job.py:halve {words} --json {NUMPY}")
        assert json.loads(answer.out)["results"]["result_1"] == 1


def test_a_generator_is_run_to_its_end(anabranch):
    assert "yielded  int" in anabranch(f"run job.py:count 3 -o all.npy {NUMPY}").out
    np.testing.assert_equal(np.load("all.npy"), [[0, 0], [1, 1], [2, 2]])


def test_an_onnx_model_runs_and_its_outputs_keep_their_names(anabranch):
    text = """<ir_version: 8, opset_import: ["" : 17]>
    twice (double[2] x) => (double[2] doubled) { doubled = Add(x, x) }"""
    onnx.save(onnx.parser.parse_model(text), "twice.onnx")
    answer = anabranch("run twice.onnx x=x.npy --json")
    assert json.loads(answer.out)["results"]["doubled"]["values"] == [16, -4]
    assert "missing a required argument: 'x'" in anabranch("run twice.onnx").err


def test_trace_takes_no_argument_for_its_file(anabranch):
    before = Path("x.npy").read_bytes()
    answer = anabranch(f"run job.py:halve --trace x.npy --live {NUMPY}")
    assert "3 trips" in answer.out and "job.py:5" in answer.out
    assert Path("x.npy").read_bytes() == before


def test_a_timeout_stops_the_run_and_keeps_its_trace(anabranch):
    answer = anabranch("run job.py:forever x.npy --timeout 300ms --trace t.json -o out.npy")
    assert (answer.code, answer.err) == (
        124,
        "anabranch: forever was stopped after 0.3 s by --timeout\n",
    )
    assert "cancelled" in answer.out and "cancelled" in anabranch("view t.json").out
    assert not Path("out.npy").exists()


def test_an_error_is_one_line_that_names_the_users_line(anabranch):
    answer = anabranch("run job.py:pick x.npy 5 --json")
    assert answer.code == 1
    assert answer.err.startswith("anabranch: job.py:15: IndexError: index 5 is out of bounds")
    assert json.loads(answer.out) == {"ok": False, "error": answer.err[11:-1]}
    frames = anabranch("run job.py:pick x.npy 5 --traceback").err
    assert frames.count("File ") == 1 and "return x[i]" in frames


@pytest.mark.filterwarnings("ignore:invalid value")
def test_stop_at_nan_names_the_line(anabranch):
    assert "nan" in anabranch("run job.py:root x.npy").out
    assert "gave a NaN at job.py:26" in anabranch("run job.py:root x.npy --stop-at-nan").err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("gone.py:f", "gone.py: no such file"),
        ("job.py:[bold]", "no '[bold]' in job.py. It has: halve, echo"),
        ("job.py", "name a function"),
        ("job.py:np", "not a function"),
        ("broken.py:f", "broken.py:1: SyntaxError"),
        ("job.py:halve", "halve(x, limit=1.0): halve() missing 1 required"),
        ("job.py:halve 1 2 3", "3 were given"),
        ("job.py:halve x=1 x=2", "'x' is given twice"),
        ("job.py:halve gone.npy", "gone.npy: no such file"),
        ("job.py:halve objects.npy", "dtype object"),
        ("job.py:halve objects.npz", "dtype object"),
        ("job.py:halve cut.npy", "cut.npy is damaged"),
        ("job.py:halve text.npy", "not a NumPy file"),
        ("job.py:halve objects.npz:y", "no array 'y'. It has: x"),
        ("job.py:halve data.csv", "cannot read the argument 'data.csv'"),
        ("job.py:halve 1,5", "ambiguous"),
        ("job.py:halve x.npy -o job.py", "must end in .npy or .npz"),
        ("job.py:halve x.npy -o no/out.npz", "no folder"),
        ("job.py:halve x.npy -o out.npy", "2 parts"),
        ("job.py:halve x.npy --timeout soon", "not a time"),
        ("job.py:halve x.npy --processors gpu", "gpu"),
        ("job.py:halve x.npy --fast", "--fast"),
        ("text.npy", "text.npy"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(anabranch, line, cause):
    np.save("objects.npy", np.array([{}]))
    np.savez("objects.npz", x=np.array([{}]))
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-4])
    Path("text.npy").write_text("1,2")
    Path("broken.py").write_text("def f(:")
    answer = anabranch(f"run {NUMPY} {line}")
    assert (answer.code, answer.err.count("\n")) == (2, 1)
    assert cause in answer.err


def test_the_module_is_the_command_and_copes_with_an_ascii_pipe(anabranch, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    words = f"-m anabranch run job.py:halve x.npy --trace {NUMPY}".split()
    assert "3 trips" in subprocess.check_output([sys.executable, *words], text=True)


def test_the_live_view_leaves_only_the_result_in_a_pipe(anabranch):
    assert anabranch("run job.py:halve x.npy --live") == anabranch("run job.py:halve x.npy")


def test_an_interrupt_has_its_own_exit_code(anabranch):
    Path("job.py").write_text("def stop():\n    raise KeyboardInterrupt\n")
    assert anabranch("run job.py:stop") == (130, "", "anabranch: interrupted\n")
