import numpy as np
import onnx
import pytest

import anabranch as ab
from tests.onnx.helpers import assert_matches, kernels, load, model, normal


def affine():
    text = """g (float[batch,3] x, float gain) => (float[batch,2] y) {
      p = MatMul(x, w)  y = Mul(p, gain)
    }"""
    return model(text, w=normal(3, 2))


def assert_affine(program):
    (y,) = program.run_sync(normal(4, 3), 2.0)
    np.testing.assert_allclose(y, normal(4, 3) @ normal(3, 2) * 2, rtol=1e-5)


def test_a_model_comes_as_a_path_bytes_or_a_proto(tmp_path):
    proto = affine()
    onnx.save(proto, tmp_path / "m.onnx")
    for source in (tmp_path / "m.onnx", str(tmp_path / "m.onnx"), proto.SerializeToString(), proto):
        assert_affine(load(source))
    assert proto == affine()
    with pytest.raises(TypeError, match="a path, bytes or a ModelProto"):
        ab.onnx.load(3)


def test_ports_give_names_dtypes_and_shapes():
    program = ab.onnx.load(affine())
    ports = [(port.name, port.dtype, port.shape) for port in (*program.inputs, *program.outputs)]
    assert ports == [
        ("x", "float32", ("batch", 3)),
        ("gain", "float32", ()),
        ("y", "float32", ("batch", 2)),
    ]


def test_inputs_go_by_any_name():
    proto = model("g (float a, float b) => (float y) { y = Sub(a, b) }")
    proto.graph.input[0].name = proto.graph.node[0].input[0] = "in:0/[b]'\n"
    assert load(proto).run_sync(**{"b": 1, "in:0/[b]'\n": 3}) == (2,)


def test_a_wrong_input_says_what_the_model_expects(processors):
    program = load(affine(), processors)
    with pytest.raises(TypeError, match="gain"):
        program.run_sync(x=normal(4, 3), gian=1.0)
    with pytest.raises(TypeError, match="'x' must have dtype float32, not float64"):
        program.run_sync(np.ones((4, 3)), 1.0)
    with pytest.raises(ValueError, match=r"'x' must have rank 2 and shape \(batch, 3\)"):
        program.run_sync(normal(3), 1.0)


def test_results_share_no_memory_with_weights_arguments_or_each_other(processors):
    proto = model(
        """g (float[2,2] x) => (float[] a, float[] b, float[] c, float[] d, float[] e, float[] f) {
          a = Identity(w)  b = Reshape(x, flat)  c = Neg(x)  d = Reshape(c, flat)  e = Transpose(c)
          f = Neg(x)
        }""",
        w=normal(2),
        flat=[-1],
    )
    program, x = load(proto, processors), normal(2, 2)
    first = program.run_sync(x)
    kept = [result.copy() for result in first]
    for at, result in enumerate(first):
        np.testing.assert_array_equal(result, kept[at])
        result[...] = 0
    np.testing.assert_equal(program.run_sync(x), tuple(kept))


def test_shape_arithmetic_leaves_no_array_ops():
    text = """g (float[%s,6] x) => (float[] y) {
      shape = Shape(x)  n = Gather(shape, zero)  rows = Unsqueeze(n, first)
      target = Concat<axis = 0>(rows, tail)  y = Reshape(x, target)
    }"""
    for batch in ("N", "4"):
        proto = model(text % batch, zero=0, first=[0], tail=[2, -1])
        ops = set(kernels(assert_matches(proto, {"x": normal(4, 6)})))
        assert ops <= {"expect", "@shape", "getitem", "make_tuple", ".reshape", "np.array"}
    assert "@shape" not in ops


def test_integer_arithmetic_on_extents_rounds_as_onnx_does():
    proto = model(
        """g (float[N] x) => (int64[1] q, int64[1] r, float[] y) {
          n = Shape(x)  m = Sub(one, n)  q = Div(m, two)  r = Mod(m, two)  y = Slice(x, q, n)
        }""",
        one=[1],
        two=[2],
    )
    assert_matches(proto, *({"x": normal(n)} for n in (0, 1, 4, 5)))


def test_local_functions_take_attributes_with_defaults():
    proto = model(
        """g (float[3] x) => (float[3] y) { t = local.Twice<slope = 0.5>(x)  y = local.Twice(t) }
        <domain: "local", opset_import: ["" : 18, "local" : 1]>
        Twice <slope: float = 0.25> (a) => (b) {
          t = local.Leak<k: float = @slope>(a)  b = Add(t, t)
        }
        <domain: "local", opset_import: ["" : 18]>
        Leak <k> (a) => (b) { b = LeakyRelu<alpha: float = @k>(a) }"""
    )
    assert load(proto).run_sync([-8.0, 0.0, 1.0])[0].tolist() == [-4, 0, 4]


def test_a_saved_model_runs_again(tmp_path):
    ab.onnx.load(affine()).save(tmp_path / "m.abp")
    again = ab.load(tmp_path / "m.abp")
    assert_affine(again)
    assert [port.name for port in again.inputs] == ["x", "gain"]


def test_a_reference_kernel_is_marked_and_saving_names_it(tmp_path):
    proto = model("g (float[2,2] x) => (float y) { y = Det(x) }", 22)
    program = assert_matches(proto, {"x": normal(2, 2)})
    assert "onnx.reference.Det" in str(program)
    with pytest.warns(UserWarning, match=r"onnx\.reference\.Det"):
        program.save(tmp_path / "m.abp")


def test_axes_known_only_in_a_run_defer_the_op():
    proto = model("g (float[2,3] x, int64[1] axes) => (float[] y) { y = ReduceSum(x, axes) }")
    program = assert_matches(
        proto, *({"x": normal(2, 3), "axes": [a] * np.ones(1, int)} for a in (0, 1))
    )
    assert "onnx.deferred.ReduceSum" in str(program)


def test_random_ops_draw_afresh():
    proto = model(
        """g (float[N] x) => (float[N] a, float[N] b) {
          a = RandomNormalLike<mean = 5.0, scale = 2.0>(x)
          b = RandomNormalLike<mean = 5.0, scale = 2.0>(x)
        }"""
    )
    a, b = load(proto).run_sync(normal(10_000))
    assert (a != b).any()
    np.testing.assert_allclose([a.mean(), a.std()], [5, 2], atol=0.2)


def test_all_unsupported_ops_are_listed_at_once():
    proto = model(
        """g (bool c, float[1,1,2,2] x) => (float[] y) {
          a = local.Mystery(x)  r = RoiAlign(x, x, x)
          y = If(c) <then_branch = t () => (float[] z) { z = Enigma(a) },
                     else_branch = e () => (float[] z) { z = Identity(a) }>
        }""",
        10,
    )
    with pytest.raises(ab.CompileError) as caught:
        ab.onnx.load(proto)
    # onnx.reference would run this RoiAlign with the half-pixel shift that opset 16 brought in.
    for op in ("local.Mystery", "Enigma", "RoiAlign (opset 10)"):
        assert op in str(caught.value)


@pytest.mark.parametrize(("opset", "message"), [(6, "before 7"), (999, "Upgrade onnx")])
def test_opsets_out_of_range_are_refused(opset, message):
    with pytest.raises(ab.CompileError, match=message):
        ab.onnx.load(model("g (float x) => (float y) { y = Add(x, x) }", opset))


def test_damaged_models_are_refused():
    data = affine().SerializeToString()
    short, dangling = affine(), affine()
    short.graph.initializer[0].raw_data = b"1234"
    dangling.graph.node[0].input[1] = "nowhere"
    for source in (b"", b"not a model", data[: len(data) // 2], short, dangling):
        with pytest.raises(ab.CompileError, match="not a valid ONNX model"):
            ab.onnx.load(source)


def test_no_change_of_one_byte_escapes_as_another_error():
    data, refused = affine().SerializeToString(), 0
    for at in range(len(data)):
        for byte in (0, 1, 0x7F, 0xFF):
            try:
                ab.onnx.load(data[:at] + bytes([byte]) + data[at + 1 :])
            except ab.CompileError:
                refused += 1
    assert refused > len(data)


def test_a_node_that_makes_no_sense_is_named():
    with pytest.raises(ab.CompileError, match=r"node 0 \(Add.*do not broadcast"):
        ab.onnx.load(model("g (float[2] a, float[3] b) => (float[] y) { y = Add(a, b) }"))


@pytest.mark.parametrize(
    ("callee", "message"), [(lambda n: n, "calls itself"), (lambda n: n + 1, "limit")]
)
def test_functions_that_unfold_without_end_are_refused(callee, message):
    header = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    functions = "".join(
        f"{header} F{n} (a) => (b) {{ t = local.F{callee(n)}(a) b = local.F{callee(n)}(t) }}"
        for n in range(30)
    )
    last = header + "F30 (a) => (b) { b = Neg(a) }"
    with pytest.raises(ab.CompileError, match=message):
        ab.onnx.load(model("g (float x) => (float y) { y = local.F0(x) }" + functions + last))


@pytest.fixture
def external(tmp_path):
    """A model whose weight lies in `weights.bin` beside it."""
    path = tmp_path / "model" / "m.onnx"
    path.parent.mkdir()
    onnx.save(affine(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def test_external_data_is_read_from_beside_the_model(external):
    assert_affine(load(external))
    with pytest.raises(ab.CompileError, match="Pass the model's path"):
        ab.onnx.load(external.read_bytes())


def test_external_data_may_be_linked_as_in_a_download_cache(external, tmp_path):
    for name in ("m.onnx", "weights.bin"):
        (tmp_path / "snapshot").mkdir(exist_ok=True)
        (tmp_path / "snapshot" / name).symlink_to(external.parent / name)
    assert_affine(load(tmp_path / "snapshot" / "m.onnx"))


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(external, tmp_path, way):
    outside = (external.parent / "weights.bin").rename(tmp_path / "outside.bin")
    (external.parent / "link").symlink_to(outside)
    proto = onnx.load(external, load_external_data=False)
    location = {"relative": "../outside.bin", "absolute": str(outside), "link": "link"}[way]
    proto.graph.initializer[0].external_data[0].value = location
    external.write_bytes(proto.SerializeToString())
    with pytest.raises(ab.CompileError, match="outside the model's folder"):
        ab.onnx.load(external)


def test_short_or_missing_external_data_is_refused(external):
    (external.parent / "weights.bin").write_bytes(b"1234")
    with pytest.raises(ab.CompileError, match="it has 4 bytes"):
        ab.onnx.load(external)
    (external.parent / "weights.bin").unlink()
    with pytest.raises(ab.CompileError, match="no such file"):
        ab.onnx.load(external)


def test_a_setting_that_nothing_covers_at_this_opset_is_refused_with_the_reason():
    text = """g (float[1,1,4,4] x) => (float[] y) {
      y = Resize<mode = "linear", antialias = 1>(x, "", scales)
    }"""
    scales = np.float32([1, 1, 0.5, 0.5])
    assert_matches(model(text, 19, scales=scales), {"x": normal(1, 1, 4, 4)})
    with pytest.raises(ab.CompileError, match=r"Resize \(opset 18\): antialiasing"):
        ab.onnx.load(model(text, 18, scales=scales))
