"""Runs a function with and without `jit`, and says how the two runs differ."""

import hashlib
import itertools
import linecache
import warnings
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest import mock

import numpy as np

import anabranch as ab
from anabranch.native import feedback, gates

#: "eager" is the native processor compiling all that it can, however little that gains.
MODES = ("numpy", "native", "eager")
_MOST_ARRAYS_PAIRED = 120


@dataclass(frozen=True)
class Tolerance:
    """An error of `ulps` times the dtype's epsilon, relative to at least `floor`."""

    ulps: float = 0
    floor: float = 0
    signed_zeros: bool = True


EXACT = Tolerance()
#: For sums and products of values of about 1, whose terms may be taken in another order.
REORDERED = Tolerance(ulps=256, floor=1, signed_zeros=False)


@dataclass(frozen=True)
class Raised:
    kind: type
    message: str = field(default="", compare=False)

    def __repr__(self):
        return f"raised {self.kind.__name__}({self.message!r})"


def load(source, **names):
    """Run a module's source as a notebook runs a cell, and return its namespace."""
    filename = f"<cell {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    namespace = {"__name__": "cell", **names}
    exec(compile(source, filename, "exec"), namespace)
    return namespace


@contextmanager
def compiled(function, mode):
    """The function under `jit`, as a blocking call."""
    processors = ["numpy"] if mode == "numpy" else ["native", "numpy"]
    eager = mode == "eager"
    hot = 4 if eager else feedback.HOT
    with mock.patch.object(gates, "EAGER", eager), mock.patch.object(feedback, "HOT", hot):
        yield ab.jit(function).options(processors=processors).run_sync


@contextmanager
def quietly():
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        warnings.filterwarnings("error", "anabranch could not generate")
        yield


def outcome(function, arguments):
    """What a call returns or raises. An error of our own is never an answer."""
    with quietly():
        try:
            return function(*arguments)
        except ab.Error:
            raise
        except Exception as error:
            return Raised(type(error), str(error))


def difference(got, want, tolerance=EXACT, where="result"):
    """The first way in which two values differ, or None."""
    if type(got) is not type(want):
        return f"{where}: {_described(got)}, not {_described(want)}"
    if isinstance(want, dict):
        return difference(list(got.items()), list(want.items()), tolerance, where)
    if isinstance(want, list | tuple):
        if len(got) != len(want):
            return f"{where}: {len(got)} items, not {len(want)}"
        found = (
            difference(got[n], item, tolerance, f"{where}[{n}]") for n, item in enumerate(want)
        )
        return next(filter(None, found), None)
    if isinstance(want, np.ndarray) and _form(got) != _form(want):
        return f"{where}: {_form(got)}, not {_form(want)}"
    if isinstance(want, np.ndarray | np.generic | float | complex):
        return _element_difference(np.asarray(got), np.asarray(want), tolerance, where)
    return None if got == want else f"{where}: {got!r}, not {want!r}"


def _described(value):
    return repr(value) if isinstance(value, Raised) else f"{type(value).__name__} {value!r:.200}"


def _form(array):
    flags = [flag for flag in ("C_CONTIGUOUS", "F_CONTIGUOUS", "WRITEABLE") if array.flags[flag]]
    return array.dtype, array.shape, flags


def _element_difference(got, want, tolerance, where):
    if want.dtype.kind == "c":
        parts = [(got.real, want.real, "real"), (got.imag, want.imag, "imag")]
        found = (_element_difference(x, y, tolerance, f"{where}.{name}") for x, y, name in parts)
        return next(filter(None, found), None)
    with quietly():
        same = (got == want) | ((got != got) & (want != want))
        if want.dtype.kind == "f":
            if tolerance.signed_zeros:
                same &= (want != 0) | (np.signbit(got) == np.signbit(want))
            if tolerance.ulps:
                limits = np.finfo(want.dtype)
                size = np.maximum(np.abs(want), max(tolerance.floor, limits.tiny))
                near = np.abs(got - want) / size <= tolerance.ulps * limits.eps
                same |= near & (got != want)
    if np.all(same):
        return None
    at = tuple(np.argwhere(~np.asarray(same))[0].tolist())
    return f"{where}{list(at) or ''}: {got[at]!r}, not {want[at]!r}"


def sharing_difference(got, want):
    """How two values that are otherwise equal differ in which of their arrays share memory."""
    ours, theirs = _sharing(got), _sharing(want)
    for pair in sorted(ours.keys() | theirs.keys()):
        have, need = ours.get(pair, "separate"), theirs.get(pair, "separate")
        if have != need:
            return f"{pair[0]} and {pair[1]} are {have}, not {need}"
    return None


def _sharing(value):
    arrays = itertools.islice(_arrays(value, ""), _MOST_ARRAYS_PAIRED)
    return {
        (here, there): "one object" if a is b else "overlapping"
        for (here, a), (there, b) in itertools.combinations(arrays, 2)
        if a is b or np.shares_memory(a, b)
    }


def _arrays(value, where):
    if isinstance(value, np.ndarray):
        yield where, value
    elif isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _arrays(item, f"{where}[{key}]" if where else str(key))
