"""transformers, in a bare loop that has none of the overhead of its `generate`."""

import time
from collections.abc import Callable
from typing import Any

import torch
from speed import Speed, Work, median_speed
from transformers import AutoModelForCausalLM, DynamicCache, StaticCache


def run_once(forward: Callable[..., Any], cache: object, work: Work) -> Speed:
    def choose_after(tokens: torch.Tensor, start: int) -> torch.Tensor:
        positions = torch.arange(start, start + tokens.shape[1])[None]
        output = forward(input_ids=tokens, position_ids=positions, cache=cache, logits_to_keep=1)
        return output.logits.argmax(-1)

    began = time.perf_counter()
    token = choose_after(torch.tensor([work.prompt]), 0)
    first_at = time.perf_counter()
    for done in range(work.tokens):
        token = choose_after(token, len(work.prompt) + done)
    return Speed(len(work.prompt) / (first_at - began), work.tokens / (time.perf_counter() - first_at))


def measure_transformers(work: Work, compiled: bool) -> Speed:
    """Compiled, it has a static cache, frozen and prepacked weights, and a wrapper in C++."""
    torch.set_num_threads(work.threads)
    dtype = {"f32": torch.float32, "bf16": torch.bfloat16}[work.dtype]
    model = AutoModelForCausalLM.from_pretrained(work.folder, dtype=dtype, attn_implementation="sdpa").eval()
    config = model.config
    static = StaticCache(config=config, max_cache_len=len(work.prompt) + work.tokens)
    forward = model.forward
    if compiled:
        torch.compiler.reset()
        static.early_initialization(1, config.num_key_value_heads, config.head_dim, dtype, model.device)
        forward = torch.compile(forward, dynamic=False, options={"freezing": True, "cpp_wrapper": True})

    speeds = []
    with torch.no_grad():
        for _ in range(1 + work.runs):
            static.reset()
            speeds.append(run_once(forward, static if compiled else DynamicCache(config=config), work))
    return median_speed(speeds[1:])
