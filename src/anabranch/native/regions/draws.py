"""Single random numbers, from the very C functions that `np.random.Generator` itself calls."""

import ctypes
import inspect
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from anabranch.native.llvm.machine import name_address
from anabranch.native.llvm.numbers import F64, I64, U8
from anabranch.native.regions.inputs import is_random
from anabranch.native.regions.segment import Segment
from anabranch.native.regions.values import Decline, Entry, Scalar, Value
from anabranch.native.rules import scalars
from anabranch.native.rules.dtypes import as_value, convert
from anabranch.native.support.structs import Context

#: Each method's function, and the defaults of its parameters.
_METHODS: dict[str, tuple[str, tuple[float, ...]]] = {
    "random": ("random_standard_uniform", ()),
    "standard_normal": ("random_standard_normal", ()),
    "standard_exponential": ("random_standard_exponential", ()),
    "normal": ("random_normal", (0.0, 1.0)),
    "uniform": ("random_uniform", (0.0, 1.0)),
    "exponential": ("random_exponential", (1.0,)),
    "integers": ("random_bounded_uint64_fill", (0, 0)),
}


@cache
def _function(name: str) -> str | None:
    library = ctypes.CDLL(np.random._generator.__file__)
    address = ctypes.cast(getattr(library, name, 0), ctypes.c_void_p).value
    return name_address(f"anabranch.{name}", address) if address else None


def draw(code: Segment, callee: Value, operands: Sequence[Value]) -> Scalar:
    if not isinstance(callee, Entry) or (
        not inspect.ismethod(callee.sample) and not inspect.isbuiltin(callee.sample)
    ):
        raise Decline("no generated kernel")
    method: Any = callee.sample
    name, defaults = _METHODS.get(getattr(method, "__name__", ""), ("", ()))
    is_draw = name and is_random(type(method.__self__)) and hasattr(method.__self__, "integers")
    if not (is_draw and len(operands) <= len(defaults) and (function := _function(name))):
        raise Decline("no generated kernel")
    fn, inputs, owner = code.fn, code.inputs, f"{callee.path}.__self__"
    inputs.guard(f"type({owner}) is {inputs.bind(np.random.Generator)}")
    inputs.guard(f"{callee.path}.__name__ == {inputs.bind(method.__name__)}")
    bits = method.__self__.bit_generator
    state = inputs.load(inputs.entry(f"{owner}.bit_generator.ctypes.bit_generator.value", 0))
    lock = inputs.address(inputs.entry(f"{owner}.bit_generator.lock", bits.lock))
    if method.__name__ == "integers":
        code.check(len(operands) > 0, "no bounds")
        low, high = [0, *(scalars.index_of(code, each) for each in operands)][-2:]
        code.check(low < high, "no integers to draw from")
        arguments = [low, high - 1 - low, 1, fn.value(0, U8), code.spill]
    else:
        given = [
            *map(scalars.scalar, operands),
            *(Scalar(F64, x) for x in defaults[len(operands) :]),
        ]
        arguments = [as_value(code, convert(code, each, F64)) for each in given]
        if method.__name__ == "uniform":
            arguments[1] = arguments[1] - arguments[0]
        if arguments:
            code.check((arguments[-1] > 0.0) & (arguments[-1] < math.inf))
    code.flush()
    with fn.when(Context(fn, code.context).lock.ne(lock), rarely=True):
        code.check(fn.call("ab_lock", I64, code.context, lock).ne(0))
    code.acted = True
    if method.__name__ != "integers":
        return Scalar(F64, fn.call(function, F64, scalars.scalar(state).value, *arguments), True)
    fn.call(function, None, scalars.scalar(state).value, *arguments)
    return Scalar(I64, fn.load(code.spill))
