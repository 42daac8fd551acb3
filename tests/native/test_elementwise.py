"""Every generated elementwise op against NumPy, for every dtype that it has a row for."""

import itertools
import math

import numpy as np
import pytest

from anabranch.native import gates
from anabranch.ops import OPS
from tests.differential.cases import check_cases, function_of
from tests.differential.compare import Tolerance, compiled, outcome
from tests.differential.values import array, extremes, laid_out

ELEMENTWISE = [op for op in OPS.values() if op.rule in ("ufunc", "operator", "in_place")]
#: One type character for each dtype: on any platform some of them mean the same.
ROWS = {np.dtype(row).name: row for op in ELEMENTWISE for row in reversed(op.rows)}
ERF = {"erf": OPS["erf"].kernel}
PYTHON_SCALARS = {
    bool: [False, True],
    int: [0, 1, -1, 2, -7, 63, 64, 2**31, 2**53 + 1, 2**63 - 1, -(2**63), 2**70],
    float: [0.0, -0.0, 0.1, -2.5, 3.0, 2.0**53, 5e-324, 1.7e308, math.inf, -math.inf, math.nan],
    complex: extremes(complex).tolist(),
}
MOST_ULPS = 4


def case_of(op, x="x", y="y", own="x"):
    """The op as a user would write it. `own` is an `x` that may be written to."""
    if op.rule == "in_place":
        return f"t = {own}; t {op.syntax} {y}; t"
    if op.syntax:
        return op.syntax.format(x, y)
    return f"{op.name}({', '.join([x, y][: op.variant.nin])})"


def tolerance_of(op):
    # NumPy's own transcendental loops differ among themselves, by stride and CPU, and so does
    # its choice between two zeros.
    chooses = op.variant in (np.maximum, np.minimum, np.fmax, np.fmin)
    inexact = op.rounds or (op.formula is None and not chooses)
    return Tolerance(ulps=2 * MOST_ULPS if inexact else 0, signed_zeros=not chooses)


def cases_of(ops, **operands):
    return {case_of(op, **operands): tolerance_of(op) for op in ops}


def with_row(dtype):
    return [op for op in ELEMENTWISE if ROWS[dtype] in op.rows]


def operators(*, in_place=True):
    return [op for op in ELEMENTWISE if op.rule == "operator" or (in_place and op.rule != "ufunc")]


def all_pairs(left, right):
    """Every pair of extremes, at a length that leaves a tail after any vector width."""
    pairs = np.meshgrid(extremes(left), extremes(right))
    return [np.resize(side, max(side.size, 128) | 7) for side in pairs]


@pytest.mark.parametrize("layout", ["c", "strided"])
@pytest.mark.parametrize("dtype", ROWS)
def test_arrays_of_extremes(dtype, layout):
    def calls():
        x, y = all_pairs(dtype, dtype)
        # Rolled, so that other pairs fall in the tail.
        rolled = [(np.roll(x, shift), np.roll(y, shift)) for shift in range(0, len(x), 31)]
        return [{"x": laid_out(x, layout), "y": laid_out(y, layout)} for x, y in rolled]

    check_cases(cases_of(with_row(dtype), own="x.copy()"), calls, **ERF)


@pytest.mark.parametrize("dtype", ["int8", "float32", "float64"])
def test_every_length_up_to_a_few_vectors(dtype):
    def calls():
        x, y = all_pairs(dtype, dtype)
        return [{"x": x[-n:].copy(), "y": y[:n].copy()} for n in range(1, 131)]

    check_cases(["x * y + x", "x < y", "t = x.copy(); t[:-1] -= y[1:]; t"], calls)


@pytest.mark.parametrize("dtype", ROWS)
def test_numpy_scalars(dtype):
    pairs = list(itertools.product(extremes(dtype), repeat=2))
    check_cases(cases_of(with_row(dtype)), lambda: [{"x": x, "y": y} for x, y in pairs], **ERF)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (int, int),
        (float, float),
        (int, float),
        (float, int),
        (bool, bool),
        (complex, complex),
        (complex, float),
        (float, complex),
        (complex, int),
    ],
)
def test_python_scalars(left, right):
    pairs = list(itertools.product(PYTHON_SCALARS[left], PYTHON_SCALARS[right]))
    # An integer of 2**63 bits would not fit in memory.
    growing = [op for op in operators() if op.variant in (np.power, np.left_shift)]
    cases = cases_of(op for op in operators(in_place=left is right) if op not in growing)
    cases |= cases_of(growing, y="(70 if y > 70 else y)")
    check_cases(cases, lambda: [{"x": x, "y": y} for x, y in pairs], valid_only=True)


@pytest.mark.parametrize("kind", [int, float])
def test_ufuncs_of_python_scalars(kind):
    pairs = list(itertools.product([x for x in PYTHON_SCALARS[kind] if x != 2**70], repeat=2))
    cases = cases_of(op for op in with_row(np.dtype(kind).name) if op.rule == "ufunc")
    check_cases(cases, lambda: [{"x": x, "y": y} for x, y in pairs], **ERF)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("int8", "uint8"),
        ("int64", "uint64"),
        ("int32", "float32"),
        ("uint16", "float32"),
        ("uint64", "float64"),
        ("float32", "float64"),
        ("int16", "bool"),
        ("complex64", "float64"),
        ("int32", "complex128"),
    ],
)
def test_mixed_dtypes_promote_as_in_numpy(left, right):
    cases = cases_of((op for op in operators() if op.variant is not np.power), own="x.copy()")
    check_cases(cases, lambda: [dict(zip("xy", all_pairs(left, right)))], valid_only=True)


@pytest.mark.parametrize("kind", [int, float, complex])
@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32", "complex64"])
def test_a_python_scalar_takes_the_arrays_dtype_or_overflows(dtype, kind):
    cases = ["x + y", "y - x", "x / y", "x // y", "x < y", "x == y", "x[-1] * y", "y >= x[-1]"]
    check_cases(cases, lambda: [{"x": extremes(dtype), "y": y} for y in PYTHON_SCALARS[kind]])


@pytest.mark.parametrize("left", ["complex", "complex64", "complex128", "float64", "float32"])
def test_complex_scalars_of_mixed_types(left):
    def numbers(name):
        return PYTHON_SCALARS[complex] if name == "complex" else extremes(name)

    pairs = [*itertools.product(numbers(left), [*numbers("complex"), *numbers("complex128")])]
    cases = [f"{a} {sign} {b}" for sign in ("+", "-", "*", "/", "==") for a, b in ("xy", "yx")]
    check_cases([*cases, "x**2", "y**3"], lambda: [{"x": x, "y": y} for x, y in pairs])


@pytest.mark.parametrize("dtype", ["float64", "complex64", "complex128"])
def test_where_numpy_has_two_loops_the_bits_are_those_of_the_one_that_it_takes(dtype):
    cases = ["x * y", "x[::-1] * y", "x[::2] * y[::-2]", "abs(x[::-1])", "np.square(x[::-1])"]
    cases += ["x**2", "x**2.0", "x**3", "x**-1", "x**0.5", "np.power(x, 2)", "np.tan(x[::-1])"]
    cases += ["np.angle(x)", "np.angle(x[::-1])", "np.arctan2(x.real[::-1], y.real)"]
    cases += [f"t = x[:{n}].copy(); t *= y[:{n}]; t" for n in (1, 2, 9)]
    cases += ["x[:1, None] * y[:1]", "x[:1] * y[0]", "x[0, ...] * y[0]", "x[0, ...] ** 2"]
    cases += ["t = x.copy(); t[::2] *= t[1::2]; t", "t = x.copy(); np.tan(t[::2], out=t[1::2]); t"]
    cases += ["t = x.copy(); t[::-1] *= y; t", "t = x[:1].copy(); np.tan(t, out=t); t"]
    cases += ["np.tan(x[::3])", "np.tan(x.reshape(5, 8)[:, 2:3])", "np.tan(x.reshape(5, 8)[::-1])"]

    def calls():
        return [{"x": array(n, 40, dtype), "y": array(99 - n, 40, dtype)} for n in range(30)]

    check_cases(cases, calls)


def test_functions_of_math_give_the_same_bits_and_errors():
    binary = {"atan2", "copysign", "pow", "fmod"}
    names = [op.variant for op in OPS.values() if op.name.startswith("math.") and op.rule]
    cases = [f"math.{name}({'x, y' if name in binary else 'x'})" for name in names]
    pairs = list(itertools.product([*PYTHON_SCALARS[float], -1.0, 800.0], [-2.5, 0.0, 3.0]))
    check_cases(cases, lambda: [{"x": x, "y": y} for x, y in pairs])


def test_these_tests_do_reach_generated_code(monkeypatch):
    made, make = [], gates.Gates.__init__
    monkeypatch.setattr(gates.Gates, "__init__", lambda *args: make(*args) or made.append(args[0]))
    ops = [op for op in with_row("float64") if op.formula and op.rule == "ufunc"]
    with compiled(function_of(list(cases_of(ops)), "xy", **ERF), "eager") as ours:
        outcome(ours, all_pairs("float64", "float64"))
    assert sum(note.native for each in made for note in each.notes.values()) >= len(ops)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_each_part_of_our_complex_exp_is_within_four_ulps(dtype):
    rng, real = np.random.default_rng(0), np.finfo(dtype).dtype
    angles = np.append(spread(rng, real, -2e6, 2e6), np.arange(1, 60_000, 7) * (np.pi / 2))
    z = (rng.uniform(-20, 20, len(angles)) + 1j * angles).astype(dtype)[np.abs(angles) > 1e-20]
    exact = np.exp(z.astype(np.clongdouble)).view(np.longdouble)
    with compiled(function_of(["np.exp(x)"], "x"), "eager") as ours:
        (got,) = outcome(ours, [z])
    ulps = np.abs(got.view(real) - exact) / np.spacing(np.abs(exact).astype(real))
    print(f"np.exp {z.dtype}: at worst {ulps.max():.2f} ULP")
    assert ulps.max() <= MOST_ULPS


def spread(rng, dtype, low, high, count=60_000):
    """Values between two bounds: evenly spaced by size, by logarithm, and close to 1."""
    smallest = np.log(float(np.finfo(dtype).smallest_subnormal))
    sizes = np.exp(rng.uniform(smallest, np.log(max(high, -low)), count))
    near_one = 1 + rng.standard_normal(count) * 10 ** rng.uniform(-8, 0, count)
    x = np.concatenate([rng.uniform(low, high, count), sizes, -sizes, near_one]).astype(dtype)
    return x[(low < x) & (x < high)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["np.exp", "np.log", "np.tanh", "erf"])
def test_our_own_functions_are_within_four_ulps(name, dtype):
    limits = np.finfo(dtype)
    low, high = {
        "np.exp": (math.log(limits.smallest_subnormal) - 1, math.log(limits.max) - 1e-4),
        "np.log": (0, float(limits.max) * 0.999),
        "np.tanh": (-22, 22),
        "erf": (-6.5, 6.5),
    }[name]
    x = spread(np.random.default_rng(0), dtype, low, high)
    # There is no wider erf, so for float64 the figure includes the C library's own error.
    exact = OPS[name].kernel(x.astype(np.float64 if name == "erf" else np.longdouble))
    with compiled(function_of([f"{name}(x)"], "x", **ERF), "eager") as ours:
        (got,) = outcome(ours, [x])
    ulps = np.abs(got - exact) / np.spacing(np.abs(exact).astype(dtype))
    print(f"{name} {limits.dtype}: at worst {ulps.max():.2f} ULP, at {x[ulps.argmax()]!r}")
    assert got.dtype == dtype
    assert ulps.max() <= MOST_ULPS
