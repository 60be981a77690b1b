"""Long work shows progress, and Ctrl-C stops it and leaves nothing behind."""

import contextlib
import os
import pty
import resource
import select
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest

import snugrt


@pytest.fixture
def huge_model(write_model, tmp_path):
    """Its 2 GiB of weights are a hole in a file, and take a while to save."""
    count, elements = 64, 1 << 23
    sums = "  ".join(f"s{i + 1} = Add(s{i}, w{i})" for i in range(count))
    path = write_model(f"huge (float[{elements}] s0) => (float[{elements}] s{count}) {{ {sums} }}")
    model = onnx.load(path)
    for i in range(count):
        weight = model.graph.initializer.add(name=f"w{i}", dims=[elements], data_type=1)
        weight.data_location = onnx.TensorProto.EXTERNAL
        weight.external_data.add(key="location", value="weights")
    path.write_bytes(model.SerializeToString())
    with (tmp_path / "weights").open("wb") as weights:
        weights.truncate(4 * elements)
    return path


@contextlib.contextmanager
def on_a_terminal(*command):
    """The process, and a function that waits until it has shown some text on standard error."""
    terminal, its_end = pty.openpty()

    def heed_signals():  # Under a shell's `&` or nohup, they would be ignored.
        for stop in (signal.SIGINT, signal.SIGHUP):
            signal.signal(stop, signal.SIG_DFL)

    process = subprocess.Popen(command, stderr=its_end, preexec_fn=heed_signals)
    os.close(its_end)

    def wait_to_see(text):
        shown = b""
        while text not in shown:
            assert select.select([terminal], [], [], 60)[0], f"it showed only {shown}"
            shown += os.read(terminal, 100)

    try:
        yield process, wait_to_see
    finally:
        process.kill()
        process.wait()
        os.close(terminal)


@pytest.mark.parametrize(
    ("interface", "stop"),
    [("cli", signal.SIGINT), ("cli", signal.SIGHUP), ("python", signal.SIGINT)],
)
def test_saving_shows_progress_and_ctrl_c_keeps_the_old_file(
    interface, stop, huge_model, cli, tmp_path
):
    (tmp_path / "out").mkdir()
    engine = tmp_path / "out/model.snug"
    engine.write_text("old")
    script = "import snugrt, sys; snugrt.compile(sys.argv[1], target='cpu').save(sys.argv[2])"
    command = {
        "cli": [cli.path, "build", huge_model, "--target=cpu", "-o", engine],
        "python": [sys.executable, "-c", script, huge_model, engine],
    }[interface]
    with on_a_terminal(*command) as (process, wait_to_see):
        while len(os.listdir(engine.parent)) == 1:
            assert process.poll() is None
            time.sleep(0.002)
        process.send_signal(signal.SIGSTOP)  # Progress shows once the work has lasted a second.
        time.sleep(1)
        process.send_signal(signal.SIGCONT)
        wait_to_see(b"saving")
        process.send_signal(stop)
        assert process.wait(timeout=60) == -stop
    assert os.listdir(engine.parent) == [engine.name]
    assert engine.read_text() == "old"


def test_an_exception_from_a_signal_handler_cancels_and_leaves_the_engine_usable(
    huge_model, tmp_path
):
    def interrupt(*_):
        raise KeyboardInterrupt

    engine = snugrt.compile(huge_model, target="cpu")
    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        with pytest.raises(KeyboardInterrupt):
            engine.save(tmp_path / "model.snug")
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert not list(tmp_path.glob("model.snug*"))
    engine.save(tmp_path / "model.snug", weights=False)


FOR_EVER = """spin (float[1] x) => (float[1] y) {
    always = Constant<value = bool {1}>()
    y = Loop("", always, x) <body = turn (int64 i, bool go, float[1] v) => (bool on, float[1] next) {
        next = Sin(v)  top = ReduceMax<keepdims = 0>(v)  limit = Constant<value_float = 2.0>()
        on = Less(top, limit)
    }>
}"""


@pytest.mark.parametrize(
    ("interface", "stage"), [("run", b"running"), ("bench", b"timing"), ("python", b"running")]
)
def test_a_long_run_shows_progress_and_stops_at_ctrl_c(
    interface, stage, write_model, perceptron, cli, tmp_path
):
    model, out = write_model(FOR_EVER), tmp_path / "out"
    np.save(tmp_path / "x", np.float32([1]))
    script = """if True:
        import numpy, snugrt, sys
        engine = snugrt.compile(sys.argv[1], "cpu")
        try:
            engine.run({"x": numpy.float32([1])})
        except KeyboardInterrupt:
            assert numpy.allclose(engine.run({"x": numpy.float32([3])})["y"], numpy.sin(3))
            sys.exit(42)"""
    command = {
        "run": [cli.path, "run", model, "-d", "cpu", "-i", tmp_path / "x.npy", "-o", out],
        "bench": [cli.path, "bench", perceptron.path, "--duration=1000", "--trace", out],
        "python": [sys.executable, "-c", script, model],
    }[interface]
    with on_a_terminal(*command) as (process, wait_to_see):
        wait_to_see(stage)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=10) == (42 if interface == "python" else -signal.SIGINT)
    assert not out.exists()


def test_an_output_that_cannot_be_finished_leaves_the_old_file(perceptron, cli, tmp_path):
    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    np.save(tmp_path / "x", np.ones((1000, 16), np.float32))
    (tmp_path / "out").mkdir()
    (tmp_path / "out/y.npy").write_text("old")
    command = [cli.path, "run", perceptron.path, "-i", tmp_path / "x.npy", "-o", tmp_path / "out"]
    done = subprocess.run(command, preexec_fn=fill_the_disk, capture_output=True, text=True)
    assert (done.returncode, "y.npy" in done.stderr) == (1, True)
    assert {file.name: file.read_text() for file in (tmp_path / "out").iterdir()} == {
        "y.npy": "old"
    }


def test_a_process_killed_while_it_spills_weights_leaves_no_file(perceptron, tmp_path):
    script = """if True:
        import numpy, resource, signal, snugrt, sys
        engine = snugrt.compile(sys.argv[1], "cpu")
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        engine.refit({"up": numpy.ones((16, 256), numpy.float32)})"""
    (tmp_path / "spill").mkdir()
    environment = os.environ | {"TMPDIR": str(tmp_path / "spill")}
    done = subprocess.run([sys.executable, "-c", script, perceptron.path], env=environment)
    assert done.returncode == -signal.SIGXFSZ
    assert not os.listdir(tmp_path / "spill")
