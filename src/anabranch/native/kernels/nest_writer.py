"""Writes the kernel of a loop nest."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from anabranch.native.kernels.kernel import Kernel
from anabranch.native.kernels.nest import Nest, Reduction
from anabranch.native.kernels.reducers import State
from anabranch.native.llvm.ir import Fn
from anabranch.native.llvm.machine import host
from anabranch.native.llvm.numbers import BOOL, I32, WORD, Int, Val, ceil_div
from anabranch.native.regions.values import (
    Array,
    Gather,
    Lazy,
    Numeric,
    Ramp,
    Scalar,
    settled,
    size_of,
)

_BLOCK_ITEMS = 8192
MOST_BLOCKS = 256
PARTIAL_BYTES = 2 * WORD


def run_nest(nest: Nest, caller: Fn, kernel: Kernel, partials: Val) -> State:
    """Write the kernel and its call. Gives the state of a reduction over all axes."""
    first, whole = nest.extents[0], all(nest.reduced)
    if nest.reduced[0] and not whole:
        share = caller.maximum(first, 1)
    elif len(nest.extents) == nest.columns == 1:
        share = caller.maximum(_BLOCK_ITEMS, (first // MOST_BLOCKS + 64) & -64)
    else:
        rows = _BLOCK_ITEMS // caller.maximum(size_of(nest.extents[1:]) * nest.columns, 1)
        share = caller.maximum(rows, first // MOST_BLOCKS + 1)
    blocks = 1 if nest.reduced[0] and not whole else caller.maximum(ceil_div(first, share), 1)
    (_RowsWriter if nest.columns > 1 else _NestWriter)(nest, kernel).write(
        None if blocks == 1 else share, partials if whole else 0
    )
    kernel.launch(blocks, nest.nanoseconds)
    if not (nest.reduction and whole):
        return []
    reducer = nest.reduction.reducer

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
        if host().cheap_masks and isinstance(whole, Val) and not (totals or self.nest.is_short):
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
        step, rest = (
            divmod(stride, array.dtype.itemsize)
            if type(stride := self.strides[array][-1]) is int
            else (0, 0)
        )
        if (
            step in (-1, 2, 3, 4)
            and not rest
            and 1 < self.lanes <= 16
            and not isinstance(moved, Val)
            and host().cheap_masks
        ):
            return self._load_every(step, array, index * stride, mask)
        uniform = self.strides[array][-1] == 0 and getattr(moved, "lanes", 1) == 1
        lanes = 1 if uniform else self.lanes
        return fn.load(self.rows[array], offset + moved, array.dtype, lanes, mask)

    def _load_every(self, step: int, array: Array, offset: Int, mask: Int) -> Any:
        """One wide load and a shuffle are several times as quick as a gather."""
        fn, lanes = self.fn, self.lanes
        places = [lanes - 1 - lane if step < 0 else lane * step for lane in range(lanes)]
        width = lanes * abs(step)
        owners = [places.index(place) if place in places else lanes for place in range(width)]
        wanted = fn.shuffle(fn.value(mask, BOOL, lanes), fn.value(False, BOOL, lanes), owners)
        first = offset - places[0] * array.dtype.itemsize
        wide = fn.load(self.rows[array], first, array.dtype, width, wanted)
        return fn.shuffle(wide, wide, places)

    def _store(self, array: Array, value: Val, index: Int, mask: Int) -> None:
        spread = self.fn.value(value, lanes=self.lanes)
        self.fn.store(spread, self.rows[array], self._place(array, index), mask)

    def _vector(self, index: Int, stop: Int | None, totals: list[Any] | None) -> None:
        mask, values = self._mask(index, stop), dict(self.scalars)

        def value_of(node: Numeric) -> Any:
            node = settled(node)
            if node not in values:
                if isinstance(node, Gather):
                    window, offsets = node.operands
                    assert isinstance(window, Array)
                    values[node] = self._load(window, index, mask, value_of(offsets))
                elif isinstance(node, Lazy):
                    values[node] = node.formula(self.kernel.emit, *map(value_of, node.operands))
                elif isinstance(node, Array):
                    values[node] = self._load(node, index, mask)
            return values[node]

        # Every load comes before any store, since a result may take the place of an operand.
        results = [(target, value_of(value)) for target, value in self.nest.stores]
        if reduction := self.nest.reduction:
            pairs = zip(reduction.terms, reduction.reducer.dtypes, strict=True)
            terms = [value_of(term).cast(dtype) for term, dtype in pairs]
            self._reduce(reduction, terms, index, mask, totals)
        for target, value in results:
            self._store(target, value, index, mask)

    def _reduce(
        self, reduction: Reduction, terms: State, index: Int, mask: Int, totals: Any
    ) -> None:
        fn, targets = self.fn, reduction.targets
        old = _values(totals) if totals else [self._load(each, index, mask) for each in targets]
        new = reduction.reducer.merge(fn, old, [fn.value(t, lanes=self.lanes) for t in terms], True)
        if totals:
            _assign(totals, [fn.select(mask, *pair) for pair in zip(new, old, strict=True)])
        else:
            for target, value in zip(targets, new, strict=True):
                self._store(target, value, index, mask)


class _RowsWriter(_NestWriter):
    """For short rows: a vector holds several whole rows, and the loop runs down them."""

    def __init__(self, nest: Nest, kernel: Kernel) -> None:
        super().__init__(nest, kernel)
        self.width = self.lanes * nest.columns
        self._active: Int = 0

    def _mask(self, index: Int, stop: Int | None) -> Int:
        self._active = self.lanes if stop is None else self.fn.minimum(stop - index, self.lanes)
        self.kernel.emit.active = self._active * self.nest.columns
        return self._first(self.nest.columns)

    def _first(self, per_row: int) -> Int:
        """The mask of the rows that exist."""
        active = self._active
        return active == self.lanes or lane_mask(self.fn, active * per_row, self.lanes * per_row)

    def _load(self, array: Array, index: Int, mask: Int, moved: Any = 0) -> Any:
        fn, columns, lanes = self.fn, self.nest.columns, range(self.width)
        down, across = self.strides[array][-1], self.nest.column_strides[array]
        start = self.rows[array] + index * down
        if isinstance(array, Ramp):
            steps = [lane // columns * down + lane % columns * across for lane in lanes]
            return fn.vector(steps) + start
        if down == 0 and across == 0:
            return fn.load(start, 0, array.dtype)
        if down == 0:
            row = fn.load(start, 0, array.dtype, columns)
            return fn.shuffle(row, row, [lane % columns for lane in lanes])
        if across == 0:
            column = fn.load(start, 0, array.dtype, self.lanes, self._first(1))
            return fn.shuffle(column, column, [lane // columns for lane in lanes])
        return fn.load(start, 0, array.dtype, self.width, mask)

    def _store(self, array: Array, value: Val, index: Int, mask: Int) -> None:
        self.fn.store(
            self.fn.value(value, lanes=self.width),
            self.rows[array],
            index * self.strides[array][-1],
            mask,
        )

    def _reduce(
        self, reduction: Reduction, terms: State, index: Int, mask: Int, totals: Any
    ) -> None:
        fn, reducer, (target,) = self.fn, reduction.reducer, reduction.targets
        terms = [fn.value(term, lanes=self.width) for term in terms]
        state = reducer.across_columns(fn, terms, self.nest.columns)
        offset = index * self.strides[target][-1]
        fn.store(state[-1].cast(target.dtype), self.rows[target], offset, self._first(1))


def lane_mask(fn: Fn, active: Int, lanes: int) -> Any:
    """True in the first `active` lanes, which is at most all of them."""
    if isinstance(active, Val) and host().cheap_masks and 8 <= lanes <= 64:
        bits = fn.select(active < 64, (fn.value(1) << (active & 63)) - 1, -1)
        low = bits if lanes == 64 else fn.pure(f"trunc {bits} to i{lanes}", bits.dtype)
        return fn.pure(f"bitcast i{lanes} {low.text} to <{lanes} x i1>", BOOL, lanes)
    return fn.iota(lanes, I32) < (active.cast(I32) if isinstance(active, Val) else active)
