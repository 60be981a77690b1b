import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_cases import parse

import snugrt

REPOSITORY = Path(__file__).parents[2]
SANITIZED = "libclang_rt" in os.environ.get("LD_PRELOAD", "")


def pytest_itemcollected(item):
    if hasattr(item, "callspec") and item.callspec.params.get("device") == "cuda":
        item.add_marker("gpu")


def pytest_runtest_setup(item):
    if SANITIZED and (mark := item.get_closest_marker("unsanitized")):
        pytest.skip(f"under a sanitizer: {mark.args[0]}")


def _has_gpu():
    try:
        snugrt.describe_device("cuda")
    except snugrt.Error:
        return False
    return True


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not _has_gpu():
        pytest.skip("no usable NVIDIA GPU")
    return request.param


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Keeps the tests away from the user's cache, and from what earlier runs left there."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SNUGRT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("SNUGRT_FALLBACK", "0")  # A failed fusion must fail its test.
        yield


@pytest.fixture(scope="session")
def executable():
    """Finds a program: built or installed with the package, or else in `build/dev` or on the PATH."""
    folders = [Path(snugrt.__file__).parents[2] / "bin", sysconfig.get_path("scripts")]
    folders += [REPOSITORY / "build/dev/bin", os.environ["PATH"]]

    def find(name):
        return shutil.which(name, path=os.pathsep.join(map(str, folders))) or pytest.fail(
            f"build {name} first"
        )

    return find


class CommandLine:
    """Runs `snugrt` and checks its exit status."""

    def __init__(self, path):
        self.path = path

    def __call__(self, *arguments, status=0):
        command = [self.path, *map(str, arguments)]
        run = subprocess.run(command, capture_output=True, text=True, errors="replace")
        assert run.returncode == status, run.stdout + run.stderr
        return run

    def json(self, *arguments, status=0):
        return json.loads(self(*arguments, "--json", status=status).stdout)

    def error(self, *arguments, status=1):
        return self(*arguments, status=status).stderr


@pytest.fixture(scope="session")
def cli(executable):
    return CommandLine(executable("snugrt"))


@pytest.fixture
def write_model(tmp_path):
    """Saves a graph in ONNX's text syntax, with weights by name, and returns the file."""

    def write(graph, **weights):
        model = parse(graph, **weights)
        path = tmp_path / f"{model.graph.name}.onnx"
        onnx.save(model, path)
        return path

    return write


class Perceptron:
    """A two-layer model from x[batch, 16] to y[batch, 8], with the same function in NumPy."""

    def __init__(self, write_model):
        random = np.random.default_rng(0)
        self.up = random.standard_normal((16, 256), np.float32)
        self.down = random.standard_normal((256, 8), np.float32)
        self.x = random.standard_normal((3, 16), np.float32)
        self.path = write_model(
            """perceptron (float[batch, 16] x) => (float[batch, 8] y) {
                wide = MatMul(x, up)  hidden = Relu(wide)  y = MatMul(hidden, down)
            }""",
            up=self.up,
            down=self.down,
        )

    def check(self, y, x=None):
        expected = np.maximum((self.x if x is None else x) @ self.up, 0) @ self.down
        assert y.shape == expected.shape
        assert np.linalg.norm(y - expected) < 2e-3 * np.linalg.norm(expected)  # A GPU may use TF32.


@pytest.fixture
def perceptron(write_model):
    return Perceptron(write_model)


@pytest.fixture
def repository(tmp_path):
    (tmp_path / "models").mkdir()
    return tmp_path / "models"


@pytest.fixture
def serve(cli, repository):
    from serving import Server  # Here, so that other tests do not need tritonclient.

    return lambda *options, device="cpu": Server(cli.path, repository, "--device", device, *options)
