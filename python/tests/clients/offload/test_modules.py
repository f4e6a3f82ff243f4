"""Models that do more than call each layer once, in order."""

import random
from functools import partial

import pytest
import torch
from nets import DEPTH, LIMIT, WEIGHT, WIDTH, Block, batch, infer, loss_of, net, size_of, train, with_adamw
from torch import nn
from twins import same_bits


def stack(make, count=DEPTH):
    return nn.Sequential(*(layer for _ in range(count) for layer in make()))


def tied():
    model = net()
    model[-1].weight = model[1].weight
    return model.append(model[2])


def frozen():
    model = net()
    model[:12].requires_grad_(False)
    return model


def transposed():
    model = net()
    for block in model[1:]:
        block.weight = nn.Parameter(block.weight.detach().T)
    return model


def with_odd_members():
    model = net()
    model.empty, model.scalar = nn.Parameter(torch.empty(0)), nn.Parameter(torch.tensor(2.0))
    model.register_buffer("mask", torch.ones(3, dtype=torch.bool), persistent=False)
    model.register_buffer("absent", None)
    return model


def with_batch_norm():
    return stack(lambda: [Block(), nn.BatchNorm1d(WIDTH), nn.ReLU(inplace=True), nn.Dropout(0.1)])


def parametrized():
    norms = nn.utils.parametrizations
    return stack(lambda: [norms.weight_norm(Block()), norms.spectral_norm(Block())], DEPTH // 2)


def convolutional():
    layers = stack(lambda: [nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.GELU()])
    return nn.Sequential(nn.Unflatten(1, (32, 2, 2)), layers.to(memory_format=torch.channels_last))


class Shuffled(nn.Sequential):
    """Runs some of its layers, in another order each time."""

    def __init__(self):
        super().__init__(*net())
        self.random = random.Random(0)

    def forward(self, x):
        for layer in self.random.choices(list(self), k=self.random.randrange(8, 24)):
            x = layer(x)
        return x


class Meddling(nn.Sequential):
    """Reads its layers' weights without calling them, and replaces a buffer."""

    def __init__(self):
        super().__init__(*net()[1:])
        self.register_buffer("mean", torch.zeros(WIDTH))

    def forward(self, x):
        self.mean = 0.9 * self.mean + x.mean(0)
        for index, layer in enumerate(self):
            x = layer(x) + x @ self[-1 - index].weight.T * self[index - 1].bias[0] - self.mean
        return x


class Recurrent(nn.ModuleList):
    def __init__(self, kind):
        super().__init__(kind(WIDTH, WIDTH // 4, bidirectional=True) for _ in range(8))

    def forward(self, x):
        for layer in self:
            x = layer(x)[0].repeat(1, 2)
        return x


@pytest.mark.parametrize(
    "make",
    [
        tied,
        frozen,
        transposed,
        with_odd_members,
        with_batch_norm,
        parametrized,
        convolutional,
        Shuffled,
        Meddling,
        pytest.param(partial(Recurrent, nn.LSTM), id="LSTM"),
        pytest.param(partial(Recurrent, nn.GRU), id="GRU"),
    ],
)
@same_bits
def test_training_and_inference(offload, make):
    model, optimizer = with_adamw(make())
    offloaded = offload(model, optimizer, limit=2 * LIMIT if isinstance(model, Recurrent) else LIMIT)
    yield train(model, optimizer), infer(model.eval()), model
    offloaded.close()
    yield model, [parameter.stride() for parameter in model.parameters()]


@same_bits
def test_an_order_that_changes_once_it_has_been_learnt(offload):
    model, optimizer = with_adamw()
    offload(model, optimizer)
    yield train(model, optimizer, steps=6)
    model[1], model[-1] = model[-1], model[1]
    yield train(model, optimizer, steps=2, loss_of=lambda model, step: loss_of(model, step, (40, WIDTH)))
    yield infer(model), train(model[::2], optimizer, steps=2), model


@same_bits
def test_parameters_that_share_a_storage(offload):
    model = net()
    model[1].weight, model[-1].weight = map(nn.Parameter, torch.randn(2, WIDTH, WIDTH) / WIDTH)
    _, optimizer = with_adamw(model, foreach=True)
    offload(model, optimizer, limit=LIMIT + 2 * WEIGHT)
    yield train(model, optimizer), model


@same_bits
def test_layers_that_thaw_or_are_added(offload):
    model, optimizer = with_adamw(frozen())
    offload(model, optimizer)
    yield train(model, optimizer, steps=1)
    model.requires_grad_().append(Block().to(offload.device))
    optimizer.add_param_group({"params": model[-1].parameters()})
    yield train(model, optimizer), model
    offload.assert_holds(3 * (size_of(model) - WEIGHT))


@same_bits
def test_a_transformer_encoder_keeps_its_fast_path(offload, monkeypatch):
    def fused(*arguments, kernel=torch._transformer_encoder_layer_fwd):
        calls.append(arguments[0].is_nested)
        return kernel(*arguments)

    calls = []
    monkeypatch.setattr(torch, "_transformer_encoder_layer_fwd", fused)
    layer = nn.TransformerEncoderLayer(WIDTH // 2, 2, WIDTH, batch_first=True)
    model, optimizer = with_adamw(nn.TransformerEncoder(layer, 8))
    offload(model, optimizer)
    x = batch(model, shape=(2, 6, WIDTH // 2))
    yield train(model, optimizer, steps=2, loss_of=lambda model, _: model(x)[..., 0].square().mean())
    padding = torch.arange(6) >= torch.tensor([[6], [4]])
    with torch.no_grad():
        yield model.eval()(x), model(x, src_key_padding_mask=padding.to(x.device))
    assert calls == [False] * 8 + [True] * 8
