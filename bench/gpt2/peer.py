"""PyTorch's ways to train the same model: transformers' GPT-2 at its fastest in eager mode."""

import gc
import time
from collections.abc import Iterator
from contextlib import nullcontext

import torch
from torch.distributed.fsdp import CPUOffloadPolicy, fully_shard
from transformers import GPT2Config, GPT2LMHeadModel
from workload import BATCH, COLD_STEPS, CONTEXT, RATE, TRAINED, VOCABULARY, Point

VERSION = torch.__version__.split("+")[0]


def new_model(*, offloads: bool) -> GPT2LMHeadModel:
    config = GPT2Config(
        n_layer=TRAINED.layers,
        n_embd=TRAINED.width,
        n_head=TRAINED.heads,
        vocab_size=VOCABULARY,
        n_positions=CONTEXT,
        activation_function="gelu_pytorch_tanh",  # the default's formula, in one kernel
        attn_implementation="sdpa",
        attn_pdrop=0.0,
        embd_pdrop=0.0,
        resid_pdrop=0.0,
        use_cache=False,
    )
    with torch.device("cuda"):
        model = GPT2LMHeadModel(config)
    if offloads:
        for module in (*model.transformer.h, model):
            fully_shard(module, offload_policy=CPUOffloadPolicy())
    return model


def train(name: str, steps: int, *, offloads: bool, saves_on_cpu: bool) -> Point:
    model = new_model(offloads=offloads)
    optimizer = torch.optim.AdamW(model.parameters(), lr=RATE, fused=True)
    batches = torch.randint(VOCABULARY, (COLD_STEPS + steps, BATCH, CONTEXT), device="cuda")
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()

    def run(batches: torch.Tensor) -> float:
        for tokens in batches:
            with torch.autograd.graph.save_on_cpu(pin_memory=True) if saves_on_cpu else nullcontext():
                loss = model(tokens, labels=tokens).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        torch.cuda.synchronize()
        return time.perf_counter()

    start = run(batches[:COLD_STEPS])
    seconds = run(batches[COLD_STEPS:]) - start
    return Point(name, seconds * 1e3 / steps, torch.cuda.max_memory_reserved())


def measure_peer(steps: int) -> Iterator[Point]:
    """The first point offloads nothing, and the last all that it can."""
    torch.set_float32_matmul_precision("high")
    yield train("eager", steps, offloads=False, saves_on_cpu=False)
    yield train("save_on_cpu", steps, offloads=False, saves_on_cpu=True)
    torch.cuda.set_device(0)
    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
    yield train("FSDP offload", steps, offloads=True, saves_on_cpu=False)
    yield train("FSDP offload and save_on_cpu", steps, offloads=True, saves_on_cpu=True)
    torch.distributed.destroy_process_group()
    gc.collect()
    torch.cuda.empty_cache()
