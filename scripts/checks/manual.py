"""Checks the manual against an installed xmem.

Every ```c block compiles without a warning. One that has a main stands alone, and is linked and run; any
other follows #include <xmem.h>. Every relative link leads to a file, and to its heading if it names one.
Every xm_ and XM_ name is in the headers, and the README links to every page of docs/."""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
README = ROOT / "README.md"

# A callback has to take the parameters that it has no use for.
FLAGS = ["-std=c11", "-O1", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wno-unused-parameter", "-Werror"]
PATIENCE_SECONDS = 120

FENCED = re.compile(r"^ *(?P<fence>```|~~~) *(?P<language>\w*).*\n(?P<code>(?:.*\n)*?) *(?P=fence)", re.M)
SPAN = re.compile(r"`[^`\n]*`")
LINK = re.compile(r"\]\((?![a-z]+:)(?P<file>[^)#]*)#?(?P<anchor>[^)]*)\)")
HEADING = re.compile(r"^#+ (.*)", re.M)
NAME = re.compile(r"\b(?:xm_[a-z0-9_]+|XM_[A-Z0-9_]+)\b")
COMMENT = re.compile(r"/\*.*?\*/", re.S)


def text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def without(pattern: re.Pattern[str], text: str) -> str:
    """What remains keeps its line numbers."""
    return pattern.sub(lambda match: "\n" * match[0].count("\n"), text)


def line_of(match: re.Match[str]) -> int:
    return match.string.count("\n", 0, match.start()) + 1


def fault(page: Path, line: int, complaint: str) -> str:
    return f"{page.relative_to(ROOT)}:{line}: {complaint}"


# ---- examples ----


@dataclass(frozen=True)
class Example:
    page: Path
    line: int
    code: str

    @property
    def is_program(self) -> bool:
        return re.search(r"\bmain *\(", self.code) is not None


def examples_in(page: Path) -> Iterator[Example]:
    for block in FENCED.finditer(text_of(page)):
        if block["language"].lower() == "c":
            yield Example(page, line_of(block) + 1, block["code"])


def failure_of(command: list[str | Path], folder: str | Path, source: str = "") -> str | None:
    """How the command failed and what it wrote, or None if it succeeded."""
    try:
        run = subprocess.run(
            command,
            input=source,
            cwd=folder,
            capture_output=True,
            encoding="utf-8",
            timeout=PATIENCE_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return f"no end after {PATIENCE_SECONDS} s"
    return f"exit status {run.returncode}\n{run.stdout}{run.stderr}".rstrip() if run.returncode else None


def example_fault(example: Example, compiler: list[str], prefix: Path) -> str | None:
    source = f'#line {example.line} "{example.page.relative_to(ROOT)}"\n{example.code}'
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "example")
        build: list[str | Path] = [*compiler, *FLAGS, f"-I{prefix}/include", "-x", "c", "-", "-o", output]
        if example.is_program:
            build += [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lxmem", "-lm"]
        else:
            build += ["-S", "-include", "xmem.h"]
        if failure := failure_of(build, ROOT, source):
            return fault(example.page, example.line, f"the example does not build: {failure}")
        if example.is_program and (failure := failure_of([output], folder)):
            return fault(example.page, example.line, f"the program fails: {failure}")
    return None


# ---- links and names ----


def anchors_of(page: Path) -> set[str]:
    headings = HEADING.findall(without(FENCED, text_of(page)))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_in(page: Path) -> Iterator[tuple[Path, re.Match[str]]]:
    for link in LINK.finditer(without(SPAN, without(FENCED, text_of(page)))):
        yield (page.parent / link["file"]).resolve() if link["file"] else page, link


def link_faults(page: Path) -> Iterator[str]:
    for target, link in links_in(page):
        if not target.exists():
            yield fault(page, line_of(link), f"there is no {link['file']}")
        elif link["anchor"] and target.suffix == ".md" and link["anchor"] not in anchors_of(target):
            yield fault(page, line_of(link), f"{target.name} has no heading #{link['anchor']}")


def declared_names(prefix: Path) -> set[str]:
    headers = (prefix / "include" / "xmem").glob("*.h")
    return {name for header in headers for name in NAME.findall(without(COMMENT, text_of(header)))}


def name_faults(page: Path, declared: set[str]) -> Iterator[str]:
    for name in NAME.finditer(text_of(page)):
        if name[0] not in declared:
            yield fault(page, line_of(name), f"the headers have no {name[0]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("compiler", type=shlex.split, help="with any flags of its own, as one argument")
    parser.add_argument("prefix", type=lambda text: Path(text).resolve(), help="where xmem is installed")
    arguments = parser.parse_args()
    declared = declared_names(arguments.prefix)
    if not declared:
        parser.error(f"xmem's headers are not in {arguments.prefix}/include")

    docs = sorted((ROOT / "docs").glob("*.md"))
    pages = [README, ROOT / "CONTRIBUTING.md", *docs]
    listed = {target for target, _ in links_in(README)}
    faults = [fault(page, 1, "the README has no link to this page") for page in docs if page not in listed]
    for page in pages:
        faults += [*link_faults(page), *name_faults(page, declared)]

    examples = [example for page in pages for example in examples_in(page)]
    programs = sum(example.is_program for example in examples)
    if programs == 0:
        faults.append(fault(README, 1, "the manual has no program"))
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        tried = threads.map(lambda each: example_fault(each, arguments.compiler, arguments.prefix), examples)
        faults += filter(None, tried)

    if faults:
        sys.exit("\n".join(faults))
    print(f"passed   the manual: {len(pages)} pages, {len(examples)} examples, {programs} of them run")


if __name__ == "__main__":
    main()
