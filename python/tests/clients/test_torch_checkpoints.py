"""A training run in one file, and nests of PyTorch's tensors."""

import random
from collections import Counter, OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import xmem

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors")
reference = pytest.importorskip("safetensors.torch")

needs_gpu = pytest.mark.skipif(not (torch.cuda.is_available() and xmem.gpu_count()), reason="there is no GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=needs_gpu)])


@pytest.fixture
def path(tmp_path: Path) -> Path:
    return tmp_path / "run.safetensors"


def new_model() -> Any:
    nn = torch.nn
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 8))
    model[3].weight = model[0].weight
    return model


class Run:
    """Each step depends on every generator."""

    def __init__(self, seed: int, device: str, fused: bool) -> None:
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
        self.device, self.generator = device, np.random.default_rng(seed)
        self.model = new_model().to(device)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), fused=fused or None)
        self.scheduler = torch.optim.lr_scheduler.MultiStepLR(self.optimizer, [2, 5, 5])
        self.scaler = torch.amp.GradScaler(torch.device(device).type, growth_interval=2)
        self.parts = {name: getattr(self, name) for name in ("model", "optimizer", "scheduler", "scaler")}

    def step(self) -> float:
        noise = random.gauss(0, 1) + np.random.randn() + self.generator.random(dtype="f4")
        inputs = torch.randn(4, 8).to(self.device) + torch.randn(4, 8, device=self.device)
        loss = (self.model(inputs) - noise).square().mean()
        self.optimizer.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.scheduler.step()
        return loss.item()

    def state(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self.parts.items()} | {
            "python": random.getstate(),
            "numpy": (np.random.get_state(), self.generator.bit_generator.state),
            "torch": torch.get_rng_state(),
            "cuda": None if self.device == "cpu" else torch.cuda.get_rng_state(),
        }

    def resume(self, state: dict[str, Any]) -> None:
        for name, part in self.parts.items():
            part.load_state_dict(state[name])
        random.setstate(state["python"])
        np.random.set_state(state["numpy"][0])
        self.generator.bit_generator.state = state["numpy"][1]
        torch.set_rng_state(state["torch"])
        if state["cuda"] is not None:
            torch.cuda.set_rng_state(state["cuda"])


@on_each_device
@pytest.mark.parametrize("fused", [False, True])
def test_a_resumed_run_has_the_same_bits(path: Path, device: str, fused: bool) -> None:
    def finish(run: Run) -> tuple[list[float], bytes]:
        losses = [run.step() for _ in range(4)]
        xmem.save(run.state(), path.with_name("end.safetensors"))
        return losses, path.with_name("end.safetensors").read_bytes()

    first = Run(1, device, fused)
    for _ in range(3):
        first.step()
    xmem.save(first.state(), path)
    expected = finish(first)
    for place in dict.fromkeys(["cpu", device]):
        second, state = Run(2, device, fused), xmem.load(path, place)
        assert type(state["scheduler"]["milestones"]) is Counter
        assert state["model"]["0.weight"].device == torch.device(place)
        assert state["optimizer"]["state"][0]["step"].device == torch.device(place if fused else "cpu")
        second.resume(state)
        assert finish(second) == expected


@needs_gpu
def test_what_must_stay_on_the_host_does(path: Path) -> None:
    nest = {
        "w": torch.ones(16),
        "rng": torch.get_rng_state(),
        "o": {"step": torch.tensor(3.0)},
        "n": np.ones(2),
    }
    xmem.save(nest, path)
    for place in "cuda:0", xmem.Pool("cuda:0"):
        loaded = xmem.load(path, place)
        assert [x.is_cuda for x in (loaded["w"], loaded["rng"], loaded["o"]["step"])] == [True, False, False]
        assert type(loaded["n"]) is np.ndarray
    assert xmem.load(path, "cuda:0", framework="torch")["n"].is_cuda


def test_generator_states_and_step_counts_are_marked_for_the_host(path: Path) -> None:
    step = torch.tensor(1.0)
    xmem.save({"rng": torch.get_rng_state(), "o": {"step": step, "lr": step}, "step": step}, path)
    with safetensors.safe_open(path, "pt") as file:
        text = file.metadata()["xmem.nest"]
    for node in '["host","rng"]', '["host","o.step"]', '["torch","o.lr"]', '["torch","step"]':
        assert node in text


def test_other_readers_see_the_tensors_by_their_paths(path: Path) -> None:
    weights = new_model().state_dict()
    xmem.save({"model": weights, "epoch": 3}, path)
    theirs = reference.load_file(path)
    assert theirs.keys() == {f"model.{name}" for name in weights}
    assert all(torch.equal(theirs[f"model.{name}"], tensor) for name, tensor in weights.items())
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    assert metadata["format"] == "pt"
    reference.save_file({name: x.double() for name, x in theirs.items()}, path, metadata)
    loaded = xmem.load(path)
    assert (loaded["epoch"], loaded["model"]["0.bias"].dtype) == (3, torch.float64)
    reference.save_file(theirs, path)
    assert xmem.load(path).keys() == theirs.keys()


@on_each_device
def test_a_state_dict_keeps_its_names_order_and_versions(path: Path, device: str) -> None:
    weights = new_model().state_dict()
    xmem.save(weights, path)
    assert reference.load_file(path).keys() == weights.keys()
    loaded = xmem.load(path, device)
    assert (type(loaded), list(loaded), loaded._metadata) == (OrderedDict, list(weights), weights._metadata)
    assert {tensor.device for tensor in loaded.values()} == {torch.device(device)}
    assert loaded["0.weight"].data_ptr() == loaded["3.weight"].data_ptr()


@pytest.mark.filterwarnings("ignore:Sparse")
def test_each_array_comes_back_as_its_own_kind(path: Path) -> None:
    parameter = torch.nn.Parameter(torch.ones(2))
    xmem.save([parameter, parameter.detach().numpy(), torch.eye(2).to_sparse(), parameter.shape], path)
    tensor, array, sparse, shape = xmem.load(path)
    assert list(map(type, (tensor, array, shape))) == [torch.Tensor, np.ndarray, tuple]
    assert (tensor.data_ptr(), sparse.to_dense().tolist()) == (array.ctypes.data, [[1, 0], [0, 1]])
    assert type(xmem.load(path, framework="torch")[1]) is torch.Tensor
    assert type(xmem.load(path, framework="numpy")[0]) is np.ndarray
    with pytest.raises(TypeError, match=r"data\[0\]\['dtype'\]: .* dtype "):
        xmem.save([{"dtype": torch.float32}], path)


def test_the_floats_of_ml_dtypes_come_back(path: Path) -> None:
    array = np.array([1.5, -2], pytest.importorskip("ml_dtypes").bfloat16)
    xmem.save([array, array[0]], path)
    loaded, scalar = xmem.load(path)
    assert (loaded.dtype, loaded.tolist(), type(scalar), scalar) == (
        array.dtype,
        [1.5, -2],
        type(array[0]),
        1.5,
    )
