"""A Llama's tokens a second on the CPU: the sample beside transformers and llama.cpp. It prints markdown."""

import argparse
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from huggingface_hub import snapshot_download
from speed import Speed, Work, median_speed

PEERS = ["transformers", "compiled", "llama.cpp"]
LEAST_VOCABULARY = 256


def run_sample(program: Path, work: Work) -> Speed:
    """Each run is a new process, so its prompt meets cold pools and caches."""
    options = [f"--model={work.folder}", f"--dtype={work.dtype}", f"--tokens={1 + work.tokens}"]
    with TemporaryDirectory() as folder:
        prompt = Path(folder, "prompt.npy")
        np.save(prompt, work.prompt)
        output = subprocess.check_output(
            [program, "generate", "--cpu", "--endless", *options, prompt],
            env=os.environ | {"XMEM_THREADS": str(work.threads)},
            text=True,
        )
    rates = dict(re.findall(r"^  (\w+) +([\d.]+) tokens a second", output, re.MULTILINE))
    return Speed(float(rates["prompt"]), float(rates["generation"]))


def measure_peers(peers: list[str], work: Work) -> Iterator[tuple[str, Speed]]:
    for peer, name in ("transformers", "transformers"), ("compiled", "transformers, compiled"):
        if peer in peers:
            from hugging_face import measure_transformers  # noqa: PLC0415

            yield name, measure_transformers(work, compiled=peer == "compiled")
    if "llama.cpp" not in peers:
        return
    if (program := shutil.which("llama-bench")) and importlib.util.find_spec("gguf"):
        from ggml import measure_llama_cpp  # noqa: PLC0415

        yield "llama.cpp", measure_llama_cpp(program, work)
    else:
        print(
            "llama.cpp is skipped: it needs llama-bench on the PATH, and the package gguf.", file=sys.stderr
        )


def print_row(work: Work, name: str, speed: Speed, ours: Speed) -> None:
    ratios = f"{ours.prompt / speed.prompt:.2f} | {ours.generation / speed.generation:.2f}"
    print(f"| {work.dtype} | {name} | {speed.prompt:,.0f} | {speed.generation:,.1f} | {ratios} |", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the sample, bin/llama")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name, or a folder")
    parser.add_argument("--dtypes", nargs="+", choices=["f32", "bf16"], default=["f32", "bf16"])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="compiling takes minutes")
    parser.add_argument("--prompt", type=int, default=512, help="its tokens, which are random")
    parser.add_argument("--tokens", type=int, default=128, help="that are generated after it")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    if min(arguments.prompt, arguments.tokens, arguments.threads, arguments.runs) < 1:
        parser.error("--prompt, --tokens, --threads and --runs must be 1 or more")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    folder = Path(arguments.model)
    if not folder.is_dir():
        folder = Path(snapshot_download(arguments.model, allow_patterns=["*.json", "*.safetensors"]))
    prompt = np.random.default_rng(0).integers(LEAST_VOCABULARY, size=arguments.prompt).tolist()

    print(f"## A Llama on the CPU\n\nTokens a second of {arguments.model}, for a prompt of {len(prompt)} and")
    print(
        f"{arguments.tokens} more after it. Threads: {arguments.threads}. Medians of {arguments.runs} runs.\n"
    )
    print("| Type | Program | Prompt | Generation | xmem's times that: prompt | Generation |")
    print("|---|---|--:|--:|--:|--:|")
    for dtype in arguments.dtypes:
        work = Work(folder, dtype, prompt, arguments.tokens, arguments.threads, arguments.runs)
        ours = median_speed(run_sample(arguments.program, work) for _ in range(work.runs))
        print_row(work, "xmem", ours, ours)
        for name, speed in measure_peers(arguments.peers, work):
            print_row(work, name, speed, ours)
    print()


if __name__ == "__main__":
    main()
