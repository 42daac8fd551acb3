"""Code for processors with narrower vectors than this one may have."""

import platform
import sys

import pytest

from anabranch.native.llvm import machine
from tests.differential.cases import check_cases
from tests.differential.compare import REORDERED
from tests.differential.values import array
from tests.native.support import in_new_process

HOSTS = {
    "avx2": machine.Host("haswell", "", 32, 16, has_fma=True, cheap_masks=False),
    "sse2": machine.Host("x86-64", "", 16, 16, has_fma=False, cheap_masks=False),
}
CASES = [
    "np.tanh(a) + np.exp(-a * a)",
    "np.floor(a * 3).astype(np.int32)",
    "a.sum(axis=0)",
    "a.argmax(axis=1)",
    "a[a > 0]",
    "a @ b",
    "a @ b[:, 0]",
    "b.sum(axis=1) ** 2",
    "b[0, 0] ** 2",
    "np.abs(np.exp(1j * a) * (a + 2j) / (1 - 1j))",
    "(a * 1j) @ b",
    "np.convolve(a[0], b[0])",
]


def check_as(name):
    actual = machine.host
    actual()
    for path, module in list(sys.modules.items()):
        if path.startswith("anabranch") and vars(module).get("host") is actual:
            module.host = lambda: HOSTS[name]
    check_cases(
        dict.fromkeys(CASES, REORDERED),
        lambda: [
            {"a": array(0, (rows, depth), "float32"), "b": array(1, (depth, 3), "float64")}
            for rows, depth in ((9, 21), (14, 35))
        ],
    )


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 processor")
@pytest.mark.parametrize("name", HOSTS)
def test_narrower_processors_give_numpys_answers(name):
    if name == "avx2" and "+avx2" not in machine.host().features:
        pytest.skip("this processor has no AVX2")
    in_new_process("test_hosts", "check_as", name)
