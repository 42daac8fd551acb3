"""The routines that all regions share. Each part is compiled when it is first needed."""

import contextlib
import threading
from collections.abc import Iterable
from functools import cache
from types import ModuleType

from anabranch.native.llvm.ir import Module
from anabranch.native.llvm.machine import MachineCode, keep_across_forks, name_address
from anabranch.native.support import blocks, calls, crossing, memory

_addresses: dict[str, int] = {}
_lock = threading.RLock()
keep_across_forks(_lock)


@cache
def _part_with(name: str) -> Module:
    return next(part for part in map(_written, _PARTS) if name in part.definitions)


_PARTS = (memory, crossing, blocks, calls)


@cache
def _written(part: ModuleType) -> Module:
    module = Module()
    part.write_routines(module)
    return module


def routine(name: str) -> int:
    """The address of a routine."""
    if name not in _addresses:
        with _lock:
            if name not in _addresses:
                module = _part_with(name)
                exports = list(module.definitions)
                provide(module.declarations.keys() - exports)
                code = MachineCode(module.text(), exports)
                code.keep_for_ever()
                for export, address in code.addresses.items():
                    _addresses[name_address(export, address)] = address
    return _addresses[name]


@cache
def start_early() -> None:
    """Compile the routines that every region needs, while Python is busy writing the first."""
    with contextlib.suppress(RuntimeError):  # With no thread to be had, they are compiled on use.
        threading.Thread(target=routine, args=["ab_enter"], name="anabranch compiler").start()


def provide(symbols: Iterable[str]) -> None:
    """Make sure of the routines among the symbols that a module refers to."""
    for name in symbols:
        if name.startswith("ab_"):
            routine(name)
