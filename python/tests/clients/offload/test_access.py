"""Reading and writing data that may be away."""

import copy
import ctypes
import io
import pickle

import pytest
import torch
from nets import WEIGHTS, WIDTH, infer, loss_of, net, train, with_adamw
from twins import only_on, same_bits

import xmem


def trained(offload, **options):
    model, optimizer = with_adamw()
    offload(model, optimizer, **options)
    train(model, optimizer, steps=1)
    loss_of(model).backward()
    return model, optimizer


def through_torch_save(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


READERS = {
    "print": lambda tensor: str(tensor[:2]),
    "item": lambda tensor: tensor[3, 5].item(),
    "tolist": lambda tensor: tensor[3].tolist(),
    "cpu": lambda tensor: tensor.cpu(),
    "numpy": lambda tensor: tensor.numpy(force=True).tobytes(),
    "index": lambda tensor: tensor[[1, 7], 2:],
    "torch.tensor": lambda tensor: torch.tensor([tensor.detach()[0, 0]]),
    "storage": lambda tensor: tensor.new_empty(0).set_(tensor.untyped_storage().clone()),
    "dlpack": lambda tensor: torch.from_dlpack(tensor.detach()).clone(),
    "flush": lambda tensor: xmem.flush(tensor.detach(), xmem.Pool("cpu")),
}

COPIERS = {
    "deepcopy": copy.deepcopy,
    "pickle": lambda value: pickle.loads(pickle.dumps(value)),
    "torch.save": through_torch_save,
    "legacy torch.save": lambda value: through_torch_save(value, _use_new_zipfile_serialization=False),
}

WRITERS = {
    "data =": lambda weight, new: setattr(weight, "data", new),
    "data.copy_": lambda weight, new: weight.data.copy_(new.cpu()),
    "a row": lambda weight, new: weight.__setitem__(3, new[0]),
    "out=": lambda weight, new: torch.add(new, new, out=weight),
    "set_": lambda weight, new: weight.set_(new),
    "init": lambda weight, _: torch.nn.init.normal_(weight, std=0.01),
    "foreach": lambda weight, new: torch._foreach_add_([weight], [new]),
}

# ---- reading ----


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
@same_bits
def test_reading_weights_gradients_and_state(offload, read):
    model, optimizer = trained(offload)
    for block in model[1::3]:
        yield read(block.weight), read(block.weight.grad), read(optimizer.state[block.weight]["exp_avg"])
    yield train(model, optimizer, steps=1)


@same_bits
def test_a_state_dict_aliases_the_model(offload):
    model, optimizer = trained(offload)
    state = model.state_dict()
    yield str(model), str(state["1.weight"])
    train(model, optimizer, steps=1)
    yield state
    for tensor in state.values():
        tensor.mul_(0.5)
    yield infer(model)


@pytest.mark.parametrize("duplicate", COPIERS.values(), ids=COPIERS)
@same_bits
def test_copies_of_the_states(offload, duplicate):
    model, optimizer = trained(offload)
    copies = duplicate([model.state_dict(), optimizer.state_dict()])
    yield train(model, optimizer, steps=1), copies


@pytest.mark.parametrize("duplicate", COPIERS.values(), ids=COPIERS)
@same_bits
def test_a_copy_of_the_model_has_a_life_of_its_own(offload, duplicate):
    model, optimizer = trained(offload)
    other = duplicate(model)
    yield train(*with_adamw(other), steps=1), train(model, optimizer, steps=1), other, model


@same_bits
def test_flushing_and_saving_more_than_the_limit(offload, tmp_path):
    model, _ = trained(offload, spill_to=xmem.Pool("cpu"))
    yield xmem.flush(model.state_dict(), xmem.Pool("cpu"))
    xmem.save(model.state_dict(), tmp_path / "model.safetensors")
    yield xmem.load(tmp_path / "model.safetensors")


@same_bits
def test_safetensors(offload):
    safetensors = pytest.importorskip("safetensors.torch")
    model, _ = trained(offload)
    yield safetensors.load(safetensors.save(model.state_dict()))


@only_on("cpu")
@same_bits
def test_numpy_arrays_outlive_later_passes(offload):
    model, optimizer = with_adamw()
    with offload(model, optimizer):
        arrays = [parameter.detach().numpy() for parameter in model.parameters()]
        train(model, optimizer)
        yield [array.tobytes() for array in arrays]
        arrays[2][:] = 0
        yield infer(model)
    yield [array.tobytes() for array in arrays]


@only_on("cpu")
@same_bits
def test_reading_and_writing_through_data_ptr(offload):
    model, _ = trained(offload)
    for parameter in model.parameters():
        yield ctypes.string_at(parameter.data_ptr(), parameter.nbytes)
        ctypes.memset(parameter.data_ptr(), 0, 64)
    yield infer(model), model


# ---- writing ----


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
@same_bits
def test_writing_weights_that_were_clean(offload, write):
    model, optimizer = with_adamw()
    offload(model, optimizer)
    infer(model)
    with torch.no_grad():
        for block in model[1:]:
            write(block.weight, torch.randn(WIDTH, WIDTH, device=offload.device) / WIDTH)
    yield infer(model), train(model, optimizer, steps=1), model
    offload.assert_holds(3 * WEIGHTS)


@pytest.mark.parametrize("assign", [False, True])
@same_bits
def test_load_state_dict(offload, assign):
    model = net()
    offloaded = offload(model)
    infer(model)
    model.load_state_dict(net().to(offload.device if assign else "cpu").state_dict(), assign=assign)
    yield infer(model)
    offload.assert_holds(WEIGHTS)
    offloaded.close()
    yield model


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
@same_bits
def test_another_dtype(offload, dtype):
    model = net()
    offloaded = offload(model)
    infer(model)
    optimizer = torch.optim.SGD(model.to(dtype).parameters(), lr=0.01)
    yield train(model, optimizer), model
    offload.assert_holds(WEIGHTS // 4 * dtype.itemsize)
    offloaded.close()
    yield model


@same_bits
def test_moving_to_where_it_is(offload):
    model, optimizer = trained(offload)
    yield train(model.to(offload.device), optimizer, steps=1)
    xmem.flush([model, optimizer], offload.device)
    yield train(model, optimizer, steps=1), model
    offload.assert_holds(3 * WEIGHTS)


@same_bits
def test_resizing_a_buffer(offload):
    model = net()
    model.register_buffer("table", torch.arange(1000.0))
    offload(model)
    infer(model)
    model.table.resize_(3000)[1000:] = 1
    yield infer(model), model.table
