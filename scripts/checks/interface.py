"""Compares the public headers with include/interface.txt, the record of what programs may rely on.

It fails if a recorded line no longer holds, or if something new is not recorded. --record adds what is new,
and never removes a line. product.sh checks that the libraries export just the declared functions."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Node = dict[str, Any]

INCLUDE = Path(__file__).resolve().parents[2] / "include"
RECORD = INCLUDE / "interface.txt"
PUBLIC = re.compile(r"xm_|XM_|X[A-Z]")
CXX = ("-x", "c++", "-std=c++11")
GROWING = {"XAllocator", "XMemOptions", "XRequest"}  # they may gain fields, so their sizes are not recorded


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


def say_declarations(declarations: list[Node]) -> Iterator[str]:
    for previous, node in zip([{}, *declarations], declarations, strict=False):
        name, kind = node.get("name", ""), node["kind"]
        if kind == "EnumDecl":
            constants = [constant["name"] for constant in node["inner"] if PUBLIC.match(constant["name"])]
            yield from (say(f"constant {constant}: %lld", constant) for constant in constants)
        elif kind == "FunctionDecl" and PUBLIC.match(name):
            yield say(f"function {name}: {node['type']['qualType']}")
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
        source.write_text(f"#include <xmem.h>\nint main(void) {{\n{statements}\n}}\n", encoding="utf-8")
        output_of(clang, "-std=c11", "-I", INCLUDE, source, "-o", program)
        declared = output_of(program).splitlines()
    headers = [f"header {header.relative_to(INCLUDE)}" for header in INCLUDE.rglob("*.h")]
    lines = {*declared, *macros(clang, "-std=c11"), *headers}
    return lines | as_seen_from_cxx(clang, lines)


def fields_in(lines: set[str]) -> Iterator[tuple[str, int, str]]:
    """Each one's struct, offset and line."""
    for line in lines:
        if field := re.fullmatch(r"field (\w+)\..* at (\d+)", line):
            yield field[1], int(field[2]), line


def fields_in_padding(recorded: set[str], present: set[str]) -> Iterator[str]:
    """New fields that a built program leaves undefined, where no struct_size tells that it lacks them."""
    last_offset = {struct: offset for struct, offset, _ in sorted(fields_in(recorded))}
    for struct, offset, line in fields_in(present - recorded):
        if struct in last_offset and (struct not in GROWING or offset // 8 <= last_offset[struct] // 8):
            yield line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clang", help="the compiler that reads the headers")
    parser.add_argument("--record", action="store_true")
    arguments = parser.parse_args()

    recorded = set(RECORD.read_text(encoding="utf-8").splitlines())
    present = present_interface(arguments.clang)
    if broken := sorted(recorded - present):
        sys.exit("\n    ".join(["Programs may rely on these, which have gone or changed:", *broken]))
    if hidden := sorted(fields_in_padding(recorded, present)):
        sys.exit("\n    ".join(["These lie in the padding of a recorded struct:", *hidden]))
    if arguments.record:
        RECORD.write_text("".join(f"{line}\n" for line in sorted(present)), encoding="utf-8")
    elif new := sorted(present - recorded):
        sys.exit("\n    ".join(["These are new. `make record-interface` records them for good:", *new]))


if __name__ == "__main__":
    main()
