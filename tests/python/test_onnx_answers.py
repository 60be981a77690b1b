"""Answers that are easy to get wrong in silence: integers, indices, masks, halves, odd shapes."""

import numpy as np
import onnx
import pytest
from onnx_cases import (
    Weight,
    assert_close,
    assert_matches_oracle,
    build,
    integers,
    noise,
    parse,
    single_node,
)

import snugrt


def run(op, device, *operands, **attributes):
    model, inputs = single_node(op, operands, **attributes)
    return build(model, device).run(inputs)["out0"]


@pytest.mark.parametrize(
    ("attributes", "message"),
    [({"tilt": 1}, "attribute 'tilt'"), ({"mode": "area"}, "attribute 'mode'.*'area'")],
)
def test_an_attribute_that_is_not_implemented_is_refused_by_name(attributes, message):
    with pytest.raises(snugrt.Error, match=rf"node 'out0' \(Resize\): {message}"):
        run("Resize", "cpu", noise(2), None, Weight([2], np.float32), **attributes)


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
@pytest.mark.parametrize(("op", "columns"), [("ScatterND", 1), ("ScatterElements", 3)])
def test_scatter_counts_every_repeat_of_an_index(op, columns, reduction, device):
    operands = [noise(4, 3), integers(-4, 4, 40, columns), 1 + noise(40, 3) / 9]
    model, inputs = single_node(op, operands, reduction=reduction)
    assert_matches_oracle(model, device, inputs)


def test_integers_are_exact_where_floats_are_not(device):
    model = parse("""g (int64[n] x, int64[n] one) => (add, mul, div, mod, top, sum, run, dot, pow, at) {
        add = Add(x, one)  mul = Mul(x, one)  div = Div(x, one)  mod = Mod(add, x)  top = Max(x, one)
        sum = ReduceSum<keepdims=0>(x)  zero = Constant<value_int=0>()  run = CumSum(x, zero)
        dot = MatMul(x, one)  pow = Pow(x, one)  at = ArgMax<keepdims=0>(x)
    }""")
    x = np.array([2**24 + 1, 2**31, 2**53, 2**53 + 1])
    one = np.ones_like(x)
    outputs = build(model, device).run({"x": x, "one": one}).values()
    assert_close(outputs, [x + 1, x, x, one, x, x.sum(), x.cumsum(), x.sum(), x, np.int64(3)])


def test_an_input_of_the_wrong_type_or_shape_is_refused_by_name(device):
    engine = build(parse("g (float[n, 2] a, float[n, 2] b) => (y) { y = Add(a, b) }"), device)
    for b in (noise(3, 2, dtype=float), noise(3, 3), noise(4, 2), noise(2)):
        with pytest.raises(snugrt.Error, match="'b'"):
            engine.run({"a": noise(3, 2), "b": b})


@pytest.mark.parametrize(
    "node", ["Gather(x, i)", "GatherElements(x, i)", "ScatterElements(x, i, x)"]
)
def test_an_index_out_of_range_is_reported_and_the_engine_goes_on(node, device):
    model = parse(f"g (float[3] x, int64[3] i) => (y) {{ y = {node} }}")
    engine, x = build(model, device), noise(3)
    for index in (3, -4, 2**40):
        with pytest.raises(snugrt.Error, match="out of range"):
            engine.run({"x": x, "i": np.array([0, 1, index])})
    assert_close(engine.run({"x": x, "i": np.array([0, 1, -1])}).values(), [x])


def spelled_out_attention(hidden):
    return parse(
        """g (float[b, 2, s, 16] q, float[b, 2, s, 16] k, float[b, 2, s, 16] v, bool[b, 1, 1, s] seen) => (y) {
            kt = Transpose<perm=[0, 1, 3, 2]>(k)  product = MatMul(q, kt)  scaled = Mul(product, scale)
            bias = Where(seen, zero, hidden)  scores = Add(scaled, bias)
            p = Softmax(scores)  y = MatMul(p, v)
        }""",
        scale=np.float32(0.25),
        zero=np.float32(0),
        hidden=np.float32(hidden),
    )


def attention_inputs(*masks):
    seen = np.array(masks, bool)[:, None, None]
    return {name: noise(len(masks), 2, len(masks[0]), 16) for name in "qkv"} | {"seen": seen}


def test_fused_attention_equals_unfused_for_right_left_and_scattered_masks(device):
    steps = np.arange(70)
    inputs = attention_inputs(steps < 9, steps > 66, steps % 7 == 3)
    model = spelled_out_attention(-np.inf)
    assert_matches_oracle(model, device, inputs)
    fused, unfused = (build(model, device, fusion=fusion) for fusion in (True, False))
    for engine in (fused, unfused):
        assert any("attention" in step.name for step in engine.steps) == (engine is fused)
    assert_close(fused.run(inputs).values(), unfused.run(inputs).values())


def test_equal_rows_of_a_batch_give_equal_outputs(device):
    inputs = {name: x.repeat(5, 0) for name, x in attention_inputs(np.arange(33) < 20).items()}
    y = build(spelled_out_attention(-1e9), device).run(inputs)["y"]
    np.testing.assert_array_equal(y, y[:1].repeat(5, 0))


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("hidden", [-3.4e38, -1e9, -np.inf])
def test_mask_constants_are_safe_in_halves_and_a_padded_row_spoils_no_other(
    hidden, precision, device
):
    inputs = attention_inputs(np.arange(12) < 5, np.zeros(12), np.ones(12))
    model = spelled_out_attention(hidden)
    exact = build(model, device).run(inputs)["y"]
    y = build(model, device, precision=precision).run(inputs)["y"]
    assert_close([y[::2]], [exact[::2]], 3e-2)
    assert np.isfinite(y).all() or hidden == -np.inf


SPELLED_OUT_NORM = """mean = ReduceMean<axes=[-1]>(x)  d = Sub(x, mean)  squares = Mul(d, d)
    variance = ReduceMean<axes=[-1]>(squares)  std = Sqrt(variance)  y = Div(d, std)"""


@pytest.mark.parametrize("norm", ["y = LayerNormalization(x, scale)", SPELLED_OUT_NORM])
def test_norms_in_fp16_match_float32_on_inputs_near_a_thousand(norm, device):
    model = parse(f"g (float[4, 256] x) => (y) {{ {norm} }}", 17, scale=np.ones(256, np.float32))
    x = 1000 + 300 * noise(4, 256)
    y = build(model, device, precision="fp16").run({"x": x})["y"]
    assert_close([y], [(x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)], 1e-2)


GROUPS_AS_EXPORTED = """rows = Reshape(x, by_group)  n = InstanceNormalization(rows, gains, zeros)
    shape = Shape(x)  y = Reshape(n, shape)"""


@pytest.mark.parametrize(
    "norm", ["y = GroupNormalization<num_groups=2>(x, scale, bias)", GROUPS_AS_EXPORTED]
)
def test_group_norms_keep_their_digits_on_inputs_near_a_thousand(norm, device):
    gains = noise(2)
    weights = {"gains": gains, "zeros": 0 * gains, "by_group": np.array([0, 2, -1])}
    weights |= {"scale": gains.repeat(3), "bias": 0 * gains.repeat(3)}
    model = parse(f"g (float[n, 6, h, w] x) => (y) {{ {norm} }}", **weights)
    x = 1000 + noise(2, 6, 3, 5) + noise(6, 1, 1)
    rows = x.reshape(2, 2, -1).astype(float)
    y = (rows - rows.mean(2, keepdims=True)) / rows.std(2, keepdims=True) * gains[:, None]
    assert_close(
        build(model, device).run({"x": x}).values(), [np.float32(y).reshape(x.shape)], 1e-3
    )


@pytest.mark.parametrize("precision", [None, "fp16"])
def test_the_models_own_casts_to_float32_are_kept(precision, device):
    model = parse("""g (float16[2, 64] x) => (y) {
        wide = Cast<to=1>(x)  product = Gemm<transB=1>(wide, wide)  root = Sqrt(product)
        y = Cast<to=10>(root)
    }""")
    y = build(model, device, precision=precision).run({"x": np.full((2, 64), 1000, np.float16)})[
        "y"
    ]
    np.testing.assert_array_equal(y, np.full((2, 2), 8000))


def test_activations_past_the_range_of_fp16_stay_close_or_fail_naming_the_node(device):
    up, down = np.abs(noise(32, 32)) * 100, np.abs(noise(32, 32)) / 1000
    model = parse(
        "g (float[4, 32] x) => (y) { big = MatMul(x, up)  y = MatMul(big, down) }", up=up, down=down
    )
    x = np.abs(noise(4, 32)) * 100
    try:
        y = build(model, device, precision="fp16").run({"x": x})["y"]
    except snugrt.Error as error:
        assert "big" in str(error)
    else:
        assert_close([y], [x @ up @ down], 1e-2)


def test_every_length_runs_on_one_engine_and_compiles_nothing_more(device, tmp_path):
    model = spelled_out_attention(-1e9)
    engine = build(model, device, cache_dir=tmp_path)
    entries = set(tmp_path.rglob("*"))
    for length in range(1, 513):
        inputs = attention_inputs(np.arange(length) == length - 1)
        last_value = inputs["v"][:, :, -1:].repeat(length, 2)
        assert_close(engine.run(inputs).values(), [last_value])
    assert set(tmp_path.rglob("*")) == entries


def test_batch_one_costs_the_same_memory_whatever_the_hint(perceptron, device):
    hints = [{"x": (1, 16)}, {"x": (4096, 16)}]
    plans = [build(perceptron.path, device, shapes=hint).plan(hints[0]) for hint in hints]
    assert plans[0].scratch_bytes == plans[1].scratch_bytes


def test_corners_align_as_in_pytorch_for_a_file_that_it_wrote(device):
    options = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    model, inputs = single_node(
        "Resize", [noise(1, 1, 7, 9), None, Weight([1, 1, 0.5, 0.5], np.float32)], **options
    )
    model.producer_name = "pytorch"
    assert_matches_oracle(model, device, inputs)


def test_quantised_weights_stay_packed_in_memory(device):
    weight = integers(-8, 8, 512, 512).astype(
        onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    )
    model = parse(
        """g (float[n, 512] x) => (y) {
            real = DequantizeLinear<axis=0, block_size=128>(weight, scales)  y = MatMul(x, real)
        }""",
        weight=weight,
        scales=noise(4, 512) / 100,
    )
    assert_matches_oracle(model, device, {"x": noise(3, 512)})
    assert build(model, device).plan({"x": (1, 512)}).weights_bytes < 0.6 * weight.size
