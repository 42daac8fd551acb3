"""Python's own objects: tuples, lists of numbers, iterators, globals and attributes."""

from typing import Any

import numpy as np

from anabranch.native.feedback import hint_of
from anabranch.native.llvm import capi
from anabranch.native.llvm.numbers import I64, WORD, Int, ceil_div, equal, negate
from anabranch.native.regions import boxing, guests
from anabranch.native.regions.exits import scalar_words
from anabranch.native.regions.inputs import DICT_ITEMS, holds_numbers
from anabranch.native.regions.segment import Segment
from anabranch.native.regions.values import (
    FIELDS,
    NONE,
    NUMBER_TYPES,
    PYTHON_TYPES,
    Array,
    Boxed,
    Const,
    Cursor,
    Decline,
    Entry,
    Group,
    Items,
    Lazy,
    Scalar,
    Value,
    describe,
    integer,
    size_of,
    static,
    truth,
)
from anabranch.native.rules import scalars, views
from anabranch.native.rules.dtypes import Ambiguous, tensor
from anabranch.native.rules.registry import rule
from anabranch.ops import UNBOUND, Op

#: With fewer, rows are too coarse a share for the workers.
_FEWEST_SHARED_ROWS = 16


def unpack(code: Segment, value: Value, count: int) -> list[Value]:
    """A kernel's result, as its outputs take it."""
    if count < 2:
        return [value] * count
    if isinstance(value, Group) and value.kind in (tuple, list) and len(value.items) == count:
        return list(value.items)
    if code.acted or not tensor(value).shape:
        raise Decline("a result that cannot be unpacked")
    array = code.force(value)
    code.same(array.shape[0], count)
    return [_row(code, array, array.strides[0] * number) for number in range(count)]


def _row(code: Segment, array: Array, offset: Int, exists: Int = True) -> Value:
    if len(array.shape) > 1:
        return array.view(
            array.shape[1:], array.strides[1:], offset, array.order and array.order[1:]
        )
    address = code.fn.select(exists, array.data + offset, code.spill)
    return Scalar(array.dtype, code.fn.load(address, 0, array.dtype))


def item_of(code: Segment, container: Value, key: Value) -> Value:
    if is_list(container):
        return _list_item(code, container, scalars.index_of(code, key))
    if isinstance(container, Group) and container.kind is tuple:
        if isinstance(key, Group) and key.kind is slice:
            where: Any = slice(*map(static, key.items))
        else:
            where = static(scalars.scalar(key))
        try:
            found = container.items[where]
        except (IndexError, TypeError, ValueError):
            raise Decline("an invalid index") from None
        return Group(tuple, found) if isinstance(found, tuple) else found
    if isinstance(container, Entry) and type(container.sample) is dict:
        name = static(key)
        if type(name) in (str, int) and name in container.sample:
            path = f"{container.path}[{code.inputs.bind(name)}]"
            return code.inputs.hoist(path, container.sample[name], DICT_ITEMS, name)
    raise Decline(f"an item of a {describe(container)}")


def is_list(value: Value) -> bool:
    return isinstance(value, Items) or (isinstance(value, Boxed) and guests.kind_of(value) is list)


def _list_item(code: Segment, items: Value, index: Int, exists: Int = True) -> Value:
    """Its type is a guess, from the list as it is now or from past reads, and is checked."""
    fn, hint = code.fn, code.hint
    if isinstance(items, Items) and holds_numbers(items.entry.sample) and not (hint and hint.kinds):
        hint = hint_of(items.entry.sample[-1 if index == -1 else 0])
    if hint is None or not hint.kinds or (exists is not True and hint.kind not in NUMBER_TYPES):
        raise Decline("a list whose items are not known")
    if capi.FREE_THREADED:
        raise Decline("a list, which with no GIL another thread may be changing")
    address, size = boxing.address_of(code, items), length(code, None, items).value
    if exists is True:
        place = fn.load(address, capi.LIST_ITEMS) + WORD * views.wrap_index(code, index, size)
        return boxing.unbox_borrowed(code, fn.load(place), hint)
    assert hint.kind is not None
    item = fn.var(code.inputs.constant(hint.kind(0)))
    with fn.when(exists):
        item.value = fn.load(fn.load(address, capi.LIST_ITEMS), WORD * index)
    return boxing.unbox_borrowed(code, item.value, hint)


def _put(code: Segment, container: Value, index: Int | None, value: Value) -> Value:
    if not is_list(container):
        raise Decline(f"a change to a {describe(container)}")
    fn, number = code.fn, scalars.scalar(value)
    code.flush()
    kind, (weak, word) = scalar_words(fn, number)
    fn.store(word, code.spill)
    boxed = kind, capi.dtype_address(fn, number.dtype), weak, code.spill
    where = (1, 0) if index is None else (0, index)
    code.check(
        fn.call(
            "ab_list_put", I64, code.context, boxing.address_of(code, container), *where, *boxed
        ).ne(0)
    )
    code.acted = True
    return NONE


def set_item(code: Segment, container: Value, key: Value, value: Value) -> Value:
    return _put(code, container, scalars.index_of(code, key), value)


@rule("append")
def _append(code: Segment, op: Op, container: Value, value: Value, /) -> Value:
    return _put(code, container, None, value)


@rule("identity")
def _identity(code: Segment, op: Op, value: Value, /) -> Value:
    return value


@rule("tuple")
def _tuple(code: Segment, op: Op, /, *items: Value) -> Value:
    if len(items) > 64 or any(isinstance(item, Group) and _depth(item) > 4 for item in items):
        raise Decline("a large tuple")
    return Group(list if op.rule == "list" else tuple, items)


rule("list")(_tuple)


def _depth(group: Group) -> int:
    return 1 + max((_depth(item) for item in group.items if isinstance(item, Group)), default=0)


@rule("slice")
def _slice(code: Segment, op: Op, first: Value, /, *rest: Value) -> Value:
    code.check(len(rest) < 3, "too many arguments")
    return Group(slice, (first, *rest, NONE)[:3] if rest else (NONE, first, NONE))


@rule("range")
def _range(code: Segment, op: Op, first: Value, /, *rest: Value) -> Value:
    code.check(len(rest) < 3, "too many arguments")
    bounds = [scalars.index_of(code, bound) for bound in (first, *rest)]
    start, stop, step = [*bounds, 1][:3] if rest else (0, bounds[0], 1)
    code.check(negate(equal(step, 0)), "a zero step")
    return Group(range, (integer(start), integer(stop), integer(step)))


@rule("len")
def length(code: Segment, op: Op | None, value: Value, /) -> Scalar:
    fn = code.fn
    if is_list(value):
        code.hold_gil()
        return integer(fn.load(boxing.address_of(code, value), capi.LENGTH))
    if isinstance(value, Group) and value.kind is range:
        start, stop, step = (scalars.index_of(code, item) for item in value.items)
        for bound in (start, stop, step):
            code.check((bound > -(1 << 60)) & (bound < 1 << 60), "a very long range")
        span = fn.select(step > 0, stop - start, start - stop)
        return integer(ceil_div(fn.maximum(span, 0), fn.maximum(step, -step)))
    if isinstance(value, Group) and value.kind is tuple:
        return integer(len(value.items))
    code.check(len(tensor(value).shape) > 0, "an array with no axes")
    return integer(code.canonical(tensor(value).shape)[0])


def _is_iterable(value: Value) -> bool:
    if isinstance(value, Array | Lazy):
        return bool(value.shape)
    return isinstance(value, Items) or (isinstance(value, Group) and value.kind is range)


@rule("iter")
def _iter(code: Segment, op: Op, value: Value, /) -> Value:
    if not _is_iterable(value) or (
        isinstance(value, Items) and not holds_numbers(value.entry.sample)
    ):
        raise Decline(f"a loop over a {describe(value)}")
    return Cursor(code.force(value) if isinstance(value, Lazy) else value, 0)


@rule("advance")
def _advance(code: Segment, op: Op, cursor: Value, /) -> Value:
    """Gives the iterator's next state, as well as the op's two results."""
    if not (isinstance(cursor, Cursor) and _is_iterable(cursor.source)):
        raise Decline("a loop over something other than an array, a range or a list")
    source, index = cursor.source, cursor.index
    more = index < length(code, None, source).value
    if isinstance(source, Array):
        item = _row(code, source, index * source.strides[0], more)
    elif isinstance(source, Items):
        item = _list_item(code, source, index, more)
    else:
        assert isinstance(source, Group)
        start, _, step = (scalars.index_of(code, bound) for bound in source.items)
        item = integer(start + index * step)
    return Group(tuple, (Cursor(source, index + 1), truth(more), item))


def _types_of(value: Value) -> set[type]:
    match value:
        case Scalar():
            strong = {value.dtype.type} if value.weak is not True else set()
            return strong | ({PYTHON_TYPES[value.dtype]} if value.weak is not False else set())
        case Array() | Lazy():
            return {np.ndarray}
        case Group():
            return {value.kind}
        case Items():
            return {list}
        case Const():
            return {type(value.value)}
        case Entry():
            return {type(value.sample)}
        case Boxed() if value.checked and value.hint.kind:
            return {value.hint.kind}
    raise Decline("an object of unknown type")


@rule("is")
def _is(code: Segment, op: Op, x: Value, y: Value, /) -> Value:
    if x is y:
        return truth(op.variant)
    if isinstance(x, Const) and isinstance(y, Const):
        return truth((x.value is y.value) == op.variant)
    unknown = any(isinstance(each, Boxed) and not each.hint.kind for each in (x, y))
    if not (unknown or _types_of(x) & _types_of(y)):
        return truth(not op.variant)
    if any(not isinstance(each, Boxed | Const | Entry | Items) for each in (x, y)):
        raise Decline("the identity of a number or an array")
    same = boxing.address_of(code, x).eq(boxing.address_of(code, y))
    return truth(same if op.variant else ~same)


@rule("shadows")
def _shadows(code: Segment, op: Op, owner: Value, name: Value, function: Value, /) -> Value:
    if not isinstance(owner, Entry):
        raise Decline("an attribute that only Python can look for")
    code.inputs.check_steady(static(name))
    known, bind = (static(name), static(function)), code.inputs.bind
    answer = op.kernel(owner.sample, *known)
    code.inputs.guard(f"{bind(op.kernel)}({owner.path}, {', '.join(map(bind, known))}) is {answer}")
    return truth(answer)


@rule("type_of")
def _type_of(code: Segment, op: Op, value: Value, /) -> Value:
    kind, *others = _types_of(value)
    if others:
        raise Ambiguous
    return Const(kind)


@rule("isinstance")
def _isinstance(code: Segment, op: Op, value: Value, classes: Value, /) -> Value:
    wanted = [static(item) for item in views.items_of(classes)]
    if isinstance(value, Entry | Boxed) or not all(type(each) is type for each in wanted):
        raise Decline("a test that a class may answer for itself")
    answers = {issubclass(kind, tuple(wanted)) for kind in _types_of(value)}
    if len(answers) > 1:
        raise Ambiguous
    return truth(answers.pop())


@rule("check_bound")
def _check_bound(code: Segment, op: Op, value: Value, name: Value, /) -> Value:
    code.check(not (isinstance(value, Const) and value.value is UNBOUND), "an unbound variable")
    return NONE


@rule("global")
def _global(code: Segment, op: Op, namespace: Value, name: Value, /) -> Value:
    names, key, bind = static(namespace), static(name), code.inputs.bind
    code.check(type(names) is dict and key in names, "a global that is not defined")
    return code.inputs.hoist(f"{bind(names)}[{bind(key)}]", names[key], DICT_ITEMS, key)


@rule("getattr")
def _getattr(code: Segment, op: Op, owner: Value, name: Value, /) -> Value:
    code.check(type(static(name)) is str, "a name that is not text")
    if isinstance(owner, Group) and static(name) in FIELDS.get(owner.kind, ()):
        return owner.items[FIELDS[owner.kind].index(static(name))]
    return code.inputs.attribute(owner, static(name))


@rule("cell")
def _cell(code: Segment, op: Op, cell: Value, name: Value, own: Value, /) -> Value:
    return code.inputs.attribute(cell, "cell_contents")


@rule("expect")
def _expect(
    code: Segment, op: Op, value: Value, name: Value, dtype: Value, shape: Value, /
) -> Value:
    if isinstance(value, Scalar) and not static(shape) and value.dtype == static(dtype):
        return Lazy(value.dtype, (), lambda emit, x: x, [value], 0)
    array, declared = tensor(value), static(shape)
    fits = array.dtype == static(dtype) and (declared is None or len(declared) == len(array.shape))
    code.check(fits, "an input that has to be converted")
    for extent, wanted in zip(array.shape, declared or (), strict=False):
        if isinstance(wanted, int):
            code.same(extent, wanted)
    return array


@rule("worth_forking")
def _worth_forking(
    code: Segment, op: Op, threshold: Value, /, *values: Value, by_rows: Value | None = None
) -> Value:
    def tensors(value: Value) -> list[Array | Lazy]:
        if isinstance(value, Group) and value.kind in (tuple, slice):
            return [each for item in value.items for each in tensors(item)]
        return [] if isinstance(value, Scalar) or views.is_none(value) else [tensor(value)]

    large: Int = False
    for each in tensors(Group(tuple, values)):
        is_matrix = len(each.shape) == 2 and not getattr(each, "order", None)
        stays_whole = each.shape[0] < _FEWEST_SHARED_ROWS if by_rows and is_matrix else True
        large = large | (stays_whole & (size_of(each.shape) >= static(threshold)))
    return truth(large)
