"""Times training loops that are bound by their input, with xmem.prefetch and with PyTorch's pinned memory."""

import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Subset, TensorDataset

import xmem

Batch = list[Tensor]  # the inputs, and last the labels

DEVICE = "cuda"
BUDGET_SECONDS = 3  # for each input
MOST_EPOCHS = 9
STEPS = 48
WORKERS = 8
IMAGES, IMAGE, CLASSES, WIDTH = 128, (3, 224, 224), 1000, 768
SHARED_BYTES = 1 << 30  # for the workers' batches

HEADING = f"""## Prefetch from Python

Median milliseconds a step, in epochs of {STEPS} steps that train a small classifier. Pinned is a
DataLoader with `pin_memory=True`, and `.to(non_blocking=True)`. With a stream, those copies run beside the
computation. Alone is the step with its batch on the GPU already. The others end with the same loss.

| Input                       | MB a step |   xmem | Pinned | With a stream |  Alone | Speed-up | Verdict |
|-----------------------------|----------:|-------:|-------:|--------------:|-------:|---------:|---------|"""


class Input(NamedTuple):
    name: str
    dataset: Any
    options: dict[str, Any]  # of its DataLoader


def inputs() -> Iterator[Input]:
    def labels(count: int) -> Tensor:
        return torch.randint(CLASSES, (count,))

    images = torch.randint(256, (4 * IMAGES, *IMAGE), dtype=torch.uint8)
    floats = [[part.float(), labels(IMAGES)] for part in images.split(IMAGES)]
    yield Input("f32 images, in memory", floats * (STEPS // len(floats)), {"batch_size": None})
    features = [[*(torch.rand(1024, 8) for _ in range(WIDTH // 8)), labels(1024)] for _ in range(STEPS)]
    yield Input("97 features, in memory", features, {"batch_size": None})
    order = torch.randint(len(images), (STEPS * IMAGES,)).tolist()
    samples = Subset(TensorDataset(images, labels(len(images))), order)
    yield Input("u8 images, collated", samples, {"batch_size": IMAGES})
    if shutil.disk_usage("/dev/shm").free < SHARED_BYTES:
        print("The input with workers is skipped: /dev/shm is too small.", file=sys.stderr)
        return
    workers = {"num_workers": WORKERS, "persistent_workers": True}
    yield Input(f"u8 images, from {WORKERS} workers", samples, {"batch_size": IMAGES, **workers})


def pinned(loader: Iterable[Batch]) -> Iterator[Batch]:
    for batch in loader:
        yield [tensor.to(DEVICE, non_blocking=True) for tensor in batch]


def pinned_with_stream(loader: Iterable[Batch], side: torch.cuda.Stream) -> Iterator[Batch]:
    batches, stream = pinned(loader), torch.cuda.current_stream()

    def send_next() -> Batch | None:
        with torch.cuda.stream(side):
            return next(batches, None)

    while batch := send_next():  # the host is ahead, so this travels during the step before
        stream.wait_stream(side)
        for tensor in batch:
            tensor.record_stream(stream)
        yield batch


def train(batches: Iterable[Batch]) -> tuple[float, float]:
    """The milliseconds a step of one epoch, and its last loss."""
    torch.manual_seed(0)
    layers = torch.nn.Linear(WIDTH, WIDTH, device=DEVICE), torch.nn.Linear(WIDTH, CLASSES, device=DEVICE)
    model = torch.nn.Sequential(
        layers[0], torch.nn.LayerNorm(WIDTH, device=DEVICE), torch.nn.GELU(), layers[1]
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, fused=True)
    torch.cuda.synchronize()
    start = time.perf_counter()
    for *parts, labels in batches:
        whole = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        pooled = whole.view(len(labels), -1, WIDTH).mean(1, dtype=torch.float32)
        loss = torch.nn.functional.cross_entropy(model(pooled), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    last = loss.item()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e3 / STEPS, last


def race(ways: list[Callable[[], Iterable[Batch]]]) -> list[float]:
    """Each one's median. They take turns, after an epoch each to warm up."""
    if len({train(way())[1] for way in ways}) > 1:
        sys.exit("the losses differ, so the wrong bytes arrived")
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + BUDGET_SECONDS
    while not rounds or (len(rounds) < MOST_EPOCHS and time.perf_counter() < deadline):
        rounds.append([train(way())[0] for way in ways])
    return list(map(statistics.median, zip(*rounds, strict=True)))


def run(source: Input, side: torch.cuda.Stream) -> None:
    plain, pinning = (DataLoader(source.dataset, pin_memory=pin, **source.options) for pin in (False, True))
    ours, *peers = race(
        [
            lambda: xmem.prefetch(plain, DEVICE),
            lambda: pinned(pinning),
            lambda: pinned_with_stream(pinning, side),
        ]
    )
    batch = xmem.flush(next(iter(plain)), DEVICE)
    alone, _ = train([batch] * STEPS)
    print(
        f"| {source.name:27} | {sum(x.nbytes for x in batch) / 1e6:9.1f} | {ours:6.2f} | {peers[0]:6.2f} "
        f"| {peers[1]:13.2f} | {alone:6.2f} | {min(peers) / ours:7.2f}x "
        f"| {'met' if ours < min(peers) else 'MISSED':7} |",
        flush=True,
    )


def main() -> None:
    if not torch.cuda.is_available() or not xmem.gpu_count():
        print("The prefetch from Python is skipped: PyTorch or xmem sees no GPU.", file=sys.stderr)
        return
    torch.manual_seed(0)
    side = torch.cuda.Stream()
    print(HEADING)
    for source in inputs():
        run(source, side)
    print(f"\nThe speed-up is over the faster peer. PyTorch is version {torch.__version__}.\n")


if __name__ == "__main__":
    main()
