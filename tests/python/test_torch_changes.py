"""A compiled module follows what `forward` reads, and refuses state that it cannot follow."""

import argparse
import dataclasses
import functools
import types

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import snugrt

GAIN = 1


@dataclasses.dataclass(slots=True)
class Slotted:
    k: int = 1


class Settings:
    inherited = 1

    def __init__(self):
        self.k, self.hidden, self.requests = 1, 1, 0
        self.inner = argparse.Namespace(slotted=Slotted(), tree={"a": {"b": [{"c": 1}]}})
        self.table, self.switches, self.long = np.ones(1), {"a"}, [1] * 999

    @property
    def doubled(self):
        return 2 * self.hidden


def global_gain(unused):
    return GAIN


class Reader(nn.Module):
    def __init__(self, read):
        super().__init__()
        self.config, self.read = Settings(), read

    def forward(self, x):
        return x * self.read(self.config)


def test_changes_inside_objects_closures_and_globals_are_followed(monkeypatch):
    enclosed, teacher = 1, nn.Linear(1, 1).requires_grad_(False)
    partial = functools.partial(lambda config, k: k, k=1)

    def read(config):
        plain = config.k + config.doubled + config.inherited + config.long[500]
        nested = config.inner.slotted.k + config.inner.tree["a"]["b"][0]["c"]
        copied = float(config.table[0]) + ("b" in config.switches)
        elsewhere = enclosed + global_gain(config) + partial(config) + teacher(torch.ones(1))
        return plain + nested + copied + elsewhere

    def enclose():
        nonlocal enclosed
        enclosed = 2

    model, x = Reader(read), torch.ones(1)
    config, compiled = model.config, snugrt.torch.compile(model, x)
    for change in (
        lambda: setattr(config, "k", 2),
        lambda: setattr(config, "hidden", 2),
        lambda: monkeypatch.setattr(Settings, "inherited", 2),
        lambda: setattr(config, "inherited", 3),
        lambda: config.long.__setitem__(500, 2),
        lambda: setattr(config.inner.slotted, "k", 2),
        lambda: config.inner.tree["a"]["b"][0].update(c=2),
        lambda: config.table.fill(2),
        lambda: config.switches.symmetric_difference_update("ab"),
        enclose,
        lambda: monkeypatch.setitem(globals(), "GAIN", 2),
        lambda: partial.keywords.update(k=2),
        lambda: teacher.bias.add_(1),
    ):
        before = model(x)
        change()
        assert not torch.equal(model(x), before)
        assert_close(compiled(x), model(x))
    engines = compiled.engines
    config.requests += 1
    compiled(x)
    assert compiled.engines == engines


def test_an_attribute_that_is_found_by_a_computed_name_is_followed():
    model, x = Reader(lambda config: getattr(config, "K".lower())), torch.ones(1)
    compiled = snugrt.torch.compile(model, x)
    model.config.k = 5
    assert compiled(x).item() == 5


def test_a_dict_that_the_caller_shares_with_the_module_stays_shared():
    model, x = Reader(lambda config: config["k"]), torch.ones(1)
    model.config = config = {"k": 1}
    compiled = snugrt.torch.compile(model, x)
    config["k"] = 5
    assert model(x).item() == compiled(x).item() == 5


class Assigning(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.count, self.past, self.history = step, 0, None, []
        self.total, self.helper = torch.zeros(2), types.SimpleNamespace(count=0)
        self.register_buffer("sum", torch.zeros(2))

    def forward(self, x):
        return self.step(self, x)


def counts(module, x):
    module.helper.count += 1
    return x * module.helper.count


def counts_in_a_tensor(module, x):
    module.total = module.total + 1
    return x * module.total


def remembers(module, x):
    module.past = x if module.past is None else module.past
    return x - module.past


def appends(module, x):
    module.history.append(x)
    return torch.cat(module.history)


@pytest.mark.parametrize("step", [counts, counts_in_a_tensor, remembers, appends])
def test_state_outside_buffers_is_refused(step):
    model = Assigning(step)
    with pytest.raises(snugrt.Error, match="keep such state in a buffer"):
        snugrt.torch.compile(model, torch.ones(2))
    assert (model.helper.count, model.past, model.history) == (0, None, [])


def test_tables_made_once_and_unread_records_are_no_state():
    def step(module, x):
        if module.count < len(x):
            module.count, module.helper.table = len(x), torch.arange(len(x))
        module.total, module.last = module.total.to(x), x * 2
        return module.sum.add_(x) + module.helper.table + module.total

    model, eager = Assigning(step), Assigning(step)
    compiled = snugrt.torch.compile(model)
    for x in torch.randn(2, 2):
        assert_close(compiled(x), eager(x))
    assert_close(model(x), eager(x))
