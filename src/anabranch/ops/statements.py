"""What Python's statements do behind the scenes: unpacking, names, closures, imports, patterns."""

import builtins
import contextlib
import functools
import inspect
import itertools
import sys
from collections.abc import AsyncIterator, Generator, Iterable, Mapping
from types import CellType, CodeType, FunctionType
from typing import Any

from anabranch.ops.language import UNBOUND, check_bound, check_free, read_global
from anabranch.ops.record import Effect, define, opaque

Namespace = dict[str, Any]
_SEQUENCE_FLAG, _MAPPING_FLAG, _MATCH_SELF_FLAG = 1 << 5, 1 << 6, 1 << 22


def unpack(iterable: Iterable[Any], count: int, star: int | None) -> tuple[Any, ...]:
    """The values for `count` targets, of which the one at `star` takes a list."""
    if star is None:
        items = list(itertools.islice(iterable, count + 1))
        if len(items) > count:
            raise ValueError(f"too many values to unpack (expected {count})")
        least, expected = count, str(count)
    else:
        items, least, expected = list(iterable), count - 1, f"at least {count - 1}"
    if len(items) < least:
        raise ValueError(f"not enough values to unpack (expected {expected}, got {len(items)})")
    if star is None:
        return tuple(items)
    end = len(items) - (least - star)
    return (*items[:star], items[star:end], *items[end:])


define("unpack", unpack, Effect.OPAQUE)


@opaque
def merge_mapping(into: Namespace, mapping: Any, unique: bool) -> None:
    """`**mapping` in a dict display or, with `unique` keys, in a call."""
    if not hasattr(mapping, "keys"):
        raise TypeError(f"{type(mapping).__name__!r} object is not a mapping")
    for key in mapping.keys() if unique else ():
        if key in into:
            raise TypeError(f"got multiple values for keyword argument {key!r}")
    into.update(mapping)


@opaque
def spread(function: Any, positional: Iterable[Any], keywords: Namespace) -> Any:
    return functools.partial(function, *positional, **keywords)


@opaque
def bind_arguments(function: FunctionType, positional: Any, keywords: Namespace) -> Any:
    """One value for each parameter, in the order of the signature; None if they do not fit."""
    with contextlib.suppress(TypeError):
        bound = inspect.signature(function, follow_wrapped=False).bind(*positional, **keywords)
        bound.apply_defaults()
        return tuple(bound.arguments.values())
    return None


@opaque
def global_or_builtin(namespace: Namespace, fallback: Namespace, name: str) -> Any:
    return read_global(namespace if name in namespace else fallback, name)


@opaque
def delete_global(namespace: Namespace, name: str) -> None:
    read_global(namespace, name)
    del namespace[name]


@opaque
def make_cell() -> CellType:
    return CellType()


def read_cell(cell: CellType, name: str, own: bool) -> Any:
    """The contents of a cell that may be empty. `own`: it is a local of the reader."""
    try:
        return cell.cell_contents
    except ValueError:
        pass
    (check_bound if own else check_free)(UNBOUND, name)


define("read_cell", read_cell, Effect.OPAQUE, rule="cell", savable=False)


@opaque
def make_function(
    code: CodeType, namespace: Namespace, /, *cells: CellType, **attributes: Any
) -> FunctionType:
    function = FunctionType(code, namespace, closure=cells)
    for name, value in attributes.items():
        setattr(function, name, value)
    return function


@opaque
def check_init(result: Any) -> None:
    if result is not None:
        raise TypeError(f"__init__() should return None, not {type(result).__name__!r}")


@opaque
def import_module(name: str, namespace: Namespace, names: Any, level: int) -> Any:
    return builtins.__import__(name, namespace, None, names, level)


@opaque
def import_from(module: Any, name: str) -> Any:
    found = getattr(module, name, sys.modules.get(f"{module.__name__}.{name}", UNBOUND))
    if found is UNBOUND:
        message = f"cannot import name {name!r} from {module.__name__!r}"
        raise ImportError(message, name=module.__name__)
    return found


@opaque
def delegate(iterable: Any, result: list[Any]) -> Generator[Any, None, None]:
    result.append((yield from iterable))


@opaque
async def advance_async(iterator: AsyncIterator[Any]) -> tuple[bool, Any]:
    try:
        return True, await anext(iterator)
    except StopAsyncIteration:
        return False, None


def match_sequence(subject: Any, count: int, starred: bool) -> bool:
    if not type(subject).__flags__ & _SEQUENCE_FLAG:
        return False
    return len(subject) >= count - 1 if starred else len(subject) == count


define("match_sequence", match_sequence)


@opaque
def match_mapping(subject: Mapping[Any, Any], keys: tuple[Any, ...], rest: bool) -> Any:
    """The values of `keys`, then a dict of the `rest` if asked; None if there is no match."""
    if not type(subject).__flags__ & _MAPPING_FLAG or len(subject) < len(keys):
        return None
    values = []
    for at, key in enumerate(keys):
        if key in keys[:at]:
            raise ValueError(f"mapping pattern checks duplicate key ({key!r})")
        values.append(subject.get(key, UNBOUND))
        if values[-1] is UNBOUND:
            return None
    if rest:
        values.append({key: value for key, value in dict(subject).items() if key not in keys})
    return values


@opaque
def match_class(subject: Any, kind: Any, positional: int, keywords: tuple[str, ...]) -> Any:
    """The attributes that a class pattern looks at; None if there is no match."""
    if not isinstance(kind, type):
        raise TypeError("called match pattern must be a class")
    if not isinstance(subject, kind):
        return None
    whole = bool(kind.__flags__ & _MATCH_SELF_FLAG) and not hasattr(kind, "__match_args__")
    ordered = getattr(kind, "__match_args__", ()) if positional else ()
    if type(ordered) is not tuple:
        raise TypeError(f"{kind.__name__}.__match_args__ must be a tuple")
    if positional > (allowed := 1 if whole else len(ordered)):
        raise TypeError(
            f"{kind.__name__}() accepts {allowed} positional sub-patterns ({positional} given)"
        )
    values = [subject] if whole and positional else []
    names = (*ordered[:positional], *keywords)
    for at, name in enumerate(names):
        if name in names[:at]:
            raise TypeError(f"{kind.__name__}() got multiple sub-patterns for attribute {name!r}")
        values.append(getattr(subject, name, UNBOUND))
        if values[-1] is UNBOUND:
            return None
    return values
