"""Fused formulas against the separate calls, bit for bit, and against NumPy."""

import ctypes
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from test_elementwise import OPERATIONS, WITH_NUMBERS, broadcast_source, operand
from xmem_ctypes import (
    CODES,
    CPU,
    Array,
    Device,
    Tensor,
    assert_close,
    assert_same,
    call,
    library,
    make,
    widen,
)

# For each: the kinds of dtype that it takes, its tensors, and its numbers.
FUNCTIONS = {name: (kinds, inputs, ()) for name, (kinds, inputs, _) in OPERATIONS.items()} | {
    name: (kinds, inputs, numbers) for name, (kinds, inputs, _, numbers) in WITH_NUMBERS.items()
}
SYMBOLS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "logical_and": "&&",
    "logical_or": "||",
}
SYMBOLS |= {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}


@dataclass
class Term:
    """A formula's text, and the separate calls that it stands for."""

    text: str
    compute: Callable[[list[Tensor]], Tensor]


def like(x: Tensor, model: Tensor) -> Tensor:
    return make("xm_cast", x, CODES[model.dtype])


def applied(name: str, arguments: list[Term]) -> Term:
    """Its value has the operands' dtype, as a boolean's or a complex number's part does in arithmetic."""
    numbers = FUNCTIONS[name][2]
    texts = [argument.text for argument in arguments] + [f"{number:g}" for number in numbers]
    text = f"({f' {SYMBOLS[name]} '.join(texts)})" if name in SYMBOLS else f"{name}({', '.join(texts)})"
    return Term(
        text, lambda x: like(make(f"xm_{name}", *[it.compute(x) for it in arguments], *numbers), x[0])
    )


def letter(place: int) -> Term:
    return Term("abc"[place], lambda x: x[place])


def random_term(rng: np.random.Generator, dtype: np.dtype[np.generic], depth: int) -> Term:
    """Each function is given a letter's dtype: a boolean or a part is first multiplied by one."""
    if depth == 0:
        return letter(int(rng.integers(3)))
    deeper = partial(random_term, rng, dtype)
    if rng.integers(8) == 0:
        test, yes, no = deeper(depth - 1), deeper(int(rng.integers(depth))), deeper(int(rng.integers(depth)))
        return Term(
            f"({test.text} ? {yes.text} : {no.text})",
            lambda x: make("xm_where", make("xm_cast", test.compute(x), 1), yes.compute(x), no.compute(x)),
        )
    names = [name for name, (kinds, _, _) in FUNCTIONS.items() if dtype.kind in kinds]
    name = str(rng.choice(names if rng.integers(2) else ["add", "subtract", "multiply"]))
    arguments = [deeper(depth - 1)]
    if FUNCTIONS[name][1] > 1:
        value = float(rng.integers(1, 100)) / (7 if dtype.kind in "fc" else 1)
        number = Term(repr(value), lambda x: make("xm_scalar_like", x[0], value))
        arguments.insert(rng.integers(2), deeper(int(rng.integers(depth))) if rng.integers(4) else number)
    term = applied(name, arguments)
    gives = OPERATIONS[name][2](*[np.ones(1, dtype)] * len(arguments)).dtype if name in OPERATIONS else dtype
    return term if gives.kind == dtype.kind else applied("multiply", [term, deeper(0)])


def assert_same_bits(actual: Tensor, expected: Tensor, text: str) -> None:
    """But for a NaN's."""
    ours, theirs = actual.numpy(), expected.numpy()
    np.testing.assert_array_equal(ours, theirs, text, strict=True)
    if ours.dtype.kind == "f":
        assert ((np.signbit(ours) == np.signbit(theirs)) | np.isnan(ours)).all(), text


def rounds(device: Device, on_the_host: int) -> range:
    """A GPU compiles each formula."""
    return range(on_the_host if device.id == CPU else on_the_host // 8)


def random_operands(device: Device, dtype: np.dtype[np.generic]) -> list[Tensor]:
    shape = device.shape(int(device.rng.integers(4)), longest=12)
    lay_out = device.view if device.rng.integers(2) else device.tensor
    return [lay_out(operand(device, broadcast_source(device, shape), dtype)) for _ in range(3)]


@pytest.mark.parametrize("dtype", [dtype for dtype in CODES if dtype.kind != "b"], ids=str)
def test_random_formulas(device: Device, dtype: np.dtype[np.generic]) -> None:
    for _ in rounds(device, 80 if dtype.kind == "f" else 24):
        term = random_term(device.rng, dtype, int(device.rng.integers(1, 5)))
        x = random_operands(device, dtype)
        wide = [make("xm_cast", it, CODES[np.dtype("f4")]) for it in x] if dtype == np.float16 else x
        assert_same_bits(make("xm_eval", term.text, x, 3), like(term.compute(wide), x[0]), term.text)


@pytest.mark.parametrize("dtype", [dtype for dtype in CODES if dtype.kind != "b"], ids=str)
def test_random_formulas_of_sparse_operands(device: Device, dtype: np.dtype[np.generic]) -> None:
    for _ in range(30):
        term = random_term(device.rng, dtype, int(device.rng.integers(1, 4)))
        x = random_operands(device, dtype)
        for place in range(3):
            if place == "abc".index(re.findall(r"\b[abc]\b", term.text)[0]) or device.rng.integers(2):
                keep = device.tensor(device.rng.integers(2, size=x[place].shape).astype(bool))
                x[place] = make("xm_to_sparse", make("xm_mask", x[place], keep, 0.0))
        wide = [make("xm_cast", it, CODES[np.dtype("f4")]) for it in x] if dtype == np.float16 else x
        ours, theirs = make("xm_eval", term.text, x, 3), like(term.compute(wide), x[0])
        assert_same_bits(ours, theirs, term.text)
        assert library.xm_is_sparse(ours) & 1 == library.xm_is_sparse(theirs) & 1, term.text


def gradients(compute: Callable[[list[Tensor]], Tensor], x: list[Tensor], seed: int) -> list[Tensor]:
    """Of the result's sum under random weights."""
    tape = make("xm_tape_begin", x, len(x))
    result = compute(x)
    weights = make("xm_clone", make("xm_to_dense", make("xm_stop_gradient", result)))
    call("xm_fill_uniform", weights, 0.5, 2.0, seed)
    found = (Tensor * len(x))()
    call("xm_backward_from", ctypes.c_void_p(tape.value), result, weights, found)
    return list(found)


def fused(term: Term, x: list[Tensor]) -> Tensor:
    return make("xm_eval", term.text, x, len(x))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_and_its_gradient(device: Device, name: str) -> None:
    """Between products and sums, which a compiler would like to fuse with the function's own."""
    term = applied(name, [applied("multiply", [letter(0), letter(2)]), letter(1)][: FUNCTIONS[name][1]])
    term = applied("add", [term, applied("sign", [letter(1)])])
    for dtype in map(np.dtype, ["f4", "f8"]):
        x = [device.tensor(operand(device, (2000,), dtype)) for _ in range(3)]
        assert_same_bits(fused(term, x), term.compute(x), term.text)
        for ours, theirs in zip(
            gradients(partial(fused, term), x, 1), gradients(term.compute, x, 1), strict=True
        ):
            np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), term.text, strict=True)


def test_random_gradients(device: Device) -> None:
    """The sums are in another order. That matters where a slope is not finite, so those are left out."""
    compared = 0
    for seed in rounds(device, 120):
        term = random_term(device.rng, np.dtype("f8"), int(device.rng.integers(1, 4)))
        shape = device.shape(int(device.rng.integers(4)))
        x = [device.view(device.rng.uniform(0.2, 1.5, broadcast_source(device, shape))) for _ in range(3)]
        expected = [it.numpy() for it in gradients(term.compute, x, seed)]
        if all(np.isfinite(it).all() for it in expected):
            compared += 1
            for ours, theirs in zip(gradients(partial(fused, term), x, seed), expected, strict=True):
                assert_close(ours, theirs, roundings=1e4)
    assert compared > len(rounds(device, 120)) / 2


def after(first: Tensor, compute: Callable[[list[Tensor]], Tensor], rest: list[Tensor]) -> Tensor:
    return compute([first, *rest])


def test_random_gradients_of_sparse_operands(device: Device) -> None:
    compared, seeds = 0, range(60)
    for seed in seeds:
        term = random_term(device.rng, np.dtype("f8"), int(device.rng.integers(1, 4)))
        values = device.rng.uniform(0.2, 1.5, (3, 4, 5)) * device.rng.integers(2, size=(3, 4, 5))
        sparse = make("xm_to_sparse", device.tensor(values[0]))
        x = [device.tensor(values[1]), device.tensor(values[2, 0])]
        if not re.search(r"\ba\b", term.text):
            continue
        expected = gradients(partial(after, sparse, term.compute), x, seed)
        found = gradients(partial(after, sparse, partial(fused, term)), x, seed)
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours.numpy(), theirs.numpy(), 1e-9, 1e-9, err_msg=term.text)
        compared += 1
    assert compared > len(seeds) / 3


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_against_numpy(device: Device, dtype: str) -> None:
    tensors, values = zip(
        *(device.random(shape, dtype) for shape in [(300, 70), (70,), (300, 1)]), strict=True
    )
    a, b, c = map(widen, values)
    cases: dict[str, Array] = {
        "(a - b) * tanh(c) + 2": (a - b) * np.tanh(c) + 2,
        "a > b && !(c > 1) ? -a / 3 : max(b, c) * (a < 0)": np.where(
            (a > b) & ~(c > 1), -a / 3, np.maximum(b, c) * (a < 0)
        ),
        "a % b + mask(a, c > 0, -1) + clip(a, -fabs(b), fabs(c))": np.fmod(a, b)
        + np.where(c > 0, a, -1)
        + np.clip(a, -abs(b), abs(c)),
    }
    for formula, expected in cases.items():
        assert_close(make("xm_eval", formula, list(tensors), 3), expected, roundings=4)


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64"])
def test_integers_divide_as_in_c(device: Device, dtype: str) -> None:
    a, b = device.values((500,), dtype), device.rng.integers(-9, 10, 500).astype(dtype)
    b[(b == 0) | (b == -1)] = 1
    x = [device.view(a), device.view(b)]
    assert_same(make("xm_eval", "a % b", x, 2), np.fmod(a, b))
    assert_same(make("xm_eval", "a / b", x, 2), (a - np.fmod(a, b)) // b)
