"""Valid graphs that runtimes often refuse: control flow, and sizes that depend on data."""

import numpy as np
import onnx
import pytest
from onnx_cases import (
    assert_close,
    assert_matches_oracle,
    build,
    integers,
    noise,
    parse,
    single_node,
)

import snugrt

SQUEEZE_IF_SINGLE = """
    shape = Shape(x)  zero = Constant<value_ints=[0]>()  one = Constant<value_ints=[1]>()
    rows = Gather(shape, zero)  single = Equal(rows, one)
    squeezed = If(single) <
        then_branch = yes () => (a) { a = Squeeze(x, zero) },
        else_branch = no () => (b) { b = Identity(x) }>
"""


def test_an_if_whose_branches_differ_in_rank_runs_for_both(device):
    model = parse(f"""g (float[n, 3] x) => (y) {{ {SQUEEZE_IF_SINGLE}
        sums = CumSum(squeezed, zero)  flat = Constant<value_ints=[-1]>()  y = Reshape(sums, flat)
    }}""")
    assert_matches_oracle(model, device, *({"x": noise(n, 3)} for n in (1, 4, 1, 2)))


def test_the_rank_of_an_output_follows_the_branch(device):
    model = parse(f"g (float[n, 3] x) => (y, shape) {{ {SQUEEZE_IF_SINGLE} y = Relu(squeezed) }}")
    assert_matches_oracle(model, device, *({"x": noise(n, 3)} for n in (1, 4, 1)))


def test_a_side_of_such_an_if_that_cannot_go_on_fails_only_when_taken(device):
    model = parse(f"""g (float[n, 3] x) => (y) {{ {SQUEEZE_IF_SINGLE}
        y = Transpose<perm=[1, 0]>(squeezed)
    }}""")
    engine, x = build(model, device), noise(2, 3)
    with pytest.raises(snugrt.Error, match="Transpose"):
        engine.run({"x": x[:1]})
    assert_close(engine.run({"x": x}).values(), [x.T])


def test_a_condition_known_from_shapes_folds(device):
    model = parse(f"g (float[1, 3] x) => (squeezed) {{ {SQUEEZE_IF_SINGLE} }}")
    assert_matches_oracle(model, device, {"x": noise(1, 3)})
    assert not {"if", "read"} & {step.kind for step in build(model, "cpu").steps}


def test_a_merged_decoder_runs_with_and_without_a_past(device):
    model = parse(
        """g (float[n, 4] x, float[t, 4] past, bool[1] use_past) => (y, present) {
            keys = MatMul(x, w)
            present = If(use_past) <
                then_branch = yes () => (a) { a = Concat<axis=0>(past, keys) },
                else_branch = no () => (b) { b = Identity(keys) }>
            scores = Gemm<transB=1>(x, present)  p = Softmax(scores)  y = MatMul(p, present)
        }""",
        w=noise(4, 4),
    )
    runs = [
        {"x": noise(n, 4), "past": noise(t, 4), "use_past": np.array([t > 0])}
        for n, t in ((3, 0), (1, 3), (1, 4), (2, 0))
    ]
    assert_matches_oracle(model, device, *runs)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_loop_builds_a_sequence_of_growing_tensors(axis, device):
    model = parse(f"""g (int64 count, float[6, 6] x) => (joined, length, last) {{
        first = SequenceConstruct(x)
        all = Loop(count, "", first) <body = step (int64 i, bool go, seq(float) before) => (on, after) {{
            on = Identity(go)  zero = Constant<value_ints=[0]>()  axis = Constant<value_ints=[{axis}]>()
            end = Unsqueeze(i, zero)  part = Slice(x, zero, end, axis)
            after = SequenceInsert(before, part)
        }}>
        joined = ConcatFromSequence<axis={axis}>(all)  length = SequenceLength(all)
        back = Constant<value_int=-1>()  last = SequenceAt(all, back)
    }}""")
    runs = [{"count": np.array(count), "x": noise(6, 6)} for count in (0, 1, 5, 0)]
    assert_matches_oracle(model, device, *runs)


def test_a_loop_stops_on_a_computed_condition(device):
    model = parse("""g (float[2] x, bool start) => (y, steps) {
        y, steps = Loop("", start, x) <body = step (int64 i, bool go, float[2] v) => (on, next, seen) {
            next = Add(v, v)  top = ReduceMax<keepdims=0>(next)  seen = Identity(v)
            limit = Constant<value_float=100.0>()  on = Less(top, limit)
        }>
    }""")
    runs = [{"x": np.float32([v, 1]), "start": np.array(True)} for v in (2, 70, 9)]
    assert_matches_oracle(model, device, *runs)


def test_carried_values_swap_and_stack_over_any_number_of_turns(device):
    graph = """g (float[N,5] x, float[N,5] z, int64 turns) => (a, b, sums, inner) {
        a, b, unread, sums, inner = Loop(turns, "", x, z, x) <body = step
            (int64 i, bool go, float[N,5] u, float[N,5] v, float[N,5] h) => (on, p, q, r, sum, last) {
            on = Identity(go)  m = MatMul(h, w)  r = Tanh(m)  q = Identity(u)  p = Sub(r, v)
            axis = Constant<value_int=1>()  sum = CumSum(h, axis)
            three = Constant<value_int=3>()  count = Mod(i, three)
            last = Loop(count, "", v) <body = turn (int64 j, bool more, float[N,5] t) => (still, s) {
                still = Identity(more)  back = Softmax<axis=0>(t)  s = Add(back, u)
            }>
        }>
    }"""
    model = parse(graph, w=noise(5, 5) / 4)
    sizes = [(3, 1), (3, 2), (3, 75), (3, 75), (3, 75), (7, 40), (3, 33)]
    runs = [{"x": noise(n, 5), "z": noise(n, 5), "turns": np.array(turns)} for n, turns in sizes]
    assert_matches_oracle(model, device, *runs)


def test_the_memory_of_a_recurrence_is_planned():
    weights = {"w": noise(1, 32, 8), "r": noise(1, 32, 8)}
    model = parse("g (float[T,1,8] x) => (y) { y = LSTM<hidden_size=8>(x, w, r) }", **weights)
    gates_and_states = 4000 * (32 + 8) * 4
    assert build(model, "cpu").plan({"x": (4000, 1, 8)}).scratch_bytes >= gates_and_states


def test_a_split_into_a_sequence_of_unknown_length(device):
    model = parse("""g (float[2, n] x, int64 at) => (part, rest) {
        size = Constant<value_int=3>()  parts = SplitToSequence<axis=1>(x, size)
        part = SequenceAt(parts, at)  fewer = SequenceErase(parts, at)
        rest = ConcatFromSequence<axis=1>(fewer)
    }""")
    runs = [{"x": noise(2, n), "at": np.array(at)} for n, at in ((7, 0), (8, -1), (12, 2))]
    assert_matches_oracle(model, device, *runs)


def test_nonzero_and_suppression_feed_later_ops_with_none_one_and_all_hits(device):
    model = parse(
        """g (float[1, 4, 4] boxes, float[1, 1, 4] scores) => (kept, total) {
            rows = NonMaxSuppression(boxes, scores, most, overlap, floor)
            column = Constant<value_int=2>()  which = Gather<axis=1>(rows, column)
            chosen = Gather<axis=1>(boxes, which)  kept = MatMul(chosen, w)
            high = Greater(scores, floor)  where = NonZero(high)  hits = Transpose(where)
            values = GatherND(scores, hits)  total = ReduceSum(values)
        }""",
        most=np.array([9]),
        overlap=np.float32([0.5]),
        floor=np.float32([0.5]),
        w=noise(4, 2),
    )
    boxes = np.float32([[[i, i, i + 1, i + 1] for i in range(4)]])
    scores = [[0, 0, 0, 0], [0.6, 0.7, 0.9, 0.8], [0, 0, 1, 0], [0, 0, 0, 0], [1, 2, 3, 4]]
    assert_matches_oracle(
        model, device, *({"boxes": boxes, "scores": np.float32([[s]])} for s in scores)
    )


def test_a_long_chain_of_extents_that_may_broadcast(device):
    steps = "".join(f"t{i + 1} = Add(t{i}, {'abc'[i % 3]})  " for i in range(60))
    model = parse(f"g (float[k] t0, float[l] a, float[m] b, float[n] c) => (t60) {{ {steps} }}")
    sizes = [(5, 5, 5, 5), (1, 5, 1, 5), (1, 1, 1, 0), (1, 1, 1, 1)]
    runs = [dict(zip(["t0", *"abc"], map(noise, row), strict=True)) for row in sizes]
    assert_matches_oracle(model, device, *runs)


def test_a_deep_stack_of_extents_that_each_mention_the_last_several_times(device):
    layer = """p{0} = Pad<mode="reflect">(t{0}, pads)  s{0} = Slice(p{0}, start, end)
        t{1} = Tanh(s{0})  """
    layers = "".join(layer.format(i, i + 1) for i in range(40))
    ports = "float[n] t0, int64[2] pads, int64[1] start, int64[1] end"
    model = parse(f"g ({ports}) => (t40) {{ {layers} }}")
    bounds = {"pads": np.array([2, 1]), "start": np.array([1]), "end": np.array([-1])}
    assert_matches_oracle(model, device, *({"t0": noise(n)} | bounds for n in (5, 9)))


def test_padding_that_is_worked_out_in_floats_needs_no_read_from_the_device(device):
    model = parse(
        """g (float[n] x) => (y) {
            shape = Shape(x)  n = Cast<to=1>(shape)  frames = Div(n, stride)  more = Add(frames, one)
            whole = Ceil(more)  length = Mul(whole, stride)  gap = Sub(length, n)  some = Max(gap, one)
            extra = Cast<to=7>(some)  pads = Concat<axis=0>(extra, extra)  y = Pad(x, pads)
        }""",
        stride=np.float32(5),
        one=np.float32(1),
    )
    assert_matches_oracle(model, device, *({"x": noise(n)} for n in (1, 5, 14, 15, 16)))
    assert "read" not in [step.kind for step in build(model, device).steps]


def test_a_weight_that_is_repeated_for_the_batch_feeds_a_product(device):
    model = parse(
        """g (float[n, 3, 4] x) => (y) {
            count = Shape<end=1>(x)  repeats = Concat<axis=0>(count, ones)  all = Tile(w, repeats)
            pairs = Concat<axis=0>(x, x)  y = MatMul(pairs, all)
        }""",
        ones=np.array([1, 1]),
        w=noise(2, 4, 5),
    )
    assert_matches_oracle(model, device, *({"x": noise(n, 3, 4)} for n in (1, 3)))


def test_a_mask_that_is_used_again_is_counted_once(device):
    model = parse("""g (float[n] x, bool[n] mask) => (y) {
        a = Compress(x, mask)  negated = Neg(x)  b = Compress(negated, mask)  y = Mul(a, b)
    }""")
    assert_matches_oracle(
        model, device, *({"x": (x := noise(n)), "mask": x > 0} for n in (9, 1, 30))
    )
    assert [step.kind for step in build(model, device).steps].count("read") == 1


def test_any_integer_op_can_feed_a_shape(device):
    model = parse("""g (float[n] x, int64[2] bits) => (y) {
        best = ArgMax(x)  mixed = BitwiseXor(bits, best)  squared = Mul(mixed, mixed)
        seven = Constant<value_int=7>()  shape = Mod(squared, seven)
        first = ReduceMax<keepdims=0>(x)  y = Expand(first, shape)
    }""")
    runs = [{"x": noise(n), "bits": np.array([n, 3])} for n in (1, 5, 9)]
    assert_matches_oracle(model, device, *runs)


FROM_ONE_VECTOR = """Abs Neg Sign BitwiseNot Identity ReduceMax ReduceMin ReduceSum ReduceProd ReduceL1
    ReduceSumSquare ArgMin Unique"""
FROM_TWO_VECTORS = "Add Sub Mul Div Mod Pow Max Min BitwiseAnd BitwiseOr Gather GatherElements MatMul Concat<axis=0>"


@pytest.mark.parametrize(
    "call",
    [f"{op}(a)" for op in FROM_ONE_VECTOR.split()]
    + [f"{op}(a, b)" for op in FROM_TWO_VECTORS.split()]
    + ["CumSum(a, zero)", "Clip(a, zero)", "ScatterElements(a, b, b)", "Tile(a, two)"],
)
def test_the_result_of_an_integer_op_is_a_length(call):
    model = parse(
        f"""g (int64[3] a, int64[3] b) => (y) {{
            result = {call}  sizes = Abs(result)  total = ReduceSum<keepdims=0>(sizes)
            y = Range(zero, total, one)
        }}""",
        zero=np.array(0),
        one=np.array(1),
        two=np.array([2]),
    )
    runs = [{"a": np.array(a), "b": np.array([1, 2, -3])} for a in ([5, 3, 1], [2, -7, -1])]
    assert_matches_oracle(model, "cpu", *runs)


@pytest.mark.parametrize("axis", [0, 1])
def test_top_k_of_long_rows_keeps_equal_values_in_order(axis, device):
    graph = f"g (float[A,B] x) => (v, i) {{ v, i = TopK<axis={axis}>(x, k) }}"
    engine = build(parse(graph, k=np.array([7])), device)
    for length in (7, 130, 9001):
        x = np.round(noise(4, length) * 2)
        x[1], x[2, :-3] = -np.inf, -np.inf
        places = np.argsort(-x, kind="stable")[:, :7]
        expected = [np.take_along_axis(x, places, 1), places]
        results = engine.run({"x": np.moveaxis(x, 1, axis)}).values()
        assert_close([np.moveaxis(result, axis, 1) for result in results], expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64])
@pytest.mark.parametrize(("reduction", "ufunc"), [("add", np.add), ("max", np.maximum)])
def test_scattered_rows_combine(reduction, ufunc, dtype, device):
    x, updates = integers(-9, 9, 6, 150, dtype=dtype), integers(-9, 9, 40, 150, dtype=dtype)
    at = integers(-6, 6, 40, 1)
    model, inputs = single_node("ScatterND", [x, at, updates], reduction=reduction)
    results = build(model, device).run(inputs).values()
    ufunc.at(x, at[:, 0], updates)
    assert_close(results, [x])


def test_top_k_takes_a_large_k_at_run_time(device):
    model = parse("g (float[2, 6000] x, int64[1] k) => (v, i) { v, i = TopK(x, k) }")
    runs = [{"x": noise(2, 6000), "k": np.array([k])} for k in (5000, 1, 0)]
    assert_matches_oracle(model, device, *runs)


@pytest.mark.parametrize("axes", [2, 3])
def test_grid_sample_in_four_and_five_axes(axes, device):
    model, inputs = single_node(
        "GridSample", [noise(2, 3, *[4] * axes), noise(2, *[5] * axes, axes)]
    )
    assert_matches_oracle(model, device, inputs)


def test_unpooling_restores_the_places_of_an_image_of_odd_size(device):
    model = parse("""g (float[1, 2, h, w] x) => (y) {
        pooled, places = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x)  shape = Shape(x)
        y = MaxUnpool<kernel_shape=[2, 2], strides=[2, 2]>(pooled, places, shape)
    }""")
    assert_matches_oracle(model, device, {"x": noise(1, 2, 5, 7)}, {"x": noise(1, 2, 4, 4)})


def test_tensors_with_no_elements(device):
    model = parse(
        """g (float[n, 3, 4, 4] x) => (y, total) {
            c = Conv(x, w)  f = Flatten(c)  s = Softmax(f)  y = Concat<axis=0>(s, f)
            total = ReduceSum(y)
        }""",
        w=noise(2, 3, 3, 3),
    )
    assert_matches_oracle(model, device, *({"x": noise(n, 3, 4, 4)} for n in (0, 2, 0)))


def test_elements_past_two_billion_are_addressed():
    model = parse(
        "g (uint8[n, 3] x, int64[k] rows) => (y, tail) { y = Gather(x, rows)  tail = Slice(x, start, end) }",
        start=np.array([-2]),
        end=np.array([2**40]),
    )
    x = np.zeros((2**31 // 3 + 9, 3), np.uint8)  # Pages that are never touched take no memory.
    x[-2:] = [[1, 2, 3], [4, 5, 6]]
    outputs = build(model, "cpu").run({"x": x, "rows": np.array([0, len(x) - 1])})
    assert_close(outputs.values(), [x[[0, -1]], x[-2:]])


@pytest.mark.full_size
def test_a_tensor_of_more_than_two_billion_elements(device):
    model = parse("g (uint8[n] x) => (y) { y = BitwiseNot(x) }")
    x = np.zeros(2**31 + 5, np.uint8)
    x[-3:] = [1, 2, 3]
    y = build(model, device).run({"x": x})["y"]
    assert (y[0], *y[-4:]) == (255, 255, 254, 253, 252)


def test_local_functions_with_attributes_and_defaults(device):
    model = parse("""g (float[5] x) => (y) { a = local.Twice<slope=0.5>(x)  y = local.Twice(a) }
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Twice <slope: float = 0.1> (x) => (y) { a = local.Leak<s: float = @slope>(x)  y = Add(a, a) }
        <domain: "local", opset_import: ["": 21]>
        Leak <s> (x) => (y) { y = LeakyRelu<alpha: float = @s>(x) }""")
    assert_matches_oracle(model, device, {"x": noise(5)})


def test_nodes_out_of_order_and_unused_unknown_ones(device):
    model = parse("g (float[2] x) => (y) { y = Neg(a)  unused = local.Mystery(x)  a = Abs(x) }")
    assert build(model, device).run({"x": np.float32([1, -2])})["y"].tolist() == [-1, -2]


def test_the_backend_runs_one_node_and_sequences():
    import snugrt.backend

    x = noise(2, 3)
    assert_close(snugrt.backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [x]), [-x])
    model = parse("g (seq(float) s) => (seq(float) t) { t = SequenceErase(s) }")
    prepared = snugrt.backend.prepare(model)
    for length in (3, 1):
        assert_close(prepared.run([[x] * length]).t, [x] * (length - 1))


def test_an_empty_output_with_an_extent_that_depends_on_data(device):
    model = parse("g (float[0, 2] x, int64[2] repeats) => (y) { y = Tile(x, repeats) }")
    inputs = {"x": np.zeros((0, 2), np.float32), "repeats": np.array([2, 3])}
    assert build(model, device).run(inputs)["y"].shape == (0, 6)


def test_a_seeded_draw_differs_between_turns_and_repeats_between_runs(device):
    model = parse("""g (int64 count) => (draws) {
        draws = Loop(count, "") <body = step (int64 i, bool go) => (on, drawn) {
            on = Identity(go)  drawn = RandomUniform<shape=[8], seed=1.0>()
        }>
    }""")
    engine = build(model, device)
    first, second = (engine.run({"count": np.array(5)})["draws"] for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert len(np.unique(first)) == 5 * 8
