"""`cmake --install`, an outside project on top of it, and the runtime-only library."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import snugrt

REPOSITORY = Path(__file__).parents[2]
pytestmark = pytest.mark.unsanitized("it installs the plain build")

OUTSIDE_PROJECT = f"""
cmake_minimum_required(VERSION 3.24)
project(outside CXX)
find_package(snugrt 0.1 REQUIRED)
add_library(program OBJECT "{REPOSITORY}/examples/run_engine.cc")
target_link_libraries(program PRIVATE snugrt::runtime)
foreach(library snugrt runtime)
  add_executable(with_${{library}} $<TARGET_OBJECTS:program>)
  target_link_libraries(with_${{library}} PRIVATE snugrt::${{library}})
endforeach()
"""


def run(*command, status=0):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == status, done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("préfix with spaces")
    # The other component is the wheel's.
    component = ["--component", "Unspecified"]
    run("cmake", "--install", REPOSITORY / "build/dev", "--prefix", prefix, *component)
    return prefix


@pytest.fixture(scope="module")
def programs(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    (folder / "CMakeLists.txt").write_text(OUTSIDE_PROJECT)
    run("cmake", "-S", folder, "-B", folder, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", folder)
    return folder


@pytest.fixture
def model(write_model):
    return write_model(
        "shift (float[n, 2] x) => (float[n, 2] y) { e = Exp(x)  y = MatMul(e, w) }",
        w=np.float32([[3, 0], [4, 0]]),
    )


@pytest.mark.parametrize("program", ["with_snugrt", "with_runtime"])
def test_an_outside_project_runs_a_saved_engine(program, model, prefix, programs, tmp_path):
    run(prefix / "bin/snugrt", "build", model, "-o", tmp_path / "model.snug")
    assert run(programs / program, tmp_path / "model.snug") == "y: 2 of float32, first 7\n"


def test_only_the_full_library_compiles_an_engine_for_another_device(model, programs, tmp_path):
    snugrt.compile(model, target="sm_120").save(tmp_path / "model.snug")
    assert "first 7" in run(programs / "with_snugrt", tmp_path / "model.snug")
    refusal = run(programs / "with_runtime", tmp_path / "model.snug", status=1)
    assert f"built for sm_120, and this device is {snugrt.compile(model).target}" in refusal
    assert "runtime-only" in refusal


def test_the_runtime_only_library_has_no_compiler(prefix):
    full, lean = (next(prefix.glob(f"lib*/lib{name}.so")) for name in ("snugrt", "snugrt_runtime"))
    for trace in (b"nvrtcCompileProgram", b"N6snugrt8compiler", b"N6snugrt4onnx"):
        assert trace in full.read_bytes()
        assert trace not in lean.read_bytes()


def test_nvrtc_and_its_builtins_come_from_one_folder(model, cli, monkeypatch):
    """Otherwise the package would work only where the CUDA toolkit happens to be installed."""
    monkeypatch.setenv("LD_DEBUG", "libs")
    log = cli("plan", model, "--target=sm_86", "--no-cache").stderr
    loaded = {Path(file) for file in re.findall(r"calling init: (.*libnvrtc.*)", log)}
    assert len(loaded) == 2
    assert len({file.parent.resolve() for file in loaded}) == 1
