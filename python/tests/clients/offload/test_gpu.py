"""What only a GPU has: its own memory, streams, and copies that take long enough to race."""

import subprocess
import sys

import gpu_scenes
import pytest
import torch
from gpu_scenes import MIB, large_loss_of, large_net
from nets import infer, loss_of, train, with_adamw
from twins import InMemory, only_on, same_bits, start_counting_gpu_memory

import xmem

pytestmark = only_on("cuda")

LIMIT = 128 * MIB
SLOW = 20_000_000  # cycles: a hundredth of a second, in which the host gets far ahead


@pytest.mark.parametrize("allocator", ["torch", "xmem"])
@pytest.mark.parametrize("scene", gpu_scenes.SCENES)
def test_scene(device, scene, allocator):
    command = [sys.executable, gpu_scenes.__file__, scene, allocator]
    run = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert run.returncode == 0, run.stderr
    assert "Exception ignored" not in run.stderr


@pytest.mark.parametrize("way", ["foreach", "fused"])
@same_bits
def test_the_device_holds_little_more_than_the_limit_from_start_to_end(offload, way):
    model, optimizer = with_adamw(large_net(), **{way: True})
    before = start_counting_gpu_memory()  # with the libraries' workspaces, after the reference run
    with offload(model, optimizer, limit=LIMIT):
        yield train(model, optimizer, steps=7, loss_of=large_loss_of)
        yield model
    if not isinstance(offload, InMemory):
        assert torch.cuda.max_memory_allocated() - before <= LIMIT + 64 * MIB


@pytest.mark.parametrize("kind", ["plain", "pinned"])
@same_bits
def test_spill_to(offload, kind):
    model, optimizer = with_adamw(large_net(), fused=True)
    offload(model, optimizer, limit=LIMIT, spill_to=xmem.Pool("cpu", kind=kind))
    yield train(model, optimizer, steps=6, loss_of=large_loss_of), model


@same_bits
def test_a_model_that_lies_on_the_gpu(offload):
    model, optimizer = with_adamw(large_net().cuda(), fused=True)
    yield train(model, optimizer, steps=1, loss_of=large_loss_of)
    before = start_counting_gpu_memory()
    offload(model, optimizer, limit=LIMIT)
    yield train(model, optimizer, loss_of=large_loss_of), model
    if not isinstance(offload, InMemory):
        assert torch.cuda.memory_allocated() < before - 1024 * MIB


@same_bits
def test_a_host_that_runs_far_ahead(offload):
    model, optimizer = with_adamw()
    for block in model[::4]:
        block.register_forward_pre_hook(lambda *_: torch.cuda._sleep(SLOW))
        block.weight.register_hook(lambda _: torch.cuda._sleep(SLOW))
    offload(model, optimizer)
    yield train(model, optimizer, steps=7), model


@same_bits
def test_each_step_on_another_stream(offload):
    model, optimizer = with_adamw()
    offload(model, optimizer)
    main, sides = torch.cuda.current_stream(), [torch.cuda.Stream(), torch.cuda.Stream()]
    for step in range(8):
        side = sides[step % 2]
        side.wait_stream(main)
        with torch.cuda.stream(side):
            loss = loss_of(model, step)
            torch.cuda._sleep(SLOW)
            loss.backward()
            torch.cuda._sleep(SLOW)
            optimizer.step()
            optimizer.zero_grad()
            del loss
        main.wait_stream(side)
    yield model, infer(model)


@same_bits
def test_a_slow_stream_reads_weights_that_another_would_evict(offload):
    model, _ = with_adamw()
    offload(model)
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(main)
    for block in model[1::2]:
        with torch.cuda.stream(side), torch.no_grad():
            torch.cuda._sleep(SLOW)
            read = block.weight * 2
        outputs = infer(model)
        side.synchronize()
        yield read, outputs
