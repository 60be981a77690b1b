"""Valid requests and configurations, for requests.cc to start from."""

import gzip
import json
import zlib
from collections.abc import Iterator

from tritonclient.grpc import service_pb2

JSON, BINARY, COMPRESSED, OTHER_JSON, GRPC, OTHER_GRPC, CONFIG = (bytes([n]) for n in range(7))

# A datatype's size, and its field among gRPC's typed contents.
TYPES = {
    "BOOL": (1, "bool"), "INT8": (1, "int"), "UINT8": (1, "uint"), "INT16": (2, "int"),
    "UINT16": (2, "uint"), "INT32": (4, "int"), "UINT32": (4, "uint"), "INT64": (8, "int64"),
    "UINT64": (8, "uint64"), "FP16": (2, None), "BF16": (2, None), "FP32": (4, "fp32"),
    "FP64": (8, "fp64"),
}  # fmt: skip

FULL_CONFIG = b"""\xef\xbb\xbfname: "model" platform: 'onnxruntime_onnx'  # A comment.\r
max_batch_size: 8 default_model_filename: "m.onnx"
input [{ name: "x" data_type: TYPE_FP32 dims: [-1, 4] reshape { shape: [-1, 2, 2] } }]
output < name: "y\\"" data_type: TYPE_STRING dims: 1; label_filename: "" >
dynamic_batching { preferred_batch_size: [2, 4] max_queue_delay_microseconds: 100
  default_queue_policy { max_queue_size: 3 default_timeout_microseconds: 9 timeout_action: REJECT } }
version_policy { latest { num_versions: 2 } specific { versions: [1, 3] } all {} }
instance_group [{ count: 2 kind: KIND_GPU gpus: [0] passive: false }]
optimization { execution_accelerators { parameters { key: "precision_mode" value: "FP16" } } }
"""


def _inference(datatype: str, size: int, field: str | None) -> Iterator[bytes]:
    tensor = {"name": "x", "datatype": datatype, "shape": [2, 2]}
    values = [True, False] if datatype == "BOOL" else [1, 100]
    request = {
        "id": "a",
        "parameters": {"timeout": 5, "binary_data_output": False},
        "outputs": [{"name": "x", "parameters": {"binary_data": size == 2, "classification": 1}}],
    }
    text = json.dumps(request | {"inputs": [tensor | {"data": [values, values]}]}).encode()
    yield JSON + text
    yield COMPRESSED + (gzip.compress(text, mtime=0) if size < 4 else zlib.compress(text))
    binary = tensor | {"parameters": {"binary_data_size": 4 * size}}
    yield BINARY + json.dumps(request | {"inputs": [binary]}).encode() + bytes(1 + 4 * size)

    message = service_pb2.ModelInferRequest(model_name="m", id="a", inputs=[tensor])
    message.parameters["timeout"].int64_param = 5
    message.outputs.add(name="x").parameters["classification"].int64_param = 1
    if field:
        getattr(message.inputs[0].contents, f"{field}_contents").extend(2 * values)
        yield GRPC + message.SerializeToString()
    message.raw_input_contents.append(bytes(4 * size))
    yield GRPC + message.SerializeToString()


def seeds() -> Iterator[bytes]:
    for datatype, (size, field) in TYPES.items():
        yield from _inference(datatype, size, field)
    yield OTHER_JSON + b'{"id": "a", "text_input": "Hi", "max_tokens": 4, "parameters": {"n": [1]}}'
    yield OTHER_JSON + b'{"ready": true}'
    load = service_pb2.RepositoryModelLoadRequest(model_name="m")
    load.parameters["config"].string_param = "{}"
    yield OTHER_GRPC + load.SerializeToString()
    yield CONFIG + FULL_CONFIG
