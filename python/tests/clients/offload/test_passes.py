"""Loops of every usual form are learnt: once they have settled, nothing is fetched too late."""

import pytest
import torch
from nets import DEPTH, Block, batch, infer, loss_of, net, size_of, train
from torch import nn


def two_optimizers(model, optimizer):
    halves = [torch.optim.Adam(part.parameters()) for part in (model[:8], model[8:])]
    return lambda: train(model, *halves, steps=1)


def a_subclass_that_steps_by_its_base(model, optimizer):
    class Subclass(torch.optim.AdamW):
        def step(self, closure=None):
            return super().step(closure)

    own = Subclass(model.parameters())
    return lambda: train(model, own, steps=1)


def accumulation(model, optimizer):
    return lambda: (loss_of(model).backward(), loss_of(model).backward(), train(model, optimizer, steps=1))


def references_before_each_step(model, optimizer):
    return lambda: (infer(model, 2), train(model, optimizer, steps=1))


def training_and_evaluation_in_turns(model, optimizer):
    return lambda: (train(model, optimizer, steps=2), infer(model, 2))


def inference_after_a_pass_without_a_step(model, optimizer):
    loss_of(model)
    return lambda: infer(model, 1)


def layers_and_a_shared_one_without_their_model(model, optimizer):
    shared = model.append(nn.Tanh())[-1]
    infer(model, 1)

    @torch.no_grad()
    def loop():
        x = batch(model)
        for layer in model[:-1]:
            x = shared(layer(x))

    return loop


@pytest.mark.parametrize(
    "make_loop",
    [
        two_optimizers,
        a_subclass_that_steps_by_its_base,
        accumulation,
        references_before_each_step,
        training_and_evaluation_in_turns,
        inference_after_a_pass_without_a_step,
        layers_and_a_shared_one_without_their_model,
    ],
)
def test_a_loop_is_learnt(offload, make_loop):
    model = net()
    optimizer = torch.optim.AdamW(model.parameters())
    pool = offload(model, optimizer).pool
    loop = make_loop(model, optimizer)
    for _ in range(8):
        loop()
    misses, came = pool.spill_misses, pool.spill_in_bytes
    loop()
    loop()
    assert pool.spill_misses == misses
    assert pool.spill_in_bytes > came


def test_an_operator_finds_what_those_within_it_use(offload):
    """On the host, one on a list calls another for each element."""
    model = net(width=32, depth=96)
    pool = offload(model, limit=size_of(model) // 2).pool
    for _ in range(6):
        misses = pool.spill_misses
        loss_of(model, shape=(2, 32)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1, foreach=True)
        model.zero_grad()
    assert pool.spill_misses == misses


def test_a_container_that_is_dropped_leaves_its_layers_offloaded(offload):
    layers = [Block() for _ in range(DEPTH)]
    offloaded = offload(nn.ModuleList(layers))
    model = nn.Sequential(*layers)
    loss_of(model).backward()
    offload.assert_holds(2 * sum(layer.weight.nbytes for layer in layers))
    offloaded.close()
    assert all(layer.weight.is_cpu for layer in layers)
    infer(model)
    assert offloaded.pool.live_bytes == 0
