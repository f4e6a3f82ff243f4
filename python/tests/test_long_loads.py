"""The progress of a load, stopping it, and rereading its file."""

import signal
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import xmem

COUNT, BYTES = 8, 1 << 20


@pytest.fixture
def path(tmp_path: Path) -> Path:
    path = tmp_path / "model.safetensors"
    xmem.save({str(index): np.full(BYTES, index, np.uint8) for index in range(COUNT)}, path)
    return path


def values_of(tensor: Any) -> set[int]:
    return set(np.unique(np.from_dlpack(xmem.flush(tensor, xmem.Pool()))))


def test_progress_goes_to_a_callable_or_to_stderr(path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    calls = []
    xmem.load(path, framework="numpy", progress=lambda *call: calls.append(call))
    assert calls[-1] == (COUNT * BYTES, COUNT * BYTES)
    assert capsys.readouterr().err == ""
    xmem.load(path, framework="numpy", progress=True)
    assert capsys.readouterr().err.startswith("Loading: 100% of 8 MiB")
    with pytest.raises(TypeError, match="progress is True, or a callable"):
        xmem.load(path, framework="numpy", progress="yes")


def test_ctrl_c_stops_a_load_between_its_slices(tmp_path: Path, folder: Path) -> None:
    path = tmp_path / "long.npy"
    np.save(path, np.zeros(40 * BYTES, np.uint8))
    pool, calls = xmem.Pool.on_disk(folder), []

    def interrupt(done: int, total: int) -> None:
        calls.append(done < total)
        signal.raise_signal(signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            xmem.load(path, pool, framework="xmem", progress=interrupt)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert calls == [True]
    assert pool.live_bytes == 0


def test_reread_tensors_outlast_their_file_and_take_no_room(path: Path, folder: Path) -> None:
    disk = xmem.Pool.on_disk(folder)
    tensors = xmem.load(path, xmem.Pool(limit=2 * BYTES, spill_to=disk), framework="xmem", reread=True)
    xmem.save({"other": np.zeros(1)}, path)
    assert [values_of(tensor) for tensor in tensors.values()] == [{index} for index in range(COUNT)]
    assert disk.peak_reserved_bytes == 0


def test_a_write_into_a_reread_file_is_noticed(path: Path, folder: Path) -> None:
    tensors = xmem.load(path, xmem.Pool(limit=2 * BYTES, spill_to=folder), framework="xmem", reread=True)
    np.memmap(path, mode="r+")[-1] = 0
    with pytest.raises(xmem.FileError, match=r"model\.safetensors has been written"):
        values_of(tensors["7"])


def test_rereading_needs_a_disk(path: Path) -> None:
    with pytest.raises(xmem.ArgumentError, match="spills to a disk"):
        xmem.load(path, framework="numpy", reread=True)
