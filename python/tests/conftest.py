import signal
from pathlib import Path

import pytest

import xmem

signal.signal(signal.SIGINT, signal.default_int_handler)  # which a job in the background ignores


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
