"""What the graph passes do to a model: fewer kernels and less memory, with the same answers."""

import numpy as np
import pytest
from onnx_cases import assert_close, build, noise, oracle, parse

import snugrt

HEADS, WIDTH = 4, 32
LOWEST = np.finfo(np.float32).min


def constants(**values):
    return {name: np.asarray(value) for name, value in values.items()}


def attention_model(core, *, key_heads=HEADS, fill=LOWEST):
    """Projections, then `core`, which turns q, k, v[batch, heads, length, WIDTH] into `mixed`."""
    weights = {
        f"{name}_{part}": noise(*shape) / 8
        for name, heads in {"q": HEADS, "k": key_heads, "v": key_heads}.items()
        for part, shape in {"weight": (64, heads * WIDTH), "bias": (heads * WIDTH,)}.items()
    }
    projections = "\n".join(
        f"""{n}_product = MatMul(x, {n}_weight)
            {n}_rows = {"Identity(k_product)" if n == "k" else f"Add({n}_bias, {n}_product)"}
            {n}_heads = Reshape({n}_rows, by_head)
            {n} = Transpose<perm=[0, 2, 1, 3]>({n}_heads)"""
        for n in "qkv"
    )
    del weights["k_bias"]
    graph = f"""g (float[batch, length, 64] x, bool[batch, 1, 1, length] keep) => (y) {{
        {projections}
        {core}
        y = Transpose<perm=[0, 2, 1, 3]>(mixed)
    }}"""
    numbers = constants(scale=np.float32(0.2), zero=np.float32(0), fill=np.float32(fill))
    integers = constants(by_head=[0, 0, -1, WIDTH], start=0, step=1, second=[1], third=[2])
    integers |= constants(twice=[1, 1, 2, 1, 1], heads=[0, HEADS, -1, WIDTH], rest=[-1])
    return parse(graph, **weights, **numbers, **integers)


KEYS = "columns = Transpose<perm=[0, 1, 3, 2]>(k)\n"
MIX = "\n weights = Softmax(scores)  mixed = MatMul(weights, v)"
CAUSAL = """
    sizes = Shape<start=1, end=2>(x)  length = Squeeze(sizes)
    key = Range(start, length, step)  query = Unsqueeze(key, second)
    earlier = LessOrEqual(key, query)  seen = And(earlier, keep)
"""
SPELLINGS = {
    "plain": attention_model(KEYS + "scores = MatMul(q, columns)" + MIX),
    "scaled scores, added mask": attention_model(
        KEYS
        + """dots = MatMul(q, columns)  scaled = Mul(dots, scale)
             mask = Where(keep, zero, fill)  scores = Add(scaled, mask)"""
        + MIX
    ),
    "scaled operands, guard for empty rows": attention_model(
        KEYS
        + """small_q = Mul(q, scale)  small_k = Mul(scale, columns)  dots = MatMul(small_q, small_k)
             mask = Where(keep, zero, fill)  scores = Add(dots, mask)  raw = Softmax(scores)
             empty = IsNaN(raw)  weights = Where(empty, zero, raw)  mixed = MatMul(weights, v)""",
        fill=-np.inf,
    ),
    "causal, capped scores": attention_model(
        KEYS
        + CAUSAL
        + "dots = MatMul(q, columns)  capped = Tanh(dots)  scores = Where(seen, capped, fill)"
        + MIX
    ),
    "heads joined with the batch": attention_model(
        """whole = Shape(q)  matrix = Shape<start=2>(q)  joined = Concat<axis=0>(rest, matrix)
           q3 = Reshape(q, joined)  k3 = Reshape(k, joined)  v3 = Reshape(v, joined)
           columns = Transpose<perm=[0, 2, 1]>(k3)  scores = MatMul(q3, columns)
           weights = Softmax(scores)  mixed3 = MatMul(weights, v3)  mixed = Reshape(mixed3, whole)"""
    ),
    "repeated key heads": attention_model(
        """k5 = Unsqueeze(k, third)  k_copies = Expand(k5, twice)  all_k = Reshape(k_copies, heads)
           v5 = Unsqueeze(v, third)  v_copies = Expand(v5, twice)  all_v = Reshape(v_copies, heads)
           columns = Transpose<perm=[0, 1, 3, 2]>(all_k)  scores = MatMul(q, columns)
           weights = Softmax(scores)  mixed = MatMul(weights, all_v)""",
        key_heads=HEADS // 2,
    ),
}


def attention_inputs(length):
    keep = np.ones((4, 1, 1, length), bool)
    keep[0, ..., length // 2 + 1 :] = keep[1, ..., : length // 2] = keep[2, ..., 1::3] = False
    keep[3] = False
    return {"x": noise(4, length, 64), "keep": keep}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spelled_out_attention_stores_only_its_operands(spelling, device):
    engine, session = build(SPELLINGS[spelling], device), oracle(SPELLINGS[spelling])
    for length in (1, 7, 150):
        inputs = attention_inputs(length)
        assert_close(engine.run(inputs).values(), session.run(None, inputs))
    length = 8192
    plan = engine.plan({"x": (1, length, 64), "keep": (1, 1, 1, length)})
    operands = (2 if spelling == "repeated key heads" else 3) * length * HEADS * WIDTH * 4
    assert plan.scratch_bytes < 1.05 * operands


def test_attention_whose_weights_are_an_output_still_gives_them(device):
    model = attention_model(KEYS + "scores = MatMul(q, columns)" + MIX)
    model.graph.output.add(name="weights")
    inputs = attention_inputs(9)
    assert_close(build(model, device).run(inputs).values(), oracle(model).run(None, inputs))


def test_a_softmax_over_queries_is_not_taken_for_attention(device):
    core = "scores = MatMul(q, columns)  weights = Softmax<axis=2>(scores)"
    model = attention_model(KEYS + core + " mixed = MatMul(weights, v)")
    inputs = attention_inputs(9)
    assert_close(build(model, device).run(inputs).values(), oracle(model).run(None, inputs))


def test_joined_projections_refit_one_by_one(device):
    model = attention_model(KEYS + "scores = MatMul(q, columns)" + MIX)
    engine, inputs = build(model, device), attention_inputs(5)
    weight = next(tensor for tensor in model.graph.initializer if tensor.name == "k_weight")
    replacement = noise(*weight.dims) / 8
    weight.raw_data = replacement.tobytes()
    engine.refit({"k_weight": replacement})
    assert_close(engine.run(inputs).values(), oracle(model).run(None, inputs))


def residual_block(gain):
    """The second product's results grow with `gain`, and reach the output through a norm."""
    graph = """g (float[n, 32] x) => (y) {
        wide = MatMul(x, up)  [activation] hidden = Relu(wide)  update = MatMul(hidden, down)
        stream = Add(x, update)  y = LayerNormalization(stream, ones)
    }"""
    return parse(graph, up=noise(32, 64), down=noise(64, 32) * gain, ones=np.ones(32, np.float32))


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 5e-3), ("bf16", 4e-2)])
def test_sums_beyond_the_range_of_float16_survive(precision, tolerance, device):
    model, inputs = residual_block(gain=5000), {"x": noise(9, 32)}
    engine = build(model, device, precision=precision)
    assert_close(engine.run(inputs).values(), oracle(model).run(None, inputs), tolerance)
    assert engine.plan({"x": (9, 32)}).weights_bytes < 0.6 * 2 * 32 * 64 * 4


def test_an_operand_beyond_the_range_of_float16_is_named(device):
    model = residual_block(gain=1)
    engine = build(model, device, precision="fp16")
    with pytest.raises(snugrt.Error, match="'activation' is too large for float16"):
        engine.run({"x": np.full((2, 32), 30000, np.float32)})
    inputs = {"x": noise(2, 32)}
    assert_close(engine.run(inputs).values(), oracle(model).run(None, inputs), 5e-3)


def test_strict_precision_widens_a_half_model(device):
    graph = """g (float16[n, 32] x) => (y) {
        wide = MatMul(x, up)  narrow = MatMul(wide, down)  y = Mul(narrow, small)
    }"""
    up, down = (noise(32, 32, dtype=np.float16) * 100 for _ in range(2))
    x = noise(3, 32, dtype=np.float16) * 100
    engine = build(parse(graph, up=up, down=down, small=np.float16(2**-14)), device)
    expected = (x.astype(np.float64) @ up @ down * 2**-14).astype(np.float16)
    assert_close(engine.run({"x": x}).values(), [expected], 2e-3)


def test_branches_listed_side_by_side_run_one_at_a_time(device):
    branches = range(8)
    lines = [f"wide{i} = MatMul(x, up{i})" for i in branches]
    lines += [f"thin{i} = MatMul(wide{i}, down)" for i in branches]
    graph = f"""g (float[n, 8] x) => (y) {{
        {" ".join(lines)}  y = Sum({", ".join(f"thin{i}" for i in branches)})
    }}"""
    model = parse(graph, down=noise(512, 8) / 32, **{f"up{i}": noise(8, 512) for i in branches})
    engine, inputs = build(model, device, shapes={"x": (1024, 8)}), {"x": noise(5, 8)}
    assert_close(engine.run(inputs).values(), oracle(model).run(None, inputs))
    assert engine.plan({"x": (1024, 8)}).scratch_bytes < 1.5 * 1024 * 512 * 4


def test_a_modulated_norm_is_one_kernel_beside_that_of_its_scale(device):
    graph = """g (float[n, 64] x, float[64] scale) => (y) {
        normal = LayerNormalization(x, ones)  factor = Add(scale, ones)  y = Mul(normal, factor)
    }"""
    model = parse(graph, ones=np.ones(64, np.float32))
    engine, inputs = build(model, device), {"x": noise(5, 64), "scale": noise(64)}
    assert_close(engine.run(inputs).values(), oracle(model).run(None, inputs))
    assert engine.plan({"x": (4096, 64), "scale": (64,)}).scratch_bytes == 64 * 4


@pytest.mark.parametrize("token", [0, 2, -1])
def test_only_the_token_that_is_read_passes_through_the_last_layer(token, device):
    graph = """g (float[batch, length, 16] x) => (y) {
        mean = ReduceMean(x, second)  mixed = Sub(x, mean)  normal = LayerNormalization(mixed, ones)
        wide = MatMul(normal, up)  hidden = Gelu(wide)  update = MatMul(hidden, down)
        stream = Add(mixed, update)  y = Gather<axis=1>(stream, token)
    }"""
    weights = {"up": noise(16, 1024), "down": noise(1024, 16) / 32, "ones": noise(16)}
    model = parse(graph, **weights, **constants(token=token, second=[1]))
    engine, session = build(model, device), oracle(model)
    for inputs in ({"x": noise(1, 3, 16)}, {"x": noise(5, 11, 16)}):
        assert_close(engine.run(inputs).values(), session.run(None, inputs))
    assert engine.plan({"x": (1, 4096, 16)}).scratch_bytes < 8 * 1024 * 4


@pytest.mark.parametrize("precision", [None, "fp16", "bf16"])
def test_positions_in_an_outer_product_are_not_rounded(precision, device):
    graph = "g (float[n, 1] position) => (y) { angle = MatMul(position, rate)  y = Sin(angle) }"
    model = parse(graph, rate=np.geomspace(1, 1e-4, 32, dtype=np.float32)[None])
    inputs = {"position": np.arange(5000, dtype=np.float32)[:, None]}
    engine = build(model, device, precision=precision)
    assert_close(engine.run(inputs).values(), oracle(model).run(None, inputs))
