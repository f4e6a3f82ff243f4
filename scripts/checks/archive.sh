#!/usr/bin/env bash
# Usage: archive.sh PREFIX
# Checks that a program takes from the static library under PREFIX only what it uses, and that it can be wholly static.
# CUDA_RUNTIME has the flags that link CUDA's runtime, in a CUDA build.
set -uo pipefail

prefix=$1
CC=${CC:-cc} CUDA_RUNTIME=${CUDA_RUNTIME:-} SANITIZER=${SANITIZER:-}
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=scripts/checks/check.sh
source "$here/check.sh"

links_lean() {
    # shellcheck disable=SC2086 # the flags are several words
    $CC -std=c11 -Wall -Werror $SANITIZER -I"$prefix/include" "$here/lean.c" "$prefix/lib/libxmem.a" \
        $CUDA_RUNTIME -lm -pthread -ldl -o "$scratch/lean" && "$scratch/lean"
}

# The report comes from a destructor to which nothing refers.
reports_its_leak() {
    XMEM_LEAKS=1 "$scratch/lean" 2>&1 | grep 'still alive at exit'
}

is_small() {
    local bytes
    strip "$scratch/lean" && bytes=$(stat --format=%s "$scratch/lean") && echo "$bytes bytes" && ((bytes < 500000))
}

can_link_statically() {
    local name
    for name in c lapacke openblas gfortran jansson; do
        [[ $($CC -print-file-name="lib$name.a") == /* ]] || return
    done
    command -v pkg-config >/dev/null
}

runs_statically() { # SOURCE
    # shellcheck disable=SC2046 # the flags are several words
    $CC -static -Wall -Werror "$here/$1" $(pkg-config --static --cflags --libs xmem) -o "$scratch/static" &&
        (cd "$scratch" && ./static)
}

check "pools, tensors and flush link without BLAS and Jansson" links_lean
check "such a program has the constructors and destructors" reports_its_leak
if [[ -n $CUDA_RUNTIME$SANITIZER ]]; then
    echo "skipped  its size, and cc -static: they need CUDA=0 and no sanitizer"
else
    check "it is under 500 kB" is_small
    if can_link_statically; then
        check "cc -static, with products and files" runs_statically outside.c
        check "cc -static, with forks during products" runs_statically forking.c
    else
        echo "skipped  cc -static: it needs pkg-config, and archives of libc, LAPACKE, OpenBLAS, libgfortran and Jansson"
    fi
fi
((failures == 0))
