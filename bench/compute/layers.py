"""Optimizers, fused layers and gradients, beside PyTorch's fastest eager forms, mostly at the sizes
of GPT-2 (124M parameters, 4,096 tokens, TF32)."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import race
from race import MIB, chosen_tables, has_torch, median_seconds
from xmem_ctypes import CODES, CPU, Tensor, call, library, make, to_c

TOKENS, WIDTH, CLASSES = 4096, 768, 50257
EPSILON = 1e-5
ALL_AXES = 1 << 62
BLOCK = [(WIDTH,)] * 6 + [
    *[(WIDTH, 3 * WIDTH), (3 * WIDTH,), (WIDTH, WIDTH)],
    *[(WIDTH, 4 * WIDTH), (4 * WIDTH,), (4 * WIDTH, WIDTH)],
]
GPT2 = [(CLASSES, WIDTH), (1024, WIDTH), *BLOCK * 12, (WIDTH,), (WIDTH,)]

Array = Any  # PyTorch's


class AdamW(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_double) for name in ("rate", "beta1", "beta2", "epsilon", "decay"))


class Sgd(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_double) for name in ("rate", "momentum", "decay")),
        ("nesterov", ctypes.c_bool),
        ("step", ctypes.c_int64),
    )


def wrap(array: Array) -> Tensor:
    return race.wrap(array if array.is_cuda else array.numpy())


def pooled(array: Array) -> Tensor:
    """A copy in xmem's pool. A tape would copy wrapped memory each time that it kept it."""
    return make("xm_scale", wrap(array), 1.0)


def scoped(work: Callable[[], object]) -> None:
    scope = library.xm_scope_begin()
    work()
    library.xm_scope_end(Tensor(scope))


def our_gradients(layer: Callable[..., Tensor], sources: list[Tensor], given: Tensor) -> list[Tensor]:
    gradients = (Tensor * len(sources))()
    tape = make("xm_tape_begin", sources, len(sources))
    call(
        "xm_backward", tape, make("xm_sum", make("xm_multiply", layer(*sources), given), ALL_AXES), gradients
    )
    return list(gradients)


class Bench:
    def __init__(self, dev_id: int) -> None:
        import torch  # noqa: PLC0415

        self.torch = torch
        self.dev_id = dev_id
        self.functional = torch.nn.functional
        torch.backends.cuda.matmul.allow_tf32 = True
        library.xm_allow_tf32(1)
        block = self.random(64 * MIB)
        passes = partial(torch.empty_like(block).copy_, block), block.neg_
        self.copy_speed = 2 * block.nbytes / min(map(self.seconds, passes))

    @cached_property
    def product_speed(self) -> float:
        square = self.random(8192, 8192)
        return 2 * 8192**3 / self.seconds(lambda: square @ square.T)

    def seconds(self, work: Callable[[], object]) -> float:
        calls = 1 if self.dev_id == CPU else 10
        return median_seconds(partial(scoped, work), partial(library.xm_sync, self.dev_id), calls)

    def busy(self, work: Callable[[], object]) -> float:
        """The seconds that the GPU works, which unlike those on the clock can be subtracted. A kernel that is
        launched early overlaps the one before it, and that time counts once."""
        calls, profiler = 8, self.torch.profiler
        scoped(work)
        self.torch.cuda.synchronize()
        with profiler.profile(activities=[profiler.ProfilerActivity.CUDA], acc_events=True) as profile:
            for _ in range(calls):
                scoped(work)
            self.torch.cuda.synchronize()
        spans = [event.time_range for event in profile.events() if event.device_type.name == "CUDA"]
        busy, reached = 0.0, 0.0
        for start, end in sorted((span.start, span.end) for span in spans):
            busy += max(end - max(start, reached), 0)
            reached = max(reached, end)
        return busy / calls / 1e6

    def random(self, *shape: int, dtype: str = "float32") -> Array:
        device = "cpu" if self.dev_id == CPU else "cuda"
        return self.torch.randn(shape, dtype=getattr(self.torch, dtype), device=device)

    def agree(self, name: str, ours: Tensor, theirs: Array, tolerance: float = 2e-3) -> None:
        """By default, as far as TF32 or 16 bits allow."""
        actual = self.torch.empty_like(theirs)
        call("xm_assign", wrap(actual), ours)
        error = (actual.float() - theirs.float()).norm() / theirs.float().norm()
        if not error < max(tolerance, 2 * self.torch.finfo(theirs.dtype).eps):
            sys.exit(f"{name}: xmem and PyTorch differ by {error:.1e}")

    def row(self, name: str, ours: float, theirs: float, floor: float) -> None:
        times = " | ".join(f"{time * 1e6:,.0f}" for time in (ours, theirs, floor))
        print(f"| {name} | {times} | {floor / ours:.0%} | {theirs / ours:.2f} |", flush=True)

    def optimizers(self, label: str, shapes: Sequence[tuple[int, ...]]) -> None:
        torch, count = self.torch, len(shapes)
        weights = [self.random(*shape) for shape in shapes]
        for weight in weights:
            weight.grad = torch.randn_like(weight)
        gradients = [weight.grad for weight in weights]
        one_pass = sum(weight.nbytes for weight in weights) / self.copy_speed

        def copies(arrays: list[Array]) -> list[Tensor]:
            return [pooled(array) for array in arrays]

        def zeros() -> object:
            return to_c(copies([torch.zeros_like(weight) for weight in weights]))

        def compare(
            name: str, ours: Callable[[], object], peers: Sequence[Callable[[], object]], passes: int
        ) -> None:
            """The first peer takes one step beside ours, and the faster one counts."""
            for mine, weight in zip(our_weights + our_slopes, weights + gradients, strict=True):
                call("xm_assign", mine, wrap(weight))
            ours()
            peers[0]()
            for mine, theirs in ((our_weights[-1], weights[-1]), (our_slopes[0], gradients[0])):
                self.agree(name, mine, theirs, 1e-3)
            self.row(f"{name}, {label}", self.seconds(ours), min(map(self.seconds, peers)), passes * one_pass)

        def forms(kind: Callable[..., Any], **settings: float) -> list[Callable[[], object]]:
            return [kind(weights, **settings, **{form: True}).step for form in ("fused", "foreach")]

        our_weights, our_slopes = copies(weights), copies(gradients)
        lists = (to_c(our_weights), to_c(our_slopes))
        adamw = partial(
            call, "xm_adamw", *lists, zeros(), zeros(), count, 1, AdamW(0.1, 0.9, 0.999, 1e-8, 0.01)
        )
        compare("AdamW", adamw, forms(torch.optim.AdamW, lr=0.1), 7)
        compare(
            "SGD", partial(call, "xm_sgd", *lists, None, count, Sgd(0.1)), forms(torch.optim.SGD, lr=0.1), 3
        )
        momentum = partial(call, "xm_sgd", *lists, zeros(), count, Sgd(0.1, 0.9))
        compare("SGD with momentum", momentum, forms(torch.optim.SGD, lr=0.1, momentum=0.9), 5)
        # Each call halves the limit, so that each has to scale.
        limits = [(0.5**turn * 1e3 for turn in range(1000)) for _ in range(2)]
        compare(
            "Clipping",
            lambda: make("xm_clip_norm", lists[1], count, next(limits[0])),
            [lambda: torch.nn.utils.clip_grad_norm_(weights, next(limits[1]), foreach=True)],
            3,
        )

    def layer(
        self,
        name: str,
        inputs: list[Array],
        ways: tuple[Callable[..., Tensor], Callable[..., Array]],
        floors: tuple[float | None, float],
    ) -> None:
        """The time of the gradients is that of a whole pass, less the layer and a pass without it. A layer
        without a floor of its own has no row."""
        ours, theirs = ways
        sources = [pooled(array) for array in inputs]
        leaves = [array.detach().requires_grad_() for array in inputs]
        result = theirs(*inputs)
        given = self.torch.randn_like(result)
        our_given = pooled(given)

        def their_gradients(layer: Callable[..., Array], arrays: list[Array]) -> Sequence[Array]:
            gradients: Sequence[Array] = self.torch.autograd.grad((layer(*arrays) * given).sum(), arrays)
            return gradients

        self.agree(name, ours(*sources), result)
        for pair in zip(
            our_gradients(ours, sources, our_given), their_gradients(theirs, leaves), strict=True
        ):
            self.agree(name, *pair)
        forward = self.busy(partial(ours, *sources)), self.busy(partial(theirs, *inputs))
        if floors[0]:
            self.row(name, *forward, floors[0])
        our_rest = self.busy(partial(our_gradients, lambda x: x, [pooled(result)], our_given))
        their_rest = self.busy(partial(their_gradients, lambda x: x, [result.detach().requires_grad_()]))
        self.row(
            f"Gradients of {name}",
            self.busy(partial(our_gradients, ours, sources, our_given)) - forward[0] - our_rest,
            self.busy(partial(their_gradients, theirs, leaves)) - forward[1] - their_rest,
            floors[1],
        )

    def linear(self, rows: int, k: int, n: int) -> None:
        product = 2 * rows * k * n / self.product_speed
        self.layer(
            f"linear, [{rows}, {k}] by [{k}, {n}]",
            [self.random(rows, k), self.random(k, n), self.random(n)],
            (partial(make, "xm_linear"), lambda x, weight, bias: self.torch.addmm(bias, x, weight)),
            (product, 2 * product),
        )

    def linear_cross_entropy(self) -> None:
        """The floor of the gradients counts the logits, which are not kept."""
        labels = self.torch.randint(CLASSES, (TOKENS,), device="cuda")
        our_labels = make("xm_cast", wrap(labels), CODES[np.dtype(np.int32)])
        product = 2 * TOKENS * WIDTH * CLASSES / self.product_speed
        self.layer(
            f"linear_cross_entropy, [{TOKENS}, {WIDTH}] by {CLASSES} classes",
            [self.random(TOKENS, WIDTH), self.random(CLASSES, WIDTH) * 0.02],
            (
                lambda x, table: make(
                    "xm_linear_cross_entropy", x, make("xm_transpose", table, 0, 1), our_labels
                ),
                lambda x, table: self.functional.cross_entropy(x @ table.T, labels, reduction="none"),
            ),
            (product, 3 * product),
        )

    def rows(self, operation: str, dtype: str, length: int) -> None:
        x = self.random(64 * MIB // length, length, dtype=dtype)
        name = f"{operation}, {dtype}{list(x.shape)}"
        floors = None, 3 * x.nbytes / self.copy_speed
        if operation.endswith("softmax"):
            way = getattr(self.functional, operation)
            self.layer(name, [x], (lambda x: make(f"xm_{operation}", x, 1), lambda x: way(x, 1)), floors)
            return
        vectors = [self.random(length, dtype=dtype) for _ in range(2 * (operation == "layer_norm"))]
        ways = (
            lambda *inputs: make(f"xm_{operation}", *inputs, EPSILON),
            lambda x, *vectors: self.functional.layer_norm(x, (length,), *vectors, eps=EPSILON),
        )
        self.layer(name, [x, *vectors], ways, floors)


ROWS = [
    ("layer_norm", "float32", 768),
    ("layer_norm", "float32", 1600),
    ("layer_norm", "bfloat16", 4096),
    ("layer_norm", "float32", 8192),
    ("standardize", "float32", 768),
    ("softmax", "float32", 1024),
    ("softmax", "bfloat16", 1024),
    ("log_softmax", "float32", CLASSES),
]


def begin_table(title: str, bench: Bench) -> None:
    """With the optimizers' rows."""
    print(f"## {title}\n\nMicroseconds. The floor is the time of the bytes at the speed of ", end="")
    print(f"PyTorch's copy or negation in place, {bench.copy_speed / 1e9:,.0f} GB/s", end="")
    if bench.dev_id != CPU:
        print(
            f", or of the products at that of its 8,192³ one, {bench.product_speed / 1e12:,.0f} TFLOP/s",
            end="",
        )
        print(". Layers count the time in kernels alone", end="")
    print(
        ".\n\n| Case | xmem | PyTorch | Floor | Share of floor | Times PyTorch |\n|---|--:|--:|--:|--:|--:|"
    )
    scoped(partial(bench.optimizers, "GPT-2's 148 tensors", GPT2))
    scoped(partial(bench.optimizers, "1,000 tensors of 4,096", [(4096,)] * 1000))


def main() -> None:
    on_host, on_gpu = chosen_tables(__doc__)
    if on_host and has_torch():
        begin_table("Optimizers on the host", Bench(CPU))
        print()
    if not on_gpu:
        return
    bench = Bench(0)
    begin_table("Training on the GPU", bench)
    scoped(bench.linear_cross_entropy)
    for k, n in ((WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)):
        scoped(partial(bench.linear, TOKENS, k, n))
    for case in ROWS:
        scoped(partial(bench.rows, *case))
    print()


if __name__ == "__main__":
    main()
