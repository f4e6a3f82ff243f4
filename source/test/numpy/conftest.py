"""Runs each test that asks for `device` on the CPU, and on the GPU if there is one."""

import ctypes
import os
import zlib
from collections.abc import Iterator

import numpy as np
import pytest
from xmem_ctypes import CPU, Device, call, library

DEVICES = {"cpu": CPU} | ({"gpu": 0} if library.xm_gpu_count() > 0 else {})


@pytest.fixture(params=DEVICES)
def device(request: pytest.FixtureRequest) -> Iterator[Device]:
    """The test runs in a scope. Its random numbers follow from its name and XMEM_SEED."""
    seed = [int(os.environ.get("XMEM_SEED", "0")), zlib.crc32(request.node.name.encode())]
    scope = library.xm_scope_begin()
    with np.errstate(invalid="ignore", over="ignore"):
        yield Device(DEVICES[request.param], np.random.default_rng(seed))
    library.xm_scope_end(ctypes.c_size_t(scope))
    call("xm_sync", DEVICES[request.param])
