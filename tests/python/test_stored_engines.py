"""Engine files from earlier releases still open. Those in tests/engines must never be made again.

Each is `snugrt.compile(model, target=TARGET, shapes=SHAPES, precision="fp32").save(...)` of the
model beside them.
"""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_cases import assert_close, noise, oracle

import snugrt

FOLDER = Path(__file__).parents[1] / "engines"
SHAPES = {"image": (2, 2, 4, 4), "rows": (5, 4)}


def read_model():
    return onnx.parser.parse_model((FOLDER / "every_primitive.onnxtxt").read_text())


def assert_runs_as(engine, model):
    for count, offset in ((5, 1), (2, -1)):
        inputs = {
            "image": noise(count, 2, 4, 4),
            "rows": noise(count, 4) / 4 + offset,
            "boxes": np.float32([[[0, 0, 2, 2], [0, 0, 2, 2.2], [-3, -3, -2, -2]]]),
            "turns": np.array(count),
        }
        assert_close(engine.run(inputs).values(), oracle(model).run(None, inputs))


@pytest.mark.parametrize("name", ["format1-cpu.snug", "format1-sm_86.snug"])
def test_a_stored_engine_runs_and_refits(name, device):
    engine, model = snugrt.load(FOLDER / name, device, cache=False), read_model()
    assert tuple(engine.plan().output_shapes[0]) == SHAPES["image"]
    assert_runs_as(engine, model)

    filters = noise(2, 2, 2, 2)
    engine.refit({"filters": filters})
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(filters, "filters"))
    assert_runs_as(engine, model)
