"""Python called in place: tasks with no generated kernel that need not end the region.

Only *tame* calls qualify: those on built-in containers, numbers and arrays, which run none of the
user's code and so cannot undo what the region has assumed.
"""

import inspect
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from anabranch.native.feedback import Hint
from anabranch.native.llvm.numbers import I64
from anabranch.native.regions import boxing
from anabranch.native.regions.inputs import ANYTHING, DICT_ITEMS, is_field, is_random
from anabranch.native.regions.segment import Segment
from anabranch.native.regions.values import (
    Array,
    Boxed,
    Const,
    Cursor,
    Decline,
    Entry,
    Group,
    Items,
    Lazy,
    Value,
    parts,
    static,
    truth,
)
from anabranch.ops import OPS, Effect, Op

_MAPPINGS = (dict, OrderedDict, Counter, defaultdict)
CONTAINERS = frozenset({list, tuple, set, frozenset, deque, str, bytes, range, *_MAPPINGS})
_VIEWS: list[Any] = [{}.keys(), {}.values(), {}.items()]
_ITERABLES: list[Any] = [*_VIEWS, [], (), set(), deque(), "", "\xe9", b"", range(0)]
_ITERATORS = {type(iter(each)) for each in _ITERABLES}
_PLAIN = (
    CONTAINERS
    | _ITERATORS
    | {*map(type, _VIEWS), type(iter(np.empty(0))), type(None), type(...), slice, type}
    | {int, np.float16, np.ndarray}
)
_TAME_MODULES = {"_heapq", "_bisect", "math", "cmath"}
#: These keep their later operands, or give them back, without looking into them.
_STORING = {"make_list", "setitem", "setattr", ".append", ".appendleft", ".insert"}
#: Opaque in general, but not on plain containers.
_CONSUMERS = {"tuple", "list", "set", "sum", "min", "max", "any", "all", "sorted", "loop_iter"}
#: These compare a container's items, whose methods may be the user's after all.
_COMPARING = {"call", "sorted", "min", "max", "sum", "contains"}
_COMPARING |= {".sort", ".index", ".count", ".remove"}
#: These hash or search for their second operand, and look into no other.
_KEYED = {"getitem", "setitem", "delitem", "contains", ".get", ".pop", ".setdefault", ".add"}
_KEYED |= {".discard", ".remove"}
#: These call no method of any item.
_SHALLOW = _STORING | {"advance", "loop_iter", "len", "bool", "not", "list", "tuple", "getattr"}
_SHALLOW |= {"add", "iadd", "mul", ".extend", ".popleft", ".keys", ".values", ".items", ".copy"}
_SHALLOW |= {".reverse", ".clear", ".join"}
#: Containers that may hold the user's objects.
_HOLDERS = (CONTAINERS | _ITERATORS | {*map(type, _VIEWS)}) - {str, bytes, range}


def kind_of(value: Value) -> type | None:
    match value:
        case Entry():
            return type(value.sample)
        case Const():
            return type(value.value)
        case Items():
            return list
        case Boxed() if value.checked:
            return value.hint.kind
    return None


def _is_plain(value: Value) -> bool:
    for part in parts(value):
        if isinstance(part, Entry | Const | Boxed):
            kind = kind_of(part)
            if _dtype(part) == np.dtype(object) or not (kind in _PLAIN or _dtype_like(kind)):
                return False
    return True


def _dtype_like(kind: type | None) -> bool:
    return kind is not None and issubclass(kind, np.dtype)


def _dtype(value: Value) -> Any:
    if kind_of(value) is not np.ndarray:
        return None
    return value.hint.dtype if isinstance(value, Boxed) else _sample(value).dtype


def _sample(value: Value) -> Any:
    return value.sample if isinstance(value, Entry) else getattr(value, "value", None)


def _is_tame_function(code: Segment, callee: Value) -> bool:
    function = _sample(callee) if isinstance(callee, Entry | Const) else None
    receiver = type(getattr(function, "__self__", None)) if inspect.isroutine(function) else None
    if is_random(receiver):
        if isinstance(callee, Entry):
            code.inputs.guard(f"type({callee.path}.__self__) is {code.inputs.bind(receiver)}")
        return True
    built_in = type(function) is types.BuiltinFunctionType
    return isinstance(callee, Const) and (
        type(function) is np.ufunc
        or (built_in and function.__module__ in _TAME_MODULES)
        or (built_in and receiver is not None and receiver.__module__ == "random")
    )


def _is_plain_attribute(owner: Value, name: Value) -> bool:
    kind = kind_of(owner)
    if kind is None or kind is type or not isinstance(name, Const) or hasattr(kind, "__getattr__"):
        return False
    found = next(
        (vars(base)[name.value] for base in kind.__mro__ if name.value in vars(base)), None
    )
    hooks = kind.__getattribute__, kind.__setattr__
    return all(isinstance(hook, types.WrapperDescriptorType) for hook in hooks) and (
        is_field(found) or kind is types.CellType or not hasattr(type(found), "__get__")
    )


def is_tame(code: Segment, op: Op, operands: Sequence[Value]) -> bool:
    if OPS.get(op.name) is not op or any(isinstance(each, Cursor) for each in operands):
        return False
    if op.rule == "is":
        # Boxing makes new objects.
        return False
    if op.name in ("getattr", "setattr"):
        return len(operands) == 2 + (op.name == "setattr") and _is_plain_attribute(*operands[:2])
    if op.rule in ("shadows", "cell"):
        return kind_of(operands[0]) is not None
    if op.name in ("call", "call_dynamic"):
        return _is_tame_function(code, operands[0]) and all(map(_is_plain, operands[1:]))
    if op.effect is Effect.OPAQUE and op.name not in _CONSUMERS and op.rule != "advance":
        return False
    if op.rounds and not any(_dtype(o) is not None for o in operands):
        # Its own gate decides, so that the bits never depend on which way it was reached.
        return False
    if op.name in _STORING:
        return op.name == "make_list" or all(map(_is_plain, operands[:-1]))
    return all(map(_is_plain, operands))


def _may_change(op: Op, operands: Sequence[Value]) -> Iterator[str]:
    """What the region must not have read early, in the terms of `Inputs.volatile`."""
    kinds = [kind_of(each) for each in operands]
    if op.name == "setattr":
        yield static(operands[1])
    elif op.effect is Effect.WRITES and kinds[0] in _MAPPINGS:
        # The dict may be an object's `__dict__`.
        yield DICT_ITEMS
        if op.name not in _KEYED or len(operands) < 2:
            yield ANYTHING
        elif kinds[1] is str:
            yield static(operands[1]) if isinstance(operands[1], Const) else ANYTHING
    if _may_run_users_code(op, operands):
        yield ANYTHING


def _may_run_users_code(op: Op, operands: Sequence[Value]) -> bool:
    """Through an item's `__hash__`, `__eq__` or the like, or a default's factory."""
    kinds = [kind_of(each) for each in operands]
    if op.name in _COMPARING and (list in kinds or deque in kinds):
        return True
    if op.name == "getitem" and kinds[0] is defaultdict:
        return True
    opened = operands[1:2] if op.name in _KEYED else () if op.name in _SHALLOW else operands
    return any(kind_of(part) in _HOLDERS for operand in opened for part in parts(operand))


def call_in_place(
    code: Segment, op: Op, operands: list[Value], keywords: Sequence[str], hint: Hint
) -> Value:
    if hint.dtype is not None and hint.shape is None:
        raise Decline("a result that is large or strided")
    fn, inputs = code.fn, code.inputs
    inputs.volatile.update(_may_change(op, operands))
    code.flush()
    fn.call("ab_prepare", None, code.context)
    if op.rule == "advance":
        code.commit()
        found = fn.call("ab_next", I64, boxing.address_of(code, operands[0]), code.spill)
    else:
        arguments = fn.in_words(boxing.box_operands(code, operands))
        code.commit()
        is_method = op.name[0] == "."
        if op.rule == "list" and not keywords:
            found = fn.call("ab_sequence", I64, arguments, len(operands), 1)
        else:
            callee = inputs.constant(op.name[1:] if is_method else op.kernel)
            names = inputs.constant(tuple(keywords)) if keywords else 0
            found = fn.call("ab_call", I64, callee, int(is_method), arguments, len(operands), names)
    record = fn.call("ab_adopt", I64, code.context, found)
    code.check_call(record.ne(0))
    code.held[record] += 1
    code.acted = True
    result: Value = Boxed(record, hint)
    if op.rule == "advance":
        result = Group(tuple, (operands[0], truth(fn.load(code.spill).ne(0)), result))
    return result


def is_brief(op: Op, operands: Sequence[Value]) -> bool:
    """Whether a call is of a kind that takes no time as a rule."""
    pieces = [part for operand in operands for part in parts(operand)]
    has_array = any(isinstance(p, Array | Lazy) or kind_of(p) is np.ndarray for p in pieces)
    return not has_array and op.name not in _CONSUMERS
