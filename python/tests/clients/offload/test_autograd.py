"""The ways in which a training loop uses autograd."""

import pytest
import torch
from nets import WEIGHTS, WIDTH, batch, infer, loss_of, net, train, with_adamw
from torch import nn
from torch.utils.checkpoint import checkpoint
from twins import same_bits


@pytest.mark.parametrize("set_to_none", [True, False])
@same_bits
def test_accumulation(offload, set_to_none):
    model, optimizer = with_adamw(foreach=True)
    offload(model, optimizer)
    for parts in 2, 3:
        for seed in range(parts):
            loss_of(model, seed).backward()
        yield model
        optimizer.step()
        optimizer.zero_grad(set_to_none)
    yield model


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("clip", [nn.utils.clip_grad_norm_, nn.utils.clip_grad_value_])
@same_bits
def test_clipping(offload, clip, foreach):
    model, optimizer = with_adamw()
    offload(model, optimizer)
    loss_of(model).backward()
    yield clip(model.parameters(), 0.01, foreach=foreach), model
    optimizer.step()
    yield model


@same_bits
def test_autocast(offload):
    model, optimizer = with_adamw()
    offload(model, optimizer)
    mixed = torch.autocast(offload.device, torch.bfloat16)
    yield train(model, optimizer, loss_of=mixed(loss_of)), model
    with mixed:  # the second pass finds the cast weights in autocast's cache
        yield infer(model)
    with mixed:
        loss = loss_of(model, 0) + loss_of(model, 1)
    loss.backward()
    yield model


@pytest.mark.parametrize("way", ["foreach", "fused"])
@same_bits
def test_a_grad_scaler_skips_the_whole_step_that_overflows(offload, way):
    model, optimizer = with_adamw(**{way: True})
    offload(model, optimizer)
    scaler = torch.amp.GradScaler(offload.device, init_scale=64, growth_interval=2)
    for step in range(4):
        with torch.autocast(offload.device, torch.float16):
            loss = loss_of(model, step)
        scaler.scale(loss).backward()
        if step == 1:
            model[-1].weight.grad[0, 0] = torch.inf
        if step == 2:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        yield loss, scaler.get_scale()
    yield model, optimizer


@pytest.mark.parametrize("reentrant", [False, True])
@same_bits
def test_checkpoints_with_dropout(offload, reentrant):
    def loss_of(model, step):
        x = model[0](batch(model, step))
        for start in range(1, len(model), 4):
            part = nn.Sequential(nn.Dropout(), *model[start : start + 4])
            x = checkpoint(part, x, use_reentrant=reentrant)
        return x.square().mean()

    model, optimizer = with_adamw()
    offload(model, optimizer)
    yield train(model, optimizer, loss_of=loss_of), model


@same_bits
def test_a_retained_graph(offload):
    model = net()
    offload(model)
    loss = loss_of(model)
    loss.backward(retain_graph=True)
    yield torch.autograd.grad(loss, list(model.parameters()), retain_graph=True)
    loss.backward()
    yield model
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


@same_bits
def test_double_backward(offload):
    def penalty(model, step):
        x = batch(model, step).requires_grad_()
        (slope,) = torch.autograd.grad(model(x).square().sum(), x, create_graph=True)
        return slope.square().mean()

    model, optimizer = with_adamw()
    offload(model, optimizer)
    yield train(model, optimizer, steps=2, loss_of=penalty), model


@pytest.mark.parametrize("changed", ["weight", "activation"])
def test_a_change_of_a_saved_tensor_is_detected(offload, changed):
    model = net()
    offload(model)
    activations = []
    model[1].register_forward_hook(lambda _module, _inputs, output: activations.append(output))
    loss = loss_of(model)
    with torch.no_grad():
        (model[2].weight if changed == "weight" else activations[0]).add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@same_bits
def test_activations_and_gradients_that_the_user_keeps(offload):
    kept = []
    model, optimizer = with_adamw()
    for block in model:
        block.register_forward_hook(lambda _module, _inputs, output: kept.append(output))
        block.register_full_backward_pre_hook(lambda _module, gradients: kept.append(gradients))
        block.weight.register_hook(kept.append)
    offload(model, optimizer)
    train(model, optimizer, steps=2, loss_of=lambda m, _: m(batch(m).requires_grad_()).square().mean())
    yield kept


@same_bits
def test_the_users_hooks_on_saved_tensors_still_run(offload):
    model = net()
    offload(model)
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.bfloat16, torch.Tensor.float):
        loss = loss_of(model)
    loss.backward()
    yield model


@same_bits
def test_a_function_of_the_users(offload):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(x)
            ctx.weight = weight
            return x @ weight

        @staticmethod
        def backward(ctx, slope):
            return slope @ ctx.weight.T, ctx.saved_tensors[0].T @ slope

    def loss_of(model, step):
        x = batch(model, step)
        for block in model[1:]:
            x = x + Product.apply(x, block.weight)
        return x.square().mean()

    model, optimizer = with_adamw()
    offload(model, optimizer)
    yield train(model, optimizer, loss_of=loss_of), model


@same_bits
def test_a_batch_that_is_saved_and_used_again(offload):
    model, optimizer = with_adamw()
    offload(model, optimizer)
    x = batch(model, shape=(WIDTH, WIDTH))
    yield train(model, optimizer, loss_of=lambda model, _: model(x.mul_(0.5)).square().mean()), x
    offload.assert_holds(3 * WEIGHTS)


@same_bits
def test_functional_transforms(offload):
    model = net()
    offload(model)
    x = batch(model)
    yield torch.vmap(model)(x)
    weights = {name: parameter.detach() for name, parameter in model.named_parameters()}
    yield torch.func.grad(lambda weights: torch.func.functional_call(model, weights, x).sum())(weights)
