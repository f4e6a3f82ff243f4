"""Gives every public call a released tensor, in each place where it takes one, and expects a refusal.

The calls are read from the installed headers, so a new one is tried without being listed.
Usage: released.py COMPILER PREFIX"""

import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

PROGRAM = """#include <string.h>
#include <xmem.h>

static XTensor *live, *stale;
static XTape *tape;
static int failures;

static void expect_refusal(const char *call, const char *place) {
    const char *message = xm_last_error();
    if (xm_last_status() != XM_ERR_ARGUMENT || strncmp(message, call, strlen(call)) != 0 ||
        !strstr(message, "has been released")) {
        printf("%s does not refuse a released %s: %s\\n", call, place, message);
        failures++;
    }
    xm_tape_end(tape);
    tape = NULL;
    xm_pool(XM_NO_DEVICE); /* another failure, so that this one cannot stand for the next */
}

int main(void) {
    live = xm_zeros(xm_pool(XM_CPU), XM_F32, XM_SCALAR);
    stale = xm_clone(live);
    xm_release(stale);
    XEinsumPlan *plan = xm_einsum_plan(",", (XTensor *[]){live, live}, 2, NULL);
    CALLS
    xm_einsum_plan_free(plan);
    xm_release(live);
    return failures > 0;
}
"""

# How to pass tensors, by a parameter's type. XTensor ** receives results, but for the sums of xm_backward.
TENSORS = {
    "XTensor *": "{}",
    "const XTensor *": "{}",
    "XTensor *const *": "(XTensor *[]){{live, {}}}",
    "XCsr": "(XCsr){{{}, {}, {}}}",
}
SUMS = "XTensor **gradients"

# Any other argument is zero, since a call looks at its handles first.
OTHERS = {
    "size_t": "2",
    "XMem *": "xm_pool(XM_CPU)",
    "const XEinsumPlan *": "plan",
    "XSgd": "(XSgd){.momentum = 1}",
    "XTape *": "tape = xm_tape_begin((XTensor *[]){live, live}, 2)",
}


def argument_for(parameter: str) -> str:
    """As a format, with a field for each tensor."""
    if parameter == SUMS:
        return "(XTensor *[]){{NULL, {}}}"
    kind = re.sub(r" ?\w+$", "", parameter)
    other = OTHERS.get(kind, f"({kind}){{0}}")
    return TENSORS.get(kind, other.replace("{", "{{").replace("}", "}}"))


def trials(header: str) -> Iterator[str]:
    for name, parameters in re.findall(r"\b(xm_\w+)\(([^()]*)\);", " ".join(header.split())):
        call = f"{name}({', '.join(map(argument_for, parameters.split(', ')))})"
        count = call.count("{}")
        for place in range(count):
            tensors = ["stale" if other == place else "live" for other in range(count)]
            yield f'{call.format(*tensors)}; expect_refusal("{name}:", "tensor {place}");'


def main() -> None:
    compiler, prefix = shlex.split(sys.argv[1]), Path(sys.argv[2]).resolve()
    header = subprocess.check_output([*compiler, "-E", "-P", prefix / "include/xmem.h"], text=True)
    calls = list(trials(header))
    if not calls:
        sys.exit("The headers declare no call that takes a tensor.")
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "released.c"), Path(folder, "released")
        source.write_text(PROGRAM.replace("CALLS", "\n    ".join(calls)), encoding="utf-8")
        paths = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
        subprocess.run([*compiler, "-std=c11", source, *paths, "-lxmem", "-o", program], check=True)
        subprocess.run([program], check=True, cwd=folder)
    print(f"{len(calls)} arguments were refused")


if __name__ == "__main__":
    main()
