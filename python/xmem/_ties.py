"""Arrays that overlap in memory. They travel as the bytes that they span, and arrive as views of those."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

_WIDEST = 16  # bytes of alignment that an element can need

Array = TypeVar("Array")


class Extent(NamedTuple):
    dev_id: int
    address: int
    bytes: int
    element_bytes: int

    @property
    def alignment(self) -> int:
        return min(self.element_bytes & -self.element_bytes, _WIDEST)


@dataclass
class Span:
    dev_id: int
    skew: int  # by which the members' elements miss their alignment
    begin: int
    end: int
    addresses: dict[int, int]  # of the members, by their places

    @property
    def offsets(self) -> list[int]:
        return [address - self.begin for address in self.addresses.values()]


def overlapping(extents: Iterable[tuple[int, Extent]]) -> list[Span]:
    """A GPU faults on an element that is not aligned, and one copy can align only those of the same skew. It
    begins early enough for that, which is within the same page."""
    order = sorted(
        (x.dev_id, x.address % x.alignment, x.address, place, x) for place, x in extents if x.bytes
    )
    spans: list[Span] = []
    for dev_id, skew, address, place, extent in order:
        if not spans or (spans[-1].dev_id, spans[-1].skew) != (dev_id, skew) or spans[-1].end <= address:
            spans.append(Span(dev_id, skew, address, address, {}))
        span = spans[-1]
        span.begin -= (span.begin - skew) % extent.alignment
        span.end = max(span.end, address + extent.bytes)
        span.addresses[place] = address
    return [span for span in spans if len(span.addresses) > 1]


class Mover(Protocol[Array]):
    def copy(self, arrays: list[Array]) -> list[Array]:
        """Independent, dense copies."""

    def extent(self, array: Array) -> Extent | None:
        """None if it does not travel as plain bytes."""

    def bytes_of(self, span: Span, members: list[Array]) -> Array: ...

    def views(self, copy: Array, members: list[Array], offsets: list[int]) -> list[Array]:
        """Arrays like the members, in the copy of their bytes."""


def copy_with_ties(mover: Mover[Array], arrays: list[Array]) -> list[Array]:
    extents = ((place, mover.extent(array)) for place, array in enumerate(arrays))
    spans = overlapping((place, extent) for place, extent in extents if extent)
    groups = [[arrays[place] for place in span.addresses] for span in spans]
    tied = {place for span in spans for place in span.addresses}
    alone = [place for place in range(len(arrays)) if place not in tied]
    copies = mover.copy([*map(mover.bytes_of, spans, groups), *(arrays[place] for place in alone)])
    results: dict[int, Any] = dict(zip(alone, copies[len(spans) :], strict=True))
    for span, members, copy in zip(spans, groups, copies, strict=False):
        results.update(zip(span.addresses, mover.views(copy, members, span.offsets), strict=True))
    return [results[place] for place in range(len(arrays))]
