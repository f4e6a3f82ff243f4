"""Compiling and caching the module that uses PyTorch's C++ API."""

import os
import shlex
import shutil
import subprocess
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


@pytest.mark.skipif(not (torch.version.cuda and shutil.which("nvcc")), reason="there are no headers of CUDA")
def test_the_allocator_compiles_and_links():
    module = bridge.allocator()
    symbols = subprocess.run(
        ["nm", "-DC", module.__file__], capture_output=True, text=True, check=True
    ).stdout
    assert "changeCurrentAllocator" in symbols
