"""The `snugrt` executable."""

import io
import json
import re
import shlex
import subprocess

import ml_dtypes
import numpy as np
import onnx
import pytest

QUICKLY = ["--duration=0", "--iterations=3", "--warm-up=0"]


def npy_bytes(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


@pytest.mark.parametrize(
    ("array", "version"),
    [
        (np.arange(24, dtype="<f4").reshape(2, 3, 4), (1, 0)),
        (np.asfortranarray(np.arange(24, dtype=">i8").reshape(2, 3, 4)), (2, 0)),
        (np.arange(5, dtype=">f2"), (3, 0)),
        (np.arange(5).astype(ml_dtypes.bfloat16), None),
        (np.array(True), None),
        (np.zeros((0, 2), np.uint8), None),
    ],
    ids=["plain", "fortran-big-endian", "version-3", "bfloat16", "scalar", "empty"],
)
def test_npy_files_pass_through(array, version, write_model, cli, tmp_path):
    native = array.astype(array.dtype.newbyteorder("="), order="C")
    element = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(native.dtype))
    port = element.lower() + (str(list(array.shape)) if array.ndim else "")
    model = write_model(f"same ({port} x) => ({port} y) {{ y = Identity(x) }}")
    (tmp_path / "x.npy").write_bytes(npy_bytes(array, version))
    cli("run", model, "-d", "cpu", "-i", tmp_path / "x.npy", "-o", tmp_path / "new/folder")
    y = np.load(tmp_path / "new/folder/y.npy")
    assert (y.shape, y.tobytes()) == (native.shape, native.tobytes())
    assert y.dtype == native.dtype or y.dtype.kind == native.dtype.kind == "V"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:20], "cut short"),
        (lambda data: b"", "not a NumPy"),
        (lambda data: b"PK\3\4", "npz"),
        (lambda data: data.replace(b"<f4", b"|O "), "type"),
        (lambda data: data.replace(b"(3, 16)", b"(3, -1)"), "malformed shape"),
        (
            lambda data: data.replace(b"(3, 16), }" + b" " * 17, b"(3, 999999999999999999)    "),
            "cut short",
        ),
    ],
)
def test_a_bad_npy_file_is_named(damage, cause, perceptron, cli, tmp_path):
    (tmp_path / "x.npy").write_bytes(damage(npy_bytes(perceptron.x)))
    message = cli.error("run", perceptron.path, "-i", f"x={tmp_path}/x.npy", "-o", tmp_path)
    assert re.search(f"x.npy.*{cause}", message)


def test_output_names_cannot_leave_the_folder_or_collide(write_model, cli, tmp_path):
    model = write_model("""names (float[1] x) => (float[1] "../a", float[1] ".._a") {
        "../a" = Neg(x)  ".._a" = Abs(x)
    }""")
    np.save(tmp_path / "x", np.float32([2]))
    report = cli.json("run", model, "-i", tmp_path / "x.npy", "-o", tmp_path / "out")
    assert [np.load(output["file"])[0] for output in report["outputs"]] == [-2, 2]
    assert len(list((tmp_path / "out").iterdir())) == 2


def test_build_inspect_and_run(perceptron, device, cli, tmp_path):
    engine = tmp_path / "built.snug"
    built = cli.json("build", perceptron.path, "--device", device, "-o", engine)
    assert built["bytes"] == engine.stat().st_size
    perceptron.path.unlink()
    assert cli.json("check", engine)["supported"]
    inspected = cli.json("inspect", engine, "--device", device)
    assert inspected["inputs"][0]["labels"] == ["batch", "16"]
    assert inspected["rows_are_independent"]
    assert {weight["name"] for weight in inspected["weights"]} == {"up", "down"}
    np.save(tmp_path / "x", perceptron.x)
    cli("run", engine, "--device", device, "--input", f"x={tmp_path}/x.npy", "--output", tmp_path)
    perceptron.check(np.load(tmp_path / "y.npy"))


@pytest.mark.parametrize(
    ("command", "flag"), [("build", "-o"), ("plan", "--html"), ("bench", "--trace")]
)
def test_no_output_overwrites_the_model(command, flag, perceptron, cli):
    before = perceptron.path.read_bytes()
    assert "model itself" in cli.error(command, perceptron.path, flag, perceptron.path)
    assert perceptron.path.read_bytes() == before


def test_plan_finds_the_largest_batch_for_a_budget(perceptron, cli):
    def plan(batch, status):
        shape = f"--shape=x={batch}x16"
        return cli.json("plan", perceptron.path, "-d", "cpu", shape, "--budget=50MB", status=status)

    largest = plan(1, status=0)["largest"]
    assert largest["label"] == "batch"
    assert plan(largest["extent"], status=0)["peak_bytes"] <= 50_000_000
    assert plan(largest["extent"] + 1, status=3)["peak_bytes"] > 49_000_000
    shape = f"--shape=x={largest['extent']}x16"
    cli("bench", perceptron.path, "-d", "cpu", shape, "--budget=50MB", *QUICKLY)


def test_plan_shares_scratch_between_models(perceptron, write_model, cli):
    other = write_model("""other (float[n, 4] z) => (float[n, n] y) {
        t = Transpose(z)  gram = MatMul(z, t)  y = MatMul(gram, gram)
    }""")
    report = cli.json("plan", perceptron.path, other, "--shape=x=100x16", "--shape=z=64x4")
    scratch = [model["scratch_bytes"] for model in report["models"]]
    assert report["scratch_bytes"] == max(scratch) < sum(scratch)
    assert "'w'" in cli.error("plan", perceptron.path, other, "--shape=w=1")


def test_plan_needs_no_gpu_and_allocates_nothing(perceptron, cli):
    report = cli.json("plan", perceptron.path, "--target=sm_86", "--shape=x=1000000000x16")
    assert report["models"][0]["target"] == "sm_86"
    assert report["io_bytes"] >= 4 * 24 * 10**9


def test_names_stay_text_in_the_plan_page(write_model, cli, tmp_path):
    name = "</script><img src=x>"
    model = write_model(f'page (float[2] "{name}") => (float[2] y) {{ y = Neg("{name}") }}')
    cli("plan", model, "--html", tmp_path / "plan.html")
    data = re.search('application/json">(.*?)</script>', (tmp_path / "plan.html").read_text())[1]
    assert "<" not in data
    assert json.loads(data)[0]["shapes"] == {name: [2]}


def test_bench_reports_stages_and_a_profile(perceptron, device, cli, tmp_path):
    arguments = ["--device", device, "--shape=x=64x16", "--cache-dir", tmp_path, "--threads=2"]
    report = cli.json("bench", perceptron.path, *arguments, *QUICKLY, "--trace", tmp_path / "t")
    assert report["runs"] == 6
    stages = {stage["name"]: stage["ledger_bytes"] for stage in report["stages"]}
    assert [*stages] == [
        "start", "context", "build", "load", "inputs", "first run", "steady state", "release"
    ]  # fmt: skip
    assert stages["release"] == 0 < stages["load"] == stages["build"]
    kernels = report["profile"]["kernels"]
    assert sum(kernel["flops"] for kernel in kernels) >= 2 * 64 * 256 * 24
    assert len(json.loads((tmp_path / "t").read_text())["traceEvents"]) == len(kernels)


def test_cache_list_and_prune(perceptron, cli, tmp_path):
    cache = ["--cache-dir", tmp_path / "cache"]
    build = ["build", perceptron.path, "-d", "cpu", "-o", tmp_path / "a.snug", *cache]
    assert [cli.json(*build)["cache_hit"] for _ in range(2)] == [False, True]
    listed = cli.json("cache", "list", *cache)
    assert "perceptron" in listed["entries"][0]["model"]
    assert cli.json("cache", "prune", *cache)["freed_bytes"] == listed["bytes"]
    assert not cli.json(*build)["cache_hit"]


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["--cache-path=here"], 2, "--cache-path"),
        (["--shape=x=1,16"], 2, "'1,16' is not a shape"),
        (["--shape=x=1x17"], 1, "'x'"),
        (["--input=z=z.npy"], 1, "no input 'z'.*'x'"),
        (["--budget=lots"], 2, "--budget.*'lots' is not a size"),
        (["--resident-weights=lots"], 2, "'lots' is not a size"),
        (["--device=tpu"], 2, "unknown device 'tpu'"),
        (["--device=cuda:99"], 1, "(?i)cuda"),
        (["--precision=fp17"], 2, "fp17.*fp16"),
        (["--duration=1s"], 2, "'1s' is not a number from 0 to 1000000\n"),
        (["--trace=absent/trace.json"], 1, "no folder 'absent'"),
        (["--budget=8MiB", "--shape=x=100000x16"], 3, "8(.0+)? MiB"),
    ],
)
def test_exit_status_tells_the_kind_of_failure(arguments, status, cause, perceptron, cli):
    assert re.search(cause, cli.error("bench", perceptron.path, *arguments, status=status))


COMMANDS = [
    "run",
    "build",
    "plan",
    "bench",
    "check",
    "inspect",
    "cache list",
    "cache prune",
    "generate",
    "serve",
    "exec",
]


def test_the_top_help_lists_every_command(cli):
    listed = re.findall(r"^  ([a-z]+) +\w", cli("--help").stdout, re.MULTILINE)
    assert listed == [*dict.fromkeys(command.split()[0] for command in COMMANDS)]
    assert "'biuld' is not a command" in cli.error("biuld", status=2)
    assert "choose a command" in cli.error(status=2)
    assert re.search("(?s)'clear' is not a command.*prune", cli.error("cache", "clear", status=2))
    assert cli("help").stdout == cli("--help").stdout
    assert cli("help", "run").stdout == cli("run", "--help").stdout


@pytest.mark.parametrize("command", COMMANDS)
def test_help_explains_each_option_and_gives_an_example(command, cli, tmp_path, monkeypatch):
    text = cli(*command.split(), "--help").stdout
    # An explanation starts in column 34, on the option's line or else on the next.
    options = re.findall(r"^  -.*\n(?: {34}.*\n)?", text, re.MULTILINE)
    assert len(options) > 1
    assert all(re.search(r"^.{33} \S", option, re.MULTILINE) for option in options)
    assert "Exit status" in text
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SNUGRT_CACHE_DIR", str(tmp_path))
    example = shlex.split(re.search(r"Example:\n  snugrt (.*)", text)[1])
    assert example[0] == command.split()[0]
    cli(*example, status=0 if example[0] == "cache" else 1)  # Only the model is missing.
    assert "--bogus" in cli.error(*example, "--bogus", status=2)


def test_a_report_that_cannot_be_printed_is_a_failure(perceptron, cli):
    with open("/dev/full", "w") as full:
        assert subprocess.run([cli.path, "check", perceptron.path], stdout=full).returncode == 1


def test_a_report_may_go_to_a_pipe(perceptron, cli):
    assert "</html>" in cli("plan", perceptron.path, "--html", "/dev/stdout").stdout


def test_an_input_may_come_from_a_pipe(perceptron, cli, tmp_path):
    command = [cli.path, "run", perceptron.path, "-i", "/dev/stdin", "-o", tmp_path]
    subprocess.run(command, input=npy_bytes(perceptron.x), check=True)
    perceptron.check(np.load(tmp_path / "y.npy"))


def test_an_output_may_replace_its_input(perceptron, cli, tmp_path):
    np.save(tmp_path / "y", perceptron.x)
    cli("run", perceptron.path, "-i", tmp_path / "y.npy", "-o", tmp_path)
    perceptron.check(np.load(tmp_path / "y.npy"))


def test_an_output_that_is_no_folder_is_named(perceptron, cli, tmp_path):
    np.save(tmp_path / "x", perceptron.x)
    run = ["run", perceptron.path, "-i", tmp_path / "x.npy", "-o"]
    for output in (perceptron.path, tmp_path / "new.npy", ""):
        assert "--output takes a folder" in cli.error(*run, output, status=2)
    assert "cannot make the folder" in cli.error(*run, perceptron.path / "below")


def test_an_option_that_cannot_be_honoured_is_not_ignored(perceptron, cli, tmp_path):
    engine, again = tmp_path / "built.snug", tmp_path / "again.snug"
    cli("build", perceptron.path, "--shape=x=2x16", "-o", engine)
    cli("build", engine, "--shape=x=2x16", "-o", again)
    for option in ("--shape=x=8x16", "--no-fusion", "--precision=fp16"):
        assert "build it again from its model" in cli.error("build", engine, option, "-o", again)
    np.save(tmp_path / "x", perceptron.x)
    message = cli.error("bench", engine, "-i", tmp_path / "x.npy", "--shape=x=9x16", status=2)
    assert "9x16, but its file holds 3x16" in message


def test_json_callers_get_errors_as_json(cli):
    assert "absent.onnx" in cli.json("check", "absent.onnx", status=1)["error"]


def test_an_input_file_may_have_an_equals_sign_in_its_name(cli, perceptron, tmp_path):
    np.save(tmp_path / "lr=0.1.npy", perceptron.x)
    cli("run", perceptron.path, "--input", tmp_path / "lr=0.1.npy", "--output", tmp_path)
    perceptron.check(np.load(tmp_path / "y.npy"))
