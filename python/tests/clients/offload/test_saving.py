"""Saving an offloaded model and its optimizer from where they lie."""

import pytest
import torch
from nets import LIMIT, train, with_adamw
from twins import assert_same, snapshot

import xmem


def state_of(model, optimizer):
    weight = model[3].weight.detach()
    views = {
        "turned": weight.T,
        "column": weight[:, 5],
        "bits": weight[1:].view(torch.int16),
        "none": weight[:0],
    }
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "views": views}


def trained(offload, **options):
    torch.manual_seed(0)
    model, optimizer = with_adamw()
    handle = offload(model, optimizer, **options)
    train(model, optimizer)
    return model, optimizer, handle.pool


def saving_behind(path, state, meanwhile):
    """Saves in the background, and writes nothing before `meanwhile` has returned."""
    futures = []

    def begin(*_):
        futures.append(xmem.save(state, path, wait=False))
        meanwhile()

    xmem.save({}, path, progress=begin)
    futures[0].result()


def saved_values(path, device):
    return {name: value for name, value in snapshot(xmem.load(path, device)).items() if ".device" not in name}


def present_values(state):
    return {name: value for name, value in snapshot(state).items() if ".device" not in name}


def test_a_save_moves_nothing(offload, tmp_path):
    model, optimizer, pool = trained(offload)
    state, path = state_of(model, optimizer), tmp_path / "run.safetensors"
    before = pool.live_bytes, pool.spill_in_bytes, pool.spill_out_bytes
    xmem.save(state, path)
    assert (pool.live_bytes, pool.spill_in_bytes, pool.spill_out_bytes) == before
    assert_same(saved_values(path, offload.device), present_values(state))
    back = xmem.load(path)
    assert back["views"]["turned"].data_ptr() == back["model"]["3.weight"].data_ptr()


def test_training_goes_on_beside_a_save(offload, tmp_path):
    path = tmp_path / "run.safetensors"
    twin, twins_optimizer, _ = trained(offload)
    expected = present_values(state_of(twin, twins_optimizer))
    model, optimizer, pool = trained(offload)
    state = state_of(model, optimizer)
    fetched = pool.spill_in_bytes

    def go_on():
        assert pool.spill_in_bytes == fetched
        train(model, optimizer)

    saving_behind(path, state, go_on)
    assert_same(saved_values(path, offload.device), expected)
    train(twin, twins_optimizer)
    assert_same(snapshot([model, optimizer]), snapshot([twin, twins_optimizer]))
    offload.assert_spilled_within_the_limit()


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_a_write_through_an_address_does_not_reach_the_file(offload, tmp_path):
    model, _, _ = trained(offload)
    state, path = model.state_dict(), tmp_path / "run.safetensors"
    expected = present_values(state)
    exported = state["1.weight"].numpy()
    state["2.weight"].data_ptr()

    def overwrite():
        exported[:] = 0
        state["2.weight"].numpy()[:] = 0

    saving_behind(path, state, overwrite)
    assert_same(saved_values(path, "cpu"), expected)


def test_a_tensor_that_is_larger_than_the_limit(offload, tmp_path):
    table, path = torch.nn.Embedding(LIMIT // 16, 8), tmp_path / "run.safetensors"
    expected = table.weight.detach().clone()
    offload(table, spill_to=xmem.Pool(kind="pinned"))
    saving_behind(path, {"rows": table.weight.detach()[3:]}, table.weight.detach()[3:9].zero_)
    assert torch.equal(xmem.load(path)["rows"], expected[3:])
