"""Turns a text into an .npy file of token ids, or back, with the tokenizer in a Hugging Face folder.

It needs NumPy and the package `tokenizers`, and for --chat `transformers` and `jinja2`.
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


def as_chat(folder: Path, message: str) -> str:
    from transformers import AutoTokenizer  # noqa: PLC0415

    chat = [{"role": "user", "content": message}]
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return str(tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False))


def encode(tokenizer: Tokenizer, text: str, output: Path, *, adds_special_tokens: bool) -> None:
    ids = tokenizer.encode(text, add_special_tokens=adds_special_tokens).ids
    with output.open("wb") as file:
        np.save(file, np.array(ids, np.min_scalar_type(max(tokenizer.get_vocab().values()))))
    print(f"{len(ids):,} tokens")


def decode(tokenizer: Tokenizer, path: Path, output: Path | None) -> None:
    try:
        ids = np.load(path).ravel()
    except (ValueError, EOFError, AttributeError):
        sys.exit(f"{path} is not a whole .npy file")
    if ids.dtype.kind not in "iu":
        sys.exit(f"{path} holds {ids.dtype}, but tokens are integers")
    if unknown := set(ids.tolist()) - set(tokenizer.get_vocab().values()):
        sys.exit(f"{path} has the token {min(unknown)}, which the tokenizer lacks")
    text = tokenizer.decode(ids.tolist())
    if output:
        output.write_text(text, encoding="utf-8")
    else:
        print(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "input", type=Path, help="a text is in UTF-8; a byte order mark and the CR of each CRLF are dropped"
    )
    parser.add_argument("output", type=Path, nargs="?", help="without it, --decode prints the text")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--chat", action="store_true", help="make the text a user's turn in the model's chat")
    mode.add_argument("--decode", action="store_true", help="turn ids into text, without special tokens")
    arguments = parser.parse_intermixed_args()
    if not (arguments.output or arguments.decode):
        parser.error("name the .npy file to write")
    try:
        tokenizer = tokenizer_in(arguments.folder)
    except Exception as error:  # tokenizers raises nothing narrower
        sys.exit(f"the tokenizer in {arguments.folder} cannot be read: {error}")
    try:
        if arguments.decode:
            decode(tokenizer, arguments.input, arguments.output)
        else:
            text = read(arguments.input)
            text = as_chat(arguments.folder, text.removesuffix("\n")) if arguments.chat else text
            encode(tokenizer, text, arguments.output, adds_special_tokens=not arguments.chat)
    except (OSError, ValueError, ImportError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
