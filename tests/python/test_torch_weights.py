"""Sharing, copying and replacing a module's weights, and what the cache makes of them."""

import copy
import gc
import json
import weakref
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.export import export
from torch.testing import assert_close

import snugrt

each_mode = pytest.mark.parametrize("weights", ["share", "copy", "take"])


class Net(nn.Module):
    """Has weights that get folded, transposed, tied and baked in, and one left to PyTorch."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.conv, self.norm = nn.Conv1d(4, 8, 3), nn.BatchNorm1d(8)
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
        self.second.weight = self.first.weight
        self.gain, self.shift = nn.Parameter(torch.rand(())), nn.Parameter(torch.rand(8))
        self.norm.running_var += torch.rand(8)
        self.eval().requires_grad_(False)

    def forward(self, x):
        return self.second(self.first(self.norm(self.conv(x)).mT).atan2(self.shift)) * self.gain


X = torch.randn(2, 4, 6, generator=torch.Generator().manual_seed(0))


def build(model, device, **options):
    options = {"precision": "fp32", "torch_executed_ops": ["aten.atan2"], **options}
    return snugrt.torch.compile(model.to(device), (X,), device=device, **options)


@each_mode
def test_a_refit_equals_a_fresh_compile_and_can_be_undone(weights, device):
    model, other = Net(0), Net(1).state_dict()
    compiled, twin = build(model, device, weights=weights), build(Net(0), device, weights=weights)
    first = compiled(X)
    assert_close(first, Net(0)(X))
    compiled.refit(other)
    other["shift"] += 1  # The refit took a copy.
    assert torch.equal(compiled(X), build(Net(1), device, weights=weights)(X))
    assert_close(compiled(X), Net(1)(X))
    assert torch.equal(twin(X), first)
    assert_close(model.state_dict(), Net(0).state_dict(), check_device=False)
    compiled.refit(Net(0))
    assert torch.equal(compiled(X), first)


@pytest.mark.parametrize("weights", ["share", "copy"])
def test_a_bad_refit_changes_nothing(weights, device):
    compiled, good = build(Net(0), device, weights=weights), Net(1).state_dict()
    first = compiled(X)
    for bad, cause in [
        ({"missing": torch.ones(8)}, "no such weight"),
        ({"shift": torch.ones(9)}, r"'shift'.*\[9\]"),
        ({"shift": torch.ones(8).half()}, "float16"),
        ({"second.weight": torch.ones(8, 8)}, "tied"),
    ]:
        with pytest.raises(snugrt.Error, match=cause):
            compiled.refit(good | bad)
        assert torch.equal(compiled(X), first)


@each_mode
def test_a_change_to_the_module_never_gives_a_mix_of_old_and_new(weights, device):
    model = Net(0)
    compiled = build(model, device, weights=weights)
    model.load_state_dict(Net(1).state_dict())
    assert_close(compiled(X), Net(1)(X))

    # PyTorch does not record writes through .data: shared weights show them all, and copies none.
    for name, tensor in Net(2).state_dict().items():
        model.state_dict(keep_vars=True)[name].data.copy_(tensor)
    assert_close(compiled(X), Net(2 if weights == "share" else 1)(X))
    compiled.refit()
    assert_close(compiled(X), Net(2)(X))

    model.shift = nn.Parameter(model.shift + 1)
    assert_close(compiled(X), copy.deepcopy(model).cpu()(X))
    model.first = nn.Identity()
    assert_close(compiled(X), copy.deepcopy(model).cpu()(X))


def test_new_weights_at_an_old_address_are_noticed():
    model, x, memory = nn.Linear(4, 4), torch.randn(2, 4), np.ones((4, 4), np.float32)
    model.weight.data = torch.from_numpy(memory)
    compiled = snugrt.torch.compile(model, x, weights="copy")
    model.weight.data = torch.zeros(4, 4)
    memory += 1
    model.weight.data = torch.from_numpy(memory)
    assert_close(compiled(x), model(x))


@pytest.mark.parametrize("weights", ["share", "copy"])
def test_another_view_of_a_weights_memory_is_noticed(weights):
    model, x = nn.Linear(4, 4, bias=False), torch.randn(2, 4)
    compiled = snugrt.torch.compile(model, x, weights=weights)
    for view in (lambda w: w.T, lambda w: w[:3]):
        model.weight.data = view(model.weight.data)
        assert_close(compiled(x), model(x))


def test_a_module_that_refers_to_its_compilation_is_freed():
    model = nn.Linear(4, 4)
    model.users = []
    model.users.append(snugrt.torch.compile(model))
    model.users[0](torch.ones(4))
    compiled = weakref.ref(model.users[0])
    del model
    gc.collect()
    assert compiled() is None


def test_a_shared_weight_that_is_not_dense_keeps_up_with_the_others(device):
    model, x = nn.Linear(4, 4, device=device), torch.randn(2, 4, device=device)
    model.weight.data = torch.randn(4, 8, device=device)[:, ::2]
    compiled = snugrt.torch.compile(model, x, weights="share", precision="fp32")
    for weight in model.parameters():
        weight.data += 1
    assert_close(compiled(x), model(x))


def test_a_refit_is_converted_with_the_module():
    compiled = snugrt.torch.compile(Net(0), X)
    compiled.refit(Net(1))
    assert_close(compiled.double()(X.double()), Net(1).double()(X.double()))


def test_a_module_that_changes_its_type_is_compiled_again():
    model = Net(0)
    compiled, program = snugrt.torch.compile(model, X), snugrt.torch.compile(export(model, (X,)))
    compiled.double()
    assert_close(compiled(X.double()), model(X.double()))
    with pytest.raises(snugrt.Error, match="export the model again"):
        program(X)


def test_calls_beside_refits_see_one_set_of_weights_or_the_other(device):
    compiled, sets = build(Net(0), device), [Net(seed).state_dict() for seed in (1, 0)]
    first = compiled(X)
    with ThreadPoolExecutor(3) as pool:
        calls = [pool.submit(compiled, X) for _ in range(300)]
        while not calls[-1].done():
            sets.reverse()
            compiled.refit(sets[0])
    compiled.refit(Net(1))
    second = compiled(X)
    assert all(call.result().equal(first) or call.result().equal(second) for call in calls)


def test_a_refit_outlives_a_change_of_mode():
    compiled = snugrt.torch.compile(Net(0).train(), X)
    compiled.refit(Net(1))
    assert_close(compiled.eval()(X), Net(1)(X))


@each_mode
def test_a_model_made_in_inference_mode_works(weights):
    with torch.inference_mode():
        compiled = build(Net(0), "cpu", weights=weights)
        compiled.refit(Net(1))
        assert_close(compiled(X), Net(1)(X))


def saved(model, path):
    save_file({name: tensor.clone() for name, tensor in model.state_dict().items()}, path)
    return path


def test_weights_come_from_safetensors_and_a_stripped_engine_takes_them_too(device, tmp_path):
    with torch.device("meta"):
        hollow = Net(0)
    with pytest.raises(snugrt.Error, match="state_dict="):
        snugrt.torch.compile(hollow, X, device=device)
    path = saved(Net(1), tmp_path / "1.safetensors")
    compiled = snugrt.torch.compile(hollow, X, device=device, state_dict=path, precision="fp32")
    assert_close(compiled(X), Net(1)(X))
    compiled.refit(saved(Net(2), tmp_path / "2.safetensors"))
    assert_close(compiled(X), Net(2)(X))

    compiled.save(tmp_path / "stripped.snug", weights=False)
    engine = snugrt.load(tmp_path / "stripped.snug", device)
    engine.refit({weight.name: Net(2).state_dict()[weight.name] for weight in engine.weights})
    assert_close(engine.run({"x": X})["output"], Net(2)(X))


def test_an_engine_from_a_program_takes_a_whole_state_dict(device):
    model = Net(0)
    engine = snugrt.compile(export(model, (X,)), device, precision="fp32")
    engine.refit(Net(1).state_dict())
    assert_close(engine.run({"x": X})["output"], Net(1)(X))
    engine.refit({"second.weight": model.second.weight.numpy()})
    expected = Net(1)
    expected.first.weight.copy_(model.first.weight)
    assert_close(engine.run({"x": X})["output"], expected(X))


def perceptron(seed=0, width=8, slope=0.1):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(6, width), nn.LeakyReLU(slope), nn.Linear(width, 3))


@pytest.mark.parametrize("weights", ["share", "copy"])
def test_the_cache_is_keyed_on_the_program_and_not_on_its_weights(weights, device, tmp_path):
    def hits(model, x=X, **options):
        settings = {"cache_dir": tmp_path, "weights": weights, "precision": "fp32", **options}
        compiled = snugrt.torch.compile(copy.deepcopy(model).to(device), x, **settings)
        assert_close(compiled(x), model(x))
        return compiled.cache_hit

    assert not hits(perceptron())
    assert hits(perceptron(seed=1))
    assert not hits(perceptron(width=9))
    assert not hits(perceptron(slope=0.2))
    assert not hits(perceptron(), X[:1])
    assert not hits(perceptron().double(), X.double())
    assert not hits(perceptron(), fusion=False)


UP, DOWN = torch.randn(8, 2), torch.randn(2, 8)


def peft_folder(folder):
    tensors = {
        "base_model.model.first.lora_A.weight": DOWN,
        "base_model.model.first.lora_B.weight": UP,
    }
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(
        json.dumps({"r": 2, "lora_alpha": 6}, indent=1), "utf-8-sig", newline="\r\n"
    )
    return folder


def diffusers_file(folder):
    tensors = {"transformer.first.lora_A.weight": DOWN, "transformer.first.lora_B.weight": UP}
    metadata = {"lora_adapter_metadata": json.dumps({"transformer.lora_alpha": 6})}
    save_file(tensors, folder / "lora.safetensors", metadata)
    return folder / "lora.safetensors"


def kohya_tensors(folder):
    tensors = {"lora_down.weight": DOWN, "lora_up.weight": UP, "alpha": torch.tensor(6)}
    return {f"lora_unet_first.{key}": tensor for key, tensor in tensors.items()}


@pytest.mark.parametrize(
    ("weights", "lora"), [("share", peft_folder), ("copy", diffusers_file), ("take", kohya_tensors)]
)
def test_a_lora_merges_and_comes_off_exactly(weights, lora, device, tmp_path):
    compiled, merged = build(Net(0), device, weights=weights), Net(0)
    first = compiled(X)
    merged.first.weight += 0.1 * (6 / 2) * UP @ DOWN
    compiled.merge_lora(lora(tmp_path), scale=0.1)
    assert_close(compiled(X), merged(X))
    for bad, cause in [
        ({"third.lora_A.weight": DOWN, "third.lora_B.weight": UP}, "no layer 'third'"),
        ({"first.lora_A.weight": DOWN}, "lacks one"),
        ({"first.lora_A.weight": UP, "first.lora_B.weight": UP}, "does not fit"),
        ({"first.lora_magnitude_vector": UP}, "no factor"),
    ]:
        with pytest.raises(snugrt.Error, match=cause):
            compiled.merge_lora(bad)
    assert_close(compiled(X), merged(X))
    compiled.remove_lora()
    assert torch.equal(compiled(X), first)


def test_a_lora_never_lands_on_a_layer_with_a_similar_name():
    model = nn.Sequential(OrderedDict(blocks=nn.Sequential(nn.Linear(8, 8)), out=nn.Linear(8, 8)))
    compiled = snugrt.torch.compile(model, torch.ones(8))
    for layers in (["single_blocks.0"], ["blocks.7.out"], ["unet.out", "text_encoder.blocks.0"]):
        lora = {f"{layer}.lora_A.weight": DOWN for layer in layers}
        with pytest.raises(snugrt.Error, match=r"no layer|prefix="):
            compiled.merge_lora(lora | {f"{layer}.lora_B.weight": UP for layer in layers})


def test_a_lora_for_transposed_weights_is_transposed(tmp_path):
    compiled, merged = build(Net(0), "cpu"), Net(0)
    (peft_folder(tmp_path) / "adapter_config.json").write_text('{"fan_in_fan_out": true}')
    compiled.merge_lora(tmp_path)
    merged.first.weight += (UP @ DOWN).T
    assert_close(compiled(X), merged(X))


def held_bytes(device):
    if device == "cuda":
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved() + snugrt.memory("cuda").used_bytes
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("RssAnon:")[2].split()[0])


@pytest.mark.parametrize("weights", ["auto", "take"])
@pytest.mark.unsanitized("it measures the process's memory")
def test_there_is_no_second_copy_of_the_weights(weights, device):
    model = nn.Sequential(*(nn.Linear(3072, 3072, device=device) for _ in range(3)))
    x = torch.randn(2, 3072, device=device)
    snugrt.torch.compile(perceptron().to(device), X)(X)  # Loads all the code.
    with torch.no_grad():
        expected, before = model(x), held_bytes(device)
    compiled = snugrt.torch.compile(model, x, weights=weights, precision="fp32")
    assert_close(compiled(x), expected)
    assert held_bytes(device) - before < model[0].weight.nbytes


def test_fp8_equals_pytorchs_own_rounding_with_row_scales(device):
    def rounded(rows):
        scales = rows.abs().amax(1, keepdim=True).clamp(min=1e-30) * (1 / 448)
        return (rows * (1 / scales)).to(torch.float8_e4m3fn).double() * scales

    torch.manual_seed(0)
    model = nn.Linear(256, 128, bias=False).requires_grad_(False)
    x = torch.randn(40, 256) * torch.logspace(-6, 6, 40)[:, None] * torch.logspace(-6, 0, 256)
    x[3] = 0
    compiled = snugrt.torch.compile(model, x, precision="fp8", device=device)
    for _ in range(2):
        expected = rounded(x) @ rounded(model.weight).T
        # Tensor cores keep about 14 bits of an fp8 sum. Rounding to fp8 itself costs 4e-2.
        assert ((compiled(x) - expected).norm(dim=1) <= 2e-3 * expected.norm(dim=1)).all()
        model.weight.normal_()
    x[5, 7] = float("inf")
    assert compiled(x).isfinite().all(1).tolist() == [row != 5 for row in range(40)]


class Parallel(nn.Module):
    """Attention and a perceptron side by side, as in FLUX's single blocks."""

    def __init__(self):
        super().__init__()
        self.qkv, self.up, self.down = nn.Linear(128, 384), nn.Linear(128, 256), nn.Linear(384, 128)

    def forward(self, x, bias):
        q, k, v = self.qkv(x).unflatten(2, (3, 2, 64)).permute(2, 0, 3, 1, 4)
        wide = nn.functional.gelu(self.up(x))
        q, k = (nn.functional.rms_norm(each, (64,)) for each in (q, k))
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2)
        return self.down(torch.cat([mixed.flatten(2), wide], 2))


def test_fp8_scales_that_are_known_beforehand_cover_any_input(device):
    torch.manual_seed(0)
    model, x = Parallel().requires_grad_(False), torch.randn(4, 24, 128)
    x[0] = model.up.weight[:24] * 50  # These rows reach the bound itself.
    x[1] *= 1e9
    x[2, :, 5] *= 300
    model.up.weight[7] *= 20
    model.down.bias.zero_()
    bias, batch = torch.zeros(4, 1, 24, 24), {0: torch.export.Dim("batch")}
    options = {"precision": "fp8", "device": device, "dynamic_shapes": (batch, batch)}
    compiled = snugrt.torch.compile(model, (x, bias), **options)
    steps = [step for step in compiled.engines[0].steps if step.name.startswith("reduce")]
    assert not [step for step in steps if any("gelu" in source for source in step.sources)]
    for _ in range(2):
        expected = model(x, bias)
        assert ((compiled(x, bias) - expected).norm(dim=2) < 0.15 * expected.norm(dim=2)).all()
        model.up.weight *= 100
    bias[3, 0, 2, 0] = float("nan")
    assert compiled(x, bias).isnan().any(2).nonzero().tolist() == [[3, 2]]


def test_fp8_keeps_sequences_apart_that_lie_along_the_axis_of_heads(device):
    class Heads(Parallel):
        def forward(self, x):
            values = self.up(x)[None]
            mixed = nn.functional.scaled_dot_product_attention(x[None], x[None], values[..., :128])
            return self.qkv(mixed[0])

    torch.manual_seed(0)
    x = torch.randn(2, 24, 128)
    compiled = snugrt.torch.compile(Heads(), x, precision="fp8", device=device)
    before = compiled(x)
    x[1] *= 1e6
    assert torch.equal(compiled(x)[0], before[0])


@pytest.mark.parametrize("target", ["sm_86", "sm_89", "sm_90a"])
def test_fp8_compiles_for_gpus_with_and_without_it(target):
    program = export(nn.Linear(256, 256, dtype=torch.bfloat16), (torch.ones(64, 256).bfloat16(),))
    engine = snugrt.compile(program, target=target, precision="fp8")
    bytes_a_weight = engine.plan().weights_bytes / 256**2
    assert bytes_a_weight < (2.1 if target == "sm_86" else 1.1)
