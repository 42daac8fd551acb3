"""Support routines by which several threads claim the blocks of one large kernel."""

from typing import Any

from anabranch.native.llvm import capi
from anabranch.native.llvm.ir import Fn, Module
from anabranch.native.llvm.numbers import I32, I64, WORD, Int
from anabranch.native.support.memory import argument
from anabranch.native.support.structs import TEAM, Context
from anabranch.native.team import HELPER_WORDS, Board

#: A helper stays awake this long after a job, since waking it costs more than a small kernel.
_AWAKE_NANOSECONDS = 150_000
#: A kernel that is expected to take this long releases the GIL, and is offered to the helpers.
SHARED_NANOSECONDS = 12_000
#: In place of the owner's first block.
_HELPER = -1


def write_routines(module: Module) -> None:
    for write in (_claim, _launch, _help):
        write(module)


def _atomic(fn: Fn, action: str, address: Int, value: Int) -> Any:
    return fn.effect(
        f"atomicrmw {action} ptr {fn.pointer(address)}, {fn.value(value)} seq_cst", I64
    )


def _read(fn: Fn, address: Int) -> Any:
    return fn.effect(f"load atomic i64, ptr {fn.pointer(address)} seq_cst, align 8", I64)


def _field(board: Board, name: str) -> Any:
    return board.address + Board.offsets[name]


def _wanted(fn: Fn, board: Board, blocks_left: Int) -> Any:
    """How many helpers there are both idle workers and blocks for."""
    return fn.minimum(fn.minimum(_read(fn, _field(board, "spare")), board.helpers), blocks_left - 1)


def _place_of(board: Board, helper: Int) -> Any:
    return board.address + Board.size + WORD * HELPER_WORDS * helper


def _wake(fn: Fn, asleep: Int) -> None:
    with fn.when(_read(fn, asleep).ne(0)), fn.when(_atomic(fn, "xchg", asleep, 0).ne(0)):
        capi.call(fn, "PyThread_release_lock", None, fn.load(asleep, WORD))


def _claim(module: Module) -> None:
    """The owner works from the front and helpers from the back, so each keeps its own cache."""
    fn = Fn(module, 2)
    board, first = Board(fn, fn.parameters[0]), fn.parameters[1]
    kernel, arguments, blocks = board.kernel, board.arguments, board.blocks
    block = fn.var(first - 1)
    with fn.loop() as only_while:
        left = blocks - _atomic(fn, "add", _field(board, "claimed"), 1)
        only_while(left > 0)
        with fn.when(first.ne(_HELPER)), fn.count(0, _wanted(fn, board, left)) as number:
            _wake(fn, _place_of(board, number))
        block.value += 1
        with fn.when(first.eq(_HELPER)):
            block.value = blocks - 1 - _atomic(fn, "add", _field(board, "from_back"), 1)
        fn.call(kernel, None, arguments, block.value)
    fn.finish(name="ab_claim")


def _launch(module: Module) -> None:
    """Run `kernel(arguments, block)` for every block: if that takes long, with any spare help."""
    fn = Fn(module, 5)
    address, kernel, arguments, blocks, nanoseconds = fn.parameters

    with fn.when(nanoseconds < SHARED_NANOSECONDS):
        with fn.count(0, blocks) as block:
            fn.call(kernel, None, arguments, block)
        fn.give()
    fn.call("ab_let_go", None, address)
    board = Board(fn, fn.load(argument(fn, Context(fn, address), TEAM), capi.ARRAY_DATA))
    # A worker that is busy now may be idle a block later.
    with fn.count(0, blocks) as first:
        wanted = _wanted(fn, board, blocks - first)
        with fn.when(wanted > 0), fn.when(_atomic(fn, "xchg", _field(board, "owned"), 1).eq(0)):
            board.kernel, board.arguments, board.blocks = kernel, arguments, blocks
            _share(fn, board, first)
            fn.give()
        fn.call(kernel, None, arguments, first)
    fn.finish(name="ab_launch")


def _share(fn: Fn, board: Board, first: Int) -> None:
    """Offer the blocks from `first` on, work on them, and wait for the helpers' last."""
    board.claimed, board.from_back = first, 0
    board.jobs += 1
    _atomic(fn, "xchg", _field(board, "open"), board.jobs)
    fn.call("ab_claim", None, board.address, first)
    _atomic(fn, "xchg", _field(board, "open"), 0)
    spins = fn.var(0)
    with fn.loop() as only_while:
        only_while(_read(fn, _field(board, "inside")).ne(0))
        spins.value += 1
        with fn.when(spins.value > 2000):
            capi.yield_thread(fn)
    _atomic(fn, "xchg", _field(board, "owned"), 0)


def _help(module: Module) -> None:
    """The life of a helper thread, or with a negative number the call that ends helper ~number."""
    fn = Fn(module, 2)
    board, number = Board(fn, fn.parameters[0]), fn.parameters[1]
    asleep = _place_of(board, fn.maximum(number, ~number))
    with fn.when(number < 0):
        _wake(fn, asleep)
        fn.give()
    lock = capi.call(fn, "PyThread_allocate_lock", I64)
    capi.call(fn, "PyThread_acquire_lock", I32, lock, 1)
    fn.store(lock, asleep, WORD)
    done, since = fn.var(0), fn.var(capi.nanoseconds(fn))
    with fn.loop() as only_while:
        only_while(_read(fn, _field(board, "closed")).eq(0))
        job = _read(fn, _field(board, "open"))
        wanted = number < _read(fn, _field(board, "spare"))
        with fn.when(job.ne(0) & job.ne(done.value) & wanted):
            _atomic(fn, "add", _field(board, "inside"), 1)
            with fn.when(_read(fn, _field(board, "open")).eq(job)):
                fn.call("ab_claim", None, board.address, _HELPER)
            _atomic(fn, "add", _field(board, "inside"), -1)
            done.value, since.value = job, capi.nanoseconds(fn)
        # On a busy machine this thread may have woken on the owner's CPU.
        capi.yield_thread(fn)
        with fn.when(~wanted | (capi.nanoseconds(fn) - since.value > _AWAKE_NANOSECONDS)):
            _atomic(fn, "xchg", asleep, 1)
            capi.call(fn, "PyThread_acquire_lock", I32, lock, 1)
            since.value = capi.nanoseconds(fn)
    fn.finish(name="ab_help")
