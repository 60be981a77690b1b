"""Small ONNX models for tests, and ONNX Runtime as their oracle."""

import numpy as np
import onnx
import onnxruntime

import snugrt

OPSETS = {"": 21, "com.microsoft": 1}
RANDOM = np.random.default_rng(0)


def noise(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def integers(low, high, *shape, dtype=np.int64):
    return RANDOM.integers(low, high, shape).astype(dtype)


def parse(graph, opset=21, **weights):
    """A model from a graph, and any functions after it, in ONNX's text syntax."""
    imports = f'["": {opset}, "com.microsoft": 1, "local": 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}>\n{graph}")
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights.values(), weights))
    return model


class Weight:
    """Marks an operand of `single_node` as an initializer."""

    def __init__(self, array, dtype=None):
        self.array = np.asarray(array, dtype)


def single_node(op, operands, outputs=1, opset=21, **attributes):
    """A model of one node, and its inputs. An operand of None is left out."""
    domain, _, op = op.rpartition(".")
    names = ["" if x is None else f"in{i}" for i, x in enumerate(operands)]
    named = {name: x for name, x in zip(names, operands, strict=True) if name}
    feeds = {name: np.asarray(x) for name, x in named.items() if not isinstance(x, Weight)}
    results = [f"out{i}" for i in range(outputs)]
    make = onnx.helper
    graph = make.make_graph(
        [make.make_node(op, names, results, domain=domain, **attributes)],
        op,
        [
            make.make_tensor_value_info(name, make.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
        [onnx.numpy_helper.from_array(x.array, n) for n, x in named.items() if n not in feeds],
    )
    imports = [make.make_opsetid(*pair) for pair in (OPSETS | {"": opset}).items()]
    return make.make_model(graph, ir_version=10, opset_imports=imports), feeds


def oracle(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def build(model, device, **options):
    return snugrt.compile(model, device, **{"precision": "fp32", "tuning_seconds": 0} | options)


def assert_close(actual, expected, tolerance=1e-4):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, tolerance, tolerance)
        else:
            np.testing.assert_array_equal(got, wanted)


def assert_matches_oracle(model, device, *runs, tolerance=1e-4):
    """One engine, over each set of inputs in turn."""
    engine, session = build(model, device), oracle(model)
    for inputs in runs:
        assert_close(engine.run(inputs).values(), session.run(None, inputs), tolerance)
