"""Swapping an engine's weights."""

import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file
from stack import Stack, budget, held, page

import snugrt


@pytest.fixture
def a(tmp_path):
    return Stack(tmp_path, seed=0)


@pytest.fixture
def b(tmp_path):
    return Stack(tmp_path, seed=1)


def test_a_refit_equals_a_fresh_compile_and_can_be_undone(a, b, device):
    engine, twin = snugrt.compile(a.path, device), snugrt.compile(a.path, device)
    x, first = a.check(engine)
    engine.run({"x": x})
    before = held(device)

    engine.refit(b.weights)
    fresh = snugrt.compile(b.path, device)
    assert np.array_equal(engine.run({"x": x})["y"], fresh.run({"x": x})["y"])
    # It is as fast, since it does the same work: nothing is left to fold or transpose in a run.
    work = [
        [(k.name, k.flops, k.bytes_moved) for k in e.profile({"x": x})] for e in (engine, fresh)
    ]
    assert work[0] == work[1]
    del fresh
    assert np.array_equal(twin.run({"x": x})["y"], first)
    engine.refit(a.weights)
    assert np.array_equal(engine.run({"x": x})["y"], first)
    assert held(device) == before


def test_a_partial_refit_is_copied_and_survives_sleep_and_save(a, b, device, tmp_path):
    engine = snugrt.compile(a.path, device)
    a.weights["gain1"] = b.weights["gain1"]  # It is folded into w1, which stays.
    lent = b.weights["gain1"].copy()
    engine.sleep()
    engine.refit({"gain1": lent})
    lent[:] = 0
    engine.wake()
    a.check(engine)
    engine.save(tmp_path / "refitted.snug")
    a.check(snugrt.load(tmp_path / "refitted.snug", device))


def test_a_tied_weight_changes_everywhere(write_model, a, device):
    path = write_model(
        """tied (int64[n] ids) => (float[n, 64] y) {
            rows = Gather(table, ids)  head = Transpose(table)  y = MatMul(rows, head)
        }""",
        table=a.weights["w0"],
    )
    engine = snugrt.compile(path, device, precision="fp32")
    table, ids = a.weights["w1"], np.array([3, 60, 3])
    engine.refit({"table": table})
    np.testing.assert_allclose(engine.run({"ids": ids})["y"], table[ids] @ table.T, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "array", "cause"),
    [
        ("nope", np.zeros(64, np.float32), "'nope'.*no such weight"),
        ("b1", np.zeros(63, np.float32), r"'b1'.*\[64\].*\[63\]"),
        ("b1", np.zeros(64, np.float64), "'b1'.*float32.*float64"),
    ],
)
def test_a_bad_weight_changes_nothing(name, array, cause, a, b, device):
    engine = snugrt.compile(a.path, device)
    with pytest.raises(snugrt.Error, match=cause):
        engine.refit({"w0": b.weights["w0"], name: array})
    a.check(engine)


def test_a_refit_of_a_baked_value_compiles_again(write_model, a, device, tmp_path):
    path = write_model(
        "g (float[n, 64] x) => (float[n, 64] y) { s = Mul(x, scale)  y = Add(s, bias) }",
        scale=np.array(2, np.float32),
        bias=a.weights["b0"],
    )
    engine, x = snugrt.compile(path, device), a.x(3)
    assert {weight.name: weight.baked for weight in engine.weights} == {
        "scale": True,
        "bias": False,
    }
    engine.refit({"bias": a.weights["b1"]})
    engine.refit({"scale": np.array(4, np.float32)})
    assert np.array_equal(engine.run({"x": x})["y"], 4 * x + a.weights["b1"])

    engine.save(tmp_path / "g.snug")
    loaded = snugrt.load(tmp_path / "g.snug", device)
    loaded.refit({"scale": np.array(4, np.float32)})
    with pytest.raises(snugrt.Error, match=r"'scale'.*part of the program"):
        loaded.refit({"scale": np.array(5, np.float32)})
    assert np.array_equal(loaded.run({"x": x})["y"], 4 * x + a.weights["b1"])


def test_a_refit_needs_no_room_for_both_sets_of_weights(tmp_path, device):
    a, b = (Stack(tmp_path, seed, layers=4, width=1024) for seed in range(2))
    engine = snugrt.compile(a.path, device)
    with budget(3 * page(device), device):
        engine.refit(b.weights)
        b.check(engine)

    twin = snugrt.compile(b.path, device)  # Now making way frees nothing.
    with budget(3 * page(device), device):
        with pytest.raises(snugrt.OutOfBudget):
            engine.refit(a.weights)
        b.check(engine)
        b.check(twin)


def test_a_stripped_engine_runs_once_it_has_all_its_weights(a, b, device, tmp_path):
    path = tmp_path / "stripped.snug"
    snugrt.compile(a.path, device).save(path, weights=False)
    assert a.weights["w0"].tobytes() not in path.read_bytes()
    engine = snugrt.load(path, device)
    engine.refit({name: array for name, array in b.weights.items() if name != "w2"})
    assert [weight.name for weight in engine.weights if not weight.present] == ["w2"]
    with pytest.raises(snugrt.Error, match="'w2'"):
        b.check(engine)
    engine.refit({"w2": b.weights["w2"]})
    b.check(engine)


@pytest.mark.parametrize("sharded", [False, True])
def test_a_refit_reads_safetensors_in_place(sharded, a, b, device, tmp_path, monkeypatch):
    folder = tmp_path / "checkpoint"
    folder.mkdir()
    files = {name: f"part{sharded and name[-1]}.safetensors" for name in b.weights}
    for file in set(files.values()):
        part = {name: array for name, array in b.weights.items() if files[name] == file}
        save_file(part, folder / file, metadata={"format": "np"})
    if sharded:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    engine = snugrt.compile(a.path, device)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "nowhere to copy to"))
    engine.refit(folder)
    engine.sleep()
    engine.wake()
    x, y = b.check(engine)
    assert np.array_equal(snugrt.compile(b.path, device).run({"x": x})["y"], y)

    engine.sleep()
    (folder / files["w1"]).write_bytes(b"overwritten")
    with pytest.raises(snugrt.Error, match="has changed"):
        engine.wake()


def test_safetensors_of_every_kind_are_read(tmp_path):
    arrays = {
        "empty": np.zeros((0, 3), np.float32),
        "scalar": np.array(7, np.int64),
        "mask": np.array([True, False, True]),
        "naïve/half": np.arange(6).astype(ml_dtypes.bfloat16).reshape(2, 3),
    }
    save_file(arrays, tmp_path / "all.safetensors")
    read = snugrt.read_safetensors(tmp_path / "all.safetensors")
    assert read.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(read[name], array, strict=True)
        assert not read[name].flags.writeable


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:20], "cut short"),
        (lambda data: b"", "empty"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (lambda data: data.replace(b"[64,64]", b"[64,65]"), "does not match its shape"),
        (lambda data: data.replace(b"F32", b"C64"), "C64"),
        (lambda data: data.replace(b"shape", b"shade"), "shape"),
    ],
)
def test_a_damaged_safetensors_file_changes_nothing(damage, cause, a, b, tmp_path):
    path = tmp_path / "b.safetensors"
    save_file(b.weights, path)
    path.write_bytes(damage(path.read_bytes()))
    engine = snugrt.compile(a.path, "cpu")
    with pytest.raises(snugrt.Error, match=rf"b\.safetensors.*{cause}"):
        engine.refit(path)
    a.check(engine)
