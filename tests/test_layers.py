"""Imports go one way through the package."""

import ast
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "src" / "anabranch"

BOTTOM = {"errors", "source", "gil", "cpus"}
#: What each layer may import, along with whatever those may. All else is on top of these.
RESTS_ON = {
    **{name: set() for name in BOTTOM},
    "ops": BOTTOM,
    "graph": {"ops"},
    "program": {"ops"},
    "frontend": {"graph"},
    "compiler": {"graph", "program"},
    "native": {"program"},
    "traces": {"program"},
    "runtime": {"native", "traces"},
}


def beneath(layer):
    return RESTS_ON[layer].union(*map(beneath, RESTS_ON[layer]))


def imported_modules(path):
    """Every name that a file imports, within functions and for type checking too."""
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", sorted(RESTS_ON))
def test_a_layer_imports_only_what_is_beneath_it(layer):
    files = [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]
    allowed = [["anabranch", name] for name in beneath(layer) | {layer}]
    upward = [
        f"{path.relative_to(PACKAGE)} imports {module}"
        for path in files
        for module in imported_modules(path)
        if module.split(".")[0] == "anabranch" and module.split(".")[:2] not in allowed
    ]
    assert files
    assert upward == []


def test_importing_the_package_leaves_the_heavy_libraries_for_later():
    script = (
        "import sys, numpy, trio; before = set(sys.modules); import anabranch;"
        "print(*sys.modules.keys() - before)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "anabranch" in loaded
    assert {"rich", "llvmlite", "onnx", "asyncio"}.isdisjoint(loaded)
