"""Every generated reduction against NumPy."""

import numpy as np
import pytest

from anabranch.ops import OPS
from anabranch.ops.elementwise import REALS
from tests.differential.cases import check_cases, function_of
from tests.differential.compare import REORDERED, Tolerance, compiled
from tests.differential.values import array, extremes

REDUCTIONS = [op for op in OPS.values() if op.rule in ("reduce", "spread", "norm", "cumsum")]
#: One spelling of each; `test_functions_and_methods_agree_with_numpy` has the others.
DISTINCT = list({op.variant: op for op in REDUCTIONS}.values())
DTYPES = sorted({np.dtype(row).name for row in REALS})
#: Which of two zeros is the larger depends on the CPU in NumPy too.
EITHER_ZERO = Tolerance(signed_zeros=False)
SPECIAL_PAIRS = [(np.inf, -np.inf), (1, np.nan), (np.nan, np.inf), (0.0, -0.0), (2, 1)]


def cases_of(ops, *forms, x="x"):
    """Each op with each form of its further arguments."""
    return {
        (f"{x}{op.name}({form})" if op.name[0] == "." else f"{op.name}({x}, {form})"): (
            REORDERED if op.rounds else EITHER_ZERO
        )
        for op in ops
        for form in forms
    }


def with_one_extreme(dtype, length=75):
    """Small values with an extreme at the start, in the middle or in the vector tail."""
    for seed, value in enumerate(extremes(dtype)):
        for place in (0, 37, length - 1):
            x = array(seed, length, dtype)
            x[place] = value
            yield x


@pytest.mark.parametrize("dtype", DTYPES)
def test_whole_vectors_with_extremes(dtype):
    floats = np.dtype(dtype).kind == "f"

    def calls():
        vectors = [*with_one_extreme(dtype), *(np.full(75, value) for value in extremes(dtype))]
        if floats:
            vectors += [np.resize(np.array(pair, dtype), 75) for pair in SPECIAL_PAIRS]
        return [{"x": x} for x in vectors]

    def without_overflow():
        # Whether a partial result overflows depends on the order of the terms.
        return [call for call in calls() if not (np.abs(call["x"]) == np.finfo(dtype).max).any()]

    if floats:
        check_cases(cases_of([op for op in DISTINCT if not op.rounds], ""), calls)
        check_cases(cases_of([op for op in DISTINCT if op.rounds], ""), without_overflow)
    else:
        check_cases(cases_of(DISTINCT, ""), calls)


@pytest.mark.parametrize("dtype", DTYPES)
def test_rows_and_columns(dtype):
    def calls():
        x = array(0, (19, 37), dtype)
        odd = x.copy()
        odd[3, 5] = odd[7, 5] = odd[3, 36] = extremes(dtype)[-1]
        return [{"x": x}, {"x": odd}]

    check_cases(cases_of(DISTINCT, "axis=0", "axis=1"), calls)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_operands(dtype):
    def calls():
        return [{"x": array(0, shape, dtype) / 2} for shape in ((19, 37), (70, 3))]

    check_cases(cases_of(DISTINCT, "", "axis=0", "axis=1"), calls)


@pytest.mark.parametrize(
    "form",
    [
        "axis=None, keepdims=True",
        "axis=1",
        "axis=-1, keepdims=True",
        "axis=0, keepdims=True",
        "axis=(0, 2)",
        "axis=(-1, 1), keepdims=True",
        "axis=()",
    ],
)
def test_forms_of_axis(form):
    cases = cases_of(DISTINCT, form)
    check_cases(cases, lambda: [{"x": array(0, (3, 5, 11), "float64")}], valid_only=True)


@pytest.mark.parametrize("layout", ["fortran", "offset", "reversed"])
def test_other_layouts(layout):
    ops = [OPS[name] for name in (".sum", ".max", ".argmin", ".any", ".cumsum")]
    cases = cases_of(ops, "", "axis=0", "axis=2")
    check_cases(cases, lambda: [{"x": array(0, (3, 5, 11), "int32", layout)}])


def test_functions_and_methods_agree_with_numpy():
    others = [op for op in REDUCTIONS if op not in DISTINCT]
    check_cases(cases_of(others, "", "1"), lambda: [{"x": array(0, (4, 9), "float32")}])


def test_further_arguments():
    cases = [
        *("x.sum(dtype=np.float64)", "k.sum(dtype=np.int8)", "k.mean(dtype=np.float32)"),
        *("x.sum(initial=5)", "x.max(initial=9)", "x.sum(where=x > 0)", "x.sum(axis=axis)"),
        *("x.std(ddof=1)", "x.var(axis=0, ddof=1)", "t = np.zeros(9, 'f'); x.sum(0, out=t); t"),
        *("np.linalg.norm(x[0], 1)", "np.linalg.norm(x[0], np.inf)", "np.linalg.norm(x, 2)"),
        *("np.linalg.norm(x, 'fro')", "np.linalg.norm(x, ord=1, axis=1)", "np.linalg.norm(x, 1)"),
        *("x[0, 0].sum()", "np.max(axis)", "np.sum(x[0, 0, ...])", "np.mean([1, axis])"),
    ]

    def calls():
        x, k = array(0, (4, 9), "float32"), array(0, 99, "uint8")
        return [{"x": x, "k": k, "axis": axis} for axis in (0, 1, -1)]

    check_cases(dict.fromkeys(cases, REORDERED), calls)


def test_a_bad_axis_raises_as_in_numpy():
    cases = ["x.sum(axis=2)", "x.argmax(axis=-3)", "x.max(axis=(0, 0))", "x.mean(axis=1.0)"]
    check_cases(cases, lambda: [{"x": np.ones((2, 3))}])


@pytest.mark.parametrize("form", ["", "axis=0"])
def test_empty_operands_give_the_identity_or_raise(form):
    shapes = [(2, 3), (0, 3), (3, 0), (1, 1)]
    check_cases(cases_of(DISTINCT, form), lambda: [{"x": np.ones(shape)} for shape in shapes])


def test_large_operands_with_ties_and_nans_in_different_blocks():
    def calls():
        x = np.floor(array(0, (700, 1001), "float64"))
        x[[5, 400, 699], [9, 9, 1000]], x[[300, 650], 7] = 50, -50
        return [{"x": x}, {"x": np.where(np.abs(x) == 50, np.nan, x)}]

    ops = [OPS[name] for name in (".sum", ".min", ".argmax", ".argmin", ".all")]
    check_cases(cases_of(ops, "", "axis=0", "axis=1", x="(x + 1)"), calls)


def test_a_sum_of_negative_zeros_has_numpys_sign():
    cases = ["x.sum()", "x.sum(axis=0)", "x.mean(axis=1)", "x[:0].sum()", "x.cumsum()"]
    check_cases(cases, lambda: [{"x": np.full((3, 20), -0.0)}])


def test_a_float32_sum_of_thirty_million_terms_is_as_accurate_as_numpys():
    x = np.random.default_rng(0).random(30_000_000, np.float32)
    with compiled(function_of(["x.sum()"], "x"), "eager") as ours:
        for _ in ("random terms", "equal terms, whose rounding errors all lean one way"):
            exact = x.sum(dtype=np.float64)
            (got,) = ours(x)
            assert got.dtype == np.float32
            # NumPy's error may be under one unit in the last place by luck.
            assert abs(got - exact) <= max(abs(x.sum() - exact), np.spacing(np.float32(exact)))
            x.fill(0.1)
