"""Build the sdist and, from it, the wheel; then use the wheel away from the checkout."""

import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent

USERS_FILE = """\
import importlib.resources
import sys

import numpy as np
import trio

import anabranch as ab


@ab.jit
def halve(x, limit):
    steps = 0
    while np.abs(x).max() > limit:
        x = x / 2
        steps += 1
    return x + steps


if __name__ == "__main__":
    assert ab.__file__.startswith(sys.prefix), ab.__file__
    assert importlib.resources.files(ab).joinpath("py.typed").is_file()
    x = np.linspace(0, 1e6, 1000)
    want = halve.__wrapped__(x, 1e-3)
    assert np.array_equal(trio.run(halve, x, 1e-3), want)
    assert np.array_equal(halve.run_sync(x, 1e-3), want)
    np.save("x.npy", x)
    np.save("want.npy", want)
"""
SAME_FILES = "import numpy as np; assert np.array_equal(np.load('got.npy'), np.load('want.npy'))"


def check(folder: Path) -> None:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["ANABRANCH_CACHE"] = str(folder / "cache")

    def run(*command: str | Path) -> None:
        subprocess.run(command, cwd=folder, env=environment, check=True)

    run(sys.executable, "-m", "build", "--outdir", "dist", CHECKOUT)
    (wheel,) = folder.glob("dist/*.whl")
    venv.create(folder / "env", with_pip=True, symlinks=os.name != "nt")
    scripts = folder / "env" / ("Scripts" if os.name == "nt" else "bin")
    run(scripts / "python", "-m", "pip", "install", "--quiet", wheel)
    (folder / "mine.py").write_text(USERS_FILE)
    run(scripts / "python", "mine.py")
    run(scripts / "anabranch", "run", "mine.py:halve", "x.npy", "1e-3", "-o", "got.npy")
    run(scripts / "python", "-c", SAME_FILES)
    print(f"{wheel.name} installs and runs")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        check(Path(temporary).resolve())
