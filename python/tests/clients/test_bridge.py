"""Compiling and caching the module that uses PyTorch's C++ API."""

import importlib.util
import os
import re
import shlex
from pathlib import Path

import pytest

import xmem

torch = pytest.importorskip("torch")
bridge = pytest.importorskip("xmem._bridge")


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """A quick one, which hands out the module that the real one made, and counts its runs."""
    made, runs = Path(bridge.tensors().__file__), tmp_path / "runs"
    script = tmp_path / "compiler"
    script.write_text(
        f'#!/bin/sh\necho >>{shlex.quote(str(runs))}\nwhile [ "$1" != -o ]; do shift; done\n'
        f'cp {shlex.quote(str(made))} "$2"\n'
    )
    script.chmod(0o700)
    monkeypatch.setenv("CXX", str(script))
    monkeypatch.setenv("XMEM_CACHE", str(tmp_path / "cache"))
    return lambda: len(runs.read_text())


def test_it_is_compiled_once_for_each_pytorch(compiler, monkeypatch):
    assert bridge.build.load("tensors").__file__ == bridge.build.load("tensors").__file__
    assert compiler() == 1
    monkeypatch.setattr(torch, "__version__", "99.0")
    bridge.build.load("tensors")
    assert compiler() == 2


def test_a_cache_that_cannot_be_written_costs_only_time(compiler, tmp_path):
    (tmp_path / "cache").touch()
    assert bridge.build.load("tensors").extent(torch.ones(3))[2:] == (12, 4)
    assert compiler() == 1


def test_a_user_without_a_home_gets_no_folder_named_for_it(compiler, tmp_path, monkeypatch):
    monkeypatch.setenv("XMEM_CACHE", "~/cache")
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)
    monkeypatch.chdir(tmp_path)
    bridge.build.load("tensors")
    assert (compiler(), (tmp_path / "~").exists()) == (1, False)


def test_a_module_that_does_not_load_is_explained_and_then_replaced(compiler, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("CXX", """sh -c 'while [ "$1" != -o ]; do shift; done; echo >"$2"' sh""")
        with pytest.raises(xmem.UnsupportedError, match=r"(?s)cannot load.*Set CXX"):
            bridge.build.load("tensors")
    assert bridge.build.load("tensors").extent(torch.ones(3))[2:] == (12, 4)
    assert compiler() == 1


def test_a_missing_compiler_gets_a_message_that_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("XMEM_CACHE", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(xmem.UnsupportedError, match=r"needs a C\+\+ compiler.*install g\+\+"):
        bridge.build.load("tensors")


def test_a_failure_shows_what_the_compiler_said_and_leaves_no_module(tmp_path, monkeypatch):
    monkeypatch.setenv("XMEM_CACHE", str(tmp_path))
    monkeypatch.setenv("CXX", "c++ --no-such-option")
    with pytest.raises(xmem.UnsupportedError, match=r"(?s)cannot compile.*error.*no-such-option"):
        bridge.build.load("tensors")
    assert not list(tmp_path.glob("*.so"))


@pytest.mark.skipif(
    not (torch.version.cuda and importlib.util.find_spec("triton")),
    reason="pip has brought no headers of CUDA",
)
def test_the_allocator_compiles_and_links_without_the_toolkit(monkeypatch):
    monkeypatch.setattr("torch.utils.cpp_extension.CUDA_HOME", None)
    with pytest.raises(ValueError, match="PyCapsule"):
        bridge.allocator().ask_before_failing(xmem._core.bridge)


def test_missing_headers_of_cuda_get_a_message_that_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.utils.cpp_extension.CUDA_HOME", str(tmp_path))
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(xmem.UnsupportedError, match="CUDA's headers: install the CUDA toolkit"):
        bridge.build.options(with_cuda=True)


def test_every_function_of_pytorchs_allocator_is_forwarded():
    """The compiler misses a new one that has a default."""
    headers = Path(torch.__file__).parent / "include/c10"
    declared = (headers / "cuda/CUDACachingAllocator.h").read_text().partition("class CUDAAllocator")[2]
    declared += (headers / "core/CachingDeviceAllocator.h").read_text()
    virtual = set(re.findall(r"^ +virtual [^;{(~]*?(\w+)\(", declared, re.MULTILINE))
    forwarded = re.findall(r"X\((\w+)\)", Path(bridge.__file__).with_name("forwarder.h").read_text())
    assert virtual.difference(forwarded) == {"recordStream"}
