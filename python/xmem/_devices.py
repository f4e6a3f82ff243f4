"""Devices, as users name them and as the library numbers them."""

import re
import sys
from typing import Literal, NamedTuple, Protocol, TypeAlias, get_args

from . import _core

CPU = -1
NO_DEVICE = -2


class TorchDevice(Protocol):
    @property
    def type(self) -> str: ...


Device: TypeAlias = str | int | TorchDevice
Direction: TypeAlias = Literal["host_to_gpu", "gpu_to_host", "gpu_to_gpu", "host_to_host"]

_NAME = re.compile(r"cpu(?::0)?|(cuda)(?::([0-9]{1,4}))?")


def current_gpu() -> int:
    """PyTorch's current GPU once it uses one, or else CuPy's."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        return int(torch.cuda.current_device())
    cupy = sys.modules.get("cupy")
    return int(cupy.cuda.runtime.getDevice()) if cupy and _core.gpu_count() > 1 else 0


def device_id(device: Device) -> int:
    """The library's number for "cpu", "cuda", "cuda:1", a GPU's index or a torch.device."""
    name = f"cuda:{device}" if isinstance(device, int) else str(device)
    match = _NAME.fullmatch(name)
    if not match:
        raise _core.ArgumentError(f'{device!r} is no device: give "cpu", "cuda" or "cuda:INDEX"')
    if not match[1]:
        return CPU
    return int(match[2]) if match[2] else current_gpu()


def device_name(dev_id: int) -> str:
    return "cpu" if dev_id == CPU else f"cuda:{dev_id}"


class Traffic(NamedTuple):
    bytes: int
    transfers: int


def traffic(direction: Direction) -> Traffic:
    """The bytes that xmem has moved in one direction so far, and the transfers that carried them."""
    directions = get_args(Direction)
    if direction not in directions:
        raise _core.ArgumentError(f"{direction!r} is no direction: give one of {directions}")
    return Traffic(*_core.traffic(directions.index(direction)))
