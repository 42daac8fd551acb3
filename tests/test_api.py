"""The public names, and the page that lists them."""

import inspect
import re
from pathlib import Path

import pytest

import anabranch as ab

PAGE = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
NAMED = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", PAGE))))


def test_the_page_names_everything_that_is_exported():
    assert {*ab.__all__, *ab.tasks.__all__} - NAMED == set()


@pytest.mark.parametrize("kind", [ab.JitFunction, ab.Program, ab.Trace, ab.Runtime])
def test_the_page_names_every_method(kind):
    methods = {name for name, _ in inspect.getmembers(kind) if not name.startswith("_")}
    assert methods - NAMED <= {"from_graph", "record_end"}


def test_the_package_tells_its_version():
    assert re.match(r"\d+\.\d+", ab.__version__)
