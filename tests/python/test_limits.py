"""Input past each limit of docs/onnx.md is refused, by a process with little memory and time."""

import json
import subprocess

import onnx
import pytest
from conftest import SANITIZED
from onnx_cases import parse

# A sanitizer's own tables count as data.
CAPS = [] if SANITIZED else ["prlimit", f"--data={1 << 30}", "--cpu=10"]


@pytest.fixture
def capped(executable, tmp_path):
    """Runs a command on a model, and returns what it printed."""

    def run(command, model, *options, status):
        model = parse(model) if isinstance(model, str) else model
        path = tmp_path / "model.onnx"
        path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        words = [*CAPS, executable("snugrt"), command, path, "--device=cpu", "--no-cache", *options]
        done = subprocess.run(words, capture_output=True, text=True, cwd=tmp_path)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    return run


def functions_calling(count, calls):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    functions = [f"{header} F{i} (x) => (y) {{ {calls.format(i + 1)} }}" for i in range(count)]
    last = f"{header} F{count} (x) => (y) {{ y = Identity(x) }}"
    return "\n".join(["g (float[1] x) => (y) { y = local.F0(x) }", *functions, last])


def ifs_that_differ_in_rank(count):
    node = """t{1} = If(c{0}) <then_branch = yes () => (a) {{ a = Unsqueeze(t{0}, zero) }},
        else_branch = no () => (b) {{ b = Neg(t{0}) }}>  """
    flags = ", ".join(f"bool c{i}" for i in range(count))
    nodes = "".join(node.format(i, i + 1) for i in range(count))
    return f"g (float t0, {flags}) => (y) {{ zero = Constant<value_ints=[0]>()  {nodes} y = Size(t{count}) }}"


def field(number, payload):
    """A protobuf field, for files that the `onnx` package would refuse or be slow to write."""
    length, size = bytearray(), len(payload)
    while size >= 0x80:
        length.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + payload


def with_graph(graph):
    opsets = [onnx.helper.make_opsetid("", 21)]
    return onnx.ModelProto(opset_import=opsets).SerializeToString() + field(7, graph)


def nested_graphs(depth):
    graph = b""
    for _ in range(depth):
        graph = field(1, field(5, field(6, graph)))  # A node, its attribute, and that one's graph.
    return with_graph(graph)


def chain(step, count, start="v0 = Identity(x)", end="Identity({})"):
    steps = "  ".join(f"v{i + 1} = {step.format(f'v{i}')}" for i in range(count))
    constants = "<int64[1] zero = {0}>"
    return f"g (float[n, m] x) => (y) {constants} {{ {start}  {steps}  y = {end.format(f'v{count}')} }}"


def concat_of_varying_parts(count):
    inputs = ", ".join(f"float[n{i}] x{i}" for i in range(count))
    parts = ", ".join(f"x{i}" for i in range(count))
    return f"g ({inputs}) => (y) {{ y = Concat<axis=0>({parts}) }}"


def filled(shape, rest):
    constant = f"int64[{len(shape)}] shape = {{{', '.join(map(str, shape))}}}"
    return f"g () => (y) <{constant}> {{ c = ConstantOfShape(shape)  {rest} }}"


PAST_LIMITS = {
    "rank of an input": (
        lambda: f"g (float{[1] * 17} x) => (y) {{ y = Neg(x) }}",
        "17 axes; the limit is 16",
    ),
    "rank of a result": (lambda: chain("Unsqueeze({}, zero)", 1000), "the limit is 16"),
    "rank that a run would give": (
        lambda: (
            "g (float[3, 4] x, int64[1000] shape) => (y) { y = Reshape<allowzero=1>(x, shape) }"
        ),
        "the limit is 16",
    ),
    "extent": (lambda: f"g (float[{2**40 + 1}] x) => (y) {{ y = Neg(x) }}", "limit of 2^40"),
    "nested functions": (lambda: functions_calling(1, "y = local.F0(x)"), "more than 32 deep"),
    "nested graphs": (lambda: nested_graphs(10_000), "more than 32 deep"),
    "nodes": (lambda: with_graph(field(1, b"") * 10**7), "more than 1000000 nodes"),
    "attributes": (lambda: with_graph(field(1, field(5, b"") * 10**7)), "more than 1000000 nodes"),
    "names": (lambda: with_graph(field(1, field(1, b"") * 10**7)), "more than 4000000 names"),
    "size of a constant": (lambda: filled([2**40, 2**40], "y = Neg(c)"), "not fit in 64 bits"),
    "constant as a shape": (
        lambda: filled([2**30], "s = Cast<to=7>(c)  y = ConstantOfShape(s)"),
        "must have a fixed, short length",
    ),
    "inlined nodes": (
        lambda: functions_calling(30, "a = local.F{0}(x)  y = local.F{0}(a)"),
        "more than 500000 nodes",
    ),
    "terms": (lambda: concat_of_varying_parts(4097), "more than 4096 terms"),
    "ifs that differ in rank": (lambda: ifs_that_differ_in_rank(7), "over 64 If nodes"),
}


@pytest.mark.parametrize("limit", PAST_LIMITS)
def test_a_model_past_a_limit_is_refused(limit, capped):
    make_model, message = PAST_LIMITS[limit]
    assert message in capped("plan", make_model(), status=1)


@pytest.mark.parametrize(("side", "folded"), [(2048, True), (2049, False), (2**18, False)])
def test_a_constant_is_folded_only_up_to_16_mib(side, folded, capped):
    plan = json.loads(capped("plan", filled([side, side], "y = MatMul(c, c)"), "--json", status=0))
    assert plan["weights_bytes"] == (16 << 20 if folded else 0)


def test_a_constant_too_large_for_memory_is_refused_before_it_is_computed(capped):
    assert "needs 4.0 TiB" in capped("run", filled([2**40], "y = Neg(c)"), "--output=.", status=3)
