"""What cannot work names its cause, and leaves the model whole. So does Ctrl-C."""

import contextlib
import sys

import pytest
import torch
from nets import LIMIT, WEIGHT, WEIGHTS, WIDTH, infer, loss_of, net, train, with_adamw
from torch import nn
from twins import InMemory, assert_same, same_bits, snapshot

import xmem

BYTES = r"\d ?(bytes|[KM]iB)"


def values_of(model):
    return snapshot([parameter.cpu() for parameter in model.parameters()])


# ---- too little room ----


@pytest.mark.parametrize("phase", ["forward", "backward"])
@same_bits
def test_a_limit_too_small_for_an_operator(offload, phase):
    def multiply_three_weights(*_):
        torch.addmm(model[1].weight, model[2].weight, model[3].weight)

    model = net()
    optimizer = torch.optim.SGD(model.parameters())
    offload(model, optimizer, limit=5 * WEIGHT // 2)
    if not isinstance(offload, InMemory):
        register = model[8].register_forward_hook if phase == "forward" else model[8].weight.register_hook
        with register(multiply_three_weights), pytest.raises(xmem.OutOfMemoryError, match="addmm") as refusal:
            loss_of(model).backward()
        refusal.match(BYTES)
        optimizer.zero_grad()
    yield train(model, optimizer), model


@pytest.mark.parametrize("given", [True, False])
@same_bits
def test_a_step_whose_operands_do_not_fit_still_ends(offload, given):
    model, optimizer = with_adamw(fused=True)  # it takes four tensors of a weight's size at once
    offload(model, optimizer if given else None, limit=7 * WEIGHT // 2)
    yield train(model, optimizer), model, optimizer


def test_a_limit_too_small_for_a_parameter(offload):
    model = net()
    before = snapshot(model)
    with pytest.raises(xmem.OutOfMemoryError, match=BYTES), offload(model, limit=WEIGHT // 2):
        infer(model)
    assert_same(snapshot(model), before)


@pytest.mark.parametrize("kind", ["plain", "pinned"])
@pytest.mark.parametrize("room", [0.25, 1.25], ids=["for weights", "for gradients"])
def test_too_little_room_in_spill_to(offload, room, kind):
    model, optimizer = with_adamw()
    before = values_of(model)
    host = xmem.Pool("cpu", kind=kind, limit=int(room * WEIGHTS))
    with pytest.raises(xmem.OutOfMemoryError, match="spill"), offload(model, optimizer, spill_to=host):
        train(model, optimizer)
    assert_same(values_of(model), before)
    optimizer.zero_grad()
    assert all(loss.isfinite() for loss in train(model, optimizer))


@same_bits
def test_a_step_ends_though_its_state_finds_no_room(offload):
    model, optimizer = with_adamw()
    handle = offload(model, optimizer, spill_to=xmem.Pool("cpu", limit=5 * WEIGHTS // 2))
    yield train(model, optimizer, steps=1)
    if not isinstance(offload, InMemory):
        with pytest.raises(xmem.OutOfMemoryError, match="spill"):
            train(model, optimizer)
    handle.close()
    yield model.state_dict(), optimizer


# ---- models that cannot be offloaded ----


@pytest.mark.parametrize(
    ("cause", "make"),
    [("meta", lambda: nn.Linear(WIDTH, WIDTH, device="meta")), ("lazy|initiali", lambda: nn.LazyLinear(1))],
)
def test_a_layer_without_data(offload, cause, make):
    model = net()
    before = snapshot(model)
    with pytest.raises(xmem.Error, match=f"(?i){cause}"):
        offload(nn.Sequential(model, make()))
    assert_same(snapshot(model), before)
    offload(model)


@pytest.mark.parametrize(
    "again", [lambda m: m, lambda m: m[3], lambda m: nn.Sequential(net(), m)], ids=["all", "a part", "more"]
)
def test_a_model_that_is_offloaded_already(offload, again):
    model = net()
    offload(model)
    before = snapshot(infer(model))
    with pytest.raises(xmem.Error, match="already"):
        offload(again(model))
    assert_same(snapshot(infer(model)), before)
    offload.assert_spilled_within_the_limit()


# ---- Ctrl-C ----


def finishes(action, calls):
    """Interrupts the action as it enters a Python function, which is where Python looks for signals."""

    def count(_frame, event, _argument):
        nonlocal calls
        calls -= event == "call"
        if calls == 0:
            raise KeyboardInterrupt

    # PyTorch's own context managers can be left half way.
    with contextlib.suppress(KeyboardInterrupt), torch.enable_grad():
        sys.setprofile(count)
        try:
            action()
        finally:
            sys.setprofile(None)
    return calls > 0


def later_and_later():
    calls = 1
    while True:
        yield calls
        calls += 1 + calls // 2


# Python drops an interrupt that meets a finalizer.
ignores_lost_interrupts = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


@ignores_lost_interrupts
@same_bits
def test_ctrl_c_in_the_forward_pass(offload):
    model, optimizer = with_adamw()
    offload(model, optimizer)
    for calls in later_and_later():
        if finishes(lambda: loss_of(model), calls):
            break
    yield train(model, optimizer), model


@same_bits
def test_ctrl_c_in_the_backward_pass(offload):
    def interrupt(_):
        raise KeyboardInterrupt

    model, optimizer = with_adamw()
    offload(model, optimizer)
    for block in model[::5]:
        with block.weight.register_hook(interrupt), pytest.raises(KeyboardInterrupt):
            loss_of(model).backward()
        optimizer.zero_grad()
        yield train(model, optimizer, steps=1)
    yield model


@ignores_lost_interrupts
@pytest.mark.parametrize("foreach", [False, True])
def test_ctrl_c_in_the_step_leaves_each_weight_old_or_new(offload, foreach):
    model = net()
    optimizer = torch.optim.SGD(model.parameters(), lr=1, foreach=foreach)
    offload(model, optimizer)
    loss_of(model).backward()
    for calls in later_and_later():
        choices = [(weight.detach().clone(), weight.detach() - weight.grad) for weight in model.parameters()]
        finished = finishes(optimizer.step, calls)
        for weight, (old, new) in zip(model.parameters(), choices, strict=True):
            assert torch.equal(weight, new) or (torch.equal(weight, old) and not finished)
        if finished:
            break
    offload.assert_spilled_within_the_limit()


@ignores_lost_interrupts
@pytest.mark.parametrize("phase", ["offload", "close"])
def test_ctrl_c_while_the_model_moves(device, phase):
    def finishes_whole(calls):
        def start():
            return xmem.offload(model, limit=LIMIT, device=device)

        model = net()
        before = values_of(model)
        if phase == "offload":
            finished = finishes(start, calls)
        else:
            offloaded = start()
            infer(model)
            finished = finishes(offloaded.close, calls)
            assert_same(values_of(model), before)
            offloaded.close()
            assert all(parameter.is_cpu for parameter in model.parameters())
        loss_of(model).backward()
        assert_same(values_of(model), before)
        return finished

    assert not finishes_whole(1)
    assert any(map(finishes_whole, later_and_later()))
