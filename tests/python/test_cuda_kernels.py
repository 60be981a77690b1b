"""The CUDA backend's kernels: they compile for every GPU, and agree with ONNX Runtime on one."""

import ctypes

import numpy as np
import onnx
import onnxruntime
import pytest
from kernel_cases import CASES, Case, attention, padding, random_case, widen
from onnx_cases import assert_matches_oracle

import snugrt

on_gpu = pytest.mark.parametrize("device", ["cuda"], indirect=True)

TOLERANCE = {"float16": 2e-3, "float32": 2e-5}
ONE_OF_EACH_KIND = [
    *("linear", "convolution", "depthwise", "attention-large-padding", "elementwise"),
    *("layer-norm", "mean-columns-cluster", "scan", "sort", "scatter-max"),
]


def compile_case(case, dtype, **options):
    shapes = {name: array.shape for name, array in case.feed(dtype).items()}
    precision = "fp32" if dtype == "float32" else None
    return snugrt.compile(case.model(dtype), shapes=shapes, precision=precision, **options)


def check(case, dtype, feed, y):
    session = onnxruntime.InferenceSession(case.model(dtype, "float32"))
    (expected,) = session.run(None, widen(feed, "float32"))
    assert y.shape == expected.shape
    if expected.dtype == np.int64:
        np.testing.assert_array_equal(y, expected)
    else:
        assert np.linalg.norm(y - expected) <= TOLERANCE[dtype] * np.linalg.norm(expected)


@pytest.mark.parametrize("target", ["sm_80", "sm_86", "sm_89", "sm_90a", "sm_120"])
@pytest.mark.parametrize("name", ONE_OF_EACH_KIND)
def test_kernels_compile_without_a_gpu(name, target, tmp_path):
    compile_case(CASES[name], "float16", target=target).save(tmp_path / "engine.snug")
    assert b"\x7fELF" in (tmp_path / "engine.snug").read_bytes()


@on_gpu
@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("name", CASES)
def test_kernel_matches_onnxruntime(name, dtype, device):
    case = CASES[name]
    engine = compile_case(case, dtype, device=device)
    feed = case.feed(dtype)
    # The first run launches each kernel, and later ones replay a graph.
    first, _, replayed = (engine.run(feed)["y"] for _ in range(3))
    check(case, dtype, feed, first)
    if name != "scatter-add":  # Atomic sums come in any order.
        np.testing.assert_array_equal(first, replayed)


@on_gpu
@pytest.mark.parametrize("seed", range(48))
def test_kernel_is_right_at_random_sizes(seed, device):
    case = random_case(seed)
    feed = case.feed("float16")
    check(case, "float16", feed, compile_case(case, "float16", device=device).run(feed)["y"])


@on_gpu
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.dynamic])
def test_kernel_is_right_away_from_its_hint(name, device):
    case = CASES[name]
    engine = compile_case(case, "float16", device=device)
    for keep in (0.3, 0.77):
        feed = {}
        for port, array in case.feed("float16").items():
            ends = [
                int(np.ceil(extent * keep)) if axis in case.dynamic else extent
                for axis, extent in enumerate(array.shape)
            ]
            feed[port] = np.ascontiguousarray(array[tuple(map(slice, ends))])
        check(case, "float16", feed, engine.run(feed)["y"])


@on_gpu
@pytest.mark.parametrize("batch", [3, 48])
def test_a_row_of_nothing_but_padding_weighs_its_keys_alike(batch, device):
    kept = padding(batch, 200)
    kept[1] = False
    heads = (batch, 4, 200, 64)
    mask = np.where(kept, 0, np.finfo(np.float32).min).astype(np.float32)
    nodes = """t = Transpose<perm=[0, 1, 3, 2]>(k) p = MatMul(q, t) s = Mul(p, scale)
               m = Add(s, mask) w = Softmax(m) y = MatMul(w, v)"""
    inputs = {"q": heads, "k": heads, "v": heads, "mask": mask}
    case = Case(nodes, inputs, {"scale": np.array(0.125, np.float32)})
    feed = case.feed("float32")
    y = snugrt.compile(case.model("float32"), device=device, precision="fp16").run(feed)["y"]
    (expected,) = onnxruntime.InferenceSession(case.model("float32")).run(None, feed)
    np.testing.assert_allclose(y, expected, atol=5e-3)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_a_softmax_scales_a_row_of_huge_scores(op, device):
    nodes = f"s = Mul(x, scale) y = {op}(s)"
    case = Case(nodes, {"x": (3, 1000)}, {"scale": np.float32([0.3])}, dynamic=(1,))
    feed = case.feed("float32")
    feed["x"][1], feed["x"][2] = np.finfo(np.float32).min, feed["x"][2] * 1e12
    y = compile_case(case, "float32", device=device).run(feed)["y"]
    (expected,) = onnxruntime.InferenceSession(case.model("float32")).run(None, feed)
    np.testing.assert_allclose(y, expected, rtol=1e-4)


SPELLED_ATTENTION = """t = Transpose<perm=[0, 1, 3, 2]>(k) p = MatMul(q, t) m = Add(p, mask)
    s = Mul(m, scale) w = Softmax(s) y = MatMul(w, v)"""


@pytest.mark.parametrize("keys", [0, 64])
def test_attention_over_no_keys_or_over_masked_ones(keys, device):
    def case(keys):
        rows = (2, 4, keys, 32)
        inputs = {"q": (2, 4, 9, 32), "k": rows, "v": rows, "mask": (2, 1, 9, keys)}
        return Case(SPELLED_ATTENTION, inputs, {"scale": np.float32(0.3)})

    model = onnx.load_from_string(case(64).model("float32"))
    for port, axis in zip(model.graph.input[1:], (2, 2, 3), strict=True):
        port.type.tensor_type.shape.dim[axis].dim_param = "keys"
    feed = case(keys).feed("float32")
    feed["mask"][1, 0, 4] = np.finfo(np.float32).min
    assert_matches_oracle(model, device, feed)


@on_gpu
@pytest.mark.parametrize("size", [64, 128])
def test_attention_follows_scores_that_leap(size, device):
    case = attention(2, 16, 300, 900, size)
    feed = case.feed("float16")
    for key, factor in [(200, 4), (450, 12), (460, 100), (899, 300)]:
        feed["k"][:, :: key % 3 + 1, key] *= factor
    check(case, "float16", feed, compile_case(case, "float16", device=device).run(feed)["y"])


FP8_CASES = {
    "plain": attention(1, 3, 1024, 4000, 128),
    "ragged": attention(2, 6, 1030, 333, 96, group=3, values=72, dynamic=(2,)),
    "causal": attention(1, 3, 1100, 1100, 128, mask="causal"),
}


def test_fp8_attention_compiles_without_a_gpu():
    engine = snugrt.compile(FP8_CASES["plain"].model("float16"), target="sm_90a", precision="fp8")
    assert [step.name for step in engine.steps] == ["quantise_keys", "attention_fp8"]


@on_gpu
@pytest.mark.parametrize("name", FP8_CASES)
def test_fp8_attention_errs_by_its_rounding_alone(name, device):
    case = FP8_CASES[name]
    feed = case.feed("float16")
    # Heads and tiles of very different sizes need scales of their own.
    feed["q"] /= 50
    feed["k"] *= 50
    feed["v"][:, 0] *= 1000
    feed["v"][:, 1, 128:300] /= 1000
    feed["v"][:, -1] += (
        8  # Long sums of one sign wear away in the tensor cores' short accumulators.
    )
    engine = snugrt.compile(case.model("float16"), device=device, precision="fp8")
    y = engine.run(feed)["y"]
    np.testing.assert_array_equal(y, engine.run(feed)["y"])
    session = onnxruntime.InferenceSession(case.model("float16", "float32"))
    (expected,) = session.run(None, widen(feed, "float32"))
    errors = np.linalg.norm(y - expected, axis=(2, 3)) / np.linalg.norm(expected, axis=(2, 3))
    # Rounding q, k and v to E4M3 errs by 2.7% each, and the weights by 3.2%: 5.7% in all.
    assert errors.max() < 0.065
    assert errors[:, -1].max() < 0.015  # Around a large mean, they average out.


@on_gpu
def test_an_index_out_of_range_is_reported(device):
    case = CASES["gather"]
    engine = compile_case(case, "float32", device=device)
    feed = case.feed("float32")
    with pytest.raises(snugrt.Error, match="range"):
        engine.run({"at": feed["at"] + 90})
    check(case, "float32", feed, engine.run(feed)["y"])


@on_gpu
def test_a_convolution_of_nothing_but_padding_leaves_the_gpu_usable(device):
    nodes = "y = Conv<pads=[1, 1, 1, 1]>(x, w)"
    case = Case(nodes, {"x": (2, 64, 19, 21)}, {"w": (48, 64, 2, 2)}, dynamic=(2,))
    engine = compile_case(case, "float16", device=device)
    feed = case.feed("float16")
    try:
        assert not engine.run({"x": feed["x"][:, :, :0]})["y"].any()
    except snugrt.Error as error:  # Hopper's copy engine has no empty tensors.
        assert "empty" in str(error)
    check(case, "float16", feed, engine.run(feed)["y"])


@on_gpu
def test_a_run_refuses_to_be_captured(device):
    torch = pytest.importorskip("torch")
    case = CASES["pad"]
    engine = compile_case(case, "float32", device=device)
    feed = case.feed("float32")
    x = torch.from_numpy(feed["x"]).cuda()
    # A failed capture through PyTorch would leave its allocator unfit for later tests.
    driver, stream, relaxed = ctypes.CDLL("libcuda.so.1"), torch.cuda.Stream(), 2
    handle = ctypes.c_void_p(stream.cuda_stream)
    with torch.cuda.stream(stream):
        engine.run({"x": x})
        assert driver.cuStreamBeginCapture_v2(handle, relaxed) == 0
        with pytest.raises(snugrt.Error, match="cannot be captured"):
            engine.run({"x": x})
        assert driver.cuStreamEndCapture(handle, ctypes.byref(ctypes.c_void_p())) == 0
    check(case, "float32", feed, engine.run(feed)["y"])


@on_gpu
def test_offsets_pass_32_bits(device):
    rows = 2**19 + 3
    case = Case("y = Xor(x, z)", {"x": np.zeros((8, 1), bool), "z": np.zeros(4096, bool)})
    case.result, case.dynamic = "bool", (0,)
    x, z = np.arange(rows)[:, None] % 3 == 0, np.arange(4096) % 5 == 0
    y = compile_case(case, "float32", device=device).run({"x": x, "z": z})["y"]
    np.testing.assert_array_equal(y[-5:], x[-5:] ^ z)
