"""Two ranks train under DistributedDataParallel, for test_distributed.py: `python ranks.py DEVICE FOLDER`.

Each writes the outcome of each case to a file in the folder, which is empty if all was well.
"""

import contextlib
import datetime
import sys
import traceback
from functools import partial
from pathlib import Path

import torch
from nets import LIMIT, WEIGHT, WIDTH, loss_of, net, with_adamw
from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from twins import InMemory, Offloader, compare, start_counting_gpu_memory

RANKS = 2


def train_together(model, optimizer, *, parts=1, width=WIDTH):
    for step in range(3):
        for part in reversed(range(parts)):
            with model.no_sync() if part else contextlib.nullcontext():
                loss = loss_of(model, 100 * step + 10 * part + distributed.get_rank(), (8, width))
                loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield loss


def training(offload, *, wrapped_first=False, parts=1, **options):
    torch.manual_seed(distributed.get_rank())  # so that the first rank's weights have to be sent
    model = net()
    if options.get("find_unused_parameters"):
        model[4].unused = torch.nn.Linear(WIDTH, WIDTH)
    model.insert(8, torch.nn.BatchNorm1d(WIDTH))
    _, optimizer = with_adamw(model)
    if wrapped_first:
        model = DistributedDataParallel(model, **options)
    offload(model, optimizer)
    if not wrapped_first:
        model = DistributedDataParallel(model, **options)
    yield from train_together(model, optimizer, parts=parts)
    yield model, optimizer


def buckets_keep_to_the_limit(offload):
    scale = 16
    weight, limit = WEIGHT * scale**2, LIMIT * scale**2
    model, optimizer = with_adamw(net(scale * WIDTH, 32), fused=True)
    before = start_counting_gpu_memory()
    offload(model, optimizer, limit=limit)
    yield from train_together(DistributedDataParallel(model), optimizer, width=scale * WIDTH)
    if not isinstance(offload, InMemory):
        peak = torch.cuda.max_memory_allocated() - before
        assert peak <= limit + 4 * weight, f"{peak >> 20} MiB under a limit of {limit >> 20}"


OPTIONS = {
    "plain": {},
    "small buckets": {"bucket_cap_mb": 0.1},
    "no_sync": {"parts": 2},
    "find_unused_parameters": {"find_unused_parameters": True},
    "gradient_as_bucket_view": {"gradient_as_bucket_view": True, "parts": 2},
}
ANYWHERE = {name: partial(training, **options) for name, options in OPTIONS.items()}
CASES = {
    "cpu": ANYWHERE
    | {f"{name}, wrapped first": partial(case, wrapped_first=True) for name, case in ANYWHERE.items()},
    "cuda": ANYWHERE | {"buckets keep to the limit": buckets_keep_to_the_limit},
}


def play(rank, device, folder):
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(device == "cuda")
    distributed.init_process_group(
        "gloo", f"file://{folder}/store", datetime.timedelta(seconds=60), world_size=RANKS, rank=rank
    )
    for name, case in CASES[device].items():
        outcome = ""
        try:
            with Offloader(device) as offload:
                compare(case, offload)
        except Exception:
            outcome = traceback.format_exc()
        (folder / f"{name}.{rank}").write_text(outcome)
    distributed.destroy_process_group()


if __name__ == "__main__":
    device, folder = sys.argv[1], Path(sys.argv[2])
    with_adamw()  # imports much, which forked ranks need not do again
    method = "fork" if device == "cpu" else "spawn"
    torch.multiprocessing.start_processes(play, (device, folder), RANKS, start_method=method)
