"""Uses the installed package with nothing beside it: a file goes to a device, back to a pool, and to disk."""

import importlib.metadata
import json
import struct
import sys
import tempfile
from pathlib import Path

import xmem

DATA = struct.pack("<6f", 1, 2, 3, 4, 5, 6)
HEADER = json.dumps({"weight": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, len(DATA)]}}).encode()

package = Path(xmem.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").exists() and (package / "_core.pyi").exists()
assert xmem.__version__ == importlib.metadata.version("xmem")

with tempfile.TemporaryDirectory() as folder:
    given, saved = Path(folder, "given.safetensors"), Path(folder, "saved.safetensors")
    given.write_bytes(struct.pack("<Q", len(HEADER)) + HEADER + DATA)
    pool = xmem.Pool("cpu")
    moved = xmem.flush(xmem.load(given, "cuda" if xmem.gpu_count() else "cpu"), pool)
    assert (moved["weight"].shape, pool.live_blocks) == ((2, 3), 1)
    xmem.save(moved, saved)
    assert saved.read_bytes().endswith(DATA)
