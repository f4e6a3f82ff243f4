"""The call, its handle and its pool. These need PyTorch alone."""

import gc
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from nets import DEPTH, LIMIT, WEIGHT, WEIGHTS, WIDTH, batch, infer, loss_of, net, train, with_adamw
from twins import assert_same, only_on, same_bits, snapshot

import xmem
from xmem._offloading.passes import Period

LEARNT = 6  # passes after which a loop runs on its schedule

# ---- training and inference ----


@same_bits
def test_training(offload):
    model, optimizer = with_adamw()
    offload(model, optimizer)
    yield train(model, optimizer, steps=LEARNT + 2), model, optimizer
    loss_of(model).backward()
    yield model


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
@same_bits
def test_inference(offload, mode):
    model = net()
    offload(model)
    with mode():
        yield [model(batch(model, seed)) for seed in range(LEARNT + 2)]


@same_bits
def test_a_model_that_is_made_and_offloaded_in_inference_mode(offload):
    with torch.inference_mode():
        model = net()
        offload(model)
        yield infer(model)


def test_it_works_in_place(offload):
    model, optimizer = with_adamw()
    parameters = list(model.parameters())
    offload(model, optimizer)
    for old, new, stepped in zip(
        parameters, model.parameters(), optimizer.param_groups[0]["params"], strict=True
    ):
        assert old is new is stepped
        assert (type(new), new.device.type, new.is_leaf) == (torch.nn.Parameter, offload.device, True)
    assert (type(model), type(optimizer)) == (torch.nn.Sequential, torch.optim.AdamW)


# ---- the pool ----


def test_training_is_counted_and_learnt(offload):
    model, optimizer = with_adamw()
    pool = offload(model, optimizer).pool
    assert isinstance(pool, xmem.Pool)
    assert pool.device.startswith(offload.device)
    train(model, optimizer, steps=LEARNT)
    misses, went, came = pool.spill_misses, pool.spill_out_bytes, pool.spill_in_bytes
    assert misses > 0
    assert pool.stall_nanoseconds > 0
    assert pool.spilled_bytes >= 3 * WEIGHTS - LIMIT

    train(model, optimizer)
    assert pool.spill_misses == misses
    assert pool.spill_out_bytes - went >= 3 * (3 * WEIGHTS - LIMIT)
    assert pool.spill_in_bytes - came >= 3 * (3 * WEIGHTS - LIMIT)


def test_inference_is_learnt_and_moves_data_one_way(offload):
    model = net()
    pool = offload(model).pool
    infer(model, LEARNT)
    misses, went, came = pool.spill_misses, pool.spill_out_bytes, pool.spill_in_bytes
    infer(model, 4)
    assert (pool.spill_misses, pool.spill_out_bytes) == (misses, went)
    assert 4 * (WEIGHTS - LIMIT) <= pool.spill_in_bytes - came < 4 * WEIGHTS


def test_weights_that_autograd_saves_are_not_offloaded_again(offload):
    model = net().requires_grad_(False)
    pool = offload(model).pool
    infer(model)
    went = pool.spill_out_bytes
    model(batch(model).requires_grad_()).sum().backward()
    assert pool.spill_out_bytes - went < WEIGHTS / 4


@pytest.mark.parametrize("limit", [None, 8 * WEIGHTS])
def test_a_model_that_fits_stays(offload, limit):
    model, optimizer = with_adamw()
    pool = offload(model, optimizer, limit=limit).pool
    train(model, optimizer, steps=1)
    moved = pool.spill_in_bytes, pool.spill_out_bytes
    train(model, optimizer)
    assert (pool.spill_in_bytes, pool.spill_out_bytes) == moved


def test_what_joins_the_pool_leaves_it(offload):
    model, optimizer = with_adamw()
    pool = offload(model, optimizer, limit=16 * WEIGHTS).pool
    infer(model)
    weights = pool.live_bytes
    assert weights >= WEIGHTS

    def gained():
        """In models, since a batch of this shape is as large as a weight."""
        return round((pool.live_bytes - weights) / WEIGHTS)

    loss = loss_of(model, shape=(WIDTH, WIDTH))
    assert gained() == 2  # each block saves its input and its tanh
    del loss
    assert gained() == 0
    loss_of(model, shape=(WIDTH, WIDTH)).backward()
    assert gained() == 1
    optimizer.step()
    assert gained() == 3
    optimizer.zero_grad()
    assert gained() == 2
    optimizer.state.clear()
    assert gained() == 0


def test_saved_tensors_spill(offload):
    model = net()
    pool = offload(model).pool
    loss = loss_of(model, shape=(WIDTH, WIDTH))
    assert pool.spilled_bytes >= WEIGHTS + 2 * DEPTH * WEIGHT - LIMIT
    loss.backward()
    offload.assert_spilled_within_the_limit()


def test_a_long_loop_does_not_grow(offload):
    model, optimizer = with_adamw()
    host = xmem.Pool("cpu")
    offload(model, optimizer, spill_to=host)
    train(model, optimizer, steps=2 * LEARNT)
    assert 3 * WEIGHTS - LIMIT <= host.live_bytes <= host.peak_live_bytes < 4.5 * WEIGHTS


# ---- arguments ----


@pytest.mark.parametrize("limit", [f"{LIMIT >> 10}KiB", f"{LIMIT / 2**20} MiB"])
def test_a_limit_as_text(offload, limit):
    model, optimizer = with_adamw()
    pool = offload(model, optimizer, limit=limit).pool
    train(model, optimizer, steps=1)
    assert LIMIT / 2 < pool.peak_reserved_bytes <= LIMIT


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        *(("limit", bad, xmem.ArgumentError) for bad in (0, -1, 1 << 70, "", "much", "8 GiBs", "-1GiB")),
        ("limit", [LIMIT], TypeError),
        ("device", "moon", xmem.ArgumentError),
        ("spill_to", 1.5, TypeError),
        ("optimizer", "adamw", TypeError),
        ("model", {}, TypeError),
    ],
)
def test_a_bad_argument_is_named_and_changes_nothing(device, name, value, error):
    model = net()
    before = snapshot(model)
    with pytest.raises(error, match=name):
        xmem.offload(**{"model": model, "limit": LIMIT, "device": device, name: value})
    assert_same(snapshot(model), before)
    xmem.offload(model, limit=LIMIT, device=device).close()


@pytest.mark.skipif(xmem.gpu_count() > 0, reason="there is a GPU")
def test_the_default_device_is_a_gpu():
    with pytest.raises(xmem.Error, match=r"GPU|cuda"):
        xmem.offload(net())


@same_bits
def test_spill_to(offload):
    model, optimizer = with_adamw()
    host = xmem.Pool("cpu", debug=True, limit=6 * WEIGHTS)
    with offload(model, optimizer, spill_to=host):
        yield train(model, optimizer)
        host.check()
    yield model, optimizer


# ---- the handle ----


def test_printing_gives_a_lowest_limit_that_works(offload):
    model, optimizer = with_adamw(fused=True)
    with offload(model, optimizer) as offloaded:
        assert str(offloaded)
        train(model, optimizer)
        text = str(offloaded)
    assert "pass" in text
    assert "stall" in text
    lowest = re.search(r"lowest\D*([\d.]+ ?[KMG]iB)", text)
    assert lowest, text
    pool = offload(model, optimizer, limit=lowest[1]).pool
    train(model, optimizer)
    assert pool.peak_reserved_bytes < 5 * WEIGHT


@same_bits
def test_closing_leaves_an_ordinary_model_that_can_be_offloaded_again(offload):
    model, optimizer = with_adamw()
    for _ in range(2):
        offloaded = offload(model, optimizer)
        yield train(model, optimizer, steps=2)
        loss_of(model).backward()
        offloaded.close()
        offloaded.close()
        yield model, optimizer
        yield [parameter.detach().numpy().sum() for parameter in model.parameters()]
        yield train(model, optimizer, steps=1)


def test_closing_leaves_nothing_behind(device):
    def attributes():
        return [
            {name: len(value) if "hooks" in name and value else 0 for name, value in vars(part).items()}
            for part in (*model.modules(), *model.parameters(), optimizer)
        ]

    model, optimizer = with_adamw()
    before = attributes()
    offloaded = xmem.offload(model, optimizer, limit=LIMIT, device=device)
    with pytest.raises(ZeroDivisionError), offloaded as entered:
        train(model, optimizer)
        raise ZeroDivisionError
    assert entered is offloaded
    assert str(offloaded)
    assert attributes() == before
    train(model, optimizer)
    assert (offloaded.pool.live_bytes, offloaded.pool.spilled_bytes) == (0, 0)


@same_bits
def test_what_outlives_the_handle_keeps_its_values(offload):
    model = net()
    with offload(model):
        row = model[1].weight.detach()[3]
        output = model(batch(model))
        loss = output.square().mean()
    yield row.cpu(), output.cpu(), loss.cpu()


@only_on("cpu")
@same_bits
def test_a_graph_outlives_the_handle(offload):
    model = net()
    with offload(model):
        loss = loss_of(model)
    loss.backward()
    yield model


def test_the_model_stays_offloaded_without_its_handle_and_takes_its_memory_with_it(device):
    model, optimizer = with_adamw()
    host = xmem.Pool("cpu")
    pool = xmem.offload(model, optimizer, limit=LIMIT, device=device, spill_to=host).pool
    gc.collect()
    train(model, optimizer)
    assert pool.spilled_bytes >= 3 * WEIGHTS - LIMIT
    del model, optimizer
    gc.collect()
    assert (pool.live_bytes, pool.spilled_bytes, host.live_bytes) == (0, 0, 0)


# ---- other models and threads ----


@same_bits
def test_two_models_in_one_graph(offload):
    (first, first_optimizer), (second, second_optimizer) = with_adamw(), with_adamw()
    both = torch.nn.Sequential(first, second)
    with offload(second, second_optimizer):
        with offload(first, first_optimizer):
            yield train(both, first_optimizer, second_optimizer)
            yield first[1].weight @ second[1].weight
        yield train(second, second_optimizer)
    yield both


def test_an_unrelated_model_is_untouched(offload):
    def counters():
        return pool.live_bytes, pool.spilled_bytes, pool.spill_in_bytes, pool.spill_out_bytes

    model, optimizer = with_adamw()
    pool = offload(model, optimizer).pool
    train(model, optimizer, steps=1)
    before = counters()
    other, its_optimizer = with_adamw(net().to(offload.device))
    train(other, its_optimizer)
    loss = loss_of(other)
    assert loss.requires_grad
    assert counters() == before


@same_bits
def test_threads_share_a_model(offload):
    model = net()
    offload(model)
    with ThreadPoolExecutor(3) as threads:
        yield list(threads.map(lambda _: infer(model, LEARNT), range(3)))


def test_threads_take_turns_to_begin_a_pass(offload, monkeypatch):
    """Each gives the others time to come in while it ends a round."""
    inside, seen, after = [], [], Period.after

    def slowly(period, item):
        inside.append(item)
        time.sleep(0.005)
        seen.append(len(inside))
        inside.pop()
        return after(period, item)

    monkeypatch.setattr(Period, "after", slowly)
    model = net()
    offload(model)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda _: infer(model, LEARNT), range(3)))
    assert set(seen) == {1}


@same_bits
def test_threads_train_a_model_each(offload):
    def work(pair):
        with offload(*pair):
            return train(*pair), pair

    with ThreadPoolExecutor(2) as threads:
        yield list(threads.map(work, [with_adamw(), with_adamw()]))


@same_bits
def test_each_phase_on_another_thread(offload):
    def elsewhere(function, *arguments):
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(function, *arguments).result()

    model, optimizer = with_adamw()
    offloaded = elsewhere(offload, model, optimizer)
    for seed in range(2):
        elsewhere(elsewhere(loss_of, model, seed).backward)
        elsewhere(optimizer.step)
    offload.assert_holds(4 * WEIGHTS)
    elsewhere(offloaded.close)
    yield model, optimizer
