"""Support routines for using Python objects without leaving native code.

An object is held by a record, as an array is, so that it can be let go of without the GIL.
"""

from anabranch.native.llvm import capi
from anabranch.native.llvm.ir import Fn, Module
from anabranch.native.llvm.numbers import I32, I64, WORD
from anabranch.native.support.structs import BORROWED, Context, Plan, Record


def write_routines(module: Module) -> None:
    for write in (_adopt, _escape, _sequence, _call, _next, _lock, _box_frame, _list_put):
        write(module)


def _adopt(module: Module) -> None:
    """A record that takes over a new reference. With an error set, it reports that and gives 0."""
    fn = Fn(module, 2, I64)
    context, thing = fn.parameters
    with fn.when(thing.ne(0)):
        record = Record(fn, fn.call("ab_allocate", I64, context, 0, 0, 0, 0, 0))
        with fn.when(record.address.ne(0)):
            record.array, record.capacity = thing, 0
            fn.give(record.address)
        capi.call(fn, "Py_DecRef", None, thing)
        capi.call(fn, "PyErr_NoMemory", I64)
    fn.call("ab_report", None, context)
    fn.finish(0, "ab_adopt")


def _escape(module: Module) -> None:
    """Python has seen this record's array, so that is now where its data is, for good."""
    fn = Fn(module, 1)
    record = Record(fn, fn.parameters[0])
    with fn.when(record.home.ne(BORROWED) & record.array.ne(0)):
        record.data = fn.load(record.array, capi.ARRAY_DATA)
    fn.finish(name="ab_escape")


def _sequence(module: Module) -> None:
    """A tuple or a list that takes over its items. As in `call`, 0 stands for an error."""
    fn = Fn(module, 3, I64)
    items, count, is_list = fn.parameters
    for choice, kind in enumerate(("PyTuple", "PyList")):
        with fn.when(is_list.eq(choice)):
            result = fn.var(capi.call(fn, f"{kind}_New", I64, count))
            with fn.count(0, count) as index:
                item = fn.load(items, WORD * index)
                with fn.when(item.eq(0) | result.value.eq(0), rarely=True):
                    for thing in (item, result.value):
                        capi.call(fn, "Py_DecRef", None, thing)
                    result.value = 0
                with fn.when(result.value.ne(0)):
                    capi.call(fn, f"{kind}_SetItem", I32, result.value, index, item)
            fn.give(result.value)
    fn.finish(0, "ab_sequence")


def _call(module: Module) -> None:
    """Call a function, or a method by its name, and let go of the arguments."""
    fn = Fn(module, 5, I64)
    callee, is_method, arguments, count, keywords = fn.parameters
    complete, named, result = fn.var(1), fn.var(0), fn.var(0)
    with fn.count(0, count) as index:
        complete.value &= fn.load(arguments, WORD * index).ne(0).cast(I64)
    with fn.when(keywords.ne(0)):
        named.value = fn.load(keywords, capi.LENGTH)
    for method, function in enumerate(("PyObject_Vectorcall", "PyObject_VectorcallMethod")):
        with fn.when(complete.value.ne(0) & is_method.eq(method)):
            result.value = capi.call(
                fn, function, I64, callee, arguments, count - named.value, keywords
            )
    with fn.count(0, count) as index:
        capi.call(fn, "Py_DecRef", None, fn.load(arguments, WORD * index))
    fn.finish(result.value, "ab_call")


def _next(module: Module) -> None:
    """An iterator's next item, or None at its end. Stores which it was."""
    fn = Fn(module, 2, I64)
    item = capi.call(fn, "PyIter_Next", I64, fn.parameters[0])
    fn.store(item, fn.parameters[1])
    with fn.when(item.eq(0)), fn.when(capi.call(fn, "PyErr_Occurred", I64).eq(0)):
        none = capi.address_of(fn, "None", None)
        capi.call(fn, "Py_IncRef", None, none)
        fn.give(none)
    fn.finish(item, "ab_next")


def _lock(module: Module) -> None:
    """Hold a random generator's lock until Python next runs. Gives 0 if it is taken."""
    fn = Fn(module, 2, I64)
    context, lock = Context(fn, fn.parameters[0]), fn.parameters[1]
    fn.call("ab_hold", None, context.address)
    fn.call("ab_unlock", None, context.address)
    pair = fn.scratch(2 * WORD)
    fn.store(lock, pair)
    fn.store(capi.address_of(fn, "False", False), pair, WORD)
    name = capi.address_of(fn, "acquire", _ACQUIRE)
    answer = capi.call(fn, "PyObject_VectorcallMethod", I64, name, pair, 2, 0)
    capi.call(fn, "Py_DecRef", None, answer)
    capi.call(fn, "PyErr_Clear", None)
    context.lock = fn.select(answer.eq(capi.address_of(fn, "True", True)), lock, 0)
    fn.finish(context.lock, "ab_lock")


def _box_frame(module: Module) -> None:
    """Add an exit's results to a list, held by a record."""
    fn = Fn(module, 4, I64)
    context, record, number, words = fn.parameters
    fn.call("ab_prepare", None, context)
    holder = fn.var(record)
    with fn.when(Record(fn, record).array.eq(capi.address_of(fn, "None", None))):
        made = fn.call("ab_adopt", I64, context, capi.call(fn, "PyList_New", I64, 0))
        holder.value = fn.select(made.eq(0), record, made)
    table = fn.load(Plan(fn, Context(fn, context).plan).exits, WORD * number)
    results = fn.call("ab_box_all", I64, number, table, words)
    with fn.when(results.eq(0), rarely=True):
        fn.call("ab_report", None, context)
    with fn.when(
        Record(fn, holder.value).array.ne(capi.address_of(fn, "None", None)) & results.ne(0)
    ):
        capi.call(fn, "PyList_Append", I32, Record(fn, holder.value).array, results)
    capi.call(fn, "Py_DecRef", None, results)
    fn.finish(holder.value, "ab_box_frame")


def _list_put(module: Module) -> None:
    """Box a number, and append it or store it at an index. Gives 0 where it fails."""
    fn = Fn(module, 8, I64)
    context, items, appends, index, *scalar = fn.parameters
    fn.call("ab_hold", None, context)
    position = fn.var(0)
    with fn.when(appends.eq(0)):
        length = fn.load(items, capi.LENGTH)
        position.value = fn.select(index < 0, index + length, index)
        with fn.when((position.value < 0) | (position.value >= length), rarely=True):
            fn.give(0)
    item = fn.call("ab_box_scalar", I64, *scalar)
    failed = fn.var(item.eq(0))
    with fn.when(~failed.value & appends.ne(0)):
        failed.value = capi.call(fn, "PyList_Append", I32, items, item).ne(0)
        capi.call(fn, "Py_DecRef", None, item)
    with fn.when(~failed.value & appends.eq(0)):
        capi.call(fn, "PyList_SetItem", I32, items, position.value, item)
    with fn.when(failed.value, rarely=True):
        capi.call(fn, "PyErr_Clear", None)
    fn.finish((~failed.value).cast(I64), "ab_list_put")


_ACQUIRE = "acquire"
