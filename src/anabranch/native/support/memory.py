"""Support routines for the GIL, polling and arrays' memory, written as IR."""

from typing import Any

from anabranch.native.llvm import capi
from anabranch.native.llvm.ir import Fn, Module
from anabranch.native.llvm.numbers import I32, I64, WORD, Int
from anabranch.native.support.structs import (
    BORROWED,
    CURSOR,
    LARGE,
    SLOTS,
    TANK,
    Context,
    Plan,
    Record,
)

#: Small arrays come in sizes of 64 bytes times a power of two.
SIZE_CLASSES = 10
LARGEST_SMALL = 64 << (SIZE_CLASSES - 1)
#: Ctrl-C and changed globals are noticed this often; a cancel is noticed at once.
_POLL_NANOSECONDS = 50_000_000
_SHARE_NANOSECONDS = 300_000
#: What `tick` makes of the answers False, True and None from the plan's `poll`.
GO_ON, YIELD, STOP = range(3)


def argument(fn: Fn, context: Context, number: Int) -> Any:
    return fn.load(context.arguments, WORD * number)


def write_routines(module: Module) -> None:
    for write in (_hold, _unlock, _let_go, _prepare, _report, _call_back, _tick):
        write(module)
    for write in (_allocate, _release, _give_back, _clean_up):
        write(module)


def _hold(module: Module) -> None:
    fn = Fn(module, 1)
    context = Context(fn, fn.parameters[0])
    with fn.when(context.thread.ne(0)):
        capi.call(fn, "PyEval_RestoreThread", None, context.thread)
        context.thread, context.needs_gil = 0, 1
    fn.finish(name="ab_hold")


def _unlock(module: Module) -> None:
    fn = Fn(module, 1)
    context = Context(fn, fn.parameters[0])
    with fn.when(context.lock.ne(0)):
        name, lock = (
            capi.address_of(fn, "release", _RELEASE),
            context.address + Context.offsets["lock"],
        )
        capi.call(
            fn, "Py_DecRef", None, capi.call(fn, "PyObject_VectorcallMethod", I64, name, lock, 1, 0)
        )
        context.lock = 0
    fn.finish(name="ab_unlock")


def _let_go(module: Module) -> None:
    fn = Fn(module, 1)
    context = Context(fn, fn.parameters[0])
    with fn.when(context.thread.eq(0)):
        fn.call("ab_unlock", None, context.address)
        context.thread = capi.call(fn, "PyEval_SaveThread", I64)
    fn.finish(name="ab_let_go")


def _prepare(module: Module) -> None:
    """Get ready to run Python: take the GIL, and let go of locks and of dropped objects."""
    fn = Fn(module, 1)
    context = Context(fn, fn.parameters[0])
    with fn.when((context.thread | context.lock).ne(0), rarely=True):
        fn.call("ab_hold", None, context.address)
        fn.call("ab_unlock", None, context.address)
    with fn.loop() as only_while:
        record = Record(fn, context.dropped)
        only_while(record.address.ne(0))
        context.dropped = record.next_free
        capi.call(fn, "Py_DecRef", None, record.array)
        record.array, record.next_free = 0, fn.load(record.home)
        fn.store(record.address, record.home)
    fn.finish(name="ab_prepare")


def _report(module: Module) -> None:
    """Leave the error that is set for the cursor to raise."""
    fn = Fn(module, 1)
    context, parts = Context(fn, fn.parameters[0]), fn.scratch(3 * WORD)
    for step in ("PyErr_Fetch", "PyErr_NormalizeException"):
        capi.call(fn, step, None, parts, parts + WORD, parts + 2 * WORD)
    kind, error, traceback = (fn.load(parts, WORD * n) for n in range(3))
    with fn.when(traceback.ne(0)):
        capi.call(fn, "PyException_SetTraceback", I32, error, traceback)
    name = capi.address_of(fn, "interrupts", _INTERRUPTS)
    errors = capi.call(fn, "PyObject_GetAttr", I64, argument(fn, context, CURSOR), name)
    capi.call(fn, "PyList_Append", I32, errors, error)
    for thing in (errors, kind, error, traceback):
        capi.call(fn, "Py_DecRef", None, thing)
    fn.finish(name="ab_report")


def _call_back(module: Module) -> None:
    """Call one of the plan's functions, which only Ctrl-C or the like can make fail."""
    fn = Fn(module, 4, I64)
    context, function, arguments, count = fn.parameters
    fn.call("ab_prepare", None, context)
    result = capi.call(fn, "PyObject_Vectorcall", I64, function, arguments, count, 0)
    with fn.when(result.eq(0), rarely=True):
        fn.call("ab_report", None, context)
    fn.finish(result, "ab_call_back")


_INTERRUPTS, _RELEASE = "interrupts", "release"


def _tick(module: Module) -> None:
    """Look up from the work: GO_ON, or why to go back to Python."""
    fn = Fn(module, 1, I64)
    context = Context(fn, fn.parameters[0])
    now = capi.nanoseconds(fn)
    with fn.when(context.polled_at.eq(0)):
        context.polled_at = now
    # Dropping the GIL only to take it straight back starves its waiters, so a loop that keeps
    # using Python objects hands it over properly, in `poll`.
    sharing = context.needs_gil.ne(0) & context.thread.eq(0)
    asked = fn.load(argument(fn, context, TANK), capi.LENGTH).eq(0)
    period = fn.select(sharing, _SHARE_NANOSECONDS, _POLL_NANOSECONDS)
    due = asked | (now - context.polled_at > period)
    with fn.when(due):
        poll, count = Plan(fn, context.plan).poll, context.argument_count
        answer = fn.call("ab_call_back", I64, context.address, poll, context.arguments, count)
        capi.call(fn, "Py_DecRef", None, answer)
        with fn.when(answer.ne(capi.address_of(fn, "False", False))):
            fn.give(fn.select(answer.eq(capi.address_of(fn, "True", True)), YIELD, STOP))
        context.polled_at, context.needs_gil = capi.nanoseconds(fn), 0
    with fn.when(due | ~sharing):
        fn.call("ab_let_go", None, context.address)
    fn.finish(GO_ON, "ab_tick")


def _allocate(module: Module) -> None:
    """A record with one reference, or 0. The shape is that of `capacity` bytes."""
    fn = Fn(module, 6, I64)
    address, size, capacity, dtype, rank, shape = fn.parameters
    context = Context(fn, address)

    def hand_out(record: Record) -> None:
        record.references, record.bytes = 1, size
        fn.give(record.address)

    def new_record(room: Int) -> Record:
        record = Record(fn, capi.call(fn, "malloc", I64, Record.size + room))
        with fn.when(record.address.eq(0), rarely=True):
            fn.give(0)
        record.fill(next_owned=context.owned)
        context.owned = record.address
        return record

    with fn.when(capacity <= LARGEST_SMALL):
        zeros = fn.intrinsic("ctlz.i64", "i64", fn.maximum(capacity, 64) - 1, "i1 false")
        size_class = 58 - fn.effect(zeros, I64)
        home = address + Context.size + WORD * size_class
        room, place = fn.value(64) << size_class, fn.var(fn.load(home))
        with fn.when(place.value.eq(0), rarely=True):
            place.value = new_record(room + 64).address
        record = Record(fn, place.value)
        fn.store(record.next_free, home)
        record.data = (record.address + Record.size + 63) & -64
        record.capacity, record.home = room, home
        hand_out(record)

    link = fn.var(address + Context.offsets["dead"])
    with fn.loop() as only_while:
        record = Record(fn, fn.load(link.value))
        only_while(record.address.ne(0))
        fits = (record.capacity >= capacity) & (record.capacity <= capacity + capacity // 2)
        with fn.when(fits & record.home.eq(LARGE)):
            fn.store(record.next_free, link.value)
            hand_out(record)
        link.value = record.address + Record.offsets["next_free"]

    released = context.thread.ne(0)
    fn.call("ab_give_back", None, address)
    arguments = fn.scratch(WORD * 70)
    fn.store(argument(fn, context, CURSOR), arguments)
    fn.store(dtype, arguments, WORD)
    with fn.count(0, rank) as axis:
        extent = capi.call(fn, "PyLong_FromLongLong", I64, fn.load(shape, WORD * axis))
        fn.store(extent, arguments, WORD * (axis + 2))
    array = fn.call("ab_call_back", I64, address, Plan(fn, context.plan).take, arguments, rank + 2)
    with fn.count(0, rank) as axis:
        capi.call(fn, "Py_DecRef", None, fn.load(arguments, WORD * (axis + 2)))
    with fn.when(array.eq(0) | array.eq(capi.address_of(fn, "None", None)), rarely=True):
        capi.call(fn, "Py_DecRef", None, array)
        fn.give(0)
    with fn.when(released):
        fn.call("ab_let_go", None, address)
    with fn.when(context.spare.eq(0)):
        context.spare = new_record(0).address
    record = Record(fn, context.spare)
    context.spare = record.next_free
    record.array, record.data, record.capacity = array, fn.load(array, capi.ARRAY_DATA), capacity
    hand_out(record)
    fn.finish(0, "ab_allocate")


def _release(module: Module) -> None:
    fn = Fn(module, 2)
    context, record = Context(fn, fn.parameters[0]), Record(fn, fn.parameters[1])
    left = record.references - 1
    record.references = left
    with fn.when(left.eq(0)):
        dead, dropped = (context.address + Context.offsets[name] for name in ("dead", "dropped"))
        home = fn.select(record.array.eq(0), record.home, dropped)
        home = fn.select(record.home > BORROWED, home, dead)
        record.next_free = fn.load(home)
        fn.store(record.address, home)
    fn.finish(name="ab_release")


def _give_back(module: Module) -> None:
    """Let go of the dead arrays, before allocating."""
    fn = Fn(module, 1)
    context = Context(fn, fn.parameters[0])
    fn.call("ab_prepare", None, context.address)
    with fn.when(context.dead.eq(0)):
        fn.give()
    arrays = capi.call(fn, "PyList_New", I64, 0)
    with fn.loop() as only_while:
        record = Record(fn, context.dead)
        only_while(record.address.ne(0))
        context.dead = record.next_free
        with fn.when(record.home.eq(BORROWED)):
            none = capi.address_of(fn, "None", None)
            capi.call(fn, "Py_IncRef", None, none)
            capi.call(fn, "PyList_SetItem", I32, argument(fn, context, SLOTS), record.slot, none)
        with fn.when(record.home.eq(LARGE)):
            capi.call(fn, "PyList_Append", I32, arrays, record.array)
            capi.call(fn, "Py_DecRef", None, record.array)
            record.array, record.next_free, context.spare = 0, context.spare, record.address
    pair = fn.scratch(2 * WORD)
    fn.store(argument(fn, context, CURSOR), pair)
    fn.store(arrays, pair, WORD)
    with fn.when(arrays.ne(0)):
        give = Plan(fn, context.plan).give
        capi.call(
            fn, "Py_DecRef", None, fn.call("ab_call_back", I64, context.address, give, pair, 2)
        )
    capi.call(fn, "Py_DecRef", None, arrays)
    fn.finish(name="ab_give_back")


def _clean_up(module: Module) -> None:
    """Free everything that this stay allocated. What was boxed lives on in Python."""
    fn = Fn(module, 1)
    context = Context(fn, fn.parameters[0])
    context.dead = 0
    place = fn.var(context.owned)
    with fn.loop() as only_while:
        record = Record(fn, place.value)
        only_while(record.address.ne(0))
        with fn.when(record.home.eq(LARGE) & record.array.ne(0)):
            record.next_free, context.dead = context.dead, record.address
        place.value = record.next_owned
    fn.call("ab_give_back", None, context.address)
    with fn.loop() as only_while:
        record = Record(fn, context.owned)
        only_while(record.address.ne(0))
        context.owned = record.next_owned
        capi.call(fn, "Py_DecRef", None, record.array)
        capi.call(fn, "free", None, record.address)
    fn.finish(name="ab_clean_up")
