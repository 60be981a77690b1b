"""Seeded random graphs: fused, unfused and ONNX Runtime must agree, at two sets of sizes.

SNUGRT_RANDOM_GRAPHS sets how many.
"""

import os
import random

import numpy as np
import pytest
from onnx_cases import assert_close, build, oracle, parse

SIZES = [{"n": 3, "m": 5}, {"n": 1, "m": 18}]


class RandomGraph:
    """Each tensor's shape is a list of whole numbers, and of formulas in the names of SIZES."""

    def __init__(self, seed):
        self.choose = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.shape = ["n", self.choose.choice([2, 8]), "m", self.choose.choice([4, 6, 16])]
        self.tensors, self.nodes, self.weights = {"x": self.shape}, [], {}
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        while len(self.tensors) < 15:
            name = self.choose.choice(list(self.tensors)[-3:])
            if shape := self.tensors[name]:
                self.choose.choice(steps)(name, shape, self.choose.randrange(len(shape)))

    def model(self):
        *inner, last = list(self.tensors)[1:]
        outputs = ", ".join([last, *self.choose.sample(inner, 2)])
        signature = f"g (float{self.shape} x) => ({outputs})".replace("'", "")
        return parse(signature + "{\n" + "\n".join(self.nodes) + "\n}", **self.weights)

    def inputs(self, sizes):
        return {
            "x": self.numbers.standard_normal([sizes.get(e, e) for e in self.shape], np.float32)
        }

    def add(self, shape, op, *operands, spare=False):
        """With no shape, later steps do not use the result. `spare` adds an unused output."""
        name = f"t{len(self.nodes)}"
        self.nodes.append(f"{name}{f', {name}_' * spare} = {op}({', '.join(operands)})")
        if shape is not None:
            self.tensors[name] = shape
        return name

    def constant(self, values):
        self.weights[name := f"c{len(self.weights)}"] = np.asarray(values)
        return name

    def weight(self, *shape, scale=1):
        return self.constant((self.numbers.standard_normal(shape) * scale).astype(np.float32))

    def step_unary(self, x, shape, axis):
        self.add(shape, self.choose.choice(["Relu", "Tanh", "Sigmoid", "Neg", "Gelu", "Sin"]), x)

    def step_binary(self, x, shape, axis):
        def fits(other):
            return len(other) <= len(shape) and all(
                b in (1, a) for a, b in zip(shape[::-1], other[::-1], strict=False)
            )

        other = self.choose.choice([name for name, s in self.tensors.items() if fits(s)])
        self.add(shape, self.choose.choice(["Add", "Sub", "Mul", "Max"]), x, other)

    def step_bias(self, x, shape, axis):
        if isinstance(shape[axis], int):
            self.add(
                shape,
                self.choose.choice(["Add", "Mul"]),
                x,
                self.weight(shape[axis], *[1] * len(shape[axis + 1 :])),
            )

    def step_transpose(self, x, shape, axis):
        order = self.choose.sample(range(len(shape)), len(shape))
        self.add([shape[i] for i in order], f"Transpose<perm={order}>", x)

    def step_reshape(self, x, shape, axis):
        if len(shape) > 2 and all(isinstance(e, int) for e in shape[-2:]):
            last = [shape[-2] * shape[-1]]
            self.add(shape[:-2] + last, "Reshape", x, self.constant([0] * (len(shape) - 2) + last))
        elif len(shape) < 5 and isinstance(shape[-1], int) and shape[-1] % 2 == 0:
            last = [2, shape[-1] // 2]
            self.add(shape[:-1] + last, "Reshape", x, self.constant([0] * (len(shape) - 1) + last))

    def step_reduce(self, x, shape, axis):
        op = self.choose.choice(["ReduceMean", "ReduceMax", "ReduceL2"])
        reduced = self.add(resized(shape, axis, 1), op, x, self.constant([axis]))
        if self.choose.random() < 0.7:
            self.add(shape, "Sub", x, reduced)

    def step_softmax(self, x, shape, axis):
        self.add(shape, f"{self.choose.choice(['Softmax', 'LogSoftmax'])}<axis={axis}>", x)

    def step_norm(self, x, shape, axis):
        if isinstance(shape[-1], int):
            self.add(shape, "LayerNormalization<epsilon=0.1>", x, self.weight(shape[-1]))

    def step_running_sum(self, x, shape, axis):
        self.add(shape, "Tanh", self.add(shape, "CumSum", x, self.constant(axis)))

    def step_slice(self, x, shape, axis):
        self.add(shape, "Slice", x, *(self.constant([v]) for v in (-1, -(2**62), axis, -1)))

    def step_shift(self, x, shape, axis):
        self.add(shape, "Pad", x, self.constant([1, -1]), '""', self.constant([axis]))

    def step_gather(self, x, shape, axis):
        if isinstance(shape[axis], int):
            indices = self.constant(self.numbers.integers(-shape[axis], shape[axis], 4))
            self.add(resized(shape, axis, 4), f"Gather<axis={axis}>", x, indices)

    def step_concat(self, x, shape, axis):
        if isinstance(shape[axis], int) and shape[axis] <= 16:
            other = self.choose.choice([name for name, s in self.tensors.items() if s == shape])
            self.add(resized(shape, axis, 2 * shape[axis]), f"Concat<axis={axis}>", x, other)

    def step_dense(self, x, shape, axis):
        if isinstance(depth := shape[-1], int):
            width = self.choose.choice([1, 5, 8, 24])
            self.add(
                [*shape[:-1], width], "MatMul", x, self.weight(depth, width, scale=depth**-0.5)
            )

    def step_attention(self, x, shape, axis):
        if len(shape) > 1:
            order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
            keys = self.add(
                [shape[i] for i in order], f"Transpose<perm={order}>", self.add(shape, "Tanh", x)
            )
            square = [*shape[:-1], shape[-2]]
            self.add(
                shape, "MatMul", self.add(square, "Softmax", self.add(square, "MatMul", x, keys)), x
            )

    def step_conv(self, x, shape, axis):
        if len(shape) in (3, 4) and isinstance(channels := shape[1], int):
            groups, taps, axes = (
                self.choose.choice([1, channels]),
                self.choose.choice([1, 3]),
                len(shape) - 2,
            )
            width = channels if groups > 1 else self.choose.choice([3, 8])
            weight = self.weight(
                width, channels // groups, *[taps] * axes, scale=0.5 / channels**0.5
            )
            op = f"Conv<group={groups}, pads={[taps // 2] * 2 * axes}>"
            self.add(resized(shape, 1, width), op, x, weight, self.weight(width))

    def step_conv_transpose(self, x, shape, axis):
        if (axes := len(shape) - 2) in (1, 2) and isinstance(channels := shape[1], int):
            taps, stride = self.choose.choice([(2, 2), (3, 1), (4, 2)])
            weight = self.weight(channels, 3, *[taps] * axes, scale=0.5 / channels**0.5)
            op = f"ConvTranspose<strides={[stride] * axes}, pads={[(taps - stride) // 2] * 2 * axes}>"
            self.add([shape[0], 3, *(times(e, stride) for e in shape[2:])], op, x, weight)

    def step_instance_norm(self, x, shape, axis):
        if len(shape) > 2 and isinstance(channels := shape[1], int):
            parameters = self.weight(channels), self.weight(channels)
            self.add(shape, "InstanceNormalization<epsilon=0.1>", x, *parameters)

    def step_resize(self, x, shape, axis):
        if len(shape) == 4:
            op = f'Resize<mode="{self.choose.choice(["nearest", "linear"])}">'
            scales = self.constant(np.float32([1, 1, 1, 2]))
            self.add(resized(shape, 3, times(shape[3], 2)), op, x, '""', scales)

    def step_flatten(self, x, shape, axis):
        joined = [times(*shape[-2:])] if len(shape) > 1 else shape
        flat = self.add(
            shape[:-2] + joined, "Reshape", x, self.constant([0] * len(shape[:-2]) + [-1])
        )
        if self.choose.random() < 0.5:
            self.step_softmax(flat, self.tensors[flat], -1)
            self.add(shape, "Reshape", list(self.tensors)[-1], self.add(None, "Shape", x))

    def step_stride(self, x, shape, axis):
        half = -(-e // 2) if isinstance(e := shape[axis], int) else f"half({e})"
        bounds = (self.constant([v]) for v in (0, 2**63 - 1, axis, 2))
        self.add(resized(shape, axis, half), "Slice", x, *bounds)

    def step_repeat(self, x, shape, axis):
        doubled = resized(shape, axis, times(shape[axis], 2))
        if self.choose.random() < 0.5:
            self.add(doubled, "Tile", x, self.constant(resized([1] * len(shape), axis, 2)))
        else:
            self.add(doubled, f"Concat<axis={axis}>", x, self.add(shape, "Cos", x))

    def step_edge(self, x, shape, axis):
        longer = e + 3 if isinstance(e := shape[axis], int) else f"({e}+3)"
        pads = self.constant([1, 2]), '""', self.constant([axis])
        self.add(resized(shape, axis, longer), 'Pad<mode="edge">', x, *pads)

    def step_where(self, x, shape, axis):
        bound = self.constant(np.float32(0.3))
        self.add(shape, "Where", self.add(None, "Less", x, bound), x, bound)

    def step_triangle(self, x, shape, axis):
        if len(shape) > 1:
            self.add(shape, f"Trilu<upper={self.choose.randrange(2)}>", x)

    def step_top(self, x, shape, axis):
        if isinstance(shape[axis], int):
            k = self.choose.randint(1, shape[axis])
            self.add(
                resized(shape, axis, k), f"TopK<axis={axis}>", x, self.constant([k]), spare=True
            )

    def positions(self, x, axis):
        extent = self.add(None, "Gather", self.add(None, "Shape", x), self.constant(axis))
        return self.add(None, "Range", self.constant(0), extent, self.constant(1))

    def step_compress(self, x, shape, axis):
        remainders = self.add(None, "Mod", self.positions(x, axis), self.constant(3))
        keep = self.add(None, "Less", remainders, self.constant(2))
        self.add(resized(shape, axis, f"kept({shape[axis]})"), f"Compress<axis={axis}>", x, keep)

    def step_scatter(self, x, shape, axis):
        halved = self.add(None, "Div", self.positions(x, -1), self.constant(2))
        targets = self.add(None, "Expand", halved, self.add(None, "Shape", x))
        self.add(shape, 'ScatterElements<axis=-1, reduction="add">', x, targets, x)

    def step_branch(self, x, shape, axis):
        other = self.choose.choice([name for name, s in self.tensors.items() if s == shape])
        peak = self.add(None, "ReduceMax<keepdims=0>", "x")
        flag = self.add(None, "Less", peak, self.constant(np.float32(2.7)))
        a, b = f"a{len(self.nodes)}", f"b{len(self.nodes)}"
        yes = f"then_branch = yes () => ({a}) {{ {a} = Sub({x}, {other}) }}"
        no = f"else_branch = no () => ({b}) {{ {b} = Softmax<axis={axis}>({x}) }}"
        self.add(shape, f"If<{yes}, {no}>", flag)

    def step_loop(self, x, shape, axis):
        other = self.choose.choice([name for name, s in self.tensors.items() if s == shape])
        count = self.add(None, "Gather", self.add(None, "Shape", "x"), self.constant(0))
        body = f"""body (int64 i, bool go, float[] v) => (on, next) {{
            on = Identity(go)  sum = Add(v, {other})  next = Softmax<axis={axis}>(sum) }}"""
        self.add(shape, f"Loop<body = {body}>", count, '""', x)

    def step_pool(self, x, shape, axis):
        if (axes := len(shape) - 2) in (1, 2):
            op = self.choose.choice(["MaxPool", "AveragePool"])
            self.add(shape, f"{op}<kernel_shape={[3] * axes}, pads={[1] * 2 * axes}>", x)


def times(a, b):
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    return a if b == 1 else f"({a}*{b})"


def resized(shape, axis, extent):
    return [*shape[:axis], extent, *shape[axis + 1 :]]


@pytest.mark.parametrize("seed", range(int(os.environ.get("SNUGRT_RANDOM_GRAPHS", 100))))
def test_fused_unfused_and_onnx_runtime_agree(seed, device):
    graph = RandomGraph(seed)
    model = graph.model()
    print(graph.shape, *graph.nodes, [port.name for port in model.graph.output], sep="\n")
    engines = [build(model, device, fusion=fusion) for fusion in (False, True)]
    session = oracle(model)
    for sizes in SIZES:
        inputs = graph.inputs(sizes)
        for engine in engines:
            assert_close(engine.run(inputs).values(), session.run(None, inputs), 1e-3)
