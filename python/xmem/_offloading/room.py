"""The limit in force on a GPU: the user's, or what PyTorch's other tensors leave if that is less."""

import os

import torch


def prefer_expandable_segments() -> None:
    """Otherwise the pool's blocks split the segments that large temporaries leave, and PyTorch can neither
    use those again nor give them back. Settings of the user's stand."""
    if not (os.environ.get("PYTORCH_ALLOC_CONF") or os.environ.get("PYTORCH_CUDA_ALLOC_CONF")):
        newer = getattr(torch._C, "_accelerator_setAllocatorSettings", None)
        (newer or torch._C._cuda_cudaCachingAllocator_set_allocator_settings)("expandable_segments:True")


class Room:
    def __init__(self, gpu: int, ceiling: int | None) -> None:
        self._gpu = gpu
        self._ceiling = ceiling
        self._given = ceiling or 0
        self._temporaries = 0  # as far as a pass has shown them
        self._patience = 2  # in passes, for forgetting those

    def _available(self) -> int:
        """What PyTorch could still allocate. CUDA's libraries need a little outside it."""
        free, total = torch.cuda.mem_get_info(self._gpu)
        cap = int(total * torch.cuda.get_per_process_memory_fraction(self._gpu))
        reserved = torch.cuda.memory_reserved(self._gpu)
        return int(min(free - total // 64 + reserved, cap) - torch.cuda.memory_allocated(self._gpu))

    def next_limit(self, limit: int, live: int) -> int:
        """For the pass that begins. A limit under the last one given shows that the pool had to give way. It
        takes that room back, the more slowly the more often it was wrong. Small changes are not worth a new
        schedule."""
        if limit == self._ceiling:
            return limit
        room = self._available() + live
        if limit < self._given:
            self._temporaries = max(self._temporaries, room - limit)
            self._patience = min(2 * self._patience, 1024)
        else:
            self._temporaries -= self._temporaries // self._patience
        wanted = max(room - max(self._temporaries, room // 16), 1)
        if self._ceiling and wanted >= self._ceiling:
            self._given = self._ceiling
        else:
            self._given = wanted if abs(wanted - limit) > limit // 16 else limit
        return self._given
