"""xmem.save in the background, its progress, and Ctrl-C, with NumPy's arrays."""

import concurrent.futures
import gc
import os
import signal
import subprocess
import sys
import textwrap
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import xmem


@pytest.fixture
def path(tmp_path: Path) -> Path:
    return tmp_path / "run.safetensors"


def holding_the_turn(path: Path, body: Callable[[], Any]) -> Any:
    """The body runs within a blocking save, so those that it begins to that path have to wait."""
    results = []
    xmem.save({"old": np.ones(1)}, path, progress=lambda *_: results.append(body()))
    (result,) = results
    return result


def loaded(path: Path) -> Any:
    return xmem.load(path, framework="numpy")


def run_python(code: str, folder: Path) -> "subprocess.CompletedProcess[str]":
    program = "import atexit, os, numpy as np, xmem\n" + textwrap.dedent(code)
    return subprocess.run(
        [sys.executable, "-W", "ignore", "-c", program],
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=60,
        check=True,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
    )


def test_the_file_gets_the_values_of_the_moment_of_the_call(path: Path) -> None:
    matrix = np.arange(12).reshape(3, 4)
    own = xmem.flush(np.arange(5.0), xmem.Pool(), framework="xmem")
    exported = np.from_dlpack(own)
    sparse = xmem.Sparse((9,), np.array([2, 7]), np.array([1.0, 2.0]))
    nest = {"matrix": matrix, "column": matrix[:, 1], "own": own, "sparse": sparse, "steps": [1, 2]}

    def begin_and_overwrite() -> Any:
        future = xmem.save(nest, path, {"step": "7"}, wait=False)
        matrix[:] = sparse.values[:] = -1
        if exported.flags.writeable:
            exported[:] = -1
        nest.clear()
        assert not future.cancel()
        assert not future.done()
        return future

    future = holding_the_turn(path, begin_and_overwrite)
    assert isinstance(future, concurrent.futures.Future)
    assert future.result() is None
    back = loaded(path)
    np.testing.assert_array_equal(back["matrix"], np.arange(12).reshape(3, 4))
    assert np.shares_memory(back["matrix"], back["column"])
    assert (back["own"].tolist(), back["sparse"].values.tolist()) == ([0, 1, 2, 3, 4], [1, 2])
    assert (back["steps"], xmem.metadata(path)["step"]) == ([1, 2], "7")
    xmem.trim_saves()


def test_one_array_is_npy(tmp_path: Path) -> None:
    xmem.save(np.arange(6).reshape(2, 3).T, tmp_path / "a.npy", wait=False).result()
    assert np.load(tmp_path / "a.npy").tolist() == [[0, 3], [1, 4], [2, 5]]


def test_saves_land_in_order_and_where_their_paths_led(path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    def begin_and_leave() -> Any:
        monkeypatch.chdir(path.parent)
        spellings = (path.name, path, f"./{path.name}")
        futures = [xmem.save({"step": step}, name, wait=False) for step, name in enumerate(spellings)]
        (path.parent / "elsewhere").mkdir()
        monkeypatch.chdir("elsewhere")
        return futures

    futures = holding_the_turn(path, begin_and_leave)
    futures[-1].result()
    assert all(future.done() for future in futures)
    assert (loaded(path), list(Path.cwd().iterdir())) == ({"step": 2}, [])
    slow = xmem.save({"large": np.zeros(1 << 20)}, path, wait=False)
    xmem.save({"step": 3}, path)
    slow.result()
    assert loaded(path) == {"step": 3}


@pytest.mark.parametrize("wait", [True, False])
def test_spilled_arrays_stay_spilled(path: Path, wait: bool) -> None:
    pool = xmem.Pool(limit="2MiB", spill_to=xmem.Pool())
    arrays = {f"w{i}": np.arange(i, i + (1 << 16)).reshape(256, 256) for i in range(8)}
    xmem.save({**arrays, "turned": arrays["w0"].T}, path)
    tensors = xmem.load(path, pool, framework="xmem")
    before = pool.spilled_bytes
    future = xmem.save(tensors, path, wait=wait)
    assert pool.spilled_bytes == before > 0
    assert pool.spill_in_bytes == 0
    del tensors, pool
    assert future is None or future.result() is None
    back = loaded(path)
    for name, array in {**arrays, "turned": arrays["w0"].T}.items():
        np.testing.assert_array_equal(back[name], array)
    assert np.shares_memory(back["w0"], back["turned"])


def test_bad_arguments_raise_at_once(path: Path) -> None:
    with pytest.raises(TypeError):
        xmem.save({"a": object()}, path, wait=False)
    with pytest.raises(TypeError, match="progress"):
        xmem.save({}, path, wait=False, progress="yes")  # type: ignore[call-overload]
    with pytest.raises(xmem.ArgumentError, match=r"\.pt"):
        xmem.save({}, path.with_suffix(".pt"), wait=False)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("asks", [True, False])
def test_a_failure_is_raised_or_else_printed(
    path: Path, capfd: pytest.CaptureFixture[str], asks: bool
) -> None:
    path.mkdir()
    future = xmem.save({"a": np.ones(2)}, path, wait=False)
    if asks:
        with pytest.raises(xmem.FileError, match="directory"):
            future.result()
    for thread in threading.enumerate():
        if thread.name == "xmem.save":
            thread.join()
    del future
    gc.collect()
    assert capfd.readouterr().err.count("directory") == (not asks)


def test_the_exit_waits_for_saves_and_tells_of_failures(tmp_path: Path) -> None:
    ended = run_python(
        """
        atexit.register(lambda: xmem.save({"a": np.ones(1 << 20)}, "late", wait=False))
        kept = xmem.save({}, "missing/run", wait=False)
        xmem.save({"a": np.ones(1 << 20)}, "run", wait=False)
        """,
        tmp_path,
    )
    assert ended.stderr.count("missing/run") == 1
    assert loaded(tmp_path / "run")["a"].sum() == loaded(tmp_path / "late")["a"].sum() == 1 << 20


def test_a_forked_child_leaves_the_save_to_its_parent(tmp_path: Path) -> None:
    ended = run_python(
        """
        def fork_meanwhile(done, total):
            global future
            future = xmem.save({"by": "parent"}, "run", wait=False)
            future.add_done_callback(lambda _: print("done", flush=True))
            if os.fork() == 0:
                print(type(future.exception()).__name__, flush=True)
                xmem.save({"by": "child"}, "other", wait=False)
                raise SystemExit
            print(os.wait()[1], os.path.exists("run"), flush=True)

        xmem.save({}, "run", progress=fork_meanwhile)
        """,
        tmp_path,
    )
    assert (ended.stdout.split(), ended.stderr) == (["InUseError", "0", "False", "done"], "")
    assert (loaded(tmp_path / "run"), loaded(tmp_path / "other")) == ({"by": "parent"}, {"by": "child"})


@pytest.mark.parametrize("wait", [True, False])
def test_progress_ends_with_the_size_of_the_file(
    path: Path, capsys: pytest.CaptureFixture[str], wait: bool
) -> None:
    reports = []
    for progress in (lambda *figures: reports.append(figures), True):
        future = xmem.save({"a": np.ones(3 << 19)}, path, wait=wait, progress=progress)
        assert future is None or future.result() is None
    assert reports == sorted(reports)
    assert reports[-1] == (path.stat().st_size,) * 2
    assert "Saving: 100% of 12 MiB" in capsys.readouterr().err


def test_ctrl_c_stops_a_save_and_keeps_the_old_file(path: Path) -> None:
    xmem.save({"step": 1}, path)
    with pytest.raises(KeyboardInterrupt):
        xmem.save({"a": np.ones(1 << 21)}, path, progress=lambda *_: os.kill(os.getpid(), signal.SIGINT))
    assert (loaded(path), list(path.parent.iterdir())) == ({"step": 1}, [path])


def test_an_exception_of_progress_stops_a_save_in_the_background(path: Path) -> None:
    def begin_and_ask() -> Any:
        return xmem.save({"step": 1}, path, wait=False, progress=lambda *_: 1 / 0).exception()

    assert isinstance(holding_the_turn(path, begin_and_ask), ZeroDivisionError)
    assert list(loaded(path)) == ["old"]
