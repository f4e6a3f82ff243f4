from pathlib import Path

import pytest

import xmem


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    """An empty one to spill to."""
    path = tmp_path / "spill"
    path.mkdir()
    try:
        xmem.Pool.on_disk(path)
    except xmem.ArgumentError as error:
        pytest.skip(str(error))
    return path
