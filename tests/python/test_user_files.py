"""Arrays, paths and configuration files as people really have them."""

import codecs
import json
import os
import shutil

import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

import snugrt

AWKWARD = "mes modèles (1) – 模型"  # noqa: RUF001

LAYOUTS = {
    "fortran": np.asfortranarray,
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "fortran-big-endian": lambda x: np.asfortranarray(x.astype(x.dtype.newbyteorder(">"))),
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "axes-swapped": lambda x: x.swapaxes(0, 1).copy().swapaxes(0, 1),
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / AWKWARD).mkdir()
    return tmp_path / AWKWARD


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("dtype", "element"), [("f2", "float16"), ("f8", "double"), ("i4", "int32")]
)
def test_any_layout_gives_the_right_sums(dtype, element, layout, write_model, cli, tmp_path):
    model = write_model(
        f"sums ({element}[a, b, c] x) => ({element}[a, b, c] y) {{ y = CumSum(x, axis) }}",
        axis=np.array(1),
    )
    plain = np.arange(24, dtype=dtype).reshape(2, 3, 4)
    x, expected = LAYOUTS[layout](plain), plain.cumsum(1, dtype)
    assert not (x.flags.c_contiguous and x.dtype.isnative)
    y = snugrt.compile(model, "cpu").run({"x": x})["y"]
    np.testing.assert_array_equal(y, expected, strict=True)
    np.save(tmp_path / "x", x)
    cli("run", model, "-d", "cpu", "-i", tmp_path / "x.npy", "-o", tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), expected, strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_refit_takes_any_layout(layout, perceptron):
    engine = snugrt.compile(perceptron.path, "cpu")
    perceptron.up = -perceptron.up
    engine.refit({"up": LAYOUTS[layout](perceptron.up)})
    perceptron.check(engine.run({"x": perceptron.x})["y"])


def test_a_broadcast_array_is_taken(perceptron):
    x = np.broadcast_to(perceptron.x[:1], (5, 16))
    perceptron.check(snugrt.compile(perceptron.path, "cpu").run({"x": x})["y"], x)


def with_external_data(perceptron, folder):
    path = folder / "réseau final.onnx"
    onnx.save(onnx.load(perceptron.path), path, save_as_external_data=True, location="poids é.bin")
    return path


def test_the_command_line_takes_spaces_and_accents(perceptron, folder, cli, monkeypatch):
    monkeypatch.setenv("LC_ALL", "C")
    model, engine = with_external_data(perceptron, folder), folder / "moteur à moi.snug"
    cache = ["--cache-dir", folder / "mémoire cache"]
    assert cli.json("build", model, "-d", "cpu", "-o", engine, *cache)["file"] == str(engine)
    assert cli.json("cache", "list", *cache)["entries"][0]["model"] == model.name
    np.save(folder / "entrée 1.npy", perceptron.x)
    cli("run", engine, "-d", "cpu", "-i", f"x={folder}/entrée 1.npy", "-o", folder / "sorties é")
    perceptron.check(np.load(folder / "sorties é/y.npy"))
    cli("plan", model, "-d", "cpu", "--html", folder / "plan é.html", "--dump", folder / "étapes")
    assert model.name in (folder / "plan é.html").read_text("utf-8")
    assert (folder / "étapes/plan.txt").exists()


def use_every_path(perceptron, model, folder):
    engine = snugrt.compile(model, "cpu", cache_dir=folder / "mémoire cache")
    assert snugrt.compile(model, "cpu", cache_dir=folder / "mémoire cache").cache_hit
    assert snugrt.check(model) == []
    engine.save(folder / "moteur à moi.snug")
    engine = snugrt.load(folder / "moteur à moi.snug", "cpu")
    perceptron.up = -perceptron.up
    engine.refit(folder / "poids é.safetensors")
    perceptron.check(engine.run({"x": perceptron.x})["y"])
    assert engine.name == "moteur à moi.snug"
    with pytest.raises(snugrt.Error, match="absént"):
        snugrt.load(folder / "absént.snug")


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_python_takes_spaces_and_accents(encoding, perceptron, folder):
    model = with_external_data(perceptron, folder)
    save_file({"up": -perceptron.up}, folder / "poids é.safetensors")
    # An archive from an older system unpacks to names that are not UTF-8.
    folder = folder.rename(folder.with_name(os.fsdecode("mes modèles".encode(encoding))))
    use_every_path(perceptron, folder / model.name, folder)


def test_onnx_runtime_takes_spaces_and_accents(perceptron, folder, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(folder))
    cache = folder / "mémoire cache"
    session = snugrt.ort.session(with_external_data(perceptron, folder), "cpu", cache_dir=cache)
    perceptron.check(session.run(None, {"x": perceptron.x})[0])
    assert list(cache.rglob("*.snug"))


def test_a_t5_folder_saved_on_windows_gives_the_same_tokens(folder, cli):
    import seq2seq
    import tokenizers

    model, source = seq2seq.tiny("flan")
    shutil.copytree(source, folder, dirs_exist_ok=True)
    words = {f"é{token}": token for token in range(seq2seq.VOCABULARY)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "é2"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = folder / "generation_config.json"
    options = {"max_new_tokens": 7, "no_repeat_ngram_size": 1}
    settings.write_text(json.dumps(json.loads(settings.read_text()) | options, indent=2))
    files = [*folder.glob("*.json")]
    assert len(files) == 4  # With config.json and the index of the shards.
    for file in files:
        file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n"))

    expected = seq2seq.new_tokens(model, [5, 6, 7], **options)
    assert snugrt.Generator(folder, "cpu").generate("é5 é6 é7") == tokenizer.decode(expected)
    (result,) = cli.json("generate", folder, "5 6 7", "--ids", "-d", "cpu")["results"]
    assert result["tokens"] == expected
