"""Compiled code, which reads memory without the dispatcher."""

import pytest
import torch
import torch._inductor.config
from nets import WEIGHTS, WIDTH, infer, loss_of, net, train, with_adamw
from twins import compare, only_on, same_bits

import xmem


@pytest.fixture(autouse=True)
def compile_quickly():
    """With no pool of workers, and no vector code, whose headers take long."""
    options = {"compile_threads": 1, "cpp.simdlen": 1, "cpp.vec_isa_ok": True, "cpp.cxx": (None, "c++")}
    with torch._inductor.config.patch(options):
        yield


def compile_in_place(model):
    for block in model[1:]:
        block.compile(fullgraph=True)


def wrap(model):
    for index in range(1, len(model)):
        model[index] = torch.compile(model[index])


@same_bits
def test_blocks_that_are_compiled_for_any_shape(offload):
    torch.compiler.reset()
    model, optimizer = with_adamw()
    offload(model, optimizer)
    for block in model[1:]:
        block.compile(dynamic=True, backend="aot_eager")
    yield train(model, optimizer, loss_of=lambda model, step: loss_of(model, step, (4 + step, WIDTH))), model


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("compile_blocks", [compile_in_place, wrap])
@same_bits
def test_compiled_blocks(offload, compile_blocks, when):
    torch.compiler.reset()
    statistics = torch._dynamo.utils.counters["stats"]
    statistics.clear()
    model, optimizer = with_adamw()
    if when == "before":
        compile_blocks(model)
    offload(model, optimizer)
    if when == "after":
        compile_blocks(model)
    yield train(model, optimizer), infer(model), model
    offload.assert_holds(3 * WEIGHTS)
    assert statistics["unique_graphs"] == 2  # one trains and one infers, for all of the blocks


def test_a_compiled_model_that_cannot_fit_is_right_or_refused(offload):
    def program(offload):
        torch.compiler.reset()
        model = net()
        offload(model)
        yield infer(torch.compile(model))

    try:
        compare(program, offload)
    except xmem.OutOfMemoryError as refusal:
        assert "compil" in str(refusal)


@only_on("cuda")
@same_bits
def test_a_triton_kernel_in_a_function(offload):
    from triton_scale import Scale  # noqa: PLC0415

    model, optimizer = with_adamw(torch.nn.Sequential(*(Scale() for _ in range(16))))
    offload(model, optimizer)
    yield train(model, optimizer, steps=7), infer(model), model
