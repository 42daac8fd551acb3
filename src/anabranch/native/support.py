"""The routines that all regions share, compiled once for the process."""

import re
import threading

from anabranch.native import blocks, calls, crossing, lists, memory
from anabranch.native.ir import Module
from anabranch.native.machine import MachineCode, name_address

_addresses: dict[str, int] = {}
_lock = threading.Lock()


def routines() -> dict[str, int]:
    if not _addresses:
        with _lock:
            if not _addresses:
                _addresses.update(_compile())
    return _addresses


def _compile() -> dict[str, int]:
    module = Module()
    for part in (memory, crossing, blocks, lists, calls):
        part.write_routines(module)
    text = module.text()
    code = MachineCode(text, re.findall(r"^define \S+ @(\w+)", text, re.MULTILINE))
    code.keep_for_ever()
    for name, address in code.addresses.items():
        name_address(name, address)
    return code.addresses
