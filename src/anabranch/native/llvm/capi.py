"""What generated code needs of CPython's and NumPy's C interfaces: addresses and offsets."""

import ctypes
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from anabranch.native.llvm.ir import Fn
from anabranch.native.llvm.machine import name_address
from anabranch.native.llvm.numbers import I32, I64, WORD, DType, Val

#: The object header is larger in free-threaded builds; the type is always its last word.
HEADER = object.__basicsize__
TYPE = HEADER - WORD
#: Of a list, a tuple, a float and a NumPy scalar.
LENGTH = PAYLOAD = HEADER
LIST_ITEMS = HEADER + WORD
TUPLE_ITEMS = tuple.__basicsize__
ARRAY_DATA, ARRAY_RANK, ARRAY_SHAPE, ARRAY_STRIDES, _, ARRAY_DTYPE, ARRAY_FLAGS = range(
    HEADER, HEADER + 7 * WORD, WORD
)
DTYPE_BYTE_ORDER, DTYPE_NUMBER = HEADER + WORD + 2, HEADER + WORD + 4
C_CONTIGUOUS, F_CONTIGUOUS, ALIGNED, WRITEABLE = 0x1, 0x2, 0x100, 0x400
SWAPPED = ord(">" if sys.byteorder == "little" else "<")

#: Positions in NumPy's table of functions, which are fixed for all of NumPy 2.
_NUMPY_FUNCTIONS = {
    "PyArray_Scalar": 60,
    "PyArray_UpdateFlags": 92,
    "PyArray_NewFromDescr": 94,
    "PyArray_SetBaseObject": 282,
}
_GET_DTYPE_FUNCTIONS = 365
#: And of the default sorts among a dtype's own functions.
_SORTS = {"sort": 33, "argsort": 36}
_METH_FASTCALL = 0x80
#: With no GIL, another thread may free a list's item while native code has only borrowed it.
FREE_THREADED = not getattr(sys, "_is_gil_enabled", lambda: True)()


def _python_function(name: str, returns: Any, *parameters: Any) -> Any:
    # A prototype of our own: `ctypes.pythonapi`'s attributes are shared with the application.
    return ctypes.PYFUNCTYPE(returns, *parameters)((name, ctypes.pythonapi))


def capsule_pointer(capsule: object, name: bytes | None = None) -> int:
    get = _python_function(
        "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
    )
    return int(get(capsule, name))


@cache
def _c_libraries() -> list[Any]:
    if sys.platform == "win32":
        return [ctypes.pythonapi, ctypes.CDLL("ucrtbase"), ctypes.CDLL("kernel32")]
    return [ctypes.pythonapi, ctypes.CDLL(None)]


def _entry_of(table: int, number: int) -> int | None:
    return ctypes.c_void_p.from_address(table + WORD * number).value


def _numpy_function(number: int) -> Any:
    return _entry_of(capsule_pointer(np._core._multiarray_umath._ARRAY_API), number)  # type: ignore[attr-defined]


@cache
def sort_function(name: str, dtype: DType) -> str | None:
    """The symbol of what `np.sort` or `np.argsort` calls on each row."""
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(
        _numpy_function(_GET_DTYPE_FUNCTIONS)
    )
    address = _entry_of(get(dtype), _SORTS[name])
    return name_address(f"anabranch.{name}.{dtype.name}", address) if address else None


@cache
def _function_symbol(name: str) -> str:
    if name in _NUMPY_FUNCTIONS:
        address = _numpy_function(_NUMPY_FUNCTIONS[name])
    else:
        function = next(getattr(each, name) for each in _c_libraries() if hasattr(each, name))
        address = ctypes.cast(function, ctypes.c_void_p).value
    # Under another name LLVM does not know the function, and so cannot rewrite calls to it.
    return name_address(f"anabranch.{name}", address or 0)


if sys.platform == "win32":
    # LLVM calls these by itself: the first for a large frame, the rest for what the CPU lacks.
    name_address("__chkstk", ctypes.cast(ctypes.CDLL("ntdll")["__chkstk"], ctypes.c_void_p).value)
    for _name in ("fmod", "fma", "floor", "ceil", "trunc", "rint"):
        for _each in (_name, f"{_name}f"):
            name_address(_each, ctypes.cast(ctypes.CDLL("ucrtbase")[_each], ctypes.c_void_p).value)


def call(fn: Fn, name: str, returns: DType | None, *arguments: Any) -> Any:
    """Call a function of CPython, NumPy or the C library."""
    return fn.call(_function_symbol(name), returns, *arguments)


def address_of(fn: Fn, name: str, thing: object) -> Val:
    """The address of an object that lasts as long as the process."""
    return fn.symbol(name_address(f"anabranch.object.{name}", id(thing)))


def dtype_address(fn: Fn, dtype: DType) -> Val:
    return address_of(fn, f"dtype.{dtype.name}", np.dtype(dtype.name))


def nanoseconds(fn: Fn) -> Any:
    """A monotonic clock that needs no GIL."""
    if sys.version_info < (3, 13):
        return call(fn, "_PyTime_GetPerfCounter", I64)
    place = fn.scratch(WORD)
    call(fn, "PyTime_PerfCounterRaw", I32, place)
    return fn.load(place)


def yield_thread(fn: Fn) -> None:
    call(fn, "SwitchToThread" if sys.platform == "win32" else "sched_yield", I32)


class _Ufunc(ctypes.Structure):
    _fields_ = (
        ("header", ctypes.c_char * HEADER),
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
    )


def has_loops(ufunc: object, signature: str) -> bool:
    """Whether this is a ufunc with such core axes, whose loops can be called directly."""
    if not isinstance(ufunc, np.ufunc) or (ufunc.signature or "").replace(" ", "") != signature:
        return False
    return bool(_Ufunc.from_address(id(ufunc)).functions)


@cache
def _inner_loop(ufunc: np.ufunc, dtype: DType) -> tuple[str, str]:
    record = _Ufunc.from_address(id(ufunc))
    row = [types[0] for types in ufunc.types].index(dtype.char)
    name = f"anabranch.loop.{ufunc.__name__}.{dtype.name}"
    data = ctypes.addressof(record.data.contents) + WORD * row if record.data else _NO_DATA_AT
    return name_address(name, record.functions[row]), name_address(f"{name}.data", data)


def call_loop(fn: Fn, ufunc: np.ufunc, dtype: DType, *tables: Sequence[Any]) -> None:
    """Call NumPy's own loop for a first operand's dtype, given its addresses, counts and steps."""
    loop, data = _inner_loop(ufunc, dtype)
    fn.call(loop, None, *map(fn.in_words, tables), fn.load(fn.symbol(data)))


_NO_DATA = ctypes.c_void_p()
_NO_DATA_AT = ctypes.addressof(_NO_DATA)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache
def _definition(address: int) -> _MethodDefinition:
    definition = _MethodDefinition(b"native", address, _METH_FASTCALL, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))
    return definition


def builtin(address: int, receiver: object) -> Any:
    """Machine code as a built-in function, which is ten times as quick to call as ctypes."""
    new = _python_function(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    return new(ctypes.addressof(_definition(address)), receiver, None)
