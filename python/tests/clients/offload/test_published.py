"""Models from the hub. test_transformers.py has random ones of their families, which need no network."""

import pytest
import torch
from families import FAMILIES
from nets import size_of, train
from twins import only_on, same_bits


@only_on("cpu")
@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
@same_bits
def test_a_step_and_what_it_taught(offload, family):
    model = family.published()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    largest = max(parameter.nbytes for parameter in model.parameters())
    offload(model, optimizer, limit=max(size_of(model) // 4, 2 * largest + (4 << 20)))
    yield train(model, optimizer, steps=1, loss_of=family.loss_of)
    with torch.no_grad():
        yield model.eval()(**family.inputs(offload.device)).logits
