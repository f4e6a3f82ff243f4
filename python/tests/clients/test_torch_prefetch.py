"""Prefetching PyTorch's tensors: loaders, the bits of a run, the thread's modes, and streams."""

import multiprocessing
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

import xmem
from xmem._thread_state import half_an_openmp_team

torch = pytest.importorskip("torch")

HAS_GPU = torch.cuda.is_available() and xmem.gpu_count() > 0
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

DataLoader = torch.utils.data.DataLoader


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request: pytest.FixtureRequest) -> str:
    return str(request.param)


class Samples:
    def __init__(self, noise: float = 0) -> None:
        self._noise = noise

    def __len__(self) -> int:
        return 24

    def __getitem__(self, place: int) -> Any:
        sample = torch.full((4,), float(place))
        return sample + self._noise * torch.randn(4) if self._noise else sample


class Box:
    """Its .to() keeps a tensor that is on the device."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def to(self, device: Any) -> "Box":
        return Box(self.tensor.to(device))


@pytest.mark.parametrize(("noise", "workers"), [(0, 0), (0.1, 0), (0.1, 1)])
def test_training_keeps_its_bits(device: str, noise: float, workers: int) -> None:
    def train(wrap: Callable[[Any], Any]) -> list[float]:
        torch.manual_seed(1)
        model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1)).to(
            device
        )
        batches = wrap(DataLoader(Samples(noise), 4, shuffle=True, num_workers=workers))
        assert len(batches) == 6
        losses = []
        for _ in range(2):
            for batch in batches:
                losses.append(model(batch.to(device)).square().mean() * torch.rand(()))
                losses[-1].backward()
        return [
            *torch.stack(losses).tolist(),
            *model[0].weight.grad.flatten().tolist(),
            torch.rand(()).item(),
        ]

    assert train(lambda loader: xmem.prefetch(loader, device)) == train(lambda loader: loader)


@pytest.mark.parametrize("persistent", [False, True])
def test_a_loader_with_workers_can_be_abandoned(persistent: bool) -> None:
    before = set(multiprocessing.active_children())
    batches = xmem.prefetch(DataLoader(Samples(), 4, num_workers=1, persistent_workers=persistent), "cpu")
    for _ in batches:
        break
    assert len(set(multiprocessing.active_children()) - before) == persistent
    unfinished = iter(batches)
    next(unfinished)
    assert torch.cat(list(batches))[:, 0].tolist() == list(range(24))
    del batches, unfinished
    assert set(multiprocessing.active_children()) <= before


def test_the_source_has_the_loops_modes() -> None:
    def modes() -> tuple[Any, ...]:
        product = torch.ones(1, 1, requires_grad=True) @ torch.ones(1, 1)
        return product.requires_grad, product.is_inference(), product.dtype, product.device

    for mode in torch.enable_grad, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu"):
        with mode():
            assert list(xmem.prefetch((modes() for _ in range(2)), "cpu")) == [modes()] * 2
    with torch.device("meta"):
        assert next(xmem.prefetch((modes() for _ in range(2)), "cpu")) == modes()


def test_gradients_flow_to_the_source(device: str) -> None:
    weight = torch.ones(3, requires_grad=True)
    sum(item.sum() for item in xmem.prefetch((weight * factor for factor in (1, 2)), device)).backward()
    assert weight.grad.tolist() == [3, 3, 3]


def stall() -> None:
    """Holds up the current stream for some 10 ms."""
    torch.cuda._sleep(20_000_000)


@pytest.mark.parametrize("kind", ["pageable", *(pytest.param(x, marks=needs_gpu) for x in ("pinned", "GPU"))])
def test_a_source_may_reuse_its_buffer(device: str, kind: str) -> None:
    def source() -> Iterator[Any]:
        buffer = torch.empty(1 << 16, device="cuda" if kind == "GPU" else "cpu", pin_memory=kind == "pinned")
        for value in range(6):
            if kind != "pageable":
                stall()
            if kind == "pinned" and device == "cuda":  # the stream has yet to write it
                buffer.copy_(torch.full_like(buffer, value, device="cuda"), non_blocking=True)
            else:
                buffer.fill_(value)
            yield buffer, Box(buffer)

    moved = list(xmem.prefetch(source(), device))
    assert [(x.unique().tolist(), box.tensor.unique().tolist()) for x, box in moved] == [
        ([value], [value]) for value in range(6)
    ]


@needs_gpu
@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("streams", [1, 3])
def test_an_item_outlasts_the_work_on_the_stream_that_took_it(named: bool, streams: int) -> None:
    def make(value: int) -> tuple[Any, ...]:
        tensor = torch.full((1 << 16,), float(value))
        return tensor, Box(tensor), tensor.to_sparse()

    items = xmem.prefetch(map(make, range(1, 13)), xmem.Pool("cuda") if named else "cuda")
    takers = [torch.cuda.default_stream(), *(torch.cuda.Stream() for _ in range(streams - 1))]
    copies = []
    for step in range(12):
        with torch.cuda.stream(takers[step % streams]):
            plain, box, sparse = next(items)
            stall()
            copies.append([plain.clone(), box.tensor.clone(), sparse._values().clone()])
            del plain, box, sparse
    torch.cuda.synchronize()
    assert [torch.cat(x).unique().tolist() for x in copies] == [[value] for value in range(1, 13)]


@needs_gpu
def test_items_pass_the_work_that_is_queued_and_none_is_left() -> None:
    batches = xmem.prefetch([[torch.full((1 << 16,), value), torch.ones(3)] for value in range(6)], "cuda")
    before = torch.cuda.memory_allocated()
    assert len(list(batches)) == 6  # which loads the kernels and caches the memory
    torch.cuda.synchronize()
    torch.cuda._sleep(1_000_000_000)
    items = iter(batches)
    taken = [next(items) for _ in range(3)]
    assert not torch.cuda.current_stream().query()
    assert [batch[0].unique().item() for batch in taken] == [0, 1, 2]
    del items, taken
    assert torch.cuda.memory_allocated() <= before


def test_dismissing_the_openmp_team_ends_its_threads_and_spares_a_forked_child():
    program = """
import os, time, torch
from xmem._thread_state import dismiss_openmp_team
torch.set_num_threads(3)
ones = torch.ones(1 << 20)
if os.fork() == 0:
    dismiss_openmp_team()
    os._exit(0)
assert os.wait()[1] == 0
ones.add_(1)
before = len(os.listdir("/proc/self/task"))
dismiss_openmp_team()
while len(os.listdir("/proc/self/task")) >= before:
    time.sleep(0.01)
assert ones.sum() == 2 << 20
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=60, check=False).returncode == 0


def test_half_a_team_is_one_threads_own():
    def count():
        with half_an_openmp_team():
            torch.ones(1 << 20).sum()
            return torch.get_num_threads()

    usual = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        with ThreadPoolExecutor(1) as pool:
            assert (pool.submit(count).result(), torch.get_num_threads()) == (2, 4)
    finally:
        torch.set_num_threads(usual)
