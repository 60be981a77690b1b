"""Real architectures, made small and given random weights, against eager PyTorch."""

import copy

import diffusers
import pytest
import timm
import torch
import torchvision
import transformers
from torch.utils import _pytree as pytree

import snugrt.torch

TEXT = {"vocab_size": 99, "hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
TEXT |= {"num_hidden_layers": 1}
T5 = {"vocab_size": 99, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4}


def image(size=32):
    return {"x": torch.randn(2, 3, size, size)}


def text(length=9, **more):
    mask = torch.arange(length) < torch.tensor([[length], [length - 3]])
    return {"input_ids": torch.randint(99, (2, length)), "attention_mask": mask.long(), **more}


def resnet():
    return torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1, 1, 1, 1]), image()


def mobilenet():
    return torchvision.models.mobilenet_v3_small(width_mult=0.5), image()


def shufflenet():
    return torchvision.models.ShuffleNetV2([1, 2, 1], [8, 16, 32, 64, 64]), image()


def densenet():
    return torchvision.models.DenseNet(8, (2, 2), 16), image()


def swin():
    return torchvision.models.SwinTransformer([4, 4], 16, [2, 1], [2, 2], [3, 3]), image()


def vision_transformer():
    return torchvision.models.VisionTransformer(32, 8, 1, 2, 32, 64), image()


def convnext():
    return timm.create_model("convnextv2_atto", depths=(1, 1, 1, 1), dims=(8, 16, 24, 32)), image()


def efficientnet():
    return timm.create_model("test_efficientnet", pad_type="same"), image(33)


def eva():
    sizes = {"img_size": 28, "embed_dim": 48, "depth": 1}
    return timm.create_model("eva02_tiny_patch14_224", **sizes), image(28)


def bert():
    return transformers.BertModel(transformers.BertConfig(**TEXT)), text()


def gpt2():
    config = transformers.GPT2Config(vocab_size=99, n_embd=32, n_layer=1, n_head=4)
    return transformers.GPT2LMHeadModel(config), text(use_cache=False)


def llama():
    config = transformers.LlamaConfig(**TEXT, num_key_value_heads=2)
    return transformers.LlamaForCausalLM(config), text(use_cache=False)


def t5():
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(**T5))
    return model, text(decoder_input_ids=torch.randint(99, (2, 4)), use_cache=False)


def clip():
    return transformers.CLIPTextModel(transformers.CLIPTextConfig(**TEXT, eos_token_id=2)), text()


def randomized(model):
    """Layers that start at zero or one would hide mistakes."""
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point():
                noise = 0.05 * torch.randn_like(tensor)
                tensor += noise.abs() if "running_var" in name else noise
    return model.eval()


def error(actual, expected):
    assert pytree.tree_structure(actual) == pytree.tree_structure(expected)
    pairs = zip(pytree.tree_leaves(actual), pytree.tree_leaves(expected), strict=True)
    errors = [(a.cpu().double() - b.cpu()).norm() / b.double().norm().cpu() for a, b in pairs]
    return torch.stack(errors).max().item()


@pytest.fixture(autouse=True)
def _seeded_inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.mark.parametrize(
    "make",
    [
        *(resnet, mobilenet, shufflenet, densenet, swin, vision_transformer),
        *(convnext, efficientnet, eva),
        *(bert, gpt2, llama, t5, clip),
    ],
)
def test_a_model_compiles_whole_and_matches_eager_pytorch(make, device):
    model, inputs = make()
    expected = randomized(model)(**inputs)
    inputs = pytree.tree_map_only(torch.Tensor, lambda x: x.to(device), inputs)
    program = torch.export.export(model.to(device), (), inputs)
    for weights in ("share", "copy"):
        options = {"weights": weights, "precision": "fp32", "require_full_compilation": True}
        assert error(snugrt.torch.compile(program, **options)(**inputs), expected) < 1e-4


def test_a_model_follows_its_inputs_to_new_lengths(device):
    model = randomized(bert()[0])
    compiled = snugrt.torch.compile(model, device=device, precision="fp32")
    for length in (9, 12, 5, 40):
        inputs = text(length)
        assert error(compiled(**inputs), model(**inputs)) < 1e-4
    assert len(compiled.engines) == 2, "one for the first length, then one for any"


@pytest.mark.parametrize("make", [densenet, bert])
def test_the_backend_compiles_a_model_whole(make, device):
    model, inputs = make()
    expected = randomized(model)(**inputs)
    options = {"require_full_compilation": True, "precision": "fp32"}
    compiled = torch.compile(model.to(device), backend="snugrt", fullgraph=True, options=options)
    assert error(compiled(**{name: x.to(device) for name, x in inputs.items()}), expected) < 1e-4


def flux(heads=2):
    sizes = {"num_layers": 1, "num_single_layers": 2, "num_attention_heads": heads}
    sizes |= {"in_channels": 16, "attention_head_dim": 32, "axes_dims_rope": (8, 12, 12)}
    sizes |= {"joint_attention_dim": 32, "pooled_projection_dim": 32}
    return randomized(diffusers.FluxTransformer2DModel(**sizes, guidance_embeds=True))


def flux_inputs(dtype, device, pixels=64, words=16):
    torch.manual_seed(1)
    inputs = {
        "hidden_states": torch.randn(1, pixels, 16),
        "encoder_hidden_states": torch.randn(1, words, 32),
        "pooled_projections": torch.randn(1, 32),
        "timestep": torch.tensor([0.25]),
        "guidance": torch.tensor([4.0]),
        "img_ids": torch.randint(8, (pixels, 3)),
        "txt_ids": torch.zeros(words, 3),
    }
    return {name: x.bfloat16().to(device, dtype) for name, x in inputs.items()}


def test_the_result_stands_in_for_a_flux_pipelines_transformer(device):
    decoder = diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4, shift_factor=0.1)
    absent = dict.fromkeys(("text_encoder", "tokenizer", "text_encoder_2", "tokenizer_2"))
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
    pipe = diffusers.FluxPipeline(scheduler, decoder.eval(), transformer=flux(), **absent).to(
        device
    )
    prompt = {"prompt_embeds": torch.randn(1, 7, 32), "pooled_prompt_embeds": torch.randn(1, 32)}
    prompt = {name: x.to(device) for name, x in prompt.items()}

    def draw():
        settings = {"height": 16, "width": 16, "num_inference_steps": 3, "output_type": "pt"}
        return pipe(**prompt, **settings, generator=torch.Generator().manual_seed(0)).images

    expected = draw()
    options = {"require_full_compilation": True, "precision": "fp32"}
    pipe.transformer = snugrt.torch.compile(pipe.transformer, **options)
    pipe.vae.decoder = snugrt.torch.compile(pipe.vae.decoder, **options)
    assert error(draw(), expected) < (1e-4 if device == "cpu" else 2e-3)  # cuDNN uses TF32.
    assert len(pipe.transformer.engines) == len(pipe.vae.decoder.engines) == 1


def test_flux_keeps_its_accuracy_in_bf16_and_stays_close_in_fp8(device):
    model, inputs = flux(heads=4).to(device, torch.bfloat16), flux_inputs(torch.bfloat16, device)
    exact = copy.deepcopy(model).float()(**flux_inputs(torch.float32, device))
    program = torch.export.export(model, (), inputs)
    assert error(snugrt.torch.compile(program)(**inputs), exact) < 1.5 * error(
        model(**inputs), exact
    )
    assert error(snugrt.torch.compile(program, precision="fp8")(**inputs), exact) < 0.08


def test_flux_takes_new_numbers_of_pixels_and_words(device):
    model, free = flux(heads=4), torch.export.Dim.DYNAMIC
    inputs = flux_inputs(torch.float32, "cpu")
    shapes = dict.fromkeys(inputs) | {"img_ids": {0: free}, "txt_ids": {0: free}}
    shapes |= {"hidden_states": {1: free}, "encoder_hidden_states": {1: free}}
    program = torch.export.export(model, (), inputs, dynamic_shapes=shapes)
    for precision, tolerance in (("fp32", 1e-4), ("fp8", 0.08)):
        compiled = snugrt.torch.compile(program, device=device, precision=precision)
        for sizes in ((64, 16), (21, 3), (5, 40)):
            inputs = flux_inputs(torch.float32, "cpu", *sizes)
            assert error(compiled(**inputs), model(**inputs)) < tolerance


def test_flux_in_eight_parts_needs_no_more_scratch(device):
    model, inputs = flux().to(device), flux_inputs(torch.float32, device)
    program = torch.export.export(model, (), inputs)
    whole, split = (snugrt.torch.compile(program, parts=n, precision="fp32") for n in (1, 8))
    assert len(split.engines) == 8
    assert error(split(**inputs), whole(**inputs)) < 1e-5
    largest = max(engine.plan().scratch_bytes for engine in split.engines)
    assert largest <= whole.engines[0].plan().scratch_bytes
