"""Support routines for Python lists of numbers. Each takes the GIL, and gives 0 where it fails."""

from typing import Any

from anabranch.native.llvm import capi
from anabranch.native.llvm.ir import I32, I64, WORD, Fn, Module, Val
from anabranch.native.support import structs


def write_routines(module: Module) -> None:
    for write in (_length, _get, _put):
        write(module)


def _length(module: Module) -> None:
    fn = Fn(module, 2, I64)
    fn.call("ab_hold", None, fn.parameters[0])
    fn.finish(fn.load(fn.parameters[1], capi.LENGTH), "ab_list_length")


def _item(fn: Fn, items: Val, index: Val) -> tuple[Any, Any]:
    length = fn.load(items, capi.LENGTH)
    index = fn.select(index < 0, index + length, index)
    with fn.when((index < 0) | (index >= length), rarely=True):
        fn.give(0)
    return index, fn.load(fn.load(items, capi.LIST_ITEMS), WORD * index)


def _get(module: Module) -> None:
    """Store an item, which has to be of the expected type."""
    fn = Fn(module, 6, I64)
    context, items, index, kind, expected, place = fn.parameters
    fn.call("ab_hold", None, context)
    _, item = _item(fn, items, index)
    with fn.when(fn.load(item, capi.TYPE).ne(expected), rarely=True):
        fn.give(0)
    with fn.when(kind.eq(structs.PYTHON_INT)):
        overflow = fn.scratch(WORD)
        fn.store(capi.call(fn, "PyLong_AsLongLongAndOverflow", I64, item, overflow), place)
        fn.give(fn.load(overflow, 0, I32).eq(0).cast(I64))
    is_true = item.eq(capi.address_of(fn, "True", True)).cast(I64)
    fn.store(fn.select(kind.eq(structs.PYTHON_BOOL), is_true, fn.load(item, capi.PAYLOAD)), place)
    fn.finish(1, "ab_list_get")


def _put(module: Module) -> None:
    """Box a number, and append it or store it at an index."""
    fn = Fn(module, 8, I64)
    context, items, appends, index, *scalar = fn.parameters
    fn.call("ab_hold", None, context)
    position = fn.var(0)
    with fn.when(appends.eq(0)):
        position.value, _ = _item(fn, items, index)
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
