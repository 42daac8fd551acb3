"""Pickling, such that a process compiles what it is sent once, however often it is sent."""

import dataclasses
import functools
import hashlib
import importlib
import io
import linecache
import marshal
import os
import pickle
import sys
import threading
from collections import ChainMap, OrderedDict
from types import CellType, CodeType, ModuleType
from typing import Any

from anabranch.program.code import Code

_MOST_RECEIVED = 32
#: An executor drops a task's function when the task ends, so the latest are kept here.
_received: OrderedDict[bytes, Any] = OrderedDict()
_lock = threading.RLock()


class _ThisThread(threading.local):
    packing = False


_this_thread = _ThisThread()


def is_importable(item: Any, module: str, name: str) -> bool:
    """Whether another process would find this very thing under its name."""
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    # Another process has a `__main__` of its own; only cloudpickle can send what is in ours.
    return found is item and (module != "__main__" or not _cloudpickle())


def find(module: str, name: str) -> Any:
    found = importlib.import_module(module)
    for part in name.split("."):
        found = getattr(found, part)
    return found


def by_value(item: Any) -> tuple[Any, ...]:
    """What `__reduce__` gives for an item with `__getstate__` and `__setstate__`.

    The item goes as a parcel of bytes, by which the receiver knows whether it has it already.
    """
    if _this_thread.packing:
        return object.__new__, (type(item),), item.__getstate__()
    _this_thread.packing = True
    try:
        return _unpack, (_pack(item),)
    finally:
        _this_thread.packing = False


def _cloudpickle() -> Any:
    try:
        return importlib.import_module("cloudpickle")
    except ImportError:
        return None


def _pack(item: Any) -> bytes:
    cloudpickle = _cloudpickle()
    if cloudpickle is None:
        return pickle.dumps(item)
    text_of = functools.cache(lambda file: "".join(linecache.getlines(file)))

    def reduce_code(code: CodeType) -> tuple[Any, ...]:
        # Version 2 has no back-references, which would vary with reference counts.
        return _code_with_source, (marshal.dumps(code, 2), text_of(code.co_filename))

    table = ChainMap({CodeType: reduce_code}, cloudpickle.Pickler.dispatch_table)

    class Packer(cloudpickle.Pickler):  # type: ignore[misc,name-defined]
        dispatch_table = table

    Packer(parcel := io.BytesIO()).dump(item)
    return parcel.getvalue()


def _code_with_source(marshalled: bytes, text: str) -> CodeType:
    """The front end needs a function's source, and the sender's file may not be here."""
    code: CodeType = marshal.loads(marshalled)
    if not text or text == "".join(linecache.getlines(code.co_filename)):
        return code
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
    file = os.path.join(f"<sent {digest}>", os.path.basename(code.co_filename))
    linecache.cache[file] = len(text), None, io.StringIO(text).readlines(), file
    return _moved(code, file)


def _moved(code: CodeType, file: str) -> CodeType:
    constants = (_moved(c, file) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_filename=file, co_consts=tuple(constants))


def _unpack(parcel: bytes) -> Any:
    key = hashlib.sha256(parcel).digest()
    with _lock:
        if key not in _received:
            _received[key] = pickle.loads(parcel)
            if len(_received) > _MOST_RECEIVED:
                _received.popitem(last=False)
        _received.move_to_end(key)
        return _received[key]


def with_options(runnable: Any, options: dict[str, Any]) -> Any:
    return runnable.options(**options)


class _Reference:
    """Stands for a constant that cannot be pickled as it is, and unpickles as that constant."""

    def __init__(self, *reduced: Any) -> None:
        self._reduced = reduced

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def _cell(*contents: Any) -> CellType:
    return CellType(*contents)


def _portable(value: Any) -> Any:
    if type(value) is CellType:
        return _Reference(_cell, (value.cell_contents,))
    if isinstance(value, ModuleType):
        return _Reference(importlib.import_module, (value.__name__,))
    if type(value) is dict and isinstance(name := value.get("__name__"), str):
        module = sys.modules.get(name)
        if module and vars(module) is value and name != "__main__":
            return _Reference(find, (name, "__dict__"))
    return value


def portable_code(code: Code) -> Code:
    functions = [
        dataclasses.replace(f, constants={s: _portable(v) for s, v in f.constants.items()})
        for f in code.functions
    ]
    return dataclasses.replace(code, functions=functions)
