"""Runs the `onnx` package's node tests, in processes that may crash without ending the run.

python tests/python/conformance.py [--device cuda] [--form symbolic] [--jobs N] [PATTERN...]
"""

import argparse
import collections
import fnmatch
import multiprocessing
import multiprocessing.connection
import os
import pickle
import signal
import sys
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

SECONDS_PER_CASE = 60
EXPECTED_FAILURES = Path(__file__).with_name("conformance_failures.txt")
BUILT_CASES = Path(__file__).parents[2] / f"build/onnx-{onnx.__version__}-node-tests.pickle"


class Outcome(NamedTuple):
    status: str  # passed, refused, misrounded, random, wrong or crashed
    detail: str = ""


def load_cases():
    """By name: the model, its data sets and its tolerances. Building them is slow, so once."""
    if not BUILT_CASES.exists():
        from onnx.backend.test.case.node import collect_testcases

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            built = collect_testcases()
        cases = {c.name: (c.model.SerializeToString(), c.data_sets, c.rtol, c.atol) for c in built}
        BUILT_CASES.parent.mkdir(exist_ok=True)
        BUILT_CASES.write_bytes(pickle.dumps(cases))
    return pickle.loads(BUILT_CASES.read_bytes())


def assert_same(actual, expected, rtol, atol):
    """The comparison of onnx.backend.test.Runner, but exact for integers."""
    if isinstance(expected, list | tuple):
        assert len(actual) == len(expected), f"{len(actual)} values, expected {len(expected)}"
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, rtol, atol)
        return
    if isinstance(expected, onnx.TensorProto):
        expected = onnx.numpy_helper.to_array(expected)
    expected = np.asarray(expected)
    assert actual.dtype == expected.dtype, f"{actual.dtype}, expected {expected.dtype}"
    assert actual.shape == expected.shape, f"shape {actual.shape}, expected {expected.shape}"
    if "float" not in expected.dtype.name:
        np.testing.assert_array_equal(actual, expected)
        return
    if expected.dtype.name == "bfloat16":
        rtol = max(rtol, 2**-6)
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, atol)


def check_draws(model, inputs, example, run):
    """The specification fixes no draw, even for a seed, but it does fix their distribution."""
    (chances,) = inputs
    count = 20_000
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = count * len(chances)
    (drawn,) = run(model, [np.tile(chances, count)])
    assert drawn.dtype == example[0].dtype and np.isin(drawn, (0, 1)).all(), "not a coin's tosses"
    # ONNX's own expansion of the operator compares the wrong way round, and is run as it stands.
    ones = 1 - chances if len(model.graph.node) > 1 else chances
    six_deviations = 6 * 0.5 / count**0.5
    np.testing.assert_allclose(drawn.reshape(count, -1).mean(0), ones, 0, six_deviations)
    return Outcome("random")


def check_inverse_dft(actual, inputs, expected, rtol, atol):
    """The exact transform must fail the case, and the outputs must pass against it instead."""
    planes = inputs[0].astype(float)
    exact = np.fft.ifft(planes[..., 0] + 1j * planes[..., 1], axis=1)
    exact = np.stack([exact.real, exact.imag], -1).astype(expected[0].dtype)
    assert not np.allclose(exact, expected[0], rtol, atol), "the exact answer passes this case"
    assert_same(actual, [exact], rtol, atol)
    return Outcome("misrounded")


def as_given(model, inputs):
    return inputs


def with_named_extents(model, inputs):
    """The first input's extents become names, and the others' unless they may count axes."""
    for position, port in enumerate(model.graph.input):
        for axis, extent in enumerate(port.type.tensor_type.shape.dim):
            if position == 0 or len(port.type.tensor_type.shape.dim) > 1:
                extent.dim_param = f"{port.name}{axis}"
    return inputs


def with_weights(model, inputs):
    """Every tensor input but the first becomes an initializer, as in real models."""
    kept = inputs[:1]
    for port, value in zip(model.graph.input[1:], inputs[1:], strict=True):
        if not port.type.HasField("tensor_type"):
            kept = [*kept, value]
            continue
        is_proto = isinstance(value, onnx.TensorProto)
        model.graph.initializer.append(
            value if is_proto else onnx.numpy_helper.from_array(np.asarray(value))
        )
        model.graph.initializer[-1].name = port.name
    return kept


FORMS = {"given": as_given, "symbolic": with_named_extents, "weights": with_weights}


def run_case(case, device, form="given"):
    import snugrt.backend

    serialized, data_sets, rtol, atol = case
    options = {"precision": "fp32", "cache": False, "tuning_seconds": 0}

    def run(model, given):
        inputs = FORMS[form](model, list(given))
        return snugrt.backend.prepare(model, device, **options).run(inputs)

    try:
        for given, expected in data_sets:
            model = onnx.load_from_string(serialized)
            if model.graph.name.startswith("test_bernoulli"):
                return check_draws(model, given, expected, run)
            outputs = run(model, given)
            if model.graph.name.startswith("test_dft_inverse"):
                return check_inverse_dft(outputs, given, expected, rtol, atol)
            assert_same(outputs, expected, rtol, atol)
    except snugrt.Error as error:
        return Outcome("crashed" if "internal error" in str(error) else "refused", str(error))
    except AssertionError as error:
        return Outcome("wrong", " ".join(str(error).split()))
    return Outcome("passed")


def serve(connection, cases, *setting):
    for name in iter(connection.recv, None):
        signal.alarm(SECONDS_PER_CASE)
        connection.send(run_case(cases[name], *setting))


def run_cases(cases, device, jobs, form="given"):
    """Yields the name and the outcome of each case as it ends."""
    context = multiprocessing.get_context("fork")  # Only the workers load SnugRT.
    waiting, running = sorted(cases, reverse=True), {}

    def start(connection=None, process=None):
        if connection is None:
            connection, theirs = context.Pipe()
            process = context.Process(target=serve, args=(theirs, cases, device, form), daemon=True)
            process.start()
            theirs.close()
        name = waiting.pop() if waiting else None
        connection.send(name)
        if name:
            running[connection] = process, name

    for _ in range(jobs):
        start()
    while running:
        for connection in multiprocessing.connection.wait(list(running)):
            process, name = running.pop(connection)
            try:
                outcome = connection.recv()
                start(connection, process)
            except (EOFError, ConnectionError):
                process.join()
                outcome = Outcome("crashed", f"exit status {process.exitcode}")
                start()
            yield name, outcome


def expected_statuses(form):
    """Patterns of names, each with the status that its cases must have. The first match counts."""
    lines = EXPECTED_FAILURES.read_text().splitlines()
    rows = [line.split() for line in lines if line and not line.startswith("#")]
    listed = {pattern: status for pattern, status, *only in rows if only in ([], [form])}
    return listed | {"*": "passed"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'test_resize_*'")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--form", choices=FORMS, default="given", help="how to change each model")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    cases = {
        name: case
        for name, case in load_cases().items()
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in arguments.patterns)
    }
    expected = expected_statuses(arguments.form)
    start, counts, unexpected = time.monotonic(), collections.Counter(), 0
    for name, (status, detail) in run_cases(
        cases, arguments.device, arguments.jobs, arguments.form
    ):
        counts[status] += 1
        if status != next(expected[p] for p in expected if fnmatch.fnmatchcase(name, p)):
            unexpected += 1
            print(f"{name}: unexpectedly {status}: {detail[:400]}", flush=True)
    print(
        f"onnx {onnx.__version__} on {arguments.device}: {counts['passed'] / len(cases):.1%} of "
        f"{len(cases)} passed, {dict(counts)}, {unexpected} unexpected, "
        f"{time.monotonic() - start:.0f} s"
    )
    return 1 if unexpected else 0


if __name__ == "__main__":
    sys.exit(main())
