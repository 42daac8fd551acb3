"""Values as the user of a `GraphBuilder` holds them: they act like arrays, and add nodes."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from anabranch.errors import CompileError
from anabranch.graph.builder import Builder
from anabranch.graph.nodes import Value
from anabranch.ops import OPS


class Handle:
    """Not itself a `Value`, since the compiler compares those with `==`."""

    __slots__ = ("_builder", "_value")

    def __init__(self, builder: Builder, value: Value) -> None:
        self._builder = builder
        self._value = value

    def __getattr__(self, name: str) -> Any:
        if f"@{name}" in OPS:
            return self._builder.op(f"@{name}", self)
        if f".{name}" in OPS:
            return functools.partial(self._builder.op, f".{name}", self)
        raise AttributeError(
            f"a graph value has no attribute {name!r}.\n"
            f"  To read it when the graph runs, write builder.op(getattr, value, {name!r})."
        )

    def __getitem__(self, index: Any) -> Any:
        return self._builder.op("getitem", self, index)

    def __setitem__(self, index: Any, item: Any) -> None:
        self._builder.unpack(0, "setitem", self, index, item)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        op = OPS.get(f"np.{ufunc.__name__}.{method}", function)
        return self._builder.op(op, *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._builder.op(function, *args, **kwargs)

    def __bool__(self) -> NoReturn:
        _not_yet("truth", "Branch with builder.cond, or loop with builder.while_loop.")

    def __iter__(self) -> NoReturn:
        _not_yet("length", "Index it, or use builder.unpack or builder.scan.")

    def __len__(self) -> NoReturn:
        _not_yet("length", "Write builder.op(len, value).")

    def __index__(self) -> NoReturn:
        _not_yet("number", "Pass it through builder.op, as in builder.op(np.zeros, value).")

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        _not_yet("data", "Pass it through builder.op, as in builder.op(np.array, value).")

    def __repr__(self) -> str:
        return f"<{self._value.name or 'value'} of graph {self._builder.graph.name!r}>"


def _not_yet(what: str, advice: str) -> NoReturn:
    raise CompileError(f"a graph value has no {what} until the graph runs.\n  {advice}")


def _operator(name: str, *, swapped: bool = False) -> Callable[..., Any]:
    def method(self: Handle, *others: Any) -> Any:
        return self._builder.op(name, *((*others, self) if swapped else (self, *others)))

    return method


for _name in "lt le gt ge eq ne neg pos invert abs".split():  # noqa: SIM905
    setattr(Handle, f"__{_name}__", _operator(_name))
for _name in "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
    setattr(Handle, f"__{_name}__", _operator(_name))
    setattr(Handle, f"__r{_name}__", _operator(_name, swapped=True))
