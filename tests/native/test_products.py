"""Matrix products. Items are small whole numbers, so every order of summing gives one answer."""

import itertools

import numpy as np
import pytest

import anabranch as ab
from tests.differential.compare import Tolerance, difference, outcome
from tests.native.support import regions

ANY_ZERO = Tolerance(signed_zeros=False)


def whole_numbers(shape, dtype="float32"):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def product(a, b):
    return a @ b


def check_products(pairs):
    """One function takes all the pairs, so the first has constant extents and the rest do not."""
    ours = ab.jit(product).run_sync
    with regions() as texts:
        for a, b in pairs:
            found = difference(outcome(ours, (a, b)), outcome(product, (a, b)), ANY_ZERO)
            assert found is None, (a.shape, a.strides, b.shape, b.strides)
    assert texts


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_every_tail_of_a_tile(dtype):
    extents = itertools.product([13, 2, 6, 7, 200], [17, 3, 128, 131], [35, 2, 16, 64, 65])
    check_products(
        (whole_numbers((m, k), dtype), whole_numbers((k, n), dtype)) for m, k, n in extents
    )


def test_a_matrix_and_a_vector_either_way_round():
    extents = list(itertools.product([9, 2, 8, 70], [21, 3, 16, 133]))
    check_products((whole_numbers((m, k)), whole_numbers((k,))) for m, k in extents)
    check_products((whole_numbers((k,)), whole_numbers((k, n))) for n, k in extents)


@pytest.mark.parametrize(
    "lay_out",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1, ::-1],
        lambda x: np.broadcast_to(x[0], x.shape),
    ],
    ids=["fortran", "gaps", "reversed", "broadcast"],
)
def test_layouts(lay_out):
    a, b = lay_out(whole_numbers((45, 19))), lay_out(whole_numbers((19, 21)))
    check_products([(a, b), (a, b[:, 0])])


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3, 5, 7), (3, 7, 4)),
        ((3, 5, 7), (7, 4)),
        ((5, 7), (3, 7, 4)),
        ((2, 1, 5, 7), (3, 7, 1)),
        ((7,), (3, 7, 4)),
        ((5, 1), (1, 4)),
    ],
)
def test_stacks_broadcast(left, right):
    check_products([(whole_numbers(left), whole_numbers(right))])


def test_long_sums_are_split_without_losing_a_term():
    depths = [8191, 8192, 12_289, 270_001]
    check_products((whole_numbers((3, k)), whole_numbers((k, 5))) for k in depths)


def test_a_long_float32_sum_stays_accurate():
    a, b = np.full((2, 1_000_000), 0.1, "float32"), np.ones((1_000_000, 3), "float32")
    np.testing.assert_allclose(ab.jit(product).run_sync(a, b), 100_000, rtol=1e-5)


def test_mixed_dtypes_promote_and_small_integers_wrap():
    a, b = whole_numbers((5, 90), "int8") * 20, whole_numbers((90, 6), "int8")
    check_products([(a, b), (a, b.astype("float32"))])


def test_empty_and_mismatched_operands_do_as_numpy_does():
    shapes = [((2, 3), (3, 4)), ((5, 6), (6, 7)), ((2, 0), (0, 4)), ((0, 3), (3, 4))]
    check_products((np.ones(a), np.ones(b)) for a, b in [*shapes, ((2, 3), (4, 4))])


def test_an_infinity_or_a_nan_reaches_only_its_own_row_and_column():
    a, b = whole_numbers((7, 19)), whole_numbers((19, 21))
    a[3, 0], b[-1, -1] = np.inf, np.nan
    check_products([(a, b), (a, b[:, 0].copy())])
