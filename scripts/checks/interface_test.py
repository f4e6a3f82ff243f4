"""Runs interface.py on a small project of its own, to show what it refuses and what it lets through.

Usage: interface_test.py CLANG"""

import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

CLANG = sys.argv.pop(1)
HEADER = """#include <stddef.h>
#include "xmem/version.h"
#ifdef __cplusplus
extern "C" {
#endif
#define XM_MOST 32
enum { XM_FIRST, XM_SECOND };
typedef struct { double rate; int flag; } XSettings;
typedef struct { size_t struct_size; int kind; } XMemOptions;
int xm_clip(int *values, double low, double high);
void xm_spare(void);
int xm_count(void);
#define XM_TWICE(x) (2 * (x))
#ifdef __cplusplus
}
#define XM_NOTHING nullptr
#endif
"""
FILES = {
    "include/xmem.h": HEADER,
    "include/xmem/version.h": "#define XM_VERSION_MAJOR 1\n#define XM_VERSION_MINOR 9\n",
    "include/interface.txt": "",
    "python/tests/interface.txt": "",
    "python/tests/describe_interface.py": "print('call flush')\nprint('keyword flush.device')\n",
    "scripts/checks/release.txt": "1.9 so.0\n",
    "CHANGELOG.md": "",
}


def entry(name: str, heading: str = "Unreleased", part: str = "Breaking changes") -> str:
    return f"# Changelog\n\n## {heading}\n\n### {part}\n\n- `{name}` has changed.\n  Upgrade: rebuild.\n"


class InterfaceTest(unittest.TestCase):
    def setUp(self) -> None:
        self.root = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.root)
        for name, text in FILES.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text, encoding="utf-8")
        for name in ("interface.py", "record.py"):
            shutil.copy(Path(__file__).with_name(name), self.root / "scripts/checks")
        self.assertEqual(self.record(), "")

    def complaint(self, *arguments: str) -> str:
        command = [sys.executable, str(self.root / "scripts/checks/interface.py"), CLANG, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(result.returncode != 0, result.stderr != "")
        return result.stderr

    def check(self) -> str:
        return self.complaint("so.0")

    def record(self, changelog: str = "", soname: str = "so.0") -> str:
        (self.root / "CHANGELOG.md").write_text(changelog, encoding="utf-8")
        return self.complaint(soname, "--record")

    def change(self, old: str, new: str, name: str = "include/xmem.h") -> None:
        text = (self.root / name).read_text(encoding="utf-8")
        self.assertIn(old, text)
        (self.root / name).write_text(text.replace(old, new), encoding="utf-8")

    def test_additions_and_new_names_of_parameters_need_only_be_recorded(self) -> None:
        self.change("void xm_spare(void);", "void xm_spare(void); void xm_more(void);")
        self.change("int kind;", "int kind; size_t limit;")
        self.change("double low", "double least")
        self.assertIn("+ function xm_more", self.check())
        self.assertEqual(self.record(), "")
        self.assertEqual(self.check(), "")

    def test_what_harms_built_programs_needs_an_announcement_and_a_soname(self) -> None:
        self.change("double low, double high", "double high, double low")
        self.change("void xm_spare(void);", "")
        self.change("XM_MOST 32", "XM_MOST 64")
        self.change("XM_FIRST,", "XM_FIRST, XM_BETWEEN,")
        self.change("int flag;", "int flag; int in_padding;")
        self.change("int kind;", "int kind; int in_padding;")
        names = ["xm_clip", "xm_spare", "XM_MOST", "XM_SECOND", "XSettings", "XMemOptions"]
        changelog = entry("`, `".join(names))
        unannounced, same_soname = self.record(soname="so.1"), self.record(changelog)
        for name in names:
            self.assertIn(f"`{name}`", unannounced)
            self.assertRegex(same_soname, rf"{name}.*\n.*SONAME")
        self.assertIn("- parameters xm_clip: values, low, high", self.check())
        self.assertEqual(self.record(changelog, "so.1"), "")
        self.assertEqual(self.check(), "")

    def test_any_other_change_of_a_promise_is_refused(self) -> None:
        self.change("int xm_count", "long xm_count")
        self.change("(2 * (x))", "((x) + (x))")
        self.change("#define XM_NOTHING nullptr", "")
        self.change("int kind;", "size_t before; int kind;")
        complaint = self.record()
        for line in ("function xm_count", "macro XM_TWICE", "C++ macro XM_NOTHING", "field XMemOptions.kind"):
            self.assertIn(line, complaint)
        self.change('extern "C"', 'extern "C++"')
        self.assertIn("could not link", self.check())

    def test_only_a_new_item_with_the_name_and_an_upgrade_step_announces_a_break(self) -> None:
        self.change("XM_FIRST", "XM_ZERO")
        for changelog in (
            entry("XM_FIRST_OF_ALL"),
            entry("XM_FIRST", heading="1.9"),
            entry("XM_FIRST", part="Fixes"),
            entry("XM_FIRST").replace("rebuild.", ""),
            entry("XM_FIRST").replace("  Upgrade", "- Another. Upgrade"),
        ):
            self.assertIn("`XM_FIRST`", self.record(changelog), changelog)
        self.assertEqual(self.record(entry("XM_FIRST", heading="1.10")), "")

    def test_a_break_in_python_keeps_both_records_as_they_are_until_it_is_announced(self) -> None:
        self.change("flush.device", "flush.to", "python/tests/describe_interface.py")
        self.change("int *values", "const int *values")
        self.assertIn("`flush`", self.record(entry("xm_clip")))
        self.assertIn("- function xm_clip", self.check())
        self.assertEqual(self.record(entry("xm_clip`, `xmem.flush")), "")
        self.assertIn("flush.to", (self.root / "python/tests/interface.txt").read_text(encoding="utf-8"))

    def test_a_soname_serves_all_breaks_up_to_the_next_version(self) -> None:
        self.change("XM_MOST 32", "XM_MOST 64")
        self.assertEqual(self.record(entry("XM_MOST"), "so.1"), "")
        self.change("XM_MOST 64", "XM_MOST 96")
        self.change("MINOR 9", "MINOR 10", "include/xmem/version.h")
        self.assertIn("+ version 1.10", self.check())
        self.assertEqual(self.record(entry("XM_MOST", heading="1.10"), "so.1"), "")
        self.change("XM_MOST 96", "XM_MOST 128")
        self.assertIn("SONAME", self.record(entry("XM_MOST"), "so.1"))


if __name__ == "__main__":
    unittest.main(verbosity=0)
