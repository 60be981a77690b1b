"""Writes the inputs that a fuzzer starts from: `seeds.py READER FOLDER`."""

import contextlib
import io
import itertools
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import safetensors.numpy

sys.path.append(str(Path(__file__).parents[1] / "python"))
import conformance

LARGEST_MODEL = 2048
DTYPES = [np.bool_, np.int8, np.uint16, np.int64, np.float16, ml_dtypes.bfloat16, np.float32]
ARRAYS = [np.ones(shape, dtype) for shape in [(), (0, 2), (3,), (2, 3, 2)] for dtype in DTYPES]


def node_tests(form):
    """The `onnx` package's, less those that would slow the fuzzer down."""
    for name, (data, data_sets, *_) in conformance.load_cases().items():
        model = onnx.load_from_string(data)
        conformance.FORMS[form](model, list(data_sets[0][0]))
        model.producer_name = model.graph.name = ""
        if model.ByteSize() <= LARGEST_MODEL and "expanded" not in name:
            yield model


def onnx_seeds():
    for form in conformance.FORMS:
        yield from (model.SerializeToString() for model in node_tests(form))


def snug_seeds():
    """An engine for each operator, and a few for a GPU."""
    import snugrt

    models = {}
    for form in ("weights", "symbolic"):
        models |= {(form, model.graph.node[-1].op_type): model for model in node_tests(form)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "seed.snug")
        for (form, op), model in models.items():
            target = "sm_86" if op in ("Add", "Softmax") else "cpu"
            ports = {port.name: port.type.tensor_type.shape.dim for port in model.graph.input}
            shapes = {name: [x.dim_value or 4 for x in dims] for name, dims in ports.items()}
            with contextlib.suppress(snugrt.Error):
                engine = snugrt.compile(model, target=target, shapes=shapes, cache=False)
                engine.save(path, weights=form == "symbolic" or op < "N")
                yield path.read_bytes()


def npy_seeds():
    for array, version in zip(ARRAYS, itertools.cycle([(1, 0), (2, 0), (3, 0)])):
        for variant in (array, array.T, array.view(array.dtype.newbyteorder())):
            file = io.BytesIO()
            np.lib.format.write_array(file, variant, version)
            yield file.getvalue()


def safetensors_seeds():
    for first, second in itertools.pairwise(ARRAYS):
        yield safetensors.numpy.save({"a": first, "layer.é": second}, {"format": "np"})


def requests_seeds():
    import request_seeds

    return request_seeds.seeds()


if __name__ == "__main__":
    _, reader, folder = sys.argv
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(dict.fromkeys(globals()[f"{reader}_seeds"]())):
        Path(folder, f"seed-{number}").write_bytes(seed)
