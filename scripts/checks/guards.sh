#!/usr/bin/env bash
# Usage: guards.sh
# Checks that folders.sh notices what it is there for, in a copy of the tree.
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

folders_by_symbols() { # SOURCE...
    local file
    for file; do
        $CC -std=c11 -D_GNU_SOURCE -Iinclude -Isource -c "$file" -o "$file.o" || return
    done
    scripts/checks/folders.sh "${@/%/.o}"
}

for header in '"core/check.h"' '<core/check.h>' '"../core/check.h"' '"test/harness.h"'; do
    check "the folders: base/ includes $header" with_edit source/base/version.c "1a #include $header" \
        refuses "lies below" scripts/checks/folders.sh
done
check "the folders: base/ calls core/ by a public name" with_edit source/base/version.c \
    '1a #include "xmem/ops.h"\nvoid added(void) { xm_allow_tf32(true); }' \
    refuses "xm_allow_tf32 uses core/" folders_by_symbols source/base/version.c source/core/linalg/product.c

((failures == 0))
