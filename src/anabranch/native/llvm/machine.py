"""IR text to machine code in this process. The only module that calls LLVM."""

import ctypes
import os
import threading
import weakref
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from anabranch.native.llvm import object_cache

_lock = threading.RLock()
#: Freeing code waits for any compile under way, so a dropped engine is freed by the next compile
#: and never by whichever thread dropped it, which may be an event loop's.
_dropped: deque[Any] = deque()


def keep_across_forks(lock: Any) -> None:
    """Have a fork wait for a lock, so that the child does not find it taken for ever."""
    if hasattr(os, "register_at_fork"):
        release = lock.release
        os.register_at_fork(before=lock.acquire, after_in_parent=release, after_in_child=release)


keep_across_forks(_lock)


@dataclass(frozen=True)
class Host:
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    has_fma: bool
    #: A masked load or store costs no more than a plain one.
    cheap_masks: bool


@cache
def host() -> Host:
    with _lock:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:
            features = ""
        cpu, arm = llvm.get_host_cpu_name(), llvm.get_process_triple().startswith(("aarch", "arm"))
    has = set(features.split(","))
    wide = "+avx512bw" in has
    vector_bytes = 64 if wide else 32 if "+avx" in has else 16
    return Host(cpu, features, vector_bytes, 32 if wide or arm else 16, arm or "+fma" in has, wide)


def _target_machine() -> Any:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(host().cpu, host().features, opt=2, jit=True)


_shared_target_machine = cache(_target_machine)
_addresses: dict[str, int] = {}


def name_address(name: str, address: int) -> str:
    """Let generated code refer to an address by a name, which is the same in every process."""
    _addresses[name] = address
    return name


# Kernels are vectorised as they are written, so a few scalar passes are all that pays.
# NewGVN is left out: on some loops it never ends.
_TIDY = ("instruction_combine", "simplify_cfg")
_PASSES = ("sroa", "simplify_cfg", "instruction_combine", "loop_rotate", *_TIDY)


def _optimise(module: Any, machine: Any) -> None:
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes = llvm.create_new_module_pass_manager()
    for name in _PASSES:
        getattr(passes, f"add_{name}_pass")()
    passes.run(module, builder)
    # llvmlite's own close() does not reach the pass manager's destructor.
    llvm.ffi.lib.LLVMPY_DisposeNewModulePassManger(passes)
    passes.detach()
    builder.close()


def _object_code(text: str) -> bytes:
    machine = _shared_target_machine()
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        _optimise(module, machine)
        return bytes(machine.emit_object(module))


class MachineCode:
    """A loaded module. Its code lasts as long as this object."""

    def __init__(
        self, text: str, exports: list[str], imports: Mapping[str, "MachineCode"] = {}
    ) -> None:
        self._lenders = set(imports.values())
        key = f"{llvmlite.__version__} {host()} {_PASSES}\n{text}"
        with _lock:
            while _dropped:
                _dropped.pop().close()
            code = object_cache.fetch(key, lambda: _object_code(text))
            _addresses.update((name, code.addresses[name]) for name, code in imports.items())
            while _addresses:
                llvm.add_symbol(*_addresses.popitem())
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
            # This holds the engine too, or a collection would run its finaliser along with ours.
            weakref.finalize(self, _dropped.append, self._engine).atexit = False
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            self.addresses: dict[str, int] = {
                name: self._engine.get_function_address(name) for name in exports
            }

    def keep_for_ever(self) -> None:
        """For code that a daemon thread may still be in when the interpreter exits."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        self._engine.detach()
