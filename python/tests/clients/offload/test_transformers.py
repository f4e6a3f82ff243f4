"""Small random models under transformers' own loops, and peft's."""

import os
from unittest import mock

import pytest
import torch
from families import FAMILIES, GRANITE, LLAMA, T5, tokens, transformers
from nets import size_of, train, with_adamw
from twins import InMemory, assert_same, same_bits, snapshot

import xmem

LIMIT = 384 << 10  # under half of each model


@pytest.mark.parametrize("checkpointed", [False, True])
@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
@same_bits
def test_training(offload, family, checkpointed):
    model, optimizer = with_adamw(family.random())
    if checkpointed:
        model.gradient_checkpointing_enable()
    offload(model, optimizer, limit=LIMIT)
    yield train(model, optimizer, steps=2, loss_of=family.loss_of), model


@same_bits
def test_experts_that_run_one_by_one(offload):
    model, optimizer = with_adamw(GRANITE.random(experts_implementation="eager"))
    offload(model, optimizer, limit=LIMIT)
    yield train(model, optimizer, loss_of=GRANITE.loss_of), model


@pytest.mark.parametrize(
    ("family", "options"),
    [
        pytest.param(LLAMA, {"do_sample": True}, id="sampling"),
        pytest.param(LLAMA, {"cache_implementation": "static", "disable_compile": True}, id="static cache"),
        pytest.param(T5, {"num_beams": 2}, id="beams"),
        pytest.param(GRANITE, {}, id="experts"),
    ],
)
@same_bits
def test_generate(offload, family, options):
    model = family.random().eval()
    offload(model, limit=LIMIT)
    prompt = tokens(offload.device)["input_ids"]
    answer = model.generate(
        prompt,
        min_new_tokens=8,
        max_new_tokens=8,
        return_dict_in_generate=True,
        output_logits=True,
        **options,
    )
    yield answer.sequences, answer.logits


@pytest.mark.parametrize("family", [LLAMA, GRANITE], ids=["tied", "experts"])
@same_bits
def test_save_pretrained(offload, family, tmp_path):
    model, optimizer = with_adamw(family.random())
    offload(model, optimizer, limit=LIMIT)
    train(model, optimizer, steps=1, loss_of=family.loss_of)
    model.save_pretrained(tmp_path)
    yield (tmp_path / "model.safetensors").read_bytes()
    yield train(model, optimizer, steps=1, loss_of=family.loss_of)


@pytest.mark.parametrize("given", [False, True], ids=["its own optimizer", "a given one"])
@same_bits
def test_trainer(offload, given, tmp_path):
    pytest.importorskip("accelerate")
    model, optimizer = with_adamw(LLAMA.random()) if given else (LLAMA.random(), None)
    offload(model, optimizer, limit=LIMIT)
    texts = [{name: ids[0] for name, ids in tokens("cpu", seed).items()} for seed in range(4)]
    with mock.patch.dict(os.environ):  # where it notes its choice of device
        arguments = transformers.TrainingArguments(
            tmp_path,
            use_cpu=offload.device == "cpu",
            max_steps=3,
            save_steps=2,
            per_device_train_batch_size=1,
            gradient_accumulation_steps=2,
            disable_tqdm=True,
            report_to="none",
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=texts, optimizers=(optimizer, None))
        yield trainer.train().training_loss, trainer.evaluate(texts)["eval_loss"], model
        yield trainer.train(resume_from_checkpoint=str(tmp_path / "checkpoint-2")).training_loss, model
    offload.assert_holds(3 * size_of(model))


@pytest.mark.parametrize("adapted", ["before", "after"])
@same_bits
def test_lora(offload, adapted, tmp_path):
    peft = pytest.importorskip("peft")
    base = LLAMA.random()
    if adapted == "after":
        offload(base, limit=LIMIT)
    model = peft.get_peft_model(base, peft.LoraConfig(target_modules="all-linear", lora_dropout=0.1))
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad])
    if adapted == "before":
        offload(model, optimizer, limit=LIMIT)
    yield train(model, optimizer, steps=2, loss_of=LLAMA.loss_of), model
    model.save_pretrained(tmp_path)
    yield (tmp_path / "adapter_model.safetensors").read_bytes()
    merged = model.merge_and_unload().eval()
    yield LLAMA.loss_of(merged, 0), merged


@pytest.mark.parametrize("family", ["decoder", "encoder-decoder"])
def test_training_from_the_meta_device_through_a_folder(offload, folder, family):
    def trained(model, move):
        optimizer = torch.optim.AdamW(model.parameters())
        move(model, optimizer, limit=size_of(model) // 3)
        return snapshot([train(model.eval(), optimizer, steps=2, loss_of=family.loss_of), model])

    family = FAMILIES[family]
    source = family.random()
    source.save_pretrained(folder.parent / "base")  # without the second names of tied weights
    with torch.device("meta"):
        model = family.random()
    pool = xmem.Pool(kind="pinned", limit=size_of(model) // 3, spill_to=folder)
    xmem.load_model(model, folder.parent / "base", pool, reread=True)
    actual = trained(model, offload)
    model.save_pretrained(folder.parent / "tuned")
    assert_same(actual, trained(source, InMemory(offload.device)))
    tuned = type(source).from_pretrained(folder.parent / "tuned")
    assert_same(snapshot(tuned.state_dict()), snapshot(source.cpu().state_dict()))
    assert pool.peak_reserved_bytes <= pool.limit
