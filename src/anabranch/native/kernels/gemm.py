"""Register-tiled matrix products. The order of each sum follows from the extents alone."""

from typing import Any

from anabranch.native.kernels.nest import aligned_strides
from anabranch.native.kernels.nest_writer import lane_mask
from anabranch.native.llvm.ir import Fn
from anabranch.native.llvm.machine import host
from anabranch.native.llvm.numbers import DType, Int, Val, ceil_div
from anabranch.native.regions.segment import Segment
from anabranch.native.regions.values import Array, size_of

#: Terms that are summed in registers before they are added to the result.
_DEPTH_STEP = 128
_MOST_SPLITS = 64
#: A small result with a long sum is split along the sum, or threads would have nothing to share.
_SMALL_RESULT, _SPLIT_DEPTH = 4096, 4096


def _lanes(dtype: DType, extent: Int) -> int:
    lanes = max(host().vector_bytes // max(dtype.itemsize, 4), 2)
    return lanes if isinstance(extent, Val) else min(lanes, 1 << max(extent - 1, 1).bit_length())


def _mask(fn: Fn, left: Int, lanes: int) -> Int:
    active = fn.maximum(fn.minimum(left, lanes), 0)
    return active == lanes or lane_mask(fn, active, lanes)


def row_products(code: Segment, matrix: Array, vector: Array, out: Array) -> None:
    """`out[i] = matrix[i] . vector`, several rows at a time."""
    dtype, item = out.dtype, out.dtype.itemsize
    rows, depth = code.canonical(matrix.shape)
    nanoseconds = rows * depth * item // 96 + rows // 4
    code.work(nanoseconds)
    if code.dry:
        return
    kernel, lanes = code.kernel(), _lanes(dtype, depth)
    fn, height = kernel.fn, min(lanes, 8, _lanes(dtype, rows))
    chunks = [ceil_div(rows, 8 * height)]
    rows, depth, stride, a, x, c = kernel.receive(
        (rows, depth, matrix.strides[0], matrix.data, vector.data, out.data)
    )
    even = not isinstance(rows, Val) and rows % height == 0
    with kernel.units(chunks, nanoseconds) as (chunk,):
        first = chunk * (8 * height)
        with fn.count(first, fn.minimum(first + 8 * height, rows), height) as top:
            # Past the last row, a tile reads that row again.
            starts = [
                a + (top + n if even else fn.minimum(top + n, rows - 1)) * stride
                for n in range(height)
            ]
            sums = [fn.var(0, dtype, lanes) for _ in starts]
            with fn.count(0, depth, lanes) as k:
                mask = (not isinstance(depth, Val) and depth % lanes == 0) or _mask(
                    fn, depth - k, lanes
                )
                factor = fn.load(x, k * item, dtype, lanes, mask)
                for total, start in zip(sums, starts, strict=True):
                    terms = fn.load(start, k * item, dtype, lanes, mask)
                    total.value = kernel.emit.multiply_add(terms, factor, total.value)
            results = _sum_each(fn, [total.value for total in sums])
            fn.store(results, c, top * item, even or _mask(fn, rows - top, height))


def _sum_each(fn: Fn, vectors: list[Val]) -> Val:
    """One vector of the sums of several. Each is summed by halves, two vectors to a shuffle."""
    width = vectors[0].lanes
    while width > 1:
        pairs = list(zip(vectors[::2], vectors[1::2], strict=False))
        span, half = vectors[0].lanes * (2 if pairs else 1), width // 2
        low = [lane for lane in range(span) if lane % width < half]
        high = [lane + half for lane in low]
        vectors = [
            fn.shuffle(x, y, low) + fn.shuffle(x, y, high)
            for x, y in pairs or [(vectors[0], vectors[0])]
        ]
        width = half
    return vectors[0]


def tiled_product(code: Segment, a: Array, b: Array, out: Array, depth: Int) -> None:
    """`out = a @ b`, for stacks of matrices with any strides."""
    fn, item = code.fn, out.dtype.itemsize
    size = size_of(out.shape)
    deep = (depth >= 2 * _SPLIT_DEPTH) & (size <= _SMALL_RESULT)
    splits = fn.select(deep, fn.minimum(depth // _SPLIT_DEPTH, _MOST_SPLITS), 1)
    parts = out if splits == 1 else code.allocate(out.dtype, (fn.select(deep, size * splits, 0),))
    streamed = (size_of(a.shape) + size_of(b.shape) + size) * item // 128
    nanoseconds = size * depth * item // 400 + streamed
    code.work(nanoseconds)
    if code.dry:
        return
    target = fn.select(deep, parts.data, out.data)
    _Tiles(code, a, b, out, depth, splits, target).write(nanoseconds)
    if splits != 1:
        with fn.count(0, fn.select(deep, size, 0)) as at:
            total = fn.var(0, out.dtype)
            with fn.count(0, splits) as split:
                total.value += fn.load(parts.data, (split * size + at) * item, out.dtype)
            fn.store(total.value, out.data, at * item)


class _Tiles:
    def __init__(
        self, code: Segment, a: Array, b: Array, out: Array, depth: Int, splits: Int, target: Int
    ) -> None:
        self.dtype, self.item = out.dtype, out.dtype.itemsize
        *batch, rows, columns = code.canonical(out.shape)
        registers = host().registers
        self.lanes = _lanes(out.dtype, columns)
        # A complex factor takes two registers.
        registers //= 2 if out.dtype.kind == "c" else 1
        # One row alone has too few sums to keep the multipliers busy, so it keeps several of each.
        self.interleave = registers // 8 if rows == 1 else 1
        self.vectors = 4 if rows == 1 else registers // 8
        if not isinstance(columns, Val):
            needed = ceil_div(columns, self.lanes)
            self.vectors = ceil_div(needed, ceil_div(needed, self.vectors))
        self.width = self.vectors * self.lanes
        self.height = 1 if rows == 1 else min((registers - self.vectors - 2) // self.vectors, 8)
        if not isinstance(rows, Val):
            self.height = ceil_div(rows, ceil_div(rows, self.height))
        self.chunk = 32 * self.height
        a_strides = aligned_strides(a, (*batch, rows, depth))
        b_strides = aligned_strides(b, (*batch, depth, columns))
        # Copying a panel of b pays if many rows use it and its own rows are far apart.
        dense = (
            not isinstance(b_strides[-2], Val) and abs(b_strides[-2]) <= 2 * self.width * self.item
        )
        few_rows = not isinstance(rows, Val) and rows <= 4 * self.height
        self.packs = rows != 1 and not ((dense or few_rows) and b_strides[-1] in (0, self.item))
        self.counts = [*batch, splits, ceil_div(rows, self.chunk), ceil_div(columns, self.width)]
        self.kernel = code.kernel()
        self.fn, receive = self.kernel.fn, self.kernel.receive
        self.rows, self.columns, self.depth = receive((rows, columns, depth))
        self.share, self.size = receive((ceil_div(depth, splits), size_of(out.shape)))
        self.strides = receive(
            (a_strides, b_strides, aligned_strides(out, (*batch, rows, columns)))
        )
        self.data = receive((a.data, b.data, target))

    def write(self, nanoseconds: Int) -> None:
        fn, item = self.fn, self.item
        with self.kernel.units(self.counts, nanoseconds) as index:
            *batch, split, chunk, panel = index
            a, b, c = (
                sum((n * stride for n, stride in zip(batch, strides, strict=False)), data)
                for data, strides in zip(self.data, self.strides, strict=True)
            )
            column, first, top = panel * self.width, split * self.share, chunk * self.chunk
            even = not isinstance(self.columns, Val) and self.columns % self.width == 0
            self.masks = [
                even or _mask(fn, self.columns - column - n * self.lanes, self.lanes)
                for n in range(self.vectors)
            ]
            b, c = b + column * self.strides[1][-1], c + (split * self.size + column) * item
            last = fn.minimum(first + self.share, self.depth)
            with fn.count(first, last, _DEPTH_STEP) as start:
                steps = fn.minimum(last - start, _DEPTH_STEP)
                read = self._panel(b + start * self.strides[1][-2], steps)
                with fn.count(top, fn.minimum(top + self.chunk, self.rows), self.height) as row:
                    self._tile(a + start * self.strides[0][-1], read, c, row, steps, start > first)

    def _panel(self, b: Int, steps: Int) -> Any:
        """A function that reads row k of this panel of b."""
        fn, lanes, (*_, down, across) = self.fn, self.lanes, self.strides[1]

        def read(k: Int) -> list[Val]:
            spread = 0 if across in (0, self.item) else fn.iota(lanes) * across
            return [
                fn.load(b + k * down, spread + n * lanes * across, self.dtype, lanes, mask)
                for n, mask in enumerate(self.masks)
            ]

        if not self.packs:
            return read
        size = lanes * self.item
        packed = fn.scratch(_DEPTH_STEP * self.vectors * size)
        with fn.count(0, steps) as k:
            for n, vector in enumerate(read(k)):
                fn.store(vector, packed + k * (self.vectors * size), n * size)
        return lambda k: [
            fn.load(packed + k * (self.vectors * size), n * size, self.dtype, lanes)
            for n in range(self.vectors)
        ]

    def _tile(self, a: Int, read: Any, c: Int, top: Int, steps: Int, adds: Int) -> None:
        fn, lanes, (*_, down, across) = self.fn, self.lanes, self.strides[0]
        even = not isinstance(self.rows, Val) and self.rows % self.height == 0
        # Past the last row, a tile computes that row again.
        rows = [top + n if even else fn.minimum(top + n, self.rows - 1) for n in range(self.height)]
        starts = [a + row * down for row in rows]
        banks = [
            [[fn.var(0, self.dtype, lanes) for _ in self.masks] for _ in rows]
            for _ in range(self.interleave)
        ]

        def step(k: Int, bank: list[list[Any]]) -> None:
            terms = read(k)
            for start, sums in zip(starts, bank, strict=True):
                factor = fn.load(start, k * across, self.dtype)
                for total, term in zip(sums, terms, strict=True):
                    total.value = self.kernel.emit.multiply_add(factor, term, total.value)

        whole = steps if self.interleave == 1 else steps & -self.interleave
        with fn.count(0, whole, self.interleave) as k:
            for n, bank in enumerate(banks):
                step(k + n, bank)
        if whole != steps:
            with fn.count(whole, steps) as k:
                step(k, banks[0])
        cells = [
            (
                c + row * self.strides[2][-2],
                n * lanes * self.item,
                mask,
                [bank[r][n] for bank in banks],
            )
            for r, row in enumerate(rows)
            for n, mask in enumerate(self.masks)
        ]
        for *_, (total, *others) in cells:
            for other in others:
                total.value += other.value
        if adds is not False:
            with fn.when(adds):
                for address, offset, mask, (total, *_) in cells:
                    total.value += fn.load(address, offset, self.dtype, lanes, mask)
        for address, offset, mask, (total, *_) in cells:
            fn.store(total.value, address, offset, mask)
