"""A damaged or unsupported file gives an error that names the cause, never a crash."""

import random

import pytest

import snugrt


def mutations(data, count):
    generator = random.Random(0)
    for _ in range(count):
        changed = bytearray(data)
        changed[generator.randrange(len(data))] ^= 1 << generator.randrange(8)
        yield bytes(changed)


@pytest.fixture
def saved(perceptron, tmp_path):
    snugrt.compile(perceptron.path, "cpu").save(tmp_path / "saved.snug")
    return (tmp_path / "saved.snug").read_bytes()


@pytest.mark.parametrize("fraction", [0, 0.001, 0.01, 0.5, 0.999])
def test_a_cut_model_or_engine_is_refused(fraction, perceptron, saved, cli, tmp_path):
    for name, data in [("cut.onnx", perceptron.path.read_bytes()), ("cut.snug", saved)]:
        (tmp_path / name).write_bytes(data[: int(len(data) * fraction)])
        assert name in cli.error("inspect", tmp_path / name, "--device", "cpu")


def test_a_flipped_bit_in_an_engine_is_refused_or_changes_nothing(perceptron, saved, tmp_path):
    inputs = {"x": perceptron.x}
    expected = snugrt.load(tmp_path / "saved.snug", "cpu").run(inputs)["y"]
    refusals = 0
    for number, data in enumerate(mutations(saved, 200)):
        path = tmp_path / f"{number}.snug"
        path.write_bytes(data)
        try:
            assert snugrt.load(path, "cpu").run(inputs)["y"].tobytes() == expected.tobytes()
        except snugrt.Error as error:
            assert path.name in str(error)
            refusals += 1
    assert refusals > 100  # The rest fell on padding.


def test_a_flipped_bit_in_a_graph_never_crashes(write_model):
    graph = write_model("""small (float[n, 4] x) => (float[4, n] y) <int64[1] axes = {1}> {
        top = ReduceMax(x, axes)  shifted = Sub(x, top)  soft = Softmax<axis = -1>(shifted)
        y = Transpose<perm = [1, 0]>(soft)
    }""").read_bytes()
    refusals = 0
    for data in mutations(graph, 300):
        try:
            snugrt.compile(data, "cpu", cache=False)
        except snugrt.Error:
            refusals += 1
    assert refusals > 100


def test_everything_unsupported_is_listed_at_once(write_model, cli):
    path = write_model("""odd (float[2] x) => (float[2] y) {
        [first] a = Frobnicate(x)  [second] b = Relu<sharpness = 3>(x)  y = Add(a, b)
    }""")
    report = cli.json("check", path, status=1)
    assert [(item["node"], item["op"]) for item in report["unsupported"]] == [
        ("first", "Frobnicate"),
        ("second", "Relu"),
    ]
    assert "sharpness" in report["unsupported"][1]["reason"]
    assert len(snugrt.check(path)) == 2
    with pytest.raises(snugrt.Error, match="Frobnicate"):
        snugrt.compile(path, "cpu")


def test_a_missing_file_and_a_folder_are_named(cli, tmp_path):
    assert "absent.onnx" in cli.error("plan", tmp_path / "absent.onnx")
    assert tmp_path.name in cli.error("plan", tmp_path)
