"""Offloading through host memory to a disk."""

import contextlib
import gc
import os
import resource
from pathlib import Path

import pytest
import torch
from nets import LIMIT, WEIGHT, WEIGHTS, infer, loss_of, net, train, with_adamw
from twins import InMemory, assert_same, only_on, same_bits, snapshot

import xmem


def spill_files(folder):
    """They have no names, but the process has them open."""
    found = []
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found += [link] * str(link.readlink()).startswith(f"{folder}/")
    return found


def mapped_bytes(folder):
    """Of the spill files, that are resident."""
    total, is_ours = 0, False
    for line in Path("/proc/self/smaps").read_text().splitlines():
        key, *rest = line.split()
        is_ours = is_ours if key.endswith(":") else str(folder) in line
        total += int(rest[0]) << 10 if is_ours and key == "Rss:" else 0
    return total


@pytest.mark.parametrize("tiers", ["a folder", "a pool on disk", "a pool", "two pools"])
@same_bits
def test_training_through_a_disk(offload, folder, tiers):
    options = {"spill_to": folder, "host_limit": LIMIT}
    if tiers == "a pool on disk":
        options["spill_to"] = xmem.Pool.on_disk(folder, limit=16 * WEIGHTS)
    elif tiers != "a folder":
        below = xmem.Pool(limit=LIMIT, spill_to=folder) if tiers == "two pools" else folder
        options = {"spill_to": xmem.Pool(kind="pinned", limit=LIMIT, spill_to=below)}
    model, optimizer = with_adamw()
    with offload(model, optimizer, **options) as handle:
        yield train(model, optimizer, steps=5), model, optimizer
        if not isinstance(offload, InMemory):
            host = handle.pool.spill_to
            assert host.peak_reserved_bytes <= host.limit == LIMIT
            assert host.spill_in_bytes > WEIGHTS
            assert "from the disk" in repr(handle)
    yield model, optimizer


def test_weights_that_are_only_read_are_written_once_and_fetched_ahead(offload, folder):
    model = net()
    pool = offload(model, limit=LIMIT // 2 + WEIGHT, spill_to=folder, host_limit=LIMIT).pool
    host = pool.spill_to
    infer(model, passes=6)
    written, read, misses = host.spill_out_bytes, host.spill_in_bytes, pool.spill_misses
    infer(model, passes=2)
    assert host.spill_out_bytes == written <= WEIGHTS * 9 // 8
    assert host.spill_in_bytes > read
    assert pool.spill_misses - misses <= 2


@pytest.mark.parametrize(
    "case",
    [(None, None, [32], 32), (8, None, [8, 24], 32), (24, None, [24], 32), (None, 8, [24, 8], 8)],
    ids=str,
)
def test_the_default_limits_leave_the_machine_room(device, folder, monkeypatch, case):
    limit, host_limit, on_cpu, on_gpu = case  # in MiB
    monkeypatch.setattr(xmem._core, "free_host_bytes", lambda: 64 << 20)
    monkeypatch.delenv("LOCAL_WORLD_SIZE", raising=False)
    sizes = {"limit": limit and limit << 20, "host_limit": host_limit and host_limit << 20}
    with xmem.offload(net(), device=device, spill_to=folder, **sizes) as handle:
        tier, limits = handle.pool, []
        while not tier.folder:
            limits += [tier.limit >> 20] * (tier.device == "cpu")
            tier = tier.spill_to
    assert limits == (on_cpu if device == "cpu" else [on_gpu])


def test_a_host_limit_without_a_folder_bounds_the_host(offload):
    with pytest.raises(xmem.OutOfMemoryError, match="spill"):
        offload(net(), host_limit=WEIGHT)
    with pytest.raises(xmem.ArgumentError, match="host_limit"):
        offload(net(), spill_to=xmem.Pool(), host_limit=LIMIT)


@only_on("cpu")
@same_bits
def test_all_addresses_are_good_at_once_and_take_no_room(offload, folder):
    model, optimizer = with_adamw()
    handle = offload(model, optimizer, spill_to=folder, host_limit=LIMIT)
    train(model, optimizer, steps=2)
    arrays = [parameter.detach().numpy() for parameter in model.parameters()]
    if not isinstance(offload, InMemory):
        assert handle.pool.spill_to.peak_reserved_bytes <= LIMIT
    for array in arrays:
        array[:] *= 0.5
    yield infer(model)
    del arrays, array
    yield train(model, optimizer, steps=2), model
    assert mapped_bytes(folder) == 0


@same_bits
def test_torch_save(offload, folder):
    model, optimizer = with_adamw()
    offload(model, optimizer, spill_to=folder, host_limit=LIMIT)
    train(model, optimizer, steps=2)
    torch.save([model.state_dict(), optimizer.state_dict()], folder.parent / "state.pt")
    yield torch.load(folder.parent / "state.pt"), train(model, optimizer, steps=2)


def test_a_save_in_the_background_keeps_its_moment(offload, folder):
    model, optimizer = with_adamw()
    offload(model, optimizer, spill_to=folder, host_limit=LIMIT)
    train(model, optimizer, steps=1)
    before = snapshot({name: x.cpu() for name, x in model.state_dict().items()})
    saving = xmem.save(model.state_dict(), folder.parent / "state.safetensors", wait=False)
    for parameter in model.parameters():
        assert parameter.data_ptr()
        if parameter.is_cpu:
            parameter.detach().numpy()[:] = 0
    train(model, optimizer, steps=1)
    saving.result()
    assert_same(snapshot(xmem.load(folder.parent / "state.safetensors")), before)


@pytest.mark.parametrize("small", ["limit", "host_limit"])
def test_tensors_too_large_for_a_tier_are_refused_within_the_limits(offload, folder, small):
    model = net()
    before = snapshot(model)
    with pytest.raises(xmem.OutOfMemoryError, match=f"{WEIGHT}|{WEIGHT // 2}"):
        offload(model, spill_to=folder, **{"host_limit": 4 * WEIGHT, small: WEIGHT // 2})
    assert_same(snapshot(model), before)


@same_bits
def test_a_step_whose_operands_do_not_fit_gathers_nothing(offload, folder):
    model, optimizer = with_adamw(fused=True)
    offload(model, optimizer, limit=7 * WEIGHT // 2, spill_to=folder, host_limit=LIMIT)
    yield train(model, optimizer, steps=2)
    loss_of(model).backward()
    optimizer.step()
    offload.assert_holds(4 * WEIGHTS)
    yield model, optimizer


@pytest.mark.parametrize("room", [0.125, 0.75], ids=["for weights", "for gradients"])
def test_a_full_disk_leaves_the_model_whole(offload, folder, room):
    model, optimizer = with_adamw()
    before = snapshot(model.state_dict())
    disk = xmem.Pool.on_disk(folder, limit=int(room * WEIGHTS))
    options = {"spill_to": disk, "host_limit": 4 * WEIGHT}
    with pytest.raises(xmem.OutOfMemoryError, match="disk"), offload(model, optimizer, **options):
        train(model, optimizer)
    assert_same(snapshot(model.state_dict()), before)


@same_bits
def test_a_disk_that_refuses_writes_for_a_while(offload, folder):
    model, optimizer = with_adamw()
    offload(model, optimizer, spill_to=folder, host_limit=LIMIT)
    train(model, optimizer, steps=1)
    if not isinstance(offload, InMemory):
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, usual[1]))
        try:
            with pytest.raises(xmem.OutOfMemoryError) as refusal:
                loss_of(model).backward()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        refusal.match("too large")
        del refusal
        optimizer.zero_grad()
    yield train(model, optimizer), model


def test_a_spill_file_that_is_cut_gives_an_error_and_no_value(device, folder):
    model = net()
    xmem.offload(model, limit=LIMIT // 2, device=device, spill_to=folder, host_limit=LIMIT // 2)
    (file,) = spill_files(folder)
    os.truncate(file, 0)
    with pytest.raises(xmem.FileError, match="cut short"):
        infer(model)


def test_the_file_ends_with_the_model(device, folder):
    model = net()
    xmem.offload(model, limit=LIMIT, device=device, spill_to=folder, host_limit=LIMIT)
    infer(model)
    assert len(spill_files(folder)) == 1
    del model
    gc.collect()
    assert not spill_files(folder)
