"""A kernel: a function of its own, which a region calls directly or offers to the helpers."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from anabranch.native.kernels.formulas import Formulas
from anabranch.native.llvm.ir import Fn
from anabranch.native.llvm.numbers import Int, Val, ceil_div, room_for
from anabranch.native.support.blocks import SHARED_NANOSECONDS

#: Room for the run-time arguments of any one kernel.
ARGUMENT_BYTES = 4096
_MOST_BLOCKS = 64


class Kernel:
    """`kernel(arguments, block)`. Constants are built in, and other values passed in memory."""

    def __init__(self, caller: Fn, arguments: Val) -> None:
        self.fn = Fn(caller.module, 2)
        self.emit = Formulas(self.fn)
        self.block: Int = self.fn.parameters[1]
        self._caller = caller
        self._arguments = arguments
        self._received: dict[Val, Val] = {}
        self._used = 0

    def receive(self, value: Any) -> Any:
        """The kernel's copy of a value of the region's. Call this before writing any loop."""
        if isinstance(value, tuple | list):
            return tuple(map(self.receive, value))
        if not isinstance(value, Val):
            return value
        if value not in self._received:
            offset, self._used = self._used, self._used + room_for(value.dtype)
            assert self._used <= ARGUMENT_BYTES
            self._caller.store(value, self._arguments, offset)
            self._received[value] = self.fn.load(self.fn.parameters[0], offset, value.dtype)
        return self._received[value]

    @contextmanager
    def units(self, counts: Sequence[Int], nanoseconds: Int) -> Iterator[list[Int]]:
        """Loop over this block's share of a grid of units, then launch the kernel."""
        fn, total = self.fn, math.prod(counts)
        share = total if is_brief(nanoseconds) else total // _MOST_BLOCKS + 1
        blocks = 1 if share is total else ceil_div(total, share)
        counts, total, share = self.receive((counts, total, share))
        first = 0 if blocks == 1 else self.block * share
        with fn.count(first, fn.minimum(first + share, total)) as unit:
            index = []
            for count in reversed(counts):
                index.append(0 if count == 1 else unit % count)
                unit = unit // count
            yield index[::-1]
        self.launch(blocks, nanoseconds)

    def launch(self, blocks: Int, nanoseconds: Int) -> None:
        name, caller = self.fn.finish(), self._caller
        if blocks == 1 and is_brief(nanoseconds):
            caller.call(name, None, self._arguments, 0)
        else:
            context, kernel = caller.parameters[0], caller.symbol(name)
            caller.call("ab_launch", None, context, kernel, self._arguments, blocks, nanoseconds)


def is_brief(nanoseconds: Int) -> bool:
    return not isinstance(nanoseconds, Val) and nanoseconds < SHARED_NANOSECONDS
