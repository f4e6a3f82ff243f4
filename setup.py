"""Has make build the extension module, so CUDA, CUDA_ARCHS, NVCC and CFLAGS act as they do there."""

import os
import re
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class Make(build_ext):  # type: ignore[misc]
    def build_extension(self, extension: Extension) -> None:
        build = Path("build/pip")  # relative, since make cannot take a path with spaces
        module = build / "python/xmem/_core.so"
        jobs = len(os.sched_getaffinity(0))
        subprocess.run(
            ["make", f"-j{jobs}", f"BUILD={build}", f"PYTHON={sys.executable}", module], check=True
        )
        target = Path(self.get_ext_fullpath(extension.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        self.copy_file(str(module), str(target))


setup(
    version=".".join(
        re.findall(r"define XM_VERSION_\w+ (\d+)", Path("include/xmem/version.h").read_text("utf-8"))
    ),
    ext_modules=[Extension("xmem._core", sources=[])],
    cmdclass={"build_ext": Make},
)
