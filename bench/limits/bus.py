"""The bus's rates for large pinned copies, from CUDA's driver."""

import ctypes
import statistics
import sys
import time
from ctypes import byref, c_int, c_size_t, c_void_p
from dataclasses import dataclass

from workload import MIB

SIZE = c_size_t(256 * MIB)


@dataclass(frozen=True)
class Bus:
    gpu: str
    up: float  # bytes a second
    down: float
    both: float  # the sum of the two directions at once
    within: float  # read plus written, by a copy within the GPU

    def __str__(self) -> str:
        rates = (
            f"{self.up / 1e9:.1f} GB/s up, {self.down / 1e9:.1f} down, and {self.both / 1e9:.1f} both ways"
        )
        return f"The bus moves {rates} at once."


def measure_bus() -> Bus | None:
    """None without a GPU."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    if driver.cuInit(0) != 0:
        return None

    def call(function: str, *arguments: object) -> None:
        if status := driver[function](*arguments):
            sys.exit(f"{function} failed with CUDA's error {status}")

    def new(function: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        call(function, byref(handle), *arguments)
        return handle

    def rate(*copies: tuple[c_void_p, c_void_p, c_void_p]) -> float:
        seconds = []
        for _ in range(5):
            start = time.perf_counter()
            for to, source, stream in 2 * copies:
                call("cuMemcpyAsync", to, source, SIZE, stream)
            call("cuCtxSynchronize")
            seconds.append(time.perf_counter() - start)
        return 2 * len(copies) * SIZE.value / statistics.median(seconds)

    device, name = c_int(), ctypes.create_string_buffer(256)
    call("cuDeviceGet", byref(device), 0)
    call("cuDeviceGetName", name, len(name), device)
    call("cuCtxSetCurrent", new("cuDevicePrimaryCtxRetain", device))
    up = new("cuMemAlloc_v2", SIZE), new("cuMemAllocHost_v2", SIZE), new("cuStreamCreate", 1)
    down = new("cuMemAllocHost_v2", SIZE), new("cuMemAlloc_v2", SIZE), new("cuStreamCreate", 1)
    within = up[0], down[1], up[2]
    bus = Bus(name.value.decode(), rate(up), rate(down), rate(up, down), 2 * rate(within))
    call("cuDevicePrimaryCtxRelease_v2", device)
    return bus
