"""Layers of vision and speech models against ONNX Runtime, with fixed and symbolic extents."""

import numpy as np
import pytest

from benchmarks.models import small_network
from tests.onnx import networks
from tests.onnx.helpers import assert_matches, kernels, load, model, normal


def assert_layer(node, shape, opset=19, outputs="float[] y", **weights):
    fixed = ",".join(map(str, shape))
    assert_matches(
        model(f"g (float[{fixed}] x) => ({outputs}) {{ {node} }}", opset, **weights),
        {"x": normal(*shape)},
    )
    symbolic = ",".join("?" * len(shape))
    larger = (shape[0] + 1, shape[1], *(n + 3 for n in shape[2:]))
    proto = model(f"g (float[{symbolic}] x) => ({outputs}) {{ {node} }}", opset, **weights)
    assert_matches(proto, {"x": normal(*shape)}, {"x": normal(*larger)})


@pytest.mark.parametrize(
    ("attributes", "shape", "kernel"),
    [
        ("pads = [1,1,1,1]", (2, 3, 7, 6), (4, 3, 3, 3)),
        ("strides = [2,3], pads = [0,1,2,0]", (1, 3, 9, 8), (4, 3, 3, 2)),
        ("strides = [2,2]", (1, 4, 7, 6), (5, 4, 1, 1)),
        ("pads = [1,0,0,1]", (1, 4, 1, 1), (1, 4, 1, 1)),
        ("dilations = [2,3], pads = [2,2,2,2]", (1, 2, 9, 9), (3, 2, 3, 3)),
        ("dilations = [2,1]", (1, 1, 9, 9), (3, 1, 3, 3)),
        ("group = 2, strides = [2,1], dilations = [1,2]", (2, 4, 8, 8), (6, 2, 3, 3)),
        ("group = 4, pads = [1,1,1,1], strides = [2,2]", (2, 4, 7, 8), (4, 1, 3, 3)),
        ("group = 4, dilations = [3], pads = [3,3]", (1, 4, 11), (4, 1, 3)),
        ("group = 3", (1, 3, 6, 6), (6, 1, 3, 3)),
        ("group = 2", (1, 2, 10, 10), (2, 1, 8, 8)),
        ('auto_pad = "SAME_UPPER", strides = [2,2]', (1, 2, 8, 7), (3, 2, 3, 4)),
        ('auto_pad = "SAME_LOWER", strides = [3,1]', (1, 2, 8, 7), (3, 2, 2, 4)),
        ('auto_pad = "VALID", strides = [4]', (2, 1, 32), (5, 1, 8)),
        ("strides = [1,2,1], pads = [1,0,1,1,0,1]", (1, 2, 4, 5, 4), (3, 2, 3, 2, 3)),
    ],
)
def test_conv(attributes, shape, kernel):
    assert_layer(f"y = Conv<{attributes}>(x, w, b)", shape, w=normal(*kernel), b=normal(kernel[0]))


@pytest.mark.parametrize(
    ("attributes", "shape", "kernel"),
    [
        ("strides = [2,2], pads = [1,1,1,1]", (2, 3, 4, 5), (3, 2, 4, 4)),
        ("strides = [2,2], pads = [1,1,1,1], output_padding = [1,1]", (1, 3, 4, 5), (3, 2, 3, 3)),
        ("strides = [8], pads = [4,4]", (1, 4, 6), (4, 2, 16)),
        ("strides = [3,4], output_padding = [2,0]", (1, 2, 3, 3), (2, 3, 2, 1)),
        ("group = 2, strides = [2,1], dilations = [2,3]", (1, 4, 3, 4), (4, 3, 3, 2)),
        ("group = 3, strides = [2,2]", (1, 3, 3, 4), (3, 1, 2, 2)),
        ("group = 3", (1, 3, 3, 4), (3, 1, 2, 3)),
        ('auto_pad = "SAME_UPPER", strides = [2,2]', (1, 2, 3, 4), (2, 2, 3, 5)),
        ('auto_pad = "SAME_LOWER", strides = [2,2]', (1, 2, 3, 4), (2, 2, 3, 5)),
        ("strides = [2,2], output_shape = [6,8]", (1, 2, 3, 4), (2, 2, 3, 4)),
        ("strides = [2,1,2]", (1, 2, 2, 3, 2), (2, 2, 2, 2, 3)),
    ],
)
def test_conv_transpose(attributes, shape, kernel):
    assert_layer(f"y = ConvTranspose<{attributes}>(x, w)", shape, w=normal(*kernel))


@pytest.mark.parametrize(
    "op", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad = 1, ", "LpPool<"]
)
@pytest.mark.parametrize(
    "attributes",
    [
        "kernel_shape = [2,2], strides = [2,2]",
        "kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1], ceil_mode = 1",
        "kernel_shape = [2,3], strides = [3,2], ceil_mode = 1",
        "kernel_shape = [2,2], dilations = [2,3]",
        'kernel_shape = [3,2], strides = [2,1], auto_pad = "SAME_LOWER"',
        "kernel_shape = [9,9], pads = [4,4,4,4]",
    ],
)
def test_pooling(op, attributes):
    assert_layer(f"y = {op}{attributes}>(x)", (2, 3, 9, 10))


def test_max_pool_indices_count_through_batch_and_channels():
    node = "y, at = MaxPool<kernel_shape = [2,3], pads = [1,1,0,1]>(x)"
    assert_layer(node, (2, 3, 4, 5), outputs="float[] y, int64[] at")


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "places", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
@pytest.mark.parametrize("scales", [(2, 2), (0.5, 1.75)])
def test_resize(mode, places, scales):
    node = f'y = Resize<mode = "{mode}", coordinate_transformation_mode = "{places}">(x, "", s)'
    assert_layer(node, (1, 2, 6, 8), s=np.float32([1, 1, *scales]))


def test_resize_to_a_size_worked_out_from_the_shape():
    node = """s = Shape(x)  t = Mul(s, by)  y = Resize<mode = "linear">(x, "", "", t)"""
    assert_layer(node, (1, 2, 3, 4), by=[1, 1, 2, 3])


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("op", "opset"), [("Upsample", 9), ("Resize", 10)])
def test_old_resizes_keep_their_meaning(op, opset, mode):
    assert_layer(
        f'y = {op}<mode = "{mode}">(x, s)', (1, 2, 3, 4), opset, s=np.float32([1, 1, 2, 1.5])
    )


@pytest.mark.parametrize(
    ("node", "opset"),
    [
        ("BatchNormalization(x, w, b, b, v)", 9),
        ("InstanceNormalization(x, w, b)", 11),
        ("GroupNormalization<num_groups = 2>(x, w, b)", 21),
        ("LRN<size = 3>(x)", 13),
        ("Softmax(x)", 11),
        ("LogSoftmax<axis = 2>(x)", 11),
        ("Hardmax<axis = 1>(x)", 11),
        ("Clip<min = -0.5>(x)", 7),
        ("Pad<pads = [0,0,1,-1,0,0,2,1], value = 3.0>(x)", 7),
        ('Pad<pads = [0,0,1,2,0,0,2,0], mode = "reflect">(x)', 7),
        ("Slice<starts = [1,-3], ends = [100,-1], axes = [1,3]>(x)", 9),
        ("ReduceL2<axes = [0,2], keepdims = 0>(x)", 11),
        ("Selu(x)", 7),
        ("HardSwish(x)", 14),
        ("DepthToSpace<blocksize = 2>(x)", 11),
        ("GlobalAveragePool(x)", 7),
    ],
)
def test_layers_at_older_opsets(node, opset):
    weights = {"w": normal(4), "b": normal(4, seed=1), "v": abs(normal(4))}
    assert_layer(f"y = {node}", (2, 4, 5, 6), opset, **weights)


def test_opset_11_softmax_spans_the_trailing_axes(processors):
    proto = model("g (float[1,2,2] x) => (float[1,2,2] y) { y = Softmax<axis = 1>(x) }", 11)
    assert (load(proto, processors).run_sync(np.ones((1, 2, 2), np.float32))[0] == 0.25).all()


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "gates", "attributes"),
    [
        ("LSTM", 4, ""),
        ("LSTM", 4, ", input_forget = 1, clip = 0.7"),
        ("GRU", 3, ""),
        ("GRU", 3, ", linear_before_reset = 1"),
        ("RNN", 1, ""),
    ],
)
def test_recurrent_layers_with_ragged_lengths(op, gates, attributes, direction):
    senses = 2 if direction == "bidirectional" else 1
    proto = model(
        f"""g (float[T,N,3] x, int32[N] n, float[{senses},N,5] h) => (float[] y, float[] z) {{
          y, z = {op}<hidden_size = 5, direction = "{direction}"{attributes}>(x, w, r, b, n, h)
        }}""",
        w=normal(senses, gates * 5, 3),
        r=normal(senses, gates * 5, 5),
        b=normal(senses, gates * 10),
    )
    feed = {"x": normal(4, 3, 3), "n": np.int32([4, 2, 0]), "h": normal(senses, 3, 5)}
    assert_matches(proto, feed)


def test_a_dynamically_quantised_product():
    proto = model(
        """g (float[N,4] x) => (float[] y) {
          q, scale, zero = DynamicQuantizeLinear(x)  p = MatMulInteger(q, w, zero, w_zero)
          y = DequantizeLinear(p, scale)
        }""",
        13,
        w=np.int8(normal(4, 3) * 20),
        w_zero=np.int8(3),
    )
    assert_matches(proto, {"x": normal(5, 4)})


def test_a_network_matches_and_stays_channels_last(processors):
    feeds = ({"image": normal(*shape)} for shape in [(1, 3, 32, 32), (2, 3, 21, 18)])
    program = assert_matches(small_network(), *feeds, processors=processors)
    # Once for the image, and once to gather the patches of each of three full convolutions.
    assert kernels(program).count(".transpose") == 1 + 3


@pytest.mark.parametrize(
    "build",
    [
        lambda: networks.mobilenet(networks.STAGES[:2]),
        lambda: networks.mobilenet(networks.STAGES[:3], efficient=True),
        lambda: networks.unet((4, 8, 16)),
        lambda: networks.yolo((8, 16, 32)),
    ],
    ids=["mobilenet", "efficientnet", "unet", "yolo"],
)
def test_a_family_of_vision_networks_needs_only_table_ops(build):
    feeds = ({"image": normal(*shape)} for shape in [(1, 3, 32, 32), (2, 3, 16, 48)])
    assert not assert_matches(build(), *feeds).code.kernels


def test_a_channel_shuffle_is_one_copy():
    proto = model(
        """g (float[1,5,6,8] x) => (float[] y) {
          a = Transpose<perm = [0,3,1,2]>(x)  b = Reshape(a, split)
          c = Transpose<perm = [0,2,1,3,4]>(b)  d = Reshape(c, joined)
          y = Transpose<perm = [0,2,3,1]>(d)
        }""",
        split=[1, 2, 4, 5, 6],
        joined=[1, 8, 5, 6],
    )
    assert kernels(assert_matches(proto, {"x": normal(1, 5, 6, 8)})).count(".copy") == 1


def test_interleaved_branches_run_one_at_a_time_with_their_arithmetic_together():
    proto = model(
        """g (float[3,3] x) => (float[] y) {
          side = MatMul(x, x)  a = MatMul(x, w)  b = Tanh(a)  c = MatMul(b, w)  d = Exp(c)
          y = Add(d, side)
        }""",
        w=normal(3, 3),
    )
    order = kernels(assert_matches(proto, {"x": normal(3, 3)}).options(streams=1))[1:7]
    assert order == ["matmul", "np.tanh", "matmul", "matmul", "np.exp", "add"]


@pytest.mark.parametrize("rows", [1, 3])
def test_a_very_large_transposed_weight_is_used_as_it_lies(rows, processors):
    proto = model(
        "g (float[N,2100] x) => (float[] y) { y = Gemm<transB = 1>(x, w) }", w=normal(2000, 2100)
    )
    program = assert_matches(proto, {"x": normal(rows, 2100) / 50}, processors=processors)
    assert "[2000, 2100]" in str(program)


@pytest.mark.parametrize("declared", ["N,T", "N,T,1"])
@pytest.mark.parametrize("onesided", [0, 1])
def test_stft(declared, onesided, processors):
    text = f"g (float[{declared}] x) => (float[] y) {{ y = STFT<onesided = {onesided}>(x, s, w) }}"
    x = normal(2, 50, 1) if "1" in declared else normal(2, 50)
    assert_matches(model(text, s=5, w=normal(20)), {"x": x}, processors=processors)


def test_the_phase_of_a_constant_signal_is_not_zero_over_zero():
    taper = np.float32(np.hanning(21)[:20])
    proto = model("g (float[1,40] x) => (float[] y) { y = STFT(x, s, w) }", s=5, w=taper)
    (spectra,) = load(proto).run_sync(np.full((1, 40), -0.03, np.float32))
    assert spectra.any(axis=-1).all()


def random_step(rng, shape):
    """A node that reads `$x` of this shape, and the constant `$c` that goes with it."""
    rank = len(shape)
    axis = int(rng.integers(rank))
    order = rng.permutation(rank).tolist()
    steps = [
        (f"Transpose<perm = {order}>($x)", 0),
        (f"Transpose<perm = {order}>($x)", 0),
        ("Add($x, $c)", normal(*shape[axis:])),
        ("Mul($x, $peer)", 0),
        (f"Concat<axis = {axis - rank}>($x, $peer)", 0),
        (f"Softmax<axis = {axis}>($x)", 0),
        (f"Gather<axis = {axis}>($x, $c)", [0, -1]),
        ("Unsqueeze($x, $c)", [int(rng.integers(rank + 1))]),
        ("ReduceMax($x, $c)", order[:2]),
        ("Pad($x, $c)", rng.integers(0, 2, 2 * rank)),
        ("Slice($x, $back, $far, $c, $back)", [axis]),
        ("Reshape($x, $c)", [0, -1]),
        ("Reshape($x, $c)", [*shape[:axis], -1, *shape[axis + 2 :]]),
        ("Reshape($x, $c)", [*shape[:axis], 1, *shape[axis:]]),
        ("Expand($x, $c)", [2 if n == 1 else 1 for n in shape]),
        ("MatMul($x, $c)", normal(shape[-1], 3)),
        ("CumSum($x, $c)", axis),
    ]
    if rank > 1:
        steps += [
            (f"Gather<axis = {axis}>($x, $c)", -1),
            ("ReduceSum<keepdims = 0>($x, $c)", [axis]),
        ]
    return steps[rng.integers(len(steps))]


@pytest.mark.parametrize("seed", range(150))
def test_random_chains_of_views_and_arithmetic(seed):
    rng = np.random.default_rng(seed)
    x = normal(*rng.choice([1, 2, 3], rng.integers(2, 5)))
    declared = ",".join(str(n) if rng.random() < 0.6 else "?" for n in x.shape)
    shapes, text, constants = [x.shape], "", {"back": [-1], "far": [-(2**63)]}
    for at in range(8):
        node, constants[f"c{at}"] = random_step(rng, shapes[-1])
        peer = rng.choice([n for n, shape in enumerate(shapes) if shape == shapes[-1]])
        for key, name in {"$x": f"v{at}", "$c": f"c{at}", "$peer": f"v{peer}", "$": ""}.items():
            node = node.replace(key, name)
        text += f"v{at + 1} = {node}\n"
        proto = model(f"g (float[{declared}] v0) => (float[] v{at + 1}) {{ {text} }}", **constants)
        shapes.append(load(proto).run_sync(x)[0].shape)
    assert_matches(proto, {"v0": x}, processors=["numpy"] if seed % 15 else ["native", "numpy"])
