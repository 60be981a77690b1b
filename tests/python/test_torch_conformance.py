"""PyTorch's own samples for its operators. A sample may fall back, but never give another answer."""

import itertools
import random

import pytest
import torch
from torch.utils import _pytree as pytree

import snugrt.torch
from snugrt import _core

pytestmark = pytest.mark.full_size

SAMPLES = 9


def operators():
    from torch.testing._internal.common_methods_invocations import op_db

    known = {*_core.supported_aten_ops(), "interpolate", "grid_sample", "getitem"}
    for info in op_db:
        name = info.name.removeprefix("nn.functional.").replace(".", "_").strip("_")
        if name in known:
            yield info


def is_specified(info, sample, dtype):
    """Not if the result is random, uninitialised, or free to order equal elements either way."""
    has_ties = info.name == "topk" and not dtype.is_floating_point
    is_random = "dropout" in info.name or sample.kwargs.get("dropout_p")
    return not (has_ties or is_random or "empty" in info.name)


class Sample(torch.nn.Module):
    def __init__(self, info, sample):
        super().__init__()
        self.info = info
        self.leaves, self.structure = pytree.tree_flatten(
            (sample.input, sample.args, sample.kwargs)
        )

    def forward(self, *tensors):
        given = iter(tensors)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in self.leaves]
        first, args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        return self.info.op(first, *args, **kwargs)


def difference(module):
    """None if the answer is right, or if PyTorch cannot export the call."""
    tensors = [x for x in module.leaves if isinstance(x, torch.Tensor)]
    try:
        expected = module(*map(torch.clone, tensors))
        program = torch.export.export(module, (*map(torch.clone, tensors),))
    except Exception:
        return None
    try:
        actual = snugrt.torch.compile(program, cache=False)(*tensors)
        torch.testing.assert_close(actual, expected, equal_nan=True, rtol=1e-4, atol=1e-4)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.bool], ids=str)
def test_pytorchs_samples(dtype):
    failures = []
    for info in operators():
        if dtype not in info.supported_dtypes("cpu"):
            continue
        offered = itertools.islice(info.sample_inputs("cpu", dtype), 200)
        samples = [sample for sample in offered if is_specified(info, sample, dtype)]
        count = SAMPLES if dtype == torch.float32 else SAMPLES // 4
        for sample in random.Random(0).sample(samples, min(count, len(samples))):
            if found := difference(Sample(info, sample)):
                failures.append(f"{info.full_name} {sample.summary()}: {' '.join(found.split())}")
    assert not failures, "\n".join(failures)
