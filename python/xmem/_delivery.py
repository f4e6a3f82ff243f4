"""Passing a flushed nest from the streams of one thread to those of another."""

import importlib
import sys
from typing import Any

from ._devices import CPU
from ._frameworks import CUPY
from ._nest import Nest


class Delivery:
    """It is made where the nest was flushed, and taken where it is used."""

    def __init__(self, data: Any, dev_id: int) -> None:
        self._data, self._dev_id = data, dev_id
        self._torch_mark = self._cupy_stream = None
        torch = sys.modules.get("torch")
        if dev_id != CPU and torch and torch.cuda.is_initialized():
            self._torch_mark = importlib.import_module("._torch_streams", __package__).Mark(dev_id)
        if dev_id != CPU and sys.modules.get("cupy"):
            self._cupy_stream = CUPY.stream(dev_id)

    def take(self) -> Any:
        """Its arrays are ready on the current streams, and their memory outlasts the work there."""
        if self._torch_mark:
            self._torch_mark.hand_over(self._data)
        if self._cupy_stream is None or self._cupy_stream == CUPY.stream(self._dev_id):
            return self._data
        nest = Nest(self._data, "item")  # CuPy's arrays belong to the stream on which they were lent to it
        return nest.with_leaves([CUPY.adopt(CUPY.lend(x)) if CUPY.owns(type(x)) else x for x in nest.leaves])
