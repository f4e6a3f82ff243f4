#!/usr/bin/env bash
# Usage: guards.sh
# Checks that folders.sh, circles.py and kernels.sh notice what they are there for, in a copy of the tree.
set -uo pipefail

CC=${CC:-cc}
root=$(cd "$(dirname "$0")/../.." && pwd)
# shellcheck source=scripts/checks/check.sh
source "$(dirname "$0")/check.sh"

cp -r "$root"/{docs,include,scripts,source} "$scratch"
cd "$scratch" || exit

with_edit() { # FILE SED_SCRIPT COMMAND...
    sed "$2" "$root/$1" >"$1"
    ! cmp -s "$root/$1" "$1" && "${@:3}"
    local status=$?
    cp "$root/$1" "$1"
    return "$status"
}

refuses() { # TEXT COMMAND...
    local output
    ! output=$("${@:2}" 2>&1) && grep -F -- "$1" <<<"$output"
}

by_symbols() { # CHECK SOURCE...
    local file objects=()
    for file in "${@:2}"; do
        $CC -std=c11 -D_GNU_SOURCE -Iinclude -Isource -c "$file" -o "$file.o" || return
        objects+=("$file.o")
    done
    "$1" "${objects[@]}"
}

circles() { # [OBJECT]...
    python3 -B scripts/checks/circles.py "$@"
}

for header in '"core/check.h"' '<core/check.h>' '"../core/check.h"' '"test/harness.h"'; do
    check "the folders: base/ includes $header" with_edit source/base/version.c "1a #include $header" \
        refuses "lies below" scripts/checks/folders.sh
done
check "the folders: base/ calls core/ by a public name" with_edit source/base/version.c \
    '1a #include "xmem/ops.h"\nvoid added(void) { xm_allow_tf32(true); }' \
    refuses "xm_allow_tf32 uses core/" by_symbols scripts/checks/folders.sh source/base/version.c source/core/tf32.c

check "the circles: between two folders" with_edit source/core/map/fill.c '1a #include "core/grad/rule.h"' \
    refuses "source/core/ has a circle" circles
check "the circles: between a module and a subfolder" with_edit source/core/sort/sorting.h '1a #include "cuda/tile.cuh"' \
    refuses "source/core/sort/ has a circle" circles
check "the circles: between two modules" with_edit source/device/stamp.c '1a #include <device/stream.h>' \
    refuses "source/device/ has a circle" circles
check "the circles: by a public name" with_edit source/core/map/fill.c \
    '1a #include "xmem.h"\nvoid added(void) { xm_exp(0); }' \
    refuses "needs xm_exp" by_symbols circles source/core/map/fill.c source/core/math/elementwise.c

check "the kernels: one that does not wait" with_edit source/core/sort/cuda/radix.cu '/^ *await_earlier_kernels/d' \
    refuses "cuda/radix.cu" scripts/checks/kernels.sh
check "the kernels: a copy's that does not wait" with_edit source/device/cuda/cuda_tiled.cu '/^ *await_earlier_kernels/d' \
    refuses "cuda/cuda_tiled.cu" scripts/checks/kernels.sh

((failures == 0))
