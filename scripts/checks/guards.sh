#!/usr/bin/env bash
# Usage: guards.sh CLANG
# Checks that interface.py and folders.sh notice what they are there for, in a copy of the tree.
set -uo pipefail

clang=$1 CC=${CC:-cc}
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
    cp "$root/include/interface.txt" include
    return "$status"
}

refuses() { # TEXT COMMAND...
    local output
    ! output=$("${@:2}" 2>&1) && grep -F -- "$1" <<<"$output"
}

record() {
    python3 scripts/checks/interface.py "$clang" --record
}

folders_by_symbols() { # SOURCE...
    local file
    for file; do
        $CC -std=c11 -D_GNU_SOURCE -Iinclude -Isource -c "$file" -o "$file.o" || return
    done
    scripts/checks/folders.sh "${@/%/.o}"
}

breaks() { # TITLE HEADER SED_SCRIPT TEXT
    check "the interface: $1" with_edit "include/xmem/$2" "$3" refuses "$4" record
}

breaks "a function that goes" version.h '/xm_version(/d' "function xm_version"
breaks "another signature" version.h 's/^const char \*xm_version/char *xm_version/' "function xm_version"
breaks "another constant" linalg.h 's/XM_NORM_1 = 1/XM_NORM_1 = 0/' "constant XM_NORM_1"
breaks "another macro" tensor.h 's/XM_SCALAR ((XShape){0})/XM_SCALAR 0/' "macro XM_SCALAR"
breaks "another macro in C++" tensor.h '/define XM_SCALAR xm_shape_from/d' "C++ macro XM_SCALAR"
breaks "the linkage of C++" version.h 's/extern "C"/extern "C++"/' "could not link"
breaks "a field that moves" pool.h 's/size_t limit;/size_t added, limit;/' "field XMemOptions.limit"
breaks "a field in a gap" pool.h 's/bool peer_access;/& bool added;/' "field XMemOptions.added"
breaks "a field in a closed struct" optimize.h 's/bool nesterov;/& bool added;/' "field XSgd.added"
check "the interface: additions" with_edit include/xmem/pool.h \
    's/^} XMemOptions;/size_t added; & int xm_added(void);/' record

for header in '"core/check.h"' '<core/check.h>' '"../core/check.h"' '"test/harness.h"'; do
    check "the folders: base/ includes $header" with_edit source/base/version.c "1a #include $header" \
        refuses "lies below" scripts/checks/folders.sh
done
check "the folders: base/ calls core/ by a public name" with_edit source/base/version.c \
    '1a #include "xmem/ops.h"\nvoid added(void) { xm_allow_tf32(true); }' \
    refuses "xm_allow_tf32 uses core/" folders_by_symbols source/base/version.c source/core/linalg/product.c

((failures == 0))
