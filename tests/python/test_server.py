"""`snugrt serve` as tritonclient sees it."""

import json
import queue
import subprocess

import ml_dtypes
import numpy as np
import pytest
from serving import PROTOCOLS, Server, install
from stack import Stack
from tritonclient.grpc import service_pb2
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import snugrt

TYPES = {
    "bool": np.bool_, "int8": np.int8, "uint8": np.uint8, "int16": np.int16, "uint16": np.uint16,
    "int32": np.int32, "uint32": np.uint32, "int64": np.int64, "uint64": np.uint64,
    "float16": np.float16, "float": np.float32, "double": np.float64, "bfloat16": ml_dtypes.bfloat16,
}  # fmt: skip


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture
def every_type(write_model, repository):
    inputs, outputs = (
        ", ".join(f"{t}[2, n_{t}] {side}_{t}" for t in TYPES) for side in ("in", "out")
    )
    nodes = " ".join(f"out_{t} = Identity(in_{t})" for t in TYPES)
    install(repository, "echo", write_model(f"echo ({inputs}) => ({outputs}) {{ {nodes} }}"))
    arrays = {}
    for name, dtype in TYPES.items():
        limits = (
            np.iinfo(dtype)
            if "int" in name
            else ml_dtypes.finfo(np.float16 if name == "bool" else dtype)
        )
        arrays[name] = np.array([[limits.min, 0, 1], [limits.max, 7 / 3, 5]], object).astype(dtype)
    return arrays


def test_a_model_is_described_and_answers(perceptron, repository, serve, protocol, device):
    install(repository, "mlp", perceptron.path)
    with serve(device=device) as server:
        client = server.client(protocol)
        stock, as_dict = client.stock, {"as_json": True} if protocol == "grpc" else {}
        assert stock.is_server_live() and stock.is_server_ready() and stock.is_model_ready("mlp")
        assert not stock.is_model_ready("other") and not stock.is_model_ready("mlp", "2")
        assert stock.get_server_metadata(**as_dict)["version"] == snugrt.__version__
        [port] = stock.get_model_metadata("mlp", **as_dict)["inputs"]
        assert (port["name"], port["datatype"], [*map(int, port["shape"])]) == (
            "x",
            "FP32",
            [-1, 16],
        )
        config = stock.get_model_config("mlp", **as_dict)
        config = config.get("config", config)
        assert (config["max_batch_size"], config["output"][0]["data_type"]) == (32, "TYPE_FP32")

        perceptron.check(client.infer("mlp", perceptron.x))
        many = np.tile(perceptron.x, (20, 1))
        perceptron.check(client.infer("mlp", many, model_version="1"), many)
        assert client.infer("mlp", many[:0]).shape == (0, 8)
        [statistics] = stock.get_inference_statistics("mlp", **as_dict)["model_stats"]
        assert int(statistics["inference_count"]) == 63
        assert server.metric("nv_inference_request_success", model="mlp") == 3
        assert (
            server.metric("snugrt_memory_bytes", owner="mlp/1", purpose="weights")
            >= perceptron.up.nbytes
        )


def test_every_type_travels_in_binary(every_type, serve, protocol):
    with serve() as server:
        client = server.client(protocol)
        result = client.stock.infer(
            "echo", client.inputs({f"in_{t}": x for t, x in every_type.items()})
        )
    for name, array in every_type.items():
        np.testing.assert_array_equal(result.as_numpy(f"out_{name}"), array, strict=True)


def test_every_type_travels_in_json(every_type, serve):
    inputs = [
        {
            "name": f"in_{t}",
            "datatype": np_to_triton_dtype(x.dtype),
            "shape": x.shape,
            "data": x.tolist(),
        }
        for t, x in every_type.items()
    ]
    with serve() as server:
        status, body = server.request("/v2/models/echo/infer", {"id": 'a"\n', "inputs": inputs})
    assert (status, json.loads(body)["id"]) == (200, 'a"\n')
    for output, array in zip(json.loads(body)["outputs"], every_type.values(), strict=True):
        np.testing.assert_array_equal(
            np.array(output["data"], array.dtype).reshape(output["shape"]), array
        )


def test_typed_contents_travel_over_grpc(every_type, serve):
    wide = ("float16", "bfloat16")  # These have no typed form.
    request = service_pb2.ModelInferRequest(model_name="echo")
    for name, array in every_type.items():
        datatype = np_to_triton_dtype(array.dtype)
        tensor = request.inputs.add(name=f"in_{name}", datatype=datatype, shape=array.shape)
        if name in wide:
            tensor.shape[1] = 0
            continue
        field = (
            datatype.lower()
            if datatype[-2:] == "64" or "INT" not in datatype
            else name.rstrip("12368")
        )
        getattr(tensor.contents, f"{field}_contents").extend(array.ravel().tolist())
    with serve() as server:
        client = server.client("grpc")
        answer = client.stock._client_stub.ModelInfer(request)
    for raw, (name, array) in zip(answer.raw_output_contents, every_type.items(), strict=True):
        assert raw == (b"" if name in wide else array.tobytes())


def test_json_and_binary_tensors_mix(perceptron, repository, serve):
    install(repository, "mlp", perceptron.path)
    with serve() as server:
        client = server.client("http")
        for binary in (False, True):
            inputs = client.inputs({"x": perceptron.x}, binary_data=binary)
            outputs = [client.library.InferRequestedOutput("y", binary_data=not binary)]
            result = client.stock.infer("mlp", inputs, outputs=outputs)
            assert ("data" in result.get_output("y")) == binary
            perceptron.check(result.as_numpy("y"))


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_requests_may_be_compressed(algorithm, perceptron, repository, serve, protocol):
    install(repository, "mlp", perceptron.path)
    option = {"http": "request_compression_algorithm", "grpc": "compression_algorithm"}[protocol]
    with serve("--max-request-size", "100KiB") as server:
        client = server.client(protocol)
        many = np.tile(perceptron.x, (400, 1))
        perceptron.check(client.infer("mlp", many, **{option: algorithm}), many)
        with pytest.raises(InferenceServerException, match="larger than"):
            client.infer("mlp", np.zeros((50_000, 16), np.float32), **{option: algorithm})


def test_a_grpc_stream_goes_on_after_an_error(perceptron, repository, serve):
    install(repository, "mlp", perceptron.path)
    answers = queue.Queue()
    with serve() as server:
        client = server.client("grpc")
        client.stock.start_stream(lambda result, error: answers.put(error or result))
        for model in ("mlp", "absent", "mlp"):
            client.stock.async_stream_infer(
                model, client.inputs({"x": perceptron.x}), request_id=model
            )
        first, error, last = (answers.get(timeout=30) for _ in range(3))
        client.stock.stop_stream()
    assert "absent" in error.message() and last.get_response().id == "mlp"
    perceptron.check(first.as_numpy("y"))
    perceptron.check(last.as_numpy("y"))


def test_a_configuration_is_honoured(perceptron, repository, serve, protocol):
    config = """\ufeffname: "mlp"  # As Windows saves it.
        platform: "onnxruntime_onnx"
        max_batch_size : 4
        input [ { name: "x" data_type: TYPE_FP32 format: FORMAT_NONE
                  dims: [ 4, 4 ] reshape { shape: [ 16 ] } } ]
        output: { name: 'y', data_type: TYPE_FP32, dims: 8, label_filename: "labels.txt" }
        dynamic_batching { preferred_batch_size: [ 2, 4 ] max_queue_delay_microseconds: 100
                           priority_levels: 0 default_priority_level: 0 }
        instance_group [ { count: 2, kind: KIND_GPU, gpus: [0], passive: false, host_policy: "" } ]
        version_policy: { specific { versions: [1, 3] } }
        parameters { key: "intra_op_thread_count" value: { string_value: "2" } }
    """
    for version in (1, 2, 3, 10):
        install(repository, "mlp", perceptron.path, version, config.replace("\n", "\r\n"))
    (repository / "mlp/labels.txt").write_text("\r\n".join("abcdefgh"))
    x = perceptron.x.reshape(3, 4, 4)
    with serve() as server:
        client = server.client(protocol)
        ready = [client.stock.is_model_ready("mlp", version) for version in ("1", "2", "3", "10")]
        assert ready == [True, False, True, False]
        perceptron.check(y := client.infer("mlp", x))
        top = client.infer(
            "mlp", x, outputs=[client.library.InferRequestedOutput("y", class_count=2)]
        )
        best = np.argsort(-y)[:, :2]
        assert top.tolist() == [
            [f"{y[row, i]:f}:{i}:{'abcdefgh'[i]}".encode() for i in best[row]] for row in range(3)
        ]
        with pytest.raises(InferenceServerException, match="max_batch_size is 4"):
            client.infer("mlp", np.tile(x, (2, 1, 1)))
        with pytest.raises(InferenceServerException, match=r"\[3,16\].*\[-1,4,4\]"):
            client.infer("mlp", perceptron.x)


@pytest.mark.parametrize("newline", ["\r\n", "\n", "\r"])
def test_files_saved_on_windows_under_any_path_are_read(
    newline, perceptron, cli, tmp_path, protocol
):
    repository, name = tmp_path / "mes modèles", "réseau 1"
    install(repository, name, perceptron.path)
    config = f"""name: "{name}"  # Où il est.
        max_batch_size: 4
        output {{ name: "y" data_type: TYPE_FP32 dims: 8 label_filename: "mes étiquettes.txt" }}
    """
    labels = [f"é {i}" for i in range(8)]
    for file, text in [("config.pbtxt", config), ("mes étiquettes.txt", " \n".join(labels) + "\n")]:
        (repository / name / file).write_text(text, "utf-8-sig", newline=newline)
    with Server(cli.path, repository, "--device", "cpu") as server:
        client = server.client(protocol)
        client.stock.load_model(name)
        perceptron.check(client.infer(name, perceptron.x))
        wanted = [client.library.InferRequestedOutput("y", class_count=8)]
        classes = client.infer(name, perceptron.x[:1], outputs=wanted)[0]
    assert sorted(text.decode().split(":", 1)[1] for text in classes) == [
        f"{i}:{label}" for i, label in enumerate(labels)
    ]


def test_a_model_that_cannot_load_says_why_and_stops_no_other(perceptron, repository, serve):
    causes = {
        "max_batchsize: 8": "line 1: 'max_batchsize' is unknown",
        "\nsequence_batching {}": "line 2: 'sequence_batching'",
        "input [ { name: 'x' ": "line 1: expected",
        "a {" * 100: "nesting",
        "backend: 'python'": "python",
        "name: 'other'": "differs",
        "max_batch_size: many": "must be a number",
        "default_model_filename: '../../good/1/model.onnx'": "plain file name",
        "input { name: 'z' data_type: TYPE_FP32 dims: 16 }": "no input 'z'",
        "output { name: 'z' data_type: TYPE_FP32 dims: 8 }": "'z', which the model lacks",
        "input { name: 'x' data_type: TYPE_INT8 dims: [-1, 16] }": "TYPE_FP32",
        "input { name: 'x' data_type: TYPE_FP32 dims: [1, 17] }": "[1, 17]",
        "output { name: 'y' data_type: TYPE_FP32 dims: 8 }": "the shape [8]",
        "version_policy { specific { versions: 7 } }": "no version 7",
    }
    for number, config in enumerate(causes):
        install(repository, f"bad{number}", perceptron.path, config=config)
    expected = {f"bad{number}": cause for number, cause in enumerate(causes.values())}
    for name in ("good", "cut", "plan", "link"):
        install(repository, name, perceptron.path)
    (repository / "cut/1/model.onnx").write_bytes(perceptron.path.read_bytes()[:999])
    (repository / "plan/1/model.onnx").rename(repository / "plan/1/model.plan")
    (repository / "link/1/weights").symlink_to(perceptron.path)
    expected |= {"cut": "model.onnx", "plan": "TensorRT", "link": "outside the repository"}
    with serve() as server:
        client = server.client("http")
        perceptron.check(client.infer("good", perceptron.x))
        reasons = {
            entry["name"]: entry.get("reason")
            for entry in client.stock.get_model_repository_index()
        }
    for name, cause in expected.items():
        assert cause in reasons[name]


def test_models_are_loaded_replaced_and_unloaded(repository, serve, protocol, tmp_path):
    old, new = Stack(tmp_path, seed=0), Stack(tmp_path, seed=1)
    snugrt.compile(new.path, "cpu").save(tmp_path / "new.snug")
    with serve() as server:
        client = server.client(protocol)
        install(repository, "stack", old.path)
        client.stock.load_model("stack")
        old.check(client.as_engine("stack"))
        install(repository, "stack", tmp_path / "new.snug", version=2)
        client.stock.load_model("stack")
        new.check(client.as_engine("stack"))

        (repository / "stack/config.pbtxt").write_text("broken {")
        with pytest.raises(InferenceServerException, match=r"config\.pbtxt"):
            client.stock.load_model("stack")
        new.check(client.as_engine("stack"))

        client.stock.unload_model("stack")
        assert server.metric("snugrt_memory_used_bytes") == 0
        with pytest.raises(InferenceServerException, match="unloaded"):
            new.check(client.as_engine("stack"))


def test_nothing_is_loaded_from_outside_the_repository(perceptron, repository, serve, tmp_path):
    install(tmp_path, "outside", perceptron.path)
    install(repository, "mlp", perceptron.path)
    with serve() as server:
        for name in ("../outside", str(tmp_path / "outside"), "..", "mlp/../../outside"):
            with pytest.raises(InferenceServerException, match="has no model"):
                server.client("grpc").stock.load_model(name)
        assert server.request("/v2/repository/models/..%2Foutside/load", b"")[0] == 404
        for protocol in PROTOCOLS:
            with pytest.raises(InferenceServerException, match="only as the repository has them"):
                server.client(protocol).stock.load_model("mlp", config="{}")
        assert server.request("/v2/repository/models/mlp/unload", b"", {"Origin": "null"})[0] == 403


def test_a_port_in_use_and_a_missing_repository_are_errors(cli, repository, serve):
    assert "absent" in cli.error("serve", repository / "absent", "--device", "cpu")
    with serve() as server:
        for taken, other in (("http", "grpc"), ("grpc", "http")):
            host, port = server.addresses[taken].split(":")
            assert host == "127.0.0.1"
            ports = (f"--{taken}-port", port, f"--{other}-port", 0)
            assert f"{host}:{port}" in cli.error("serve", repository, "--device", "cpu", *ports)


@pytest.mark.unsanitized("ldd cannot run with the runtime preloaded")
def test_other_commands_do_not_load_the_servers_libraries(cli):
    linked = subprocess.run(["ldd", cli.path], capture_output=True, text=True, check=True).stdout
    assert "libsnugrt" in linked
    assert not any(library in linked for library in ("grpc", "microhttpd", "simdjson"))
