"""The records that generated code keeps in memory. Every field is one word."""

from typing import Any, ClassVar

from anabranch.native.llvm.ir import Fn
from anabranch.native.llvm.numbers import WORD, Int


class Struct:
    """Reading or setting an annotated field writes a load or a store."""

    offsets: ClassVar[dict[str, int]]
    size: ClassVar[int]

    def __init_subclass__(cls) -> None:
        cls.offsets = {name: WORD * n for n, name in enumerate(cls.__annotations__)}
        cls.size = WORD * len(cls.offsets)

    def __init__(self, fn: Fn, address: Int) -> None:
        vars(self).update(fn=fn, address=address)

    def __getattr__(self, name: str) -> Any:
        return self.fn.load(self.address, self.offsets[name])

    def __setattr__(self, name: str, value: Any) -> None:
        self.fn.store(value, self.address, self.offsets[name])

    def fill(self, **values: Any) -> None:
        """Set every field, to zero unless it is named."""
        for name in self.offsets:
            setattr(self, name, values.get(name, 0))


class Record(Struct):
    """The owner of an array's memory.

    A small native array lies just after its record, and is copied to a real one if Python ever
    sees it. A large one is a real array from the start, and one that came from Python is borrowed.
    """

    references: Int
    data: Int
    bytes: Int
    #: The bytes that native code may reuse: none, once Python has seen the array.
    capacity: Int
    #: The real array, if there is one yet; or any other object that the record holds.
    array: Int
    #: For a small array, the address of its free list; else LARGE or BORROWED.
    home: Int
    #: For a borrowed array, its slot, if it has one.
    slot: Int
    next_free: Int
    next_owned: Int


LARGE, BORROWED = 0, 1


class Context(Struct):
    """One stay in native code. The heads of the small arrays' free lists follow it."""

    plan: Int
    arguments: Int
    argument_count: Int
    #: Saved while the GIL is released, else 0.
    thread: Int
    #: The GIL was taken back to use a Python object.
    needs_gil: Int
    polled_at: Int
    #: Estimated nanoseconds that Python would have taken.
    saved: Int
    owned: Int
    #: Large and borrowed arrays that nothing refers to any more.
    dead: Int
    #: Small records that nothing refers to, but that still hold a Python object.
    dropped: Int
    #: Records of large arrays that have been given back.
    spare: Int
    #: The random generator's lock that is held, if any.
    lock: Int


class Plan(Struct):
    """What `enter` has to know of a region. Its table of inputs follows it."""

    body: Int
    #: The addresses of the exits' tables of outputs.
    exits: Int
    input_count: Int
    words: Int
    #: The address of the addresses of the Python objects that the code uses.
    constants: Int
    #: Python objects.
    poll: Int
    take: Int
    give: Int
    #: Time saved less the cost of crossing, in nanoseconds.
    balance: Int
    crossing: Int


#: What a region is called with, before the objects that it reads through its slots.
SLOTS, CURSOR, TANK, TEAM, FIRST_EXTRA = range(5)
#: Kinds of input and output.
SAME_OBJECT, SAME_TYPE, ANY_OBJECT, ARRAY = range(4)
PYTHON_INT, PYTHON_FLOAT, PYTHON_COMPLEX, PYTHON_BOOL, NUMPY_SCALAR = range(4, 9)
#: In place of an extent: any but 1, which would broadcast.
ANY_EXTENT = -1
#: Exits that every region has.
MISSED, LOSING = 0, 1
