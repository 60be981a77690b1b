"""How a compiled module is called, what falls back to PyTorch, and the options."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim, export
from torch.testing import assert_close

import snugrt


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.layer, self.function = nn.Linear(4, 4), function

    def forward(self, x, *rest, **keywords):
        return self.function(self.layer, x, *rest, **keywords)


def compiled_strictly(model, *example, **options):
    return snugrt.torch.compile(model, *example, precision="fp32", **options)


def test_nested_arguments_keywords_and_outputs(device):
    def nested(layer, x, pair, *, scale, extra, name):
        y = layer(x) * scale + pair[0] - extra["b"]
        return {"y": y, "more": (y, None, [pair[1], 3, layer.bias]), "name": name}

    model = Function(nested).to(device)
    x, a, b = torch.randn(3, 2, 4, device=device)
    compiled = compiled_strictly(model, (x, (a, a)), {"scale": 2, "extra": {"b": b}, "name": "n"})
    for scale, engines in ((2, 1), (2, 1), (3, 2)):
        call = {"name": "n", "extra": {"b": x}, "scale": scale}
        actual, expected = compiled(b, (a, x), **call), model(b, (a, x), **call)
        assert actual.pop("name") == expected.pop("name")
        assert_close(actual, expected)
        assert len(compiled.engines) == engines


def test_a_result_is_the_callers_and_strides_do_not_matter(device):
    model = nn.Conv2d(4, 4, 3).to(device, memory_format=torch.channels_last).double()
    x = torch.randn(2, 4, 6, 6, device=device).double()
    last = x.to(memory_format=torch.channels_last)
    compiled = snugrt.torch.compile(model, (last,), weights="share")
    first = compiled(last)
    assert_close(compiled(x.mT), model(x.mT))
    assert_close(first, model(last), check_stride=True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((torch.ones(9, 4), 2), "outside the exported range"),
        ((torch.ones(3, 5), 2), "axis 1 of 'x' is 5"),
        ((torch.ones(3, 4).double(), 2), "must be a torch.float32 tensor"),
        ((torch.ones(3, 4), 3), "exported for rest_0=2"),
        ((torch.ones(3, 4),), "takes the arguments"),
    ],
)
def test_a_program_refuses_calls_that_it_was_not_exported_for(arguments, cause):
    model = Function(lambda layer, x, scale: layer(x) * scale)
    shapes = ({0: Dim("batch", max=8)}, (None,))
    compiled = snugrt.torch.compile(export(model, (torch.ones(3, 4), 2), dynamic_shapes=shapes))
    with pytest.raises(snugrt.Error, match=cause):
        compiled(*arguments)
    for x in (torch.randn(1, 4), torch.randn(8, 4), torch.randn(0, 4)):
        assert_close(compiled(x, 2), model(x, 2))


def test_a_branch_on_a_size_is_never_taken_for_granted():
    model = Function(lambda layer, x: layer(x) if len(x) % 2 else -x if len(x) < 9 else x + 1)
    compiled = snugrt.torch.compile(model)
    for x in (torch.randn(n, 4) for n in (3, 5, 4, 1, 7, 10, 6)):
        assert_close(compiled(x), model(x))


def test_a_squeeze_of_a_size_that_varies_is_never_taken_for_granted():
    model, shapes = Function(lambda layer, x: x.squeeze()), ({0: Dim("batch")},)
    program = export(model, (torch.ones(3, 4),), dynamic_shapes=shapes)
    compiled = snugrt.torch.compile(model, torch.ones(3, 4), dynamic_shapes=shapes)
    assert compiled(torch.ones(1, 4)).shape == (4,)
    with pytest.raises(snugrt.Error, match="squeeze"):
        snugrt.torch.compile(program)(torch.ones(1, 4))


def test_an_input_that_is_written_to_cannot_be_given_twice():
    x, y = torch.ones(4), torch.ones(4)
    compiled = snugrt.torch.compile(Function(lambda layer, x, y: x.add_(1) + y), (x, y))
    long = torch.zeros(8)
    for overlapping in ((x, x), (long[1:5], long[:4])):
        with pytest.raises(snugrt.Error, match="shares memory"):
            compiled(*overlapping)
    assert compiled(long[::2], long[1::2]).tolist() == [1] * 4


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(6, 4))
        self.register_buffer("count", torch.zeros(1, dtype=torch.long))

    def forward(self, x, total):
        self.keys.index_copy_(0, self.count, x)
        self.count += 1
        total[:2] += x[0, :2]
        return self.keys.sum(0) * self.count


@pytest.mark.parametrize("how", ["whole", "split", "backend"])
def test_state_advances_once_a_call(how, device):
    model, eager = Cache().to(device), Cache().to(device)
    options = {"parts": 3} if how == "split" else {}
    compiled = (
        torch.compile(model, backend=snugrt.torch.backend)
        if how == "backend"
        else snugrt.torch.compile(model, **options)
    )
    totals = [torch.zeros(3, 2, device=device)[:, 0] for _ in range(2)]
    for x in torch.randn(4, 1, 4, device=device):
        assert_close(compiled(x, totals[0]), eager(x, totals[1]))
        assert_close((model.state_dict(), totals[0]), (eager.state_dict(), totals[1]))


@pytest.mark.parametrize("weights", ["share", "copy"])
def test_a_call_that_only_reads_state_sees_what_others_wrote(weights, device):
    def count(layer, x, *, update):
        return layer.count.add_(x) * 1 if update else layer.count + x

    model, x = Function(count).to(device), torch.ones(4, device=device)
    model.layer.register_buffer("count", torch.zeros(4, device=device))
    compiled, other = (snugrt.torch.compile(model, weights=weights) for _ in range(2))
    for expected in (1, 2, 3):
        for reader in (compiled, other):
            assert reader(x, update=False).tolist() == [expected] * 4
        compiled(x, update=True)


def test_attributes_hooks_and_a_layers_mode_are_followed():
    def scaled(layer, x):
        return layer(x) * layer.scaling["style"] * layer.gains[0] + (
            1 if layer.training else layer.shift
        )

    model, x = Function(scaled).eval(), torch.randn(2, 4)
    model.layer.scaling, model.layer.shift = {"style": 1.0}, 0
    model.layer.gains = [torch.ones(4)]
    compiled = snugrt.torch.compile(model, x)
    for change in (
        lambda: model.layer.scaling.update(style=0.5),
        lambda: setattr(model.layer, "shift", 3),
        lambda: model.layer.gains[0].add_(1),
        lambda: model.layer.gains.__setitem__(0, torch.rand(4)),
        model.layer.train,
        lambda: model.layer.register_forward_hook(lambda layer, inputs, y: -y),
        lambda: setattr(model.layer, "bias", None),
        lambda: setattr(compiled, "function", lambda layer, x: x + 1),
    ):
        before = model(x)
        change()
        assert not torch.equal(model(x), before)
        assert_close(compiled(x), model(x))
    (engine,) = compiled.engines
    export(model, (x,))
    compiled(x)
    assert compiled.engines == [engine]


def test_a_number_that_keeps_changing_is_pointed_out(caplog):
    compiled = snugrt.torch.compile(Function(lambda layer, x, step: x * step))
    for step in range(8):
        assert compiled(torch.ones(1), step).item() == step
    assert "exported for rest_0=6" in caplog.text
    with pytest.raises(TypeError, match="save"):
        copy.deepcopy(compiled)


def test_an_engine_takes_tensors_of_any_layout(device):
    engine = snugrt.compile(export(Function(lambda layer, x: x + 1), (torch.ones(3, 3),)), device)
    x = torch.randn(3, 3, device=device)
    for given in (x, x.T, x[:1].expand(3, 3), torch._neg_view(x), nn.Parameter(x), x.cpu()):
        assert_close(engine.run({"x": given})["output"], given + 1)
    for bad in (x.to_sparse(), x.to("meta"), x.cfloat()):
        with pytest.raises(snugrt.Error, match="'x'"):
            engine.run({"x": bad})


def test_a_write_through_a_view_is_seen():
    def write(layer, x):
        y = layer(x)
        row, flat = y[0], y.reshape(-1)
        row.mul_(2)
        y += 1
        return flat, row

    model, x = Function(write), torch.randn(2, 4)
    assert_close(snugrt.torch.compile(model)(x), model(x))


@pytest.mark.parametrize(
    "view",
    [
        lambda y: torch.einsum("ij->ji", y),
        lambda y: y.type_as(y),
        lambda y: y.sum_to_size(2, 4),
        lambda y: torch.meshgrid(y[0], indexing="ij")[0],
        torch.atleast_3d,
    ],
)
def test_a_write_through_a_view_that_no_schema_declares_is_seen(view):
    def write(layer, x):
        y = layer(x)
        view(y).add_(1)
        return y

    model, x = Function(write), torch.randn(2, 4)
    assert_close(snugrt.torch.compile(model)(x), model(x))


@torch.library.custom_op("snugrt_test::halves", mutates_args=())
def halves(x: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    return x / count, x * count


halves.register_fake(lambda x, count: (torch.empty_like(x), torch.empty_like(x)))


def custom(layer, x):
    low, high = halves(layer(x), x.shape[0])
    return layer(low).view(x.shape[0] * 4) + high.flatten()


def spectral(layer, x):
    return layer(torch.fft.fft(layer(x)).real) + x


def strided(layer, x):
    return layer(x).t()[1:].as_strided((2, 2), (1, 2)) + 1


def branching(layer, x):
    return torch.cond(layer(x).sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x,)) + 1


def noisy(layer, x):
    return layer(x + torch.rand_like(x)) + torch.randn(4, device=x.device)


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (custom, "snugrt_test.halves"),
        (spectral, "fft"),
        (strided, "as_strided"),
        (branching, "cond"),
        (noisy, "rand_like"),
    ],
)
def test_an_unsupported_op_runs_in_pytorch_between_engines(function, op, device):
    model, x = Function(function).to(device), torch.randn(3, 4, device=device)
    program = export(model, (x,), dynamic_shapes=({0: Dim.AUTO},))
    compiled = compiled_strictly(program)
    assert len(compiled.engines) >= 2
    assert op in compiled.report()
    for rows in (x, -x, torch.randn(5, 4, device=device)):
        torch.manual_seed(1)
        actual = compiled(rows)
        torch.manual_seed(1)
        assert_close(actual, model(rows))
    with pytest.raises(snugrt.Error, match=op):
        snugrt.torch.compile(program, require_full_compilation=True)
    with pytest.raises(snugrt.Error, match=op):
        snugrt.compile(program, device)


def test_training_mode_is_reported():
    model, x = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout()), torch.randn(3, 4)
    with pytest.raises(snugrt.Error, match=r"call eval\(\)"):
        snugrt.torch.compile(model, (x,), require_full_compilation=True)


def test_the_backend_follows_graph_breaks_sizes_and_weights(device):
    def broken(layer, x):
        y = layer(x)
        torch._dynamo.graph_break()
        return custom(layer, y)

    model = Function(broken).to(device)
    compiled = torch.compile(model, backend=snugrt.torch.backend, options={"precision": "fp32"})
    for rows in (2, 3, 5):
        x = torch.randn(rows, 4, device=device)
        assert_close(compiled(x), model(x))
        model.layer.weight.data *= 2


def test_torch_tensorrts_options_are_honoured(tmp_path):
    model, x = Function(lambda layer, x: layer(layer(x).relu()).tanh() + 1), torch.randn(2, 4)
    usual = {"truncate_double": True, "workspace_size": 2**30, "use_python_runtime": False}
    kept = {"torch_executed_ops": {"torch.ops.aten.relu.default"}, "engine_cache_dir": tmp_path}
    compiled = snugrt.torch.compile(model, inputs=[x], **usual, **kept)
    assert [entry.op for entry in compiled.fallbacks] == ["aten.relu.default"]
    assert len(compiled.engines) == 2
    assert any(tmp_path.iterdir())
    assert snugrt.torch.compile(model, x, **kept).cache_hit
    assert not snugrt.torch.compile(model, x, **kept, reuse_cached_engines=False).cache_hit
    for more, engines in (({"min_block_size": 2}, 1), ({"dryrun": True}, 0)):
        compiled = snugrt.torch.compile(model, x, **kept, **more)
        assert len(compiled.engines) == engines
        assert_close(compiled(x), model(x))
    snugrt.torch.compile(model, x, **kept, engine_cache_size=0)
    assert not snugrt.torch.compile(model, x, **kept).cache_hit
    half = snugrt.torch.compile(model, x, enabled_precisions={torch.float32, torch.float16})
    assert half.engines[0].precision == "fp16"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"engine_cache": "x"}, TypeError, "did you mean 'engine_cache_dir'"),
        ({"precison": "fp16"}, TypeError, "did you mean 'precision'"),
        ({"cache": "no"}, TypeError, "cache"),
        ({"torch_executed_ops": {"aten.rleu"}}, ValueError, "rleu"),
        ({"weights": "borrow"}, ValueError, "'share'"),
        ({"enabled_precisions": {torch.int8}}, ValueError, "int8"),
    ],
)
def test_a_bad_option_is_an_error(options, error, message):
    with pytest.raises(error, match=message):
        snugrt.torch.compile(nn.Linear(2, 2), **options)


def test_a_saved_module_runs_with_no_python(cli, device, tmp_path):
    model, x = Function(lambda layer, x: {"scores": layer(x).softmax(1)}), torch.randn(5, 4)
    shapes = ({0: Dim("batch")},)
    compiled = compiled_strictly(model.to(device), (x[:2].to(device),), dynamic_shapes=shapes)
    compiled.save(tmp_path / "model.snug")
    np.save(tmp_path / "x.npy", x.numpy())
    inputs = ("--input", f"x={tmp_path}/x.npy")
    cli("run", tmp_path / "model.snug", "--device", device, *inputs, "--output", tmp_path)
    assert_close(torch.from_numpy(np.load(tmp_path / "scores.npy")), model.cpu()(x)["scores"])


def test_an_exported_program_becomes_an_engine_with_its_state_as_inputs(device):
    eager, x = Cache(), torch.randn(1, 4)
    engine = snugrt.compile(export(Cache(), (x, torch.zeros(3))), device)
    state = {name: tensor.to(device) for name, tensor in Cache().state_dict().items()}
    for _ in range(2):
        outputs = engine.run({"x": x.to(device), "total": torch.zeros(3, device=device), **state})
        assert_close(outputs["output"].cpu(), eager(x, torch.zeros(3)))
    assert state["count"].item() == 2


def test_an_engine_updates_state_of_any_strides_but_none_that_is_read_only():
    engine = snugrt.compile(
        export(Function(lambda layer, x: x.add_(1) * 2), (torch.ones(3),)), "cpu"
    )
    for x in (torch.zeros(3, 2)[:, 0], np.zeros((3, 2), "f4")[:, 0], np.zeros(3, ">f4")):
        engine.run({"x": x})
        assert x.tolist() == [1] * 3
    fixed = np.frombuffer(bytes(12), np.float32)
    assert engine.run({"x": fixed})["x"].tolist() == [1] * 3
    assert not fixed.any()


def test_an_index_out_of_range_is_reported():
    compiled = snugrt.torch.compile(nn.Embedding(5, 4))
    for bad in (5, -1):
        with pytest.raises(snugrt.Error, match="out of range"):
            compiled(torch.tensor([0, bad]))
    assert compiled(torch.tensor([0, 4])).shape == (2, 4)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_an_input_written_late_on_the_current_stream_is_read(device):
    model, x = nn.Linear(4, 4).to(device), torch.zeros(2, 4, device=device)
    compiled = compiled_strictly(model, (x,))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(4):
            torch.cuda._sleep(20_000_000)
            x += 1
            assert_close(compiled(x), model(x))
