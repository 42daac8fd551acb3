"""The way in and out of every region: one routine, driven by the region's tables.

An input's row is `where, kind, expected`, and for an array goes on `rank, flags, class, itemsize,
extents...`. It becomes one word, or a record followed by extents and strides. An output's row is
`kind, dtype, rank, flags, itemsize`, and its words are `weak, value...` or `record, data, whole,
extents..., strides...`.
"""

from typing import Any

import numpy as np

from anabranch.native.llvm import capi
from anabranch.native.llvm.ir import Fn, Module, Var
from anabranch.native.llvm.numbers import F64, I32, I64, U8, WORD, Int, Val
from anabranch.native.support import structs
from anabranch.native.support.memory import SIZE_CLASSES, argument
from anabranch.native.support.structs import BORROWED, Context, Plan, Record

GUARDED_FLAGS = capi.C_CONTIGUOUS | capi.F_CONTIGUOUS | capi.ALIGNED | capi.WRITEABLE
#: Bits of an array's class: its last stride is one item; its strides never grow.
UNIT_STRIDE, ORDERED = 1, 2
#: The references of an array that no slot of its own holds, and so none can release.
_IMMORTAL = 1 << 40
_OUTPUT_ROW = 5
_RICHEST, _POOREST = 2_000_000, -40_000


def write_routines(module: Module) -> None:
    for write in (_read_array, _read_inputs, _box_scalar, _new_array, _box_array, _box_all, _enter):
        write(module)


def _take(fn: Fn, cursor: Var, words: Int = 1) -> Any:
    """The address under a cursor, which moves on."""
    address = cursor.value
    cursor.value = address + WORD * words
    return address


def _miss_if(fn: Fn, condition: Int) -> None:
    with fn.when(condition, rarely=True):
        fn.give(0)


def _read_array(module: Module) -> None:
    fn = Fn(module, 4, I64)
    array, row, out, slot = fn.parameters
    number, rank, flags, layout, itemsize = (fn.load(row, WORD * n) for n in range(5))
    _miss_if(fn, fn.load(array, capi.TYPE).ne(capi.address_of(fn, "ndarray", np.ndarray)))
    dtype = fn.load(array, capi.ARRAY_DTYPE)
    _miss_if(
        fn,
        fn.load(dtype, capi.DTYPE_NUMBER, I32).cast(I64).ne(number)
        | fn.load(dtype, capi.DTYPE_BYTE_ORDER, U8).eq(capi.SWAPPED)
        | fn.load(array, capi.ARRAY_RANK, I32).cast(I64).ne(rank)
        | (fn.load(array, capi.ARRAY_FLAGS, I32).cast(I64) & GUARDED_FLAGS).ne(flags),
    )
    found, previous = fn.var(ORDERED), fn.var(1 << 62)
    with fn.count(0, rank) as axis:
        extent = fn.load(fn.load(array, capi.ARRAY_SHAPE), WORD * axis)
        stride = fn.load(fn.load(array, capi.ARRAY_STRIDES), WORD * axis)
        wanted = fn.load(row, WORD * (axis + 5))
        _miss_if(fn, fn.select(wanted.eq(structs.ANY_EXTENT), extent.eq(1), extent.ne(wanted)))
        fn.store(extent, out, Record.size + WORD * axis)
        fn.store(stride, out, Record.size + WORD * (rank + axis))
        ordered = found.value & ORDERED
        size, counts = fn.maximum(stride, -stride), extent.ne(1) & stride.ne(0)
        ordered = fn.select(counts & (size > previous.value), 0, ordered)
        found.value = ordered | stride.eq(itemsize).cast(I64)
        previous.value = fn.select(counts, size, previous.value)
    _miss_if(fn, (layout >= 0) & found.value.ne(layout))
    record = Record(fn, out)
    record.references = fn.select(slot >= 0, 1, _IMMORTAL)
    record.data, record.array = fn.load(array, capi.ARRAY_DATA), array
    record.home, record.slot, record.capacity = BORROWED, slot, 0
    fn.finish(1, "ab_read_array")


def _read_inputs(module: Module) -> None:
    fn = Fn(module, 2, I64)
    context = Context(fn, fn.parameters[0])
    row, out = fn.var(context.plan + Plan.size), fn.var(fn.parameters[1])
    slots = fn.load(argument(fn, context, structs.SLOTS), capi.LIST_ITEMS)
    overflow = fn.scratch(WORD)
    with fn.count(0, Plan(fn, context.plan).input_count):
        where, kind = (fn.load(_take(fn, row)) for _ in range(2))
        thing = fn.load(
            fn.select(where >= 0, slots + WORD * where, context.arguments + WORD * ~where)
        )
        with fn.when(kind.eq(structs.ARRAY)):
            rank = fn.load(row.value, WORD)
            places = _take(fn, row, 5 + rank), _take(fn, out, Record.size // WORD + 2 * rank)
            _miss_if(fn, fn.call("ab_read_array", I64, thing, *places, where).eq(0))
        with fn.when(kind.ne(structs.ARRAY)):
            seen = fn.select(kind.eq(structs.SAME_OBJECT), thing, fn.load(thing, capi.TYPE))
            seen = fn.select(kind.eq(structs.ANY_OBJECT), 0, seen)
            expected, word = fn.load(_take(fn, row)), _take(fn, out)
            number = fn.var(0)
            with fn.when(seen.eq(capi.address_of(fn, "int", int))):
                number.value = capi.call(fn, "PyLong_AsLongLongAndOverflow", I64, thing, overflow)
                # An integer is expected by type alone only when it is too large for a word.
                _miss_if(fn, fn.load(overflow, 0, I32).ne(0) ^ kind.ne(structs.PYTHON_INT))
            _miss_if(fn, seen.ne(expected))
            fn.store(fn.select(kind.eq(structs.PYTHON_INT), number.value, thing), word)
            with fn.when(kind.eq(structs.PYTHON_BOOL)):
                fn.store(thing.eq(capi.address_of(fn, "True", True)), word)
    fn.finish(1, "ab_read_inputs")


def _box_scalar(module: Module) -> None:
    fn = Fn(module, 4, I64)
    kind, dtype, weak, place = fn.parameters
    with fn.when(weak.eq(0)):
        fn.give(capi.call(fn, "PyArray_Scalar", I64, place, dtype, 0))
    with fn.when(kind.eq(structs.SAME_OBJECT)):
        capi.call(fn, "Py_IncRef", None, fn.load(place))
        fn.give(fn.load(place))
    with fn.when(kind.eq(structs.PYTHON_INT)):
        fn.give(capi.call(fn, "PyLong_FromLongLong", I64, fn.load(place)))
    with fn.when(kind.eq(structs.PYTHON_FLOAT)):
        fn.give(capi.call(fn, "PyFloat_FromDouble", I64, fn.load(place, 0, F64)))
    with fn.when(kind.eq(structs.PYTHON_COMPLEX)):
        parts = fn.load(place, 0, F64), fn.load(place, WORD, F64)
        fn.give(capi.call(fn, "PyComplex_FromDoubles", I64, *parts))
    truth = fn.load(place, 0, U8).cast(I64)
    fn.finish(capi.call(fn, "PyBool_FromLong", I64, truth), "ab_box_scalar")


def _new_array(module: Module) -> None:
    """A view of `base` or, with no base, a new array."""
    fn = Fn(module, 7, I64)
    dtype, rank, shape, strides, data, flags, base = fn.parameters
    capi.call(fn, "Py_IncRef", None, dtype)
    kind = capi.address_of(fn, "ndarray", np.ndarray)
    layout = rank.cast(I32), shape, strides, data, flags.cast(I32)
    array = capi.call(fn, "PyArray_NewFromDescr", I64, kind, dtype, *layout, 0)
    with fn.when(array.ne(0) & base.ne(0)):
        capi.call(fn, "Py_IncRef", None, base)
        capi.call(fn, "PyArray_SetBaseObject", I32, array, base)
    fn.finish(array, "ab_new_array")


def _take_form(fn: Fn, record: Record, dtype: Val, rank: Val, shape: Val, itemsize: Val) -> Any:
    """Whether a buffer's array has, or could be given, the shape and the strides that follow it."""
    array = record.array
    own = fn.load(fn.load(array, capi.ARRAY_DTYPE), capi.DTYPE_NUMBER, I32)
    alike = own.eq(fn.load(dtype, capi.DTYPE_NUMBER, I32))
    alike &= fn.load(array, capi.ARRAY_RANK, I32).cast(I64).eq(rank)
    extents, strides = (fn.load(array, field) for field in (capi.ARRAY_SHAPE, capi.ARRAY_STRIDES))
    same, size = fn.var(alike), fn.var(itemsize)
    with fn.count(0, fn.select(alike, rank, 0)) as axis:
        extent = fn.load(extents, WORD * axis)
        same.value &= extent.eq(fn.load(shape, WORD * axis))
        size.value *= extent
    # Until Python has seen it, nothing else holds the array.
    with fn.when(alike & size.value.eq(record.bytes) & record.capacity.ne(0)):
        capi.call(fn, "memcpy", I64, extents, shape, WORD * rank)
        capi.call(fn, "memcpy", I64, strides, shape + WORD * rank, WORD * rank)
        order = fn.value(capi.C_CONTIGUOUS | capi.F_CONTIGUOUS, I32)
        capi.call(fn, "PyArray_UpdateFlags", None, array, order)
        same.value = True
    return same.value


def _box_array(module: Module) -> None:
    fn = Fn(module, 5, I64)
    dtype, rank, flags, itemsize, words = fn.parameters
    record, data, whole = Record(fn, fn.load(words)), fn.load(words, WORD), fn.load(words, 2 * WORD)
    shape, order = words + 3 * WORD, flags & ~capi.WRITEABLE
    fits = fn.var(whole.ne(0))
    with fn.when(fits.value & record.home.ne(BORROWED) & record.array.ne(0)):
        # A reused or grown buffer may have been made with another shape.
        fits.value = _take_form(fn, record, dtype, rank, shape, itemsize)
        fits.value &= (fn.load(record.array, capi.ARRAY_FLAGS, I32).cast(I64) & order).ne(0)
    misshapen = whole.ne(0) & ~fits.value & record.capacity.ne(0)
    with fn.when(record.array.eq(0) | misshapen):
        flat = fn.scratch(WORD)
        fn.store(record.bytes // itemsize, flat)
        extents = fn.select(whole.ne(0), rank, 1), fn.select(whole.ne(0), shape, flat)
        copy = fn.call("ab_new_array", I64, dtype, *extents, 0, 0, order & capi.F_CONTIGUOUS, 0)
        _miss_if(fn, copy.eq(0))
        capi.call(fn, "memcpy", I64, fn.load(copy, capi.ARRAY_DATA), record.data, record.bytes)
        capi.call(fn, "Py_DecRef", None, record.array)
        record.array, fits.value = copy, whole.ne(0)
    # Python has seen it now, so it can never be moved or reused.
    array, record.capacity = record.array, 0
    with fn.when(fits.value):
        capi.call(fn, "Py_IncRef", None, array)
        fn.give(array)
    moved = data + (fn.load(array, capi.ARRAY_DATA) - record.data)
    view = fn.call(
        "ab_new_array", I64, dtype, rank, shape, shape + WORD * rank, moved, flags - order, array
    )
    with fn.when(whole.ne(0) & view.ne(0)):
        capi.call(fn, "Py_IncRef", None, view)
        capi.call(fn, "Py_DecRef", None, array)
        record.array = view
    fn.finish(view, "ab_box_array")


def _box_all(module: Module) -> None:
    """The tuple of an exit's number and outputs."""
    fn = Fn(module, 3, I64)
    number, table, words = fn.parameters
    count = fn.load(table)
    result = capi.call(fn, "PyTuple_New", I64, count + 1)
    _miss_if(fn, result.eq(0))
    capi.call(
        fn, "PyTuple_SetItem", I32, result, 0, capi.call(fn, "PyLong_FromLongLong", I64, number)
    )

    def put(index: Val, thing: Val) -> None:
        with fn.when(thing.eq(0), rarely=True):
            capi.call(fn, "Py_DecRef", None, result)
            fn.give(0)
        capi.call(fn, "PyTuple_SetItem", I32, result, index + 1, thing)

    # Whole arrays go first, so that their views find them.
    with fn.count(0, 2) as late:
        place = fn.var(words)
        with fn.count(0, count) as index:
            row = table + WORD * (1 + _OUTPUT_ROW * index)
            kind, dtype, rank, flags, itemsize = (fn.load(row, WORD * n) for n in range(5))
            is_array = kind.eq(structs.ARRAY)
            at = _take(fn, place, fn.select(is_array, 3 + 2 * rank, 1 + itemsize // WORD))
            with fn.when(~is_array & late.eq(0)):
                put(index, fn.call("ab_box_scalar", I64, kind, dtype, fn.load(at), at + WORD))
            with fn.when(is_array), fn.when(fn.load(at, 2 * WORD).ne(late)):
                put(index, fn.call("ab_box_array", I64, dtype, rank, flags, itemsize, at))
    fn.finish(result, "ab_box_all")


def _enter(module: Module) -> None:
    """A built-in function, whose receiver is the array that holds the plan."""
    fn = Fn(module, 3, I64)
    receiver, arguments, count = fn.parameters
    plan = Plan(fn, fn.load(receiver, capi.ARRAY_DATA))
    context = Context(fn, fn.scratch(Context.size + WORD * SIZE_CLASSES))
    context.fill(plan=plan.address, arguments=arguments, argument_count=count)
    fn.store(fn.value(0, I64, SIZE_CLASSES), context.address, Context.size)
    place = fn.effect(f"alloca i64, {plan.words}", I64).text
    words = fn.effect(f"ptrtoint ptr {place} to i64", I64)
    number = fn.var(structs.LOSING)
    outputs = fn.scratch(WORD)
    with fn.when(plan.balance > _POOREST):
        number.value = structs.MISSED
        with fn.when(fn.call("ab_read_inputs", I64, context.address, words).ne(0)):
            with fn.when(plan.body.eq(0)):
                number.value = structs.LOSING + 1
            with fn.when(plan.body.ne(0)):
                number.value = fn.call(plan.body, I64, context.address, words, outputs)
                fn.call("ab_prepare", None, context.address)
                plan.balance = fn.minimum(plan.balance + context.saved - plan.crossing, _RICHEST)
    table = fn.load(plan.exits, WORD * number.value)
    result = fn.call("ab_box_all", I64, number.value, table, fn.load(outputs))
    with fn.when(context.owned.ne(0)):
        fn.call("ab_clean_up", None, context.address)
    fn.finish(result, "ab_enter")
