"""Model files as people have them: external data, other formats in disguise, and odd exports."""

import os

import numpy as np
import onnx
import onnx.version_converter
import onnxruntime
import pytest
from onnx_cases import assert_close, assert_matches_oracle, build, integers, noise, oracle, parse

import snugrt

A, B, X = noise(32, 32), noise(32, 32), noise(2, 32)


def save_with_external_data(folder, **options):
    folder.mkdir(exist_ok=True)
    model = parse("g (float[2, 32] x) => (y) { h = MatMul(x, a)  y = MatMul(h, b) }", a=A, b=B)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, **options)
    return folder / "model.onnx"


def set_external(path, **entries):
    """Changes where weight `a` is said to lie."""
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    path.write_bytes(model.SerializeToString())


def assert_runs(path):
    assert_close(build(path, "cpu").run({"x": X}).values(), [X @ A @ B])


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_loads_from_any_working_directory(one_file, tmp_path, monkeypatch):
    assert_runs(save_with_external_data(tmp_path / "folder", all_tensors_to_one_file=one_file))
    for directory, path in ((tmp_path, "folder/model.onnx"), (tmp_path / "folder", "model.onnx")):
        monkeypatch.chdir(directory)
        assert_runs(path)


def test_a_file_for_each_tensor_does_not_use_up_descriptors(tmp_path):
    weights = {f"w{i}": np.full(512, i, np.float32) for i in range(300)}
    model = parse(f"g (float[512] x) => (y) {{ y = Sum(x, {', '.join(weights)}) }}", **weights)
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, all_tensors_to_one_file=False)
    before = len(os.listdir("/proc/self/fd"))
    engine = build(path, "cpu")
    assert len(os.listdir("/proc/self/fd")) - before < 150
    assert_close(engine.run({"x": weights["w0"]})["y"], sum(weights.values()))
    for name in list(weights)[200:]:
        os.utime(tmp_path / name, (0, 0))
    with pytest.raises(snugrt.Error, match="has changed"):
        engine.save(tmp_path / "model.snug")


def test_external_data_loads_from_beyond_four_gibibytes(tmp_path):
    path = save_with_external_data(tmp_path, location="data")
    with (tmp_path / "data").open("r+b") as data:  # Sparse, and at an odd address.
        data.write(bytes(A.nbytes))
        data.seek(2**32 + 3)
        data.write(A.tobytes())
    set_external(path, offset=2**32 + 3)
    assert_runs(path)


def test_external_data_loads_through_the_links_of_a_hugging_face_cache(tmp_path):
    save_with_external_data(tmp_path / "blobs", location="data")
    (tmp_path / "snapshot").mkdir()
    for name, digest in (("model.onnx", "1a2b"), ("data", "3c4d")):
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / digest)
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{digest}")
    assert_runs(tmp_path / "snapshot/model.onnx")


def test_a_short_or_missing_file_of_external_data_is_named(tmp_path):
    path = save_with_external_data(tmp_path, location="weights.bin")
    with pytest.raises(snugrt.Error, match=r"weights\.bin.*by its path"):
        build(path.read_bytes(), "cpu")
    (tmp_path / "weights.bin").write_bytes(bytes(100))
    with pytest.raises(snugrt.Error, match=r"weights\.bin' is too short"):
        build(path, "cpu")
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(snugrt.Error, match=r"weights\.bin"):
        build(path, "cpu")


@pytest.mark.parametrize("location", ["{}/other", "../other", "inner/../../other"])
def test_a_location_outside_the_models_folder_is_refused(location, tmp_path):
    path = save_with_external_data(tmp_path / "folder", location="data")
    (tmp_path / "other").write_bytes(A.tobytes())
    set_external(path, location=location.format(tmp_path))
    with pytest.raises(snugrt.Error, match="outside the model's folder"):
        build(path, "cpu")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html><body>Not found</body></html>", "HTML"),
        (b"PK\x03\x04\x00\x00\x08\x08archive/data.pkl", "PyTorch checkpoint"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "PyTorch checkpoint"),
        (b"", "empty"),
    ],
)
def test_a_file_of_another_kind_is_told_apart(content, message, tmp_path):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(snugrt.Error, match=f"not an ONNX model.*{message}"):
        build(tmp_path / "model.onnx", "cpu")


def test_uint8_inputs_odd_names_listed_initializers_and_opset_7(device):
    model = parse("g (uint8[n, 4] x, float[4] w) => (y) { f = Cast<to=1>(x)  y = Mul(f, w) }", 7)
    model.graph.initializer.append(
        onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT, [4], [1, 2, 3, 4])
    )
    model.graph.input[0].name = model.graph.node[0].input[0] = "serving/input:0"
    model.graph.output[0].name = model.graph.node[1].output[0] = model.graph.node[1].name = (
        '/a\n"*/:0'
    )
    assert_matches_oracle(
        model, device, {"serving/input:0": integers(0, 256, 3, 4, dtype=np.uint8)}
    )


@pytest.mark.parametrize("opset", range(7, onnx.defs.onnx_opset_version() + 1))
def test_one_network_gives_one_answer_in_every_opset(opset):
    """Each of these operators has since turned an attribute into an input, or changed a default."""
    model = parse(
        """g (float[2, 3, 6, 6] x) => (float[2, 3] y) {
            p = Pad<pads=[0, 0, 1, 0, 0, 0, 0, 1]>(x)  c = Conv(p, w)  k = Clip<min=-1.0, max=2.0>(c)
            s = Slice<starts=[1], ends=[4], axes=[2]>(k)  m = Softmax(s)  t = ReduceSum<axes=[3]>(m)
            q = Squeeze<axes=[3]>(t)  y = ReduceMax<axes=[2], keepdims=0>(q)
        }""",
        7,
        w=noise(3, 3, 3, 3),
    )
    inputs = {"x": noise(2, 3, 6, 6)}
    converted = onnx.version_converter.convert_version(model, opset)
    assert converted.opset_import[0].version == opset
    assert_close(build(converted, "cpu").run(inputs).values(), oracle(model).run(None, inputs))


@pytest.mark.parametrize("format_name", ["QDQ", "QOperator"])
def test_a_network_quantised_by_onnx_runtime(format_name, device, tmp_path):
    from onnxruntime import quantization

    model = parse(
        """g (float[n, 3, 8, 8] x) => (float[n, 5] y) {
            c = Conv<pads=[1, 1, 1, 1]>(x, w, b)  s = Sigmoid(c)  r = Add(c, s)
            p = GlobalAveragePool(r)  f = Flatten(p)  y = Gemm(f, head)
        }""",
        w=noise(8, 3, 3, 3),
        b=noise(8),
        head=noise(8, 5),
    )
    samples = iter([{"x": noise(4, 3, 8, 8)}, None])
    reader = type("Reader", (), {"get_next": lambda _: next(samples)})()
    onnx.save(model, tmp_path / "float.onnx")
    quantization.quantize_static(
        tmp_path / "float.onnx",
        tmp_path / "quantised.onnx",
        reader,
        quantization.QuantFormat[format_name],
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
        reduce_range=True,  # Without it ONNX Runtime's sums saturate on processors that lack VNNI.
    )
    assert_matches_oracle(onnx.load(tmp_path / "quantised.onnx"), device, {"x": noise(2, 3, 8, 8)})


def test_a_network_rewritten_by_onnx_runtimes_optimiser(device, tmp_path):
    model = parse(
        """g (float[n, 3, 8, 8] x) => (y) {
            c = Conv(x, w, b)  r = Relu(c)  f = Flatten(r)  h = Gemm(f, head, b)  t = Tanh(h)
            flipped = Transpose(t)  m = MatMul(flipped, t)  s = Sigmoid(m)  y = Mul(m, s)
        }""",
        w=noise(8, 3, 3, 3) / 9,
        b=noise(8),
        head=noise(288, 8) / 17,
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    optimised = onnx.load(options.optimized_model_filepath)
    assert sum(node.domain == "com.microsoft" for node in optimised.graph.node) >= 3
    assert_matches_oracle(optimised, device, {"x": noise(2, 3, 8, 8)})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("g (float[1] x) => (y) { y = Add(x, a)  a = Neg(y) }", "cycle"),
        ("g (float[1] x) => (y) { y = Neg(lost) }", "nothing produces 'lost'"),
        ("g (string[1] x) => (y) { y = Identity(x) }", "input 'x'.*STRING"),
        ("g (float[] x) => (y) { y = Identity(x) }", "input 'x'.*rank"),
    ],
    ids=lambda text: text[:24],
)
def test_a_graph_that_is_malformed_is_refused(text, message):
    with pytest.raises(snugrt.Error, match=message):
        build(parse(text), "cpu")


@pytest.mark.parametrize(("opset", "message"), [(6, "before opset 7"), (99, "opset 99")])
def test_an_opset_out_of_range_is_refused(opset, message):
    with pytest.raises(snugrt.Error, match=message):
        build(parse("g (float[1] x) => (y) { y = PRelu(x, x) }", opset), "cpu")


def test_a_score_modifier_without_an_output_is_refused():
    model = parse("""g (float[1, 1, 2, 2] x) => (y) {
        y = ai.onnx.preview.FlexAttention<score_mod = nothing (s) => () {}>(x, x, x)
    }""")
    model.opset_import.add(domain="ai.onnx.preview", version=1)
    with pytest.raises(snugrt.Error, match="'score_mod' must have one output"):
        build(model, "cpu")
