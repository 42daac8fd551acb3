"""Straight-line code: what the rules write with.

Native code never raises. Between two *checkpoints* it changes nothing that Python can see, so a
failed check simply hands the slots of the last checkpoint back, and Python runs the tasks again.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from operator import mul
from typing import Any

from anabranch.native.feedback import Hint
from anabranch.native.kernels.formulas import Formulas
from anabranch.native.kernels.kernel import ARGUMENT_BYTES, Kernel, is_brief
from anabranch.native.kernels.nest import Nest, Reduction, aligned_strides
from anabranch.native.kernels.nest_writer import MOST_BLOCKS, PARTIAL_BYTES, run_nest
from anabranch.native.kernels.reducers import State
from anabranch.native.llvm import capi
from anabranch.native.llvm.ir import Fn
from anabranch.native.llvm.numbers import F64, I64, U64, WORD, DType, Int, Val, equal
from anabranch.native.regions.inputs import Inputs
from anabranch.native.regions.values import (
    Array,
    Boxed,
    Decline,
    Entry,
    Gather,
    Lazy,
    Numeric,
    Ramp,
    Shape,
    Value,
    expression,
    parts,
    settled,
    size_of,
)
from anabranch.native.support.blocks import SHARED_NANOSECONDS
from anabranch.native.support.memory import LARGEST_SMALL
from anabranch.native.support.structs import Context, Record

Slots = dict[str, Value]
#: Larger shapes are left to NumPy, which says so if there is no memory for them.
_MOST_ITEMS = 2.0**34
_MOST_NODES = 160


@dataclass(eq=False)
class Checkpoint:
    position: int
    slots: Slots
    #: Slots that Python still holds a dead value in.
    freed: frozenset[str]
    bail: str | None = None


class Segment:
    def __init__(self, fn: Fn, inputs: Inputs, dry: bool) -> None:
        self.fn = fn
        self.inputs = inputs
        self.emit = Formulas(fn)
        self.context = fn.parameters[0]
        #: A rehearsal, to settle the types: kernels' bodies are left out.
        self.dry = dry
        self.slots: Slots = {}
        self.position = 0
        #: The slots that the present task overwrites, or that are freed straight after it.
        self.ending: Sequence[str] = ()
        #: What the present task has been seen to give.
        self.hint: Hint | None = None
        self.checkpoint = Checkpoint(0, {}, frozenset())
        #: The references to each record that this code owns.
        self.held: Counter[Val] = Counter()
        #: The present task has done what cannot be done again, so a checkpoint has to follow it.
        self.acted = False
        #: Since the last checkpoint; since the last poll; anywhere in the region.
        self.has_worked = False
        self.worked_long = False
        self.has_long_work = False
        self.saved = fn.var(0)
        self.unrecorded: Int = 0
        self.commit: Callable[[], None] = lambda: None
        self.bail: Callable[[], str] = lambda: ""
        self.exit: Callable[[str], str] = lambda why: ""
        #: While an arm that may not be taken is written: its checks, to be made afterwards.
        self.doubts: list[Val] | None = None
        #: Integers that are so far from overflowing that a small one can be added unchecked.
        self.roomy: set[Val] = set()
        self._aliases: dict[Val, Int] = {}
        self._checked: set[Val] = set()
        self._arguments = fn.scratch(ARGUMENT_BYTES)
        self._partials = fn.scratch(PARTIAL_BYTES * (MOST_BLOCKS + 1))
        self.spill = fn.scratch(WORD * 64)

    def restart(self, slots: Slots) -> None:
        """Begin at a label, where nothing is known but the slots."""
        self.slots, self.held = slots, self.references(slots.values())
        self.fn.known, self._aliases, self._checked = {}, {}, set()

    @contextmanager
    def branch(self, block: str) -> Iterator[None]:
        """Write one arm of a switch, and then be as before it, for the next."""
        before, known = vars(self).copy(), self.fn.known
        self.slots, self.held, self.fn.known = dict(self.slots), self.held.copy(), dict(known)
        self._aliases, self._checked = dict(self._aliases), set(self._checked)
        self.fn.block = block
        yield
        vars(self).update(before, has_long_work=self.has_long_work)
        self.fn.known = known

    def check(self, condition: Int, otherwise: str = "a check that always fails") -> None:
        """Go on only if the condition holds."""
        if not isinstance(condition, Val):
            if not condition:
                raise Decline(otherwise)
        elif self.doubts is not None:
            self.doubts.append(condition)
        elif condition not in self._checked:
            self._checked.add(condition)
            passed = self.fn.new_block()
            self.fn.branch(condition, passed, self.bail(), likely=True)
            self.fn.block = passed

    def check_call(self, succeeded: Val) -> None:
        """A call in place has either succeeded, or left its error to be raised at this task."""
        passed = self.fn.new_block()
        self.fn.branch(succeeded, passed, self.exit("raise"), likely=True)
        self.fn.block = passed

    def canonical(self, shape: Iterable[Int]) -> Shape:
        def root(extent: Int) -> Int:
            while extent in self._aliases:
                extent = self._aliases[extent]
            return extent

        return tuple(map(root, shape))

    def same(self, x: Int, y: Int) -> Int:
        """Check that two extents are equal, and remember it."""
        x, y = self.canonical((x, y))
        self.check(equal(x, y), "shapes that do not match")
        if isinstance(x, Val) and (not isinstance(y, Val) or int(y.text[2:]) < int(x.text[2:])):
            x, y = y, x
        if isinstance(y, Val) and x is not y:
            self._aliases[y] = x
        return x

    def spend(self, nanoseconds: Int) -> None:
        """Count time that Python would have taken. It paces polling and judges the region."""
        self.unrecorded = self.unrecorded + nanoseconds

    def work(self, nanoseconds: Int) -> None:
        """Announce array work."""
        self.spend(2 * nanoseconds)
        self.acted = self.has_worked = True
        self.worked_long |= not is_brief(nanoseconds)
        self.has_long_work |= self.worked_long

    def work_here(self, nanoseconds: Int) -> None:
        """Announce a loop in the region itself, and not in a kernel."""
        self.work(nanoseconds)
        if not is_brief(nanoseconds):
            with self.fn.when(nanoseconds >= SHARED_NANOSECONDS):
                self.fn.call("ab_let_go", None, self.context)

    def hold_gil(self) -> None:
        with self.fn.when(Context(self.fn, self.context).thread.ne(0), rarely=True):
            self.fn.call("ab_hold", None, self.context)

    def kernel(self) -> Kernel:
        return Kernel(self.fn, self._arguments)

    def references(self, values: Iterable[Value]) -> Counter[Val]:
        """The references that values need. An array still in its own slot has that slot's."""
        records: Counter[Val] = Counter()
        for value in values:
            for part in parts(value):
                loaded = (
                    self.inputs.loaded.get(part.path, part) if isinstance(part, Entry) else part
                )
                records.update(
                    each.record for each in parts(loaded) if isinstance(each, Array | Boxed)
                )
        return records

    def settle_references(self) -> None:
        needed = self.references(self.slots.values())
        for address, count in (needed - self.held).items():
            Record(self.fn, address).references += count
        for address, count in (self.held - needed).items():
            if count > 1:
                Record(self.fn, address).references -= count - 1
            self.fn.call("ab_release", None, self.context, address)
        self.held = needed

    def check_size(self, shape: Sequence[Int]) -> None:
        """Check that no extent is negative, and that their product cannot overflow."""
        items: Any = 1.0
        for extent in shape:
            if isinstance(extent, Val):
                items = items * (extent.cast(U64).cast(F64) + 1.0)
            else:
                items = items * float(max(extent, 1) if extent >= 0 else _MOST_ITEMS)
        self.check(items < _MOST_ITEMS, "an impossible shape")

    def check_axes(self, shape: Sequence[Int]) -> None:
        """Axes of extent 1 are dropped, which reorders sums, so they have to be known for that."""
        for extent in shape:
            self.check(not isinstance(extent, Val) or extent.ne(1))

    @contextmanager
    def each_item(self, shape: Shape) -> Iterator[Callable[[Array], Int]]:
        """A plain loop in the region. Gives the address of the present item in any array."""
        with ExitStack() as loops:
            index = [loops.enter_context(self.fn.count(0, extent)) for extent in shape]
            yield lambda array: sum(map(mul, index, aligned_strides(array, shape)), array.data)

    def allocate(
        self, dtype: DType, shape: Shape, donor: Array | None = None, room: Shape | None = None
    ) -> Array:
        """A new array: in `donor`'s buffer if that is ours alone, else one that can hold `room`."""
        fn, room = self.fn, room or shape
        if sum(extent != 1 for extent in room) > 1:
            self.check_size(room)
        size, capacity = (size_of(extents) * dtype.itemsize for extents in (shape, room))
        address = fn.var(0)
        if donor is not None:
            record = Record(fn, donor.record)
            alone = record.references.eq(self.held[donor.record])
            with fn.when(alone & donor.whole & (record.capacity >= fn.maximum(size, 1))):
                record.references += 1
                record.bytes, address.value = size, donor.record
        with fn.when(address.value.eq(0) if donor else True):
            if isinstance(capacity, Val) or capacity > LARGEST_SMALL:
                for axis, extent in enumerate(room):
                    fn.store(extent, self.spill, WORD * axis)
            layout = capi.dtype_address(fn, dtype), len(room), self.spill
            address.value = fn.call("ab_allocate", I64, self.context, size, capacity, *layout)
        found = address.value
        self.check(found.ne(0))
        self.held[found] += 1
        self.acted = True
        return Array(dtype, tuple(shape), found, Record(fn, found).data, whole=True)

    def pending(self, skip: Sequence[str] = ()) -> list[Lazy]:
        kept = (value for slot, value in self.slots.items() if slot not in skip)
        found = (part for value in kept for part in parts(value) if isinstance(part, Lazy))
        return list(dict.fromkeys(found))

    def flush(self) -> None:
        """Compute every lazy value in the slots, and make this a checkpoint."""
        if self.pending():
            self._compute(self.pending(), survivors=self.slots.values())
            self.commit()

    def force(self, value: Value) -> Array:
        """The value as an array in memory."""
        if isinstance(value, Lazy) and not value.array:
            self.flush()
            if not value.array:
                self._compute([value])
        array = settled(value)
        if not isinstance(array, Array):
            raise Decline("an operand that is not an array")
        return array

    def copy(self, value: Numeric) -> Lazy:
        return Lazy(value.dtype, value.shape, lambda emit, x: x, [value], 0)

    def contiguous(self, value: Value) -> Array:
        array = self.force(value)
        return array if array.contiguous else self.force(self.copy(array))

    def fill(self, target: Array, value: Numeric) -> None:
        """Write into an array that nothing else can be reading. Lazy values must be flushed."""
        self.run(target.shape, [(target, value)])

    def store(self, target: Array, value: Numeric) -> None:
        """Finish a task by `target[...] = value`, as if the value were computed first."""
        self.check(target.writeable, "a read-only array")
        lazies = self.pending(self.ending)
        if any(a.record is target.record for a in _clashes(target, [value, *lazies])):
            self.flush()
            if any(a.record is target.record for a in _clashes(target, [value])):
                value = self.force(value if isinstance(settled(value), Lazy) else self.copy(value))
            lazies = []
        for array in _clashes(target, [value, *lazies]):
            self.check(apart(self.fn, target, array))
        self._compute(lazies, target.shape, [(target, value)], None, self._survivors(target))

    def reduce(self, shape: Shape, reduction: Reduction, last: bool) -> State:
        """If this is the task's `last` kernel, the lazy values that outlive it are fused in."""
        if not last:
            return self.run(shape, [], reduction)
        survivors = None if reduction.targets else self._survivors()
        return self._compute(self.pending(self.ending), shape, [], reduction, survivors)

    def may_grow(self, array: Array, others: Sequence[Value]) -> bool:
        """Whether an array of changing length ends with this task, which reads it only once."""
        changing = array.contiguous and array.whole is not False and isinstance(array.shape[0], Val)
        needed = self.references(self._survivors(*others))
        return changing and self.held[array.record] > 0 and not needed[array.record]

    def _survivors(self, *also: Value) -> list[Value]:
        return [*also, *(value for slot, value in self.slots.items() if slot not in self.ending)]

    def _compute(
        self,
        lazies: Sequence[Lazy],
        shape: Shape | None = None,
        stores: Sequence[tuple[Array, Numeric]] = (),
        reduction: Reduction | None = None,
        survivors: Iterable[Value] | None = None,
    ) -> State:
        """One nest for each shape; that of `shape` comes last, and has the other results too.

        Given `survivors`, the last nest may overwrite operands that are not among them.
        """
        groups: dict[Shape, list[Lazy]] = {}
        for lazy in lazies:
            group = groups.setdefault(self.canonical(lazy.shape), [])
            if sum(1 for _ in expression([*group, lazy])) > _MOST_NODES and group:
                self._compute(group)
                group.clear()
            group.append(lazy)
        shape = self.canonical(shape) if shape is not None else next(reversed(groups))
        last = groups.pop(shape, [])
        for group in groups.values():
            self._compute(group)
        roots = [*last, *(value for _, value in stores), *(reduction.terms if reduction else ())]
        donors = [] if survivors is None else self._donors(roots, shape, survivors)
        arrays = []
        for lazy in last:
            donor = next((each for each in donors if each.dtype == lazy.dtype), None)
            donors = [each for each in donors if each is not donor]
            arrays.append(self.allocate(lazy.dtype, shape, donor))
        state = self.run(shape, [*zip(arrays, last, strict=True), *stores], reduction)
        for lazy, array in zip(last, arrays, strict=True):
            lazy.array = array
        return state

    def _donors(
        self, roots: list[Numeric], shape: Shape, survivors: Iterable[Value]
    ) -> list[Array]:
        items = size_of(shape)
        if not isinstance(items, Val) and items < 2048:
            return []
        needed, read = self.references(survivors), list(_arrays_read(roots))
        readers = Counter(array.record for array, _ in read)
        return [
            array
            for array, in_step in read
            if in_step and array.contiguous and array.whole is not False
            if self.canonical(array.shape) == shape and readers[array.record] == 1
            if self.held[array.record] and not needed[array.record]
        ]

    def run(
        self,
        shape: Shape,
        stores: Sequence[tuple[Array, Numeric]],
        reduction: Reduction | None = None,
    ) -> State:
        nest = Nest(self.canonical(shape), stores, reduction)
        self.work(nest.nanoseconds)
        if not self.dry:
            return run_nest(nest, self.fn, self.kernel(), self._partials)
        return [self.fn.fresh(dtype) for dtype in reduction.reducer.dtypes] if reduction else []


def _arrays_read(roots: Sequence[Numeric]) -> Iterable[tuple[Array, bool]]:
    """Each array, and whether it is read in step with the loop and not at random."""
    nodes = list(expression(roots))
    windows = {node.operands[0] for node in nodes if isinstance(node, Gather)}
    for node in nodes:
        if isinstance(node, Gather) and node.source:
            yield node.source, False
        elif isinstance(node, Array) and not isinstance(node, Ramp) and node not in windows:
            yield node, True


def same_view(x: Array, y: Array) -> bool:
    return (x.data, x.shape, x.strides, x.dtype) == (y.data, y.shape, y.strides, y.dtype)


def _clashes(target: Array, roots: Sequence[Numeric]) -> list[Array]:
    read = _arrays_read(roots)
    return [array for array, in_step in read if not (in_step and same_view(array, target))]


def _span(fn: Fn, array: Array) -> tuple[Int, Int]:
    if array.contiguous:
        return array.data, array.data + size_of(array.shape) * array.dtype.itemsize
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    low = sum((fn.minimum(reach, 0) for reach in reaches), array.data)
    return low, sum((fn.maximum(reach, 0) for reach in reaches), array.data + array.dtype.itemsize)


def apart(fn: Fn, x: Array, y: Array) -> Any:
    (x_low, x_high), (y_low, y_high) = _span(fn, x), _span(fn, y)
    return (x_high <= y_low) | (y_high <= x_low)
