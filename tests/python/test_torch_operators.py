"""Each ATen operator against eager PyTorch: as exported, as Core ATen, and with dynamic sizes."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim
from torch.utils import _pytree as pytree

import snugrt.torch

INF = float("inf")


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def integers(low, high, *shape):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(high))


def unary(x):
    plain = "abs neg floor ceil round trunc exp exp2 expm1 erf sigmoid "
    plain += "sin cos atan sinh cosh tanh asinh square sign"
    positive = "sqrt rsqrt log log2 log10 log1p reciprocal"
    return [
        *(getattr(x, name)() for name in plain.split()),
        *(getattr(x.abs() + 0.1, name)() for name in positive.split()),
        *(getattr(x.tanh() * 0.9, name)() for name in ("asin", "acos", "atanh", "tan")),
        (x.abs() + 1.5).acosh(),
        [(x.log().isnan(), (1 / x.relu()).isinf(), x.log().isfinite(), x.log().sign())],
    ]


def activations(x, slopes):
    plain = "relu relu6 silu mish hardsigmoid hardswish gelu elu softplus leaky_relu hardtanh"
    return [
        *(getattr(F, name)(4 * x) for name in plain.split()),
        [F.gelu(x, approximate="tanh"), F.softplus(x, 2, 1), F.elu(x, 0.5), F.glu(x[..., :6])],
        [F.prelu(x[:, :3], slopes), F.prelu(x, slopes[:1]), F.leaky_relu(x, 0.3)],
    ]


def arithmetic(x, y):
    return [
        [x + y, x - y, x * y, x / y, 2 - x, x.add(y, alpha=3), x.sub(2, alpha=0.5), x.atan2(y)],
        [x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc"), x.minimum(y), x.maximum(y)],
        [x**2, x**3, x.abs() ** -0.5, x.abs() ** y, 2**x, x.max(y), x.min(y), x.true_divide(y)],
        [x == y, x != 0, x < y, x <= 0.5, x > y, x >= y, x.clamp(-0.5, 0.5), x.clamp(max=y)],
        [x.clamp_min(0), x.clamp_max(y), torch.where(x > 0, x, 2.0), x.masked_fill(y > 0, -INF)],
    ]


def integer_arithmetic(a, b):
    big, odd, p, q = a + (2**53 + 1), 2 * b + 1, a > 0, b > 0
    return [
        [big - b, a * b, a // odd, a % odd, a.fmod(odd), a / odd, a**2, big == 2**53 + 1],
        [a.div(odd, rounding_mode="floor"), a.div(odd, rounding_mode="trunc"), a.sqrt(), a * 0.5],
        [a & b, a | b, a ^ b, ~a, a << 2, a >> 1, ~a.to(torch.int8), ~a.to(torch.uint8)],
        [p & q, p | q, p ^ q, ~p, p + q, p * q, p + 1, p.sum(0), p.cumsum(0), p.float()],
        [a.logical_not(), a.logical_and(b), a.logical_or(b), a.logical_xor(b), a < 0.5],
    ]


def promotion(x, a):
    h, small = x.bfloat16(), a.to(torch.uint8)
    return [
        [h + x, h * 0.1, h * x[0, 0], h + x.half(), h + a, x.double() / 3, h > 0.1],
        [small + small, small + a.to(torch.int8), small * a[0, 0], x.to(a), x.type_as(h)],
        [small == -1, small < 300, small // 300],
        [torch.cat([h, x]), torch.where(a > 0, h, x), x.view(torch.int32), x.long(), x.bool()],
    ]


def in_place(x):
    y = (x + 1).relu_().mul_(2)
    y += x.double()
    mask = x > 0
    mask &= y > 1
    return y.masked_fill_(mask, 7).unsqueeze_(0), x.clone().zero_(), x.clone().fill_(2)


def views(x):
    a, b, c = x.shape
    return [
        [x.view(a * b, c), x.reshape(-1, c), x.flatten(1), x[..., :6].unflatten(2, (2, -1))],
        [x.permute(2, 0, 1), x.transpose(0, -1), x[0].t(), x[0].T, x.mT, x.view_as(x + 1)],
        [x[:, None].squeeze(1), x[:1].squeeze(), x[:, :1].expand(-1, b, -1), x[0].expand_as(x)],
        [x.repeat(2, 1, 2, 1), x.tile(2), x.repeat_interleave(2, 1), x.repeat_interleave(3)],
        [x[..., :7].split(3, -1), x[..., :7].split([2, 5], 2), x[..., :7].chunk(3, -1)],
        [x[:2].unbind(), torch.cat([x, x + 1], 1), torch.stack([x, -x], -1), x.flip(0, 2)],
        [x.roll((1, -2), (0, 2)), x.roll(4), x.unfold(2, 3, 2), x.diagonal(1, 1, 2)],
        [torch.cat([x[:, :2], x[:, 2:]], 1), torch.cat([x[..., 1:3], x[..., 4:]], 2)],
        [x.tril(), x.triu(1), x.contiguous(), x.detach(), x.clone().copy_(x[:1])],
    ]


def padding(x):
    modes = ("constant", "reflect", "replicate", "circular")
    return [F.pad(x, (1, 2, 2, 0), mode) for mode in modes], F.pad(x, (-1, 2), value=3.0)


def indexing(x, i):
    return [
        [
            x[1],
            x[:, -1],
            x[1:, ::2, -3:],
            x[:, 2:100],
            x.narrow(2, -3, 2),
            x.index_select(1, i.abs()),
        ],
        [x[i], x[:, i], x[i, :, i], x[:, i[:, None], i], F.embedding(i.abs(), x[0])],
        [x.gather(2, i.abs().expand(2, 2, -1)), x.index_copy(1, torch.tensor([2, 0]), -x[:, :2])],
    ]


def scattering(x, i):
    at, order = i.abs().expand(2, -1), torch.tensor([[2, 0], [1, 2]])
    y, z = x.clone(), x.clone()
    y[1:, ::2] = 0
    y[-1] = x[0]
    z[x > 0] = 5
    z[:, torch.tensor([3, 1])] = x[:, :2]
    return [
        [
            y,
            z,
            x.index_put((i,), x[0], accumulate=True),
            x.scatter(1, order, -x),
            x.scatter(1, at, 9),
        ],
        [
            x.scatter_add(1, at, x),
            *(x.scatter_reduce(1, at, x, r) for r in ("prod", "amax", "amin")),
        ],
    ]


def sizes_from_data(x):
    count = (x > 0).sum().item()
    torch._check(count >= 0)
    return x[x > 0] * 2, (x > 0).nonzero(), x[x[:, 0] > 0].sum(0), torch.ones(count), x[x > 99]


def creation(x):
    n = x.shape[0]
    return [
        [
            torch.zeros(n, 2),
            torch.ones(n, dtype=torch.int32),
            torch.full((n,), 2.5),
            x.new_zeros(n),
        ],
        [torch.zeros_like(x), torch.ones_like(x), torch.full_like(x, n), x.new_full((2,), 3)],
        [
            torch.arange(n),
            torch.arange(2, 3 * n, 2),
            torch.arange(0, 1, 0.3),
            torch.arange(n, 0, -1),
        ],
        [x * n, x / n**0.5, x[: n // 2], x[n % 3], x.new_ones(n - 1), x + torch.tensor(2.0)],
    ]


def reductions(x):
    return [
        [x.sum(), x.sum((0, 2), True), x.mean(), x.mean(-1), x.prod(1), x.amax((0, 1)), x.amin(1)],
        [x.max(), *x.max(1), *x.min(0, True), x.argmax(), x.argmin(1), x.argmax(2, True)],
        [
            (x > 1).any(),
            (x > -1).all(1),
            x.var(),
            x.var(1, unbiased=False),
            x.std((1, 2), keepdim=True),
        ],
        [torch.var_mean(x, 0, correction=2), x.logsumexp(1), x.sum(1, dtype=torch.float64)],
        [torch.linalg.vector_norm(x, p, 1) for p in (1, 2, 3, INF, -INF)],
        [x.softmax(1), x.log_softmax(-1), x.cumsum(1), x.cumprod(0), x.sum().softmax(0)],
        [*x.topk(2), *x.topk(2, 1, largest=False), *x.sort(1, True), x.argsort()],
    ]


def products(x, w):
    m = x[0]
    return [
        [F.linear(x, w), F.linear(x, w, w[:, 0]), x @ w.T, m.mm(w.T), x.bmm(x.mT), m.mv(w[0])],
        [w[0].dot(w[1]), w[:, 0].addmm(m, w.T, beta=2, alpha=0.5), m[0].outer(w[0])],
        [x[..., :1].baddbmm(x, x.mT, beta=0), torch.einsum("bik,jk->bji", x, w)],
    ]


def convolutions(x, w):
    x, b = x[:, :4], w[:, 0, 0, 0]
    return [
        [F.conv2d(x, w, b), F.conv2d(x, w, None, 2, (1, 2), 2), F.conv2d(x[0], w)],
        [F.conv2d(x, w[:, :2], groups=2), F.conv2d(x, w[..., :2], padding="same")],
        [F.conv1d(x[:, :, 0], w[:, :, 0], b, 2, 1), F.conv3d(x[:, :, None], w[:, :, None])],
        [
            F.conv_transpose2d(x, w, b, 2, 1, 1),
            F.conv_transpose1d(x[:, :, 0], w[:, :, 0], groups=2),
        ],
    ]


def norms(x, v):
    x, scale, shift, spread = x[:, :4, :, :4], v[0], v[1], v[2].abs()
    return [
        [F.layer_norm(x, (4,), scale, shift), F.layer_norm(x, (4,)), F.rms_norm(x, (4,), scale)],
        [F.group_norm(x, 2, scale, shift), F.group_norm(x, 4), F.instance_norm(x)],
        [F.batch_norm(x, shift, spread, scale, shift), F.batch_norm(x, shift, spread)],
        [F.batch_norm(x, None, None, training=True), F.dropout(x, 0.5, training=False)],
    ]


def attention(q, k):
    q, k, sdpa = q[:, :4, :, :8], k[:, :4, :, :8], F.scaled_dot_product_attention
    k = k[:1].expand(q.shape[0], -1, -1, -1)
    bias = q[:, :1] @ k[:, :1].mT
    return [
        [sdpa(q, k, k), sdpa(q, k, -k, is_causal=True), sdpa(q, k, k[..., :3], scale=0.1)],
        [
            sdpa(q, k, k, bias),
            sdpa(q, k, k, bias > 3),
            sdpa(q, k[:, :2], k[:, :2], enable_gqa=True),
        ],
        [
            sdpa(q[0], k[0], k[0]),
            sdpa(q[0, 0], k[0, 0], k[0, 0]),
            sdpa(q[None], k[None], k[None], bias),
        ],
    ]


def pooling(x):
    return [
        [
            F.max_pool2d(x, 2),
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.max_pool1d(x[0], 2, 1, 0, 2),
        ],
        [F.max_pool2d(x, 3, 2, return_indices=True), F.max_pool3d(x, 2), F.avg_pool1d(x[0], 2)],
        [F.avg_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3, 2, 1, True, False), F.avg_pool3d(x, 2)],
        [
            F.adaptive_avg_pool2d(x, 1),
            F.adaptive_avg_pool2d(x, (3, 4)),
            F.adaptive_max_pool2d(x, 3),
        ],
        [F.adaptive_avg_pool1d(x[0], 12), F.adaptive_avg_pool3d(x, 2)],
    ]


def resizing(x, grid):
    modes = ("nearest", "nearest-exact", "bilinear", "bicubic")
    grid = grid[:1, ..., :2].expand(x.shape[0], -1, -1, -1)
    return [
        [F.interpolate(x, scale_factor=f, mode=mode) for mode in modes for f in (2, 1.7)],
        [F.interpolate(x, (5, 13), mode=mode) for mode in modes],
        [F.interpolate(x, (5, 13), mode=mode, align_corners=True) for mode in modes[2:]],
        [F.interpolate(x, (4, 5), mode=mode, antialias=True) for mode in modes[2:]],
        [F.interpolate(x[0], 5, mode="linear"), F.interpolate(x[None], 3, mode="trilinear")],
        [F.grid_sample(x, grid, padding_mode=p, align_corners=False) for p in ("zeros", "border")],
        [F.pixel_shuffle(x[:, :4], 2), F.pixel_unshuffle(x[..., :6, :6], 2)],
    ]


def decomposed(x):
    return x.lerp(-x, 0.3), x.nan_to_num(), F.normalize(x), x.movedim(0, 1), F.selu(x), torch.eye(3)


# Each function of n gives inputs, in which the sizes that hold n may vary.
CASES = {
    unary: lambda n: [randn(n, 5)],
    activations: lambda n: [randn(n, 4, 8), randn(3)],
    arithmetic: lambda n: [randn(n, 5), randn(5)],
    integer_arithmetic: lambda n: [integers(-9, 9, n, 5), integers(-4, 4, 5)],
    promotion: lambda n: [randn(n, 5), integers(0, 200, n, 5)],
    in_place: lambda n: [randn(n, 5)],
    views: lambda n: [randn(n, n + 1, 9)],
    padding: lambda n: [randn(2, 3, n, n + 1)],
    indexing: lambda n: [randn(n, 5, 6), integers(-3, 3, 4)],
    scattering: lambda n: [randn(n, 5), integers(-3, 3, 4)],
    sizes_from_data: lambda n: [randn(n, 5)],
    creation: lambda n: [randn(n, 5)],
    reductions: lambda n: [randn(n, 4, 5)],
    products: lambda n: [randn(2, n, 8), randn(5, 8)],
    convolutions: lambda n: [randn(2, 4, n + 3, 9), randn(4, 4, 3, 3)],
    norms: lambda n: [randn(2, 4, n, 4), randn(3, 4)],
    attention: lambda n: [randn(2, 4, n, 8), randn(2, 4, n + 3, 8)],
    pooling: lambda n: [randn(2, 4, n + 3, 9)],
    resizing: lambda n: [randn(2, 4, n + 3, 9), randn(1, 3, 4, 2)],
    decomposed: lambda n: [randn(n, 5)],
}
each_case = pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def check(program, function, sizes, device):
    compiled = snugrt.torch.compile(
        program, device=device, precision=None if function is promotion else "fp32"
    )
    assert not compiled.fallbacks, compiled.report()
    for inputs in map(CASES[function], sizes):
        actual, expected = (pytree.tree_leaves_with_path(f(*inputs)) for f in (compiled, function))
        for (path, got), (_, wanted) in zip(actual, expected, strict=True):
            tolerance = {"rtol": 1e-4, "atol": 2e-5} if wanted.dtype == torch.float32 else {}
            torch.testing.assert_close(
                got, wanted, equal_nan=True, msg=lambda m, at=path: f"{at}: {m}", **tolerance
            )


@each_case
def test_operators_match_eager_pytorch_at_any_size(function, device):
    inputs, larger = CASES[function](7), CASES[function](11)
    varying = tuple(
        {axis: Dim.DYNAMIC for axis in range(x.dim()) if x.shape[axis] != y.shape[axis]}
        for x, y in zip(inputs, larger, strict=True)
    )
    program = torch.export.export(Function(function), (*inputs,), dynamic_shapes=(varying,))
    check(program, function, (7, 11), device)


@each_case
def test_core_aten_matches_eager_pytorch(function, device):
    program = torch.export.export(Function(function), (*CASES[function](7),))
    check(program.run_decompositions(), function, (7,), device)


def assert_equal_to_eager(function, inputs, device):
    compiled = snugrt.torch.compile(Function(function), device=device)
    torch.testing.assert_close(compiled(*inputs), function(*inputs), rtol=0, atol=0)


def test_nearest_resizing_picks_pytorchs_pixels(device):
    def resized(x):
        targets = [{"size": size} for size in ((2, 12), (46, 7))]
        targets += [{"scale_factor": factor} for factor in (0.3, 0.6, 1.2, 1.01)]
        return [
            *(
                F.interpolate(x, mode=m, **to)
                for m in ("nearest", "nearest-exact")
                for to in targets
            ),
            F.interpolate(x, scale_factor=1.01, mode="bilinear"),
        ]

    assert_equal_to_eager(resized, [randn(1, 1, 14, 20)], device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_logarithms_of_whole_powers_are_whole(dtype, device):
    twos = torch.tensor([2.0**n for n in range(-100, 100)], dtype=dtype)
    tens = torch.tensor([10**n for n in range(11)], dtype=dtype)
    assert_equal_to_eager(lambda x, y: (x.log2(), y.log10()), [twos, tens], device)


def test_an_overload_is_not_taken_for_another():
    counts = torch.tensor([3])
    assert_equal_to_eager(lambda x: torch.repeat_interleave(x, output_size=3), [counts], "cpu")


def test_integers_meet_numbers_in_the_default_type():
    torch.set_default_dtype(torch.float64)
    try:
        assert_equal_to_eager(lambda x: x * 0.1, [torch.arange(9)], "cpu")
    finally:
        torch.set_default_dtype(torch.float32)
