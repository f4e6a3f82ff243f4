"""Files, against NumPy and the safetensors package: each side reads what the other writes."""

import json
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np
import pytest
from numpy.lib import format as npy_format
from safetensors import deserialize, safe_open
from safetensors.numpy import load_file, save_file
from xmem_ctypes import CODES, Array, Device, Status, Tensor, XmemError, assert_same, call, library, make
from xmem_files import load, save

SHAPES = [(), (0,), (7,), (5, 0), (3, 4), (2, 1, 3, 2)]
SAFETENSORS_DTYPES = [dtype for dtype in CODES if dtype != np.complex128]


def assert_all_same(tensors: dict[str, Tensor], arrays: dict[str, Array]) -> None:
    assert tensors.keys() == arrays.keys()
    for name, tensor in tensors.items():
        assert_same(tensor, arrays[name])


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("byte_order", "<>")
def test_npy_files_of_numpy_load(
    device: Device, tmp_path: Path, version: tuple[int, int], byte_order: Literal["<", ">"]
) -> None:
    path = tmp_path / "array.npy"
    for dtype in CODES:
        for shape in SHAPES:
            values = device.values(shape, dtype, special=True)
            stored = values.astype(
                dtype.newbyteorder(byte_order), order="F" if device.rng.integers(2) else "C"
            )
            with path.open("wb") as file:
                npy_format.write_array(file, stored, version)  # type: ignore[no-untyped-call]
            assert_same(make("xm_load_npy", str(path), device.pool), values)


def test_a_large_big_endian_column_major_npy_file_loads(device: Device, tmp_path: Path) -> None:
    values = device.values((701, 1003), np.complex64)
    np.save(tmp_path / "large.npy", values.astype(">c8", order="F"))
    assert_same(make("xm_load_npy", str(tmp_path / "large.npy"), device.pool), values)


def test_numpy_loads_our_npy_files(device: Device, tmp_path: Path) -> None:
    path = tmp_path / "array.npy"
    for dtype in CODES:
        tensor, values = device.random(device.shape(int(device.rng.integers(5))), dtype, special=True)
        call("xm_save_npy", str(path), tensor)
        np.testing.assert_array_equal(np.load(path), values, strict=True)


@pytest.mark.parametrize(
    "dtype", ["O", "<U3", "S2", "<M8[s]", np.longdouble, "V2", [("a)'", "f4"), ("é", "i2", 3)]]
)
def test_other_npy_types_are_refused_by_name(device: Device, tmp_path: Path, dtype: str) -> None:
    values = np.zeros(2, dtype)
    np.save(tmp_path / "other.npy", values)
    with pytest.raises(XmemError) as refusal:
        make("xm_load_npy", str(tmp_path / "other.npy"), device.pool)
    assert refusal.value.status == Status.UNSUPPORTED
    assert ("structured" if values.dtype.names else values.dtype.str) in str(refusal.value)


def test_safetensors_files_of_the_package_load(device: Device, tmp_path: Path) -> None:
    arrays = {
        f'{dtype} "é\n{shape}': device.values(shape, dtype)
        for dtype in SAFETENSORS_DTYPES
        for shape in SHAPES
    }
    save_file(arrays, tmp_path / "theirs", {})
    assert_all_same(load(tmp_path / "theirs", device.pool), arrays)


def test_the_package_loads_our_safetensors_files(device: Device, tmp_path: Path) -> None:
    views = {
        f"{dtype}\\{shape}": device.random(shape, dtype) for dtype in SAFETENSORS_DTYPES for shape in SHAPES
    }
    tensors = {name: tensor for name, (tensor, _) in views.items()}
    save(tmp_path / "ours", tensors, {"format": "np", "note": "é\t"})
    assert_all_same(tensors, load_file(tmp_path / "ours"))
    with safe_open(tmp_path / "ours", "numpy") as file:
        assert file.metadata() == {"format": "np", "note": "é\t"}


def test_the_package_sees_sensible_tensors_where_we_go_beyond_it(device: Device, tmp_path: Path) -> None:
    matrix, values = device.random((3, 4), np.float32)
    waves, wave_values = device.random((2,), np.complex128)
    keys, entries = np.array([2, 7]), np.array([5, -1], np.int16)
    tensors = {
        "matrix": matrix,
        "turned": make("xm_transpose", matrix, 0, 1),
        "waves": waves,
        "few": make("xm_sparse", device.pool, CODES[entries.dtype], (2, 5), 2, keys, entries),
    }
    save(tmp_path / "ours", tensors)
    halves = wave_values.view(np.float64).reshape(2, 2)
    expected = {
        "matrix": values,
        "turned": values.T,
        "waves": halves,
        "few.keys": keys,
        "few.values": entries,
    }
    np.testing.assert_equal(load_file(tmp_path / "ours"), expected)

    with safe_open(tmp_path / "ours", "numpy") as file:
        save_file(load_file(tmp_path / "ours"), tmp_path / "again", file.metadata())
    again = load(tmp_path / "again", device.pool)
    assert_all_same(again, {name: tensor.numpy() for name, tensor in tensors.items()})
    assert library.xm_stored_count(again["few"]) == len(keys)


def tied_views(device: Device) -> dict[str, Tensor]:
    matrix, _ = device.random((4, 4), np.float32)
    line, _ = device.random((6,), np.int16)
    return {
        "embedding": matrix,
        "head": matrix,
        "turned": make("xm_transpose", matrix, 0, 1),
        "repeated": make("xm_expand", make("xm_select", matrix, 0, 1), (2, 4)),
        "early": make("xm_slice", line, 0, 0, 4, 1),
        "late": make("xm_slice", line, 0, 3, 6, 2),
    }


def test_the_package_sees_every_tied_name_and_no_other(device: Device, tmp_path: Path) -> None:
    tensors = tied_views(device)
    save(tmp_path / "ours", tensors)
    assert_all_same(tensors, load_file(tmp_path / "ours"))


CHANGES: dict[str, Callable[[Array], Array | None]] = {
    "kept": lambda array: array,
    "tuned": lambda array: array + 1,
    "cast": lambda array: array.astype(np.float64),
    "reshaped": lambda array: array.reshape(-1, 1),
    "turned": lambda array: array.T.copy(),
    "dropped": lambda _: None,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_the_package_changed_gives_its_values(
    device: Device, tmp_path: Path, change: str
) -> None:
    save(tmp_path / "ours", tied_views(device))
    with safe_open(tmp_path / "ours", "numpy") as file:
        metadata = file.metadata()
    for name, array in load_file(tmp_path / "ours").items():
        arrays = load_file(tmp_path / "ours")
        arrays["renamed"] = arrays.pop(name)
        if (changed := CHANGES[change](array)) is not None:
            arrays[name] = changed
        save_file(arrays, tmp_path / "theirs", metadata)
        assert_all_same(load(tmp_path / "theirs", device.pool), arrays)


def test_metadata_names_a_format_as_accelerate_demands(device: Device, tmp_path: Path) -> None:
    def metadata_of(tensors: dict[str, Tensor], given: dict[str, str] | None) -> object:
        save(tmp_path / "ours", tensors, given)
        with safe_open(tmp_path / "ours", "numpy") as file:
            return file.metadata() and {key: text for key, text in file.metadata().items() if key != "xmem"}

    assert metadata_of({}, None) is None
    assert metadata_of({}, {"step": "3"}) == {"step": "3", "format": "pt"}
    assert metadata_of(tied_views(device), None) == {"format": "pt"}


@pytest.mark.parametrize("shape", [(3, 8), (8, 3), (0, 3)])
def test_the_narrow_types_of_the_package_are_saved_as_they_came(
    device: Device, tmp_path: Path, shape: tuple[int, int]
) -> None:
    bits = {"F8_E8M0": 8, "F8_E4M3FNUZ": 8, "F8_E5M2FNUZ": 8, "F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}
    header, end = {}, 0
    for name, width in bits.items():
        start, end = end, end + shape[0] * shape[1] * width // 8
        header[name] = {"dtype": name, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    theirs = struct.pack("<Q", len(text)) + text + device.rng.bytes(end)
    (tmp_path / "theirs").write_bytes(theirs)
    save(tmp_path / "ours", load(tmp_path / "theirs", device.pool))
    read: Callable[[bytes], list[tuple[str, object]]] = deserialize
    assert dict(read((tmp_path / "ours").read_bytes())) == dict(read(theirs))


def test_shards_of_the_package_load_by_their_index(device: Device, tmp_path: Path) -> None:
    arrays = {f"layer.{i}": device.values((i, 300, 300), np.float32) for i in range(6)}
    places = {name: f"model-{i % 3}.safetensors" for i, name in enumerate(arrays)}
    for shard in set(places.values()):
        save_file({name: arrays[name] for name in arrays if places[name] == shard}, tmp_path / shard)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": 1}, "weight_map": places}, indent=2))
    assert_all_same(load(index, device.pool), arrays)
    assert_all_same(load(tmp_path, device.pool), arrays)
    chosen = ["layer.5", "layer.1", "layer.2"]
    assert_all_same(load(index, device.pool, chosen), {name: arrays[name] for name in chosen})
