"""Models of transformers: published ones, and small random ones of the same families."""

from typing import NamedTuple

import pytest
import torch

transformers = pytest.importorskip("transformers")

VOCABULARY = 128
LAYERS = {"hidden_size": 64, "num_hidden_layers": 6, "num_attention_heads": 4}
DECODER = LAYERS | {"vocab_size": VOCABULARY, "intermediate_size": 128, "num_key_value_heads": 2}


def tokens(device, seed=0):
    ids = torch.randint(3, VOCABULARY, (1, 8), generator=torch.Generator().manual_seed(seed)).to(device)
    return {"input_ids": ids, "labels": ids}


def pixels(device, seed=0):
    images = torch.randn(1, 3, 28, 28, generator=torch.Generator().manual_seed(seed))
    return {"pixel_values": images.to(device), "labels": torch.tensor([seed % 2], device=device)}


class Family(NamedTuple):
    task: str
    model_type: str
    small: dict
    name: str
    shallow: dict  # options that leave out the later layers of a large one
    inputs: object = tokens

    def random(self, **options):
        config = transformers.AutoConfig.for_model(self.model_type, **self.small)
        return getattr(transformers, self.task).from_config(config, **options)

    def published(self):
        try:
            return getattr(transformers, self.task).from_pretrained(self.name, **self.shallow).train()
        except OSError as error:
            pytest.skip(f"{self.name} cannot be downloaded: {error}")

    def loss_of(self, model, step):
        return model(**self.inputs(model.device, step)).loss


LLAMA = Family(
    "AutoModelForCausalLM",
    "llama",
    DECODER | {"tie_word_embeddings": True},
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    {},
)
T5 = Family(
    "AutoModelForSeq2SeqLM",
    "t5",
    {
        "vocab_size": VOCABULARY,
        "d_model": 64,
        "d_kv": 8,
        "d_ff": 128,
        "num_layers": 3,
        "decoder_start_token_id": 0,
    },
    "google-t5/t5-small",
    {},
)
DINO = Family(
    "AutoModelForImageClassification",
    "dinov2",
    LAYERS | {"image_size": 28, "patch_size": 7, "mlp_ratio": 2},
    "facebook/dinov2-small",
    {},
    pixels,
)
GRANITE = Family(
    "AutoModelForCausalLM",
    "granitemoe",
    DECODER | {"intermediate_size": 16, "num_local_experts": 8, "num_experts_per_tok": 2},
    "ibm-granite/granite-3.1-1b-a400m-instruct",
    {"num_hidden_layers": 2},
)
FAMILIES = {"decoder": LLAMA, "encoder-decoder": T5, "vision": DINO, "experts": GRANITE}
