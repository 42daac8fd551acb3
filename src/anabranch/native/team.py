"""Helper threads, which stand in for idle workers and claim blocks of large kernels."""

import ctypes
import threading
from functools import cached_property
from typing import Any

import numpy as np

from anabranch.native.llvm.numbers import WORD, Int
from anabranch.native.support.structs import Struct

#: After the board, each helper has a flag that says it is asleep, and the lock that it sleeps on.
HELPER_WORDS = 2


class Board(Struct):
    """Where one kernel at a time is offered to the helpers."""

    helpers: Int
    spare: Int
    closed: Int
    owned: Int
    jobs: Int
    #: The number of the job on offer, or 0.
    open: Int
    kernel: Int
    arguments: Int
    blocks: Int
    claimed: Int
    from_back: Int
    inside: Int


_HELPERS, _SPARE, _CLOSED = (Board.offsets[name] // WORD for name in ("helpers", "spare", "closed"))


class Team:
    def __init__(self, helpers: int) -> None:
        self._array = np.zeros(Board.size // WORD + HELPER_WORDS * helpers, np.int64)
        self._words = self._array.data
        self._words[_HELPERS] = self._words[_SPARE] = helpers
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()

    def set_spare(self, count: int) -> None:
        """Say how many workers are idle, and so how many helpers a kernel may use."""
        self._words[_SPARE] = count

    @cached_property
    def board(self) -> np.ndarray[Any, np.dtype[np.int64]]:
        """The board, with its helpers started."""
        with self._lock:
            for number in range(len(self._threads), self._words[_HELPERS]):
                name = "anabranch helper"
                thread = threading.Thread(target=self._help, args=[number], name=name, daemon=True)
                thread.start()
                self._threads.append(thread)
        return self._array

    def _help(self, number: int) -> None:
        from anabranch.native.support.linking import routine

        help_out = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(routine("ab_help"))
        help_out(self._array.ctypes.data, number)

    def close(self) -> None:
        """End the helper threads."""
        self._words[_CLOSED] = 1
        for number, thread in enumerate(self._threads):
            while thread.is_alive():
                self._help(~number)
                thread.join(0.001)
