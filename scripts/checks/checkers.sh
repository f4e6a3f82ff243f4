#!/usr/bin/env bash
# Usage: checkers.sh PREFIX
# Checks that AddressSanitizer and Valgrind see a program's bad accesses between the blocks of a host pool, and nothing
# in a correct program. The library under PREFIX need not have been built for either.
set -uo pipefail

prefix=$(realpath "$1")
CC=${CC:-cc} SANITIZER=${SANITIZER:-}
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=scripts/checks/check.sh
source "$(dirname "$0")/check.sh"

# Both tools are told to exit with this when they have found something.
readonly caught=42

build() { # FLAG...
    $CC -std=c11 -g -Wall -Werror "$@" -I"$prefix/include" "$here/misuse.c" \
        -L"$prefix/lib" -Wl,-rpath,"$prefix/lib" -lxmem -o "$scratch/misuse"
}

under_asan() { # MISUSE
    ASAN_OPTIONS=exitcode=$caught "$scratch/misuse" "$1"
}

under_valgrind() { # MISUSE
    valgrind --quiet --error-exitcode=$caught --leak-check=full --show-leak-kinds=definite \
        --errors-for-leak-kinds=definite "$scratch/misuse" "$1"
}

catches() { # RUNNER MISUSE WORDS
    local status=0
    "$1" "$2" >"$scratch/report" 2>&1 || status=$?
    cat "$scratch/report"
    ((status == caught)) && grep -qF "$3" "$scratch/report" && grep -qF misuse.c "$scratch/report"
}

check_tool() { # NAME RUNNER WORDS [FLAG]...
    local name=$1 runner=$2 words=$3
    shift 3
    check "a program builds for $name" build "$@"
    check "$name finds nothing in flushes and compaction" "$runner" none
    check "$name sees an overrun of 100 bytes" catches "$runner" overrun-100 "$words"
    check "$name sees an overrun of 256 bytes beside a live block" catches "$runner" overrun-256 "$words"
    check "$name sees a use after xm_free" catches "$runner" use-after-free "$words"
    check "$name sees a use after xm_release" catches "$runner" use-after-release "$words"
}

has_asan() {
    echo 'int main(void) { return 0; }' | $CC -x c - -fsanitize=address -o "$scratch/probe" 2>/dev/null &&
        "$scratch/probe" 2>/dev/null
}

if [[ $SANITIZER == *thread* ]] || ! has_asan; then
    echo "skipped  AddressSanitizer: this compiler or this build cannot have it"
else
    # shellcheck disable=SC2086 # the flags are several words
    check_tool AddressSanitizer under_asan 'WRITE of size 1' -fsanitize=address $SANITIZER
fi

if [[ -n $SANITIZER ]]; then
    echo "skipped  Valgrind: it cannot run a sanitized build"
elif readelf --dynamic "$prefix/lib/libxmem.so" | grep -q libcublas; then
    echo "skipped  Valgrind: it finds fault with the loading of CUDA's libraries; build with CUDA=0"
elif ! command -v valgrind >/dev/null; then
    echo "skipped  Valgrind: it is not installed"
else
    check_tool Valgrind under_valgrind 'Invalid write of size 1'
fi
((failures == 0))
