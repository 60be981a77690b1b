"""What the node tests leave out, against ONNX Runtime: constant operands, old opsets, rare
attributes, larger sizes and the com.microsoft domain."""

import itertools

import numpy as np
import pytest
from onnx_cases import (
    Weight,
    assert_close,
    assert_matches_oracle,
    build,
    integers,
    noise,
    oracle,
    parse,
    single_node,
)

f32, i32, u8, i8 = np.float32, np.int32, np.uint8, np.int8
CASES = {}


def case(op, *operands, **attributes):
    count = sum(name.startswith(f"{op}-") for name in CASES)
    CASES[f"{op}-{count}"] = single_node(op, operands, **attributes)


def microsoft(op, *operands, **attributes):
    case(f"com.microsoft.{op}", *operands, **attributes)


def quantized(*shape, dtype=u8):
    """Values, their scale and their zero point."""
    low = 0 if dtype is u8 else -60
    return integers(low, low + 120, *shape, dtype=dtype), Weight(0.0213, f32), Weight(9, dtype)


IMAGE = noise(2, 3, 7, 10)
COORDINATES = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
for coordinates, rounding in itertools.product(COORDINATES, ROUNDINGS):
    options = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    case("Resize", IMAGE, None, Weight([1, 1, 2, 3], f32), **options)
for coordinates, mode in itertools.product(COORDINATES, ["nearest", "linear", "cubic"]):
    options = {"coordinate_transformation_mode": coordinates, "mode": mode}
    case("Resize", IMAGE, None, None, Weight([2, 3, 16, 3]), **options)
for mode in ("linear", "cubic"):
    case("Resize", noise(1, 2, 31, 40), None, None, Weight([1, 2, 6, 9]), mode=mode, antialias=1)
case("Resize", IMAGE, Weight([1, 1, 1.5, 2], f32), mode="linear", opset=10)
case("Resize", IMAGE, Weight([1, 1, 0.6, 1.7], f32), opset=10)
for rounding in ROUNDINGS[:2]:  # Some positions fall halfway between two elements.
    case("Resize", noise(14, 20), None, None, Weight([19, 6]), nearest_mode=rounding)
case("Trilu", IMAGE, np.array(1 - 2**63))
case("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 2.0], opset=7)

case("Slice", IMAGE, starts=[1, -4], ends=[2**63 - 1, -1], axes=[2, 3], opset=9)
case("Slice", IMAGE, Weight([-1]), Weight([-(2**63)]), Weight([3]), Weight([-3]))
case("Pad", IMAGE, pads=[0, 0, 1, 2, 0, 0, 3, 0], value=1.5, opset=10)
for mode in ("reflect", "edge", "wrap"):
    case("Pad", IMAGE, Weight([0, 0, 2, 4, 0, 0, 3, 1]), mode=mode)
case("Clip", IMAGE, min=-0.5, max=0.25, opset=10)
case("Softmax", IMAGE, axis=1, opset=11)
case("TopK", IMAGE, k=3, axis=2, outputs=2, opset=9)
case("Split", IMAGE, split=[3, 7], axis=-1, outputs=2, opset=11)
case("Squeeze", noise(1, 3, 1, 2))
case("ReduceLogSumExp", IMAGE * 100, axes=[1, -1], keepdims=0, opset=13)
case("Pow", integers(-9, 9, 20), integers(0, 15, 20))
case("Unique", integers(0, 2, 20, 3).astype(f32), axis=0, sorted=0, outputs=4)
case("Det", noise(3, 6, 6))
case("GlobalLpPool", IMAGE, p=3)
case("ConvTranspose", IMAGE, Weight(noise(3, 4, 3, 4)), strides=[2, 3], auto_pad="SAME_UPPER")
case("ConvTranspose", noise(1, 4, 9), Weight(noise(4, 3, 4)), strides=[2], pads=[1, 1], group=2)
for options in (
    {"strides": [2, 2], "pads": [1, 1, 1, 1], "output_padding": [1, 1]},
    {"strides": [3, 1], "dilations": [2, 2], "pads": [7, 0, 2, 1]},
    {"strides": [4, 5], "group": 3},
):
    bias = Weight(noise(2 * options.get("group", 1)))
    case("ConvTranspose", IMAGE, Weight(noise(3, 2, 3, 3)), bias, **options)
case("MaxPool", IMAGE, kernel_shape=[3, 2], strides=[2, 3], pads=[1] * 4, ceil_mode=1, outputs=2)
case("AveragePool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1)
case("Einsum", noise(2, 3, 4), noise(2, 4, 5), noise(5, 3), equation="bij,bjk,ki->b")
case("Einsum", noise(2, 1, 3, 4), noise(1, 5, 4, 2), equation="...ij,...jk")
for mode in ("avg", "max"):
    boxes = np.array([[-3, 1, 9, 8], [2, 2, 3, 2.5], [0, 0, 30, 20]], f32)
    case("RoiAlign", IMAGE, boxes, [1, 0, 1], mode=mode, output_height=2, output_width=3)
regions = f32([[1, -3, 1, 9, 8], [0, 2, 2, 3, 2.5], [1, 0, 0, 30, 20], [0, 40, 40, 50, 50]])
case("MaxRoiPool", IMAGE, regions, pooled_shape=[2, 3], spatial_scale=0.5)

for op, gates, outputs in (("RNN", 1, 2), ("GRU", 3, 2), ("LSTM", 4, 3)):
    weights = [Weight(noise(2, *s) / 2) for s in ((gates * 5, 4), (gates * 5, 5), (gates * 10,))]
    operands = [noise(6, 3, 4), *weights, np.array([6, 1, 4], i32), noise(2, 3, 5)]
    options = {"hidden_size": 5, "direction": "bidirectional", "outputs": outputs}
    extra = {"GRU": {"linear_before_reset": 1}, "LSTM": {"input_forget": 1}}.get(op, {})
    case(op, *operands, **options)
    case(op, *operands, clip=0.7, **options, **extra)

DEEP = 3000  # Sums pass 2^24, where float32 stops being exact.
case("MatMulInteger", integers(200, 256, 3, DEEP, dtype=u8), integers(200, 256, DEEP, 4, dtype=u8))
case("ConvInteger", *(integers(200, 256, 2, 90, n, n, dtype=u8) for n in (5, 3)), u8(3))

TOKENS, VECTOR = noise(2, 5, 32), Weight(noise(32))
for op in ("Gelu", "QuickGelu"):
    microsoft(op, TOKENS)
for op in ("BiasGelu", "FastGelu"):
    microsoft(op, TOKENS, VECTOR)
microsoft("SkipLayerNormalization", TOKENS, noise(2, 5, 32), VECTOR, VECTOR, VECTOR)
microsoft("SkipSimplifiedLayerNormalization", TOKENS, noise(2, 5, 32), VECTOR)
case("SimplifiedLayerNormalization", TOKENS, VECTOR)
MASK = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]], i32)
ids, tables = integers(0, 2, 2, 5, dtype=i32), [Weight(noise(n, 32)) for n in (9, 8, 2)]
microsoft("EmbedLayerNormalization", ids, ids, *tables, VECTOR, VECTOR, MASK, outputs=2)
microsoft("FusedMatMul", TOKENS, noise(2, 7, 32), transB=1, alpha=0.5)
microsoft("FusedGemm", noise(3, 32), noise(32, 32), VECTOR, activation="Relu")
microsoft("FusedConv", IMAGE, noise(4, 3, 3, 3), activation="Clip", activation_params=[0.0, 2.0])

projection = Weight(noise(32, 96) / 6), Weight(noise(96))
for mask in (None, MASK, MASK.sum(1, dtype=i32), np.array([5, 4, 0, 1], i32)):
    microsoft("Attention", TOKENS, *projection, mask, num_heads=4)
past = noise(2, 2, 4, 3, 8)
microsoft("Attention", TOKENS, *projection, None, past, num_heads=4, unidirectional=1, outputs=2)
qkv = TOKENS, noise(2, 5, 32), noise(2, 5, 32)
microsoft("MultiHeadAttention", *qkv, projection[1], MASK, noise(1, 4, 5, 5), num_heads=4)
microsoft("MultiHeadAttention", *qkv, None, None, None, *past, num_heads=4, outputs=3)
angles = Weight(np.cos(noise(12, 8))), Weight(np.sin(noise(12, 8)))
microsoft("RotaryEmbedding", TOKENS, integers(0, 12, 2, 5), *angles, interleaved=1)
microsoft("RotaryEmbedding", noise(2, 2, 5, 16), [3], *angles)
grouped = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "outputs": 3}
prompt = noise(2, 5, 64), noise(2, 5, 32), noise(2, 5, 32), None, None
microsoft("GroupQueryAttention", *prompt, i32([4, 4]), i32(5), *angles, **grouped)
step = noise(2, 1, 128), None, None, noise(2, 2, 6, 16), noise(2, 2, 6, 16)
microsoft(
    "GroupQueryAttention", *step, i32([6, 6]), i32(7), *angles, local_window_size=3, **grouped
)

for zero_points in (None, Weight(integers(0, 256, 6 * 2, dtype=u8))):
    packed = Weight(integers(0, 256, 6, 3, 8, dtype=u8)), Weight(noise(6 * 3)), zero_points
    microsoft("MatMulNBits", noise(2, 5, 40), *packed, K=40, N=6, block_size=16)
packed = Weight(integers(0, 256, 9, 16, dtype=u8)), integers(0, 9, 2, 3), Weight(noise(9, 2))
microsoft("GatherBlockQuantized", *packed, block_size=16)
a, b = quantized(5, 32), quantized(32, 6, dtype=i8)
microsoft("MatMulIntegerToFloat", a[0], b[0], a[1], Weight(noise(6)), a[2], None, Weight(noise(6)))
microsoft("DynamicQuantizeMatMul", TOKENS, Weight(b[0]), *b[1:])
microsoft("QGemm", *a, *b, Weight(integers(-99, 99, 6, dtype=i32)))
x, output = quantized(2, 3, 4, 4), (Weight(0.0391, f32), Weight(30, u8))
for op in ("QLinearAdd", "QLinearMul"):
    microsoft(op, *x, *quantized(4), *output)
for op in ("QLinearSigmoid", "QLinearGlobalAveragePool"):
    microsoft(op, *x, *output)
microsoft("QLinearLeakyRelu", *x, *output, alpha=0.1)
microsoft("QLinearAveragePool", *x, *output, kernel_shape=[2, 2], channels_last=1)
microsoft("QLinearWhere", noise(4) > 0, *x, *quantized(4, 1), *output)
for kind in (0, 1):
    packed = Weight(integers(0, 256, 6 * 20, dtype=u8)), Weight(noise(15))
    microsoft("MatMulBnb4", noise(2, 40), *packed, K=40, N=6, block_size=16, quant_type=kind)
a, b = quantized(2, 5, 32), quantized(32, 96, dtype=i8)
operands = a[0], Weight(b[0]), projection[1], a[1], Weight(0.002, f32), MASK, a[2], b[2]
microsoft("QAttention", *operands, num_heads=4)
tables, scales, zeros = zip(
    *(quantized(*s) for s in ((9, 32), (8, 32), (2, 32), [32], [32])), strict=True
)
microsoft("QEmbedLayerNormalization", ids, ids, *tables, MASK, *scales, *zeros, outputs=2)
weights = [Weight(integers(-60, 60, 2, depth, 20, dtype=i8)) for depth in (4, 5)]
parameters = [Weight(0.01 + noise(2, 20) / 999), Weight(np.zeros((2, 20), i8))] * 2
options = {"hidden_size": 5, "direction": "bidirectional", "outputs": 3}
microsoft("DynamicQuantizeLSTM", noise(6, 1, 4), *weights, *[None] * 5, *parameters, **options)
microsoft("QLinearConcat", *output, *x, *quantized(2, 1, 4, 4), axis=1)


@pytest.mark.parametrize("name", CASES)
def test_matches_onnx_runtime(name, device):
    model, inputs = CASES[name]
    assert_matches_oracle(model, device, inputs)


@pytest.mark.parametrize("any_class", [0, 1])
@pytest.mark.parametrize("boxes_by_class", [False, True])
def test_tensorrts_suppression_plugin_matches_torchvision(any_class, boxes_by_class, device):
    import torch
    from torchvision.ops import batched_nms, box_convert

    boxes = 3 + np.abs(noise(3, 40, 4 if boxes_by_class else 1, 4)) * f32([3, 3, 1, 1])
    logits = noise(3, 40, 4) - f32([0, 2, 9])[:, None, None]  # Too many, few and no detections.
    options = {"max_output_boxes": 12, "score_threshold": 0.5, "iou_threshold": 0.4}
    options |= {"background_class": 1, "score_activation": 1, "box_coding": 1}
    operands = [boxes if boxes_by_class else boxes[:, :, 0], logits]
    model, inputs = single_node(
        "TRT.EfficientNMS_TRT", operands, 4, class_agnostic=any_class, **options
    )
    counts, *found = build(model, device).run(inputs).values()

    corners = box_convert(torch.tensor(boxes), "cxcywh", "xyxy").expand(3, 40, 4, 4)
    scores, classes = torch.tensor(logits).sigmoid(), torch.arange(4).int().expand(40, 4)
    for image, (count,) in enumerate(counts):
        entered = (scores[image] >= 0.5) & (classes != 1)
        fields = corners[image][entered], scores[image][entered], classes[entered]
        kept = batched_nms(*fields[:2], fields[2] * (1 - any_class), 0.4)[:12]
        assert_close([x[image, :count] for x in found], [x[kept].numpy() for x in fields])
        assert not any(x[image, count:].any() for x in found)


# ONNX Runtime's own transforms keep only four digits at these lengths.
@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("length", [60, 521, 1000])
def test_fourier_transforms_match_numpy(length, inverse, device):
    x = noise(2, length, 2)
    model, inputs = single_node("DFT", [x], inverse=inverse, opset=17)
    y = (np.fft.ifft if inverse else np.fft.fft)(x @ [1, 1j])
    assert_close(build(model, device).run(inputs).values(), [f32(np.stack([y.real, y.imag], -1))])


def test_the_short_time_transform_matches_numpy(device):
    x, window = noise(2, 900, 1), noise(400)
    model, inputs = single_node("STFT", [x, Weight(160), Weight(window)], opset=17)
    y = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(x @ [1.0], 400, 1)[:, ::160] * window)
    assert_close(build(model, device).run(inputs).values(), [f32(np.stack([y.real, y.imag], -1))])


@pytest.mark.parametrize(
    ("window", "strides", "dilations"),
    [
        ((3, 3), [2, 2], [1, 1]),
        ((4, 1), [2, 3], [1, 1]),
        ((7, 3), [4, 1], [1, 2]),
        ((4, 3), [3, 4], [2, 2]),
    ],
)
def test_a_nan_stays_in_its_window_of_a_transposed_convolution(device, window, strides, dilations):
    x = noise(2, 8, 9, 9)
    x[0, 0, 4, 4] = np.nan
    options = {"strides": strides, "dilations": dilations, "pads": [2, 0, 1, 1], "group": 2}
    model, inputs = single_node("ConvTranspose", [x, Weight(noise(8, 4, *window))], **options)
    (expected,) = oracle(model).run(None, inputs)
    actual = build(model, device).run(inputs)["out0"]
    np.testing.assert_allclose(actual, expected, atol=1e-3, equal_nan=True)


@pytest.mark.parametrize(("dilations", "groups"), [([1, 1], 1), ([2, 1], 2), ([3, 2], 1)])
def test_a_nan_stays_in_a_transposed_window_of_dynamic_size(device, dilations, groups):
    model = parse(f"""g (float[2, 8, 9, 7] x, float[8, 3, H, W] w) => (y) {{
        y = ConvTranspose<strides=[2, 3], dilations={dilations}, pads=[2, 0, 1, 1],
                          output_padding=[1, 0], group={groups}>(x, w)
    }}""")
    x = noise(2, 8, 9, 7)
    x[0, 0, 4, 4], x[1, 7, 3, 1] = np.nan, np.inf
    windows = [(3, 4), (1, 1), (4, 2), (5, 7)]
    assert_matches_oracle(model, device, *({"x": x, "w": noise(8, 3, *size)} for size in windows))


def draw(op, device, *operands, **attributes):
    model, inputs = single_node(op, operands, **attributes)
    engine = build(model, device)
    return engine.run(inputs)["out0"], engine.run(inputs)["out0"]


def test_random_numbers_have_the_asked_distribution_and_differ_between_runs(device):
    first, second = draw("RandomNormal", device, shape=[200, 500], mean=3.0, scale=2.0)
    assert (first.mean(), first.std()) == pytest.approx((3, 2), abs=0.05)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.03
    coins, _ = draw("Bernoulli", device, np.full(100_000, 0.25, f32))
    assert coins.mean() == pytest.approx(0.25, abs=0.01)
    classes, _ = draw("Multinomial", device, np.log(f32([[1, 2, 7]])), sample_size=100_000)
    assert np.bincount(classes[0]) / classes.size == pytest.approx([0.1, 0.2, 0.7], abs=0.01)


def test_a_seed_repeats_its_numbers(device):
    first, second = draw("RandomUniform", device, shape=[10_000], low=2.0, high=4.0, seed=1.0)
    np.testing.assert_array_equal(first, second)
    assert (first.min(), first.mean(), first.max()) == pytest.approx((2, 3, 4), abs=0.03)
