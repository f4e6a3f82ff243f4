"""Writes a text's token ids to an .npy file, with the tokenizer in a Hugging Face folder.

It needs NumPy and the package `tokenizers`.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from tokenizers import ByteLevelBPETokenizer, Tokenizer


def read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        sys.exit(f"{path} is not UTF-8: {error}")


def tokenizer_in(folder: Path) -> Tokenizer:
    if (folder / "tokenizer.json").is_file():
        tokenizer = Tokenizer.from_str(read(folder / "tokenizer.json"))
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer
    if not ((folder / "vocab.json").is_file() and (folder / "merges.txt").is_file()):
        sys.exit(f"{folder} has neither tokenizer.json, nor vocab.json and merges.txt")
    lines = read(folder / "merges.txt").split("\n")
    merges = [tuple(line.split(" ")) for line in lines if line and not line.startswith("#version")]
    tokenizer = ByteLevelBPETokenizer(json.loads(read(folder / "vocab.json")), merges)
    if tokenizer.token_to_id("<|endoftext|>") is not None:
        tokenizer.add_special_tokens(["<|endoftext|>"])
    if (folder / "added_tokens.json").is_file():
        added = json.loads(read(folder / "added_tokens.json"))
        tokenizer.add_tokens(sorted(added, key=added.get))
    return tokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "text", type=Path, help="in UTF-8; a byte order mark and the CR of each CRLF are dropped"
    )
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    try:
        tokenizer = tokenizer_in(arguments.folder)
    except Exception as error:  # tokenizers raises nothing narrower
        sys.exit(f"the tokenizer in {arguments.folder} cannot be read: {error}")
    try:
        ids = tokenizer.encode(read(arguments.text)).ids
        with arguments.output.open("wb") as output:
            np.save(output, np.array(ids, np.min_scalar_type(tokenizer.get_vocab_size() - 1)))
    except OSError as error:
        sys.exit(str(error))
    print(f"{len(ids):,} tokens")


if __name__ == "__main__":
    main()
