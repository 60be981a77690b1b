"""Makes the ONNX files of `bench.zoo`: downloads, exports from PyTorch, and ONNX Runtime's rewrites.

Each function writes one file. `small` takes few, narrow layers with seeded weights, and so needs no
download.
"""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torchvision.models.resnet import Bottleneck, ResNet
from torchvision.ops import nms

from bench.exporting import Wrapper, export, transformer
from bench.models import Arrays, Model

SMALL_ENCODER = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 128,
}
SMALL_TRANSFORMER = {"d_model": 64} | {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in {"layers": 2, "attention_heads": 4, "ffn_dim": 128}.items()
}


def _download(repository: str, file: str, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    path.symlink_to(hf_hub_download(repository, file))


def whisper_encoder(path: Path, inputs: Arrays, small: bool) -> None:
    whisper = transformer(
        "WhisperModel", "openai/whisper-tiny", SMALL_TRANSFORMER if small else None
    )
    export(Wrapper(whisper.encoder, lambda f, x: f(x)[0]), inputs, path, {}, dynamo=True)


def whisper_decoder(path: Path, inputs: Arrays, small: bool) -> None:
    _download("Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx", path)


def piper(path: Path, inputs: Arrays, small: bool) -> None:
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    _download("rhasspy/piper-voices", voice, path)


def gpt2(path: Path, inputs: Arrays, small: bool) -> None:
    sizes = {"n_embd": 64, "n_layer": 2, "n_head": 4} if small else None
    gpt = transformer("GPT2LMHeadModel", "openai-community/gpt2", sizes)
    network = Wrapper(gpt, lambda f, ids, mask: f(ids, attention_mask=mask, use_cache=False).logits)
    axes = {name: {0: "batch", 1: "length"} for name in inputs}
    export(network, inputs, path, axes, dynamo=True)


def detr(path: Path, inputs: Arrays, small: bool) -> None:
    backbone = {"model_type": "resnet", "depths": [1, 1], "hidden_sizes": [32, 64]}
    sizes = SMALL_TRANSFORMER | {"backbone_config": backbone} if small else None
    detector = transformer("DetrForObjectDetection", "facebook/detr-resnet-50", sizes)
    network = Wrapper(detector, lambda f, x: f(x)[:2])
    export(network, inputs, path, {"image": {2: "height", 3: "width"}}, dynamo=False)


def wav2vec2(path: Path, inputs: Arrays, small: bool) -> None:
    sizes = SMALL_ENCODER | {"conv_dim": [32] * 7} if small else None
    recogniser = transformer("Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h", sizes)
    network = Wrapper(recogniser, lambda f, x: f(x).logits)
    export(network, inputs, path, {"audio": {0: "batch", 1: "samples"}}, dynamo=False)


def dinov2(path: Path, inputs: Arrays, small: bool) -> None:
    dino = transformer("Dinov2Model", "facebook/dinov2-small", SMALL_ENCODER if small else None)
    axes = {"image": {0: "batch", 2: "height", 3: "width"}}
    export(Wrapper(dino, lambda f, x: f(x)[:2]), inputs, path, axes, dynamo=True)


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, 1)
    nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


def _detect(layers: nn.ModuleDict, image: torch.Tensor) -> Any:
    fine = layers["stem"](image)
    coarse = layers["down"](fine)
    coarse = layers["mix"](torch.cat([coarse, nn.functional.max_pool2d(coarse, 5, 1, 2)], 1))
    fine = layers["join"](torch.cat([fine, nn.functional.interpolate(coarse, scale_factor=2)], 1))
    rows = []
    for features, stride in ((fine, 8), (coarse, 16)):
        y, x = torch.meshgrid([torch.arange(n) for n in features.shape[2:]], indexing="ij")
        raw = layers["head"](features)[0].flatten(1).T
        centre = torch.stack([x, y], -1).view(-1, 2) + 0.5
        reach = raw[:, :4].sigmoid() * 6
        box = torch.cat([centre - reach[:, :2], centre + reach[:, 2:]], 1) * stride
        rows.append(torch.cat([box, raw[:, 4:]], 1))
    found = torch.cat(rows)
    scores, classes = found[:, 4:].max(1)
    keep = scores > 0.3
    boxes, scores, classes = found[keep, :4], scores[keep], classes[keep]
    best = nms(boxes, scores, 0.45)[:20]
    return boxes[best], scores[best], classes[best]


def yolo(path: Path, inputs: Arrays, small: bool) -> None:
    layers = {
        "stem": nn.Sequential(_block(3, 16, 2), _block(16, 32, 2), _block(32, 64, 2)),
        "down": _block(64, 64, 2),
        "mix": _block(128, 64),
        "join": _block(128, 64),
        "head": nn.Conv2d(64, 4 + 8, 1),
    }
    axes = {"image": {2: "height", 3: "width"}}
    export(Wrapper(nn.ModuleDict(layers), _detect), inputs, path, axes, dynamo=False)


def mask_rcnn(path: Path, inputs: Arrays, small: bool) -> None:
    from torchvision.models.detection import MaskRCNN, backbone_utils

    backbone = backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    limits = {"rpn_post_nms_top_n_test": 50, "box_detections_per_img": 10}
    detector = MaskRCNN(backbone, num_classes=4, min_size=192, max_size=320, **limits)
    network = Wrapper(detector, lambda f, x: tuple(f([x])[0].values()))
    export(network, inputs, path, {"image": {1: "height", 2: "width"}}, dynamo=False)


def unet(path: Path, inputs: Arrays, small: bool) -> None:
    from diffusers import UNet2DConditionModel

    denoiser = UNet2DConditionModel(
        block_out_channels=(64, 128),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        cross_attention_dim=64,
    )
    axes = {"latent": {0: "batch", 2: "height", 3: "width"}, "text": {0: "batch"}}
    export(Wrapper(denoiser, lambda f, *x: f(*x)[0]), inputs, path, axes, dynamo=False)


def vae(path: Path, inputs: Arrays, small: bool) -> None:
    from diffusers import AutoencoderKL

    autoencoder = AutoencoderKL(
        block_out_channels=(32, 64),
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
    )
    axes = {"image": {2: "height", 3: "width"}}
    export(Wrapper(autoencoder, lambda f, x: f(x)[0]), inputs, path, axes, dynamo=True)


def _recognise(layers: nn.ModuleDict, image: torch.Tensor) -> torch.Tensor:
    columns = layers["features"](image).mean(2).permute(2, 0, 1)
    return layers["letters"](layers["lstm"](columns)[0]).log_softmax(2)


def lstm_recogniser(path: Path, inputs: Arrays, small: bool) -> None:
    features = [_block(1, 32), nn.MaxPool2d(2), _block(32, 64), nn.MaxPool2d(2), _block(64, 128)]
    layers: dict[str, Any] = {
        "features": nn.Sequential(*features),
        "lstm": nn.LSTM(128, 128, num_layers=2, bidirectional=True),
        "letters": nn.Linear(256, 37),
    }
    nn.init.normal_(layers["letters"].weight)  # Or every letter would be almost equally likely.
    axes = {"image": {0: "batch", 3: "width"}}
    export(Wrapper(nn.ModuleDict(layers), _recognise), inputs, path, axes, dynamo=False)


def minilm_int8(path: Path, inputs: Arrays, small: bool) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(Model("minilm").onnx().resolve(), path)


def resnet50_qdq(path: Path, inputs: Arrays, small: bool) -> None:
    from onnxruntime import quantization

    class Calibration(quantization.CalibrationDataReader):
        pending = iter([inputs])

        def get_next(self) -> Arrays | None:
            return next(self.pending, None)

    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "floats.onnx") if small else Model("resnet50").onnx()
        if small:
            network = ResNet(Bottleneck, [2, 1, 1, 1], num_classes=10, width_per_group=16)
            export(
                Wrapper(network, lambda f, x: f(x)),
                inputs,
                source,
                {"x": {0: "batch"}},
                dynamo=False,
            )
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            source, path, Calibration(), per_channel=True, activation_type=unsigned
        )


def minilm_int4(path: Path, inputs: Arrays, small: bool) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(str(Model("minilm").onnx().resolve()), block_size=32)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def minilm_fused(path: Path, inputs: Arrays, small: bool) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    fused = optimize_model(str(Model("minilm").onnx().resolve()), "bert", 12, 384)
    fused.save_model_to_file(str(path))
