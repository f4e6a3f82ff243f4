"""Loading tensors into an offloaded model's pool, such as its optimizer's state, which may not fit in RAM."""

from typing import Any

from .._offloading.session import sessions
from .._pool import Pool
from .._progress import Report
from .._torch import TORCH
from .matching import entries_of
from .places import Spilled


def load(file: object, names: list[str], pool: Pool, reread: bool, report: Report | None) -> dict[str, Any]:
    """Those of the names that can lie there by themselves: none that is tied, sparse, empty or a scalar."""
    session = next((x for x in sessions if x.pool is pool), None)
    if session is None:  # it has been closed
        return {}
    asked = set(names)
    entries = [x for x in entries_of(file) if x.name in asked]
    ties = {name for x in entries if x.tied_to for name in (x.name, x.tied_to)}
    dense = [x for x in entries if x.bytes and x.shape and not x.is_sparse and x.name not in ties]
    wanted = tuple(x.name for x in dense if all(x.dtype) and TORCH.dtype_of(x.dtype))
    place = Spilled(session, rereads=reread)
    arrays = TORCH.load(file, wanted, place.target, reread, report) if wanted else []
    return {name: place.adopt(array).detach() for name, array in zip(wanted, arrays, strict=True)}
