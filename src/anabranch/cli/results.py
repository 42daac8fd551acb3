"""A run's result: summed up for people and for programs, or saved."""

import datetime
import math
import reprlib
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import RenderableType
from rich.text import Text

from anabranch.cli.failures import Exit, Failure
from anabranch.traces.views.base import grid, plain

#: An array this small is shown whole; a larger one by its range.
_MOST_SHOWN = 8
_MOST_IN_JSON = 1000
_MOST_ROWS = 20


def name_parts(result: Any, names: Sequence[str] = ()) -> dict[str, Any]:
    """A tuple's items and a dict's values count as results of their own."""
    if isinstance(result, dict) and result and all(isinstance(key, str) for key in result):
        return result
    if isinstance(result, tuple) and result:
        names = names or getattr(result, "_fields", ())
        if len(set(names)) != len(result):
            names = [f"result_{index}" for index in range(len(result))]
        return dict(zip(names, result, strict=True))
    return {"result": result}


def table_of(parts: dict[str, Any]) -> RenderableType:
    table = grid("left", "left", "rest")
    table.columns[-1].no_wrap, table.columns[-1].overflow = False, "fold"
    for name, value in list(parts.items())[:_MOST_ROWS]:
        table.add_row(plain(name, "bold"), plain(_kind(value), "dim"), plain(_gist(value)))
    if len(parts) > _MOST_ROWS:
        table.add_row(Text(f"{len(parts) - _MOST_ROWS:,} more", "dim"))
    return table


def as_json(value: Any, depth: int = 0) -> Any:
    """Strict JSON: NaN and the infinities become text, and a large array its statistics."""
    if isinstance(value, np.ndarray):
        described = {"dtype": str(value.dtype), "shape": list(value.shape)}
        if value.size <= _MOST_IN_JSON:
            described["values"] = as_json(value.tolist())
        return described | {key: as_json(number) for key, number in _statistics(value).items()}
    if isinstance(value, np.number | np.bool):
        value = value.item()
    if isinstance(value, list | tuple) and depth < 64:
        return [as_json(item, depth + 1) for item in value]
    if isinstance(value, dict) and depth < 64:
        return {str(key): as_json(item, depth + 1) for key, item in value.items()}
    finite = isinstance(value, float) and math.isfinite(value)
    if finite or value is None or isinstance(value, str) or _is_short_int(value):
        return value
    return value.isoformat() if isinstance(value, datetime.date) else _gist(value)


def save_parts(parts: dict[str, Any], path: Path) -> None:
    arrays = {name: _storable(name, value) for name, value in parts.items()}
    if path.suffix.lower() == ".npy" and len(arrays) == 1:
        with path.open("wb") as file:
            np.save(file, next(iter(arrays.values())), allow_pickle=False)
    elif path.suffix.lower() == ".npy":
        raise Failure(
            f"the result has {len(arrays)} parts, and {path} can hold one: use a .npz file"
        )
    else:
        # Not `np.savez`, which takes a part that is named "file" for its own argument.
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)


def _storable(name: str, value: Any) -> np.ndarray[Any, Any]:
    try:
        array = np.asarray(value)
    except ValueError:
        array = None
    if array is None or array.dtype.hasobject:
        raise Failure(
            f"cannot save {name} ({_kind(value)}): it does not make an array of numbers",
            Exit.FAILED,
        )
    return array


def _kind(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}[{', '.join(map(str, value.shape))}]"
    return type(value).__name__ + (f" of {len(value):,}" if isinstance(value, list) else "")


def _is_short_int(value: Any) -> bool:
    """Python refuses to print an integer of more than 4,300 digits."""
    return isinstance(value, int) and value.bit_length() < 10_000


def _gist(value: Any) -> str:
    if isinstance(value, np.ndarray):
        if value.size > _MOST_SHOWN and (statistics := _statistics(value)):
            return "  ".join(f"{key} {number:.6g}" for key, number in statistics.items())
        return " ".join(np.array2string(value, threshold=_MOST_SHOWN, separator=", ").split())
    if isinstance(value, int) and not _is_short_int(value):
        return f"an integer of {value.bit_length():,} bits"
    if isinstance(value, list) and value and isinstance(value[-1], np.ndarray):
        return f"the last is {_kind(value[-1])}: {_gist(value[-1])}"
    return (
        str(value) if isinstance(value, int | float | complex | np.generic) else reprlib.repr(value)
    )


def _statistics(array: np.ndarray[Any, Any]) -> dict[str, Any]:
    if array.dtype.kind not in "biuf" or not array.size:
        return {}
    nans = int(np.isnan(array).sum())
    numbers = array[~np.isnan(array)] if nans else array
    if not numbers.size:
        return {"nans": nans}
    with np.errstate(all="ignore"):
        found = {"min": numbers.min(), "mean": numbers.mean(dtype=float), "max": numbers.max()}
    return {key: number.item() for key, number in found.items()} | ({"nans": nans} if nans else {})
