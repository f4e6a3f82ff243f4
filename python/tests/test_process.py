"""Importing, threads, forks, interrupts and the exit."""

import subprocess
import sys
import textwrap
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import xmem

DEVICE = "cuda" if xmem.gpu_count() else "cpu"

PRELUDE = f"""
import atexit, os, signal, threading, time
import numpy as np
import xmem

pool = xmem.Pool("{DEVICE}")
source = np.ones(1 << 20)

def flush():
    return xmem.flush(source, pool, framework="xmem")

def flush_for_ever():
    while True:
        flush()
"""


def output_of(program: str, prelude: str = PRELUDE) -> str:
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", prelude + textwrap.dedent(program)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout.strip()


def test_the_package_imports_no_framework() -> None:
    program = "import sys, xmem; xmem.flush([1], 'cpu'); print({'numpy', 'torch', 'cupy'} & set(sys.modules))"
    assert output_of(program, prelude="") == "set()"


def lets_others_run(call: Callable[[], object]) -> bool:
    """With forced switches off, another thread can run during the call only if the call gives up the GIL."""
    gate, ran = threading.Lock(), threading.Event()
    gate.acquire()

    def pass_gate() -> None:
        with gate:
            ran.set()

    thread = threading.Thread(target=pass_gate)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        gate.release()
        for _ in range(200):
            call()
            if ran.is_set():
                return True
        return False
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_the_gil_is_released_while_bytes_move(tmp_path: Path) -> None:
    """It calls the extension, since the steps around that give up the GIL as well."""
    array, pool, host = xmem.from_dlpack(np.ones(1 << 20))._array, xmem.Pool(), (-1, 0)
    path = bytes(tmp_path / "a.npy")
    assert not lets_others_run(lambda: sum(range(10_000)))
    assert lets_others_run(lambda: xmem._core.move((array,), pool, host))
    assert lets_others_run(lambda: xmem._core.save(path, host, (array,), None, (), None))
    file = xmem._core.open_file(path)
    assert lets_others_run(lambda: xmem._core.load(file, ("",), pool, host))


def test_threads_share_a_pool() -> None:
    pool = xmem.Pool(DEVICE)

    def total(value: int) -> int:
        moved = xmem.flush([np.full(50_000, value) for _ in range(4)], pool, framework="xmem")
        return sum(int(array.sum()) for array in xmem.flush(moved, "cpu", framework="numpy"))

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(total, range(64))) == [200_000 * value for value in range(64)]
    assert pool.live_bytes == 0


def test_the_exit_is_clean_with_arrays_alive_and_a_thread_at_work() -> None:
    program = """
        kept = [flush(), flush().__dlpack__(), xmem.flush(flush(), xmem.Pool(), framework="numpy")]
        kept += [kept, np.from_dlpack(xmem.from_dlpack(source))]
        atexit.register(lambda: print(flush().shape))
        threading.Thread(target=flush_for_ever, daemon=True).start()
        time.sleep(0.02)
    """
    assert output_of(program) == "(1048576,)"


def test_a_forked_child_can_use_the_host() -> None:
    program = """
        kept = flush()
        threading.Thread(target=flush_for_ever, daemon=True).start()
        statuses = []
        for _ in range(3):
            time.sleep(0.005)
            if os.fork() == 0:
                del kept
                raise SystemExit(int(xmem.flush(source, xmem.Pool()).sum() != source.size))
            statuses.append(os.wait()[1])
        print(statuses, xmem.flush(kept, "cpu", framework="numpy").sum() == source.size)
    """
    assert output_of(program) == "[0, 0, 0] True"


def test_an_interrupt_leaves_nothing_behind() -> None:
    program = """
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for delay in range(1, 20):
            try:
                signal.setitimer(signal.ITIMER_REAL, delay / 3000)
                flush_for_ever()
            except KeyboardInterrupt:
                pass
        print(pool.live_bytes, flush().shape)
    """
    assert output_of(program) == "0 (1048576,)"
