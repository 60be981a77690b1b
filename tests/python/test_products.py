"""MatMul and Conv in the forms that take different paths to the tensor cores, against ONNX Runtime in float32."""

import numpy as np
import onnxruntime
import pytest
import torch
from onnx_cases import parse

import snugrt

TOLERANCES = {None: 2e-3, "fp32": 1e-5, "fp16": 3e-3, "bf16": 2e-2}

# The input's shape, the weight's, and the node's attributes.
CONVOLUTIONS = {
    "stem": ((2, 3, 37, 42), (24, 3, 7, 7), "strides=[2,2], pads=[3,3,3,3]"),
    "small_stem": ((1, 3, 33, 20), (16, 3, 3, 3), "strides=[2,2], pads=[1,0,1,1]"),
    "halo": ((2, 80, 21, 30), (40, 80, 3, 5), "dilations=[2,1], pads=[2,2,1,3]"),
    "one_channel": ((1, 1, 28, 28), (10, 1, 5, 5), "pads=[2,1,0,2]"),
    "patches": ((2, 3, 32, 48), (40, 3, 16, 16), "strides=[16,16]"),
    "odd_channels": ((1, 21, 19, 17), (21, 21, 3, 3), "pads=[1,1,1,1]"),
    "atrous": ((1, 64, 40, 16), (32, 64, 3, 3), "dilations=[24,24], pads=[24,24,24,24]"),
    "same_strided": ((3, 32, 15, 14), (48, 32, 3, 3), 'strides=[2,2], auto_pad="SAME_UPPER"'),
    "strided_pointwise": ((2, 64, 9, 9), (72, 64, 1, 1), "strides=[2,2]"),
    "wide_groups": ((2, 64, 10, 10), (48, 32, 3, 3), "group=2, pads=[1,1,1,1]"),
    "narrow_groups": ((2, 32, 10, 10), (32, 4, 3, 3), "group=8, pads=[1,1,1,1]"),
    "multiplier": ((1, 6, 10, 10), (12, 1, 3, 3), "group=6"),
    "waveform": ((2, 1, 400), (32, 1, 10), "strides=[5]"),
    "volume": ((1, 16, 5, 6, 7), (8, 16, 3, 3, 3), "pads=[1,1,1,1,1,1]"),
}


@pytest.fixture
def compare(device):
    """Compiles the model once, and checks it on each set of inputs."""

    def run(path, precision, *feeds):
        engine = snugrt.compile(path, device=device, precision=precision)
        options = onnxruntime.SessionOptions()
        # Its optimiser would quantise the inputs of quantised weights too.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(path, options)
        for feed in feeds:
            (expected,) = session.run(None, feed)
            y = engine.run(feed)["y"]
            assert y.shape == expected.shape
            assert np.linalg.norm(y - expected) <= TOLERANCES[precision] * np.linalg.norm(expected)
            assert np.array_equal(y, engine.run(feed)["y"])

    return run


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions_of_any_size(compare, write_model, name, precision):
    shape, filters, attributes = CONVOLUTIONS[name]
    axes = "DHW"[: len(shape) - 2]
    path = write_model(
        f"""conv (float[N, {shape[1]}, {",".join(axes)}] x) => (float[{",".join("?" * len(shape))}] y) {{
            sums = Conv<{attributes}>(x, w, b)  y = Relu(sums)
        }}""",
        w=normal(*filters),
        b=normal(filters[0]),
    )
    larger = (shape[0] + 1, shape[1], *(extent + 3 for extent in shape[2:]))
    compare(path, precision, {"x": normal(*shape)}, {"x": normal(*larger)})


@pytest.mark.parametrize("precision", [None, "fp16"])
@pytest.mark.parametrize(
    "name", ["narrow_groups", "multiplier", "stem", "small_stem", "one_channel"]
)
def test_a_nan_reaches_only_the_results_that_read_it(device, write_model, name, precision):
    """These forms are padded with zero weights, which must not pass it on. The model's own zeros must."""
    shape, filters, attributes = CONVOLUTIONS[name]
    w = normal(*filters)
    w[0], w[1] = 0.0, -0.0
    path = write_model(
        f"conv (float{list(shape)} x) => (float[?,?,?,?] y) {{ y = Conv<{attributes}>(x, w) }}", w=w
    )
    x = normal(*shape)
    x[0, 0, 0, 0] = x[0, 0, 7, 6] = x[-1, -1, 4, 9] = np.nan
    if precision is None:  # Under fp16 it would fail the run.
        x[-1, 0, -1, -2] = np.inf
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": x})
    y = snugrt.compile(path, device=device, precision=precision).run({"x": x})["y"]
    assert 0 < np.isnan(expected).mean() < 0.5
    np.testing.assert_allclose(y, expected, atol=0.05)


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize(("k", "n"), [(256, 136), (75, 21)])
def test_linear_layers_of_any_height(compare, write_model, k, n, precision):
    path = write_model(
        f"""linear (float[M, {k}] x, float[M, {n}] skip) => (float[M, {n}] y) {{
            sums = Gemm(x, w, b)  y = Add(sums, skip)
        }}""",
        w=normal(k, n),
        b=normal(n),
    )
    compare(path, precision, *({"x": normal(m, k), "skip": normal(m, n)} for m in (0, 1, 77, 9001)))


@pytest.mark.parametrize("precision", [None, "fp16"])
def test_products_of_two_inputs_with_every_size_dynamic(compare, write_model, precision):
    path = write_model(
        "product (float[G, M, K] a, float[K, N] b) => (float[G, M, N] y) { y = MatMul(a, b) }"
    )
    sizes = [(1, 1, 1, 1), (3, 70, 33, 129), (2, 5, 0, 4)]
    compare(path, precision, *({"a": normal(g, m, k), "b": normal(k, n)} for g, m, k, n in sizes))


def quantised_layer(write_model, form):
    """Its weights are too large for the compiler to unpack ahead of time."""
    k, n = 416, 203
    random = np.random.default_rng(1)
    if form == "four_bits":
        nodes = f"sums = com.microsoft.MatMulNBits<K={k}, N={n}, bits=4, block_size=32>(x, q, scale, zero)"
        q = random.integers(0, 256, (n, k // 32, 16), np.uint8)
        scale, zero = normal(n * k // 32), random.integers(0, 256, n * 7, np.uint8)
    else:
        nodes = "w = DequantizeLinear<axis=1>(q, scale, zero)  sums = MatMul(x, w)"
        q = random.integers(-128, 128, (k, n), np.int8)
        scale, zero = normal(n), random.integers(-8, 8, n, np.int8)
    text = f"layer (float[M, {k}] x) => (float[M, {n}] y) {{ {nodes}  y = Add(sums, b) }}"
    return write_model(text, q=q, scale=scale, zero=zero, b=normal(n)), k, n


@pytest.mark.parametrize("form", ["four_bits", "eight_bits"])
def test_quantised_weights(compare, write_model, form):
    path, k, _ = quantised_layer(write_model, form)
    compare(path, None, *({"x": normal(m, k)} for m in (1, 11, 32, 33, 300)))


@pytest.mark.parametrize("form", ["four_bits", "eight_bits"])
def test_few_rows_never_unpack_quantised_weights_into_memory(write_model, form):
    path, k, n = quantised_layer(write_model, form)
    engine = snugrt.compile(path, target="sm_86")
    few, many = (engine.plan({"x": (m, k)}) for m in (32, 33))
    assert few.weights_bytes < 1.2 * k * n
    assert few.scratch_bytes < k * n < 4 * k * n <= many.scratch_bytes


# The input's type and zero point, and the type that a GPU multiplies it as.
CODES = [
    ("int8", 0, "I8"),
    ("uint8", 0, "U8"),
    ("uint8", 128, "I8"),
    ("int8", -128, "U8"),
    ("uint8", 77, "I8"),
]


def random_codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape, dtype)


@pytest.mark.parametrize(("k", "n"), [(75, 21), (1200, 200)])
@pytest.mark.parametrize(("dtype", "zero", "_"), CODES)
def test_integer_products_are_exact(device, write_model, dtype, zero, _, k, n):
    w = random_codes("int8", k, n)
    w[:, 0] = -128
    path = write_model(
        f"g ({dtype}[M, {k}] x) => (int32[M, {n}] y) {{ y = MatMulInteger(x, w, zero) }}",
        w=w,
        zero=np.array(zero, dtype),
    )
    engine = snugrt.compile(path, device=device)
    for m in (2, 700):
        x = random_codes(dtype, m, k)
        x[0], x[1] = np.iinfo(dtype).min, np.iinfo(dtype).max
        np.testing.assert_array_equal(engine.run({"x": x})["y"], (x.astype(np.float64) - zero) @ w)


def quantised_block(write_model, dtype, zero):
    return write_model(
        f"""block ({dtype}[N, 48, H, W] x) => (float[N, 40, ?, ?] y) {{
            real = DequantizeLinear(x, step, zero)  w = DequantizeLinear<axis=0>(q, steps)
            sums = Conv<pads=[1,1,1,1]>(real, w, b)  y = Relu(sums)
        }}""",
        step=np.array(0.02, np.float32),
        zero=np.array(zero, dtype),
        q=random_codes("int8", 40, 48, 3, 3),
        steps=np.abs(normal(40)) / 100,
        b=normal(40),
    )


@pytest.mark.parametrize(("dtype", "zero", "_"), CODES)
def test_quantised_convolutions(compare, write_model, dtype, zero, _):
    feeds = ({"x": random_codes(dtype, n, 48, 17, 23)} for n in (1, 50))
    compare(quantised_block(write_model, dtype, zero), "fp32", *feeds)


@pytest.mark.parametrize("target", ["sm_86", "sm_90a"])
@pytest.mark.parametrize(("dtype", "zero", "operand"), CODES[:2])
def test_quantised_convolutions_multiply_bytes(write_model, tmp_path, dtype, zero, operand, target):
    snugrt.compile(
        quantised_block(write_model, dtype, zero), target=target, dump_dir=tmp_path / "dump"
    )
    sources = [path.read_text() for path in tmp_path.glob("dump/*conv*.cu")]
    assert sources
    assert all(f"Operand::{operand}" in source for source in sources)


def test_branches_that_share_an_input(compare, write_model):
    """Each starts before the one before it has ended."""
    path = write_model(
        """pyramid (float[N, 64, 24, 24] x) => (float[N, 32, 24, 24] y) {
            t = Conv(x, u)
            a = Conv<dilations=[2,2], pads=[2,2,2,2]>(t, v)
            b = Conv<dilations=[16,16], pads=[16,16,16,16]>(t, w)
            y = Mul(a, b)
        }""",
        u=normal(64, 64, 1, 1),
        v=normal(32, 64, 3, 3),
        w=-normal(32, 64, 3, 3)[::-1],
    )
    compare(path, None, *({"x": normal(n, 64, 24, 24)} for n in (1, 40, 2)))


def test_tuning_goes_on_from_what_the_cache_holds(device, write_model, tmp_path):
    if device == "cpu":
        pytest.skip("only the GPU's kernels are tuned")
    x, u, v = normal(200, 512), normal(512, 384), normal(384, 640)
    # Enough products that one round, on sixteen cores, cannot time all of their tactics.
    path = write_model(
        """layers (float[200, 512] x) => (float[200, 640] y, float[200, 896] z) {
            t = MatMul(x, u)  r = Relu(t)  y = MatMul(r, v)  s = Relu(y)  z = MatMul(s, w)
        }""",
        u=u,
        v=v,
        w=normal(640, 896),
    )
    expected = np.maximum(x @ u, 0) @ v
    entries = tmp_path / "cache" / "tuning"

    def tactics_timed_after_a_round(seconds):
        """A build that asks for no more time than the cached one had would not tune."""
        engine = snugrt.compile(
            path, device=device, tuning_seconds=seconds, cache_dir=entries.parent
        )
        assert np.linalg.norm(engine.run({"x": x})["y"] - expected) < 2e-3 * np.linalg.norm(
            expected
        )
        return sum(int(entry.read_text().split()[0]) for entry in entries.iterdir())

    first = tactics_timed_after_a_round(0.001)
    assert 0 < first < tactics_timed_after_a_round(0.002)
    for entry in entries.iterdir():
        entry.write_text("999999 999998 1.0")
    assert tactics_timed_after_a_round(0.003) == first


def test_float32_sums_are_not_staged_as_halves(tmp_path):
    graph = """g (float16[2, 64] x) => (y) {
        wide = Cast<to=1>(x)  sums = Gemm<transB=1>(wide, wide)  root = Sqrt(sums)  y = Cast<to=10>(root)
    }"""
    snugrt.compile(parse(graph), target="sm_90a", precision="fp16", dump_dir=tmp_path)
    assert "kHalfStaging = 0" in "".join(path.read_text() for path in tmp_path.glob("*matmul*.cu"))


def test_an_index_check_does_not_pass_for_an_overflow_check(tmp_path):
    graph = """g (float16[2, 64] x, int64[2] rows, float[9, 2] table) => (y) {
        wide = Cast<to=1>(x)  sums = Gemm<transB=1>(wide, wide)
        scales = Gather(table, rows)  scaled = Mul(sums, scales)  y = Cast<to=10>(scaled)
    }"""
    snugrt.compile(parse(graph), target="sm_90a", precision="fp16", dump_dir=tmp_path)
    source = "".join(path.read_text() for path in tmp_path.glob("*matmul*.cu"))
    assert "check_index" in source
    assert "kHalfStaging = 0" in source


def test_sums_that_the_next_product_rounds_are_staged_as_halves(write_model, tmp_path):
    path = write_model(
        "g (float[4096, 64] x) => (float[4096, 64] y) { t = MatMul(x, w)  r = Relu(t)  y = MatMul(r, w) }",
        w=normal(64, 64),
    )
    snugrt.compile(path, target="sm_90a", precision="fp16", dump_dir=tmp_path / "dump")
    first, second = (path.read_text() for path in sorted(tmp_path.glob("dump/*matmul*.cu")))
    assert "kHalfStaging = 1" in first
    assert "kHalfStaging = 0" in second


@pytest.mark.parametrize("form", ["none", "tanh"])
def test_gelu_errs_by_less_than_its_rounding(device, write_model, form):
    path = write_model(
        f'g (float16[N] x) => (float16[N] y) {{ y = Gelu<approximate="{form}">(x) }}'
    )
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = x[~np.isnan(x) & (x != -np.inf)]
    expected = torch.nn.functional.gelu(torch.from_numpy(x).double(), approximate=form).numpy()
    y = snugrt.compile(path, device=device).run({"x": x})["y"]
    np.testing.assert_allclose(y, expected, rtol=2**-11, atol=2e-6)
