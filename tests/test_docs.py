"""Every Python example in the manual runs."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
_BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def examples(text):
    """A page's Python blocks as one module, each line where it is on the page."""
    lines = []
    for block in _BLOCK.finditer(text):
        lines += [""] * (text.count("\n", 0, block.start(2)) - len(lines))
        lines += textwrap.dedent(block[2]).splitlines()
    return "\n".join(lines)


PAGES = {
    path.relative_to(ROOT).as_posix(): source
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if (source := examples(path.read_text(encoding="utf-8")))
}


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_of_a_page_run_in_order(page, tmp_path):
    # Not named after the page: a file called onnx.py would hide the library.
    script = tmp_path / "example.py"
    script.write_text(PAGES[page], encoding="utf-8")
    done = subprocess.run(
        [sys.executable, "-X", "utf8", script],
        cwd=tmp_path,
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert done.returncode == 0, f"line numbers are those of {page}\n{done.stderr}"


def test_examples_keep_their_line_numbers_and_other_blocks_are_left_out():
    page = "Title\n```python\na = 1\n```\n```sh\nls\n```\n- item\n  ```python\n  b = a\n  ```\n"
    assert examples(page).splitlines() == ["", "", "a = 1", *[""] * 6, "b = a"]
