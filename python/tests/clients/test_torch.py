"""Flushing PyTorch's tensors, modules and optimizers: to a host pool, and to a GPU where there is one."""

import copy
import importlib
import io
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import xmem

torch = pytest.importorskip("torch")

HAS_GPU = torch.cuda.is_available() and xmem.gpu_count() > 0
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")

DTYPES = sorted({value for value in vars(torch).values() if isinstance(value, torch.dtype)}, key=str)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def pool(request: pytest.FixtureRequest) -> xmem.Pool:
    return xmem.Pool(request.param)


@pytest.fixture(params=["host pool", *(pytest.param(name, marks=needs_gpu) for name in ("cuda", "GPU pool"))])
def place(request: pytest.FixtureRequest) -> Any:
    """On a GPU, the memory is PyTorch's unless a pool is named."""
    return "cuda" if request.param == "cuda" else xmem.Pool("cpu" if request.param == "host pool" else "cuda")


def bytes_of(tensor: Any) -> Any:
    return tensor.detach().reshape(-1).view(torch.uint8).cpu()


def storage_of(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


def test_every_dtype_arrives_as_itself(pool: xmem.Pool) -> None:
    dtypes = [dtype for dtype in DTYPES if not str(dtype).startswith(("torch.q", "torch.bits"))]
    sources = [torch.randint(2, (3, 32), dtype=torch.uint8).view(dtype) for dtype in dtypes]
    moved = xmem.flush(sources, pool)
    for there, back, source in zip(moved, xmem.flush(moved, "cpu"), sources, strict=True):
        assert (type(there), there.device) == (torch.Tensor, torch.device(pool.device))
        assert (back.dtype, back.shape, back.device.type) == (source.dtype, source.shape, "cpu")
        assert torch.equal(bytes_of(back), bytes_of(source))
    assert pool.live_blocks == len(dtypes)


LAYOUTS: dict[str, Callable[[Any], Any]] = {
    "scalar": lambda x: x[1, 2, 3, 4],
    "empty": lambda x: x[:, :0],
    "permuted": lambda x: x.permute(3, 0, 2, 1),
    "sliced": lambda x: x[1:, ::2, :, 1:3],
    "expanded": lambda x: x[0, 0].expand(3, 4, 5),
    "expanded with gaps": lambda x: x[0, 0, :, :1].expand(4, 2),
    "windows": lambda x: x.flatten().unfold(0, 5, 2),
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "conjugate": lambda x: x.conj(),
    "negative": lambda x: x.conj().imag,
    "forty axes": lambda x: x[0, 0, 0, ::2].view((1,) * 39 + (3,)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(pool: xmem.Pool, layout: str) -> None:
    whole = torch.randn(2, 3, 4, 5, dtype=torch.complex64)
    expected = LAYOUTS[layout](whole.clone())
    moved = xmem.flush(LAYOUTS[layout](whole), pool)
    back = xmem.flush(LAYOUTS[layout](whole.to(pool.device)), xmem.Pool("cpu"))
    for result in moved, back:
        assert result.shape == expected.shape
        assert torch.equal(result.flatten().cpu(), expected.flatten())
    assert moved.device == torch.device(pool.device)
    assert torch.equal(LAYOUTS[layout](whole).flatten(), expected.flatten())


def test_results_share_no_memory(pool: xmem.Pool) -> None:
    tokens = torch.arange(10).view(2, 5)
    batch = {"inputs": tokens[:, :-1], "labels": tokens[:, 1:], "all": tokens, "again": tokens}
    moved = xmem.flush(batch, pool)
    assert list(moved) == list(batch)
    assert batch["all"] is tokens
    moved["labels"][:, 0] = moved["again"][:, 0] = -100
    assert moved["inputs"].view(-1).tolist() == [0, 1, 2, 3, 5, 6, 7, 8]
    assert moved["all"].tolist() == tokens.tolist() == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]


def test_only_the_elements_in_view_travel(pool: xmem.Pool) -> None:
    table, direction = torch.zeros(1000, 200), "host_to_host" if pool.device == "cpu" else "host_to_gpu"
    before = xmem.traffic(direction).bytes
    mask, *columns = xmem.flush([torch.ones(1, 4).expand(3, 4), table[:, 0], table[:, :2]], pool)
    assert xmem.traffic(direction).bytes - before == 4 * (12 + 3000)
    assert [column.untyped_storage().nbytes() for column in columns] == [4000, 8000]
    mask[0, 0] = 0
    assert mask.sum() == 11


def test_tied_tensors_stay_tied(pool: xmem.Pool) -> None:
    matrix = torch.arange(24.0).view(4, 6)
    nest = [matrix[1:], matrix, matrix, matrix.t(), matrix.view(torch.uint8)[0, 1:], torch.ones(3)]
    rows, first, second, transposed, raw, other = xmem.flush(nest, pool, keep_ties=True)
    assert first is second
    assert len(set(map(storage_of, [rows, first, transposed, raw]))) == 1
    assert storage_of(other) != storage_of(first)
    assert pool.live_blocks == 2
    first[1, 2] = -1
    assert (rows[0, 2], transposed[2, 1], matrix[1, 2]) == (-1, -1, 8)
    assert torch.equal(raw.cpu(), nest[4])


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_autograd_sees_a_write_through_a_tie(place: Any, dtype: Any) -> None:
    whole = torch.arange(4.0)
    kept, written = xmem.flush([whole, whole.view(dtype)[1:]], place, keep_ties=True)
    loss = (torch.ones_like(kept, requires_grad=True) * kept).sum()
    written.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_gradients_flow_through_ties_or_fail(place: Any) -> None:
    leaf, constant = torch.ones(3, requires_grad=True), torch.ones(3)
    whole, tail, first, second = xmem.flush([leaf, leaf[1:], constant, constant[1:]], place, keep_ties=True)
    (whole.sum() + tail.sum()).backward()
    assert leaf.grad.tolist() == [1, 2, 2]
    with pytest.raises(RuntimeError, match="modified inplace"):
        tail.mul_(2)
    factor = torch.ones((), device=first.device, requires_grad=True)
    first.mul_(factor)
    assert torch.autograd.grad(second.sum(), factor)[0] == 2


def test_pytorch_saves_tied_results_tied(pool: xmem.Pool) -> None:
    layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))
    layers[1].weight = layers[0].weight
    file = io.BytesIO()
    torch.save(xmem.flush(layers.state_dict(), pool, keep_ties=True), file)
    file.seek(0)
    state = torch.load(file)
    assert storage_of(state["0.weight"]) == storage_of(state["1.weight"])
    layers.load_state_dict(state)


def test_a_view_that_begins_inside_a_wider_element_leaves_that_aligned(pool: xmem.Pool) -> None:
    wide = torch.arange(8.0, dtype=torch.float64)
    _, moved = xmem.flush([wide.view(torch.uint8)[3:20], wide[1:]], pool, keep_ties=True)
    assert moved.data_ptr() % 8 == 0
    assert moved.sum() == 28


def test_tied_tensors_that_were_not_aligned_arrive_aligned(pool: xmem.Pool) -> None:
    raw = torch.arange(64, dtype=torch.uint8)
    narrow = torch.frombuffer(raw.numpy(), dtype=torch.int32, offset=5, count=8)
    wide = torch.frombuffer(raw.numpy(), dtype=torch.int64, offset=9, count=4)
    sources = [raw, narrow, wide, narrow[1:], raw[8:]]
    moved = xmem.flush(sources, pool, keep_ties=True)
    for result, source in zip(moved, sources, strict=True):
        assert result.data_ptr() % result.element_size() == 0
        assert result.tolist() == source.tolist()
    assert storage_of(moved[0]) == storage_of(moved[4])
    assert len(set(map(storage_of, moved[1:4]))) == 1


def test_immutable_containers_keep_their_types(pool: xmem.Pool) -> None:
    kinds = pytest.importorskip("torch.fx.immutable_collections")
    moved = xmem.flush(kinds.immutable_dict(a=kinds.immutable_list([torch.ones(1), 2])), pool)
    assert (type(moved), type(moved["a"])) == (kinds.immutable_dict, kinds.immutable_list)
    assert (moved["a"][0].item(), moved["a"][1], pool.live_blocks) == (1, 2, 1)


def test_autograd_sees_what_it_would_after_to(place: Any) -> None:
    leaf = torch.ones(3, requires_grad=True)
    parameter, frozen = torch.nn.Parameter(torch.ones(3)), torch.nn.Parameter(torch.ones(2), False)
    moved = xmem.flush([leaf, leaf * 2, parameter, frozen], place)
    (moved[0] + moved[1].mul_(2) + 2 * moved[2]).sum().backward()
    assert (leaf.grad.tolist(), parameter.grad.tolist()) == ([5, 5, 5], [2, 2, 2])
    assert [(type(x), x.is_leaf, x.requires_grad) for x in moved[2:]] == [
        (torch.Tensor, False, True),
        (torch.Tensor, True, False),
    ]
    (slope,) = torch.autograd.grad(xmem.flush(leaf, place).pow(3).sum(), leaf, create_graph=True)
    assert torch.autograd.grad(slope.sum(), leaf)[0].tolist() == [6, 6, 6]
    with torch.no_grad():
        assert not xmem.flush(leaf, place).requires_grad
    with torch.inference_mode():
        assert xmem.flush(leaf, place).is_inference()


def test_a_gradient_of_none_stays_none(place: Any) -> None:
    class Stop(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())
        backward = staticmethod(lambda *_: None)

    leaf = torch.ones(2, requires_grad=True)
    Stop.apply(xmem.flush(leaf, place)).sum().backward()
    assert leaf.grad is None


def test_ties_that_were_made_without_gradients_can_take_them_later(place: Any) -> None:
    whole = torch.ones(3, dtype=torch.complex64)
    for view in whole[1:], whole.conj():
        with torch.no_grad():
            _, moved = xmem.flush([whole, view], place, keep_ties=True)
        factor = torch.ones((), device=moved.device, requires_grad=True)
        assert torch.autograd.grad(moved.mul_(factor).real.sum(), factor)[0] == len(view)


@pytest.mark.filterwarnings("ignore:Named tensors", "ignore:.*torch.jit")
def test_names_tangents_and_transforms_pass_through(place: Any) -> None:
    ones, forward = torch.ones(2), torch.autograd.forward_ad
    if hasattr(ones, "refine_names"):
        assert xmem.flush(ones.refine_names("N"), place).names == ("N",)
    with forward.dual_level():
        dual = xmem.flush(forward.make_dual(ones, 3 * ones), place)
        assert forward.unpack_dual(dual).tangent.tolist() == [3, 3]
    assert torch.func.grad(lambda x: xmem.flush(x, place).square().sum())(ones).tolist() == [2, 2]
    assert torch.vmap(lambda x: xmem.flush(x, place) + 1)(ones).tolist() == [2, 2]
    if hasattr(torch.jit, "trace"):
        assert torch.jit.trace(lambda x: xmem.flush(x, place), ones)(5 * ones).tolist() == [5, 5]


def test_results_can_grow(place: Any) -> None:
    grown, other, empty = xmem.flush([torch.ones(2), torch.zeros(2), torch.zeros(0)], place)
    assert grown.resize_(100_000)[:2].tolist() == [1, 1]
    grown.fill_(7)
    assert (other.tolist(), empty.resize_(2).fill_(3).tolist()) == ([0, 0], [3, 3])
    other.untyped_storage().resize_(0)
    assert not isinstance(place, xmem.Pool) or place.live_bytes == 0


def test_running_out_is_pytorchs_error_and_xmems(pool: xmem.Pool) -> None:
    small = xmem.Pool(pool.device, limit=4 << 20)
    for data, framework in (torch.ones(1 << 22), None), (np.ones(1 << 22), "torch"):
        with pytest.raises(torch.OutOfMemoryError, match="limit") as caught:
            xmem.flush([data], small, framework=framework)
        assert isinstance(caught.value, xmem.OutOfMemoryError)
        assert type(pickle.loads(pickle.dumps(caught.value))) is type(caught.value)
    assert small.live_bytes == 0


@pytest.mark.parametrize("left", [0, 12])
def test_a_tensor_whose_storage_has_shrunk_is_refused(pool: xmem.Pool, left: int, tmp_path: Path) -> None:
    tensor = torch.ones(4)[1:]
    tensor.untyped_storage().resize_(left)
    for call in (
        lambda: xmem.flush([tensor], pool),
        lambda: xmem.flush([tensor], pool, keep_ties=True),
        lambda: xmem.save({"w": tensor}, tmp_path / "model.safetensors"),
        lambda: xmem.from_dlpack(tensor),
    ):
        with pytest.raises(
            xmem.ArgumentError, match=f"needs 16 bytes, and its storage has been shrunk to {left}"
        ):
            call()


def test_sparse_tensors_and_subclasses_are_left_to_pytorch(pool: xmem.Pool) -> None:
    class Marked(torch.Tensor):
        pass

    sparse, marked, plain = xmem.flush(
        [torch.eye(3).to_sparse(), torch.ones(2).as_subclass(Marked), torch.ones(2)], pool
    )
    assert torch.equal(sparse.to_dense().cpu(), torch.eye(3))
    assert type(marked) is Marked
    assert sparse.device == marked.device == plain.device
    assert pool.live_blocks == 1


def test_a_lazy_clone_is_left_to_pytorch(pool: xmem.Pool) -> None:
    moved = xmem.flush(torch.arange(4)._lazy_clone(), pool)
    assert (moved.tolist(), moved.device, pool.live_blocks) == ([0, 1, 2, 3], torch.device(pool.device), 0)


def test_a_flush_that_does_not_block_gives_the_same(place: Any) -> None:
    sources = [torch.arange(6).view(2, 3).t(), torch.eye(2).to_sparse(), torch.ones(0)]
    moved = xmem.flush(sources, place, non_blocking=True)
    torch.testing.assert_close(moved, xmem.flush(sources, place), check_stride=True)


@pytest.mark.parametrize("count", [1999, 2000, 3456])
@pytest.mark.parametrize("dev_id", [-1, pytest.param(0, marks=needs_gpu)])
def test_a_long_list_arrives_in_pytorchs_own_memory(dev_id: int, count: int) -> None:
    """It calls the bridge, since a flush to the host always has a pool."""
    whole = torch.arange(3 * count)
    if dev_id == 0:
        torch.cuda.init()
    moved, _, _ = (
        importlib.import_module("xmem._bridge").tensors().flush([*whole.split(3)], dev_id, None, True)
    )
    assert torch.equal(torch.cat(moved).cpu(), whole)


def test_what_is_there_already_stays() -> None:
    tensor = torch.ones(2)
    assert xmem.flush([tensor], torch.device("cpu"))[0] is tensor


def test_numpy_arrays_can_become_tensors(pool: xmem.Pool) -> None:
    moved = xmem.flush({"a": np.arange(3), "b": torch.ones(2)}, pool, framework="torch")
    assert moved["a"].device == moved["b"].device
    assert moved["a"].tolist() == [0, 1, 2]


def test_each_result_frees_its_own_bytes(pool: xmem.Pool) -> None:
    moved = xmem.flush([torch.ones(64) for _ in range(3)], pool)
    assert [tensor.data_ptr() - moved[0].data_ptr() for tensor in moved] == [0, 256, 512]
    view = moved[1][:1]
    del moved
    assert (pool.live_bytes, view.item()) == (256, 1)
    del view
    assert pool.live_bytes == 0


def test_dlpack_shares_memory_both_ways(pool: xmem.Pool) -> None:
    source = torch.arange(6.0, device=pool.device).view(2, 3).t()
    tensor = xmem.from_dlpack(source)
    assert (tensor.device, tensor.shape, tensor.strides) == (pool.device, (3, 2), (1, 3))
    assert torch.from_dlpack(tensor).data_ptr() == source.data_ptr()
    assert np.from_dlpack(tensor, device="cpu").tolist() == source.tolist()


# ---- modules and optimizers ----


def make_model() -> Any:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 8))
    model[2].weight = model[0].weight
    return model


def train(model: Any, optimizer: Any, device: str) -> float:
    optimizer.zero_grad()
    loss = model(torch.arange(32.0, device=device).view(4, 8).sin()).square().mean()
    loss.backward()
    optimizer.step()
    return float(loss.detach())


@pytest.mark.parametrize("fused", [False, True])
def test_training_goes_on_after_a_flush_each_way(pool: xmem.Pool, fused: bool) -> None:
    model, reference = make_model(), make_model()
    optimizer, reference_optimizer = (
        torch.optim.Adam(m.parameters(), fused=fused) for m in (model, reference)
    )
    expected = [train(reference, reference_optimizer, "cpu") for _ in range(5)]
    weight = model[0].weight
    losses = [train(model, optimizer, "cpu")]
    gradient = weight.grad.clone()

    assert xmem.flush((model, optimizer), pool) == (model, optimizer)
    assert model[0].weight is model[2].weight is weight
    assert torch.equal(weight.grad.cpu(), gradient)
    assert optimizer.state[weight]["step"].device == torch.device(pool.device if fused else "cpu")
    assert pool.live_blocks == 5 * (5 if fused else 4) + 3
    losses += [train(model, optimizer, pool.device) for _ in range(2)]

    xmem.flush(model, xmem.default_pool())
    xmem.flush(optimizer, xmem.default_pool())
    assert pool.live_blocks == 0
    losses += [train(model, optimizer, "cpu") for _ in range(2)]
    assert losses == pytest.approx(expected, rel=1e-3)


def test_tied_gradients_move_when_pytorch_swaps_tensors(pool: xmem.Pool) -> None:
    model = make_model()
    train(model, torch.optim.SGD(model.parameters()), "cpu")
    weight, gradient = model[0].weight, model[0].weight.grad.clone()
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        xmem.flush(model, pool)
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    assert model[0].weight is model[2].weight is weight
    assert torch.equal(weight.grad.cpu(), gradient)
    assert pool.live_blocks == 5 * 2 + 3


def test_a_parameter_beside_its_module_is_still_the_modules(pool: xmem.Pool) -> None:
    model = make_model()
    _, weight, mean = xmem.flush([model, model[0].weight, model[1].running_mean], pool)
    assert weight is model[0].weight
    assert mean is model[1].running_mean


def test_a_modules_views_of_one_memory_stay_tied_for_autograd_too(place: Any) -> None:
    module, whole = torch.nn.Module(), torch.arange(6.0)
    module.weight = torch.nn.Parameter(whole)
    module.register_buffer("tail", whole[2:])
    _, loose = xmem.flush([module, whole], place)
    loss = module.weight.square().sum()
    module.tail.zero_()
    assert (module.weight.tolist(), loose.tolist()) == ([0, 1, 0, 0, 0, 0], [0, 1, 2, 3, 4, 5])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_module_with_its_own_to_has_that_called(pool: xmem.Pool) -> None:
    class Placed(torch.nn.Linear):
        def to(self, device):
            self.place = device
            return super().to(device)

    layer = xmem.flush(Placed(2, 2), pool)
    assert (layer.place, pool.live_blocks) == (torch.device(pool.device), 2)


def test_a_scheduler_may_come_along_with_its_optimizer(pool: xmem.Pool) -> None:
    model = make_model()
    optimizer = torch.optim.SGD(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    assert xmem.flush([model, optimizer, scheduler], pool)[2] is scheduler
    with pytest.raises(TypeError, match=r"data\[0\], a StepLR, holds a Parameter"):
        xmem.flush([scheduler], pool)


def test_a_recurrent_layer_uses_its_moved_weights(pool: xmem.Pool) -> None:
    layer, steps = torch.nn.LSTM(4, 4), torch.randn(3, 1, 4)
    expected = layer(steps)[0]
    assert torch.allclose(xmem.flush(layer, pool)(steps.to(pool.device))[0].cpu(), expected, atol=1e-2)


def test_a_lazy_module_is_made_where_it_was_sent(pool: xmem.Pool) -> None:
    layer = xmem.flush(torch.nn.LazyLinear(2), pool)
    assert layer(torch.ones(3, device=pool.device)).shape == (2,)


def addresses(model: Any) -> list[int]:
    return [tensor.data_ptr() for tensor in model.state_dict().values()]


def test_a_module_that_does_not_fit_stays_whole(pool: xmem.Pool) -> None:
    model = torch.nn.Sequential(make_model(), torch.nn.Linear(1024, 1024))
    before = addresses(model)
    with pytest.raises(xmem.OutOfMemoryError):
        xmem.flush(model, xmem.Pool(pool.device, limit=2 << 20))
    assert addresses(model) == before


def test_an_interrupt_while_tensors_are_replaced_puts_them_back(pool: xmem.Pool) -> None:
    interrupts = [KeyboardInterrupt()]

    class Interrupted(torch.nn.Module):
        def _apply(self, convert: Any) -> None:
            if interrupts:
                raise interrupts.pop()

    model = make_model()
    optimizer = torch.optim.Adam(model.parameters())
    train(model, optimizer, "cpu")
    before, state = addresses(model), copy.copy(optimizer.state[model[0].bias])
    with pytest.raises(KeyboardInterrupt):
        xmem.flush([optimizer, torch.nn.Sequential(model, Interrupted())], pool)
    assert addresses(model) == before
    assert optimizer.state[model[0].bias]["exp_avg"] is state["exp_avg"]
    train(model, optimizer, "cpu")
