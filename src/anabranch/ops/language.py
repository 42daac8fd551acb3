"""The parts of Python itself that are ops: containers, iteration, names and calls."""

import itertools
import operator
from collections import deque
from collections.abc import Iterable, Iterator
from types import MethodType
from typing import Any, NoReturn

import numpy as np

from anabranch.ops.arrays import method
from anabranch.ops.record import Effect, define

FRESH, VIEW, WRITES, OPAQUE = Effect


class Unbound:
    """The type of the value that a variable has before its first assignment."""

    def __repr__(self) -> str:
        return "<unbound>"

    def __reduce__(self) -> str:
        return "UNBOUND"


UNBOUND = Unbound()
_VIEWS = map(type, ({}.keys(), {}.values(), {}.items()))
ITERABLES = frozenset({np.ndarray, list, tuple, range, dict, set, str, bytes, deque, *_VIEWS})


def check_bound(value: Any, name: str) -> None:
    if value is UNBOUND:
        raise UnboundLocalError(
            f"cannot access local variable {name!r} where it is not associated with a value"
        )


def check_free(value: Any, name: str) -> None:
    """`check_bound`, for a variable of an enclosing function."""
    if value is UNBOUND:
        raise NameError(
            f"cannot access free variable {name!r} where it is not associated with a value"
            " in enclosing scope",
            name=name,
        )


def read_global(namespace: dict[str, Any], name: str) -> Any:
    try:
        return namespace[name]
    except KeyError:
        pass
    raise NameError(f"name {name!r} is not defined", name=name)


def private_iterator(iterable: Iterable[Any]) -> Iterator[Any]:
    """An iterator that only its loop holds, so that native code may keep it as an index."""
    return iter(iterable) if type(iterable) in ITERABLES else itertools.chain(iter(iterable))


def advance(iterator: Iterator[Any]) -> tuple[bool, Any]:
    for item in iterator:
        return True, item
    return False, None


def shadows(instance: object, name: str, function: object) -> bool:
    """Whether an instance has an attribute of its own that hides a method of its class."""
    # Once its `__dict__` has been asked for, all of an object's attributes are slower.
    found = getattr(instance, name)
    is_method = type(found) is MethodType
    return not (is_method and found.__self__ is instance and found.__func__ is function)


def raise_error(error: Any, *cause: Any) -> NoReturn:
    if cause:
        raise error from cause[0]
    raise error


#: With several outputs a kernel's result is unpacked, so this also serves `a, b = pair`.
define("identity", lambda value: value, VIEW, "{0}", rule="identity")
define("getitem", operator.getitem, VIEW, "{0}[{1}]", rule="getitem")
define("setitem", operator.setitem, WRITES, rule="setitem")
define("delitem", operator.delitem, WRITES)
define("contains", operator.contains, FRESH, "{1} in {0}")
define("not", operator.not_, FRESH, "not {0}", rule="truth", variant=False)
define("is", operator.is_, FRESH, "{0} is {1}", rule="is", variant=True)
define("is_not", operator.is_not, FRESH, "{0} is not {1}", rule="is", variant=False)
define("make_tuple", lambda *items: items, VIEW, "{items}", rule="tuple")
define("make_list", lambda *items: list(items), VIEW, "[{items}]", rule="list")
define("slice", slice, VIEW, rule="slice")
define("range", range, rule="range")
define("len", len, rule="len")
define("bool", bool, rule="truth", variant=True)
define("int", int, rule="to_integer", variant="int")
define("round", round, rule="to_integer", variant="round")
define("index", operator.index, rule="to_integer", variant="index")
define("float", float, rule="float")
define("isinstance", isinstance, rule="isinstance")
define("check_bound", check_bound, rule="check_bound")
define("check_free", check_free, rule="check_bound")
define("loop_iter", private_iterator, OPAQUE, rule="iter")
define("advance", advance, OPAQUE, rule="advance")
define("raise", raise_error, OPAQUE)

define("complex", complex, rule="complex")
define("divmod", divmod, rule="divmod")
for _builtin in (str, repr, format):
    define(_builtin.__name__, _builtin)
for _consumer in (
    tuple,
    list,
    set,
    dict,
    sum,
    min,
    max,
    any,
    all,
    sorted,
    zip,
    enumerate,
    reversed,
):
    # These use up an iterator, which may be a generator of the user's.
    define(_consumer.__name__, _consumer, OPAQUE)

method("append", WRITES, rule="append")
method("extend insert pop popleft appendleft remove reverse clear add discard update", WRITES)
method("setdefault", WRITES)
method("strip lstrip rstrip lower upper split join startswith endswith replace find")
method("get keys values items index count", VIEW)

define("global", read_global, VIEW, rule="global", savable=False)
define("getattr", getattr, OPAQUE, rule="getattr", savable=False)
define("setattr", setattr, OPAQUE, savable=False)
define("call", operator.call, OPAQUE, "{0}({rest})", savable=False)
#: A call whose callee only the run knows. The runtime may run a user's loop as a nested program.
define("call_dynamic", operator.call, OPAQUE, "{0}({rest})", savable=False)
define("type_of", type, rule="type_of", savable=False)
define("shadows", shadows, OPAQUE, rule="shadows", savable=False)
define("delattr", delattr, OPAQUE, savable=False)

define("make_set", lambda *items: set(items), VIEW)
define("make_dict", lambda *flat: dict(zip(flat[::2], flat[1::2], strict=True)), VIEW)
define("make_text", lambda *parts: "".join(parts))
define("ascii", ascii)
define("assertion_error", lambda *message: AssertionError(*message), VIEW)
