"""Runs one program twice, in a device's memory and offloaded, and compares the bits."""

import contextlib
import gc
import inspect
from collections.abc import Mapping

import pytest
import torch
from nets import LIMIT
from torch import nn

import xmem


def only_on(device):
    return pytest.mark.parametrize("device", [device], indirect=True)


def start_counting_gpu_memory():
    """Returns the bytes in use, without the garbage of earlier runs."""
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    return torch.cuda.memory_allocated()


class Offloader(contextlib.ExitStack):
    """Calls xmem.offload for a test, and closes the handles on exit. With a folder, what the test leaves
    open spills there, through as much host memory as the pool has."""

    def __init__(self, device, folder=None):
        super().__init__()
        self.device = device
        self._folder = folder
        self._pools = []

    def __call__(self, model, optimizer=None, *, limit=LIMIT, **options):
        if self._folder and not options:
            options = {"spill_to": self._folder, "host_limit": limit}
        handle = xmem.offload(model, optimizer, limit=limit, device=self.device, **options)
        self._pools.append((handle.pool, limit))
        return self.enter_context(handle)

    def assert_spilled_within_the_limit(self):
        assert self._pools
        for pool, limit in self._pools:
            assert pool.peak_reserved_bytes <= limit
            assert pool.spill_in_bytes > limit  # so something has had to leave

    def assert_holds(self, size):
        pool, _ = self._pools[-1]
        assert pool.live_bytes + pool.spilled_bytes >= size


class InMemory:
    """Stands for an Offloader in the reference run, which moves everything with PyTorch alone."""

    def __init__(self, device):
        self.device = device

    def __call__(self, model, optimizer=None, **_):
        move(model, optimizer, self.device)
        handle = contextlib.ExitStack()
        handle.callback(move, model, optimizer, "cpu")
        return handle

    def assert_holds(self, size):
        pass


def move(model, optimizer, device):
    model.to(device)
    if optimizer and optimizer.state:
        optimizer.load_state_dict(optimizer.state_dict())  # puts the state beside its parameters


def leaves(value, path):
    if isinstance(value, nn.Module):
        gradients = {name: parameter.grad for name, parameter in value.named_parameters()}
        value = {"state": value.state_dict(), "grad": gradients}
    elif isinstance(value, torch.optim.Optimizer):
        value = value.state_dict()
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(item, f"{path}[{key!r}]")
    else:
        yield path, value


def snapshot(value, path=""):
    """Copies what a nest of tensors, modules and optimizers holds now."""
    copies = {}
    for name, leaf in leaves(value, path):
        if isinstance(leaf, torch.Tensor):
            copies[name] = leaf.detach().to("cpu", copy=True).to_dense()
            copies[f"{name}.dtype"], copies[f"{name}.device"] = leaf.dtype, leaf.device
        else:
            copies[name] = leaf
    return copies


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        same = torch.equal(actual[name], value) if isinstance(value, torch.Tensor) else actual[name] == value
        assert same, f"{name} differs"


def record(program, offload, **arguments):
    torch.manual_seed(0)
    results = {}
    for number, value in enumerate(program(offload, **arguments)):
        results |= snapshot(value, f"yield {number}: ")
    assert results
    return results


def compare(program, offload, **arguments):
    expected = record(program, InMemory(offload.device), **arguments)
    assert_same(record(program, offload, **arguments), expected)
    offload.assert_spilled_within_the_limit()


def same_bits(program):
    """Makes a test of a generator, which must yield the same whether or not its `offload` really offloads."""

    def test(offload, **arguments):
        compare(program, offload, **arguments)

    test.__signature__ = inspect.signature(program)
    return test
