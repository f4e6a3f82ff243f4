"""Pools that spill to others, and to a folder."""

import gc
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import xmem

COUNT, BYTES = 24, 64 << 10
LIMIT = 6 * BYTES


def random_arrays() -> dict[str, Any]:
    generator = np.random.default_rng(0)
    return {str(place): generator.random((BYTES // 256, 32)).T for place in range(COUNT)}


def assert_equal(tensors: dict[str, Any], arrays: dict[str, Any]) -> None:
    assert tensors.keys() == arrays.keys()
    for name, tensor in tensors.items():
        assert np.array_equal(np.from_dlpack(xmem.flush(tensor, "cpu")), arrays[name])


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_tensors_go_through_every_tier_and_back(device: str, folder: Path) -> None:
    if device == "cuda" and xmem.gpu_count() == 0:
        pytest.skip("there is no GPU")
    host = xmem.Pool(kind="pinned", limit=LIMIT, spill_to=folder)
    pool, arrays = xmem.Pool(device, limit=LIMIT, spill_to=host), random_arrays()
    tensors = {name: xmem.flush(array, pool, framework="xmem") for name, array in arrays.items()}
    disk = host.spill_to
    assert disk
    assert (pool.spill_to, pool.limit, pool.folder) == (host, LIMIT, None)
    assert (disk.spill_to, disk.limit, disk.folder) == (None, None, str(folder))
    assert pool.spilled_bytes >= COUNT * BYTES - LIMIT
    assert disk.live_bytes >= host.spilled_bytes >= COUNT * BYTES - 2 * LIMIT
    assert "spilled" in repr(pool)
    assert str(folder) in repr(disk)
    assert not list(folder.iterdir())
    assert_equal(xmem.flush(tensors, xmem.Pool()), arrays)
    assert_equal(tensors, arrays)
    assert max(pool.peak_reserved_bytes, host.peak_reserved_bytes) <= LIMIT
    del tensors
    assert disk.live_bytes == 0


def test_a_write_is_kept_and_a_flushed_copy_does_not_see_it(folder: Path) -> None:
    pool, arrays = xmem.Pool(limit=LIMIT, spill_to=folder), random_arrays()
    tensors = xmem.flush(arrays, pool, framework="xmem")
    copies = xmem.flush(tensors, pool)
    for tensor in tensors.values():
        view = np.from_dlpack(tensor)
        if not view.flags.writeable:
            pytest.skip("this NumPy makes only read-only arrays of DLPack's")
        view += 1
    assert_equal(tensors, {name: array + 1 for name, array in arrays.items()})
    assert_equal(copies, arrays)


def test_a_load_brings_nothing_back_and_passes_are_fetched_ahead(folder: Path, tmp_path: Path) -> None:
    pool, arrays = xmem.Pool(limit=LIMIT, spill_to=folder), random_arrays()
    xmem.save(arrays, tmp_path / "x.safetensors")
    tensors = xmem.load(tmp_path / "x.safetensors", pool, framework="xmem")
    assert (pool.spill_in_bytes, pool.spilled_bytes + pool.live_bytes) == (0, COUNT * BYTES)
    misses = []
    for _ in range(5):
        misses.append(pool.spill_misses)
        assert_equal(tensors, arrays)
        pool.end_pass()
    assert misses[1] >= COUNT - LIMIT // BYTES
    assert pool.spill_misses - misses[-1] < COUNT // 4


def test_a_full_disk_loses_nothing(folder: Path) -> None:
    pool, arrays = xmem.Pool(limit=LIMIT, spill_to=xmem.Pool.on_disk(folder, limit="512KiB")), random_arrays()
    tensors: dict[str, Any] = {}
    with pytest.raises(xmem.OutOfMemoryError, match="disk"):
        tensors.update((name, xmem.flush(x, pool, framework="xmem")) for name, x in arrays.items())
    assert len(tensors) == (LIMIT + (512 << 10)) // BYTES
    assert_equal(xmem.flush(tensors, xmem.Pool()), {name: arrays[name] for name in tensors})


def test_a_tensor_keeps_all_its_tiers_alive(folder: Path) -> None:
    arrays = random_arrays()
    tensors = xmem.flush(arrays, xmem.Pool(limit=LIMIT, spill_to=folder), framework="xmem")
    gc.collect()
    assert_equal(tensors, arrays)


def test_a_host_pool_over_a_disk_leaves_the_machine_room(folder: Path, monkeypatch: Any) -> None:
    monkeypatch.setattr(xmem._core, "free_host_bytes", lambda: 64 << 20)
    monkeypatch.delenv("LOCAL_WORLD_SIZE", raising=False)
    assert xmem.Pool(spill_to=folder).limit == 32 << 20
    assert xmem.Pool(spill_to=xmem.Pool()).limit is None
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert xmem.Pool(spill_to=folder).limit == 8 << 20


@pytest.mark.parametrize(
    ("spill_to", "error", "cause"),
    [
        (1.5, TypeError, "spill_to"),
        ("/no/such/folder", xmem.FileError, "/no/such/folder"),
        (__file__, xmem.Error, "test_spilling"),
        ("a\0b", ValueError, "null"),
    ],
)
def test_a_bad_place_to_spill_to_is_named(spill_to: Any, error: type[Exception], cause: str) -> None:
    with pytest.raises(error, match=cause):
        xmem.Pool(spill_to=spill_to)
