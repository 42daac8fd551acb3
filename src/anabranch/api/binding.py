"""Turns a call's arguments into one value for each parameter, as Python itself does."""

import functools
import inspect
from types import CodeType, FunctionType
from typing import Any

_STARS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class Binder:
    """A function with the user's parameters that returns them, so errors are Python's own."""

    def __init__(self, function: FunctionType) -> None:
        self._function = function
        self._follow_code()

    def _follow_code(self) -> None:
        code = self._function.__code__
        stars = code.co_flags & _STARS
        count = code.co_argcount + code.co_kwonlyargcount + stars.bit_count()
        shape = _template(code.co_posonlyargcount, code.co_argcount, code.co_kwonlyargcount, stars)
        self._collect = FunctionType(shape.replace(co_varnames=code.co_varnames[:count]), {})
        self._collect.__qualname__ = self._function.__qualname__
        self._arity = count if count == code.co_argcount else -1
        self._code = code

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        function = self._function
        if function.__code__ is not self._code:
            self._follow_code()
        if len(args) == self._arity and not kwargs:
            return args
        collect = self._collect
        if collect.__defaults__ is not function.__defaults__:
            collect.__defaults__ = function.__defaults__
        if collect.__kwdefaults__ is not function.__kwdefaults__:
            collect.__kwdefaults__ = function.__kwdefaults__
        arguments: tuple[Any, ...] = collect(*args, **kwargs)
        return arguments


@functools.lru_cache(maxsize=256)
def _template(positional_only: int, positional: int, keyword_only: int, stars: int) -> CodeType:
    written = [f"p{n}" for n in range(positional)]
    if positional_only:
        written.insert(positional_only, "/")
    if stars & inspect.CO_VARARGS or keyword_only:
        written.append("*args" if stars & inspect.CO_VARARGS else "*")
    written += [f"k{n}" for n in range(keyword_only)]
    if stars & inspect.CO_VARKEYWORDS:
        written.append("**kwargs")
    values = "".join(f"{name}, " for each in written if (name := each.strip("*/")))
    module = compile(f"lambda {', '.join(written)}: ({values})", "<arguments>", "eval")
    return next(item for item in module.co_consts if isinstance(item, CodeType))
