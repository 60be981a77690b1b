"""The compiler's proof that runs may be joined along the first axis, against real runs."""

import collections
import random

import numpy as np
import pytest

import snugrt
from bench.models import Model

WEIGHTS = {
    "w": np.random.default_rng(0).standard_normal((4, 4), np.float32),
    "filters": np.random.default_rng(1).standard_normal((4, 4, 3), np.float32),
    "gates": np.random.default_rng(2).standard_normal((1, 16, 4), np.float32),
    **{f"i{n}".replace("-", "m"): np.int64([n]) for n in (-1, 0, 1, 2, 4)},
    "zero": np.int64(0),
    "one": np.int64(1),
    "far": np.int64([-(2**62)]),
    "rows": np.int64([-1, 4]),
    "whole": np.int64([-1, 4, 4]),
    "column": np.int64([-1, 1, 1]),
    "four_runs": np.int64([4, -1, 4]),
}
COUNT = "s = Shape<end=1>(a)  n = Squeeze(s)"
NUMBERS = f"{COUNT}  r = Range(zero, n, one)"

# Each turns a[batch, 4, 4], and perhaps b of that shape, into y of that shape.
KEEP_ROWS = [
    "y = Mul(a, b)",
    "y = Softmax<axis=1>(a)",
    "m = ReduceMean(a, i2)  y = Sub(b, m)",
    "y = MatMul(a, w)",
    "y = MatMul(w, a)",
    "y = MatMul(a, b)",
    "y = Conv<pads=[1, 1]>(a, filters)",
    "y = CumSum(a, one)",
    "y, i = TopK(a, i4)",
    "c = Concat<axis=1>(a, b)  e = Add(i2, i4)  y = Slice(c, i2, e, i1)",
    "f = Reshape(a, rows)  g = Softmax(f)  y = Reshape(g, whole)",
    "t = Transpose<perm=[1, 0, 2]>(a)  p = MatMul(t, w)  y = Transpose<perm=[1, 0, 2]>(p)",
    "t = Transpose<perm=[1, 0, 2]>(a)  h = LSTM<hidden_size=4>(t, gates, gates)  q = Squeeze(h, i1)"
    "  y = Transpose<perm=[1, 0, 2]>(q)",
    f"{NUMBERS}  y = Gather(a, r)",
    "i = ArgMax<axis=2>(a)  p = GatherElements<axis=2>(b, i)  y = Add(a, p)",
]
MIX_ROWS = [
    "m = ReduceMean(a, i0)  y = Sub(a, m)",
    "y = Softmax<axis=0>(a)",
    "q, scale, point = DynamicQuantizeLinear(a)  y = DequantizeLinear(q, scale, point)",
    "y = CumSum(a, zero)",
    "y = Slice(a, im1, far, i0, im1)",
    "f = Slice(b, i0, i1, i0)  y = Add(a, f)",
    "f = Reshape(a, four_runs)  y = Transpose<perm=[1, 0, 2]>(f)",
    "t = Transpose<perm=[1, 0, 2]>(a)  y = Reshape(t, whole)",
    "f = Reshape(a, rows)  t = Transpose(f)  g = MatMul(t, f)  y = MatMul(b, g)",
    "s = Shape<end=1>(a)  y, i = TopK<axis=0>(a, s)",
    "h = LSTM<hidden_size=4>(a, gates, gates)  y = Squeeze(h, i1)",
    "t = Transpose<perm=[2, 1, 0]>(a)  c = Conv<pads=[1, 1]>(t, filters)"
    "  y = Transpose<perm=[2, 1, 0]>(c)",
    f"{COUNT}  f = Cast<to=1>(n)  y = Div(a, f)",
    f"{NUMBERS}  f = Cast<to=1>(r)  u = Reshape(f, column)  y = Add(a, u)",
    f"{NUMBERS}  p = Sub(r, one)  y = Gather(a, p)",
    f"{COUNT}  many = Greater(n, one)  y = If(many) <then_branch = t () => (u) {{ u = Neg(a) }},"
    " else_branch = e () => (v) { v = Abs(a) }>",
    "s = Shape(a)  e = ConstantOfShape(s)  d = RandomUniformLike<seed=1.0>(e)  y = Add(a, d)",
]


def chain(write_model, steps, choose=lambda values: values[-1]):
    """A model of the steps, each reading the last one's result as `a` and a chosen one as `b`."""
    functions, calls, values = [], [], ["x"]
    names = ", ".join(WEIGHTS)
    for number, step in enumerate(steps):
        header = '<domain: "com.microsoft", opset_import: ["": 21]>'
        functions.append(f"{header} step{number} (a, b, {names}) => (y) {{ {step} }}")
        operands = f"{values[-1]}, {choose(values)}, {names}"
        calls.append(
            f"t{number} = com.microsoft.step{number}({operands})  v{number} = Sin(t{number})"
        )
        values.append(f"v{number}")
    graph = f"g (float[batch, 4, 4] x) => (float[batch, 4, 4] {values[-1]}) {{ {' '.join(calls)} }}"
    path = write_model("\n".join([graph, *functions]), **WEIGHTS)
    return snugrt.compile(path, "cpu", cache=False)


def joining_changes_results(engine, seed):
    x = np.random.default_rng(seed).standard_normal((6, 4, 4), np.float32)
    (together,) = engine.run({"x": x}).values()
    apart = [y for part in np.split(x, [1, 3]) for y in engine.run({"x": part}).values()]
    return not np.allclose(together, np.concatenate(apart), atol=1e-3)


@pytest.mark.parametrize("step", KEEP_ROWS + MIX_ROWS)
def test_the_proof_agrees_with_runs_of_one_step(step, write_model):
    engine = chain(write_model, [step])
    assert joining_changes_results(engine, 0) == (step in MIX_ROWS)
    assert engine.rows_are_independent == (step in KEEP_ROWS), engine.row_obstacle


@pytest.mark.parametrize("seed", range(60))
def test_whatever_is_proved_runs_alike_apart_and_together(seed, write_model):
    generator = random.Random(seed)
    steps = generator.choices(KEEP_ROWS, k=3) + generator.choices(MIX_ROWS, k=seed % 3)
    generator.shuffle(steps)
    engine = chain(write_model, steps, generator.choice)
    assert engine.rows_are_independent or seed % 3, (steps, engine.row_obstacle)
    assert not (engine.rows_are_independent and joining_changes_results(engine, seed)), steps


def shuffled_views(write_model, generator):
    """Scatters the batch among other axes, works along one, and gathers it again, not always rightly."""
    factors, order = [-1, 2, 2, 2, 2], generator.sample(range(5), 5)
    moved = [factors[axis] for axis in order]
    merged = [
        np.prod(run).clip(-1) for run in np.split(moved, sorted(generator.sample(range(1, 5), 2)))
    ]
    back = order if generator.random() < 0.7 else generator.sample(range(5), 5)
    work = generator.choice(
        [
            "Softmax<axis={axis}>(c)",
            "CumSum(c, along)",
            "Slice(c, im1, far, axes, im1)",
            "LayerNormalization<axis={axis}>(c, unit)",
        ]
    ).format(axis=(axis := generator.randrange(3)))
    path = write_model(
        f"""g (float[batch, 4, 4] x) => (float[batch, 4, 4] y) {{
            a = Reshape(x, factors)  b = Transpose<perm={order}>(a)  c = Reshape(b, merged)
            d = {work}
            e = Reshape(d, parted)  f = Transpose<perm={np.argsort(back).tolist()}>(e)
            y = Reshape(f, whole)
        }}""",
        factors=np.int64(factors),
        merged=np.int64(merged),
        parted=np.int64([factors[axis] for axis in back]),
        along=np.int64(axis),
        axes=np.int64([axis]),
        unit=np.float32([1]),
        **WEIGHTS,
    )
    return snugrt.compile(path, "cpu", cache=False)


def test_the_proof_follows_the_batch_through_any_view(write_model):
    verdicts = collections.Counter()
    for seed in range(150):
        engine = shuffled_views(write_model, random.Random(seed))
        verdicts[engine.rows_are_independent, joining_changes_results(engine, seed)] += 1
        assert not verdicts[True, True], seed
    assert verdicts[True, False] > 30 and verdicts[False, True] > 30


@pytest.mark.parametrize(
    ("graph", "obstacle"),
    [
        ("(float[2, 4] x) => (float[2, 4] y) { y = Neg(x) }", "input 'x' does not start"),
        (
            "(float[n, n] x) => (float[n, n] y) { y = Neg(x) }",
            "input 'x' has its first extent twice",
        ),
        ("(float[n, 4] x) => (float[4, n] y) { y = Transpose(x) }", "output 'y'"),
        ("(float[n] x) => (float[n] y) { [norm] y = Softmax(x) }", "node 'norm'"),
        ("(float[n, 4] x) => (float[n, 4] y) { y = RandomNormalLike(x) }", "may mix rows"),
        ("(float[n] x) => (int64[k, 1] y) { i = NonZero(x)  y = Transpose(i) }", "may mix rows"),
    ],
)
def test_the_obstacle_is_named_and_saved(graph, obstacle, write_model, tmp_path):
    snugrt.compile(write_model(f"g {graph}"), "cpu").save(tmp_path / "g.snug")
    engine = snugrt.load(tmp_path / "g.snug", "cpu")
    assert not engine.rows_are_independent and obstacle in engine.row_obstacle


def test_inputs_may_give_the_batch_different_names(write_model):
    path = write_model("g (float[m, 4] a, float[n, 4] b) => (float[k, 4] y) { y = Add(a, b) }")
    assert snugrt.compile(path, "cpu").rows_are_independent


@pytest.mark.parametrize(
    "model",
    [
        *(Model(name, tiny=True) for name in ("resnet50", "bert", "vit", "lraspp")),
        pytest.param(Model("minilm"), marks=pytest.mark.full_size),
    ],
    ids=lambda model: model.name,
)
def test_common_networks_are_proved(model):
    engine = snugrt.compile(model.onnx(), target="cpu")
    assert engine.rows_are_independent, engine.row_obstacle
