"""The same inputs give the same bits, whatever ran before and however the work is shared out."""

from unittest import mock

import numpy as np
import pytest

import anabranch as ab
from anabranch.native.gate import Gate
from tests.differential.cases import function_of
from tests.differential.compare import compiled, difference, load
from tests.differential.values import array
from tests.native.support import regions
from tests.runtime.loops import opaque

SUMS = ["a.sum()", "a.sum(axis=0)", "a.sum(axis=1)", "a.std(axis=1)", "(1 + a / 64).prod(axis=1)"]
PRODUCTS = ["a @ b", "a @ b[:, 0]", "a[0] @ b", "a.T @ a", "a[0] @ a[-1]"]


def operands(rows, columns, dtype="float32"):
    rng = np.random.default_rng(rows)
    # Terms of very different sizes, so that even a float64 sum shows its order.
    a = rng.standard_normal((rows, columns)) * 10.0 ** rng.integers(-6, 1, (rows, columns))
    return a.astype(dtype), rng.standard_normal((columns, 5)).astype(dtype)


@pytest.mark.parametrize(
    ("cases", "dtype"), [(SUMS, "float64"), (PRODUCTS, "float32")], ids=["sums", "products"]
)
def test_constant_extents_give_what_run_time_extents_give(cases, dtype):
    function = function_of(cases, ["a", "b"])
    seasoned = ab.jit(function).run_sync
    seasoned(*operands(6, 7, dtype))
    seasoned(*operands(9, 11, dtype))
    for shape in [(37, 3), (5, 150)]:
        arguments = operands(*shape, dtype)
        with regions() as texts:
            got = seasoned(*arguments)
        assert not texts
        assert difference(got, ab.jit(function).run_sync(*arguments)) is None


def test_the_number_of_workers_changes_nothing():
    function = ab.jit(function_of([*SUMS, *PRODUCTS], ["a", "b"]))
    arguments, results = operands(30_000, 24), []
    for workers in (1, 2, 4):
        with ab.Runtime(workers=workers) as runtime:
            results += [function.options(runtime=runtime).run_sync(*arguments) for _ in range(3)]
    assert [difference(result, results[0]) for result in results] == [None] * 9


@pytest.mark.parametrize(
    ("inner", "outer", "shape"),
    [
        ("np.exp(a) * a", "v.sum()", (300, 70)),
        ("a * (a > 0)", "v.sum(axis=1)", (41, 5)),
        ("np.tanh(a) + 1", "v.mean(axis=0)", (41, 19)),
        ("a[::2, 1:]", "v.sum(axis=1)", (41, 6)),
        ("a[:k]", "v @ b", (9, 300)),
        ("b[:, :k]", "a @ v", (9, 300)),
        ("a[:, :k]", "v.sum(axis=0)", (300, 9)),
        ("a.reshape(2, 3, 2, 300).transpose(0, 2, 1, 3)", "v @ b", (12, 300)),
        ("a.reshape(4, 3, 300)[:, :k]", "v @ b[:, 0]", (12, 300)),
        ("np.lib.stride_tricks.sliding_window_view(a[0], 40).T", "v @ a[1, 39:]", (2, 300)),
    ],
)
def test_fusing_changes_nothing(inner, outer, shape):
    source = "def f(a, b, k):\n    v = {}\n    return {}\n"
    fused, apart = (
        ab.jit(load(source.format(each, outer), np=np, hide=opaque(lambda x: x))["f"]).run_sync
        for each in (inner, f"hide({inner})")
    )
    for k in (1, 3):
        arguments = (*operands(*shape), k)
        assert difference(fused(*arguments), apart(*arguments)) is None


def test_a_loop_gives_the_same_bits_before_and_after_it_is_hot():
    def repeat(a, b, sizes, seen):
        out = np.zeros((len(sizes), 5), a.dtype)
        for i in range(len(sizes)):
            batch = a[: sizes[i]]
            seen.add(i)
            out[i] = np.tanh(batch @ b)[0] + np.exp(batch[0, 0])
        return out

    with compiled(repeat, "eager") as ours:
        for size in (1, 2):
            out = ours(*operands(4, 300), np.full(60, size), set())
            assert len(np.unique(out, axis=0)) == 1


def test_the_sign_of_a_largest_zero_does_not_depend_on_earlier_calls():
    @ab.jit
    def extremes(a):
        return a.max(), a.min(), (-a).max(), (-a).min()

    zeros = np.array([0.0, -0.0] * 20)
    first = extremes.run_sync(zeros)
    for size in [30, 100_000] * 50:
        extremes.run_sync(np.ones(size))
    assert difference(extremes.run_sync(zeros), first) is None


def test_a_large_complex_product_has_the_same_bits_once_its_gate_has_closed():
    # NumPy would multiply into the temporary, and so turn the product round.
    product = ab.jit(lambda a, b: a * (b + 1))
    a, b = array(0, (2, 40_000), "complex128")
    with regions() as texts:
        first = product.run_sync(a, b)
    never_native = ab.jit(product.__wrapped__)
    with mock.patch.object(Gate, "_pays", lambda *_: False):
        assert difference(never_native.run_sync(a, b), first) is None
    assert texts
