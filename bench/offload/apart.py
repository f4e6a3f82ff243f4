"""Running a generator in a new process, whose memory is its own and whose failure ends nothing else."""

import ctypes
import faulthandler
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import TypeVar

Item = TypeVar("Item")


def cuda_has_started() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)
    except OSError:
        return False


def send_all(generate: Callable[[], Iterator[object]], pipe: Connection, seconds: float) -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what it prints is no part of the tables
    faulthandler.enable()
    faulthandler.dump_traceback_later(seconds, exit=True)
    for item in generate():
        pipe.send(item)


def apart(generate: Callable[[], Iterator[Item]], seconds: float) -> Iterator[Item]:
    """Ends early if the process fails or runs out of its seconds; standard error then says where. A fork
    saves the imports, but can use a GPU only if none of them has started CUDA."""
    context = (
        multiprocessing.get_context("spawn") if cuda_has_started() else multiprocessing.get_context("fork")
    )
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=send_all, args=(generate, sender, seconds))
    process.start()
    sender.close()
    try:
        while receiver.poll(seconds):
            yield receiver.recv()
    except EOFError:
        pass
    finally:
        process.kill()
        process.join()
