"""Compiling a part of the bridge against the installed PyTorch, whose C++ ABI changes between releases."""

import contextlib
import fcntl
import hashlib
import importlib
import importlib.util
import logging
import os
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from types import ModuleType

import torch

from .._core import UnsupportedError

_SOURCES = Path(__file__).parent
_TORCH = Path(torch.__file__).parent
_CUDA_HEADERS = "cuda.h", "cuda_runtime_api.h", "crt/host_defines.h"
_NEEDS = "xmem compiles a small module against your PyTorch on first use, and needs"


def _flags() -> list[str]:
    cuda = ["-DUSE_CUDA"] if torch.version.cuda else []
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
    return [
        "-std=c++20",
        "-O2",
        "-fPIC",
        "-fvisibility=hidden",
        abi,
        *cuda,
        *shlex.split(os.environ.get("CXXFLAGS", "")),
    ]


def _fingerprint() -> str:
    facts = [torch.__version__, torch.version.git_version, sysconfig.get_config_var("SOABI"), *_flags()]
    sources = sorted(path for path in _SOURCES.rglob("*") if path.suffix in (".h", ".cpp"))
    return hashlib.sha256(repr([facts, *map(Path.read_bytes, sources)]).encode()).hexdigest()[:16]


def _cache() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "xmem"
    try:
        return Path(os.environ.get("XMEM_CACHE") or usual).expanduser()
    except RuntimeError as error:  # the user has no home
        raise FileNotFoundError(error) from None


def _within(package: str, pattern: str) -> list[Path]:
    spec = importlib.util.find_spec(package)
    roots = (spec and spec.submodule_search_locations) or []
    return [folder for root in roots for folder in sorted(Path(root).glob(pattern))]


def _cuda_headers() -> list[Path]:
    """The toolkit's, or those that pip installs with PyTorch, where only Triton has the folder crt."""
    home = importlib.import_module("torch.utils.cpp_extension").CUDA_HOME
    toolkit = [*Path(home).glob("targets/*/include"), Path(home, "include")] if home else []
    packages = [
        *_within("nvidia", f"cu{str(torch.version.cuda).partition('.')[0]}/include"),
        *_within("nvidia", "cuda_runtime/include"),
        *_within("triton", "backends/nvidia/include"),
    ]
    for folders in toolkit, packages:
        if all(any((folder / header).exists() for folder in folders) for header in _CUDA_HEADERS):
            return folders
    raise UnsupportedError(f"{_NEEDS} CUDA's headers: install the CUDA toolkit, or set CUDA_HOME")


def options(*, with_cuda: bool) -> list[str]:
    """The compiler's, with the headers of Python, PyTorch and perhaps CUDA."""
    folders = [
        Path(sysconfig.get_path("include")),
        _TORCH / "include",
        _TORCH / "include/torch/csrc/api/include",
    ]
    if not (folders[0] / "Python.h").exists():
        raise UnsupportedError(f"{_NEEDS} Python's headers: install python3-dev, or python3-devel on Fedora")
    if with_cuda:
        folders += [folder for folder in _cuda_headers() if folder != Path("/usr/include")]
    return [*_flags(), *(f"-isystem{folder}" for folder in folders)]


def _compile(source: Path, module: Path, *, with_cuda: bool) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(compiler[0]):
        raise UnsupportedError(
            f"{_NEEDS} a C++ compiler, but finds no {compiler[0]!r}: "
            "install g++, or gcc-c++ on Fedora, or set CXX"
        )
    libraries = [
        "c10",
        "torch_cpu",
        "torch_python",
        *(["c10_cuda", "torch_cuda"] if torch.version.cuda else []),
    ]
    draft = module.with_suffix(".draft")
    command = [*compiler, *options(with_cuda=with_cuda), str(source), "-shared", "-o", str(draft)]
    command += [f"-L{_TORCH / 'lib'}", *(f"-l{name}" for name in libraries)]
    logging.getLogger("xmem").info("compiling %s, once for this PyTorch", module)
    run = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if run.returncode != 0:
        raise UnsupportedError(
            f"xmem cannot compile its module for PyTorch {torch.__version__}:\n"
            f"{shlex.join(command)}\n{run.stderr}"
        )
    with draft.open("rb") as file:
        os.fsync(file.fileno())
    draft.replace(module)


def _import(name: str, path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"{__package__}.{name}", path)
    assert spec is not None
    return importlib.util.module_from_spec(spec)


def _load_from(folder: Path, name: str, *, with_cuda: bool) -> ModuleType:
    """A cached module that does not load, as one from a machine with other libraries may not, is replaced."""
    path = folder / f"{name}-{_fingerprint()}.so"
    with contextlib.suppress(ImportError):
        return _import(name, path)
    folder.mkdir(0o700, parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # of the processes of one job, one compiles
        with contextlib.suppress(ImportError):
            return _import(name, path)
        _compile(_SOURCES / f"{name}.cpp", path, with_cuda=with_cuda)
        return _import(name, path)


def load(name: str, *, with_cuda: bool = False) -> ModuleType:
    """The module of `name`.cpp. Where the cache cannot be written, each process compiles its own."""
    try:
        try:
            return _load_from(_cache(), name, with_cuda=with_cuda)
        except OSError:
            with tempfile.TemporaryDirectory() as folder:
                return _load_from(Path(folder), name, with_cuda=with_cuda)
    except ImportError as error:
        raise UnsupportedError(
            f"xmem cannot load the module that it has compiled: {error}\n"
            "Set CXX to a compiler that is no newer than this Python's libstdc++, "
            "and XMEM_CACHE to a folder from which programs may run"
        ) from error
