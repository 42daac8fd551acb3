"""Hot loops that call Python on containers and attributes without leaving native code."""

import bisect
import heapq
import sys
import traceback
from collections import OrderedDict, deque
from types import SimpleNamespace

import numpy as np
import pytest

from tests.differential.compare import compiled, load
from tests.native.support import check, regions

TRIPS = 90
#: By this trip, eager code has long been calling in place.
LATE = 70


def check_in_place(function, make=tuple, **options):
    check(function, make, uses="@ab_adopt", **options)


def dicts(d):
    total = 0
    for i in range(TRIPS):
        d[i % 7] = d.get(i % 7, 0) + i
        d.update(last=i)
        total += d["last"]
        if i % 5 == 0:
            del d[i % 7]
    return total


def sets(seen):
    repeats = 0
    for i in range(TRIPS):
        cell = i % 5, i * i % 7
        repeats += cell in seen
        seen.add(cell)
    return repeats


def deques(queue):
    total = 0
    while queue:
        n = queue.popleft()
        total += n
        if n < TRIPS:
            queue.extend((2 * n, 2 * n + 1))
    return total


def heaps(heap):
    order = []
    for i in range(TRIPS):
        heapq.heappush(heap, (i * 37 % 11 / 2, i))
        if i % 3:
            cost, _ = heapq.heappop(heap)
            bisect.insort(order, cost)
    return order


def recently_used(cache):
    for i in range(TRIPS):
        if (key := i * i % 13) in cache:
            cache.move_to_end(key)
        else:
            cache[key] = i
            cache.popitem(last=False)


def tuples_and_arrays(items):
    total = np.zeros(3)
    for weight, row in items:
        total += weight * row
        row[0] = weight
    return total


def strings(text):
    depth, kept = 0, ""
    for letter in text:
        depth += (letter == "(") - (letter == ")")
        if depth == 0:
            kept += letter
    return kept


def rows_of_lists(grid):
    for k in range(TRIPS):
        row = grid[0]
        grid[0], grid[k % 4] = grid[k % 4], row
        row[k % 3] += k


def attributes(state):
    history = []
    for i in range(TRIPS):
        before = state.position
        state.position = before + state.speed
        state.speed -= i
        history.append(before)
    return history


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (dicts, dict),
        (sets, set),
        (deques, lambda: deque([1])),
        (heaps, list),
        (recently_used, lambda: OrderedDict.fromkeys(range(4), 0)),
        (tuples_and_arrays, lambda: [(i, np.arange(3.0) + i) for i in range(TRIPS)]),
        (strings, lambda: "a(b(c)é)d" * 12),
        (rows_of_lists, lambda: [[n] * 3 for n in range(4)]),
        (attributes, lambda: SimpleNamespace(position=np.zeros(()) + 1, speed=0.5)),
    ],
    ids=lambda each: each.__name__.strip("<>"),
)
def test_containers_and_attributes_end_up_as_in_python(function, make):
    check_in_place(function, lambda: (make(),))


def test_arrays_of_a_dtype_that_has_no_generated_kernels():
    def decay(x, halves):
        for i in range(TRIPS):
            x = x * 0.6 + i
            halves = halves * 0.5 + x
        return x, halves

    check_in_place(decay, lambda: (1.0, np.ones(3, np.float16)))


@pytest.mark.parametrize("size", [4, 20_000])
def test_an_array_that_escapes_is_one_array_on_both_sides(size):
    def escape(a):
        box, kept, total = {}, [], 0.0
        for i in range(TRIPS):
            x = a + i
            tail = x[1:]
            box[0] = x
            tail[0] = -i
            doubled = x * 2
            box[0][2] = 0.5
            total += x[2] + tail[1] + doubled[2]
            kept.append(tail[:3])
        return total, kept, box

    check_in_place(escape, lambda: (np.arange(float(size)),))


def test_numpy_may_write_to_an_array_that_native_code_made():
    def running_sums(a):
        out, total = np.zeros(6), 0.0
        for i in range(TRIPS):
            view, earlier = out[1:], out + 1
            np.cumsum(a + i, out=out)
            total += view[2] - earlier[5] / 2
        return total, out

    check_in_place(running_sums, lambda: (np.arange(6.0),))


def test_results_may_change_type_once_the_loop_is_hot():
    def scale(table):
        results = []
        for key, value in table.items():
            results.append(value * 2 if key % 3 else value + value)
        return results

    def make():
        late = [0.5, 2**62, 2**70, np.float32(1), True, "x", (1,), np.ones(2), np.int8(3), 1]
        return (dict(enumerate([*range(LATE), *late])),)

    check_in_place(scale, make)


def test_arrays_may_change_shape_dtype_and_layout_once_the_loop_is_hot():
    def shift(arrays):
        return [array * 2 + 1 for array in arrays]

    def make():
        late = [np.ones(1), np.ones((3, 1)), np.ones(3, "f4"), np.arange(6.0)[::2], np.ones(0)]
        return ([*(np.full(3, float(i)) for i in range(LATE)), *late],)

    check_in_place(shift, make)


def test_a_dict_that_grows_under_its_loop_is_noticed():
    def grow(table):
        for key in table:
            table[key if key < LATE else -1] = key * key

    check_in_place(grow, lambda: (dict.fromkeys(range(TRIPS), 0),))


def test_an_error_names_its_line_and_keeps_the_earlier_writes():
    def look_up(table, out):
        for i in range(TRIPS):
            out[0] += 1
            out[1] = table[i]

    out = np.zeros(2)
    with regions() as texts, compiled(look_up, "eager") as ours, pytest.raises(KeyError) as caught:
        ours({i: i for i in range(LATE)}, out)
    assert any("@ab_call(" in text for text in texts)
    assert (caught.value.args, out.tolist()) == ((LATE,), [LATE + 1, LATE - 1])
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert [frame.line for frame in frames if frame.name == "look_up"] == ["out[1] = table[i]"]


def test_a_handler_sees_the_variables_of_the_trip_that_failed():
    def forgive(table, x):
        failures, total = [], 0
        for i in range(TRIPS):
            try:
                x = x + 1
                total += table[i]
                x = x * 0.5
            except KeyError as error:
                failures.append((i, error.args, total, x, error.__context__))
            finally:
                total += 1
        return failures, total, sys.exception()

    check_in_place(forgive, lambda: ({i: i for i in range(TRIPS) if i % 25 < 24}, np.zeros(2)))


def test_reference_counts_are_unchanged():
    def churn(table, thing, array):
        for i in range(TRIPS):
            table[i % 3] = thing, array, array[1:]
            _, whole, tail = table[i % 3]
            try:
                table[3] = table[i % 3 if i % 20 else thing], whole[0] + tail[0]
            except KeyError:
                table.pop(3, thing)
        table.clear()

    arguments = {}, frozenset([1]), np.ones(3)
    with compiled(churn, "eager") as ours:
        ours(*arguments)
        before = [*map(sys.getrefcount, arguments)]
        for _ in range(3):
            ours(*arguments)
        assert [*map(sys.getrefcount, arguments)] == before


LEVEL = 0


def test_a_global_written_through_its_module_is_seen():
    def climb(module):
        total = 0
        for i in range(TRIPS):
            module.LEVEL = i
            total += LEVEL
        return total

    check(climb, lambda: (sys.modules[__name__],))


@pytest.mark.parametrize(
    ("write", "read"),
    [
        ("fields['level'] = i", "state.level"),
        ("fields[name] = i", "state.level"),
        ("fields.update(level=i)", "state.level"),
        ("state.level = i", "fields['level']"),
    ],
)
def test_an_attribute_and_its_item_in_vars_are_one(write, read):
    source = f"""def climb(state, name):
        fields, total = vars(state), 0
        for i in range({TRIPS}):
            {write}
            total += {read}
        return total"""
    check(load(source)["climb"], lambda: (SimpleNamespace(level=0), "level"))


@pytest.mark.parametrize(
    "use", ["seen.add(pair)", "pair in seen", "set(row)", "seen.update(row)", "row == other"]
)
def test_what_the_items_own_hashes_and_equality_change_is_seen(use):
    class Counted:
        def __init__(self, tally):
            self.tally = tally

        def __hash__(self):
            self.tally.uses += 1
            return 0

        def __eq__(self, other):
            return hash(self) == 0

    source = f"""def total(tally, pair, row, other):
        seen, total = set(), 0
        for i in range({TRIPS}):
            {use}
            total += tally.uses
        return total"""

    def run(function):
        tally = SimpleNamespace(uses=0)
        return function(tally, (Counted(tally),) * 20, [Counted(tally)], [Counted(tally)])

    with compiled(total := load(source)["total"], "eager") as ours:
        assert run(ours) == run(total)


def test_what_the_items_own_comparisons_change_is_seen():
    class Counted(int):
        def __lt__(self, other):
            self.tally.comparisons += 1
            return int(self) < int(other)

    def drain(heap, tally):
        while heap and tally.comparisons < 400:
            heapq.heappop(heap)

    def make():
        Counted.tally = SimpleNamespace(comparisons=0)
        return [*map(Counted, range(2 * TRIPS))], Counted.tally

    def run(function):
        heap, tally = make()
        function(heap, tally)
        return len(heap)

    with compiled(drain, "eager") as ours:
        assert run(ours) == run(drain)


def test_a_list_of_both_kinds_of_float_promotes_each_as_numpy_does():
    def scale(factors, x):
        sizes = []
        for i in range(60):
            sizes.append((x * factors[i % 2][0]).dtype.itemsize)
        return sizes

    def arguments():
        return [[0.5], [np.float64(0.5)]], np.ones(3, np.float32)

    check(scale, arguments)
