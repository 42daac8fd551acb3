"""Fusion: one vectorised loop nest that computes several results, with no temporaries.

The last axis is the vector axis, and blocks divide the first. The order of a float reduction
follows from the extents alone: never from the threads, nor from what it is fused with.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from anabranch.native.kernels.reducers import Reducer
from anabranch.native.llvm.machine import host
from anabranch.native.llvm.numbers import Int, Val, factors
from anabranch.native.regions.values import (
    Array,
    Gather,
    Lazy,
    Numeric,
    Ramp,
    Scalar,
    Shape,
    c_strides,
    expression,
    size_of,
)

_WIDEST_ROWS = 48
_SHORT_CHAIN = 16
#: The cost of an op that calls NumPy's own loop.
BORROWED_COST = 400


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


def _usual_lanes() -> int:
    return max(host().vector_bytes // 4, 8)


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
        self.is_short = len(self.nodes) <= _SHORT_CHAIN
        self.lanes = self._choose_lanes()
        cost = sum(node.cost for node in self.nodes if isinstance(node, Lazy))
        cost += sum(array.dtype.itemsize for array in arrays) + (10 if reduction else 0)
        rows = size_of(self.extents[:-1])
        self.nanoseconds = (rows * self.extents[-1] * cost >> 7) + rows * (3 if reduction else 1)

        #: If more than 1, the last axis has been taken out, and each lane stands for such a row.
        self.columns = 1
        self.column_strides: dict[Array, Int] = {}
        if self._has_short_rows(written):
            self._pack_rows()

    def _has_short_rows(self, written: list[Array]) -> bool:
        columns = self.extents[-1]
        if len(self.extents) < 2 or isinstance(columns, Val) or not 1 < columns <= _usual_lanes():
            return False
        rows, reduces = self.extents[-2], self.reduction is not None
        if (reduces and self.reduced != [False] * (len(self.reduced) - 1) + [True]) or (
            not isinstance(rows, Val) and rows < 4
        ):
            return False
        for array, (*_, down, across) in self.strides.items():
            item = array.dtype.itemsize
            patterns = [(columns * item, item), (item, 0), (0, item), (0, 0)]
            if isinstance(array, Ramp):
                if isinstance(down, Val) or isinstance(across, Val):
                    return False
            elif (down, across) not in patterns[: 2 if array in written else 4]:
                return False
        is_full = columns in (8, 16)
        return not any(isinstance(node, Gather) for node in self.nodes) and (reduces or not is_full)

    def _pack_rows(self) -> None:
        self.columns, rows = self.extents.pop(), self.extents[-1]
        self.reduced.pop()
        self.column_strides = {array: strides.pop() for array, strides in self.strides.items()}
        self.lanes = (
            8 if 8 * self.columns <= _WIDEST_ROWS and (isinstance(rows, Val) or rows >= 8) else 4
        )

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
        lanes = _usual_lanes()
        values = [*self.nodes, *self.strides]
        widths = [node.dtype.itemsize for node in values if not isinstance(node, Scalar)]
        widths += (
            [dtype.itemsize for dtype in self.reduction.reducer.dtypes] if self.reduction else []
        )
        if all(strides[-1] in (0, array.dtype.itemsize) for array, strides in self.strides.items()):
            lanes *= max(4 // max(widths), 1)
        reducer = self.reduction.reducer if self.reduction else None
        if reducer and reducer.dtypes[0].kind in "fc":
            # The order of the terms must not depend on what they are fused with.
            lanes = _usual_lanes() * reducer.breadth
        elif self.is_short:
            # Wide vectors spread the cost of a call to NumPy.
            calls = any(isinstance(n, Lazy) and n.cost >= BORROWED_COST for n in self.nodes)
            widest = 64 // max(*widths, 8)
            lanes = max(
                lanes, _usual_lanes() * (widest if calls else reducer.breadth if reducer else 1)
            )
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
