"""xmem.load and xmem.save, with NumPy's arrays."""

import json
import struct
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import xmem


@pytest.fixture
def path(tmp_path: Path) -> Path:
    return tmp_path / "modèle.safetensors"


def write_safetensors(path: Path, header: dict[str, Any], data: bytes) -> None:
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def test_a_dict_comes_back_with_its_metadata(path: Path) -> None:
    arrays = {
        "gewicht ü": np.arange(12.0).reshape(3, 4).T,
        "": np.array(True),
        "none": np.zeros((0, 2), "i2"),
        "back": np.arange(4)[::-1],
    }
    xmem.save(arrays, path, {"step": "7"})
    pool = xmem.Pool()
    loaded = xmem.load(str(path), pool, framework="numpy")
    assert loaded.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)
    assert pool.live_blocks == 3
    assert xmem.metadata(path) == {"step": "7", "format": "pt"}
    assert list(xmem.load(path, names=iter(["back", "", "back"]), framework="xmem")) == ["back", ""]
    assert xmem.load(path, names=[], framework="numpy") == {}


def test_tied_arrays_come_back_tied(path: Path) -> None:
    matrix = np.arange(12).reshape(3, 4)
    xmem.save({"matrix": matrix, "column": matrix[:, 1]}, path)
    loaded = xmem.load(path, framework="numpy")
    loaded["matrix"][0, 1] = -1
    assert loaded["column"].tolist() == [-1, 5, 9]


def test_sparse_tensors_come_back_as_keys_and_values(path: Path) -> None:
    xmem.save({"s": xmem.Sparse((1000, 1000), np.array([999_999, 3]), np.array([1.5, 2.5]))}, path)
    shape, keys, values = xmem.load(path, framework="numpy")["s"]
    assert (shape, keys.tolist(), values.tolist()) == ((1000, 1000), [3, 999_999], [2.5, 1.5])


def test_a_sparse_tensor_that_was_saved_transposed_loads(path: Path) -> None:
    turned = {"keys": "k", "values": "v", "shape": [3, 2], "strides": [1, 3]}
    header = {
        "__metadata__": {"xmem": json.dumps({"version": 1, "sparse": {"s": turned}})},
        "k": {"dtype": "I64", "shape": [2], "data_offsets": [0, 16]},
        "v": {"dtype": "I32", "shape": [2], "data_offsets": [16, 24]},
    }
    write_safetensors(path, header, struct.pack("<2q2i", 1, 3, 7, 8))
    shape, keys, values = xmem.load(path, framework="numpy")["s"]
    assert (shape, keys.tolist(), values.tolist()) == ((3, 2), [1, 2], [8, 7])


def test_a_sharded_model(tmp_path: Path) -> None:
    for name in "ab":
        xmem.save({name: np.array([ord(name)])}, tmp_path / f"{name}.safetensors")
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {name: f"{name}.safetensors" for name in "ab"}}))
    assert {name: x.tolist() for name, x in xmem.load(index, framework="numpy").items()} == {
        "a": [97],
        "b": [98],
    }


def test_a_models_folder_loads(path: Path) -> None:
    xmem.save({"w": np.arange(3)}, path.with_name("model.safetensors"))
    assert xmem.load(path.parent, framework="numpy")["w"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["model.npz", "model.pt", "pytorch_model.BIN"])
def test_a_name_that_would_lie_is_refused(tmp_path: Path, name: str) -> None:
    for tensors in {"w": np.ones(1)}, np.ones(1):
        with pytest.raises(xmem.ArgumentError, match=r"safetensors.*npy"):
            xmem.save(tensors, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_npy_both_ways(tmp_path: Path) -> None:
    array = np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3))
    np.save(tmp_path / "theirs.npy", array.astype(">f4"))
    xmem.save(array, tmp_path / "ours.npy")
    np.testing.assert_array_equal(xmem.load(tmp_path / "theirs.npy"), array, strict=True)
    np.testing.assert_array_equal(np.load(tmp_path / "ours.npy"), array, strict=True)


def test_a_dtype_that_numpy_lacks_stays_a_tensor(path: Path) -> None:
    write_safetensors(path, {"w": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}}, b"abcd")
    loaded = xmem.load(path, framework="numpy")
    assert repr(loaded["w"]) == "<xmem.Tensor bfloat16[2] on cpu>"
    xmem.save(loaded, path)
    assert path.read_bytes().endswith(b"abcd")


def test_bad_files_and_names(path: Path) -> None:
    with pytest.raises(FileNotFoundError, match="modèle") as caught:
        xmem.load(path)
    assert isinstance(caught.value, xmem.FileError)
    write_safetensors(path, {"w": {"dtype": "F32", "shape": [1000, 1000], "data_offsets": [0, 4]}}, b"abcd")
    with pytest.raises(xmem.FileError, match="1000"):
        xmem.load(path)
    xmem.save({"w": np.ones(1)}, path)
    with pytest.raises(ValueError, match="absent"):
        xmem.load(path, names=["absent"], framework="numpy")
    with pytest.raises(TypeError, match="list of names"):
        xmem.load(path, names="w")
    with pytest.raises(ValueError, match="no framework"):
        xmem.load(path, framework="jax")


ONE = np.ones(1)


@pytest.mark.parametrize(
    ("tensors", "metadata", "cause"),
    [
        ({"a": {1}}, None, "'a'.*set"),
        ({"a": np.array(["text"])}, None, "'a'.*U4"),
        ({"a": ONE}, {"a\0b": ""}, "null"),
        ({"a": ONE}, {"a": "\ud800"}, "surrogate"),
        ({"a": ONE}, {"xmem.nest": "{}"}, "reserved"),
        ({"a": ONE}, {"step": 7}, "metadata must be text"),
        ({"a": xmem.Sparse((2,), np.array([2]), ONE)}, None, "key"),
        ({"a": xmem.Sparse((2,), ONE, ONE)}, None, "int64"),
        (ONE, None, "single array"),
    ],
)
def test_a_refused_save_leaves_the_old_file(path: Path, tensors: Any, metadata: Any, cause: str) -> None:
    path.write_bytes(b"old")
    with pytest.raises((TypeError, ValueError), match=cause):
        xmem.save(tensors, path, metadata)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]
