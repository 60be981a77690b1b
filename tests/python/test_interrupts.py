"""Long work shows progress, and Ctrl-C stops it and leaves nothing behind."""

import os
import pty
import signal
import subprocess
import sys
import time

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


def start(*command, **streams):
    # Under a shell's `&`, the tests would pass on an ignored SIGINT.
    return subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **streams
    )


@pytest.mark.parametrize("interface", ["cli", "python"])
def test_saving_shows_progress_and_ctrl_c_keeps_the_old_file(interface, huge_model, cli, tmp_path):
    (tmp_path / "out").mkdir()
    engine = tmp_path / "out/model.snug"
    engine.write_text("old")
    script = "import snugrt, sys; snugrt.compile(sys.argv[1], target='cpu').save(sys.argv[2])"
    command = {
        "cli": [cli.path, "build", huge_model, "--target=cpu", "-o", engine],
        "python": [sys.executable, "-c", script, huge_model, engine],
    }[interface]
    terminal, its_end = pty.openpty()
    with start(*command, stderr=its_end) as process:
        os.close(its_end)
        while len(os.listdir(engine.parent)) == 1:
            assert process.poll() is None
            time.sleep(0.002)
        process.send_signal(signal.SIGSTOP)  # Progress shows once the work has lasted a second.
        time.sleep(1)
        process.send_signal(signal.SIGCONT)
        shown = b""
        while b"saving" not in shown:
            shown += os.read(terminal, 100)
        process.send_signal(signal.SIGINT)
    os.close(terminal)
    assert process.returncode == -signal.SIGINT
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
