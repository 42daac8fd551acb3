import json
from pathlib import Path

import pytest


@pytest.fixture
def traced(anabranch):
    assert anabranch("run job.py:halve x.npy --trace t.json --processors numpy").code == 0
    return anabranch


def test_a_compiled_program_is_checked_shown_and_run_without_its_source(anabranch):
    assert anabranch("compile job.py:halve").out.startswith("wrote halve.abp: ")
    Path("job.py").unlink()
    assert json.loads(anabranch("check halve.abp --json").out)["proved"] is True
    assert "job.py:6" in anabranch("show halve.abp").out
    assert "native f64[2]" in anabranch("show halve.abp x.npy 2").out
    assert json.loads(anabranch("run halve.abp x.npy 2 --json").out)["results"]["result_1"] == 2


def test_show_uses_example_arguments_and_runs_nothing(anabranch):
    assert "native f64[2]" in anabranch("show job.py:halve x.npy 1.0").out
    answer = anabranch("show job.py:echo 1 --json")
    assert "echo" in json.loads(answer.out)["functions"] and not answer.err


def test_a_saved_programs_kernels_are_found_in_a_file(anabranch):
    Path("job.py").write_text(
        "import anabranch as ab\n"
        "twice = ab.kernel('double')(lambda x: 2 * x)\n"
        "def apply(x):\n    return twice(x) + 1\n"
    )
    assert anabranch("compile job.py:apply").code == 0
    answer = anabranch("run apply.abp 3")
    assert answer.code == 2 and "calls 'double'" in answer.err and "--kernels FILE.py" in answer.err
    answer = anabranch("run apply.abp 3 --kernels job.py --json")
    assert json.loads(answer.out)["results"] == {"result": 7}


def test_a_damaged_program_fails_its_check(anabranch):
    anabranch("compile job.py:halve -o p.abp")
    Path("p.abp").write_bytes(Path("p.abp").read_bytes()[:-9])
    answer = anabranch("check p.abp")
    assert (answer.code, answer.err.count("\n")) == (1, 1)
    assert "p.abp" in answer.err


def test_view_needs_only_the_trace_file(traced):
    Path("job.py").unlink()
    everything = traced("view t.json --all").out
    assert all(word in everything for word in ("Hottest", "x = x / 2", "goto", "Kernels", "Memory"))
    assert "Hottest" not in traced("view t.json --source --run 1 --stream 0").out
    found = json.loads(traced("view t.json --json").out)
    assert [(loop["line"], loop["trips"]) for loop in found["loops"]] == [(5, 3)]


def test_view_filters_by_time_and_writes_files(traced):
    assert "from 1 µs to 5 µs" in traced("view t.json --from 1us --to 0.000005 --all").out
    for name, start in (("t.svg", "<svg"), ("t.html", "<!DOCTYPE"), ("part.json", "{")):
        assert traced(f"view t.json --width 120 -o {name}").code == 0
        assert Path(name).read_text(encoding="utf-8").startswith(start)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("view gone.json", "gone.json: no such file"),
        ("view x.npy", "not an anabranch trace"),
        ("view t.json --run 7", "no run 7"),
        ("view t.json --from 1h", "not a time"),
        ("view t.json -o t.png", ".svg or .html"),
        ("compile job.py:halve -o job.py", "must end in .abp"),
        ("dance", "invalid choice"),
    ],
)
def test_bad_input_names_its_cause(traced, line, cause):
    answer = traced(line)
    assert (answer.code, answer.err.count("\n"), answer.out) == (2, 1, "")
    assert cause in answer.err


@pytest.mark.parametrize("command", ["run", "compile", "show", "check", "view"])
def test_every_command_has_help_with_an_example(anabranch, command, capsys):
    with pytest.raises(SystemExit) as leaving:
        anabranch(f"{command} --help")
    text = capsys.readouterr().out
    assert leaving.value.code == 0
    assert f"example:\n  anabranch {command} " in text
    assert max(map(len, text.splitlines())) <= 80
    assert command in anabranch("").out
