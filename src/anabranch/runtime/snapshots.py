"""Copies of yielded values, which the generator's later writes do not reach."""

import copy
import dataclasses
from collections import deque
from types import SimpleNamespace
from typing import Any

import numpy as np

_ATOMS = frozenset({int, float, bool, complex, str, bytes, type(None), np.float64, np.float32})


def snapshot(value: Any, copies: dict[int, Any] | None = None) -> Any:
    """Copy the arrays in a value, and the containers and dataclasses that hold them."""
    if type(value) in _ATOMS:
        return value
    if copies is None:
        if type(value) is np.ndarray and not value.dtype.hasobject:
            return value.copy("K")
        copies = {}
    if id(value) not in copies:
        copies[id(value)] = _copy(value, copies)
    return copies[id(value)]


def _copy(value: Any, copies: dict[int, Any]) -> Any:
    if isinstance(value, np.ndarray):
        twin = copies[id(value)] = value.copy(order="K")
        if type(value) is np.ndarray and value.dtype == object:
            for index, item in np.ndenumerate(value):
                twin[index] = snapshot(item, copies)
        return twin
    if type(value) is SimpleNamespace:
        space = copies[id(value)] = SimpleNamespace()
        vars(space).update(snapshot(vars(value), copies))
        return space
    if isinstance(value, np.void | set | bytearray):
        return value.copy()
    if isinstance(value, tuple):
        items = [snapshot(item, copies) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return _same_kind_of_tuple(value, items, copies)
    is_record = dataclasses.is_dataclass(value) and not isinstance(value, type)
    if not (is_record or isinstance(value, list | deque | dict)):
        return value
    # Registered before its items are copied, in case it holds itself.
    twin = copies[id(value)] = copy.copy(value)
    if is_record:
        for field in dataclasses.fields(value):
            if hasattr(value, field.name):
                object.__setattr__(twin, field.name, snapshot(getattr(value, field.name), copies))
    elif isinstance(value, dict):
        for key, item in value.items():
            twin[key] = snapshot(item, copies)
    else:
        twin.clear()
        twin.extend(snapshot(item, copies) for item in value)
    return twin


def _same_kind_of_tuple(value: Any, items: list[Any], copies: dict[int, Any]) -> Any:
    twin = tuple.__new__(type(value), items)
    for name, item in getattr(value, "__dict__", {}).items():
        vars(twin)[name] = snapshot(item, copies)
    return twin
