"""Fusion: one vectorised loop nest that computes several results, with no temporaries.

The last axis is the vector axis, and blocks divide the first. Lanes, blocks and so the order of a
float reduction follow from the extents alone: never from the threads, nor from what it is fused with.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from anabranch.native.ir import I32, WORD, Fn, Int, Val, ceil_div, factors
from anabranch.native.kernel import Kernel
from anabranch.native.machine import host
from anabranch.native.reducers import Reducer, State
from anabranch.native.values import (
    Array,
    Gather,
    Lazy,
    Numeric,
    Ramp,
    Scalar,
    Shape,
    c_strides,
    expression,
    settled,
    size_of,
)

_BLOCK_ITEMS = 8192
MOST_BLOCKS = 256
PARTIAL_BYTES = 2 * WORD


@dataclass
class Reduction:
    reducer: Reducer
    #: One term for each part of the reducer's state.
    terms: Sequence[Numeric]
    axes: frozenset[int]
    #: With the reduced axes as extents of 1: the result if the last axes are reduced, the whole
    #: state if the last is kept, and nothing if all are reduced.
    targets: Sequence[Array] = ()


def aligned_strides(array: Array, shape: Shape) -> list[Int]:
    """An array's strides along the axes of a shape that it broadcasts to."""
    own = (1,) * (len(shape) - len(array.shape)) + array.shape
    if array.contiguous:
        # From the nest's extents, so that equal strides are seen to be equal.
        extents = [1 if n == 1 else extent for n, extent in zip(own, shape, strict=True)]
        strides = c_strides(extents, array.dtype.itemsize)
    else:
        strides = (0,) * (len(shape) - len(array.shape)) + array.strides
    return [0 if n == 1 else stride for n, stride in zip(own, strides, strict=True)]


class Nest:
    def __init__(
        self, shape: Shape, stores: Sequence[tuple[Array, Numeric]], reduction: Reduction | None
    ) -> None:
        self.stores = stores
        self.reduction = reduction
        roots = [value for _, value in stores] + list(reduction.terms if reduction else ())
        self.nodes = list(expression(roots))
        written = [target for target, _ in stores] + list(reduction.targets if reduction else ())
        arrays = [node for node in self.nodes if isinstance(node, Array)] + written
        self.strides = {array: aligned_strides(array, shape) for array in arrays}
        self.extents = list(shape)
        self.reduced = [bool(reduction and axis in reduction.axes) for axis in range(len(shape))]
        self._simplify_axes()
        self.lanes = self._choose_lanes()
        cost = sum(node.cost for node in self.nodes if isinstance(node, Lazy))
        cost += sum(array.dtype.itemsize for array in arrays) + (10 if reduction else 0)
        rows = size_of(self.extents[:-1])
        self.nanoseconds = (rows * self.extents[-1] * cost >> 7) + rows * (3 if reduction else 1)

    def _simplify_axes(self) -> None:
        columns = [self.extents, self.reduced, *self.strides.values()]
        keeps_rows = self.reduction is not None and self.reduction.reducer.rounds
        for axis in reversed(range(len(self.extents))):
            inner = axis + 1
            if self.extents[axis] != 1:
                if (
                    inner == len(self.extents)
                    or self.reduced[axis] != self.reduced[inner]
                    or (keeps_rows and self.reduced[axis])
                    or not all(self._continues(s, axis) for s in self.strides.values())
                ):
                    continue
                self.extents[inner] = self.extents[inner] * self.extents[axis]
            for column in columns:
                del column[axis]
        if not self.extents:
            for column in columns:
                column.append(0)
            self.extents[0] = 1
            self.reduced[0] = bool(self.reduction and not self.reduction.targets)

    def _continues(self, strides: list[Int], axis: int) -> bool:
        return factors(strides[axis]) == factors(strides[axis + 1], self.extents[axis + 1])

    def _choose_lanes(self) -> int:
        lanes = max(host().vector_bytes // 4, 8)
        values = [*self.nodes, *self.strides]
        widths = [node.dtype.itemsize for node in values if not isinstance(node, Scalar)]
        widths += (
            [dtype.itemsize for dtype in self.reduction.reducer.dtypes] if self.reduction else []
        )
        if all(strides[-1] in (0, array.dtype.itemsize) for array, strides in self.strides.items()):
            lanes *= max(4 // max(widths), 1)
        inner = self.extents[-1]
        return lanes if isinstance(inner, Val) else min(lanes, 1 << max(inner - 1, 0).bit_length())

    def first_axis_in_registers(self) -> int | None:
        """Where a reduction starts, if its state fits in registers; else it adds up in memory."""
        reduced, inner = self.reduced, self.extents[-1]
        if True not in reduced:
            return None
        first = reduced.index(True)
        narrow = not isinstance(inner, Val) and 0 < inner <= 4 * self.lanes
        return first if all(reduced[first:-1]) and (reduced[-1] or narrow) else None

    def run(self, caller: Fn, kernel: Kernel, partials: Val) -> State:
        """Write the kernel and its call. Gives the state of a reduction over all axes."""
        first, whole = self.extents[0], all(self.reduced)
        if self.reduced[0] and not whole:
            share = caller.maximum(first, 1)
        elif len(self.extents) == 1:
            share = caller.maximum(_BLOCK_ITEMS, (first // MOST_BLOCKS + 64) & -64)
        else:
            rows = _BLOCK_ITEMS // caller.maximum(size_of(self.extents[1:]), 1)
            share = caller.maximum(rows, first // MOST_BLOCKS + 1)
        blocks = 1 if self.reduced[0] and not whole else caller.maximum(ceil_div(first, share), 1)
        _NestWriter(self, kernel).write(None if blocks == 1 else share, partials if whole else 0)
        kernel.launch(blocks, self.nanoseconds)
        if not (self.reduction and whole):
            return []
        reducer = self.reduction.reducer

        def partial(block: Int) -> State:
            at = partials + PARTIAL_BYTES * block
            return [caller.load(at, WORD * n, dtype) for n, dtype in enumerate(reducer.dtypes)]

        if blocks == 1:
            return partial(0)
        total = [caller.var(part) for part in partial(0)]
        with caller.count(1, blocks) as block:
            _assign(total, reducer.merge(caller, _values(total), partial(block), False))
        return _values(total)


def _values(variables: Sequence[Any]) -> State:
    return [variable.value for variable in variables]


def _assign(variables: Sequence[Any], values: State) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.value = value


class _NestWriter:
    def __init__(self, nest: Nest, kernel: Kernel) -> None:
        self.nest = nest
        self.kernel = kernel
        self.fn = kernel.fn
        self.lanes = nest.lanes
        self.extents = kernel.receive(nest.extents)
        self.strides = {array: kernel.receive(s) for array, s in nest.strides.items()}
        self.rows = {array: kernel.receive(array.data) for array in nest.strides}
        self.scalars: dict[Numeric, Any] = {
            node: self.fn.value(kernel.receive(node.value), node.dtype)
            for node in nest.nodes
            if isinstance(node, Scalar)
        }
        self.totals: list[list[Any]] = []

    def write(self, share: Int | None, partials: Int) -> None:
        fn, nest, reduction = self.fn, self.nest, self.nest.reduction
        share, partials = self.kernel.receive((share, partials))
        bounds = [(0, extent) for extent in self.extents]
        block = 0 if share is None else self.kernel.block
        if share is not None:
            bounds[0] = block * share, fn.minimum(block * share + share, self.extents[0])
        inner, first_reduced = self.extents[-1], nest.first_axis_in_registers()
        split = len(bounds) - 1 if first_reduced is None else first_reduced
        with ExitStack() as outer:
            self._enter_loops(outer, bounds, range(split))
            rows = self.rows
            if reduction and first_reduced is not None:
                reducer = reduction.reducer
                self.totals = [
                    [
                        fn.var(*pair, self.lanes)
                        for pair in zip(reducer.start, reducer.dtypes, strict=True)
                    ]
                    for _ in range(1 if nest.reduced[-1] else ceil_div(inner, self.lanes))
                ]
            with ExitStack() as within:
                self._enter_loops(within, bounds, range(split, len(bounds) - 1))
                if self.totals and not nest.reduced[-1]:
                    for number, totals in enumerate(self.totals):
                        self._vector(number * self.lanes, inner, totals)
                else:
                    self._row(*bounds[-1])
            self.rows = rows
            if reduction and self.totals:
                self._store_totals(reduction, partials + PARTIAL_BYTES * block)

    def _enter_loops(self, stack: ExitStack, bounds: list[tuple[Int, Int]], axes: range) -> None:
        for axis in axes:
            index = stack.enter_context(self.fn.count(*bounds[axis]))
            self.rows = {a: row + index * self.strides[a][axis] for a, row in self.rows.items()}

    def _store_totals(self, reduction: Reduction, partial: Int) -> None:
        fn = self.fn
        if not self.nest.reduced[-1]:
            for number, totals in enumerate(self.totals):
                mask = self._mask(number * self.lanes, self.extents[-1])
                for target, value in zip(reduction.targets, _values(totals), strict=True):
                    self._store(target, value, number * self.lanes, mask)
            return
        state = reduction.reducer.across_lanes(fn, _values(self.totals[0]))
        for target in reduction.targets:
            fn.store(state[-1].cast(target.dtype), self.rows[target])
        for number, part in enumerate(() if reduction.targets else state):
            fn.store(part, partial, WORD * number)

    def _row(self, start: Int, stop: Int) -> None:
        fn, lanes = self.fn, self.lanes
        totals = self.totals[0] if self.totals else None
        whole = start + ((stop - start) & -lanes)
        if host().cheap_masks and isinstance(whole, Val):
            # One masked loop is half the code of a loop and a tail.
            with fn.count(start, stop, lanes) as index:
                self._vector(index, stop, totals)
            return
        if whole != start:
            with fn.count(start, whole, lanes) as index:
                self._vector(index, None, totals)
        if whole != stop:
            with fn.when(whole < stop):
                self._vector(whole, stop, totals)

    def _mask(self, index: Int, stop: Int | None) -> Int:
        fn = self.fn
        active = self.lanes if stop is None else fn.minimum(stop - index, self.lanes)
        self.kernel.emit.active = active
        return active == self.lanes or lane_mask(fn, active, self.lanes)

    def _place(self, array: Array, index: Int) -> Any:
        """The offset of an array's lanes: one number if they are adjacent or all the same."""
        stride = self.strides[array][-1]
        if stride == 0 or (stride == array.dtype.itemsize and not isinstance(array, Ramp)):
            return index * stride
        return self.fn.iota(self.lanes) * stride + index * stride

    def _load(self, array: Array, index: Int, mask: Int, moved: Any = 0) -> Any:
        fn, offset = self.fn, self._place(array, index)
        if isinstance(array, Ramp):
            return fn.value(offset + self.rows[array])
        uniform = self.strides[array][-1] == 0 and getattr(moved, "lanes", 1) == 1
        lanes = 1 if uniform else self.lanes
        return fn.load(self.rows[array], offset + moved, array.dtype, lanes, mask)

    def _store(self, array: Array, value: Val, index: Int, mask: Int) -> None:
        spread = self.fn.value(value, lanes=self.lanes)
        self.fn.store(spread, self.rows[array], self._place(array, index), mask)

    def _vector(self, index: Int, stop: Int | None, totals: list[Any] | None) -> None:
        fn, mask, values = self.fn, self._mask(index, stop), dict(self.scalars)

        def value_of(node: Numeric) -> Any:
            node = settled(node)
            if node not in values:
                if isinstance(node, Gather):
                    values[node] = self._load(
                        node.operands[0], index, mask, value_of(node.operands[1])
                    )  # type: ignore[arg-type]
                elif isinstance(node, Lazy):
                    values[node] = node.formula(self.kernel.emit, *map(value_of, node.operands))
                elif isinstance(node, Array):
                    values[node] = self._load(node, index, mask)
            return values[node]

        # Every load comes before any store, since a result may take the place of an operand.
        results = [(target, value_of(value)) for target, value in self.nest.stores]
        if reduction := self.nest.reduction:
            reducer = reduction.reducer
            terms = [
                fn.value(value_of(term).cast(dtype), lanes=self.lanes)
                for term, dtype in zip(reduction.terms, reducer.dtypes, strict=True)
            ]
            old = (
                _values(totals)
                if totals
                else [self._load(t, index, mask) for t in reduction.targets]
            )
            new = reducer.merge(fn, old, terms, True)
            if totals:
                _assign(totals, [fn.select(mask, *pair) for pair in zip(new, old, strict=True)])
            else:
                results += zip(reduction.targets, new, strict=True)
        for target, value in results:
            self._store(target, value, index, mask)


def lane_mask(fn: Fn, active: Int, lanes: int) -> Any:
    """True in the first `active` lanes, which is at most all of them."""
    return fn.iota(lanes, I32) < (active.cast(I32) if isinstance(active, Val) else active)
