import subprocess
import sys
from pathlib import Path


def test_the_onnx_node_tests_end_as_listed(device):
    command = [sys.executable, Path(__file__).with_name("conformance.py"), "--device", device]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
