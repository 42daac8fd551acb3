"""Gives a frame at the user's line to the calls that ask Python who their caller is."""

import collections
import dataclasses
import enum
import warnings
from types import FunctionType

from anabranch.frontend.context import Lowering
from anabranch.graph.nodes import Constant, Value

_LOGGING = frozenset({"debug", "info", "warning", "error", "exception", "critical", "log"})
_ASKING = (warnings.warn, collections.namedtuple, dataclasses.make_dataclass)
_FORWARD = (lambda function, /, *args, **kwargs: function(*args, **kwargs)).__code__


def _asks(cx: Lowering, callee: Value, attribute: str, count: int) -> bool:
    if not isinstance(callee, Constant):
        return attribute in _LOGGING and callee not in cx.facts
    item = callee.value
    if type(item) is FunctionType and item.__module__ == "logging":
        return item.__name__ in _LOGGING
    makes_class = count > 1 and (item is type or type(item) is enum.EnumType)
    return makes_class or any(item is function for function in _ASKING)


def placed(cx: Lowering, callee: Value, attribute: str, count: int) -> Value:
    """The callee of a call with `count` arguments, so that logs and warnings name this line."""
    if cx.source is None or not _asks(cx, callee, attribute, count):
        return callee
    file, name, line = cx.source.file, cx.source.function, cx.source.line
    code = _FORWARD.replace(co_filename=file, co_name=name, co_qualname=name, co_firstlineno=line)
    place = FunctionType(code, cx.frame.namespace)
    return cx.op("called_from", callee, place, isinstance(callee, Constant))
