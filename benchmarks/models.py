"""ONNX models on anabranch and on ONNX Runtime at its defaults: python -m benchmarks.models

Every figure is a median, taken after both have been warmed and their answers compared.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from rich.console import Console
from rich.table import Table

import anabranch as ab
from benchmarks import downloads

TRIPS = 10_000
CHUNKS, CHUNK, CONTEXT = 300, 512, 64
#: Both libraries leave threads spinning after a call, which would slow whichever ran next.
SETTLE_SECONDS = 0.3


def _parse(text: str, weights: dict[str, Any]) -> onnx.ModelProto:
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]>' + text)
    for name, array in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array, np.float32), name))
    return model


def branching_loop() -> onnx.ModelProto:
    """A Loop around an If on the sum of 16 floats."""
    text = """branching_loop (int64 trips, float[16] x) => (float[16] y) {
      y = Loop(trips, "", x) <body = t (int64 i, bool go, float[16] v) => (bool on, float[16] w) {
        on = Identity(go)
        total = ReduceSum<keepdims = 0>(v)
        large = Greater(total, limit)
        w = If(large) <then_branch = shrink () => (float[16] a) { a = Mul(v, half) },
                       else_branch = grow () => (float[16] b) { b = Add(v, one) }>
      }>
    }"""
    return _parse(text, {"limit": 100, "half": 0.5, "one": 1})


def small_network() -> onnx.ModelProto:
    """An image classifier with plain, residual, depthwise and pointwise convolutions."""
    text = """small_network (float[N,3,H,W] image) => (float[N,10] classes) {
      c1 = Conv<pads = [1,1,1,1]>(image, w1)
      n1 = BatchNormalization(c1, scale, shift, mean, variance)
      r1 = Relu(n1)
      p1 = MaxPool<kernel_shape = [2,2], strides = [2,2]>(r1)
      c2 = Conv<pads = [1,1,1,1]>(p1, w2, b2)
      s2 = Add(c2, p1)
      r2 = Relu(s2)
      c3 = Conv<pads = [1,1,1,1], strides = [2,2]>(r2, w3, b3)
      r3 = Relu(c3)
      c4 = Conv<pads = [1,1,1,1], group = 64>(r3, w4, b4)
      r4 = Relu(c4)
      c5 = Conv(r4, w5, b5)
      r5 = Relu(c5)
      pooled = GlobalAveragePool(r5)
      flat = Flatten(pooled)
      scores = Gemm<transB = 1>(flat, w6, b6)
      classes = Softmax(scores)
    }"""
    rng = np.random.default_rng(0)
    shapes = [
        (32, 3, 3, 3),
        (32, 32, 3, 3),
        (64, 32, 3, 3),
        (64, 1, 3, 3),
        (128, 64, 1, 1),
        (10, 128),
    ]
    weights = {name: rng.uniform(0.5, 1.5, 32) for name in ("scale", "shift", "mean", "variance")}
    for layer, shape in enumerate(shapes, 1):
        weights[f"w{layer}"] = rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
        if layer > 1:
            weights[f"b{layer}"] = rng.normal(size=shape[0]) / 10
    return _parse(text, weights)


def silero_feed(batch: int = 1, rate: int = 16_000) -> dict[str, Any]:
    samples = (CHUNK + CONTEXT) * rate // 16_000
    noise = np.random.default_rng(0).normal(0, 0.1, (batch, samples)).astype(np.float32)
    return {"input": noise, "state": np.zeros((2, batch, 128), np.float32), "sr": np.array(rate)}


def minilm_feed(batch: int = 1, tokens: int = 128) -> dict[str, Any]:
    ids = np.random.default_rng(0).integers(1000, 30_000, (batch, tokens))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def magika_feed(batch: int = 1) -> dict[str, Any]:
    return {"bytes": np.random.default_rng(0).integers(0, 257, (batch, 2048), np.int32)}


REAL = {
    "silero": (downloads.silero, silero_feed),
    "minilm": (downloads.minilm, minilm_feed),
    "magika": (downloads.magika, magika_feed),
}


@dataclass
class Comparison:
    ours: Callable[[], Any]
    theirs: Callable[[], Any]
    unit: str = "call"
    units_per_call: int = 1


def _one_call(source: Any, feed: dict[str, Any], *unit: Any) -> Comparison:
    program, session = ab.onnx.load(source), onnxruntime.InferenceSession(source)
    return Comparison(lambda: program.run_sync(**feed), lambda: session.run(None, feed), *unit)


def _silero_clip() -> Comparison:
    """The same loop over a clip: as a jit function for us, and in Python for ONNX Runtime."""
    vad, session = (
        ab.onnx.load(downloads.silero()),
        onnxruntime.InferenceSession(downloads.silero()),
    )
    clip = np.random.default_rng(0).normal(0, 0.1, (1, CONTEXT + CHUNKS * CHUNK)).astype(np.float32)
    rate = np.array(16_000)

    @ab.jit
    def ours(clip):
        state, speech = np.zeros((2, 1, 128), np.float32), np.zeros(CHUNKS, np.float32)
        for at in range(CHUNKS):
            chunk = clip[:, at * CHUNK : (at + 1) * CHUNK + CONTEXT]
            probability, state = vad.run_sync(chunk, state, rate)
            speech[at] = probability[0, 0]
        return speech, state

    def theirs(clip):
        state, speech = np.zeros((2, 1, 128), np.float32), np.zeros(CHUNKS, np.float32)
        for at in range(CHUNKS):
            chunk = clip[:, at * CHUNK : (at + 1) * CHUNK + CONTEXT]
            probability, state = session.run(None, {"input": chunk, "state": state, "sr": rate})
            speech[at] = probability[0, 0]
        return speech, state

    return Comparison(lambda: ours.run_sync(clip), lambda: theirs(clip), "chunk", CHUNKS)


def _loop() -> Comparison:
    feed = {"trips": np.array(TRIPS), "x": np.arange(16, dtype=np.float32)}
    return _one_call(branching_loop().SerializeToString(), feed, "trip", TRIPS)


def _network() -> Comparison:
    image = np.random.default_rng(0).normal(size=(1, 3, 64, 64)).astype(np.float32)
    return _one_call(small_network().SerializeToString(), {"image": image})


COMPARISONS: dict[str, Callable[[], Comparison]] = {
    "loop": _loop,
    "silero_clip": _silero_clip,
    "silero": lambda: _one_call(downloads.silero(), silero_feed()),
    "minilm": lambda: _one_call(downloads.minilm(), minilm_feed()),
    "magika": lambda: _one_call(downloads.magika(), magika_feed()),
    "network": _network,
}


def median_seconds(call: Callable[[], Any], repeats: int) -> float:
    time.sleep(SETTLE_SECONDS)
    call()
    samples = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def first_run_seconds(name: str) -> float:
    """Load a model and run it once."""
    path, feed = (make() for make in REAL[name])
    start = time.perf_counter()
    ab.onnx.load(path).run_sync(**feed)
    return time.perf_counter() - start


def _in_a_new_process(name: str) -> float:
    code = f"from benchmarks.models import first_run_seconds as f; print(f({name!r}))"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(COMPARISONS)}; all by default")
    parser.add_argument("--repeats", type=int, default=31)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(COMPARISONS):
        parser.error(f"there is no benchmark named {min(unknown)!r}")
    table = Table("model", "per", "anabranch µs", "ONNX Runtime µs", "ratio", "load + first run s")
    for name in arguments.names or COMPARISONS:
        both = COMPARISONS[name]()
        for ours, theirs in zip(both.ours(), both.theirs(), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4, err_msg=name)
        ours, theirs = (
            median_seconds(call, arguments.repeats) / both.units_per_call * 1e6
            for call in (both.ours, both.theirs)
        )
        cold = ""
        if name in REAL:
            runs = [_in_a_new_process(name) for _ in range(min(3, arguments.repeats))]
            cold = f"{statistics.median(runs):.2f}"
        table.add_row(
            name, both.unit, f"{ours:,.2f}", f"{theirs:,.2f}", f"{ours / theirs:.3f}", cold
        )
    Console().print(table)


if __name__ == "__main__":
    main()
