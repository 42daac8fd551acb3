"""Each demo checks its own answer against NumPy; these run them and look at what they show."""

import runpy
from pathlib import Path
from xml.etree import ElementTree

import pytest

from demos import picture

ROOT = Path(__file__).parents[1]
SHOWS = {
    "solver": "NumPy's answer",
    "branch": "of 500",
    "switch": "1,000 trips",
    "nested_loops": "in 11,999 loops",
    "growing_shapes": "1,999 trips",
    "recursion": "0.666666666667",
    "parallel_streams": "Kernels",
    "label_program": "test:  5 trips",
    "early_release": "peak 16 MB",
    "deadline": "cancelled after",
    "await_and_yield": "event loop",
    "first_nan": "np.log gave a NaN at first_nan.py:",
}
TESTED_ELSEWHERE = {"picture", "service", "voice_activity", "__init__"}


@pytest.mark.parametrize("name", SHOWS)
def test_a_demo_gets_the_right_answer_and_shows_its_trace(name, capsys):
    runpy.run_path(str(ROOT / "demos" / f"{name}.py"), run_name="__main__")
    assert SHOWS[name] in capsys.readouterr().out


def test_no_demo_is_left_out():
    assert {path.stem for path in ROOT.glob("demos/*.py")} - TESTED_ELSEWHERE == set(SHOWS)


def test_the_picture_names_no_path_of_this_machine_and_fetches_nothing(tmp_path):
    picture.draw(tmp_path / "trace.svg")
    for path in (tmp_path / "trace.svg", ROOT / "docs" / "trace.svg"):
        text = path.read_text(encoding="utf-8")
        assert "parallel_streams.py:" in "".join(ElementTree.fromstring(text).itertext())
        assert str(ROOT) not in text
        assert 'url("' not in text and "@font-face" not in text
