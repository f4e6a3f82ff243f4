"""Usage: bridge.py CLANG_TIDY_COMMAND... -- WARNING...

Lints the bridge with the options that users compile it with. Nearly all of the time goes to PyTorch's
headers, so the modules are linted as one file, each in a namespace of its own.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from xmem._bridge import build

ROOT = Path(__file__).resolve().parents[2]
BRIDGE = ROOT / "python/xmem/_bridge"


def unified_source() -> Iterator[str]:
    modules = sorted(BRIDGE.glob("*.cpp"))
    text = "".join(path.read_text("utf-8") for path in [*modules, *sorted(BRIDGE.rglob("*.h"))])
    yield from dict.fromkeys(re.findall(r"^#include <.*>", text, re.MULTILINE))
    for module in modules:
        yield f"namespace {module.stem}_module {{"
        yield f'#include "{module}" // NOLINT(bugprone-suspicious-include)'
        yield "}"
        yield from (f"#undef {guard}" for guard in re.findall(r"^#ifndef (XMEM_\w+_H)$", text, re.MULTILINE))


options = [*build.options(with_cuda=True), "-fno-caret-diagnostics"]
options += ["-Xclang", "-analyzer-config", "-Xclang", "max-nodes=4000"]  # most paths are PyTorch's
with tempfile.TemporaryDirectory() as folder:
    source = Path(folder, "UnifiedSource.cpp")  # by which name the analyzer enters the included modules
    source.write_text("\n".join(unified_source()), "utf-8")
    tidy, *arguments = sys.argv[1:]
    command = [tidy, f"--config-file={ROOT / '.clang-tidy'}", str(source), *arguments, *options]
    sys.exit(subprocess.run(command, check=False).returncode)
