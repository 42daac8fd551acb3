"""Values to Python objects and back, in the middle of a region. The GIL has to be held."""

from dataclasses import replace
from typing import Any

from anabranch.native.feedback import Hint
from anabranch.native.llvm import capi
from anabranch.native.llvm.numbers import I32, I64, WORD, Int, Val
from anabranch.native.regions.exits import array_flags, array_words, scalar_words
from anabranch.native.regions.segment import Segment
from anabranch.native.regions.values import (
    DTYPES,
    NONE,
    NUMBER_TYPES,
    PYTHON_DTYPES,
    Array,
    Boxed,
    Const,
    Cursor,
    Decline,
    Entry,
    Group,
    Items,
    Scalar,
    Value,
    parts,
    settled,
)
from anabranch.native.support import structs
from anabranch.native.support.crossing import GUARDED_FLAGS
from anabranch.native.support.structs import Record


def address_of(code: Segment, value: Value) -> Any:
    """The object itself, for a value that is one already."""
    match value:
        case Boxed():
            return Record(code.fn, value.record).array
        case Items():
            return value.address
        case Entry():
            return code.inputs.address(value)
        case Const() | Scalar(weak=True, is_constant=True):
            return code.inputs.constant(value.value)
        case Group() if value.origin:
            return address_of(code, value.origin)
    return None


def box(code: Segment, value: Value) -> Any:
    """A new reference, or 0 with an error set."""
    fn, value = code.fn, settled(value)
    if (address := address_of(code, value)) is not None:
        capi.call(fn, "Py_IncRef", None, address)
        return address
    if isinstance(value, Group):
        items = fn.in_words([box(code, item) for item in value.items]), len(value.items)
        if value.kind in (tuple, list):
            return fn.call("ab_sequence", I64, *items, int(value.kind is list))
        return fn.call("ab_call", I64, code.inputs.constant(value.kind), 0, *items, 0)
    assert isinstance(value, Scalar | Array)
    dtype = capi.dtype_address(fn, value.dtype)
    if isinstance(value, Scalar):
        kind, (weak, number) = scalar_words(fn, value)
        return fn.call("ab_box_scalar", I64, kind, dtype, weak, fn.in_words([number]))
    layout = len(value.shape), array_flags(value), value.dtype.itemsize
    return fn.call("ab_box_array", I64, dtype, *layout, fn.in_words(array_words(value)))


def box_operands(code: Segment, operands: list[Value]) -> list[Val]:
    """Boxing a small array moves its data, so every array in the slots then follows its record."""
    fn = code.fn

    def own_records(values: Any) -> dict[Val, None]:
        arrays = (part for value in values for part in parts(value) if isinstance(part, Array))
        return dict.fromkeys(a.record for a in arrays if a.record not in code.inputs.records)

    escaping = own_records(operands)
    before = {at: Record(fn, at).data for at in own_records(code.slots.values()) if escaping}
    boxed = [box(code, operand) for operand in operands]
    for record in escaping:
        fn.call("ab_escape", None, record)
    moved = {at: Record(fn, at).data - data for at, data in before.items()}
    followed: dict[Value, Value] = {}

    def follow(value: Value) -> Value:
        if isinstance(value, Array) and value.record in moved:
            return followed.setdefault(value, replace(value, data=value.data + moved[value.record]))
        if isinstance(value, Group):
            return replace(value, items=tuple(map(follow, value.items)))
        return replace(value, source=follow(value.source)) if isinstance(value, Cursor) else value

    code.slots = {slot: follow(settled(value)) for slot, value in code.slots.items()}
    return boxed


def is_native(hint: Hint) -> bool:
    return hint.dtype is not None and hint.dtype.type in DTYPES and hint.dtype.isnative


def unbox(code: Segment, value: Value) -> Value:
    """Check a guess, and give the value in native form if it has one."""
    if not isinstance(value, Boxed) or value.checked or not value.hint.kinds:
        return value
    return _unbox(code, Record(code.fn, value.record).array, value.hint, value.record)


def unbox_borrowed(code: Segment, thing: Val, hint: Hint) -> Value:
    """An object that a container holds. Taking it may let go of others, so it is held first."""
    if hint.dtype is not None and hint.shape is None:
        raise Decline("an item that is large or strided")
    if hint.kinds and hint.kinds <= NUMBER_TYPES:
        return _unbox_number(code, thing, hint)
    return _unbox(code, thing, hint, _adopt(code, thing))


def _adopt(code: Segment, thing: Val) -> Any:
    fn = code.fn
    code.hold_gil()
    capi.call(fn, "Py_IncRef", None, thing)
    fn.call("ab_prepare", None, code.context)
    record = fn.call("ab_adopt", I64, code.context, thing)
    code.check(record.ne(0))
    code.held[record] += 1
    return record


def _has_type(code: Segment, thing: Val, kind: type) -> Any:
    return code.fn.load(thing, capi.TYPE).eq(code.inputs.constant(kind))


def _unbox(code: Segment, thing: Val, hint: Hint, record: Int | None) -> Value:
    fn, kind = code.fn, hint.kind
    if hint.kinds and hint.kinds <= NUMBER_TYPES:
        return _unbox_number(code, thing, hint)
    if kind:
        code.check(_has_type(code, thing, kind))
    if kind is type(None):
        return NONE
    if hint.items is not None:
        code.check(fn.load(thing, capi.LENGTH).eq(len(hint.items)))
        items = (fn.load(thing, capi.TUPLE_ITEMS + WORD * n) for n in range(len(hint.items)))
        pairs = zip(items, hint.items, strict=True)
        return Group(tuple, tuple(_unbox(code, item, each, None) for item, each in pairs))
    record = _adopt(code, thing) if record is None else record
    if hint.dtype is None:
        return Boxed(record, hint, checked=True)
    if not is_native(hint):
        number = fn.load(fn.load(thing, capi.ARRAY_DTYPE), capi.DTYPE_NUMBER, I32)
        code.check(number.eq(hint.dtype.num))
        return Boxed(record, hint, checked=True)
    if hint.shape is None or not hint.flags & capi.ALIGNED:
        return Boxed(record, Hint(), checked=True)
    return _unbox_array(code, thing, hint, record)


def _unbox_number(code: Segment, thing: Val, hint: Hint) -> Scalar:
    fn, kinds = code.fn, sorted(hint.kinds, key=lambda kind: kind in DTYPES)
    dtype = PYTHON_DTYPES.get(kinds[0]) or DTYPES[kinds[0]]
    tests = [_has_type(code, thing, kind) for kind in kinds]
    code.check(tests[0] | tests[-1])
    weak = tests[0] if len(kinds) > 1 else kinds[0] in PYTHON_DTYPES
    if kinds[0] is bool:
        return Scalar(dtype, thing.eq(capi.address_of(fn, "True", True)), True)
    number = fn.var(fn.load(thing, capi.PAYLOAD, dtype))
    if kinds[0] is int:
        overflow = fn.in_words([0])
        with fn.when(weak):
            number.value = capi.call(fn, "PyLong_AsLongLongAndOverflow", I64, thing, overflow)
        code.check(fn.load(overflow, 0, I32).eq(0))
    return Scalar(dtype, number.value, weak)


def _unbox_array(code: Segment, thing: Val, hint: Hint, record: Int) -> Array:
    assert hint.dtype is not None and hint.shape is not None
    fn, dtype, rank = code.fn, DTYPES[hint.dtype.type], len(hint.shape)
    row = [dtype.num, rank, hint.flags & GUARDED_FLAGS, -1, dtype.itemsize, *hint.shape]
    found = fn.scratch(Record.size + 2 * WORD * rank)
    code.check(fn.call("ab_read_array", I64, thing, fn.in_words(row), found, -1).ne(0))
    shape = tuple(
        fn.load(found, Record.size + WORD * axis) if extent == structs.ANY_EXTENT else extent
        for axis, extent in enumerate(hint.shape)
    )
    data = Record(fn, record).data = Record(fn, found).data
    return Array(dtype, shape, record, data, None, True, bool(hint.flags & capi.WRITEABLE))
