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
    """Each tensor's shape is a list of whole numbers and of the names in SIZES."""

    def __init__(self, seed):
        self.choose = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.shape = ["n", self.choose.choice([2, 8]), "m", self.choose.choice([4, 6, 16])]
        self.tensors, self.nodes, self.weights = {"x": self.shape}, [], {}
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        while len(self.nodes) < 14:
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

    def add(self, shape, op, *operands):
        name = f"t{len(self.nodes)}"
        self.nodes.append(f"{name} = {op}({', '.join(operands)})")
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

    def step_pool(self, x, shape, axis):
        if (axes := len(shape) - 2) in (1, 2):
            op = self.choose.choice(["MaxPool", "AveragePool"])
            self.add(shape, f"{op}<kernel_shape={[3] * axes}, pads={[1] * 2 * axes}>", x)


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
