"""Compares the public headers with include/interface.txt, and fails if they differ in any way.

With --record it rewrites that file and Python's record, from the package that it can import. It rewrites
neither if that would drop a promise against the rules of record.py. product.sh checks that the libraries
export just the declared functions."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from record import Release, breaks_in_c, breaks_in_python, objections

Node = dict[str, Any]

ROOT = Path(__file__).resolve().parents[2]
INCLUDE = ROOT / "include"
CHANGELOG = ROOT / "CHANGELOG.md"
C_RECORD = INCLUDE / "interface.txt"
PYTHON_RECORD = ROOT / "python/tests/interface.txt"
PYTHON_DESCRIBER = ROOT / "python/tests/describe_interface.py"
LAST_RELEASE = ROOT / "scripts/checks/release.txt"
PUBLIC = re.compile(r"xm_|XM_|X[A-Z]")
CXX = ("-x", "c++", "-std=c++11")
# They may gain fields, so their sizes are not recorded.
GROWING = {"XAllocator", "XEinsumInfo", "XEinsumOptions", "XMemOptions", "XRequest"}


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def say(line: str, number: str = "") -> str:
    """A C statement that prints the line, with the number in the place of its %lld."""
    return f"printf({json.dumps(line + chr(10))}{f', (long long)({number})' if number else ''});"


def say_struct(name: str, struct: Node) -> Iterator[str]:
    yield (
        say(f"type {name}: struct")
        if name in GROWING
        else say(f"type {name}: struct of %lld bytes", f"sizeof({name})")
    )
    for field in struct["inner"]:
        line = f"field {name}.{field['name']}: {field['type']['qualType']} at %lld"
        yield say(line, f"offsetof({name}, {field['name']})")


def say_function(name: str, function: Node) -> Iterator[str]:
    """The parameters' names tell when two of one type have been swapped."""
    yield say(f"function {name}: {function['type']['qualType']}")
    names = [node["name"] for node in function.get("inner", []) if node["kind"] == "ParmVarDecl"]
    if len(names) > 1:
        yield say(f"parameters {name}: {', '.join(names)}")


def say_declarations(declarations: list[Node]) -> Iterator[str]:
    for previous, node in zip([{}, *declarations], declarations, strict=False):
        name, kind = node.get("name", ""), node["kind"]
        if kind == "EnumDecl":
            constants = [constant["name"] for constant in node["inner"] if PUBLIC.match(constant["name"])]
            yield from (say(f"constant {constant}: %lld", constant) for constant in constants)
        elif kind == "FunctionDecl" and PUBLIC.match(name):
            yield from say_function(name, node)
        elif kind == "TypedefDecl" and PUBLIC.match(name):
            if previous.get("completeDefinition") and node["type"]["qualType"] == f"struct {name}":
                yield from say_struct(name, previous)
            else:
                yield say(f"type {name}: {node['type']['qualType']}")


def macros(clang: str, *language: str) -> Iterator[str]:
    definitions = output_of(clang, *language, "-dM", "-E", INCLUDE / "xmem.h")
    for name, body in re.findall(r"^#define (XM_\S+) (.*)", definitions, re.MULTILINE):
        yield f"macro {name}" if name.startswith("XM_VERSION_") else f"macro {name}: {body}"


def as_seen_from_cxx(clang: str, lines: set[str]) -> set[str]:
    """The macros that differ there. It fails unless each function has C's linkage."""
    functions = re.findall(r"^function (\w+)", "\n".join(lines), re.MULTILINE)
    again = "".join(f'extern "C" decltype({name}) {name};\n' for name in functions)
    command = [clang, *CXX, "-fsyntax-only", "-include", str(INCLUDE / "xmem.h"), "-"]
    if subprocess.run(command, input=again, text=True, check=False).returncode:
        sys.exit("C++ programs could not link to these functions.")
    return {f"C++ {line}" for line in macros(clang, *CXX) if line not in lines}


def present_interface(clang: str) -> set[str]:
    tree = output_of(clang, "-std=c11", "-fsyntax-only", "-Xclang", "-ast-dump=json", INCLUDE / "xmem.h")
    statements = "\n".join(say_declarations(json.loads(tree)["inner"]))
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "describe.c"), Path(folder, "describe")
        source.write_text(
            f"#include <stdio.h>\n#include <xmem.h>\nint main(void) {{\n{statements}\n}}\n", encoding="utf-8"
        )
        output_of(clang, "-std=c11", "-I", INCLUDE, source, "-o", program)
        declared = output_of(program).splitlines()
    headers = [f"header {header.relative_to(INCLUDE)}" for header in INCLUDE.rglob("*.h")]
    lines = {*declared, *macros(clang, "-std=c11"), *headers}
    return lines | as_seen_from_cxx(clang, lines)


def present_release(soname: str) -> Release:
    header = (INCLUDE / "xmem/version.h").read_text(encoding="utf-8")
    return Release(".".join(re.findall(r"^#define XM_VERSION_\w+ (\d+)", header, re.MULTILINE)), soname)


def last_release() -> Release:
    return Release(*LAST_RELEASE.read_text(encoding="utf-8").split())


def read(path: Path) -> set[str]:
    return set(path.read_text(encoding="utf-8").splitlines())


def write(path: Path, lines: set[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in sorted(lines)), encoding="utf-8")


def check(in_c: set[str], now: Release) -> None:
    recorded = read(C_RECORD)
    changes = [f"{'-' if line in recorded else '+'} {line}" for line in sorted(recorded ^ in_c)]
    if now.version != last_release().version:
        changes.append(f"+ version {now.version}")
    if changes:
        sys.exit(
            "\n    ".join(
                ["The interface has changed. If that is meant, run `make record-interface`:", *changes]
            )
        )


def record(in_c: set[str], now: Release) -> None:
    in_python = set(output_of(sys.executable, PYTHON_DESCRIBER).splitlines())
    breaks = [*breaks_in_c(read(C_RECORD), in_c), *breaks_in_python(read(PYTHON_RECORD), in_python)]
    last = last_release()
    if unmet := list(objections(breaks, CHANGELOG.read_text(encoding="utf-8"), last, now)):
        sys.exit("\n    ".join(["Nothing was recorded, since these would break programs:", *unmet]))
    write(C_RECORD, in_c)
    write(PYTHON_RECORD, in_python)
    if now.version != last.version:
        write(LAST_RELEASE, {" ".join(now)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clang", help="the compiler that reads the headers")
    parser.add_argument("soname", help="that of the shared library")
    parser.add_argument("--record", action="store_true")
    arguments = parser.parse_args()
    action = record if arguments.record else check
    action(present_interface(arguments.clang), present_release(arguments.soname))


if __name__ == "__main__":
    main()
