"""What code sees differently on another thread: the frameworks' settings, OpenMP, and random draws."""

import contextlib
import ctypes
import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from . import _core


def settings_of_this_thread() -> list[AbstractContextManager[Any]]:
    """A new thread that enters these in order computes as this one does now, and on its streams."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    settings = _modes_of(torch) if torch else []
    if torch and torch.cuda.is_initialized():
        settings += _streams_of(torch.cuda)
    if cupy and _core.gpu_count():
        settings += [cupy.cuda.Device(), cupy.cuda.get_current_stream()]
    return settings


def _modes_of(torch: Any) -> list[AbstractContextManager[Any]]:
    casts = {x: torch.get_autocast_dtype(x) for x in ("cpu", "cuda") if torch.is_autocast_enabled(x)}

    @contextlib.contextmanager
    def arithmetic() -> Iterator[None]:
        """The end of a torch.autocast would clear the cache that the other thread's uses."""
        torch.init_num_threads()
        torch.set_autocast_cache_enabled(False)
        for kind, dtype in casts.items():
            torch.set_autocast_enabled(kind, True)
            torch.set_autocast_dtype(kind, dtype)
        yield

    inference = [torch.inference_mode()] if torch.is_inference_mode_enabled() else []
    device = [torch.get_default_device()] if torch.get_default_device().type != "cpu" else []
    return [*inference, torch.set_grad_enabled(torch.is_grad_enabled()), *device, arithmetic()]


def _streams_of(cuda: Any) -> list[AbstractContextManager[Any]]:
    """Entering a default stream would only make a context on its GPU."""
    streams = map(cuda.current_stream, range(cuda.device_count()))
    own = [cuda.stream(x) for x in streams if x != cuda.default_stream(x.device)]
    return [cuda.device(cuda.current_device()), *own, cuda.device(cuda.current_device())]


def _is_forked() -> bool:
    """Linux marks a process that has not called exec since."""
    flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    return bool(int(flags) & 0x40)


def dismiss_openmp_team() -> None:
    """This thread's, which comes back on demand. While two threads have one, GNU's workers sleep between
    loops, and collating a batch takes seven times as long. After a fork, the call would wait for ever."""
    pause = getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)
    if pause and not _is_forked():
        pause(1)  # omp_pause_soft


@contextlib.contextmanager
def half_an_openmp_team() -> Iterator[None]:
    """For PyTorch on a new thread. A whole team spins on every core, and the loop and the flush then wait."""
    torch, resize = sys.modules.get("torch"), getattr(ctypes.CDLL(None), "omp_set_num_threads", None)
    if torch and resize:
        resize(max(torch.get_num_threads() // 2, 1))
    yield


def random_states() -> list[object]:
    """Of the global generators of Python, NumPy and PyTorch. Two are equal if nothing was drawn between."""
    torch, numpy_random = sys.modules.get("torch"), sys.modules.get("numpy.random")
    states: list[object] = [random.getstate()]
    if numpy_random:
        states.append(pickle.dumps(numpy_random.get_state(legacy=False)))
    if torch:
        states += (x.get_state().tolist() for x in (torch.default_generator, *torch.cuda.default_generators))
    return states
