"""Causal masks become the end of the keys, and concatenated slices a view, with the same answers."""

import numpy as np
import pytest
from onnx_cases import assert_close, build, noise, oracle, parse

LOWEST = np.finfo(np.float32).min


def masked_attention(rule, fill):
    graph = f"""g (float[2, 2, s, 8] q, float[2, 2, t, 8] k, bool[2, 1, 1, t] keep) => (y) {{
        ss = Shape<start=2, end=3>(q)  queries = Squeeze(ss)
        ts = Shape<start=2, end=3>(k)  keys = Squeeze(ts)  past = Sub(keys, queries)
        key = Range(start, keys, step)  rows = Range(start, queries, step)
        first = Unsqueeze(rows, second)  last = Add(first, past)
        {rule}
        columns = Transpose<perm=[0, 1, 3, 2]>(k)  dots = MatMul(q, columns)
        mask = Where(seen, zero, fill)  scores = Add(dots, mask)
        weights = Softmax(scores)  y = MatMul(weights, k)
    }}"""
    numbers = {
        "start": 0,
        "step": 1,
        "second": [1],
        "zero": np.float32(0),
        "fill": np.float32(fill),
    }
    return parse(graph, **{name: np.asarray(x) for name, x in numbers.items()})


PADDED = "earlier = LessOrEqual(key, last)  seen = And(earlier, keep)"


@pytest.mark.parametrize(
    ("rule", "fill", "skips"),
    [
        ("seen = LessOrEqual(key, first)", LOWEST, True),
        ("later = Greater(key, last)  seen = Not(later)", -np.inf, True),
        (PADDED, -np.inf, True),
        (PADDED, LOWEST, False),  # A row of nothing but padding weighs later keys too.
        ("seen = LessOrEqual(key, first)", -3, False),
        ("seen = GreaterOrEqual(key, first)", -np.inf, False),
    ],
)
def test_hidden_keys_are_skipped_where_that_is_exact(rule, fill, skips, device, tmp_path):
    model = masked_attention(rule, fill)
    engine = build(model, device, dump_dir=tmp_path)
    heading = (tmp_path / "kernels.txt").read_text().splitlines()[0]
    assert "attention" in heading
    assert ("i2" in heading) == skips  # The end of the keys follows the query.
    for queries, keys in [(70, 70), (5, 150)]:
        keep = np.ones((2, 1, 1, keys), bool)
        keep[0, ..., 30:], keep[1, ..., :20] = False, np.isinf(fill)
        feed = {"q": noise(2, 2, queries, 8), "k": noise(2, 2, keys, 8), "keep": keep}
        assert_close(engine.run(feed).values(), oracle(model).run(None, feed))


@pytest.mark.parametrize(
    ("slices", "axis", "is_view"),
    [
        ([(3, 12, 1), (0, 3, 1)], 1, True),
        ([(5, 9, 1), (2, 5, 1)], 1, True),
        ([(1, 12, 3), (0, 12, 3), (2, 12, 3), (1, 12, 3)], 2, True),
        ([(4, 12, 1), (0, 3, 1)], 1, False),
        ([(0, 12, 2), (0, 6, 1)], 2, False),
    ],
)
def test_concatenated_slices_are_read_in_place(slices, axis, is_view, device):
    nodes = " ".join(f"p{i} = Slice(x, a{i}, b{i}, axes, c{i})" for i in range(len(slices)))
    graph = f"""g (float[n, 12, 16] x) => (y) {{
        {nodes}  joined = Concat<axis={axis}>({", ".join(f"p{i}" for i in range(len(slices)))})
        y = Softmax(joined)
    }}"""
    bounds = {
        f"{n}{i}": np.array([x])
        for i, part in enumerate(slices)
        for n, x in zip("abc", part, strict=True)
    }
    model, feed = parse(graph, axes=np.array([1]), **bounds), {"x": noise(3, 12, 16)}
    engine = build(model, device)
    assert_close(engine.run(feed).values(), oracle(model).run(None, feed))
    assert (len(engine.steps) == 1) == is_view
