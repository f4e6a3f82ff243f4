"""xmem.flush beside .to(): on random nests of random views, and on the containers of PyTorch's users."""

import dataclasses
import random
from collections import UserDict, deque, namedtuple

import pytest

import xmem

torch = pytest.importorskip("torch")
pytree = pytest.importorskip("torch.utils._pytree")

needs_gpu = pytest.mark.skipif(not (torch.cuda.is_available() and xmem.gpu_count()), reason="there is no GPU")

# From where, to where, and whether a pool is named there.
ROUTES = [
    ("cpu", "cpu", True),
    ("cpu", "cpu", False),
    *(pytest.param("cpu", "cuda", named, marks=needs_gpu) for named in (False, True)),
    *(pytest.param("cuda", to, named, marks=needs_gpu) for to, named in (("cpu", False), ("cuda", True))),
]
DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.complex64, torch.int64, torch.uint8, torch.bool]

Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass
class Record:
    first: object
    rest: list


class Registered:
    def __init__(self, items):
        self.items = list(items)


pytree.register_pytree_node(Registered, lambda node: (node.items, None), lambda items, _: Registered(items))

# How to make each of two or more children, and how to get those back.
CONTAINERS = {
    list: (list, list),
    tuple: (tuple, list),
    deque: (deque, list),
    dict: (lambda items: dict(enumerate(items)), lambda node: list(node.values())),
    UserDict: (lambda items: UserDict(enumerate(items)), lambda node: list(node.values())),
    Pair: (lambda items: Pair(items[0], items[1:]), list),
    Record: (lambda items: Record(items[0], items[1:]), lambda node: [node.first, node.rest]),
    Registered: (Registered, lambda node: node.items),
}


def random_base(rng, device):
    shape, dtype = [rng.randint(1, 5) for _ in range(rng.randint(0, 4))], rng.choice(DTYPES)
    base = (10 * torch.randn(shape, dtype=torch.complex64 if dtype.is_complex else None).abs()).to(
        device, dtype
    )
    base = base * (1 + 2j) if dtype.is_complex else base
    if (dtype.is_floating_point or dtype.is_complex) and rng.random() < 0.6:
        return torch.nn.Parameter(base) if rng.random() < 0.5 else base.requires_grad_()
    return base


def random_view(rng, x):
    for _ in range(rng.randint(0, 3)):
        axis = rng.randrange(x.dim()) if x.dim() else None
        steps = [
            lambda x: x.unsqueeze(0).expand(rng.randint(1, 3), *x.shape),
            lambda x: x.conj(),
            lambda x: x[..., None],
        ]
        steps += [lambda x: x.conj().imag] if x.is_complex() else []
        if axis is not None and x.numel():
            cut = slice(rng.randint(0, x.shape[axis]), None, rng.randint(1, 2))
            steps += [
                lambda x: x.permute(rng.sample(range(x.dim()), x.dim())),
                lambda x, axis=axis, cut=cut: x[(slice(None),) * axis + (cut,)],
                lambda x, axis=axis: x.select(axis, -1),
                lambda x, axis=axis: x.unfold(axis, rng.randint(1, x.shape[axis]), 1),
            ]
        x = rng.choice(steps)(x)
    return x


def random_nest(rng, views, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice([*views, "text", None])
    make, _ = rng.choice(list(CONTAINERS.values()))
    return make([random_nest(rng, views, depth - 1) for _ in range(rng.randint(2, 4))])


def pairs_of(nest, moved):
    """The tensors of two nests, which have to be alike in all else."""
    if isinstance(nest, torch.Tensor):
        return [(nest, moved)]
    assert type(moved) is type(nest)
    if type(nest) not in CONTAINERS:
        assert moved is nest
        return []
    children = CONTAINERS[type(nest)][1]
    return [pair for a, b in zip(children(nest), children(moved), strict=True) for pair in pairs_of(a, b)]


def facts_of(x):
    flags = x.requires_grad, x.is_leaf, x.is_conj(), x.is_neg(), x._base is None
    return (
        type(x),
        x.dtype,
        x.device,
        x.shape,
        x.stride(),
        x.storage_offset(),
        x.untyped_storage().nbytes(),
        flags,
    )


def gradients(results, bases):
    """Each element has a small whole weight, so sums are exact in any order."""
    weights = [torch.arange(x.numel(), device=x.device).view(x.shape) % 2 + 1 for x in results]
    losses = [(x * weight).sum().real for x, weight in zip(results, weights, strict=True) if x.requires_grad]
    wanted = [base for base in bases if base.requires_grad]
    found = torch.autograd.grad(losses, wanted, allow_unused=True, retain_graph=True) if losses else ()
    return [None if gradient is None else gradient.tolist() for gradient in found]


def random_case(seed, device):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    bases = [random_base(rng, device) for _ in range(3)]
    return bases, random_nest(rng, [random_view(rng, rng.choice(bases)) for _ in range(8)], 3)


@pytest.mark.parametrize(("source", "device", "named"), ROUTES)
def test_random_nests_of_random_views(source, device, named):
    for seed in range(100):
        bases, nest = random_case(seed, source)
        pairs = pairs_of(nest, xmem.flush(nest, xmem.Pool(device) if named else device))
        results, expected = [x for _, x in pairs], [x.to(device, copy=named) for x, _ in pairs]
        for (given, result), right in zip(pairs, expected, strict=True):
            assert (result is given) == (right is given), seed
            assert facts_of(result) == facts_of(right), seed
            assert torch.equal(result, right), seed
        assert gradients(results, bases) == gradients(expected, bases), seed
        copies = [result for given, result in pairs if result is not given and result.numel()]
        storages = [x.untyped_storage().data_ptr() for x in copies + bases]
        assert len(set(storages)) == len(storages), seed


@pytest.mark.parametrize(("source", "device", "named"), [ROUTES[0], *ROUTES[2:]])
def test_random_ties_are_kept(source, device, named):
    for seed in range(50):
        bases, nest = random_case(seed, source)
        pairs = pairs_of(nest, xmem.flush(nest, xmem.Pool(device) if named else device, keep_ties=True))
        results, givens = [x for _, x in pairs], [x for x, _ in pairs]
        assert gradients(results, bases) == gradients(givens, bases), seed
        for written, its_copy in pairs:
            assert all(torch.equal(x.detach().cpu(), given.detach().cpu()) for given, x in pairs), seed
            if written.numel():
                corner = (0,) * written.dim()
                if written.numel() == 1 or written.is_contiguous():  # or a lone view's repeats would differ
                    written.detach()[corner] = its_copy.detach()[corner] = 0


def test_a_write_that_a_tied_results_gradient_would_miss_is_refused():
    whole = torch.ones(4, requires_grad=True) * 2
    front, back = xmem.flush([whole[:3], whole[1:]], xmem.Pool("cpu"), keep_ties=True)
    with pytest.raises(RuntimeError, match="is a view"):
        front.mul_(2)
    assert back.tolist() == [2, 2, 2]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def pool(request):
    return xmem.Pool(request.param)


def test_a_packed_sequence_keeps_its_sizes_on_the_host(pool):
    packed = torch.nn.utils.rnn.pack_sequence([torch.ones(2, 2), torch.ones(3, 2)], enforce_sorted=False)
    for place in pool, pool.device:
        moved = xmem.flush(packed, place)
        assert moved.batch_sizes is packed.batch_sizes
        assert moved.data.device == moved.sorted_indices.device == torch.device(pool.device)
        assert pool.live_blocks == (3 if place is pool else 0)


def test_the_containers_of_transformers(pool):
    transformers = pytest.importorskip("transformers")
    ids = torch.arange(4)
    output = transformers.modeling_outputs.CausalLMOutput(logits=ids, hidden_states=(ids,))
    encoding, moved = xmem.flush([transformers.BatchEncoding({"input_ids": ids}), output], pool)
    assert (type(encoding), type(moved)) == (transformers.BatchEncoding, type(output))
    assert moved.logits is moved["logits"] is not output.logits is ids
    assert encoding.input_ids.tolist() == moved.hidden_states[0].tolist() == [0, 1, 2, 3]
    assert pool.live_blocks == 3
    cache = transformers.DynamicCache()
    cache.update(torch.ones(1, 1, 2, 2), torch.ones(1, 1, 2, 2), 0)
    with pytest.raises(TypeError, match=r"data\['past'\], a DynamicCache, holds a Tensor"):
        xmem.flush({"past": cache}, pool)


def test_pytorchs_own_tuples(pool):
    largest = torch.ones(2, 2).max(0)
    size, moved = xmem.flush([largest.values.shape, largest], pool)
    assert (type(size), type(moved), pool.live_blocks) == (torch.Size, type(largest), 2)
