"""`snugrt serve` under many clients, too many, and bad ones."""

import json
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from conftest import SANITIZED
from serving import PROTOCOLS, binary_request, install, wait_until
from stack import MIB, Stack, page
from tritonclient.grpc import service_pb2
from tritonclient.utils import InferenceServerException

INFER = "/v2/models/mlp/infer"
METHOD = "/inference.GRPCInferenceService/ModelInfer"


def waiting_for(rows):
    """A configuration that keeps requests in the queue until there are that many rows."""
    return f"max_batch_size: {rows} dynamic_batching {{ max_queue_delay_microseconds: 25000000 }}"


def side_by_side(server, count, work):
    """Calls work(client, number) on that many threads, half over each protocol."""
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda i: work(server.client([*PROTOCOLS][i % 2]), i), range(count)))


def test_sixty_four_clients_get_right_answers_in_batches(repository, serve, device, tmp_path):
    stack = Stack(tmp_path, width=512, layers=8)
    install(repository, "stack", stack.path)

    def work(client, number):
        for _ in range(4):
            stack.check(client.as_engine("stack"), rows=1 + number % 3)

    with serve(device=device) as server:
        resident = []
        for _ in range(4):
            side_by_side(server, 64, work)
            resident.append(server.metric("snugrt_memory_process_bytes", device="cpu"))
        assert server.metric("nv_inference_request_success") == 1024
        assert device == "cuda" or server.metric("nv_inference_exec_count") < 1024
        assert SANITIZED or resident[3] - resident[1] < 16 * MIB


def test_one_bad_request_in_a_batch_fails_alone(write_model, repository, serve, device):
    table = np.arange(40, dtype=np.float32).reshape(10, 4)
    model = write_model(
        "lookup (int64[n] x) => (float[n, 4] y) { y = Gather(table, x) }", table=table
    )
    install(repository, "lookup", model, config=waiting_for(4))

    def work(client, number):
        try:
            return client.infer("lookup", np.array([[3, 1, 99, 9][number]])).tolist()
        except InferenceServerException as error:
            return error.message()

    with serve(device=device) as server:
        answers = side_by_side(server, 4, work)
    assert "out of range" in answers.pop(2)
    assert answers == table[[[3], [1], [9]]].tolist()


@pytest.mark.parametrize(("axis", "runs"), [(1, 1), (0, 4)])
def test_requests_are_joined_only_if_rows_are_independent(
    axis, runs, write_model, repository, serve
):
    model = write_model(
        f"g (float[batch, 6] x) => (float[batch, 6] y) {{ y = Softmax<axis={axis}>(x) }}"
    )
    install(repository, "g", model, config=waiting_for(8).removeprefix("max_batch_size: 8"))

    def work(client, number):
        x = np.random.default_rng(number).standard_normal((2, 6), np.float32)
        expected = np.exp(x) / np.exp(x).sum(axis, keepdims=True)
        np.testing.assert_allclose(client.infer("g", x), expected, rtol=1e-5)

    with serve("--max-batch-size", 8) as server:
        side_by_side(server, 4, work)
        assert server.metric("nv_inference_exec_count") == runs


def test_rows_that_mix_only_at_rare_values_are_not_joined(write_model, repository, serve):
    model = write_model(
        """g (float[n] x) => (float[n] y) {
            largest = ReduceMax(x)  scale = Max(largest, floor)  y = Div(x, scale)
        }""",
        floor=np.float32(1024),
    )
    install(repository, "g", model, config=waiting_for(4).removeprefix("max_batch_size: 4"))
    with serve("--max-batch-size", 4) as server:
        answers = side_by_side(server, 4, lambda c, n: c.infer("g", np.float32([16**n])).item())
    assert answers == [1 / 1024, 1 / 64, 1 / 4, 1]


def test_inputs_that_differ_in_rows_run_alone(write_model, repository, serve):
    model = write_model("g (float[m] a, float[n] b) => (float[k] y) { y = Add(a, b) }")
    install(repository, "g", model, config=waiting_for(6).removeprefix("max_batch_size: 6"))

    def work(client, number):
        a, b = np.float32([1, 2]), np.float32([number, 5][: 1 + number % 2])
        result = client.stock.infer("g", client.inputs({"a": a, "b": b}))
        np.testing.assert_array_equal(result.as_numpy("y"), a + b)

    with serve("--max-batch-size", 4) as server:
        side_by_side(server, 4, work)


def test_ten_models_are_served_under_a_budget_that_holds_three(repository, serve, device, tmp_path):
    stacks = [
        Stack(tmp_path, seed, width=512 if device == "cpu" else 2048, layers=2)
        for seed in range(10)
    ]
    for number, stack in enumerate(stacks):
        install(repository, f"m{number}", stack.path)
    budget = 3 * stacks[0].path.stat().st_size + 8 * page(device)

    def work(client, number):
        for choice in random.Random(number).choices(range(10), k=8):
            stacks[choice].check(client.as_engine(f"m{choice}"), rows=2)

    with serve("--budget", budget, device=device) as server:
        side_by_side(server, 12, work)
        assert server.metric("snugrt_model_awake") == 3
        assert (
            server.metric("snugrt_memory_peak_bytes", device=server.addresses["device"]) <= budget
        )
        wakes = server.metric("snugrt_model_wakes_total")
        assert wakes >= 7

        huge = np.zeros((budget // 4 // stacks[0].width, stacks[0].width), np.float32)
        [awake, *_] = (n for n in range(10) if server.metric("snugrt_model_awake", model=f"m{n}"))
        if device == "cpu":
            assert server.request(f"/v2/models/m{awake}/infer", *binary_request(huge))[0] == 413
            assert server.metric("snugrt_model_awake") == 3, "models slept for a hopeless request"


@pytest.mark.parametrize("limit", [("--max-queue-size", 3), ("--max-pending-size", "250KiB")])
def test_overload_gets_503_and_accepted_requests_their_answers(
    limit, perceptron, repository, serve
):
    install(repository, "mlp", perceptron.path, config=waiting_for(100_000))
    x = np.tile(perceptron.x, (400, 1))  # 75 KiB.
    with serve(*limit) as server:
        accepted = []
        for count in (1, 2, 3):
            accepted.append(server.send(INFER, *binary_request(x)))
            wait_until(lambda n=count: server.metric("nv_inference_pending_request_count") == n)
        before = server.metric("snugrt_memory_process_bytes")
        for _ in range(200):
            status, body = server.request(INFER, *binary_request(x))
            assert (status, b"overloaded" in body) == (503, True)
        assert SANITIZED or server.metric("snugrt_memory_process_bytes") - before < 4 * MIB
        with pytest.raises(InferenceServerException, match="UNAVAILABLE"):
            server.client("grpc").infer("mlp", x)

        server.client("http").stock.unload_model("mlp")
        for connection in accepted:
            y = np.frombuffer(connection.getresponse().read()[-len(x) * 32 :], np.float32)
            perceptron.check(y.reshape(-1, 8), x)


def test_reloading_and_unloading_under_load_lose_no_accepted_request(perceptron, repository, serve):
    install(repository, "mlp", perceptron.path)
    unloading = threading.Event()

    def work(client, number):
        if number == 0:
            for _ in range(10):
                time.sleep(0.01)
                client.stock.load_model("mlp")
            unloading.set()
            return client.stock.unload_model("mlp")
        with pytest.raises(InferenceServerException, match="unloaded"):
            while True:
                perceptron.check(client.infer("mlp", perceptron.x))
        assert unloading.is_set()

    with serve() as server:
        side_by_side(server, 9, work)
        assert server.metric("snugrt_memory_used_bytes") == 0


def test_sigterm_answers_what_was_accepted_and_refuses_the_rest(perceptron, repository, serve):
    install(repository, "mlp", perceptron.path, config=waiting_for(100))
    with serve() as server, ThreadPoolExecutor(2) as pool:
        answers = [
            pool.submit(lambda p: server.client(p).infer("mlp", perceptron.x), p) for p in PROTOCOLS
        ]
        wait_until(lambda: server.metric("nv_inference_pending_request_count") == 2)
        body, headers = binary_request(perceptron.x)
        late = server.send(INFER, body[:-1], headers | {"Content-Length": len(body)})
        wait_until(lambda: server.metric("snugrt_open_requests") == 4)

        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: server.request("/v2/health/ready")[0] == 503)
        assert server.request("/v2/health/live")[0] == 200
        late.send(body[-1:])
        assert late.getresponse().status == 200
        for answer in answers:
            perceptron.check(answer.result())
        assert server.process.wait(10) == 0


def test_malformed_requests_get_errors_that_name_the_cause(perceptron, repository, serve):
    install(repository, "mlp", perceptron.path)
    good = {"name": "x", "datatype": "FP32", "shape": [1, 16], "data": 16 * [0.5]}
    changes = {
        "no input 'z'": {"name": "z"},
        "'FP99'": {"datatype": "FP99"},
        "is FP64": {"datatype": "FP64"},
        "value 0 of input 'x'": {"datatype": "INT8", "data": 16 * [128]},
        "value 15": {"data": [*15 * [1], "1"]},
        "15 values": {"data": 15 * [1]},
        "17 values": {"data": 17 * [1]},
        "negative": {"shape": [-1, 16]},
        "too little data": {"shape": [2**40, 2**40]},
        "[16]": {"shape": [16]},
        "only 0 follow": {"parameters": {"binary_data_size": 64}},
        "shared_memory_region": {"parameters": {"shared_memory_region": "r"}},
    }
    cases = {cause: ({"inputs": [good | change]}, {}) for cause, change in changes.items()}
    body, headers = binary_request(perceptron.x)
    cases |= {
        "not JSON": (b"{]", {}),
        "too deep": (100_000 * b"[" + 100_000 * b"]", {}),
        "'inputs' must be a list": ({}, {}),
        "'x' is missing": ({"inputs": []}, {}),
        "twice": ({"inputs": [good, good]}, {}),
        "no output 'z'": ({"inputs": [good], "outputs": [{"name": "z"}]}, {}),
        "belong to no input": (body + b"!", headers),
        "'-1'": (body, dict.fromkeys(headers, "-1")),
        "'99999'": (body, dict.fromkeys(headers, "99999")),
        "gzip": (body, {"Content-Encoding": "gzip"}),
    }
    with serve() as server:
        for cause, request in cases.items():
            status, answer = server.request(INFER, *request)
            assert status == 400 and cause in json.loads(answer)["error"], (cause, answer)
        assert [server.request(path)[0] for path in (INFER, "/v2/models/%ff", "/")] == [
            405,
            404,
            404,
        ]
        perceptron.check(server.client("http").infer("mlp", perceptron.x))


def test_damaged_messages_never_stop_the_server(perceptron, repository, serve):
    install(repository, "mlp", perceptron.path)
    x, generator = perceptron.x[:1], random.Random(0)
    message = service_pb2.ModelInferRequest(model_name="mlp", outputs=[{"name": "y"}])
    message.inputs.add(name="x", datatype="FP32", shape=x.shape, contents={"fp32_contents": x[0]})

    def damaged(data):
        data = bytearray(data[: generator.choice([len(data), generator.randrange(1, len(data))])])
        data[generator.randrange(len(data))] = generator.randrange(256)
        return bytes(data)

    with serve() as server, grpc.insecure_channel(server.addresses["grpc"]) as channel:
        statuses, (body, headers) = set(), binary_request(x)
        for _ in range(300):
            statuses.add(server.request(INFER, damaged(body), headers)[0])
            statuses.add(
                channel.unary_unary(METHOD).future(damaged(message.SerializeToString())).code()
            )
        codes = grpc.StatusCode
        assert statuses - {codes.NOT_FOUND} == {200, 400, codes.OK, codes.INVALID_ARGUMENT}
        for protocol in PROTOCOLS:
            with server.connect(protocol) as connection:
                connection.sendall(generator.randbytes(5000))
            perceptron.check(server.client(protocol).infer("mlp", perceptron.x))


def test_oversized_requests_are_refused(perceptron, repository, serve):
    install(repository, "mlp", perceptron.path)
    large = np.zeros((20_000, 16), np.float32)
    with serve("--max-request-size", "1MiB") as server:
        for protocol in PROTOCOLS:
            with pytest.raises(InferenceServerException, match="larger than"):
                server.client(protocol).infer("mlp", large)
        assert server.request(INFER, iter(40 * [bytes(MIB // 10)]))[0] == 413  # Chunked.
        assert server.request(INFER, b"", {"Content-Length": 10**12})[0] == 413
        perceptron.check(server.client("grpc").infer("mlp", perceptron.x))


def test_slow_clients_are_cut_off_and_hold_up_no_other(perceptron, repository, serve):
    install(repository, "mlp", perceptron.path)
    starts = [
        "",
        f"POST {INFER} HTTP/1.1\r\nSlow: ",
        f"POST {INFER} HTTP/1.1\r\nContent-Length: 9999\r\n\r\n",
    ]
    silence = threading.Event()
    with (
        serve("--timeout", 1) as server,
        grpc.insecure_channel(server.addresses["grpc"]) as channel,
    ):
        silent = channel.stream_unary(METHOD).future(iter(silence.wait, True))
        deaf = server.send(INFER, *binary_request(np.zeros((500_000, 16), np.float32)))
        wait_until(
            lambda: server.metric("nv_inference_exec_count") == 1
        )  # Its run is not the test.
        slow = [server.connect() for _ in range(30)]
        for connection, start in zip(slow, 10 * starts, strict=True):
            connection.sendall(start.encode())

        def trickle():
            perceptron.check(server.client("http").infer("mlp", perceptron.x))
            for connection in slow.copy():
                try:
                    connection.sendall(b"x")
                except OSError:
                    slow.remove(connection)
                    connection.close()
            return not slow

        wait_until(trickle)
        assert silent.code() == grpc.StatusCode.CANCELLED
        silence.set()
        wait_until(lambda: server.metric("snugrt_pending_bytes") == 0)
        deaf.close()


def test_abandoned_and_overdue_requests_are_not_run(perceptron, repository, serve):
    install(repository, "mlp", perceptron.path, config=waiting_for(12))
    with serve() as server, ThreadPoolExecutor(1) as pool:
        overdue = pool.submit(lambda: server.client("http").infer("mlp", perceptron.x, timeout=1))
        gone = server.send(INFER, *binary_request(perceptron.x))
        client = server.client("grpc")
        call = client.stock.async_infer("mlp", client.inputs({"x": perceptron.x}), lambda **_: None)
        wait_until(lambda: server.metric("nv_inference_pending_request_count") == 3)
        gone.close()
        call.cancel()
        assert client.stock.is_server_live()
        time.sleep(0.2)  # For the cancellation to arrive.

        perceptron.check(client.infer("mlp", perceptron.x))
        assert "timed out" in overdue.exception().message()
        assert server.metric("nv_inference_count") == 3
        assert server.metric("nv_inference_request_failure") == 3
