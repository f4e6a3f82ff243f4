"""Offloading under settings that last as long as a process, for test_gpu.py.

`python gpu_scenes.py SCENE ALLOCATOR` plays one, on the allocator of "torch" or of "xmem".
"""

import gc
import sys

import torch
from nets import loss_of, net, size_of, train, with_adamw
from twins import InMemory, Offloader, assert_same, record

import xmem

MIB = 1 << 20
WIDTH, DEPTH = 2048, 32  # 512 MiB in weights of 16


def large_net():
    return net(WIDTH, DEPTH)


def large_loss_of(model, step):
    return loss_of(model, step, (256, WIDTH))


def allow(size):
    """Lets PyTorch have so much more than it keeps for itself."""
    gc.collect()
    torch.cuda.empty_cache()
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + size) / total)


def trains_the_same(room, limit):
    def program(offload):
        model, optimizer = with_adamw(large_net())
        offload(model, optimizer, limit=limit)
        yield train(model, optimizer, steps=7, loss_of=large_loss_of), model

    expected = record(program, InMemory("cuda"))
    allow(room)
    with Offloader("cuda") as offload:
        assert_same(record(program, offload), expected)


def larger_than_the_device():
    trains_the_same(384 * MIB, limit=None)


def larger_than_the_device_with_a_limit():
    trains_the_same(384 * MIB, limit=128 * MIB)


def with_a_limit_that_leaves_no_room():
    trains_the_same(384 * MIB, limit=512 * MIB)


@torch.no_grad()
def gives_way():
    def infers_the_same():
        for _ in range(7):
            assert torch.equal(large_loss_of(model, 0), expected)

    model = large_net()
    expected = large_loss_of(model.cuda(), 0)
    model.cpu()
    allow(1024 * MIB)
    pool = xmem.offload(model).pool
    infers_the_same()
    assert pool.live_bytes >= size_of(model), pool

    other = torch.ones(768 * MIB, dtype=torch.uint8, device="cuda")
    infers_the_same()
    assert pool.reserved_bytes <= 256 * MIB, pool
    assert other.min() == other.max() == 1

    del other
    infers_the_same()
    assert pool.live_bytes >= size_of(model), f"it did not take the room back: {pool}"

    try:
        torch.empty(2048 * MIB, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError:
        infers_the_same()
    else:
        raise AssertionError("PyTorch had more than its fraction")


SCENES = {
    scene.__name__: scene
    for scene in (
        larger_than_the_device,
        larger_than_the_device_with_a_limit,
        with_a_limit_that_leaves_no_room,
        gives_way,
    )
}

if __name__ == "__main__":
    if sys.argv[2] == "xmem":
        xmem.use_in_torch("cuda:0")
    torch.use_deterministic_algorithms(True)
    SCENES[sys.argv[1]]()
