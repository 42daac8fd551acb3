"""Words on the command line as the arguments of a call."""

import ast
import inspect
import math
import re
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from anabranch.api.programs import Program
from anabranch.cli.failures import Failure

_NAMED = re.compile(r"""([^\s=\[\](){}'",]+)=(.*)""", re.DOTALL)
_ARRAY_FILE = re.compile(r"(.+\.np[yz])(?::(.+))?", re.IGNORECASE | re.DOTALL)
_TYPED = re.compile(r"(bool|u?int\d+|float\d+|complex\d+):(.+)", re.DOTALL)
_NUMBERS = {"inf": math.inf, "nan": math.nan}


def read_arguments(words: Sequence[str], target: Any) -> tuple[list[Any], dict[str, Any]]:
    """Read the words, and check that they suit the target's parameters."""
    if isinstance(target, Program):
        names = shown = [port.name for port in target.inputs]
    else:
        parameters = inspect.signature(target.__wrapped__).parameters
        names, shown = list(parameters), [*map(_plain_parameter, parameters.values())]
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    for word in words:
        named = _NAMED.fullmatch(word)
        # A path such as `runs/lr=0.1/x.npy` is no keyword.
        if named and named[1] not in names and not named[1].isidentifier():
            named = None
        text = named[2] if named else word
        values = _arrays(*file.groups()) if (file := _ARRAY_FILE.fullmatch(text)) else None
        if values is None:
            values = {"": _literal(text)}
        if named:
            values = {named[1]: _only(values, text)}
        elif len(values) == 1 and not values.keys() & set(names):
            values = {"": _only(values, text)}
        for key, value in values.items():
            if not key or (re.fullmatch(r"arr_\d+", key) and key not in names):
                args.append(value)
            elif kwargs.setdefault(key, value) is not value:
                raise Failure(f"the argument {key!r} is given twice")
    try:
        target._bind(tuple(args), kwargs)
    except TypeError as error:
        call = f"{target.__name__}({', '.join(shown)})"
        raise Failure(f"wrong arguments for {call}: {error}") from None
    return args, kwargs


def _plain_parameter(parameter: inspect.Parameter) -> str:
    if parameter.default is parameter.empty:
        return parameter.name
    return f"{parameter.name}={reprlib.repr(parameter.default)}"


def _only(values: dict[str, Any], text: str) -> Any:
    if len(values) != 1:
        raise Failure(f"{text} holds {', '.join(values) or 'nothing'}: pick one as {text}:NAME")
    return next(iter(values.values()))


def _arrays(file: str, member: str | None) -> dict[str, Any]:
    """The arrays of a file by name; one that stands alone has the empty name."""
    try:
        with open(file, "rb") as stream:
            if not stream.read(6).startswith((b"\x93NUMPY", b"PK")):
                raise Failure(f"{file} is not a NumPy file: write it with np.save or np.savez")
            stream.seek(0)
            loaded = np.load(stream, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                if member:
                    raise Failure(f"{file} holds one array with no name: leave out ':{member}'")
                return {"": loaded}
            if member and member not in loaded:
                raise Failure(f"{file} has no array {member!r}. It has: {', '.join(loaded)}.")
            found = {"": loaded[member]} if member else dict(loaded)
    except Failure:
        raise
    except OSError as error:
        raise Failure(f"{file}: {(error.strerror or str(error)).lower()}") from None
    except Exception as error:
        if "allow_pickle" in str(error):
            raise Failure(
                f"{file} holds Python objects (dtype object), which could run code as they load. "
                "Save it with a numeric dtype, as in array.astype(float)."
            ) from None
        raise Failure(f"{file} is damaged: {error}") from None
    if others := [key for key, value in found.items() if not isinstance(value, np.ndarray)]:
        raise Failure(f"{file} holds {others[0] or member!r}, which is not an array")
    return found


class _SpecialNumbers(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_NUMBERS[node.id]) if node.id in _NUMBERS else node


def _literal(text: str) -> Any:
    typed = _TYPED.fullmatch(text)
    try:
        tree = ast.parse((typed[2] if typed else text).strip(), mode="eval")
        value = ast.literal_eval(_SpecialNumbers().visit(tree))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise Failure(
            f"cannot read the argument {text!r}. Give a .npy or .npz file, or a Python literal "
            """such as 3, 1e-6, True or "'text'"."""
        ) from None
    if isinstance(value, tuple) and not text.rstrip().endswith(")"):
        # Python would read a decimal comma, or a thousands separator, as a tuple.
        raise Failure(f"{text!r} is ambiguous: write a number without commas, or a tuple in ()")
    try:
        return np.array(value, typed[1]) if typed else value
    except (ValueError, TypeError, OverflowError) as error:
        raise Failure(f"cannot make an array of {text!r}: {error}") from None
