"""Linear algebra, transforms, convolutions and sorts, called from native code."""

import numpy as np
import pytest

from tests.differential.cases import check_cases
from tests.differential.compare import EXACT, REORDERED
from tests.differential.values import array
from tests.native.support import check, natively

DTYPES = ["float64", "float32", "complex128", "complex64", "int32"]


def systems(dtype):
    for size in (4, 1, 9):
        a = array(size, (size, size), dtype)
        yield {"a": a @ a.conj().T + np.eye(size, dtype=dtype), "b": array(0, (size, 3), dtype)}


@pytest.mark.parametrize("dtype", DTYPES)
def test_linear_algebra_gives_numpys_bits(dtype):
    cases = [f"np.linalg.{name}(a)" for name in ("inv", "det", "cholesky")]
    cases += [f"np.linalg.solve({pair})" for pair in ("a, b", "a.T, b[:, 1]", "a[::-1], b * 2.0")]
    with natively(cases):
        check_cases(cases, lambda: list(systems(dtype)))


def test_odd_matrices_are_left_to_numpy():
    cases = ["inv(a * 0)", "det(a * 0)", "cholesky(-a)", "solve(a * 0, b)", "inv(a * np.nan)"]
    cases += ["inv(b)", "solve(a, b.T)", "inv(a[None])", "det(a[:0, :0])", "solve(a, b[:, :0])"]
    cases += ["solve(a, np.broadcast_to(b[0], b.shape))", "cholesky(a, upper=True)", "inv(a[0])"]
    check_cases([f"np.linalg.{case}" for case in cases], lambda: list(systems("float64")))


def test_a_loop_catches_a_singular_matrix():
    def shrink(a):
        x = np.ones(2)
        for step in range(100):
            try:
                x = np.linalg.solve(a, x)
            except np.linalg.LinAlgError:
                return step, x
            a[1, 1] -= 1

    check(shrink, lambda: (np.diag([1.0, 30.0]),), uses="anabranch.loop.solve1")


@pytest.mark.parametrize("dtype", DTYPES)
def test_transforms(dtype):
    names = ["fft", "ifft", "irfft"] + ["rfft"] * (np.dtype(dtype).kind != "c")
    forms = ["x[0]", "x", "x, 8", "x[:, ::2], n=20", "x, axis=0"]
    cases = [f"np.fft.{name}({form})" for name in names for form in forms]
    cases += [f"np.fft.{name}2(x)" for name in names]
    shapes = (6, 12), (38, 10)
    with natively(cases):
        check_cases(
            dict.fromkeys(cases, REORDERED), lambda: [{"x": array(0, s, dtype)} for s in shapes]
        )


def test_odd_transforms_are_left_to_numpy():
    cases = ["rfft(x[:, 1:])", "rfft(x * 1j)", "fft(x, 0)", "fft(x[:0])", "irfft(x[:, :1])"]
    cases += [
        "fft(x.T)",
        "fft(x, norm='ortho')",
        "fft(x[0, 0])",
        "fft2(x[0])",
        "ifft(x[0], 70_000)",
    ]
    calls = [{"x": array(0, (6, 12), "float64")}]
    check_cases({f"np.fft.{case}": REORDERED for case in cases}, lambda: calls)


def test_many_rows_are_shared_out():
    cases = {"np.fft.rfft(x)": REORDERED, "np.sort(x)": EXACT, "np.argsort(x // 1)": EXACT}
    check_cases(cases | {"np.median(x, 1)": EXACT}, lambda: [{"x": array(0, (701, 96), "d")}])


@pytest.mark.parametrize("dtype", DTYPES)
def test_convolutions(dtype):
    modes = ["", ", 'same'", ", mode='valid'", ", 'full'"]
    cases = [f"np.{name}(x, taps{mode})" for name in ("convolve", "correlate") for mode in modes]
    sizes = [(40, 5), (9, 1), (50, 4), (1500, 150), (8, 8), (3, 7)]

    def calls():
        return [{"x": array(0, n, dtype), "taps": array(1, k, dtype)} for n, k in sizes]

    with natively(cases):
        check_cases(dict.fromkeys(cases, REORDERED), calls)


def test_the_padding_of_a_convolution_meets_no_infinity():
    cases = ["np.convolve(x, taps)", "np.convolve(x, taps[:0])", "np.convolve(x, taps, 'half')"]
    check_cases(cases, lambda: [{"x": np.ones(20), "taps": np.array([1, np.inf, 2])}])


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "uint8", "bool"])
def test_sorts_and_medians_give_numpys_bits(dtype):
    forms = ["x[0]", "x", "x[:, ::-2]", "x, axis=0", "x[None], 1"]
    cases = [f"np.{name}({form})" for name in ("sort", "argsort", "median") for form in forms]
    cases += ["np.median(x, axis=-1)", "np.median(x[0, :1])"]

    def calls():
        shapes = [((5, 9), 0), ((4, 70), 0), ((6, 8), 0.3), ((3, 7), 1)]
        return [{"x": array(0, shape, dtype, extreme=share)} for shape, share in shapes]

    with natively(cases):
        check_cases(cases, calls)


def test_odd_sorts_are_left_to_numpy():
    cases = [
        "sort(x.T)",
        "sort(x, None)",
        "sort(x * 1j)",
        "argsort(x, kind='stable')",
        "sort(x[:0])",
    ]
    cases += ["sort(x[0, 0])", "median(x[:0])", "median(x, (0, 1))", "median(x * 1j)", "sort(x, 2)"]
    cases += ["median(x * -0.0)", "median(np.stack([x, x]), 0)", "median(x, keepdims=True)"]
    check_cases([f"np.{case}" for case in cases], lambda: [{"x": array(0, (3, 5), "float64")}])
