"""The user's own optimizer, whose state spills."""

import copy
import inspect

import pytest
import torch
from nets import DEPTH, WEIGHTS, WIDTH, batch, loss_of, net, train, with_adamw
from torch import nn, optim
from torch.utils.checkpoint import checkpoint
from twins import only_on, same_bits

FASTER = "foreach", "fused"
ORDINARY = [
    kind
    for kind in vars(optim).values()
    if inspect.isclass(kind) and kind not in (optim.Optimizer, optim.LBFGS, optim.SparseAdam)
]


def variants(kind):
    ways = [way for way in FASTER if way in inspect.signature(kind).parameters]
    yield pytest.param(kind, {"foreach": False} if ways else {}, id=kind.__name__)
    yield from (pytest.param(kind, {way: True}, id=f"{kind.__name__}-{way}") for way in ways)


def matrices_of(model):
    return [parameter for parameter in model.parameters() if parameter.ndim == 2]


@pytest.mark.parametrize(("kind", "options"), [variant for kind in ORDINARY for variant in variants(kind)])
@same_bits
def test_each_optimizer(offload, kind, options):
    if (kind, offload.device) == (optim.Adagrad, "cuda") and "fused" in options:
        pytest.skip("PyTorch 2.11 fuses Adagrad on the CPU alone")
    model = net()
    optimizer = kind(matrices_of(model) if kind is optim.Muon else model.parameters(), lr=1e-3, **options)
    offload(model, optimizer)
    yield train(model, optimizer, steps=2), model, optimizer


@pytest.mark.parametrize("way", FASTER)
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        (optim.Adam, {"amsgrad": True, "maximize": True, "weight_decay": 0.1}),
    ],
)
@same_bits
def test_options_and_groups(offload, kind, options, way):
    model = net()
    groups = [{"params": model[:5].parameters(), "lr": 1e-4}, {"params": model[5:-2].parameters()}]
    optimizer = kind(groups, **options, **{way: True})
    offload(model, optimizer)
    yield train(model, optimizer, steps=2)
    optimizer.add_param_group({"params": model[-2:].parameters()})
    yield train(model, optimizer, steps=2), model, optimizer


@only_on("cuda")
@pytest.mark.parametrize("way", FASTER)
@same_bits
def test_a_capturable_optimizer(offload, way):
    model, optimizer = with_adamw(capturable=True, **{way: True})
    offload(model, optimizer)
    yield train(model, optimizer), model, optimizer


@same_bits
def test_lbfgs(offload):
    def closure():
        optimizer.zero_grad()
        loss = loss_of(model)
        loss.backward()
        return loss

    model = net()
    optimizer = optim.LBFGS(model.parameters(), max_iter=3, line_search_fn="strong_wolfe")
    offload(model, optimizer, limit=7 * WEIGHTS // 2)  # each of its vectors is as large as the model
    yield [optimizer.step(closure) for _ in range(2)], model, optimizer
    offload.assert_holds(8 * WEIGHTS)


@pytest.mark.parametrize("kind", [optim.SparseAdam, optim.SGD, optim.Adagrad])
@same_bits
def test_sparse_gradients(offload, kind):
    def loss_of(tables, step):
        ids = torch.arange(step, WIDTH, 7, device=offload.device)
        return sum(table(ids) for table in tables).square().mean()

    tables = nn.ModuleList(nn.Embedding(WIDTH, WIDTH, sparse=True) for _ in range(DEPTH))
    optimizer = kind(tables.parameters())
    offload(tables, optimizer)
    with torch.sparse.check_sparse_tensor_invariants():
        yield train(tables, optimizer, loss_of=loss_of), tables, optimizer


@pytest.mark.parametrize("way", FASTER)
@same_bits
def test_state_and_gradients_from_before(offload, way):
    model, optimizer = with_adamw(**{way: True})
    train(model, optimizer, steps=1)
    loss_of(model).backward()
    offload(model, optimizer)
    offload.assert_holds(4 * WEIGHTS)
    yield model, optimizer
    yield train(model, optimizer), model, optimizer


@same_bits
def test_state_that_is_loaded_later(offload):
    model, optimizer = with_adamw()
    train(model, optimizer, steps=1)
    saved = copy.deepcopy(optimizer.state_dict())
    optimizer.state.clear()
    offload(model, optimizer)
    optimizer.load_state_dict(saved)
    yield train(model, optimizer), model, optimizer
    offload.assert_holds(3 * WEIGHTS)


@pytest.mark.filterwarnings("error:.*lr_scheduler")  # a scheduler warns if its optimizer's step was replaced
@same_bits
def test_schedulers_from_before_and_after(offload):
    model, optimizer = with_adamw()
    schedulers = [optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]
    offloaded = offload(model, optimizer)
    schedulers.append(optim.lr_scheduler.StepLR(optimizer, 2))
    for step in range(4):
        if step == 3:
            offloaded.close()
        yield train(model, optimizer, steps=1)
        for scheduler in schedulers:
            scheduler.step()
    yield model, optimizer


@same_bits
def test_hooks_run_once_a_step_and_see_all_of_it(offload):
    def look(stepped, *_):
        seen.append([parameter.sum() for parameter in stepped.param_groups[0]["params"]])

    seen = []
    model, optimizer = with_adamw(foreach=True)
    optimizer.register_step_pre_hook(look)
    offload(model, optimizer)
    optimizer.register_step_post_hook(look)
    yield train(model, optimizer, steps=2), seen


@pytest.mark.parametrize("way", FASTER)
@same_bits
def test_a_closure_runs_once_a_step(offload, way):
    def closure():
        optimizer.zero_grad(set_to_none=False)
        losses.append(loss_of(model, len(losses)))
        losses[-1].backward()
        return losses[-1]

    losses = []
    model, optimizer = with_adamw(**{way: True})
    offload(model, optimizer)
    yield optimizer.step(closure), optimizer.step(closure=closure), losses, model


@same_bits
def test_several_optimizers(offload):
    model = net()
    given = optim.AdamW(model[:9].parameters(), fused=True)
    other = optim.SGD(model[9:].parameters(), momentum=0.9, foreach=True)
    offload(model, given)
    yield train(model, given, other), model, given, other


@pytest.mark.parametrize("way", FASTER)
@same_bits
def test_an_optimizer_that_is_made_later(offload, way):
    model = net()
    offload(model)
    _, optimizer = with_adamw(model, **{way: True})
    yield train(model, optimizer), model, optimizer
    offload.assert_holds(3 * WEIGHTS)


@same_bits
def test_steps_within_the_backward_pass(offload):
    def step(parameter):
        optimizers[parameter].step()
        optimizers[parameter].zero_grad()

    model = net()
    offload(model)
    optimizers = {parameter: optim.Adam([parameter]) for parameter in model.parameters()}
    for parameter in model.parameters():
        parameter.register_post_accumulate_grad_hook(step)
    yield train(model, steps=2), model


@same_bits
def test_an_optimizer_of_the_users(offload):
    class SignDescent(optim.Optimizer):
        def step(self):
            for parameter in self.param_groups[0]["params"]:
                state = self.state[parameter]
                state["mean"] = 0.9 * state.get("mean", 0) + parameter.grad.data
                parameter.data -= 1e-3 * state["mean"].sign()

    model = net()
    optimizer = SignDescent(model.parameters(), {})
    offload(model, optimizer)
    yield train(model, optimizer), model, optimizer
    offload.assert_holds(2 * WEIGHTS)


# ---- state and copies that would be as large as the model join the pool as they are made ----


def test_state_that_is_made_outside_a_step(offload):
    model = net()
    offload(model)
    optimizer = torch.optim.Adagrad(model.parameters())
    offload.assert_holds(2 * WEIGHTS)
    assert optimizer.state


def test_state_that_an_unknown_optimizer_loads(offload):
    model, optimizer = with_adamw()
    train(model, optimizer, steps=1)
    saved = copy.deepcopy(optimizer.state_dict())
    offload(model)
    _, resumed = with_adamw(model)
    resumed.load_state_dict(saved)
    offload.assert_holds(3 * WEIGHTS)


def test_casts_that_autocast_keeps_beside_a_checkpoint(offload):
    model = net()
    offload(model)
    with torch.autocast(offload.device, torch.bfloat16):
        checkpoint(model, batch(model).requires_grad_(), use_reentrant=False)
        offload.assert_holds(3 * WEIGHTS // 2)
