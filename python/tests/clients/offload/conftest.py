"""Runs each test on each device, in a way that lets PyTorch repeat its own bits."""

import os

import pytest

import xmem

torch = pytest.importorskip("torch")
pytest.register_assert_rewrite("twins")

from twins import Offloader  # noqa: E402

os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    on_gpu = request.param == "cuda"
    if on_gpu and not (torch.cuda.is_available() and xmem.gpu_count() > 0):
        pytest.skip("there is no GPU")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(on_gpu)
    torch.manual_seed(0)
    yield request.param
    torch.use_deterministic_algorithms(False)
    torch.set_num_threads(threads)


def pytest_generate_tests(metafunc):
    """Some modules run a second time, through a disk. With XMEM_TEST_DISK=1, all do."""
    if "last_tier" in metafunc.fixturenames:
        is_wanted = metafunc.module.__name__ in (
            "test_core",
            "test_failures",
            "test_saving",
        ) or os.environ.get("XMEM_TEST_DISK")
        runs_twice = is_wanted and "folder" not in metafunc.fixturenames
        metafunc.parametrize("last_tier", ["host", "disk"] if runs_twice else ["host"])


@pytest.fixture
def offload(device, last_tier, request):
    with Offloader(device, request.getfixturevalue("folder") if last_tier == "disk" else None) as offloader:
        yield offloader
