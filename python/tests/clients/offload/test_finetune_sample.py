"""samples/finetune.py, on a small random model in a folder."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import torch
from families import LLAMA, transformers

SAMPLE = Path(__file__).parents[4] / "samples/finetune.py"
TEXT = "the boats lay still on the grey water and an old man walked along the quay\n"


@pytest.fixture
def finetune(tmp_path, monkeypatch, capsys):
    def run(*options):
        torch.use_deterministic_algorithms(torch.cuda.is_available())
        monkeypatch.setattr(sys, "argv", [str(SAMPLE), "--model=base", "--length=16", "--batch=2", *options])
        runpy.run_path(str(SAMPLE), run_name="__main__")
        return capsys.readouterr().out

    tokenizers = pytest.importorskip("tokenizers")
    words = {word: index for index, word in enumerate(dict.fromkeys(TEXT.split()))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    monkeypatch.chdir(tmp_path)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained("base")
    torch.manual_seed(0)
    LLAMA.random().save_pretrained("base")
    Path("book.txt").write_text(TEXT * 6)
    yield run
    torch.use_deterministic_algorithms(False)


def test_it_learns_and_saves(finetune):
    output = finetune("book.txt", "tuned", "--limit=384KiB", "--epochs=2", "--rate=0.003")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert len(losses) == 6
    assert losses[-1] < losses[0]
    assert "stall" in output
    model = transformers.AutoModelForCausalLM.from_pretrained("tuned")
    ids = transformers.AutoTokenizer.from_pretrained("tuned")(TEXT, return_tensors="pt").input_ids
    assert model(ids, labels=ids).loss < losses[0] - 0.5


def test_a_folder_changes_no_bit(finetune, folder):
    finetune("book.txt", "tuned", "--limit=384KiB")
    output = finetune(
        "book.txt", "spilled", "--limit=384KiB", "--host-limit=256KiB", f"--spill-folder={folder}"
    )
    assert "from the disk" in output
    assert Path("spilled/model.safetensors").read_bytes() == Path("tuned/model.safetensors").read_bytes()


def test_a_checkpoint_with_other_names_is_left_to_transformers(finetune):
    LLAMA.random().model.save_pretrained("base")
    assert "saved in" in finetune("book.txt", "tuned", "--batch=8")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["missing.txt", "tuned"], "missing.txt"),
        (["book.txt", "book.txt"], "exists"),
        (["book.txt", "tuned", "--length=1000"], "fewer than"),
        (["book.txt", "tuned", "--limit=much"], "limit"),
        (["book.txt", "tuned", "--spill-folder=nowhere"], "nowhere"),
    ],
)
def test_it_names_what_is_wrong(finetune, options, cause):
    with pytest.raises(SystemExit, match=cause):
        finetune(*options)
