"""The Llama sample against transformers, on a published model and on small random ones of each variant."""

import json
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from transformer_samples import (
    TEXT,
    TOLERANCE,
    assert_as_near_as_pytorch,
    assert_same_greedy_tokens,
    assert_same_scores,
    assert_same_training,
    attempt,
    download,
    encode,
    figure,
    generated,
    ids_in,
    load,
    logits_of,
    losses_in,
    needs_programs,
    on_each_device,
    run,
    safetensors,
    scored,
    seed_at,
    torch,
    transformers,
)

pytestmark = needs_programs
llama = partial(run, "llama")


@pytest.fixture(autouse=True)
def one_thread() -> Iterator[None]:
    """More would mostly spin."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


# ---- real weights ----


@pytest.fixture(params=os.environ.get("XMEM_LLAMA", "HuggingFaceTB/SmolLM2-135M-Instruct").split())
def published(request: Any) -> Path:
    files = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
    return download(request.param, "model.safetensors", *files)


@pytest.fixture
def story(tmp_path: Path, published: Path) -> Path:
    (tmp_path / "story").write_text(TEXT, encoding="utf-8")
    encode(published, tmp_path / "story", tmp_path / "story.npy")
    return tmp_path / "story.npy"


@on_each_device
def test_a_real_model_agrees(tmp_path: Path, published: Path, story: Path, device: str) -> None:
    folder, text, prompt = published, story, tmp_path / "prompt.npy"
    assert assert_same_scores(folder, text, device, context=100, dtype="f32") < 5  # chance is 10.8
    assert_as_near_as_pytorch(folder, text, device, context=100, dtype="bf16")

    chat = [{"role": "user", "content": "What is the capital of France?"}]
    (tmp_path / "prompt").write_text(chat[0]["content"] + "\n")
    encode("--chat", folder, tmp_path / "prompt", prompt)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert (
        ids_in(prompt).tolist() == tokenizer.apply_chat_template(chat, add_generation_prompt=True).input_ids
    )
    assert_same_greedy_tokens(folder, prompt, device, tokens=12)
    assert "Paris" in encode("--decode", folder, tmp_path / "answer.npy")


@on_each_device
@pytest.mark.skipif(
    "XMEM_LLAMA" not in os.environ, reason="it takes half a minute; name a model in XMEM_LLAMA"
)
def test_a_real_model_trains_alike(published: Path, story: Path, device: str) -> None:
    assert_same_training(published, story, device, context=16, rate=2e-5, dtype="f32")


# ---- random weights ----

VOCABULARY = 203
SIZES = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 88,
    "num_attention_heads": 4,
    "vocab_size": VOCABULARY,
}
LLAMA3 = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4,
    "original_max_position_embeddings": 64,
}
QWEN2 = {"model_type": "qwen2", "num_key_value_heads": 2, "sliding_window": 8, "max_window_layers": 1}

VARIANTS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "nulls": dict.fromkeys(
        ["head_dim", "num_key_value_heads", "rope_scaling", "eos_token_id", "pad_token_id"]
    ),
    "grouped and tied": {"num_key_value_heads": 1, "tie_word_embeddings": True, "rms_norm_eps": 0.01},
    "wide heads and biases": {"head_dim": 24, "num_key_value_heads": 2, "attention_bias": True},
    "narrow heads": {"head_dim": 6, "mlp_bias": True, "rope_theta": 500, "sliding_window": 50},
    "new plain": {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0}, "rope_theta": 1e6},
    "oldest llama3": {"rope_scaling": {"type": "llama3", **LLAMA3}, "max_position_embeddings": 131072},
    "old llama3": {"rope_scaling": {"rope_type": "llama3", **LLAMA3}, "rope_theta": 5e5},
    "new llama3": {"rope_parameters": {"rope_type": "llama3", "rope_theta": 500, **LLAMA3}},
    "qwen2": QWEN2 | {"use_sliding_window": False, "attention_bias": False},
    "qwen2 without a layer that slides": QWEN2 | {"use_sliding_window": True, "max_window_layers": 2},
    "mistral": {"model_type": "mistral", "num_attention_heads": 16, "sliding_window": 100},
}


def write_config(folder: Path, **members: object) -> None:
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(SIZES | members))


def random_folder(folder: Path, stored: Any = torch.float32, shard: str = "1GB", **members: object) -> Path:
    """Its config has these members alone. Every weight and bias counts, and attention is sharp."""
    write_config(folder, **members)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(folder))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.2 if "self_attn" in name else 0.1)
    model.to(stored).save_pretrained(folder, max_shard_size=shard)
    (folder / "generation_config.json").unlink()
    write_config(folder, **members)
    return folder


def random_ids(path: Path, count: int) -> Path:
    np.save(path, np.random.default_rng(count).integers(VOCABULARY, size=count, dtype=np.uint8))
    return path


@pytest.fixture
def text(tmp_path: Path) -> Path:
    return random_ids(tmp_path / "text.npy", 250)


@pytest.fixture
def prompt(tmp_path: Path) -> Path:
    return random_ids(tmp_path / "prompt.npy", 9)


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    return random_folder(tmp_path / "model", num_key_value_heads=2, eos_token_id=None)


@on_each_device
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_agrees(tmp_path: Path, text: Path, prompt: Path, device: str, variant: str) -> None:
    folder = random_folder(tmp_path / "model", **VARIANTS[variant])
    assert_same_scores(folder, text, device, context=100)
    assert_same_greedy_tokens(folder, prompt, device, tokens=12)


@on_each_device
@pytest.mark.parametrize(("dtype", "name"), [("bf16", "bfloat16"), ("f16", "float16")])
def test_shards_of_narrow_floats_agree(
    tmp_path: Path, text: Path, device: str, dtype: str, name: str
) -> None:
    folder = random_folder(tmp_path / "model", getattr(torch, name), "40KB", **QWEN2)
    assert (folder / "model.safetensors.index.json").exists()
    assert_same_scores(folder, text, device, context=100, dtype="f32")
    assert_as_near_as_pytorch(folder, text, device, context=100, dtype=dtype)


def test_the_dtype_is_the_configs_or_else_the_weights(tmp_path: Path, prompt: Path) -> None:
    folder = random_folder(tmp_path / "model", torch.float16)
    for members, ending in [
        ({}, "in f16"),
        ({"torch_dtype": "bfloat16"}, "in bf16"),
        ({"torch_dtype": "bfloat16", "dtype": "float32"}, "at a time"),
    ]:
        write_config(folder, **members)
        assert llama("score", prompt, "cpu", model=folder).splitlines()[0].endswith(ending)


def test_old_buffers_and_either_of_two_tied_tensors_load(tmp_path: Path, text: Path) -> None:
    folder = random_folder(tmp_path / "model", tie_word_embeddings=True)
    expected, _ = scored(folder, text, "cpu")
    path = folder / "model.safetensors"
    tensors = safetensors.load(path.read_bytes())
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(8)
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
    for absent in ["", "model.embed_tokens.weight"]:
        safetensors.save_file({name: value for name, value in tensors.items() if name != absent}, path)
        assert scored(folder, text, "cpu")[0].equal(expected)

    tensors["lm_head.weight"][-1, -1] += 1
    safetensors.save_file(tensors, path)
    assert "tie_word_embeddings" in attempt("llama", "score", text, "cpu", model=folder).stderr


def test_many_positions_cost_nothing(tmp_path: Path, text: Path, prompt: Path) -> None:
    folder = random_folder(tmp_path / "model", max_position_embeddings=10_485_760)
    for output in [llama("score", text, "cpu", model=folder), llama("generate", prompt, "cpu", model=folder)]:
        assert figure(output, "peak live") < 2 << 20
    assert "at least 2049" in attempt("llama", "train", text, "cpu", model=folder).stderr


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"model_type": "gemma"}, '"model_type" is "gemma"'),
        ({"hidden_act": "gelu"}, '"hidden_act" is "gelu"'),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"rope_scaling": {"type": "linear", "factor": 2.0}}, '"type" is "linear"'),
        ({"rope_parameters": {"rope_type": "yarn"}}, '"rope_type" is "yarn"'),
        ({"rope_parameters": {"full_attention": {"rope_theta": 5}}}, "rope_parameters"),
        ({"rope_scaling": "llama3"}, "rope_scaling"),
        ({"rope_scaling": {"type": "llama3"}}, '"factor" is absent'),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ({"rope_theta": "1e4"}, "rope_theta"),
        ({"model_type": "mistral", "num_key_value_heads": 2, "sliding_window": 15}, "sliding_window"),
        (QWEN2 | {"use_sliding_window": True}, "sliding_window"),
        (QWEN2 | {"layer_types": ["full_attention", "linear_attention"]}, "layer_types"),
        ({"num_key_value_heads": 3}, "num_key_value_heads"),
        ({"head_dim": 15}, "head_dim"),
        ({"head_dim": 512}, "head_dim"),
        ({"attention_bias": "yes"}, "attention_bias"),
        ({"eos_token_id": ["</s>"]}, "eos_token_id"),
        ({"num_key_value_heads": 4}, "k_proj.weight does not have the shape"),
        ({"mlp_bias": True}, "has no tensor layers.0.mlp.gate_proj.bias"),
        ({"attention_dropout": 0.1}, "attention_dropout"),
    ],
)
def test_what_is_not_implemented_is_refused(folder: Path, text: Path, members: Any, cause: str) -> None:
    write_config(folder, **{"num_key_value_heads": 2} | members)
    done = attempt("llama", "train", text, "cpu", model=folder, context=16)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert cause in done.stderr


# ---- generating ----


@on_each_device
def test_a_prompt_of_several_passes_agrees(tmp_path: Path, folder: Path, device: str) -> None:
    assert_same_greedy_tokens(folder, random_ids(tmp_path / "long.npy", 530), device, tokens=4)


def test_generation_stops_at_an_end_token_or_the_last_position(folder: Path, prompt: Path) -> None:
    answer = partial(generated, folder, prompt, "cpu", tokens=12)
    whole = answer()
    assert len(set(whole[:6])) == 6
    write_config(folder, num_key_value_heads=2, eos_token_id=whole[2], max_position_embeddings=16)
    assert answer() == whole[:3]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [VOCABULARY, whole[5]]}))
    assert answer() == whole[:6]
    assert answer(endless=True) == whole[:8]


@on_each_device
@pytest.mark.parametrize(
    "options", [{"temperature": 0.6}, {"top_k": 5}, {"temperature": 1.5, "top_k": 30, "top_p": 0.5}], ids=str
)
def test_draws_follow_transformers_shares(folder: Path, prompt: Path, device: str, options: Any) -> None:
    """Each token is where the seed's number falls among the shares, from the greatest down."""
    answer = generated(folder, prompt, device, tokens=40, seed=3, **options)
    logits = logits_of(load(folder), np.append(ids_in(prompt), answer), 100)[-len(answer) :]
    for warper in [
        transformers.TemperatureLogitsWarper(options.get("temperature", 1.0)),
        transformers.TopKLogitsWarper(options.get("top_k", VOCABULARY)),
        transformers.TopPLogitsWarper(options.get("top_p", 1.0)),
    ]:
        logits = warper(None, logits)
    shares, tokens = logits.double().softmax(1).sort(descending=True)
    chances = torch.tensor([[seed_at(3, number) / 2**64] for number in range(len(answer))])
    assert answer == tokens.gather(1, (shares.cumsum(1) < chances).sum(1, keepdim=True)).ravel().tolist()


# ---- training ----


@on_each_device
@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16"])
@pytest.mark.parametrize("variant", ["grouped and tied", "qwen2"])
def test_training_agrees(tmp_path: Path, text: Path, device: str, variant: str, dtype: str) -> None:
    members = VARIANTS[variant] | {"pad_token_id": int(ids_in(text)[100]), "own": [0.1 + 0.2]}
    folder = random_folder(tmp_path / "model", torch.bfloat16, **members)
    (folder / "tokenizer.model").write_text("pieces")
    options = {"context": 40, "accumulate": 2, "rate": 1e-3, "clip": 0.5, "dtype": dtype}
    tolerance = {"f32": TOLERANCE, "bf16": 0.02, "f16": 0.003}[dtype]
    assert_same_training(folder, text, device, tolerance, **options)
    assert json.loads((tmp_path / "saved/config.json").read_text()).items() >= members.items()
    assert (tmp_path / "saved/tokenizer.model").read_text() == "pieces"


def test_transformers_loads_a_run_from_random(tmp_path: Path, text: Path) -> None:
    sizes = {"layers": 2, "width": 48, "heads": 6, "key_heads": 2, "head_width": 10, "inner": 50}
    llama("train", text, "cpu", context=16, steps=3, rate=0.01, save=tmp_path / "saved", **sizes)
    assert_same_scores(tmp_path / "saved", text, "cpu", context=100)


# ---- limits ----


@on_each_device
@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16"])
def test_twice_the_largest_tensor_changes_no_bit(
    tmp_path: Path, prompt: Path, device: str, dtype: str
) -> None:
    words, width = 8192, 64
    sizes = {"vocabulary": words, "width": width, "layers": 2, "heads": 8, "key_heads": 2}
    sizes |= {} if dtype == "f32" else {"tied": True}
    recipe = {"batch": 2, "context": 4, "accumulate": 2, "clip": 1, "dtype": dtype, "steps": 3}
    limit = 2 * words * width * 4 >> 20
    free, tight = tmp_path / "free", tmp_path / "tight"
    whole = llama("train", prompt, device, save=free, **sizes, **recipe)
    first = llama("train", prompt, device, save=tight, limit=limit, **sizes, **recipe | {"steps": 2})
    second = llama("train", prompt, device, resume=tight, limit=limit, steps=3, recompute=1)
    assert losses_in(first + second) == losses_in(whole)
    assert (free / "model.safetensors").read_bytes() == (tight / "model.safetensors").read_bytes()
    assert figure(first, "peak reserved") <= limit << 20

    limit = limit if dtype == "f32" else limit // 2
    logits, output = scored(free, prompt, device, dtype=dtype, limit=limit)
    assert logits.equal(scored(free, prompt, device, dtype=dtype)[0])
    assert figure(output, "peak reserved") <= limit << 20
    answer = partial(generated, free, prompt, device, dtype=dtype, tokens=5, top_p=0.9)
    assert answer(limit=limit) == answer()
