"""A file that is not in the page cache, and the disk's own rate for it."""

import contextlib
import ctypes
import mmap
import os
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count, takewhile
from pathlib import Path

REQUEST, IN_FLIGHT, HUGE_PAGE = 1 << 20, 16, 2 << 20


def drop_cached(path: Path) -> None:
    """Pages that a process has mapped stay."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def direct_rate(path: Path, most: int | None = None) -> float:
    """Bytes a second, by direct reads in their order, of all of it or of its first bytes."""
    end = most or path.stat().st_size
    positions = count(0, REQUEST)
    file = os.open(path, os.O_RDONLY | os.O_DIRECT)

    def read_some(_: int) -> int:
        memory = mmap.mmap(-1, 2 * HUGE_PAGE, mmap.MAP_PRIVATE)
        with contextlib.suppress(OSError):  # small pages can halve the rate
            memory.madvise(mmap.MADV_HUGEPAGE)
        start = -ctypes.addressof(ctypes.c_char.from_buffer(memory)) % HUGE_PAGE
        buffer = memoryview(memory)[start : start + REQUEST]
        return sum(os.preadv(file, [buffer], at) for at in takewhile(lambda at: at < end, positions))

    try:
        with ThreadPoolExecutor(IN_FLIGHT) as threads:
            start = time.perf_counter()
            return sum(threads.map(read_some, range(IN_FLIGHT))) / (time.perf_counter() - start)
    finally:
        os.close(file)
