"""Reductions, softmax, layer norm and cross-entropy, beside NumPy at 64 MiB and PyTorch at 256 MiB."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from race import MIB, Race, chosen_tables, print_races
from xmem_ctypes import CPU, axis_set

EPSILON = 1e-5
ITEM_BYTES = {"f16": 2, "bf16": 2, "f32": 4, "f64": 8}

# An operation, a dtype, a shape in which -1 takes up the rest of the size, and the axes.
Case = tuple[str, str, tuple[int, ...], tuple[int, ...]]

ON_BOTH: list[Case] = [
    ("sum", "f32", (-1,), (0,)),
    ("sum", "f64", (-1,), (0,)),
    ("max", "f32", (-1,), (0,)),
    ("argmax", "f32", (-1,), (0,)),
    ("variance", "f32", (-1,), (0,)),
    ("sum", "f32", (-1, 4096), (1,)),
    ("mean", "f32", (-1, 1001), (1,)),
    ("min", "f64", (-1, 768), (1,)),
    ("argmax", "f32", (-1, 50257), (1,)),
    ("variance", "f32", (-1, 768), (1,)),
    ("sum", "f32", (7, -1), (1,)),
    ("sum", "f32", (-1, 2), (1,)),
    ("max", "f32", (-1, 7), (1,)),
    ("sum", "f32", (-1, 32), (1,)),
    ("argmin", "f32", (-1, 10), (1,)),
    ("sum", "f32", (-1, 101), (1,)),
    ("sum", "f32", (-1, 4096), (0,)),
    ("max", "f32", (-1, 1001), (0,)),
    ("variance", "f64", (-1, 768), (0,)),
    ("mean", "f32", (-1, 3), (0,)),
    ("sum", "f32", (4, -1, 1024), (0,)),
    ("sum", "f32", (-1, 256, 256), (1,)),
    ("argmax", "f32", (-1, 21, 4096), (1,)),
    ("mean", "f32", (-1, 64, 56, 56), (0, 2, 3)),
    ("softmax", "f32", (-1, 32), (1,)),
    ("softmax", "f32", (-1, 1024), (1,)),
    ("softmax", "f64", (-1, 1024), (1,)),
    ("log_softmax", "f32", (-1, 50257), (1,)),
    ("softmax", "f32", (-1, 21, 4096), (1,)),
    ("softmax", "f32", (-1, 4096), (0,)),
    ("layer_norm", "f32", (-1, 32), (1,)),
    ("layer_norm", "f32", (-1, 768), (1,)),
    ("layer_norm", "f32", (-1, 131072), (1,)),
    ("cross_entropy", "f32", (-1, 50257), (1,)),
]
ON_THE_GPU: list[Case] = [
    ("sum", "bf16", (-1,), (0,)),
    ("max", "f16", (-1, 4096), (1,)),
    ("variance", "bf16", (-1, 1001), (1,)),
    ("argmax", "bf16", (-1, 50257), (1,)),
    ("sum", "bf16", (-1, 2), (1,)),
    ("sum", "bf16", (-1, 16), (1,)),
    ("mean", "f16", (-1, 31), (1,)),
    ("sum", "f32", (-1, 31), (1,)),
    ("max", "bf16", (-1, 8), (1,)),
    ("sum", "f16", (-1, 77), (1,)),
    ("variance", "f32", (-1, 49), (1,)),
    ("sum", "f64", (-1, 3), (1,)),
    ("sum", "bf16", (-1, 768), (0,)),
    ("sum", "f16", (-1, 1001), (0,)),
    ("sum", "bf16", (4, -1, 1024), (0,)),
    ("sum", "f64", (-1, 100, 50), (1,)),
    ("softmax", "bf16", (-1, 32), (1,)),
    ("softmax", "f32", (-1, 197), (1,)),
    ("softmax", "f16", (-1, 197), (1,)),
    ("softmax", "bf16", (-1, 1024), (1,)),
    ("softmax", "f32", (-1, 8192), (1,)),
    ("softmax", "f32", (-1, 20000), (1,)),
    ("softmax", "f32", (-1, 32000), (1,)),
    ("softmax", "bf16", (-1, 128256), (1,)),
    ("softmax", "f32", (-1, 262144), (1,)),
    ("log_softmax", "f64", (-1, 50257), (1,)),
    ("softmax", "bf16", (-1, 256, 256), (1,)),
    ("layer_norm", "bf16", (-1, 768), (1,)),
    ("layer_norm", "f32", (-1, 1001), (1,)),
    ("layer_norm", "f16", (-1, 4096), (1,)),
    ("layer_norm", "f32", (-1, 12288), (1,)),
    ("layer_norm", "f64", (-1, 1024), (1,)),
    ("cross_entropy", "f32", (-1, 1000), (1,)),
    ("cross_entropy", "bf16", (-1, 50257), (1,)),
]


class NumPy:
    """The peer's ways, each named as the operation. `axes` has one member unless it is a reduction."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.noise: dict[str, Any] = {
            "f32": self.rng.random(16 * MIB, np.float32),
            "f64": self.rng.random(8 * MIB),
        }

    def random(self, dtype: str, shape: tuple[int, ...]) -> Any:  # noqa: ANN401
        return self.noise[dtype][: math.prod(shape)].reshape(shape)

    def labels(self, rows: int, classes: int) -> Any:  # noqa: ANN401
        return self.rng.integers(classes, size=rows)

    def way(self, operation: str, axes: tuple[int, ...], x: Any, *others: Any) -> Callable[[], Any]:  # noqa: ANN401
        def powers() -> tuple[Any, Any, Any]:
            deficits = x - x.max(axes, keepdims=True)
            exponentials = np.exp(deficits)
            return deficits, exponentials, exponentials.sum(axes, keepdims=True)

        def softmax() -> Any:  # noqa: ANN401
            _, exponentials, total = powers()
            return np.divide(exponentials, total, out=exponentials)

        def log_softmax() -> Any:  # noqa: ANN401
            deficits, _, total = powers()
            return np.subtract(deficits, np.log(total), out=deficits)

        def layer_norm() -> Any:  # noqa: ANN401
            result = x - x.mean(-1, keepdims=True)
            result /= np.sqrt(np.square(result).mean(-1, keepdims=True) + EPSILON)
            result *= others[0]
            return np.add(result, others[1], out=result)

        def cross_entropy() -> Any:  # noqa: ANN401
            deficits, _, total = powers()
            return np.log(total[:, 0]) - deficits[np.arange(len(x)), others[0]]

        for way in (softmax, log_softmax, layer_norm, cross_entropy):
            if way.__name__ == operation:
                return way
        return partial(
            getattr(x, "var" if operation == "variance" else operation), axes if len(axes) > 1 else axes[0]
        )


class PyTorch:
    def __init__(self) -> None:
        import torch  # noqa: PLC0415

        self.torch = torch

    def random(self, dtype: str, shape: tuple[int, ...]) -> Any:  # noqa: ANN401
        name = dtype.replace("f", "float")
        return self.torch.randn(shape, dtype=getattr(self.torch, name), device="cuda")

    def labels(self, rows: int, classes: int) -> Any:  # noqa: ANN401
        return self.torch.randint(classes, (rows,), device="cuda")

    def way(self, operation: str, axes: tuple[int, ...], x: Any, *others: Any) -> Callable[[], Any]:  # noqa: ANN401
        functional = self.torch.nn.functional
        if operation == "layer_norm":
            return partial(functional.layer_norm, x, x.shape[-1:], *others, EPSILON)
        if operation == "cross_entropy":
            return partial(functional.cross_entropy, x, others[0], reduction="none")
        if operation == "variance":
            return partial(x.var, axes, correction=0)
        name = {"max": "amax", "min": "amin"}.get(operation, operation)
        return partial(getattr(x, name), axes if len(axes) > 1 else axes[0])


def races(peer: NumPy | PyTorch, cases: list[Case], size: int) -> Iterator[Race]:
    for operation, dtype, pattern, axes in cases:
        rest = size // ITEM_BYTES[dtype] // -math.prod(pattern)
        shape = tuple(rest if length < 0 else length for length in pattern)
        x = peer.random(dtype, shape)
        others: tuple[Any, ...] = ()
        arguments: tuple[object, ...]
        if operation == "layer_norm":
            others = tuple(peer.random(dtype, (2, shape[-1])))
            arguments = (x, *others, EPSILON)
        elif operation == "cross_entropy":
            others = (peer.labels(*shape),)
            arguments = (x, *others)
        elif operation.endswith("softmax"):
            arguments = (x, axes[0])
        else:
            arguments = (x, axis_set(axes), 0.0) if operation == "variance" else (x, axis_set(axes))
        name = f"{operation} of {dtype}{list(shape)} over {', '.join(map(str, axes))}"
        yield Race(name, f"xm_{operation}", arguments, peer.way(operation, axes, x, *others))


def main() -> None:
    on_host, on_gpu = chosen_tables(__doc__)
    if on_host:
        numpy = NumPy()
        print_races("Reducing on the host", CPU, races(numpy, ON_BOTH, 64 * MIB), numpy.noise["f32"].copy)
    if on_gpu:
        torch = PyTorch()
        cases = sorted(ON_BOTH + ON_THE_GPU, key=lambda case: case[0])
        print_races(
            "Reducing on the GPU", 0, races(torch, cases, 256 * MIB), torch.random("f32", (64 * MIB,)).clone
        )


if __name__ == "__main__":
    main()
