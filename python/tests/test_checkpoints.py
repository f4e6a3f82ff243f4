"""Nests through xmem.save and xmem.load, with NumPy's arrays."""

import enum
import json
import random
import struct
import subprocess
import sys
import tracemalloc
from collections import Counter, OrderedDict, UserDict, defaultdict, namedtuple
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import xmem

STORED = Path(__file__).parents[2] / "source/test/io/stored"
NAN_WITH_PAYLOAD = struct.unpack(">d", bytes.fromhex("fff8000000000123"))[0]
ONE = np.ones(1)


@pytest.fixture
def path(tmp_path: Path) -> Path:
    return tmp_path / "run.safetensors"


def exactly(value: Any) -> Any:
    """What is equal for two nests only if their types, orders and bits are."""
    if isinstance(value, (np.ndarray, np.generic)):
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return type(value), exactly(list(value.items())), exactly(getattr(value, "_metadata", None))
    if isinstance(value, (list, tuple)):
        return type(value), list(map(exactly, value))
    if isinstance(value, (float, complex)):
        return type(value), struct.pack("2d", value.real, value.imag)
    return type(value), value


def through_file(nest: Any, path: Path) -> Any:
    xmem.save(nest, path)
    return xmem.load(path)


def split(path: Path) -> tuple[dict[str, Any], bytes]:
    contents = path.read_bytes()
    end = 8 + int.from_bytes(contents[:8], "little")
    return json.loads(contents[8:end]), contents[end:]


def write(path: Path, header: dict[str, Any], data: bytes) -> None:
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def describe_as(path: Path, text: str) -> None:
    header, data = split(path)
    write(path, header | {"__metadata__": {"xmem.nest": text}}, data)


def tree(text: str) -> str:
    return f'{{"version":1,"tree":{text}}}'


def within(depth: int, leaf: Any, wrap: Any = lambda inner: [inner]) -> Any:
    for _ in range(depth):
        leaf = wrap(leaf)
    return leaf


def every_kind() -> dict[Any, Any]:
    """As in the stored sample."""
    weights = OrderedDict({"b.weight": np.arange(6, dtype="f4").reshape(2, 3), "a": np.array(7, "i2")})
    weights._metadata = OrderedDict({"": {"version": 1}, "b": {"version": 2}})
    return {
        "model": weights,
        "keys": {1: 0, "1": 1, b"1": 2, 1.5: 3, None: 4, False: 5, (1, ("1", None)): 6, 2j: 7, np.int8(9): 8},
        "ints": [0, -1, True, 2**64 - 1, -(2**64), 2**128 + 1],
        "floats": (
            0.1,
            -0.0,
            5e-324,
            1e22,
            float("inf"),
            -float("inf"),
            NAN_WITH_PAYLOAD,
            complex(-0.0, 1e999),
        ),
        "scalars": [np.float64(0.1), np.float16("nan"), np.bool_(True), np.uint64(2**63), np.complex64(1j)],
        "texts": ["", "list", 'é\0"\\[[', "\ud83d\ude00", "\U0001f600", b"", b"\xff\0"],
        "empty": [{}, [], (), OrderedDict(), Counter(), np.zeros((0, 2))],
        "like nodes": ["torch", "model.a"],
        "counts": Counter({30: 2, 10: 0}),
        "long": [bytes(4097), tuple(range(4097))],
    }


# ---- what comes back ----


def test_every_kind_comes_back(path: Path) -> None:
    assert exactly(through_file(every_kind(), path)) == exactly(every_kind())


def test_the_stored_sample_opens() -> None:
    assert exactly(xmem.load(STORED / "nest.safetensors")) == exactly(every_kind())


@pytest.mark.parametrize(
    "nest",
    [
        *(None, 7, "text", bytes(5000), np.float32(2), [], [ONE, (ONE * 2,)], Counter(a=ONE), OrderedDict()),
        OrderedDict(narrow=np.ones(1, "u1"), wide=ONE),
        {True: ONE, float("nan"): ONE, float("nan"): [ONE]},
        {-(10**5000): [10**5000, ONE]},
        {"": ONE, "n": 1},
    ],
    ids=lambda nest: type(nest).__name__,
)
def test_any_top_level_comes_back(tmp_path: Path, nest: Any) -> None:
    assert exactly(through_file(nest, tmp_path / "no-ending")) == exactly(nest)


def test_subclasses_come_back_as_their_bases(path: Path) -> None:
    point = namedtuple("point", "x y")(1, 2)
    level, color = enum.IntEnum("level", "low").low, enum.Enum("color", {"red": "r"}, type=str).red
    derived = [
        type("derived", (type(x),), {})(x) for x in ([1], 1.5, b"b", 1j, OrderedDict(a=1), Counter("a"))
    ]
    nest = [
        point,
        defaultdict(list, {level: color, point: np.str_("s")}),
        UserDict(a=1),
        ONE.view(np.recarray),
    ]
    bases = [(1, 2), {1: "r", (1, 2): "s"}, {"a": 1}, ONE, [1], 1.5, b"b", 1j, OrderedDict(a=1), Counter("a")]
    assert exactly(through_file(nest + derived, path)) == exactly(bases)


def test_names_are_paths_and_never_collide(path: Path) -> None:
    keys = ["a.b", "a.b~2", 1, "1", "__metadata__", "x\0", "\ud800", (1, None), "xmem.nest"]
    nest = {"a": {"b": ONE * -1, "c": [ONE * -2]}} | {key: ONE * at for at, key in enumerate(keys)}
    assert exactly(through_file(nest, path)) == exactly(nest)
    assert list(split(path)[0])[1:] == [
        *("a.b~3", "a.c.0", "a.b", "a.b~2", "1~2", "1", "__metadata__~2", "x\\x00", "\\ud800", "(1, None)"),
        "xmem.nest",
    ]


def test_a_flat_dict_is_plain_safetensors(path: Path) -> None:
    header = b'{"w":{"dtype":"U8","shape":[2],"data_offsets":[0,2]}}   '
    for kind in dict, UserDict:
        xmem.save(kind(w=np.array([1, 2], "u1")), path)
        assert path.read_bytes() == struct.pack("<Q", len(header)) + header + b"\1\2"


def test_ties_and_sparse_tensors_within_a_nest(path: Path) -> None:
    matrix = np.arange(6).reshape(2, 3)
    sparse = xmem.Sparse((9,), np.array([4]), ONE)
    loaded = through_file([{"m": matrix}, (matrix[:, 1], matrix), {"s": sparse, "s.keys": ONE}], path)
    loaded[0]["m"][0, 1] = -1
    assert (loaded[1][0].tolist(), loaded[1][1][0, 1]) == ([-1, 4], -1)
    assert exactly(loaded[2]) == exactly({"s": sparse, "s.keys": ONE})


def test_arrays_keep_their_kinds_unless_a_framework_is_named(path: Path) -> None:
    xmem.save([ONE, xmem.from_dlpack(ONE * 2), bytes(5000)], path)
    pool = xmem.Pool()
    loaded = xmem.load(path, pool)
    assert (list(map(type, loaded)), pool.live_blocks) == ([np.ndarray, xmem.Tensor, bytes], 2)
    assert list(map(type, xmem.load(path, framework="numpy"))) == [np.ndarray, np.ndarray, bytes]
    assert list(map(type, xmem.load(path, framework="xmem"))) == [xmem.Tensor, xmem.Tensor, bytes]


def test_bulk_stays_out_of_the_header(path: Path) -> None:
    nest = {"bytes": bytes(10**5), "floats": [0.5, NAN_WITH_PAYLOAD] * 2500, "ints": tuple(range(5000))}
    assert exactly(through_file(nest, path)) == exactly(nest)
    assert len(json.dumps(split(path)[0])) < 1000
    unpacked = [[1] * 4096 + [last] for last in (True, 1.0, 2**63)]
    assert exactly(through_file(unpacked, path)) == exactly(unpacked)
    nest = {"text": "x" * (17 << 20), "xmem.nest": ONE}
    assert exactly(through_file(nest, path)) == exactly(nest)
    assert len(json.dumps(split(path)[0])) < 1000


def test_a_nest_needs_no_framework(path: Path) -> None:
    script = (
        "import sys; sys.modules.update(numpy=None, torch=None); import xmem;"
        "nest = [bytes(5000), [1] * 5000];"
        "xmem.save(nest, sys.argv[1]); assert xmem.load(sys.argv[1]) == nest"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_names_pick_parts_and_tensors(path: Path) -> None:
    xmem.save({"model": {"w": ONE}, "rest": [np.ones(1000)], "step": 3}, path)
    pool = xmem.Pool()
    loaded = xmem.load(path, pool, names=["step", "model.w", "model"], framework="numpy")
    assert exactly(loaded) == exactly({"step": 3, "model.w": ONE, "model": {"w": ONE}})
    assert pool.live_blocks == 1
    with pytest.raises(xmem.ArgumentError, match="absent"):
        xmem.load(path, names=["absent"], framework="numpy")


def test_the_metadata_is_the_callers(path: Path) -> None:
    given = {"step": "7"}
    xmem.save([ONE], path, given)
    assert (given, xmem.metadata(path)) == ({"step": "7"}, {"step": "7", "format": "pt"})
    xmem.save([ONE], path, {"format": "np"})
    assert xmem.metadata(path) == {"format": "np"}


# ---- what is refused ----


def cycle() -> Any:
    nest: Any = {"a": []}
    nest["a"].append(nest)
    return nest


COLLIDING = [at * sys.hash_info.modulus for at in range(1025)]


@pytest.mark.parametrize(
    ("nest", "kind", "cause"),
    [
        ({"a": [ONE, {3: {1}}]}, TypeError, r"data\['a'\]\[1\]\[3\]: .* set "),
        ([bytearray(1)], TypeError, r"data\[0\]: .* bytearray "),
        ([np.datetime64(1, "s")], TypeError, "datetime64"),
        (object(), TypeError, "data: .* object "),
        ({"a": {(1, frozenset()): 1}}, TypeError, r"data\['a'\]: .* frozenset .* key"),
        ({"a": [np.array([None])]}, TypeError, r"data\['a'\]\[0\]: an array of object"),
        ({"a": [np.zeros(1, "M8[s]")]}, TypeError, r"a\.0.*datetime64"),
        ({"a": 1, type("text", (str,), {"__hash__": lambda _: 0})("a"): 2}, ValueError, "keys .* equal"),
        (dict.fromkeys(COLLIDING), ValueError, "same hash"),
        (cycle(), ValueError, r"data\['a'\]\[0\]: it contains itself"),
        (within(101, 0), ValueError, "depth .* 100"),
        ({within(100, 0, lambda inner: (inner,)): 0}, ValueError, "depth .* 100"),
    ],
)
def test_a_refused_nest_leaves_the_old_file(path: Path, nest: Any, kind: type, cause: str) -> None:
    path.write_bytes(b"old")
    with pytest.raises(kind, match=cause):
        xmem.save(nest, path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_the_deepest_nests_come_back(path: Path) -> None:
    leaf = complex("inf")
    for nest in (
        within(100, leaf),
        within(100, ONE, lambda x: {"k": x}),
        {within(99, leaf, lambda x: (x,)): 0},
    ):
        assert through_file(nest, path) == nest


# ---- files that others have changed ----


def test_parts_load_though_other_tensors_were_dropped(path: Path) -> None:
    xmem.save({"model": [ONE], "optimizer": [ONE * 2]}, path)
    header, data = split(path)
    del header["optimizer.0"]
    write(path, header, data[:8])
    with pytest.raises(
        xmem.FileError, match=r"data\['optimizer'\]\[0\]: the file has no tensor 'optimizer.0'"
    ):
        xmem.load(path)
    assert exactly(xmem.load(path, names=["model"])) == exactly({"model": [ONE]})


def test_a_state_dict_with_other_names_loads_as_stored(path: Path) -> None:
    xmem.save(OrderedDict(a=ONE, b=ONE * 2), path)
    header, data = split(path)
    header["c"] = header.pop("b")
    write(path, header, data)
    assert exactly(xmem.load(path, framework="numpy")) == exactly({"a": ONE, "c": ONE * 2})


LIES = {
    "": "not JSON",
    "[]": "no version",
    '{"version":1}': "no tree",
    '{"version":2,"tree":0}': "version 2",
    '{"version":1,"packed":"u"}': "not UTF-8",
    '{"version":1,"packed":"f"}': "not a vector of U8",
    "[" * 100_000: "depth",
    tree('["list",' * 101 + "0" + "]" * 101): "depth",
    tree("0"): "no place for the tensor 'f'",
    tree('["list",["numpy","f"],["numpy","f"]]'): "'f' is used twice",
    tree('["numpy","g"]'): "no tensor 'g'",
    tree('["list",["numpy","u"],["packed","f"]]'): "not a vector of U8",
    tree('["list",["numpy","f"],["packed","u","list","int64"]]'): "3 bytes are no whole number",
    tree('["dict","a"]'): "key has no value",
    tree('["dict",1,0,true,0]'): "keys .* equal",
    tree('["dict",["list"],0]'): "no value",
    tree('["dict",["numpy","f"],0]'): "no value",
    tree(json.dumps(["dict", *(x for key in COLLIDING for x in (key, 0))])): "same hash",
    tree('["dict","a",["pickle","cos"]]'): r"data\['a'\].*pickle",
    tree('["scalar","object","AAAAAAAAAAA="]'): "no value",
    tree('["scalar","int8","AAA="]'): "no value",
    tree('["float","00"]'): "no value",
    tree('["bytes","é"]'): "no value",
    tree("{}"): "no value",
}


@pytest.mark.parametrize("text", LIES, ids=range(len(LIES)))
def test_a_lie_is_named(path: Path, text: str) -> None:
    xmem.save({"f": ONE, "u": np.full(3, 255, "u1")}, path)
    describe_as(path, text)
    with pytest.raises(xmem.FileError, match=f"run.safetensors.*xmem.nest.*{LIES[text]}"):
        xmem.load(path)


@pytest.mark.parametrize(("shape", "stride", "cause"), [(2**40, 0, "not a vector"), (2, 1, "overlap")])
def test_views_cannot_multiply_packed_bytes(path: Path, shape: int, stride: int, cause: str) -> None:
    views = {"v": {"base": "u", "offset": 0, "shape": [shape], "strides": [stride]}}
    metadata = {
        "xmem": json.dumps({"version": 1, "views": views}),
        "xmem.nest": tree('["list",["packed","u"],["packed","v"]]'),
    }
    write(path, {"__metadata__": metadata, "u": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]}}, b"ab")
    with pytest.raises(xmem.FileError, match=cause):
        xmem.load(path)


def lists_in(node: Any) -> list[list[Any]]:
    return [node, *(x for inner in node for x in lists_in(inner))] if isinstance(node, list) else []


def mutated(text: str, dice: random.Random) -> str:
    """With a piece of its text, or of its tree, replaced by another."""
    if dice.random() < 0.3:
        at, source = dice.randrange(len(text)), dice.randrange(len(text))
        return text[:at] + text[source : source + dice.randrange(9)] + text[at + dice.randrange(9) :]
    nest = json.loads(text)
    lists = lists_in(nest["tree"])
    strangers = [[], {}, None, -1, 2**70, 1e999, "", "packed", "state_dict", "bfloat16", "\ud800"]
    pieces = json.loads(
        json.dumps(dice.choices(dice.choice([*lists, *[strangers] * 20]), k=dice.randrange(3)))
    )
    victim = dice.choice(lists)
    at = dice.randrange(len(victim))
    victim[at : at + dice.choice([0, 1, len(pieces)])] = pieces
    return json.dumps(nest)


def test_a_damaged_nest_loads_or_is_a_file_error(path: Path) -> None:
    dice, outcomes = random.Random(1), Counter()
    xmem.save(every_kind(), path)
    text = split(path)[0]["__metadata__"]["xmem.nest"]
    for _ in range(600):
        describe_as(path, mutated(text, dice))
        try:
            xmem.load(path, names=dice.choice([None, None, ["model.a", "model.b.weight"]]), framework="numpy")
            outcomes["loaded"] += 1
        except xmem.FileError as error:
            assert len(str(error)) < len(str(path)) + 500
            outcomes["refused"] += 1
    assert min(outcomes["loaded"], outcomes["refused"]) > 100


@pytest.mark.parametrize("item", ['["dict"]', '["state_dict",0]', "[]", '"\\""'])
def test_memory_follows_the_file(path: Path, item: str) -> None:
    xmem.save({}, path)
    describe_as(path, tree('["list"' + f",{item}" * 1000 + ",[]]"))
    tracemalloc.start()
    try:
        with pytest.raises(xmem.FileError, match="no value"):
            xmem.load(path)
        assert tracemalloc.get_traced_memory()[1] < 80 * path.stat().st_size
    finally:
        tracemalloc.stop()
