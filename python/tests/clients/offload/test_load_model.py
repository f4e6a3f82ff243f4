"""xmem.load_model: onto a device, and into pools that spill."""

import copy
import json
import os
import signal

import pytest
import torch
from nets import LIMIT, WEIGHT, WEIGHTS, infer, net, train, with_adamw
from torch import nn
from twins import InMemory, assert_same, only_on, snapshot

import xmem


class Odd(nn.Module):
    """Tensors that are tied, overlapping, strided, empty, integers and scalars, and state beside them."""

    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(16, 8), nn.Linear(8, 16)
        self.head.weight = self.table.weight
        self.table.weight.note = "kept"
        self.convolution = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last).requires_grad_(False)
        self.norm = nn.BatchNorm1d(8)
        self.register_buffer("whole", torch.randn(4, 6))
        self.register_buffer("column", self.whole[:, 2])
        self.register_buffer("nothing", torch.empty(0, 3))
        self.register_buffer("ids", torch.randint(1 << 40, (5,)))
        self.extra = torch.randint(9, (2,), device="cpu")

    def get_extra_state(self):
        return self.extra

    def set_extra_state(self, state):
        self.extra = state


def on_meta(make):
    with torch.device("meta"):
        return make()


def values_of(model):
    return snapshot({name: x.cpu() for name, x in model.state_dict().items()})


def saved(model, path, without=()):
    xmem.save({name: x for name, x in model.state_dict().items() if name not in without}, path)
    return model


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def pool(folder):
    return xmem.Pool(kind="pinned", limit=LIMIT, spill_to=folder)


@pytest.fixture(params=["a device", "a pool", "a pool that spills"])
def place(request, device):
    if request.param == "a pool that spills":
        return xmem.Pool(device, limit=LIMIT, spill_to=request.getfixturevalue("pool"))
    return xmem.Pool(device) if request.param == "a pool" else device


# ---- any place ----


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
@pytest.mark.parametrize("start", ["meta", "cpu"])
def test_values_ties_and_identities(device, place, path, start, dtype):
    source = saved(Odd(), path)
    model = on_meta(Odd) if start == "meta" else Odd()
    before = [(x, x.requires_grad, x.stride()) for x in model.parameters()]
    result = xmem.load_model(model, path, place, dtype=dtype)
    assert repr(result) == "<All keys matched successfully>"
    assert_same(values_of(model), values_of(source.to(dtype) if dtype else source))
    for x, (old, requires_grad, strides) in zip(model.parameters(), before, strict=True):
        assert x is old
        assert (type(x), x.requires_grad, x.stride(), x.is_leaf) == (
            nn.Parameter,
            requires_grad,
            strides,
            True,
        )
    assert {x.device.type for x in (*model.parameters(), *model.buffers())} == {device}
    assert model.head.weight is model.table.weight
    assert model.table.weight.note == "kept"
    model.whole.fill_(3)
    assert model.column.cpu().tolist() == [3] * 4
    if isinstance(place, xmem.Pool):
        assert place.live_bytes + place.spilled_bytes > 0


@pytest.mark.parametrize("without", ["head.weight", "table.weight", "column"])
def test_a_file_needs_one_of_the_tied_names(device, path, without):
    source, model = saved(Odd(), path, [without]), on_meta(Odd)
    assert xmem.load_model(model, path, device) == ([], [])
    assert_same(values_of(model), values_of(source))


def test_what_only_the_file_ties_stays_apart(place, path):
    def make():
        return nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in range(3)))

    weight, model = torch.randn(4, 4), on_meta(make)
    xmem.save({f"{layer}.weight": weight for layer in range(3)}, path)
    xmem.load_model(model, path, place)
    model[1].weight.data.zero_()
    assert [torch.equal(layer.weight.cpu(), weight) for layer in model] == [True, False, True]


def test_the_models_dtypes_stand_without_another(place, path):
    source, model = saved(net(depth=2).bfloat16(), path), on_meta(lambda: net(depth=2))
    xmem.load_model(model, path, place)
    assert_same(values_of(model), values_of(source.float()))


@pytest.mark.parametrize("given", ["", "model.safetensors.index.json"])
def test_shards(device, tmp_path, given):
    source, model = net(depth=3), on_meta(lambda: net(depth=3))
    shards = {name: f"part-{name[0]}.safetensors" for name in source.state_dict()}
    for shard in set(shards.values()):
        saved(source, tmp_path / shard, [name for name in shards if shards[name] != shard])
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    xmem.load_model(model, tmp_path / given, device)
    assert_same(values_of(model), values_of(source))
    (tmp_path / "part-2.safetensors").unlink()
    with pytest.raises(xmem.FileError, match="part-2"):
        xmem.load_model(net(depth=3), tmp_path / given, device)


def test_a_model_with_data_is_filled_in_place(device, path):
    source, (model, optimizer) = saved(net(), path).to(device), with_adamw(net().to(device))
    addresses = [x.data_ptr() for x in model.parameters()]
    xmem.load_model(model, path)
    assert [x.data_ptr() for x in model.parameters()] == addresses
    assert_same(snapshot([train(model, optimizer), model]), snapshot([train(*with_adamw(source)), source]))


@pytest.mark.filterwarnings("error:RNN module weights")
def test_a_recurrent_layer(device, path):
    source, model = saved(nn.GRU(4, 4), path).to(device), on_meta(lambda: nn.GRU(4, 4))
    xmem.load_model(model, path, device)
    inputs = torch.ones(3, 4, device=device)
    assert_same(snapshot(model(inputs)), snapshot(source(inputs)))


def test_hooks_stay_and_modes_do_not_matter(place, path):
    saved(net(depth=1), path)
    model, seen = on_meta(lambda: net(depth=1)), []
    model[1].weight.register_hook(seen.append)
    model[1].bias.register_post_accumulate_grad_hook(seen.append)
    with torch.inference_mode(), torch.device("meta"):
        xmem.load_model(model, path, place, dtype=torch.float64)
    train(*with_adamw(model), steps=1)
    assert len(seen) == 2


@pytest.mark.filterwarnings("ignore:Sparse invariant")
def test_sparse_tensors(device, path):
    def make(layout):
        module = nn.Module()
        module.register_buffer(
            "x", torch.eye(3).mul(torch.rand(3)).to_sparse(layout=layout) if layout else torch.rand(3, 3)
        )
        return module

    source = saved(make(torch.sparse_coo), path)
    for model in make(torch.sparse_coo), on_meta(lambda: make(None)):
        xmem.load_model(model, path, device)
        assert torch.equal(model.x.cpu().to_dense(), source.x.to_dense())


# ---- what does not match ----


@only_on("cpu")
@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("wrong_shape", [True, False])
def test_mismatches_are_reported_as_by_load_state_dict(device, path, strict, wrong_shape):
    state = net(depth=2).state_dict() | {"other": torch.ones(1)}
    del state["1.bias"], state["2.weight"]
    state |= {"0.bias": torch.ones(3)} if wrong_shape else {}
    xmem.save(dict(state), path)
    model = net(depth=2)
    twin, before = copy.deepcopy(model), values_of(model)
    if strict or wrong_shape:
        with pytest.raises(RuntimeError) as expected:
            twin.load_state_dict(state, strict)
        with pytest.raises(RuntimeError) as actual:
            xmem.load_model(model, path, strict=strict)
        assert isinstance(actual.value, xmem.ArgumentError)
        assert str(actual.value) == str(expected.value)
        assert_same(values_of(model), before)
    else:
        assert xmem.load_model(model, path, strict=False) == twin.load_state_dict(state, False)
        assert_same(values_of(model), values_of(twin))


def test_what_is_missing_stays_on_meta_for_a_later_load(place, path):
    source, model = saved(net(depth=2), path, ["1.bias"]), on_meta(lambda: net(depth=2))
    assert xmem.load_model(model, path, place, dtype=torch.float64, strict=False).missing_keys == ["1.bias"]
    assert (model[1].bias.is_meta, model[1].bias.dtype) == (True, torch.float64)
    xmem.save({"1.bias": source[1].bias}, path)
    xmem.load_model(model, path, place, strict=False)
    assert_same(values_of(model), values_of(source.double()))


class Scaled(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.register_buffer("scale", torch.arange(2.0), persistent=False)


class Resettable(Scaled):
    def reset_parameters(self):
        super().reset_parameters()
        if hasattr(self, "scale"):
            self.scale.copy_(torch.arange(2.0))


def test_buffers_that_no_file_has_are_computed_or_named(device, place, path):
    torch.use_deterministic_algorithms(True)  # which writes to each new tensor
    source, model = saved(Scaled(), path), on_meta(Scaled)
    with pytest.raises(RuntimeError, match=r'not persistent.*"scale"'):
        xmem.load_model(model, path, place)
    assert model.weight.is_meta
    with pytest.warns(UserWarning, match='"scale"'):
        xmem.load_model(model, path, place, strict=False)
    model = on_meta(Resettable)
    xmem.load_model(model, path, place, dtype=torch.half)
    assert (model.scale.cpu().tolist(), model.scale.dtype, model.scale.device.type) == (
        [0, 1],
        torch.float,
        device,
    )
    assert_same(values_of(model), values_of(source.half()))


@only_on("cpu")
@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"model": {}}, TypeError, "model"),
        ({"model": nn.LazyLinear(1)}, xmem.ArgumentError, "lazy"),
        ({"path": "/no/such/file"}, FileNotFoundError, "such"),
        ({"device": "moon"}, xmem.ArgumentError, "device"),
        ({"dtype": "half"}, TypeError, "dtype"),
        ({"dtype": torch.int8}, xmem.ArgumentError, "floats"),
        ({"reread": True}, xmem.ArgumentError, "reread"),
        ({"progress": 1.5}, TypeError, "progress"),
        ({"device": xmem.Pool(limit=WEIGHTS // 2)}, xmem.OutOfMemoryError, "room"),
        ({"device": xmem.Pool(limit=WEIGHT // 2, spill_to=xmem.Pool())}, xmem.OutOfMemoryError, "bytes"),
    ],
)
def test_a_bad_argument_is_named_and_changes_nothing(device, path, options, error, cause):
    saved(net(), path)
    model = on_meta(net)
    with pytest.raises(error, match=cause):
        xmem.load_model(**{"model": model, "path": path} | options)
    assert all(x.is_meta for x in model.parameters())


@pytest.mark.parametrize("dtype", [None, torch.half])
def test_progress_and_ctrl_c(place, path, dtype, monkeypatch):
    source, model, reports = saved(net(), path), on_meta(net), []
    with pytest.raises(KeyboardInterrupt):
        xmem.load_model(
            model, path, place, dtype=dtype, progress=lambda *_: signal.raise_signal(signal.SIGINT)
        )
    assert all(x.is_meta for x in model.parameters())
    monkeypatch.setattr("xmem._filling.filling._STAGED_BYTES", 4 * WEIGHT)
    xmem.load_model(model, path, place, dtype=dtype, progress=lambda *report: reports.append(report))
    total = sum(x.nbytes for x in source.parameters())
    assert reports == sorted(reports)
    assert [report for report in reports if report[0] == report[1]] == [(total, total)]
    assert len(reports) > 3 or not dtype


# ---- offloading ----


def trained(model, optimizer):
    return snapshot([train(model, optimizer, steps=2), model, optimizer])


@pytest.mark.parametrize("reread", [False, True])
@pytest.mark.parametrize("then", ["as it is", "offload", "other memory", "another folder", "no disk"])
def test_training_what_has_been_loaded_into_a_pool(offload, pool, path, reread, then):
    device, source = offload.device, saved(net(), path)
    model, optimizer = with_adamw(on_meta(net))
    place = xmem.Pool(device, limit=LIMIT, spill_to=pool) if then == "as it is" and device != "cpu" else pool
    xmem.load_model(model, path, place, reread=reread)
    assert place.live_bytes + place.spilled_bytes >= WEIGHTS
    state, stored = model.state_dict(), pool.spill_to.live_bytes
    options = {
        "other memory": {"host_limit": LIMIT},
        "another folder": {"spill_to": pool.spill_to.folder, "host_limit": LIMIT},
        "no disk": {"spill_to": xmem.Pool()},
    }.get(then, {})
    if then != "as it is":
        below = offload(model, optimizer, **options).pool.spill_to
        assert (below is pool) == (then == "offload")
        assert_same(snapshot({name: x.cpu() for name, x in state.items()}), values_of(source))
        if reread and below.spill_to:
            assert below.spill_to.live_bytes == 0
        elif then == "offload":
            assert pool.spill_to.live_bytes <= stored + LIMIT + 8 * WEIGHT
    del state
    assert_same(trained(model, optimizer), trained(*with_adamw(source.to(device))))
    assert pool.peak_reserved_bytes <= LIMIT


def test_a_taken_over_model_is_not_copied_and_is_fetched_ahead(offload, pool, path):
    source, model = saved(net(), path), on_meta(net)
    xmem.load_model(model, path, pool, reread=True)
    assert_same(snapshot(infer(model)), snapshot(infer(source)))
    top = offload(model, limit=LIMIT // 2 + WEIGHT).pool
    infer(model, passes=6)
    misses = top.spill_misses + pool.spill_misses
    assert_same(snapshot(infer(model)), snapshot(infer(source.to(offload.device))))
    assert top.spill_misses + pool.spill_misses - misses <= 4
    assert (pool.spill_to.peak_live_bytes, pool.spill_out_bytes, top.spill_out_bytes) == (0, 0, 0)


def test_a_loaded_model_is_taken_over_with_its_state_and_new_layers(offload, pool, path):
    def program(model, move):
        optimizer = torch.optim.AdamW(model.parameters())
        train(model, optimizer, steps=1)
        torch.manual_seed(1)
        whole = nn.Sequential(model, net(depth=1))
        optimizer.add_param_group({"params": whole[1].parameters()})
        move(whole, optimizer)
        return trained(whole, optimizer)

    source, model = saved(net(), path), on_meta(net)
    xmem.load_model(model, path, pool)
    assert_same(program(model, offload), program(source, InMemory(offload.device)))


def test_a_refused_takeover_can_be_repeated(offload, pool, path):
    source, model = saved(net(), path), on_meta(net)
    xmem.load_model(model, path, pool)
    with pytest.raises(xmem.OutOfMemoryError):
        offload(model, spill_to=xmem.Pool(limit=WEIGHTS // 2))
    assert_same(snapshot(infer(model)), snapshot(infer(source)))
    with offload(model) as handle:
        assert handle.pool.spill_to is pool
    assert_same(values_of(model), values_of(source))
    assert pool.live_bytes + pool.spilled_bytes == 0


@only_on("cpu")
def test_an_address_of_a_reread_weight_is_not_the_files(device, pool, path):
    source, model = saved(net(), path), on_meta(net)
    contents = path.read_bytes()
    xmem.load_model(model, path, pool, reread=True)
    for each in model, source:
        each[3].weight.detach().numpy()[:] *= 2
    assert_same(snapshot(infer(model)), snapshot(infer(source)))
    assert path.read_bytes() == contents


def test_a_reread_checkpoint_may_be_replaced_but_not_written(device, pool, path):
    source, model = saved(net(), path), on_meta(net)
    xmem.load_model(model, path, pool, reread=True)
    xmem.offload(model, limit=LIMIT // 2, device=device)
    old = path.with_name("old")
    os.link(path, old)
    saved(net(), path)
    assert_same(values_of(model), values_of(source))
    with old.open("r+b") as file:
        file.write(b"\0")
    with pytest.raises(xmem.FileError, match="written"):
        infer(model)


@pytest.mark.parametrize("options", [{}, {"dtype": torch.float64}, {"reread": True}], ids=str)
def test_loading_into_an_offloaded_model(offload, folder, path, options):
    source, model = saved(net(), path).to(offload.device, options.get("dtype")), net()
    offload(model, limit=2 * LIMIT, spill_to=folder, host_limit=LIMIT)
    infer(model)
    xmem.load_model(model, path, **options)
    offload.assert_holds(WEIGHTS)
    assert_same(trained(*with_adamw(model)), trained(*with_adamw(source)))
    with pytest.raises(xmem.InUseError, match="offloaded"):
        xmem.load_model(model, path, xmem.Pool())


@pytest.mark.parametrize("reread", [False, True])
def test_resuming_a_nest_through_the_tiers(offload, pool, path, reread):
    source, sources_optimizer = with_adamw(net().to(offload.device))
    train(source, sources_optimizer)
    tied = torch.ones(3)
    rest = {"generator": torch.get_rng_state(), "tied": [tied, tied], "none": tied[:0], "text": "a"}
    xmem.save({"model": source.state_dict(), "optimizer": sources_optimizer.state_dict(), **rest}, path)
    model, optimizer = with_adamw(on_meta(net))
    with pytest.raises(xmem.ArgumentError, match=r'under prefix="model\."'):
        xmem.load_model(model, path, pool)
    xmem.load_model(model, path, pool, prefix="model.", reread=reread)
    handle = offload(model, optimizer)
    run = xmem.load(path, handle.pool, names=["optimizer", *rest], reread=reread)
    offload.assert_holds(3 * WEIGHTS)
    torch.set_rng_state(run["generator"])
    assert run["tied"][0].data_ptr() == run["tied"][1].data_ptr()
    optimizer.load_state_dict(run["optimizer"])
    assert_same(trained(model, optimizer), trained(source, sources_optimizer))
    offload.assert_holds(3 * WEIGHTS)
    assert pool.peak_reserved_bytes <= LIMIT


def test_a_prefix_picks_extra_state_too(place, path):
    source, model = Odd(), on_meta(Odd)
    xmem.save({"a": source.state_dict(), "b": Odd().state_dict()}, path)
    xmem.load_model(model, path, place, prefix="a.")
    assert_same(values_of(model), values_of(source))


def test_an_older_file_lacks_the_batch_counts(place, path):
    source = saved(nn.BatchNorm1d(3), path, without=["num_batches_tracked"])
    new, used = on_meta(lambda: nn.BatchNorm1d(3)), nn.BatchNorm1d(3)
    used.num_batches_tracked += 5
    assert xmem.load_model(new, path, place) == xmem.load_model(used, path, place) == ([], [])
    assert_same(values_of(new), values_of(source))
    assert used.num_batches_tracked == 5
