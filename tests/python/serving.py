"""A server on free loopback ports, with a repository of its own."""

import http.client
import json
import re
import signal
import socket
import subprocess
import time
from types import SimpleNamespace

import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import np_to_triton_dtype

PROTOCOLS = {"http": tritonclient.http, "grpc": tritonclient.grpc}


def install(repository, name, model, version=1, config=None):
    folder = repository / name / str(version)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"model{model.suffix}").write_bytes(model.read_bytes())
    if config is not None:
        (folder.parent / "config.pbtxt").write_text(config)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def binary_request(x):
    """The body and the headers of a request with the one input `x`."""
    described = {"name": "x", "datatype": np_to_triton_dtype(x.dtype), "shape": x.shape}
    described["parameters"] = {"binary_data_size": x.nbytes}
    head = json.dumps({"inputs": [described], "parameters": {"binary_data_output": True}}).encode()
    return head + x.tobytes(), {"Inference-Header-Content-Length": str(len(head))}


class Client:
    """The stock tritonclient, with a short way to infer."""

    def __init__(self, protocol, address):
        self.library = PROTOCOLS[protocol]
        self.stock = self.library.InferenceServerClient(address)

    def inputs(self, arrays, **options):
        described = []
        for name, array in arrays.items():
            described.append(
                self.library.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
            )
            described[-1].set_data_from_numpy(array, **options)
        return described

    def infer(self, model, x, **options):
        return self.stock.infer(model, self.inputs({"x": x}), **options).as_numpy("y")

    def as_engine(self, model):
        return SimpleNamespace(run=lambda inputs: {"y": self.infer(model, inputs["x"])})


class Server:
    def __init__(self, executable, repository, *options):
        ports = ["--http-port", "0", "--grpc-port", "0"]
        command = [executable, "serve", repository, "--json", *ports, *options]
        self.process = subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE)
        self.addresses = json.loads(self.process.stdout.readline())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.send_signal(signal.SIGTERM)
            try:
                assert self.process.wait(30) == 0
            finally:
                self.process.kill()

    def client(self, protocol):
        return Client(protocol, self.addresses[protocol])

    def connect(self, protocol="http"):
        host, port = self.addresses[protocol].split(":")
        return socket.create_connection((host, int(port)), timeout=30)

    def send(self, path, body=None, headers=None):
        """Starts a request, and returns its connection."""
        connection = http.client.HTTPConnection(self.addresses["http"], timeout=30)
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        return connection

    def request(self, path, body=None, headers=None):
        connection = self.send(path, body, headers)
        response = connection.getresponse()
        answer = response.status, response.read()
        connection.close()
        return answer

    def metric(self, name, **labels):
        """The sum of its samples that have these labels."""
        samples = re.findall(
            rf"^{name}({{.*}})? (\d+)$", self.request("/metrics")[1].decode(), re.M
        )
        wanted = [f'{key}="{value}"' for key, value in labels.items()]
        return sum(int(value) for text, value in samples if all(label in text for label in wanted))
