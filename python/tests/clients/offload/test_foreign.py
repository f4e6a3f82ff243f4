"""Code and memory that PyTorch's operators know nothing of."""

import ctypes
import io

import pytest
import torch
from nets import LIMIT, WEIGHTS, WIDTH, batch, infer, loss_of, net, train, with_adamw
from torch import nn
from twins import only_on, same_bits

import xmem


@pytest.mark.parametrize("export", [lambda x: x, lambda x: torch.to_dlpack(x)], ids=["protocol", "capsule"])  # noqa: PLW0108
@same_bits
def test_an_export_follows_its_weight_and_outlives_the_handle(offload, export):
    model, optimizer = with_adamw()
    with offload(model, optimizer):
        alias = torch.from_dlpack(export(model[3].weight.detach()))
        train(model, optimizer)
        yield alias
    yield alias


def test_a_weight_comes_back_once_its_export_has_gone(offload):
    model = net()
    offload(model)
    torch.from_dlpack(model[3].weight.detach())
    infer(model)
    offload.assert_holds(WEIGHTS + 16 * 4 * WIDTH)


@same_bits
def test_an_input_stays_where_its_owner_has_it(offload):
    model = net()
    offload(model)
    inputs = batch(model)
    alias = torch.from_dlpack(inputs)
    model(inputs).sum().backward()
    yield alias, alias.data_ptr() == inputs.data_ptr()


@only_on("cpu")
@same_bits
def test_an_extension_keeps_its_operands_across_other_operators(offload):
    def scaled(x, weight, scale):
        address = torch._C._data_address(scale)  # which springs no trap, as const_data_ptr does not
        result = x @ weight
        for block in model[1:]:
            block.weight.sum()
        assert torch._C._data_address(scale) == address
        return result * ctypes.c_float.from_address(address).value

    model = net()
    with torch.library._scoped_library("xmem_test", "DEF") as library:
        library.define("scaled(Tensor x, Tensor weight, Tensor scale) -> Tensor")
        library.impl("scaled", scaled, "CompositeImplicitAutograd")
        offload(model)
        for block in model[1:]:
            yield torch.ops.xmem_test.scaled(batch(model), model[1].weight, block.weight)


@same_bits
def test_a_custom_function_gets_its_own_parameter_back(offload):
    class Scaled(torch.autograd.Function):
        @staticmethod
        def forward(context, x, weight):
            context.save_for_backward(None, x, weight)
            return x @ weight

        @staticmethod
        def backward(context, gradient):
            _, x, weight = context.saved_tensors
            return gradient @ weight.T, x.T @ gradient * getattr(weight, "scale", 1)

    model = net()
    for block in model[1:]:
        block.weight.scale = 3
        block.forward = lambda x, weight=block.weight: Scaled.apply(x, weight)
    offload(model)
    loss_of(model).backward()
    yield model


@only_on("cpu")
@pytest.mark.parametrize("load", ["mapped", "from a file"])
@same_bits
def test_weights_in_a_mapped_file(offload, load, tmp_path):
    model = net()
    torch.save(model.state_dict(), tmp_path / "weights")
    model.load_state_dict(torch.load(tmp_path / "weights", mmap=True), assign=True)
    if load == "from a file":
        mapped = torch.from_file(str(tmp_path / "weights"), size=WIDTH, dtype=torch.uint8)
        model.register_buffer("mapped", mapped)
    offload(model)
    yield infer(model), model
    offload.assert_holds(WEIGHTS)


@only_on("cpu")
def test_shared_memory_is_never_taken_from_other_processes(offload):
    with pytest.raises(xmem.UnsupportedError, match="shared memory"):
        offload(net().share_memory())
    model = net()
    offload(model)
    infer(model.share_memory())
    assert all(parameter.is_shared() for parameter in model.parameters())


@only_on("cpu")
def test_weights_that_numpy_has_seen_can_be_offloaded_again(offload):
    model = net()
    with offload(model):
        assert all(parameter.detach().numpy().size for parameter in model.parameters())
    offload(model, limit=2 * LIMIT)
    infer(model)
    offload.assert_holds(WEIGHTS)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@same_bits
def test_a_scripted_model(offload):
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(16)))), file)
    model = torch.jit.load(io.BytesIO(file.getvalue()))
    offload(model)
    yield infer(model)


def test_moving_under_inference_mode_leaves_a_model_that_trains(offload):
    model, optimizer = with_adamw()
    model[1].weight.detach().numpy()  # so that it is moved on the CPU too
    with torch.inference_mode(), offload(model, optimizer):
        infer(model)
    assert not any(parameter.is_inference() for parameter in model.parameters())
    assert all(loss.isfinite() for loss in train(model, optimizer))


def test_data_parallel_is_refused(offload):
    model = net()
    offload(model)
    with pytest.raises(xmem.UnsupportedError, match="DistributedDataParallel"):
        model._replicate_for_data_parallel()
