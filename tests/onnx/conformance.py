"""The onnx package's own node tests, and how to run one. As a script, it counts the outcomes."""

import copy
import warnings
from collections import Counter
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper

import anabranch as ab


@cache
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in collect_testcases(None)}


def plain(value):
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def assert_same(actual, expected, rtol, atol):
    if expected is None:
        assert actual is None
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected):
            assert_same(*pair, rtol, atol)
    else:
        assert isinstance(actual, np.ndarray)
        assert actual.shape == expected.shape
        if expected.dtype.kind in "OUS":
            assert actual.tolist() == expected.tolist()
            return
        assert actual.dtype == expected.dtype
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, expected)
            return
        rtol = max(rtol, 2**-6) if expected.dtype.name == "bfloat16" else rtol
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, atol)


def is_setting(value):
    """Axes, shapes, scales and the like, which real models hold as constants."""
    return isinstance(value, np.ndarray) and value.size <= 8 and value.ndim <= 1


def check(case, processors, *, as_exported=False):
    """Run a case and return the names of the kernels that are not table ops.

    `as_exported` makes it look like a real model: small inputs after the first become constants,
    and the first input's extents become symbolic.
    """
    for inputs, outputs in case.data_sets:
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        feed = {port.name: plain(value) for port, value in zip(model.graph.input, inputs)}
        if as_exported and feed:
            for dim in model.graph.input[0].type.tensor_type.shape.dim:
                dim.Clear()
            for port in model.graph.input[1:]:
                if port.type.HasField("tensor_type") and is_setting(feed[port.name]):
                    constant = numpy_helper.from_array(feed.pop(port.name), port.name)
                    model.graph.initializer.append(constant)
        program = ab.onnx.load(model).options(processors=processors)
        before = copy.deepcopy(feed)
        with np.errstate(all="ignore"):
            results = program.run_sync(**feed)
        assert_same(list(feed.values()), list(before.values()), 0, 0)
        assert_same(results, [plain(value) for value in outputs], case.rtol, case.atol)
    return " ".join(program.code.kernels)


def outcome(case):
    try:
        kernels = check(case, ["native", "numpy"])
    except ab.CompileError:
        return "refused"
    except Exception:
        return "failed"
    ways = (way for way in ("reference", "deferred") if f"onnx.{way}." in kernels)
    return f"passed ({next(ways, 'table ops only')})"


if __name__ == "__main__":
    for label, count in sorted(Counter(map(outcome, cases().values())).items()):
        print(f"{count:5} {label}")
