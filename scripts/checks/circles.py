"""Usage: circles.py [OBJECT]...

Checks that within every folder of source/, at any depth, the entries depend on each other one way. An entry
is a subfolder with all that it holds, or a module: the files that differ only in their ending. Dependencies
are includes, and the symbols that the given objects need.
"""

import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2] / "source"
ENDINGS = {".c", ".h", ".cpp", ".cu", ".cuh", ".inc"}
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)', re.MULTILINE)

# These tables list the kernels of every family, so that a call can name one by its number.
DISPATCH_TABLES = {"core/cpu/launch.c", "core/cuda/launch.c"}

# The modules of these folders include each other one way, but may call each other. Any that locks an arena
# finishes its deferred frees; making room takes room in the next tier; and a tensor's data is read through
# other tensors.
RECURSIVE = {"mem", "spill", "tensor"}

# A file, a file that it uses, and how. The paths are relative to source/.
Use = tuple[Path, Path, str]


def uses_by_includes() -> Iterator[Use]:
    for path in sorted(path for path in SOURCE.rglob("*") if path.suffix in ENDINGS):
        user = path.relative_to(SOURCE)
        for name in INCLUDE.findall(path.read_text(encoding="utf-8")):
            for header in ((path.parent / name).resolve(), (SOURCE / name).resolve()):
                if header.is_file() and header.is_relative_to(SOURCE):
                    yield user, header.relative_to(SOURCE), f"{user} includes {name}"
                    break


def uses_by_symbols(objects: list[str]) -> Iterator[Use]:
    command = ["nm", "--extern-only", "--portability", "--print-file-name", *objects]
    homes, needs = {}, []
    for line in subprocess.check_output(command, text=True).splitlines():
        name, _, rest = line.rpartition(".o: ")
        file = f"/{name}".rpartition("/source/")[2]
        symbol, kind = rest.split()[:2]
        if kind in "BDRT":
            homes[symbol] = file
        elif kind == "U" and file not in DISPATCH_TABLES:
            needs.append((file, symbol))
    for file, symbol in needs:
        folder = Path(file).parent
        if symbol in homes and not (str(folder) in RECURSIVE and Path(homes[symbol]).parent == folder):
            yield Path(file), Path(homes[symbol]), f"{file} needs {symbol} of {homes[symbol]}"


def entry_in(folder: Path, file: Path) -> str:
    return file.stem if file.parent == folder else file.relative_to(folder).parts[0] + "/"


def circle_in(graph: dict[str, dict[str, str]]) -> list[str]:
    """Entries of which each uses the next, and the last is the first. Empty if there are none."""
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


def find_circles(uses: list[Use]) -> Iterator[str]:
    """One for each folder that has any."""
    graphs: dict[Path, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for user, used, how in uses:
        folder = next(parent for parent in user.parents if parent in used.parents)
        first, second = entry_in(folder, user), entry_in(folder, used)
        if first != second:
            graphs[folder][first].setdefault(second, how)
    for folder, graph in graphs.items():
        if circle := circle_in(graph):
            steps = [graph[circle[i]][circle[i + 1]] for i in range(len(circle) - 1)]
            yield "\n    ".join([f"{'source' / folder}/ has a circle: {' -> '.join(circle)}", *steps])


def main() -> int:
    objects = sys.argv[1:]
    circles = list(find_circles([*uses_by_includes(), *(uses_by_symbols(objects) if objects else [])]))
    for circle in circles:
        print(circle)
    return 1 if circles else 0


if __name__ == "__main__":
    sys.exit(main())
