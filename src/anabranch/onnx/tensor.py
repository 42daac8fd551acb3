"""The stand-in for an array of a run: what is known of it, its operators and its views.

A tensor that is known at load is a plain `ndarray`, and every function here takes either. Nodes
are emitted freely, since those that nothing reads are pruned afterwards.
"""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from anabranch.graph.nodes import Value
from anabranch.onnx.tracing import (
    Dim,
    Int,
    NotStatic,
    Symbol,
    emit,
    equal,
    is_known,
    larger,
    less,
    select,
)
from anabranch.ops import OPS, Effect

#: A `Tensor`, or an `ndarray` if it is known at load.
Array: TypeAlias = Any
#: None for an extent, or a whole shape, that has to be read from the array.
Shape: TypeAlias = Sequence[Dim | None] | None

ALL = slice(None)
#: Integer tensors up to this size are followed item by item, which is enough for any shape.
MOST_ITEMS = 32
_ITEM_DTYPES = (np.dtype(np.int64), np.dtype(np.int32), np.dtype(np.bool_))


class Tensor(Symbol, NDArrayOperatorsMixin):
    def __init__(self, value: Value, dtype: Any, shape: Shape) -> None:
        super().__init__(value)
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.known_shape = None if shape is None else _read_extents(value, shape)
        #: For a shape and its like, an object array of the `Dim`s that it holds.
        self.items: Any = None
        #: `(base, order)` if this is `base.transpose(order)`. Ops work on the base where they can,
        #: so a chain of convolutions stays channels-last and opposite transposes cancel.
        self.layout: tuple[Tensor, tuple[int, ...]] | None = None
        #: The array, made by this run, whose memory this uses. None if it may be anyone else's.
        self.owner: Value | None = None
        #: May be a view with gaps.
        self.strided = False

    @property
    def shape(self) -> tuple[Dim, ...]:
        if self.known_shape is None:
            raise NotStatic
        return self.known_shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Any) -> Array:
        return index(self, key)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> Array:
        return elementwise(f"np.{ufunc.__name__}", *operands)

    def __array__(self, *_: object, **__: object) -> Any:
        raise NotStatic


def _read_extents(value: Value, shape: Sequence[Dim | None]) -> tuple[Dim, ...]:
    extents = emit("@shape", value) if None in shape else None
    return tuple(
        Int(emit("getitem", extents, axis), natural=True) if extent is None else extent
        for axis, extent in enumerate(shape)
    )


def read_again(shape: Sequence[Dim], x: Array) -> tuple[Dim, ...]:
    """`shape`, with the extents that `x` shares read from `x`.

    Generated code knows which of an array's extents are 1, but not which integers are.
    """
    if not isinstance(x, Tensor) or x.known_shape is None:
        return tuple(shape)
    x = x.layout[0] if x.layout else x  # Or the transpose would have to be carried out.
    own = _read_extents(x.value, [n if is_known(n) else None for n in x.shape])
    return tuple(own[x.shape.index(n)] if n in x.shape else n for n in shape)


def is_plain(dtype: np.dtype[Any]) -> bool:
    """One of NumPy's own numeric dtypes."""
    return dtype.isbuiltin == 1 and dtype.kind in "biuf"


def shape_of(x: Any) -> tuple[Dim, ...] | None:
    return x.known_shape if isinstance(x, Tensor) else getattr(x, "shape", ())


def layout_of(x: Any) -> tuple[Tensor, tuple[int, ...]] | None:
    return x.layout if isinstance(x, Tensor) else None


def apply(op: str, dtype: Any, shape: Shape, /, *operands: Any, **keywords: Any) -> Array:
    """Apply a table op whose result has this dtype and shape, at once if its operands are known."""
    if is_known((*operands, *keywords.values())):
        return np.asarray(OPS[op].kernel(*operands, **keywords), dtype)
    result = Tensor(emit(op, *operands, **keywords), dtype, shape)
    if OPS[op].effect is Effect.FRESH:
        result.owner = result.value
    elif isinstance(operands[0], Tensor):
        result.owner, result.strided = operands[0].owner, operands[0].strided
    return result


def items_of(*arrays: Any) -> list[Any] | None:
    """The items of each, if these are shapes and their like and not all are known at load."""
    found = []
    for x in arrays:
        if isinstance(x, Tensor):
            if x.items is None:
                return None
            found.append(x.items)
        elif isinstance(x, Int):
            found.append(np.array(x, object))
        elif np.size(x) <= MOST_ITEMS and np.asarray(x).dtype in _ITEM_DTYPES:
            found.append(np.asarray(x, np.int64).astype(object))
        else:
            return None
    return None if is_known(arrays) else found


def from_items(items: Any, dtype: Any = np.int64) -> Array:
    items, dtype = np.asarray(items, object), np.dtype(dtype)
    flat = tuple(items.flat)
    if is_known(flat):
        return items.astype(np.int64).astype(dtype)
    if items.ndim == 0:
        value = emit(f"np.{dtype.name}", flat[0])
    else:
        value = emit("np.array", flat, dtype)
        value = value if items.ndim == 1 else emit(".reshape", value, items.shape)
    result = Tensor(value, dtype, items.shape)
    result.items = items if items.size <= MOST_ITEMS else None
    return result


_ON_ITEMS: dict[str, Callable[..., Any]] = {
    "np.add": operator.add,
    "np.subtract": operator.sub,
    "np.multiply": operator.mul,
    "np.negative": operator.neg,
    "np.floor_divide": operator.floordiv,
    "np.remainder": operator.mod,
    "np.equal": equal,
    "np.less": less,
    "np.greater": lambda a, b: less(b, a),
    "np.less_equal": lambda a, b: 1 - less(b, a),
    "np.greater_equal": lambda a, b: 1 - less(a, b),
    "np.logical_not": lambda a: equal(a, 0),
    "np.maximum": larger,
    "np.minimum": lambda a, b: select(less(a, b), a, b),
    "np.where": select,
}
# On floats these mean the same, and let NumPy reuse temporaries and skip ufuncs for scalars.
_OPERATORS = {"np.add": "add", "np.subtract": "sub", "np.multiply": "mul", "np.divide": "truediv"}


def elementwise(op: str, *operands: Any) -> Array:
    kernel = OPS[op].kernel
    if is_known(operands):
        return np.asarray(kernel(*operands))
    dtype = kernel(*map(_sample, operands)).dtype
    if op in _ON_ITEMS and (items := items_of(*operands)) and not any(map(_may_wrap, operands)):
        return from_items(np.frompyfunc(_ON_ITEMS[op], len(items), 1)(*items), dtype)
    shape = broadcast(*map(shape_of, operands))
    if shape is not None and (order := _leading_order(operands, len(shape))):
        bases = [to_base(x, order) if shape_of(x) else x for x in operands]
        return transpose(_fusible(op, dtype, bases), order)
    return _fusible(op, dtype, operands)


def _fusible(op: str, dtype: np.dtype[Any], operands: Sequence[Any]) -> Array:
    shape = broadcast(*map(shape_of, operands))
    op = _OPERATORS.get(op, op) if dtype.kind == "f" else op
    return apply(op, dtype, shape, *(_as_scalar(x, operands) for x in operands))


def _sample(x: Any) -> Any:
    return np.empty(0, x.dtype) if hasattr(x, "dtype") else 1 if isinstance(x, Int) else x


def _may_wrap(x: Any) -> bool:
    """Arithmetic with so large a constant is a hash, not a shape, and counts on overflow."""
    return isinstance(x, np.ndarray) and bool((np.abs(x.astype(float)) > 2**24).any())


def _as_scalar(x: Any, operands: Sequence[Any]) -> Any:
    """A constant of one element as a Python number, if another operand fixes dtype and rank."""
    if isinstance(x, np.ndarray) and x.size == 1 and is_plain(x.dtype) and x.dtype != bool:
        peers = (y for y in operands if isinstance(y, Tensor) and y.dtype == x.dtype)
        if any(len(y.known_shape or ()) >= x.ndim for y in peers):
            return x.item()
    return x


def _leading_order(operands: Sequence[Any], rank: int) -> tuple[int, ...] | None:
    """The layout of the operand that is likely the largest, which the others then follow."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if not tensors:
        return None
    lead = max(tensors, key=lambda x: (sum(n != 1 for n in x.shape), x.layout is not None))
    return lead.layout[1] if lead.layout and lead.ndim == rank else None


def to_base(x: Array, order: Sequence[int]) -> Array:
    """The array that gives `x`, with leading axes added as needed, when transposed by `order`."""
    return transpose(index(x, (None,) * (len(order) - x.ndim)), np.argsort(order).tolist())


def broadcast(*shapes: Shape) -> list[Dim | None] | None:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    result: list[Dim | None] = []
    for axis in range(-max(map(len, known)), 0):
        extents = {shape[axis] for shape in known if len(shape) >= -axis} - {1}
        fixed = {extent for extent in extents if isinstance(extent, int)}
        if len(fixed) > 1:
            raise ValueError(f"extents {sorted(fixed)} do not broadcast together")
        result.append(fixed.pop() if fixed else None if len(extents) > 1 else [*extents, 1][0])
    return result


def cast(x: Array, dtype: Any) -> Array:
    dtype = np.dtype(dtype)
    if x.dtype == dtype:
        return x
    if dtype in _ITEM_DTYPES[:2] and (items := items_of(x)):
        return from_items(items[0], dtype)
    if layout := layout_of(x):
        return transpose(cast(layout[0], dtype), layout[1])
    return fresh(apply(".astype", dtype, shape_of(x), x, dtype))


def fresh(x: Array) -> Array:
    """Note that an op that may return its operand has, this time, made a new array."""
    if isinstance(x, Tensor):
        x.owner, x.strided = x.value, False
    return x


def transpose(x: Array, order: Sequence[int]) -> Array:
    if not isinstance(x, Tensor):
        return x.transpose(order)
    x = ranked(x, len(order))
    if sorted(order) != list(range(x.ndim)):
        raise ValueError(f"{list(order)} is not an order of {x.ndim} axes")
    if x.items is not None:
        return from_items(x.items.transpose(order), x.dtype)
    if x.layout:
        return transpose(x.layout[0], [x.layout[1][axis] for axis in order])
    if list(order) == sorted(order):
        return x
    shape = [x.shape[axis] for axis in order]
    moved = [axis for axis in order if x.shape[axis] != 1]
    if moved == sorted(moved):
        result = x[_unit_axes_moved(x.shape, shape)]
    else:
        result = apply(".copy", x.dtype, shape, emit(".transpose", x, tuple(order)))
    result.layout = x, tuple(order)
    return result


def _unit_axes_moved(old: Sequence[Dim], new: Sequence[Dim]) -> tuple[Any, ...]:
    """The key that drops the old axes of extent 1 and adds the new."""
    key: list[Any] = []
    others = iter(new)
    for extent in old:
        if extent != 1:
            key += [None for _ in itertools.takewhile(lambda n: n == 1, others)]
        key.append(0 if extent == 1 else ALL)
    return (*key, *(None for _ in others))


def ranked(x: Array, rank: int) -> Array:
    """`x`, which its op's definition says has this rank."""
    if shape_of(x) is None:
        # A transpose that moves nothing fails, during the run, on any other rank.
        return apply("np.transpose", x.dtype, [None] * rank, x, tuple(range(rank)))
    if x.ndim != rank:
        raise ValueError(f"an operand has {x.ndim} dimensions where {rank} are needed")
    return x


def index(x: Array, key: Any) -> Array:
    """Basic indexing, by integers, slices, None and an ellipsis."""
    key = key if isinstance(key, tuple) else (key,)
    if is_known(key) and (items := items_of(x)):
        return from_items(items[0][key], x.dtype)
    if shape_of(x) is None:
        result = apply("getitem", x.dtype, None, x, key)
        result.strided = True
        return result
    at = key.index(...) if ... in key else len(key)
    spare = x.ndim - sum(entry is not None and entry is not ... for entry in key)
    if spare < 0:
        raise IndexError(f"an axis is out of range for {x.ndim} dimensions")
    key = (*key[:at], *[ALL] * spare, *key[at + 1 :])
    if all(entry == ALL for entry in key):
        return x
    if layout := layout_of(x):
        return _index_base(*layout, key)
    extents = iter(x.shape)
    pairs = [(entry, 1 if entry is None else next(extents)) for entry in key]
    shape = [_sliced(entry, n) for entry, n in pairs if not isinstance(entry, int | Int)]
    while key and key[-1] == ALL:
        key = key[:-1]
    if x.dtype == object:
        key = (*key, ...)  # Or a single string would come out of its array.
    result = apply("getitem", x.dtype, shape, x, key[0] if len(key) == 1 else key)
    if isinstance(result, Tensor):
        result.strided |= _leaves_gaps([entry for entry, n in pairs if n != 1])
    return result


def _leaves_gaps(key: list[Any]) -> bool:
    """Single items of the first axes, and then one run of the next, are still one run of memory."""
    first, *rest = [*itertools.dropwhile(lambda entry: not isinstance(entry, slice), key), ALL]
    return first.step is not None or any(entry != ALL for entry in rest)


def _sliced(entry: slice | None, extent: Dim) -> Dim | None:
    if entry is None or entry == ALL:
        return extent
    return len(range(extent)[entry]) if isinstance(extent, int) and is_known(entry) else None


def _index_base(base: Tensor, order: tuple[int, ...], key: tuple[Any, ...]) -> Array:
    entries = [entry for entry in key if entry is not None]
    added = len(key) - len(entries)
    base_key = [entries[order.index(axis)] for axis in range(base.ndim)]
    kept = [axis for axis, entry in enumerate(base_key) if isinstance(entry, slice)]
    # New axes go in front of the base, where they keep its last axis long.
    new, old, result_order = iter(range(added)), iter(order), []
    for entry in key:
        if entry is None:
            result_order.append(next(new))
        elif (axis := next(old)) in kept:
            result_order.append(added + kept.index(axis))
    return transpose(base[(*[None] * added, *base_key)], result_order)
