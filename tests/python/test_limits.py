"""Input past each limit of docs/onnx.md is refused, and long graphs build, in little memory and time."""

import json
import subprocess

import numpy as np
import onnx
import onnxruntime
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


def chain(step, count, start="v0 = Identity(x)", end="Identity({last})"):
    """`step` makes {out} from {last}, and may name its other values after the number {i}."""
    steps = "  ".join(step.format(last=f"v{i}", out=f"v{i + 1}", i=i) for i in range(count))
    constants = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] seven = {7},
        int64[1] far = {9223372036854775807}, int64[2] rows_of_4 = {-1, 4}>"""
    body = f"{start}  {steps}  y = {end.format(last=f'v{count}')}"
    return f"g (float[n, m] x) => (y) {constants} {{ {body} }}"


def concat_of_varying_parts(count):
    inputs = ", ".join(f"float[n{i}] x{i}" for i in range(count))
    parts = ", ".join(f"x{i}" for i in range(count))
    return f"g ({inputs}) => (y) {{ y = Concat<axis=0>({parts}) }}"


def filled(shape, rest):
    constant = f"int64[{len(shape)}] shape = {{{', '.join(map(str, shape))}}}"
    return f"g () => (y) <{constant}, int64 axis = {{0}}> {{ c = ConstantOfShape(shape)  {rest} }}"


PAST_LIMITS = {
    "rank of an input": (
        lambda: f"g (float{[1] * 17} x) => (y) {{ y = Neg(x) }}",
        "17 axes; the limit is 16",
    ),
    "rank of a result": (lambda: chain("{out} = Unsqueeze({last}, zero)", 1000), "the limit is 16"),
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
    "padding": (
        lambda: (
            f"g (float[1, 1, 3] x) => (y) {{ y = ConvTranspose<output_padding=[{-(2**63)}]>(x, x) }}"
        ),
        "not fit in 64 bits",
    ),
    "constant as a shape": (
        lambda: filled([2**30], "s = Cast<to=7>(c)  y = ConstantOfShape(s)"),
        "must have a fixed, short length",
    ),
    "inlined nodes": (
        lambda: functions_calling(30, "a = local.F{0}(x)  y = local.F{0}(a)"),
        "more than 500000 nodes",
    ),
    "terms": (lambda: concat_of_varying_parts(1025), "more than 1024 terms"),
    "ifs that differ in rank": (lambda: ifs_that_differ_in_rank(7), "over 64 If nodes"),
}


@pytest.mark.parametrize("limit", PAST_LIMITS)
def test_a_model_past_a_limit_is_refused(limit, capped):
    make_model, message = PAST_LIMITS[limit]
    assert message in capped("plan", make_model(), status=1)


@pytest.mark.parametrize(("side", "folded"), [(2048, True), (2049, False), (2**18, False)])
def test_a_constant_is_folded_only_up_to_16_mib(side, folded, capped):
    plan = json.loads(
        capped("plan", filled([side, side], "s = CumSum(c, axis)  y = Neg(s)"), "--json", status=0)
    )
    assert plan["weights_bytes"] == (16 << 20 if folded else 0)


@pytest.mark.parametrize(("inner", "folded"), [(2**11, True), (2**13, False), (2**24, False)])
def test_a_small_constant_is_folded_only_up_to_a_count_of_operations(inner, folded, capped):
    model = filled([1024, inner], "t = Transpose(c)  y = MatMul(c, t)")
    plan = json.loads(capped("plan", model, "--json", status=0))
    assert plan["weights_bytes"] == (4 << 20 if folded else 0)


def test_a_loop_over_constants_is_left_to_the_run(capped):
    body = "step (int64 i, bool on, float[4] a) => (still, b) { still = Identity(on)  b = Sin(a) }"
    loop = f'n = Constant<value_int={2**40}>()  y = Loop(n, "", c) <body = {body}>'
    capped("plan", filled([4], loop), status=0)


def constants_each_used(count):
    steps = "  ".join(f"w{i + 1} = Cos(w{i})  v{i + 1} = Add(v{i}, w{i + 1})" for i in range(count))
    body = f"v0 = Identity(x)  {steps}  y = Identity(v{count})"
    return f"g (float[n, 4] x) => (y) <float[4] w0 = {{1, 2, 3, 4}}> {{ {body} }}"


# Each step adds to something that a build could go over again: an expression, a recipe, a list.
LONG_CHAINS = {
    "quotients of sizes": lambda: chain(
        "a{i} = Add({last}, {last})  b{i} = Sub(a{i}, seven)  c{i} = Div(b{i}, two)  {out} = Add(c{i}, two)",
        500,
        start="v0 = Shape(x)",
        end="Abs({last})",
    ),
    "sizes that set a shape": lambda: chain(
        "a{i} = Mul({last}, seven)  b{i} = Sub(a{i}, seven)  c{i} = Div(b{i}, two)  {out} = Mod(c{i}, seven)",
        300,
        start="v0 = Shape(x)",
        end="ConstantOfShape({last})",
    ),
    "slices": lambda: chain("{out} = Slice({last}, one, far)", 1500),
    "reshapes that do not cancel": lambda: chain(
        "t{i} = Transpose({last})  {out} = Reshape(t{i}, rows_of_4)", 60
    ),
    "constants made from constants": lambda: constants_each_used(1500),
    "a sequence": lambda: chain(
        "{out} = SequenceInsert({last}, row)",
        1100,
        start="row = Slice(x, zero, one)  v0 = SequenceEmpty()",
        end="ConcatFromSequence<axis=0>({last})",
    ),
}


@pytest.mark.parametrize("name", LONG_CHAINS)
def test_a_long_chain_builds_under_the_caps_and_is_right(name, capped, tmp_path):
    model = parse(LONG_CHAINS[name]())
    x = np.random.default_rng(0).standard_normal((1501, 4), np.float32)
    np.save(tmp_path / "x.npy", x)
    capped("run", model, "--input=x=x.npy", "--output=.", status=0)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    expected = session.run(None, {"x": x})[0]
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, rtol=1e-4, strict=True)


def test_a_constant_too_large_for_memory_is_refused_before_it_is_computed(capped):
    assert "needs 4.0 TiB" in capped("run", filled([2**40], "y = Neg(c)"), "--output=.", status=3)
