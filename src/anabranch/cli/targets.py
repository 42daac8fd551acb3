"""What the command works on: a function in a file, a saved program or an ONNX model."""

import importlib.machinery
import importlib.util
import inspect
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import anabranch as ab
from anabranch.api.kernels import UserKernel
from anabranch.api.runnable import Runnable
from anabranch.cli.failures import Failure, explain
from anabranch.errors import UnboundKernelsError


def load_target(text: str, kernels_file: str | None) -> Any:
    """A jit function or a Program. A saved one finds the functions that it names in a file."""
    file, _, name = text.rpartition(":")
    if not file.lower().endswith(".py"):
        file, name = text, ""
    path = _existing(file)
    match path.suffix.lower():
        case ".py":
            return _function(_import(path), path, name)
        case ".onnx":
            return _model(path)
        case _:
            return _saved(path, kernels_file)


def _existing(file: str) -> Path:
    path = Path(file)
    if not path.is_file():
        raise Failure(f"{file}: {'is a folder, not a file' if path.is_dir() else 'no such file'}")
    return path


def _saved(path: Path, kernels_file: str | None) -> ab.Program:
    """Only the file's own functions and kernels are offered, and not all that it has imported."""
    kernels = {}
    if kernels_file:
        module = _import(_existing(kernels_file))
        kernels = _defined_in(module)
        kernels |= {each.name: each for each in vars(module).values() if type(each) is UserKernel}
    try:
        return ab.load(path, kernels)
    except UnboundKernelsError as error:
        raise Failure(
            f"{path} calls {', '.join(error.names)}: define each in a Python file, and name that "
            "with --kernels FILE.py"
        ) from None


def _model(path: Path) -> Any:
    try:
        load = ab.onnx.load
    except ImportError as error:
        raise Failure(f"{error}") from None
    return load(path)


def _import(path: Path) -> ModuleType:
    """As `python FILE` would, but for its `__name__`, so that its main block does not run."""
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_as_target"
    loader = importlib.machinery.SourceFileLoader(name, str(path.resolve()))
    spec = importlib.util.spec_from_file_location(name, loader.path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.resolve().parent))
    try:
        # From its text, as a cached compile can miss an edit that is less than a second old.
        exec(loader.source_to_code(path.read_bytes(), loader.path), module.__dict__)
    except (Exception, SystemExit) as error:
        raise Failure(f"cannot import {path}: {explain(error)}") from error
    return module


def _defined_in(module: ModuleType) -> dict[str, Any]:
    return {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, Runnable)
        or (inspect.isfunction(value) and value.__module__ == module.__name__ and key[0] != "_")
    }


def _function(module: ModuleType, path: Path, name: str) -> Any:
    own = _defined_in(module)
    if not name:
        choices = [key for key, value in own.items() if isinstance(value, Runnable)] or list(own)
        if len(choices) != 1:
            raise Failure(f"name a function, as in {path}:FUNCTION. {_offer(path, choices)}")
        name = choices[0]
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            raise Failure(f"there is no {name!r} in {path}. {_offer(path, list(own))}")
        found = getattr(found, part)
    if isinstance(found, Runnable):
        return found
    if not callable(found) or inspect.isclass(found):
        raise Failure(f"{name!r} in {path} is of type {type(found).__name__}, not a function")
    return ab.jit(found)


def _offer(path: Path, names: list[str]) -> str:
    return f"It has: {', '.join(names)}." if names else f"{path.name} defines none."
