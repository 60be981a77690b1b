"""Runs the `onnx` package's node tests, in processes that may crash without ending the run.

python tests/python/conformance.py [--device cuda] [--jobs N] [PATTERN...]
"""

import argparse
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
    status: str  # passed, refused, wrong or crashed
    detail: str = ""


def load_cases():
    """By name: the model, its data sets and its tolerances. Building them takes 15 s, so once."""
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


def run_case(case, device):
    import snugrt.backend

    model, data_sets, rtol, atol = case
    options = {"precision": "fp32", "cache": False, "tuning_seconds": 0}
    try:
        prepared = snugrt.backend.prepare(onnx.load_from_string(model), device, **options)
        for inputs, expected in data_sets:
            assert_same(prepared.run(inputs), expected, rtol, atol)
    except snugrt.Error as error:
        return Outcome("crashed" if "internal error" in str(error) else "refused", str(error))
    except AssertionError as error:
        return Outcome("wrong", " ".join(str(error).split()))
    return Outcome("passed")


def serve(connection, cases, device):
    for name in iter(connection.recv, None):
        signal.alarm(SECONDS_PER_CASE)
        connection.send(run_case(cases[name], device))


def run_cases(cases, device, jobs):
    """The outcome of each case, by name."""
    context = multiprocessing.get_context("fork")  # Only the workers load SnugRT.
    waiting, running, outcomes = sorted(cases, reverse=True), {}, {}

    def start(connection=None, process=None):
        if connection is None:
            connection, theirs = context.Pipe()
            process = context.Process(target=serve, args=(theirs, cases, device), daemon=True)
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
                outcomes[name] = connection.recv()
                start(connection, process)
            except (EOFError, ConnectionError):
                process.join()
                outcomes[name] = Outcome("crashed", f"exit status {process.exitcode}")
                start()
    return outcomes


def expected_failures():
    """Patterns of names, each with the status that its cases must have."""
    lines = EXPECTED_FAILURES.read_text().splitlines()
    return dict(line.split() for line in lines if line and not line.startswith("#"))


def surprises(outcomes):
    """The cases whose status is not the listed one, or "passed" if they are not listed."""
    listed = expected_failures()

    def expected(name):
        return next((listed[p] for p in listed if fnmatch.fnmatchcase(name, p)), "passed")

    return {name: got for name, got in sorted(outcomes.items()) if got.status != expected(name)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'test_resize_*'")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    cases = {
        name: case
        for name, case in load_cases().items()
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in arguments.patterns)
    }
    start = time.monotonic()
    outcomes = run_cases(cases, arguments.device, arguments.jobs)
    unexpected = surprises(outcomes)
    for name, (status, detail) in unexpected.items():
        print(f"{name}: unexpectedly {status}: {detail[:400]}")
    passed = sum(outcome.status == "passed" for outcome in outcomes.values())
    print(
        f"onnx {onnx.__version__} on {arguments.device}: {passed} of {len(cases)} passed "
        f"({passed / len(cases):.1%}), {len(unexpected)} unexpected, {time.monotonic() - start:.0f} s"
    )
    return 1 if unexpected else 0


if __name__ == "__main__":
    sys.exit(main())
