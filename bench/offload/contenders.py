"""The ways to run a model. Each peer is imported only in its own process."""

# ruff: noqa: PLC0415

import math
from dataclasses import dataclass

import torch
from peer import start_group
from torch.distributed.fsdp import CPUOffloadPolicy, fully_shard
from workload import COLD_STEPS, RATE
from works import bytes_of

import xmem


@dataclass(frozen=True)
class Counters:
    """Of xmem's two pools, since their start."""

    down: int  # bytes
    up: int
    misses: int
    stalled: int  # nanoseconds
    kept: int  # bytes on the host now
    held: int  # the most bytes on the device


class Contender:
    name: str
    package = "torch"
    needs_gpu = False
    starts_on_host = True
    cold_passes = 2

    def __init__(self, model: torch.nn.Module, device: str, limit: int, *, trains: bool) -> None:
        self.model, self.device, self.limit = model, device, limit
        self.optimizer = self.new_optimizer() if trains else None
        self.set_up()

    def new_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.model.parameters(), lr=RATE, fused=True)

    def set_up(self) -> None:
        """Puts the model and the optimizer in its hands."""

    def wait(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    def counters(self) -> Counters | None:
        return None

    def layers_in_limit(self) -> int:
        """Beside the weights that no layer has. It is rounded up, in a peer's favour."""
        layers = self.model.model.layers
        return math.ceil((self.limit - bytes_of(self.model) + bytes_of(layers)) / bytes_of(layers[0]))


class PyTorch(Contender):
    """No offloading. It runs as many passes as xmem, whose outputs are compared with its own."""

    name = "PyTorch"
    starts_on_host = False
    cold_passes = COLD_STEPS


class Xmem(Contender):
    name = package = "xmem"
    cold_passes = COLD_STEPS

    def set_up(self) -> None:
        self.host = xmem.Pool("cpu", kind="pinned")
        self.offloaded = xmem.offload(
            self.model, self.optimizer, limit=self.limit, device=self.device, spill_to=self.host
        )

    def counters(self) -> Counters:
        pool = self.offloaded.pool
        return Counters(
            down=pool.spill_out_bytes,
            up=pool.spill_in_bytes,
            misses=pool.spill_misses,
            stalled=pool.stall_nanoseconds,
            kept=self.host.live_bytes,
            held=max(pool.peak_live_bytes, pool.peak_reserved_bytes),
        )


class Accelerate(Contender):
    """A `device_map` with the first layers on the GPU, dispatched as `from_pretrained` does it."""

    name = package = "accelerate"
    needs_gpu = True

    def set_up(self) -> None:
        from accelerate import dispatch_model

        # It empties PyTorch's cache for each weight, which costs more with expandable segments.
        torch._C._accelerator_setAllocatorSettings("expandable_segments:False")
        places: dict[str, int | str] = dict.fromkeys(
            ["model.embed_tokens", "model.rotary_emb", "model.norm", "lm_head"], 0
        )
        resident = self.layers_in_limit()
        for index in range(len(self.model.model.layers)):
            places[f"model.layers.{index}"] = 0 if index < resident else "cpu"
        dispatch_model(self.model, places, skip_keys=self.model._skip_keys_device_placement)


class Diffusers(Contender):
    """Group offloading from pinned memory, with a stream, of only the layers that the limit has no room for.
    Two of them are on the GPU at a time; `record_stream` would let it run ahead and hold any number."""

    name = package = "diffusers"

    def set_up(self) -> None:
        from diffusers.hooks import apply_group_offloading

        decoder = self.model.model
        layers, embedding = decoder.layers, decoder.embed_tokens
        resident = max(self.layers_in_limit() - 2, 0)
        for module in (embedding, layers[:resident], self.model.lm_head):
            module.to(self.device)
        # It offloads all that it finds in the module, so what stays is hidden meanwhile.
        decoder.layers, decoder.embed_tokens = layers[resident:], None
        apply_group_offloading(
            decoder,
            self.device,
            num_blocks_per_group=1,
            use_stream=self.device == "cuda",
            exclude_kwargs=["past_key_values"],
        )
        decoder.layers, decoder.embed_tokens = layers, embedding


class Fsdp2(Contender):
    """Each layer is a unit, in pinned memory, and the fused AdamW runs on the CPU. It takes no limit."""

    name = "FSDP2"
    needs_gpu = True

    def set_up(self) -> None:
        start_group()
        for module in (*self.model.model.layers, self.model):
            fully_shard(module, offload_policy=CPUOffloadPolicy())
        self.optimizer = self.new_optimizer()  # the parameters are new ones


class TrainStream(Contender):
    """Every layer is paged, and its own AdamW runs on the CPU, with bf16 moments and an f32 copy of the
    weights. Activations stay, since the layers are recomputed. Its first import compiles it."""

    name = "TrainStream"
    package = "trainstream"
    needs_gpu = True

    def set_up(self) -> None:
        import trainstream

        _, self.optimizer = trainstream.wrap(
            self.model,
            self.optimizer,
            device=self.device,
            blocks=list(self.model.model.layers),
            offload=True,
            param_offload=True,
            activation_offload=False,
            moment_dtype="bfloat16",
            prefetch_depth=2,
        )

    def wait(self) -> None:
        assert self.optimizer
        self.optimizer.synchronize()
        super().wait()
