"""A stack of dense layers with its NumPy twin, and ways to look at memory and processes."""

import contextlib
import gc
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import snugrt

MIB = 1 << 20


class Stack:
    """x[rows, width] through `layers` of tanh(x @ w.T * gain + b), to y."""

    def __init__(self, folder, seed=0, layers=3, width=64):
        self.layers, self.width = layers, width
        self.random = np.random.default_rng(seed)
        self.weights = {}
        for i in range(layers):
            self.weights[f"w{i}"] = self.x(width) / np.float32(width**0.5)
            self.weights[f"gain{i}"] = 1 + self.x(1)[0] / 8
            self.weights[f"b{i}"] = self.x(1)[0] / 8
        self.path = folder / f"stack{seed}.onnx"
        self.save()

    def save(self):
        nodes, value = [], "x"
        for i in range(self.layers):
            result = "y" if i + 1 == self.layers else f"h{i}"
            nodes += [
                helper.make_node("Transpose", [f"w{i}"], [f"t{i}"]),
                helper.make_node("Mul", [f"t{i}", f"gain{i}"], [f"s{i}"]),
                helper.make_node("MatMul", [value, f"s{i}"], [f"p{i}"]),
                helper.make_node("Add", [f"p{i}", f"b{i}"], [f"a{i}"]),
                helper.make_node("Tanh", [f"a{i}"], [result]),
            ]
            value = result
        x, y = (
            helper.make_tensor_value_info(n, TensorProto.FLOAT, ["rows", self.width]) for n in "xy"
        )
        weights = [numpy_helper.from_array(array, name) for name, array in self.weights.items()]
        graph = helper.make_graph(nodes, "stack", [x], [y], weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), self.path)

    def x(self, rows):
        return self.random.standard_normal((rows, self.width), np.float32)

    def check(self, engine, rows=5):
        """Runs `engine` on new rows, and returns the input and the output."""
        x = expected = self.x(rows)
        for i in range(self.layers):
            w, gain, b = (self.weights[f"{name}{i}"] for name in ("w", "gain", "b"))
            expected = np.tanh(expected @ w.T * gain + b)
        y = engine.run({"x": x})["y"]
        assert np.linalg.norm(y - expected) < 5e-3 * np.linalg.norm(expected)  # A GPU may use TF32.
        return x, y


def held(device):
    """What the ledger holds once all that is idle has gone back."""
    gc.collect()
    snugrt.trim(device)
    return snugrt.memory(device).used_bytes


def page(device):
    return 64 << 10 if device == "cpu" else 2 * MIB


@contextlib.contextmanager
def budget(extra_bytes, device):
    """A budget of that much beyond what earlier tests still hold."""
    limit = held(device) + extra_bytes
    snugrt.set_budget(limit, device)
    snugrt.reset_peak(device)
    try:
        yield limit
        assert snugrt.memory(device).peak_bytes <= limit
    finally:
        snugrt.set_budget(None, device)


PRELUDE = """
import json, os, sys
import numpy as np
import snugrt

def status(field):
    line = next(line for line in open("/proc/self/status") if line.startswith(field + ":"))
    return int(line.split()[1]) * (1024 if "kB" in line else 1)

def report(**values):
    print(json.dumps(values))
"""


def start(script, *arguments):
    command = [sys.executable, "-c", PRELUDE + script, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def finish(process):
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    return json.loads(output)


def in_new_process(script, *arguments):
    """What the script passes to `report`."""
    return finish(start(script, *arguments))


def cache_entries(folder):
    return sorted(Path(folder).glob("engines/*/*.snug"))
