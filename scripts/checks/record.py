"""The rules for changing a record of the interface: a set of lines "KIND NAME: what is promised of it"."""

import re
from collections.abc import Iterator
from typing import NamedTuple


class Release(NamedTuple):
    version: str
    soname: str


class Break(NamedTuple):
    line: str
    harms_binaries: bool

    @property
    def name(self) -> str:
        """What the changelog must name: a header, or the function, struct or class that the line is about."""
        kind, subject = self.line.removeprefix("C++ ").split(" ", 1)
        return subject if kind == "header" else re.split(r"\W", subject)[0]


def key_of(line: str) -> str:
    return line.partition(": ")[0]


# ---- what breaks a program ----


def trade_places(old: str, new: str) -> bool:
    """Whether a parameter's name has moved. To a C program, one that is only renamed is the same."""
    before, after = (line.partition(": ")[2].split(", ") for line in (old, new))
    return any(name in after and after.index(name) != place for place, name in enumerate(before))


def harms_binaries(old: str, new: str | None) -> bool:
    """A built program holds the values of constants and macros, and needs none of their names."""
    kind = old.split(" ", maxsplit=1)[0]
    if new is None:
        return kind in {"function", "field"}
    if kind == "macro":
        return "(" not in key_of(old)
    return kind != "C++" and old.replace("const ", "") != new.replace("const ", "")


def fields_in(lines: set[str]) -> Iterator[tuple[str, int, str]]:
    """Each one's struct, offset and line."""
    for line in lines:
        if field := re.fullmatch(r"field (\w+)\..* at (\d+)", line):
            yield field[1], int(field[2]), line


def fields_in_padding(recorded: set[str], present: set[str]) -> Iterator[str]:
    """New fields that a built program leaves undefined, where no struct_size tells that it lacks them."""
    last_offset = {struct: offset for struct, offset, _ in sorted(fields_in(recorded))}
    for struct, offset, line in fields_in(present - recorded):
        may_grow = f"type {struct}: struct" in recorded
        if struct in last_offset and (not may_grow or offset // 8 <= last_offset[struct] // 8):
            yield line


def breaks_in_c(recorded: set[str], present: set[str]) -> Iterator[Break]:
    by_key = {key_of(line): line for line in present}
    for old in sorted(recorded - present):
        new = by_key.get(key_of(old))
        if not old.startswith("parameters ") or (new and trade_places(old, new)):
            yield Break(old, harms_binaries(old, new))
    yield from (Break(line, True) for line in sorted(fields_in_padding(recorded, present)))


def breaks_in_python(recorded: set[str], present: set[str]) -> Iterator[Break]:
    return (Break(line, False) for line in sorted(recorded - present))


# ---- what a break needs ----


def numbers_in(version: str) -> list[int]:
    return [int(number) for number in version.split(".")]


def announcements(changelog: str, last: Release) -> Iterator[str]:
    """The items under "Breaking changes" that are newer than the last release."""
    for section in re.split(r"^## ", changelog, flags=re.MULTILINE)[1:]:
        version = re.match(r"\d+(\.\d+)+", section)
        if section.startswith("Unreleased") or (
            version and numbers_in(version[0]) > numbers_in(last.version)
        ):
            for part in re.split(r"^### ", section, flags=re.MULTILINE):
                if part.startswith("Breaking changes"):
                    yield from re.split(r"^[-*] ", part, flags=re.MULTILINE)[1:]


def announces(item: str, name: str) -> bool:
    is_named = any(re.search(rf"\b{re.escape(name)}\b", code) for code in re.findall(r"`([^`]*)`", item))
    return is_named and re.search(r"upgrade:\**\s+\w|upgrade:\**\s+`", item, re.IGNORECASE) is not None


def objections(breaks: list[Break], changelog: str, last: Release, now: Release) -> Iterator[str]:
    items = list(announcements(changelog, last))
    for broken in breaks:
        if not any(announces(item, broken.name) for item in items):
            yield (
                f'{broken.line}\n        CHANGELOG.md needs an item with `{broken.name}` and "Upgrade: ...", '
                f'in "### Breaking changes" of "## Unreleased" or of a version after {last.version}'
            )
        if broken.harms_binaries and now.soname == last.soname:
            yield (
                f"{broken.line}\n        Programs that were built with {last.version} would misbehave: "
                f"the Makefile needs another SONAME than {last.soname}"
            )
