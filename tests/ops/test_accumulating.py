from unittest import mock

import numpy as np
import pytest

from tests.differential.cases import function_of
from tests.differential.compare import compiled, difference
from tests.differential.values import array


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool", "complex128"])
@pytest.mark.parametrize("layout", ["c", "fortran", "swapped"])
def test_running_sums_of_wide_matrices_are_numpys(dtype, layout):
    forms = ["np.cumsum(x, axis=1)", "x.cumsum(-1)", "x.cumprod(axis=1)", "np.cumsum(x, 0)"]
    function = function_of([*forms, "x.cumsum()", "x.cumsum(1, complex)", "np.cumsum(a=x)"], "x")
    x = array(0, (37, 4000), dtype, layout)
    with compiled(function, "numpy") as ours, np.errstate(all="ignore"):
        assert difference(ours(x), function(x)) is None


def test_a_long_running_sum_offers_the_gil_on_its_way():
    with (
        compiled(function_of(["np.cumsum(x, axis=1)"], "x"), "numpy") as ours,
        mock.patch("anabranch.ops.accumulating.breathe") as breathe,
    ):
        ours(np.ones((64, 4096)))
    assert breathe.call_count == 8
