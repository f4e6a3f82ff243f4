"""llama.cpp, by its own llama-bench, on the same weights in the same precision."""

import json
import statistics
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
import torch
from speed import Speed, Work
from transformers import AutoModelForCausalLM


def write_gguf(work: Work, path: Path) -> None:
    """Without a tokenizer, which llama-bench does not use."""
    model = AutoModelForCausalLM.from_pretrained(work.folder, dtype=torch.float32)
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weight = parameter.detach()
        if "q_proj" in name or "k_proj" in name:  # it rotates neighbouring channels, not halves of a head
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        kind = gguf.GGMLQuantizationType[work.dtype.upper() if weight.ndim > 1 else "F32"]
        stored = gguf.quantize(weight.numpy(), kind)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def best_rate(program: str, model: Path, work: Work, test: list[str]) -> float:
    """The better of flash attention and none. Its cache stays in f16."""
    options = f"-t {work.threads} -r {work.runs} -ngl 0 -fa 0,1 -o json".split()
    done = subprocess.run([program, "-m", model, *options, *test], check=True, capture_output=True)
    return float(max(statistics.median(result["samples_ts"]) for result in json.loads(done.stdout)))


def measure_llama_cpp(program: str, work: Work) -> Speed:
    length = str(len(work.prompt))
    with TemporaryDirectory() as folder:
        model = Path(folder, "model.gguf")
        write_gguf(work, model)
        return Speed(
            best_rate(program, model, work, ["-p", length, "-n", "0"]),
            best_rate(program, model, work, ["-p", "0", "-d", length, "-n", str(work.tokens)]),
        )
