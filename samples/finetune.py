"""Fine-tunes a language model on a text, in less memory than that takes: python3 finetune.py book.txt tuned

It needs PyTorch and transformers, and runs on the CPU if there is no GPU. With --spill-folder, the model need
not fit in the host's memory either.
"""

import argparse
import sys
import time
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from torch.utils.data import DataLoader
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

import xmem


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("text", type=Path, help="a file in UTF-8")
    parser.add_argument("output", type=Path, help="the folder to save the model in")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    parser.add_argument("--limit", default="1GiB", help="for weights, gradients, state and activations")
    parser.add_argument("--host-limit", help="for the host memory that takes what exceeds the limit")
    parser.add_argument("--spill-folder", type=Path, help="a folder on a disk, for what exceeds that too")
    parser.add_argument("--length", type=int, default=128, help="tokens in a sequence")
    parser.add_argument("--batch", type=int, default=4, help="sequences in a step")
    parser.add_argument("--epochs", type=int, default=1, help="times to go through the text")
    parser.add_argument("--rate", type=float, default=5e-5, help="the learning rate")
    options = parser.parse_args()
    if min(options.length - 1, options.batch, options.epochs) < 1:
        parser.error("--length must be at least 2, and --batch and --epochs at least 1")
    return options


def batches_of(ids: list[int], length: int, batch: int) -> DataLoader:
    if len(ids) < length:
        raise ValueError(f"the text has {len(ids)} tokens, fewer than the {length} of --length")
    return DataLoader(torch.tensor(ids).unfold(0, length, length), batch, shuffle=True)


def load(name: str, pool: xmem.Pool | None) -> torch.nn.Module:
    """Into the pool, or else onto the host."""
    folder = Path(
        name
        if Path(name).is_dir()
        else snapshot_download(name, allow_patterns=["*.json", "model*.safetensors"])
    )
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder), dtype=torch.float32)
    try:
        xmem.load_model(model, folder, pool or "cpu", progress=True)
    except (xmem.ArgumentError, xmem.FileError) as error:  # it has other names, or another format
        print(f"transformers loads the model whole, since: {str(error)[:200]}", file=sys.stderr)
        return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    if (folder / "generation_config.json").exists():
        model.generation_config = GenerationConfig.from_pretrained(folder)
    return model


def finetune(options: argparse.Namespace) -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    text = options.text.read_text(encoding="utf-8")
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    batches = batches_of(tokenizer.encode(text, verbose=False), options.length, options.batch)
    options.output.mkdir(parents=True, exist_ok=True)

    host = xmem.Pool(
        kind="pinned" if device == "cuda" else "plain",
        limit=options.host_limit,
        spill_to=options.spill_folder,
    )
    model = load(options.model, host if host.spill_to else None).train()
    optimizer = torch.optim.AdamW(model.parameters(), options.rate, fused=True)
    offloaded = xmem.offload(model, optimizer, limit=options.limit, device=device, spill_to=host)

    for epoch in range(1, options.epochs + 1):
        for step, ids in enumerate(xmem.prefetch(batches, device), 1):
            start = time.perf_counter()
            loss = model(ids, labels=ids, use_cache=False).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            line = f"epoch {epoch}  step {step}/{len(batches)}  loss {loss.item():.4f}"
            print(f"{line}  {time.perf_counter() - start:.2f} s", flush=True)
    print(offloaded)

    # Closing the handle would gather the model on the host. This saves it from where it lies.
    tied = dict(model.named_parameters(remove_duplicate=False)).keys() - dict(model.named_parameters()).keys()
    weights = {name: x for name, x in model.state_dict().items() if name not in tied}
    xmem.save(weights, options.output / "model.safetensors", {"format": "pt"})
    model.config.save_pretrained(options.output)
    model.generation_config.save_pretrained(options.output)
    tokenizer.save_pretrained(options.output)
    print(f"saved in {options.output}")


if __name__ == "__main__":
    try:
        finetune(parse_options())
    except (xmem.Error, OSError, ValueError) as error:
        sys.exit(str(error))
