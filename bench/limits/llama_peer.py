"""transformers' Llama with random weights and compiled layers: all on the GPU, and offloaded by FSDP2."""

from collections.abc import Iterator

import torch
from peer import measure, offload, on_the_gpu, random_tokens, release_memory
from transformers import AutoModelForCausalLM, LlamaConfig
from workload import RATE, Point, Shape

WAYS = {"all on the GPU": False, "FSDP2's offloading": True}


def config_of(shape: Shape) -> LlamaConfig:
    return LlamaConfig(
        num_hidden_layers=shape.layers,
        hidden_size=shape.width,
        intermediate_size=shape.inner,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.key_heads,
        vocab_size=shape.vocabulary,
        max_position_embeddings=shape.positions,
        tie_word_embeddings=shape.tied,
        use_cache=False,
    )


def new_model(shape: Shape, dtype: torch.dtype, *, offloads: bool) -> torch.nn.Module:
    release_memory()
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(config_of(shape), dtype=dtype, attn_implementation="sdpa")
    for layer in model.model.layers:
        layer.forward = torch.compile(layer.forward, dynamic=False)
    if offloads:
        offload([*model.model.layers, model])
    return model


def score_one_way(shape: Shape, way: str, steps: int) -> Point:
    model = new_model(shape, torch.bfloat16, offloads=WAYS[way])
    tokens = random_tokens(shape)[:, 1:].contiguous()
    with torch.no_grad():
        return measure(way, lambda: model(tokens, labels=tokens).loss, steps)


def train_one_way(shape: Shape, way: str, steps: int) -> Point:
    model = new_model(shape, torch.float32, offloads=WAYS[way]).train()
    model.gradient_checkpointing_enable({"use_reentrant": False})
    optimizer = torch.optim.AdamW(model.parameters(), lr=RATE, fused=True)
    tokens = random_tokens(shape)[:, 1:].contiguous()

    def take_step() -> None:
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return measure(f"layers recomputed, {way}", take_step, steps)


def score(shape: Shape, steps: int) -> Iterator[Point]:
    with on_the_gpu():
        yield from (score_one_way(shape, way, steps) for way in WAYS)


def train(shape: Shape, steps: int) -> Iterator[Point]:
    with on_the_gpu():
        yield from (train_one_way(shape, way, steps) for way in WAYS)
