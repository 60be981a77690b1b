"""Small models that between them reach every schedule of the CUDA backend. Products have more of their own."""

from dataclasses import dataclass, field

import numpy as np
import onnx.parser

ONNX_TYPES = {"float16": "float16", "float32": "float", "int64": "int64", "bool": "bool"}


@dataclass
class Case:
    """`nodes` computes y. A shape stands for a float tensor of the type under test."""

    nodes: str
    inputs: dict
    weights: dict = field(default_factory=dict)
    dynamic: tuple = ()  # The axes, of every input, whose extents the engine must not assume.
    result: str = "{T}"

    def arrays(self, specs, dtype):
        random = np.random.default_rng(len(specs))
        return {
            name: random.standard_normal(spec, np.float32).astype(dtype)
            if isinstance(spec, tuple)
            else spec
            for name, spec in specs.items()
        }

    def feed(self, dtype):
        return self.arrays(self.inputs, dtype)

    def model(self, dtype, compute=None):
        """The weights are rounded to `dtype`, and held in `compute`."""
        compute = compute or dtype
        ports = []
        for name, array in self.feed(compute).items():
            extents = [
                f"d{axis}_{extent}" if axis in self.dynamic and extent > 1 else str(extent)
                for axis, extent in enumerate(array.shape)
            ]
            ports.append(f"{ONNX_TYPES[array.dtype.name]}[{','.join(extents)}] {name}")
        result = self.result.format(T=ONNX_TYPES[compute])
        model = onnx.parser.parse_model(
            f'<ir_version: 11, opset_import: ["": 23]> g ({", ".join(ports)}) => ({result}[] y)'
            f"{{ {self.nodes} }}"
        )
        for name, array in widen(self.arrays(self.weights, dtype), compute).items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return model.SerializeToString()


def widen(arrays, dtype):
    return {name: a.astype(dtype) if a.dtype == np.float16 else a for name, a in arrays.items()}


def ints(*values):
    return np.array(values, np.int64)


def indices(limit, *shape):
    return np.random.default_rng(1).integers(0, limit, shape)


def transpose(shape, perm, **options):
    return Case(f"t = Transpose<perm={perm}>(x) y = Relu(t)", {"x": shape}, **options)


def reduce(op, shape, *axes, **options):
    return Case(f"y = Reduce{op}(x, axes)", {"x": shape}, {"axes": ints(*axes)}, **options)


def softmax(shape, axis=-1, **options):
    return Case(f"y = Softmax<axis={axis}>(x)", {"x": shape}, **options)


def layer_norm(shape, **options):
    nodes = "s = Add(x, r) y = LayerNormalization(s, w, b)"
    return Case(nodes, {"x": shape, "r": shape}, {"w": shape[-1:], "b": shape[-1:]}, **options)


def rotary_norm(tokens, heads, size, **options):
    """A norm of each head, then a rotation of its pairs."""
    nodes = """n = RMSNormalization(x, w) p = Reshape(n, pairs) a, b = Split<axis=3, num_outputs=2>(p)
        m = Neg(b) c = Concat<axis=3>(m, a) r = Reshape(c, whole)
        u = Mul(n, cos) v = Mul(r, sin) y = Add(u, v)"""
    inputs = {"x": (tokens, heads, size), "cos": (tokens, 1, size), "sin": (tokens, 1, size)}
    weights = {"w": (size,), "pairs": ints(0, 0, -1, 2), "whole": ints(0, 0, -1)}
    return Case(nodes, inputs, weights, **options)


def depthwise(shape, taps, stride=1, dilation=1, **options):
    rank, channels = len(shape) - 2, shape[1]
    nodes = (
        f"c = Conv<group={channels}, strides={[stride] * rank}, dilations={[dilation] * rank},"
        f" pads={[taps // 2 * dilation] * 2 * rank}>(x, w, b) y = HardSwish(c)"
    )
    weights = {"w": (channels, 1, *[taps] * rank), "b": (channels,)}
    return Case(nodes, {"x": shape}, weights, **options)


def gated(shape, terms, **options):
    """The second half of squeeze-and-excite."""
    nodes = """p = MatMul(s, w) q = Add(p, b) g = Sigmoid(q) u = Unsqueeze(g, axes)
        y = Mul(x, u)"""
    weights = {"w": (terms, shape[2]), "b": shape[2:], "axes": ints(1)}
    return Case(nodes, {"x": shape, "s": (shape[0], terms)}, weights, **options)


def padding(batch, keys):
    """Which keys count: all, those before some point and those after one, in turn."""
    kept = np.arange(keys) <= indices(keys, batch, 1, 1, 1)
    kept[0::3], kept[2::3] = True, kept[2::3, ..., ::-1]
    return kept


def attention(batch, heads, queries, keys, size, *, group=1, values=None, mask=None, **options):
    inputs = {
        "q": (batch, heads, queries, size),
        "k": (batch, heads // group, keys, size),
        "v": (batch, heads // group, keys, values or size),
    }
    if mask == "bias":
        inputs["mask"] = (1, heads, queries, keys)
    if mask == "scattered":
        inputs["mask"] = indices(3, batch, 1, queries, keys) > 0
    nodes = f"y = Attention<is_causal={int(mask == 'causal')}>({', '.join(inputs)})"
    if mask in ("padding", "key-bias"):  # ONNX Runtime wants a row for each query.
        inputs["row"] = padding(batch, keys) if mask == "padding" else (batch, 1, 1, keys)
        nodes = "mask = Expand(row, shape) y = Attention(q, k, v, mask)"
        return Case(nodes, inputs, {"shape": ints(batch, 1, queries, keys)}, **options)
    return Case(nodes, inputs, **options)


def spelled_causal(heads, queries, keys, hidden, **options):
    """Attention and its mask as exporters spell them out. The last query sees all keys."""
    nodes = """t = Transpose<perm=[0, 1, 3, 2]>(k) p = MatMul(q, t) s = Mul(p, scale)
        rows = Range(past, keys, one) columns = Range(zero, keys, one) r = Unsqueeze(rows, axes)
        seen = LessOrEqual(columns, r) m = Where(seen, s, hidden) w = Softmax(m) y = MatMul(w, v)"""
    inputs = {"q": (1, heads, queries, 64), "k": (1, heads, keys, 64), "v": (1, heads, keys, 64)}
    numbers = {"past": keys - queries, "keys": keys, "zero": 0, "one": 1, "axes": [1]}
    numbers |= {"scale": np.float16(0.125), "hidden": np.float16(hidden)}
    return Case(nodes, inputs, {name: np.array(x) for name, x in numbers.items()}, **options)


def cumsum(shape, **options):
    return Case("y = CumSum(x, axis)", {"x": shape}, {"axis": np.array(1)}, **options)


def top(shape, k, **options):
    return Case("v, y = TopK(x, k)", {"x": shape}, {"k": ints(k)}, result="int64", **options)


def scatter(reduction):
    nodes = f'y = ScatterElements<reduction="{reduction}">(x, at, u)'
    return Case(nodes, {"x": (51, 7), "at": indices(51, 90, 7), "u": (90, 7)})


def random_case(seed):
    """One of the kinds above with ragged, seeded sizes."""
    random = np.random.default_rng(seed)

    def size(most):  # Spread evenly over the orders of magnitude.
        return int(np.exp(random.uniform(0, np.log(most + 1))))

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def axes(*among):
        return tuple(axis for axis in among if random.random() < 0.4)

    def width(most):
        return size(most) * pick(1, 8) + pick(0, 0, 1)

    kinds = [
        lambda: attention(
            size(12),
            6,
            1 + size(400),
            1 + size(500),
            pick(24, 64, 64, 96, 128),
            group=pick(1, 1, 3),
            mask=pick(None, "bias", "scattered", "padding", "key-bias"),
        ),
        lambda: depthwise(
            (size(3), 1 + width(40), size(60), size(60)),
            pick(3, 5, 7),
            *pick((1, 1), (2, 1), (1, 2)),
            dynamic=axes(0, 2, 3),
        ),
        lambda: reduce(
            pick("Mean", "Max"), (size(4), size(9000), width(60)), pick(1, 2), dynamic=axes(0, 1, 2)
        ),
        lambda: softmax((size(40), size(20_000), pick(1, 1, 12)), 1, dynamic=axes(0, 1)),
        lambda: layer_norm((size(300), 8 + width(1000)), dynamic=axes(0)),
        lambda: transpose(
            (size(9), width(70), width(70)), pick([0, 2, 1], [2, 0, 1]), dynamic=axes(0, 1, 2)
        ),
    ]
    return kinds[seed % len(kinds)]()


GELU = "s = Add(x, b) g = Gelu(s) t = Tanh(x) e = Sigmoid(t) y = Div(g, e)"
POOL = "y = MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(x)"
RESIZE = 'c = Transpose<perm=[0, 3, 1, 2]>(x) y = Resize<mode="linear">(c, , , sizes)'

CASES = {
    "linear": Case("p = MatMul(x, w) y = Gelu(p)", {"x": (300, 520)}, {"w": (520, 136)}),
    "convolution": Case(
        "y = Conv<pads=[1, 1, 1, 1]>(x, w)", {"x": (2, 64, 19, 21)}, {"w": (48, 64, 3, 3)}
    ),
    "elementwise": Case(GELU, {"x": (37, 72)}, {"b": (72,)}, dynamic=(0,)),
    "elementwise-large": Case("y = Mul(x, z)", {"x": (2500, 4096), "z": (2500, 1)}),
    "elementwise-odd": Case("y = Sub(x, z)", {"x": (5, 33, 7), "z": (5, 1, 7)}, dynamic=(0, 1, 2)),
    "pad": Case("y = Pad(x, pads)", {"x": (9, 40)}, {"pads": ints(1, 8, 2, 3)}),
    "gather": Case("y = Gather(w, at)", {"at": indices(99, 3, 17)}, {"w": (99, 48)}, (0, 1)),
    "resize": Case(RESIZE, {"x": (1, 16, 16, 21)}, {"sizes": ints(1, 21, 128, 128)}),
    "transpose": transpose((8, 520, 328), [0, 2, 1], dynamic=(0,)),
    "transpose-odd": transpose((3, 77, 45), [2, 0, 1], dynamic=(1, 2)),
    "transpose-to-channels-last": transpose((2, 3, 224, 224), [0, 2, 3, 1]),
    "layer-norm": layer_norm((2, 61, 768), dynamic=(0, 1)),
    "layer-norm-many-rows": layer_norm((5000, 384)),
    "layer-norm-split": layer_norm((2, 400_000)),
    "rotary-norm": rotary_norm(700, 24, 128, dynamic=(0,)),
    "rotary-norm-odd": rotary_norm(9, 3, 44),
    "softmax": softmax((7, 1001), dynamic=(0, 1)),
    "softmax-short": softmax((999, 10)),
    "softmax-long": softmax((3, 50_264)),
    "softmax-columns": softmax((2, 150, 88), axis=1),
    "mean-columns": reduce("Mean", (2, 1024, 120), 1, dynamic=(0,)),
    "mean-columns-cluster": reduce("Mean", (1, 4099, 72), 1, dynamic=(1,)),
    "softmax-columns-cluster": softmax((1, 1024, 200), axis=1),
    "layer-norm-cluster": layer_norm((32, 40_960)),
    "max-columns-split": reduce("Max", (200_000, 24), 0),
    "sum-all": reduce("L2", (3, 333_333), 0, 1, dynamic=(1,)),
    "argmax": Case("y = ArgMax<axis=1>(x)", {"x": (9, 3000)}, result="int64"),
    "gated": gated((1, 1024, 672), 168),
    "gated-odd": gated((3, 49, 50), 10, dynamic=(0,)),
    "max-pool": Case(POOL, {"x": (2, 16, 30, 31)}),
    "depthwise": depthwise((2, 72, 33, 29), 3, dynamic=(0,)),
    "depthwise-strided": depthwise((1, 64, 128, 128), 5, stride=2),
    "depthwise-dilated": depthwise((1, 960, 32, 32), 5, dilation=2),
    "depthwise-wide": depthwise((8, 96, 14, 14), 7, dynamic=(0, 2, 3)),
    "depthwise-1d": depthwise((2, 7, 100), 3),
    "attention": attention(1, 12, 128, 128, 64, mask="scattered"),
    "attention-padding": attention(3, 4, 70, 150, 64, group=2, mask="padding"),
    "attention-key-bias": attention(1, 12, 197, 197, 64, mask="key-bias"),
    "attention-odd": attention(2, 3, 19, 45, 13, values=7, mask="bias"),
    "attention-wide": attention(1, 2, 70, 70, 256, mask="causal"),
    "attention-decoding": attention(2, 8, 1, 1999, 128, group=4, dynamic=(0, 2)),
    "attention-large": attention(8, 12, 197, 197, 64, dynamic=(0, 2)),
    "attention-large-masked": attention(8, 12, 384, 384, 64, mask="scattered"),
    "attention-large-padding": attention(9, 12, 300, 333, 64, mask="padding"),
    "attention-large-key-bias": attention(2, 16, 400, 400, 128, mask="key-bias"),
    "attention-large-causal": attention(1, 8, 1100, 1100, 128, group=2, mask="causal"),
    "attention-large-padded": attention(3, 50, 130, 300, 80, values=40),
    "attention-long": attention(1, 2, 2100, 2050, 128),
    "attention-large-bias": attention(4, 12, 300, 300, 64, mask="bias"),
    "attention-spelled-causal": spelled_causal(12, 500, 700, -65504),
    "scan": cumsum((6, 300), dynamic=(0, 1)),
    "scan-long": cumsum((2, 150_001)),
    "sort": top((5, 100), 100),
    "sort-long": top((2, 70_000), 5000, dynamic=(1,)),
    "scatter-add": scatter("add"),
    "scatter-max": scatter("max"),
}
