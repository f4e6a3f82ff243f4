"""Loading a file into a PyTorch module. docs/models.md is its manual."""

import importlib
import sys
from typing import Any

from . import _core
from ._files import FilePath, open_file
from ._offload import check_device, check_module
from ._pool import Place, Pool, Target
from ._progress import Progress, reporting


def load_model(  # noqa: PLR0913
    model: Any,
    path: FilePath,
    device: Place = "cpu",
    *,
    dtype: Any = None,
    strict: bool = True,
    prefix: str = "",
    reread: bool = False,
    progress: Progress = None,
) -> Any:
    """Fills a module, also one on the meta device, from a safetensors file, a model's folder or its index.

    Its tensors keep their identity and their ties, and get `dtype` if they are floats. Names that are missing
    or unexpected are returned, or raised if `strict`, as by `load_state_dict`, and before anything changes.
    Only the names that begin with `prefix` count, without it: "model." picks that key of a nest.

    With a pool that spills as `device`, the model never has to fit in memory. It can be called at once, or go
    to `offload`. `reread` and `progress` are as in `load`.
    """
    check_module(model)
    if dtype is not None and not isinstance(dtype, sys.modules["torch"].dtype):
        raise TypeError(f"the dtype is a {type(dtype).__name__}, and must be a torch.dtype")
    if dtype is not None and not dtype.is_floating_point:
        raise _core.ArgumentError(f"the dtype is {dtype}, and must be one of floats")
    if not isinstance(prefix, str):
        raise TypeError(f"the prefix is a {type(prefix).__name__}, and must be text")
    check_device(device.device if isinstance(device, Pool) else device)
    matching, places, filling = (
        importlib.import_module(f"._filling.{name}", __package__)
        for name in ("matching", "places", "filling")
    )
    with reporting(progress, "Loading") as report:
        file = open_file(path)
        match = matching.match(model, file, prefix, strict=strict)
        destinations = places.Places(model, Target.at(device), rereads=reread)
        filling.fill(model, match, filling.Reader(file, report), destinations, dtype)
    return match.result
