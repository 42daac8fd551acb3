"""Small models from text, and ONNX Runtime as the judge of their answers."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import anabranch as ab
from tests.onnx.conformance import assert_same


def model(text, opset=18, **weights):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    proto = onnx.parser.parse_model(header + text)
    for name, array in weights.items():
        proto.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return proto


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def load(proto, processors=("numpy",)):
    return ab.onnx.load(proto).options(processors=list(processors))


def judge(source):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    # Its optimiser has bugs of its own, and the plain kernels are the better judge.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    data = source.SerializeToString() if isinstance(source, onnx.ModelProto) else str(source)
    return onnxruntime.InferenceSession(data, options)


def assert_matches(source, *feeds, processors=("numpy",), tolerance=1e-4):
    """Compare with ONNX Runtime on each feed, and return the program."""
    program, session = load(source, processors), judge(source)
    for feed in feeds:
        feed = {name: x if isinstance(x, list) else np.asarray(x) for name, x in feed.items()}
        assert_same(program.run_sync(**feed), session.run(None, feed), tolerance, tolerance)
    return program


def kernels(program):
    """The names of the ops in a program, in order."""
    streams = (stream for function in program.code.functions for stream in function.streams)
    return [task.op for stream in streams for task in stream.tasks if hasattr(task, "op")]
