"""Moving the extension's own arrays, which stand for those of any library but PyTorch."""

from . import _core
from ._tensor import BYTE, span_of
from ._ties import Extent, Span


def extent_of(array: _core.Array) -> Extent:
    """It holds while the array is lent, since a pool may otherwise move it."""
    _, bits, lanes = array.dtype
    size = (bits * lanes + 7) // 8
    return Extent(array.dev_id, array.address, span_of(array.shape, array.strides) * size, size)


class ArrayMover:
    def __init__(self, pool: _core.Pool, stream: tuple[int, int]) -> None:
        self._pool = pool
        self._stream = stream
        self._loans: list[object] = []

    def copy(self, arrays: list[_core.Array]) -> list[_core.Array]:
        return _core.move(tuple(arrays), self._pool, self._stream)

    def extent(self, array: _core.Array) -> Extent:
        self._loans.append(_core.to_capsule(array, self._stream, True, False))
        return extent_of(array)

    @staticmethod
    def bytes_of(span: Span, members: list[_core.Array]) -> _core.Array:
        return members[0].view(-span.offsets[0], BYTE, (span.end - span.begin,), (1,))

    def views(self, copy: _core.Array, members: list[_core.Array], offsets: list[int]) -> list[_core.Array]:
        return [copy.view(at, x.dtype, x.shape, x.strides) for x, at in zip(members, offsets, strict=True)]
