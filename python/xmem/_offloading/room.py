"""The limit of a pool that was given none: what the GPU has, less what PyTorch's other tensors need."""

import torch


class Room:
    def __init__(self, gpu: int) -> None:
        self._gpu = gpu
        self._temporaries = 0  # as far as a pass has shown them
        self._given = 0

    def _available(self) -> int:
        """What PyTorch could still allocate. CUDA's libraries need a little outside it."""
        free, total = torch.cuda.mem_get_info(self._gpu)
        cap = int(total * torch.cuda.get_per_process_memory_fraction(self._gpu))
        reserved = torch.cuda.memory_reserved(self._gpu)
        return int(min(free - total // 64 + reserved, cap) - torch.cuda.memory_allocated(self._gpu))

    def next_limit(self, limit: int, live: int) -> int:
        """For the pass that begins. A limit under the last one given shows that the pool had to give way, and
        that is slowly forgotten. Small changes are not worth a new schedule."""
        room = self._available() + live
        if limit < self._given:
            self._temporaries = max(self._temporaries, room - limit)
        else:
            self._temporaries -= self._temporaries // 64
        wanted = max(room - max(self._temporaries, room // 16), 1)
        self._given = wanted if abs(wanted - limit) > limit // 16 else limit
        return self._given
