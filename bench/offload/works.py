"""transformers' Llama with random bf16 weights, and the passes that every contender runs on it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import torch
from floor import Phase, adamw_phases
from llama_peer import config_of
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AutoModelForCausalLM, DynamicCache
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding
from workload import Shape

SHIFT = 4099  # elements between the starts of two matrices in the noise


def bytes_of(module: torch.nn.Module) -> int:
    return sum(weight.nbytes for weight in module.parameters())


def new_llama(shape: Shape, device: str, place: str) -> torch.nn.Module:
    """Its matrices are windows of one vector of noise, drawn on the device. So it is made at the speed of a
    copy, and is the same in any place."""
    config = config_of(shape)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, attn_implementation="sdpa")
    model.to_empty(device=place).tie_weights()
    model.model.rotary_emb = LlamaRotaryEmbedding(config).to(place)
    weights = [weight.detach().view(-1) for weight in model.parameters() if weight.dim() > 1]
    noise = torch.empty(max(map(len, weights)) + SHIFT * len(weights), dtype=torch.bfloat16, device=device)
    noise = noise.normal_(0, config.initializer_range, generator=torch.Generator(device).manual_seed(0)).to(
        place
    )
    for index, weight in enumerate(weights):
        weight.copy_(noise.narrow(0, SHIFT * index, len(weight)))
    for scale in model.parameters():
        if scale.dim() == 1:
            scale.detach().fill_(1)
    return model


class Work(ABC):
    """`outputs` gains the loss or the logits of each pass."""

    trains = False

    def __init__(
        self, model: torch.nn.Module, optimizer: torch.optim.Optimizer | None, shape: Shape, device: str
    ) -> None:
        self.model, self.optimizer = model.train(self.trains), optimizer
        generator = torch.Generator().manual_seed(0)
        self.tokens = torch.randint(shape.vocabulary, (shape.batch, shape.positions), generator=generator).to(
            device
        )
        self.outputs: list[torch.Tensor] = []

    @abstractmethod
    def run(self) -> Iterator[None]:
        """One pass, which yields after each phase."""

    @staticmethod
    def phases(milliseconds: list[float], weights: int) -> list[Phase]:
        return [Phase(sum(milliseconds), weights, 0)]

    def repeats(self) -> bool:
        """Whether PyTorch gives the same bits every time."""
        return True


class Forward(Work):
    def run(self) -> Iterator[None]:
        with torch.no_grad():
            self.outputs.append(self.model(self.tokens, logits_to_keep=1).logits)
        yield


class Generation(Work):
    """Greedy, for one sequence. The first pass reads the prompt, and the host waits for each token."""

    PROMPT = 16
    # cuDNN's attention would make a plan for each new length.
    KERNELS = (SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH)

    def run(self) -> Iterator[None]:
        if not self.outputs:
            self.cache, self.tokens = DynamicCache(), self.tokens[:1, : self.PROMPT]
        with torch.no_grad(), sdpa_kernel(list(self.KERNELS)):
            logits = self.model(
                self.tokens, past_key_values=self.cache, use_cache=True, logits_to_keep=1
            ).logits
        self.tokens = logits.argmax(-1)
        self.outputs.append(logits.cpu())
        yield


class Training(Work):
    trains = True

    def loss(self) -> torch.Tensor:
        return self.model(self.tokens, labels=self.tokens).loss

    def run(self) -> Iterator[None]:
        assert self.optimizer
        loss = self.loss()
        self.outputs.append(loss.detach())
        yield
        loss.backward()
        yield
        self.optimizer.step()
        yield
        self.optimizer.zero_grad()

    @staticmethod
    def phases(milliseconds: list[float], weights: int) -> list[Phase]:
        forward, backward, optimizer = milliseconds
        return adamw_phases(forward, backward, optimizer, weights)

    def repeats(self) -> bool:
        """On a GPU the gradients of attention are summed in any order, even if two passes agree."""
        return bool(self.tokens.is_cpu or torch.are_deterministic_algorithms_enabled())
