"""The models of `bench.zoo`, as both of PyTorch's exporters and ONNX Runtime's tools write them."""

import numpy as np
import pytest

import snugrt
from bench import zoo
from bench.measure import relative_error

FULL_SIZE = pytest.mark.full_size
SMALL = [
    pytest.param(name, not entry.downloaded, id=f"{name}-quick")
    for name, entry in zoo.ZOO.items()
    if not entry.downloaded or name.startswith("minilm")
]
LARGE = [pytest.param(name, False, id=name, marks=FULL_SIZE) for name in zoo.ZOO]


@pytest.mark.parametrize(("name", "small"), SMALL + LARGE)
def test_matches_onnx_runtime(name, small, device):
    assert zoo.check(name, zoo.onnx_file(name, small), device, "fp32") < 1e-4


def test_the_check_of_roundings_notices_an_error_far_below_one_step():
    with pytest.raises(ValueError, match=r"layer\.0/attention.* lies 0\.5\d+ steps from its value"):
        zoo.check("minilm_int8", zoo.onnx_file("minilm_int8"), "cpu", "fp16")


@pytest.mark.parametrize(("name", "layers"), [("gpt2", 2), ("wav2vec2", 2), ("dinov2", 2)])
def test_sizes_that_follow_from_others_do_not_stop_fusion(name, layers):
    steps = snugrt.compile(zoo.onnx_file(name, small=True), "cpu").steps
    assert sum(step.name == "attention" for step in steps) == layers
    assert sum(bool(step.name) for step in steps) < 20 + 10 * layers


@FULL_SIZE
def test_flan_t5_in_fp16_stays_close_or_fails_naming_the_node(device, tmp_path):
    import transformers

    from bench import exporting

    name, path = "google/flan-t5-base", tmp_path / "encoder.onnx"
    text = "Translate English to German: The house is wonderful."
    inputs = {"ids": np.array([transformers.AutoTokenizer.from_pretrained(name)(text).input_ids])}
    encoder = transformers.T5EncoderModel.from_pretrained(name)
    exporting.export(
        exporting.Wrapper(encoder, lambda f, x: f(x)[0]), inputs, path, {}, dynamo=False
    )
    exact = snugrt.compile(path, device, precision="fp32").run(inputs).values()
    try:
        halves = snugrt.compile(path, device, precision="fp16").run(inputs).values()
    except snugrt.Error as error:
        assert "/DenseReluDense/" in str(error)
    else:
        assert relative_error(halves, exact) < 1e-2
