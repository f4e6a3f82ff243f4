"""Usage: bridge.py CLANG_TIDY WARNING... Lints the bridge with the options that users compile it with."""

import subprocess
import sys
from pathlib import Path

from xmem._bridge import build

tidy, *warnings = sys.argv[1:]
options = [*build.options(with_cuda=True), *warnings, "-fno-caret-diagnostics"]
options += ["-Xclang", "-analyzer-config", "-Xclang", "max-nodes=4000"]  # most paths are PyTorch's
sources = sorted(Path(__file__).parents[2].glob("python/xmem/_bridge/*.cpp"))
sys.exit(subprocess.run([tidy, "--quiet", *sources, "--", *options], check=False).returncode)
