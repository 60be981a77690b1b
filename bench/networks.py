"""The benchmark's architectures as PyTorch modules, and their export to ONNX."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from bench import exporting
from bench.models import Model
from bench.unet import UNet

Tensors = tuple[torch.Tensor, ...]


def _selecting(network: nn.Module, *keys: str) -> nn.Module:
    """The network with a tuple for its result: the chosen outputs, or else its only one."""

    def call(network: nn.Module, *inputs: torch.Tensor) -> Tensors:
        result = network(*inputs)
        return tuple(result[key] for key in keys) if keys else (result,)

    return exporting.Wrapper(network, call)


TINY_TRANSFORMER = {
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "num_attention_heads": 2,
    "intermediate_size": 256,
}


def _resnet50(model: Model) -> nn.Module:
    from torchvision.models.resnet import Bottleneck, ResNet, resnet50

    network = ResNet(Bottleneck, [2, 1, 1, 1], width_per_group=16) if model.tiny else resnet50()
    if model.pretrained:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        weights = hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")
        network.load_state_dict(load_file(weights))
    return _selecting(network)


def _transformer(model: Model, kind: str, hub_name: str, **config: int) -> nn.Module:
    sizes = config | (TINY_TRANSFORMER if model.tiny else {})
    return exporting.transformer(kind, hub_name, None if model.pretrained else sizes)


def _bert(model: Model) -> nn.Module:
    network = _transformer(model, "BertModel", "google-bert/bert-base-uncased")
    return _selecting(network, "last_hidden_state", "pooler_output")


def _vit(model: Model) -> nn.Module:
    kind, hub_name = "ViTForImageClassification", "google/vit-base-patch16-224"
    network = _transformer(model, kind, hub_name, num_labels=1000, image_size=model.shape[-1])
    return _selecting(network, "logits")


def drop_empty_masks() -> None:
    """Keeps a peer's ViT on flash attention, for the rest of this process.

    While it is compiled or captured, transformers gives it a mask that hides nothing, which makes
    it up to three times slower than eager.
    """
    from transformers.models.vit import modeling_vit

    vars(modeling_vit)["create_bidirectional_mask"] = lambda **_: None


def _segmentation(name: str) -> nn.Module:
    from torchvision.models import get_model

    return _selecting(get_model(name, weights=None, weights_backbone=None), "out")


def _classifier(name: str, **options: bool) -> nn.Module:
    from torchvision.models import get_model

    return _selecting(get_model(name, **options))


def _roberta(_: Model) -> nn.Module:
    from transformers import RobertaModel

    config: Any = RobertaModel.config_class
    return _selecting(RobertaModel(config(max_position_embeddings=514)), "last_hidden_state")


def _whisper(_: Model) -> nn.Module:
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    config: Any = WhisperEncoder.config_class
    base = config(d_model=512, encoder_layers=6, encoder_attention_heads=8, encoder_ffn_dim=2048)
    return _selecting(WhisperEncoder(base), "last_hidden_state")


ARCHITECTURES: dict[str, Callable[[Model], nn.Module]] = {
    "resnet50": _resnet50,
    "bert": _bert,
    "vit": _vit,
    "lraspp": lambda _: _segmentation("lraspp_mobilenet_v3_large"),
    "deeplabv3": lambda _: _segmentation("deeplabv3_resnet50"),
    "convnext": lambda _: _classifier("convnext_tiny"),
    "unet": lambda _: _selecting(UNet()),
    "roberta": _roberta,
    "whisper": _whisper,
    "efficientnet": lambda _: _classifier("efficientnet_b0"),
    "regnet": lambda _: _classifier("regnet_y_800mf"),
    "swin": lambda _: _classifier("swin_t"),
    "googlenet": lambda _: _classifier("googlenet", aux_logits=False, init_weights=False),
}


def _calibrate(norm: nn.BatchNorm2d, inputs: Tensors) -> None:
    # Scale without centring: subtracting each channel's true mean, as training does, makes a
    # random network chaotic, and it then amplifies rounding errors tenfold.
    power = inputs[0].square().mean()
    norm.get_buffer("running_mean").normal_(std=0.05).mul_(power.sqrt())
    norm.get_buffer("running_var").uniform_(0.8, 1.25).mul_(power)


@torch.no_grad()
def _condition(network: nn.Module) -> None:
    """Makes random weights behave like trained ones.

    Activations stay near 1, so fp16 neither overflows nor underflows, and no bias or scale is
    left at 0 or 1, where dropping it would go unnoticed.
    """
    for name, module in network.named_modules():
        if isinstance(module, nn.BatchNorm2d | nn.LayerNorm):
            ends_residual_branch = name.endswith("bn3")
            module.weight.uniform_(0.8, 1.2).mul_(0.3 if ends_residual_branch else 1.0)
        if isinstance(bias := getattr(module, "bias", None), nn.Parameter):
            bias.normal_(std=0.05)
        if isinstance(scale := getattr(module, "layer_scale", None), nn.Parameter):
            scale.uniform_(0.1, 0.3)
    norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
    if norms:
        hooks = [norm.register_forward_pre_hook(_calibrate) for norm in norms]
        network(torch.randn(1, 3, 224, 224))
        for hook in hooks:
            hook.remove()


def build(model: Model) -> nn.Module:
    """The model in float32 on the CPU. Equal seeds give equal weights in every process."""
    torch.manual_seed(model.seed or 0)
    network = ARCHITECTURES[model.name](model).eval().requires_grad_(False)
    if not model.pretrained:
        _condition(network)
    return network


def export(model: Model, path: Path) -> None:
    """Writes the model as one ONNX file, with PyTorch's default exporter."""
    signature = model.signature
    network = build(model).half() if model.half else build(model)
    # The exporter would take a batch of 1 for a constant.
    inputs = model.inputs((2, *model.shape[1:]))
    axes = {name: dict(enumerate(signature.dynamic_axes)) for name in inputs}
    exporting.export(network, inputs, path, axes, dynamo=True, outputs=signature.outputs)
