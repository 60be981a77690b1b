"""Every feature through every interface that has it, beside C++, on sizes that nothing was tuned to."""

from __future__ import annotations

import http.client
import itertools
import json
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.measure import median_seconds
from bench.models import parse_graph
from bench.processes import Process
from bench.serving import install, started_server
from bench.table import print_table

NATIVE = Path(__file__).parents[1] / "build/dev/bin/snugrt_features"
FEATURES = ("build", "load", "plan", "run", "refit", "generate")

Trial = tuple[str, str, Callable[[], object]]
"""A feature, an interface, and one use of it."""


@dataclass(frozen=True)
class Perceptron:
    """Four dense layers, each with a ReLU: a model that is as easy to write in ONNX as in PyTorch."""

    folder: Path
    width: int
    rows: int

    @property
    def onnx(self) -> Path:
        return self.folder / "model.onnx"

    @property
    def engine(self) -> Path:
        return self.folder / "model.snug"

    def weights(self, seed: int = 0) -> dict[str, Any]:
        shape = (4, self.width, self.width)
        noise = np.random.default_rng(seed).standard_normal(shape, np.float32)
        return {f"w{i}": w for i, w in enumerate(noise * (2 / self.width) ** 0.5)}

    def write(self) -> tuple[Any, Any]:
        """Returns an input, and its output by NumPy."""
        import onnx

        layers = "  ".join(f"p{i} = MatMul(y{i}, w{i})  y{i + 1} = Relu(p{i})" for i in range(4))
        model = parse_graph(f"""
            g (float[n, {self.width}] x) => (float[n, {self.width}] y4) {{
                y0 = Identity(x)  {layers} }}""")
        x = y = np.random.default_rng(9).standard_normal((self.rows, self.width), np.float32)
        for name, weight in self.weights().items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
            y = np.maximum(y @ weight, 0)
        onnx.save(model, self.onnx)
        return x, y


def _check(actual: Any, expected: Any) -> None:
    # Not by a norm: that wakes BLAS's threads, which would spin through the timing.
    if not np.abs(np.reshape(actual, expected.shape) - expected).max() < 1e-2 * expected.max():
        raise ValueError("an interface gives another result")


def _snugrt(*arguments: object) -> bytes:
    return subprocess.check_output(["snugrt", *map(str, arguments), "--json"])


def _python(model: Perceptron, device: str, x: Any, y: Any) -> Iterator[Trial]:
    import torch

    import snugrt

    build = partial(snugrt.compile, model.onnx, device, cache=False)
    yield "build", "Python", build
    yield "load", "Python", partial(snugrt.load, model.engine, device)
    engine = build()
    yield "plan", "Python", partial(engine.plan, {"x": x.shape})
    for name, convert in [("NumPy", np.asarray), ("PyTorch tensors", torch.from_numpy)]:
        engine.refit(model.weights())
        run = partial(engine.run, {"x": convert(x)})
        _check(np.asarray(run()["y4"]), y)
        yield "run", f"Python, {name}", run
        sets = ({key: convert(w) for key, w in model.weights(seed).items()} for seed in (1, 2))
        yield "refit", f"Python, {name}", map(engine.refit, itertools.cycle(sets)).__next__


def _module(model: Perceptron, device: str, x: Any, y: Any) -> Iterator[Trial]:
    import torch

    import snugrt

    module = torch.nn.Sequential()
    for weight in model.weights().values():
        layer = torch.nn.Linear(model.width, model.width, bias=False)
        layer.weight.data = torch.from_numpy(weight.T.copy())
        module.extend([layer, torch.nn.ReLU()])
    tensor = torch.from_numpy(x).to(device)
    build = partial(snugrt.torch.compile, module.eval().to(device), (tensor,))
    yield "build", "PyTorch module", partial(build, cache=False)
    yield "load", "PyTorch module, cached", build
    compiled = build()
    _check(compiled(tensor).cpu().numpy(), y)
    yield "run", "PyTorch module", lambda: compiled(tensor).cpu()


def _command_line(model: Perceptron, device: str, x: Any, y: Any) -> Iterator[Trial]:
    folder, on_device = model.folder, f"--device={device}"
    np.save(folder / "x.npy", x)
    build = ["build", model.onnx, on_device, "--no-cache", "-o", folder / "built.snug"]
    yield "build", "command line, with saving", partial(_snugrt, *build)
    plan = ["plan", model.engine, on_device, f"--shape=x={model.rows}x{model.width}"]
    yield "plan", "command line", partial(_snugrt, *plan)
    run = ["run", model.engine, on_device, f"--input=x={folder}/x.npy", "--output", folder]
    _snugrt(*run)
    _check(np.load(folder / "y4.npy"), y)
    yield "run", "command line, with loading", partial(_snugrt, *run)


def _provider(model: Perceptron, device: str, x: Any, y: Any) -> Iterator[Trial]:
    import onnxruntime

    import snugrt

    build = partial(snugrt.ort.session, model.onnx, device)
    yield "build", "provider", partial(build, cache=False)
    yield "load", "provider, cached", build
    alone = partial(onnxruntime.InferenceSession, model.onnx)
    yield "build", "ONNX Runtime alone, on the CPU", alone
    run = partial(build().run, None, {"x": x})
    _check(run()[0], y)
    yield "run", "provider", run


def _poster(address: str) -> Callable[..., bytes]:
    connection = http.client.HTTPConnection(address)

    def post(path: str, body: bytes = b"", headers: dict[str, int] | None = None) -> bytes:
        connection.request(
            "POST", f"/v2/{path}", body, {k: str(v) for k, v in (headers or {}).items()}
        )
        response = connection.getresponse()
        if response.status != http.client.OK:
            raise ValueError(response.read().decode())
        return response.read()

    return post


def _server(model: Perceptron, device: str, x: Any, y: Any) -> Iterator[Trial]:
    """Requests are encoded beforehand and answers left as bytes, so no client library's time counts."""
    import grpc
    from tritonclient.grpc import service_pb2

    repository = model.folder / "repository"
    install(repository, "build", model.onnx)
    install(repository, "load", model.engine)
    limit = "--max-request-size=256MiB"
    with started_server(repository, device, "--no-cache", limit) as (_, addresses):
        post = _poster(addresses["http"])

        def load(name: str) -> None:
            for action in ("load", "unload"):
                post(f"repository/models/{name}/{action}")

        for name in ("build", "load"):
            load(name)
        for name in ("build", "load"):
            yield name, "server", partial(load, name)
        post("repository/models/load/load")

        tensor = {"name": "x", "datatype": "FP32", "shape": x.shape}
        binary = tensor | {"parameters": {"binary_data_size": x.nbytes}}
        head = json.dumps({"inputs": [binary], "parameters": {"binary_data_output": True}}).encode()
        length = {"Inference-Header-Content-Length": len(head)}
        run = partial(post, "models/load/infer", head + x.tobytes(), length)
        _check(np.frombuffer(run()[-y.nbytes :], np.float32), y)
        yield "run", "server, HTTP, binary", run

        text = json.dumps({"inputs": [tensor | {"data": x.ravel().tolist()}]}).encode()
        run = partial(post, "models/load/infer", text)
        _check(json.loads(run())["outputs"][0]["data"], y)
        yield "run", "server, HTTP, JSON", run

        channel = grpc.insecure_channel(
            addresses["grpc"], [("grpc.max_receive_message_length", -1)]
        )
        message = service_pb2.ModelInferRequest(
            model_name="load", inputs=[tensor], raw_input_contents=[x.tobytes()]
        )
        method = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        run = partial(method, message.SerializeToString())
        _check(np.frombuffer(run()[-y.nbytes :], np.float32), y)
        yield "run", "server, gRPC", run


def _generation(folder: Path, device: str, prompt: str, tokens: int) -> Iterator[Trial]:
    import snugrt

    lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
    with snugrt.Generator(folder, device) as generator:
        (expected,) = generator.generate([prompt], **lengths)

        def checked(text: str) -> None:
            if text != expected:
                raise ValueError("an interface gives another text")

        yield "generate", "Python", partial(generator.generate, [prompt], **lengths)
        submit = partial(generator.submit, prompt, **lengths)
        yield "generate", "Python, streamed", lambda: checked("".join(submit()))

    flags = [f"--{name.replace('_', '-')}={count}" for name, count in lengths.items()]
    command = partial(_snugrt, "generate", folder, prompt, f"--device={device}", *flags)
    checked(json.loads(command())["results"][0]["text"])
    yield "generate", "command line, with loading", command

    with started_server(folder.parents[1], device) as (_, addresses):
        post, body = (
            _poster(addresses["http"]),
            json.dumps({"text_input": prompt, **lengths}).encode(),
        )
        checked(json.loads(post("models/t5/generate", body))["text_output"])
        yield "generate", "server", partial(post, "models/t5/generate", body)
        yield "generate", "server, streamed", partial(post, "models/t5/generate_stream", body)


def _rows(case: str, native_arguments: list[object], trials: Iterator[Trial]) -> list[list[str]]:
    words = subprocess.check_output([NATIVE, *map(str, native_arguments)], text=True).split()
    native = dict(zip(words[::2], map(float, words[1::2]), strict=True))
    times = [(feature, interface, median_seconds(call, 0.2)) for feature, interface, call in trials]
    times.sort(key=lambda row: FEATURES.index(row[0]))
    return [
        [case, feature, interface, f"{native[feature] * 1e3:.3f}", f"{seconds * 1e3:.3f}"]
        for feature, interface, seconds in times
    ]


def _time_model(model: Perceptron, device: str) -> Iterator[list[list[str]]]:
    x, y = model.write()
    _snugrt("build", model.onnx, f"--device={device}", "-o", model.engine)
    interfaces = (_python, _module, _command_line, _provider, _server)
    trials = itertools.chain.from_iterable(each(model, device, x, y) for each in interfaces)
    native = ["engine", device, model.onnx, model.engine, model.rows]
    yield _rows(f"{model.rows} x {model.width}", native, trials)


def _time_text(repository: Path, device: str) -> Iterator[list[list[str]]]:
    import huggingface_hub

    files = ["*.json", "*.safetensors", "spiece.model"]
    source = huggingface_hub.snapshot_download("google/flan-t5-small", allow_patterns=files)
    folder, rows = shutil.copytree(source, repository / "t5/1"), []
    for sentences, tokens in [(1, 5), (37, 61)]:
        prompt = "summarize: " + sentences * "The ferry left the harbour an hour late. "
        trials = _generation(folder, device, prompt, tokens)
        case = f"{len(prompt.split())} words, {tokens} tokens"
        rows += _rows(case, ["text", device, folder, prompt, tokens], trials)
    yield rows


def features(device: str, jobs: int) -> None:
    """Build, load, plan, run, refit and generate, through each interface, beside C++."""
    if not NATIVE.exists():
        raise SystemExit(f"build {NATIVE.name} first: cmake --build build/dev -t {NATIVE.name}")
    rows = []
    for width, count in [(43, 3), (43, 50_021), (1901, 59)]:
        with tempfile.TemporaryDirectory() as folder:
            rows += Process(_time_model, Perceptron(Path(folder), width, count), device).result()
    with tempfile.TemporaryDirectory() as folder:
        rows += Process(_time_text, Path(folder), device).result()
    print_table(["Input", "Feature", "Interface", "C++, ms", "This, ms"], rows)
