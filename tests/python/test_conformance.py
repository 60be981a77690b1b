import subprocess
import sys
from pathlib import Path

import pytest
from conformance import FORMS


@pytest.mark.parametrize("form", FORMS)
def test_the_onnx_node_tests_end_as_listed(form, device):
    script = Path(__file__).with_name("conformance.py")
    command = [sys.executable, script, "--device", device, "--form", form]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
