"""Flushing PyTorch's tensors, modules and optimizers: to a host pool, and to a GPU where there is one."""

import copy
import io
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

import xmem
from xmem._torch import TORCH

torch = pytest.importorskip("torch")

HAS_GPU = torch.cuda.is_available() and xmem.gpu_count() > 0
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")

DTYPES = sorted({value for value in vars(torch).values() if isinstance(value, torch.dtype)}, key=str)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def pool(request: pytest.FixtureRequest) -> xmem.Pool:
    return xmem.Pool(request.param)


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
    assert pool.live_blocks >= len(TORCH._dtypes - {None})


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


@pytest.mark.parametrize("has_exchange", [True, False])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(pool: xmem.Pool, layout: str, has_exchange: bool, monkeypatch: pytest.MonkeyPatch) -> None:
    if has_exchange > TORCH.has_exchange or (layout == "forty axes" and not has_exchange):
        pytest.skip("this needs DLPack's table of C functions")
    monkeypatch.setattr(TORCH, "has_exchange", has_exchange)
    whole = torch.randn(2, 3, 4, 5, dtype=torch.complex64)
    expected = LAYOUTS[layout](whole.clone())
    moved = xmem.flush(LAYOUTS[layout](whole), pool)
    back = xmem.flush(LAYOUTS[layout](whole.to(pool.device)), xmem.Pool("cpu"))
    for result in moved, back:
        assert result.shape == expected.shape
        assert torch.equal(result.flatten().cpu(), expected.flatten())
    assert moved.device == torch.device(pool.device)
    assert torch.equal(LAYOUTS[layout](whole).flatten(), expected.flatten())


def test_a_flat_batch_arrives_as_any_other_nest_does(pool: xmem.Pool) -> None:
    ids, mask, nothing = torch.arange(6), torch.tensor([True, False]), torch.empty(0)
    batch = {"mask": mask, "ids": ids, "tail": ids[4:]}
    moved = xmem.flush(batch, pool)
    assert list(moved) == list(batch)
    assert batch["ids"] is ids
    assert all(torch.equal(moved[key].cpu(), batch[key]) for key in batch)
    assert storage_of(moved["tail"]) == storage_of(moved["ids"]) != storage_of(ids)
    first, _, again = xmem.flush([nothing, ids, nothing], pool)
    assert first is again
    assert xmem.flush([ids, "text"], pool)[1] == "text"
    assert xmem.flush([ids, torch.ones(2, requires_grad=True)], pool)[1].requires_grad


def test_tied_tensors_stay_tied(pool: xmem.Pool) -> None:
    matrix = torch.arange(24.0).view(4, 6)
    nest = [matrix[1:], matrix, matrix, matrix.t(), matrix.view(torch.uint8)[0, 1:], torch.ones(3)]
    rows, first, second, transposed, raw, other = xmem.flush(nest, pool)
    assert first is second
    assert len(set(map(storage_of, [rows, first, transposed, raw]))) == 1
    assert storage_of(other) != storage_of(first)
    assert pool.live_blocks == 2
    first[1, 2] = -1
    assert (rows[0, 2], transposed[2, 1], matrix[1, 2]) == (-1, -1, 8)
    assert torch.equal(raw.cpu(), nest[4])


def test_pytorch_saves_tied_results_tied(pool: xmem.Pool) -> None:
    layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))
    layers[1].weight = layers[0].weight
    file = io.BytesIO()
    torch.save(xmem.flush(layers.state_dict(), pool), file)
    file.seek(0)
    state = torch.load(file)
    assert storage_of(state["0.weight"]) == storage_of(state["1.weight"])
    layers.load_state_dict(state)


def test_a_view_that_begins_inside_a_wider_element_leaves_that_aligned(pool: xmem.Pool) -> None:
    wide = torch.arange(8.0, dtype=torch.float64)
    _, moved = xmem.flush([wide.view(torch.uint8)[3:20], wide[1:]], pool)
    assert moved.data_ptr() % 8 == 0
    assert moved.sum() == 28


def test_tied_tensors_that_were_not_aligned_arrive_aligned(pool: xmem.Pool) -> None:
    raw = torch.arange(64, dtype=torch.uint8)
    narrow = torch.frombuffer(raw.numpy(), dtype=torch.int32, offset=5, count=8)
    wide = torch.frombuffer(raw.numpy(), dtype=torch.int64, offset=9, count=4)
    sources = [raw, narrow, wide, narrow[1:], raw[8:]]
    moved = xmem.flush(sources, pool)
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


def test_autograd_sees_what_it_would_after_to(pool: xmem.Pool) -> None:
    leaf = torch.ones(3, requires_grad=True)
    parameter, frozen = torch.nn.Parameter(torch.ones(2)), torch.nn.Parameter(torch.ones(2), False)
    parameter.note = "kept"
    moved = xmem.flush([leaf, leaf * 2, parameter, frozen], pool)
    (moved[0] + moved[1].mul_(2)).sum().backward()
    assert leaf.grad.tolist() == [5, 5, 5]
    assert [(type(x), x.is_leaf, x.requires_grad) for x in moved[2:]] == [
        (torch.nn.Parameter, True, True),
        (torch.nn.Parameter, True, False),
    ]
    assert moved[2].note == "kept"
    with torch.no_grad():
        assert not xmem.flush(leaf, pool).requires_grad


def test_sparse_tensors_and_subclasses_are_left_to_pytorch(pool: xmem.Pool) -> None:
    class Marked(torch.Tensor):  # type: ignore[name-defined, misc]
        pass

    sparse, marked, plain = xmem.flush(
        [torch.eye(3).to_sparse(), torch.ones(2).as_subclass(Marked), torch.ones(2)], pool
    )
    assert torch.equal(sparse.to_dense().cpu(), torch.eye(3))
    assert type(marked) is Marked
    assert sparse.device == marked.device == plain.device
    assert pool.live_blocks == 1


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


def test_a_parameter_beside_its_module_is_still_the_modules(pool: xmem.Pool) -> None:
    model = make_model()
    _, weight, mean = xmem.flush([model, model[0].weight, model[1].running_mean], pool)
    assert weight is model[0].weight
    assert mean is model[1].running_mean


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

    class Interrupted(torch.nn.Module):  # type: ignore[name-defined, misc]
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


# ---- streams ----


@pytest.fixture(params=["default", "side"])
def stream(request: pytest.FixtureRequest) -> Any:
    return torch.cuda.Stream() if request.param == "side" else torch.cuda.default_stream()


def stall() -> None:
    """Holds up the current stream for some 50 ms."""
    torch.cuda._sleep(100_000_000)


@needs_gpu
def test_sources_arrive_with_their_final_values(stream: Any) -> None:
    with torch.cuda.stream(stream):
        on_gpu, pinned = torch.zeros(1 << 20, device="cuda"), torch.zeros(1 << 20).pin_memory()
        stall()
        assert xmem.flush(on_gpu.fill_(1), "cpu").min() == 1
        stall()
        assert xmem.flush(pinned.copy_(on_gpu, non_blocking=True), "cuda").min() == 1


@needs_gpu
@pytest.mark.parametrize("handed_over", [False, True])
def test_memory_is_not_reused_while_a_stream_reads_it(stream: Any, handed_over: bool) -> None:
    pool, ones, twos = xmem.Pool("cuda"), torch.ones(1 << 20), torch.full((1 << 20,), 2.0)
    with torch.cuda.stream(stream):
        moved = xmem.flush(ones, pool)
    with torch.cuda.stream(torch.cuda.Stream() if handed_over else stream):
        result = torch.empty_like(moved)
        stall()
        result.copy_(moved)
        del moved
        assert handed_over or not stream.query()
    with torch.cuda.stream(torch.cuda.Stream()):
        later = xmem.flush(twos, pool)
    torch.cuda.synchronize()
    assert (result.max(), later.min()) == (1, 2)


@needs_gpu
def test_dlpack_keeps_the_order_of_streams(stream: Any) -> None:
    with torch.cuda.stream(stream):
        source = torch.zeros(1 << 20, device="cuda")
        assert source.min() == 0
        stall()
        tensor = xmem.from_dlpack(source.fill_(1))
    with torch.cuda.stream(torch.cuda.Stream()):
        assert torch.from_dlpack(tensor).min() == 1


@needs_gpu
def test_a_flush_during_a_capture_is_refused() -> None:
    source, counter = torch.ones(4), torch.zeros(1, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        counter += 1
        with pytest.raises(xmem.UnsupportedError, match="captured"):
            xmem.flush(source, "cuda")
    graph.replay()
    assert (counter.item(), xmem.flush(source, "cuda").sum()) == (1, 4)
