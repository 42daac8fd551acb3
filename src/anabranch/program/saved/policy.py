"""What a file may name. Saving and loading hold a program to the same rules.

Some ops call an operand (`sorted` its `key`, `np.pad` its `mode`), so whatever is callable here
has to be harmless when it is called. That rules out `type`, `object` and `np.void`.
"""

import builtins
import re
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from anabranch.ops import OPS, UNBOUND, op_for
from anabranch.program import narrowed, tasks
from anabranch.program.code import Function

#: Ops whose first operand is called.
CALLS = ("call", "call_dynamic", narrowed.call_while_handling.__name__)

_ERRORS = {
    name: kind
    for name, kind in vars(builtins).items()
    if isinstance(kind, type)
    and issubclass(kind, Exception)
    # Printing a SyntaxError reads the file that it names.
    and not issubclass(kind, SyntaxError)
} | {"np.linalg.LinAlgError": np.linalg.LinAlgError, "np.AxisError": np.exceptions.AxisError}
_SCALAR_TYPES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 longlong ulonglong float16
    float32 float64 longdouble complex64 complex128 clongdouble datetime64 timedelta64"""
_CONSTRUCTORS = _ERRORS | {
    f"np.{name}": getattr(np, name) for name in (*_SCALAR_TYPES.split(), "errstate")
}
_ONLY_FOR_ISINSTANCE = (
    "ndarray generic number integer signedinteger unsignedinteger inexact floating"
)
_KNOWN = {
    **_CONSTRUCTORS,
    **{f"np.{name}": getattr(np, name) for name in _ONLY_FOR_ISINSTANCE.split()},
    "np.complexfloating": np.complexfloating,
    "np.object_": np.object_,
    **{kind.__name__: kind for kind in (bytes, frozenset, type(None))},
    "Ellipsis": ...,
    "UNBOUND": UNBOUND,
}
_NAMES = {id(value): name for name, value in reversed(_KNOWN.items())}
_MAY_BE_CALLED = frozenset(map(id, _CONSTRUCTORS.values()))


def known_name(value: Any) -> str | None:
    op = op_for(value)
    if op and op.savable and OPS.get(op.name) is op:
        return op.name if _passable(op.name) else None
    return _NAMES.get(id(value))


def known_value(name: str) -> Any:
    if name in _KNOWN:
        return _KNOWN[name]
    if name in OPS and OPS[name].savable and _passable(name):
        return OPS[name].kernel
    raise ValueError(f"{name!r:.60} is not a constant that a file may name")


def _passable(name: str) -> bool:
    """Whether an op's kernel may be a value: a builtin such as `abs` or `str`, or a ufunc."""
    kernel = OPS[name].kernel
    return (
        kernel is getattr(builtins, name, None)
        or isinstance(kernel, np.ufunc)
        or name in _CONSTRUCTORS
    )


def is_ufunc_at(op: str) -> bool:
    return op.endswith(".at") and op in OPS


def objection(
    task: tasks.Task, function: Function, kernels: Container[str], is_bound: Callable[[Any], bool]
) -> str | None:
    """What a task does that a file may not, if anything."""
    if not isinstance(task, tasks.Operation) or task.op in kernels:
        return None
    if task.op in CALLS:
        if not task.positional or task.inputs[0] not in function.constants:
            return "calls something that only the run knows"
        value = function.constants[task.inputs[0]]
        if id(value) in _MAY_BE_CALLED or is_bound(value):
            return None
        return "calls a constant that a file may not call"
    if task.op not in OPS or not OPS[task.op].savable or is_ufunc_at(task.op):
        return f"uses the op {task.op!r:.60}, which a file may not"
    if task.op == "str" and (len(task.inputs) > 1 or task.keywords):
        return "decodes text, which imports the codec that it names"
    if isinstance(task, tasks.Host) and task.op != "identity":
        return f"runs {task.op} on the caller's event loop"
    return None


def portable_name(file: str) -> str:
    """A traceback shows a line of the file that it names, so that may only be a bare script."""
    name = re.split(r"[/\\]", file)[-1]
    return name if re.fullmatch(r"[\w.\- ]+\.py|<.*>", name, re.DOTALL) else f"<{name}>"
