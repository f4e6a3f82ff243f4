#!/usr/bin/env bash
# Usage: product.sh PREFIX BIN [SAMPLE]...
# Checks xmem as its users meet it: the installation under PREFIX, the README's programs, and the sample in BIN.
# Each further SAMPLE is a program that checks its own results.
set -uo pipefail

prefix=$1 bin=$2
CC=${CC:-cc} CXX=${CXX:-g++} SANITIZER=${SANITIZER:-}
root=$(cd "$(dirname "$0")/../.." && pwd)
# shellcheck source=scripts/checks/check.sh
source "$(dirname "$0")/check.sh"

# ---- exported names ----

declared_functions() {
    $CC -E -P "$prefix/include/xmem.h" | grep -oE '\bxm_\w+ *\(' | tr -d ' (' | sort -u
}

exports_are_the_api() { # NM_OPTION LIBRARY
    diff --label declared --label exported -u <(declared_functions) \
        <(nm "$1" --defined-only "$prefix/lib/$2" | awk 'NF == 3 { print $3 }' | sort -u)
}

# ---- outside programs ----

builds_and_runs() { # COMPILER SOURCE [PKG_CONFIG_OPTION]...
    local compiler=$1 source=$2 flags
    shift 2
    flags=$(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config "$@" --cflags --libs xmem) || return
    # shellcheck disable=SC2086 # the compiler and the flags are several words
    $compiler -Wall -Werror $SANITIZER "$source" $flags -o "$scratch/program" &&
        (cd "$scratch" && env -u LD_LIBRARY_PATH ./program)
}

# The linker prefers the shared library, so this gives it a folder with the archive alone.
links_the_archive() {
    mkdir "$scratch/archive" && cp "$prefix/lib/libxmem.a" "$scratch/archive" &&
        builds_and_runs "$CC -std=c11" "$root/scripts/checks/outside.c" --static \
            --define-variable=libdir="$scratch/archive"
}

readme_programs_run() {
    local program count=0
    awk -v folder="$scratch" '/^```/ { file = $0 == "```c" ? folder "/readme-line-" NR ".c" : ""; next }
                              file { print > file }' "$root/README.md" || return
    for program in "$scratch"/readme-line-*.c; do
        grep -qs 'main(' "$program" || continue
        echo "${program##*/}"
        builds_and_runs "$CC -std=c11 -Wextra" "$program" --static || return
        count=$((count + 1))
    done
    echo "$count programs"
    ((count > 0))
}

check_outside_programs() {
    local outside=$root/scripts/checks/outside.c
    check "a C program, on the shared library" builds_and_runs "$CC -std=c11 -Wpedantic" "$outside"
    check "a C program, on the static library" links_the_archive
    check "a C++ program, by $CXX" builds_and_runs "$CXX -x c++" "$outside" --static
    # One compiler's sanitizers do not link with another's.
    if [[ -z $SANITIZER ]] && command -v clang++ >/dev/null; then
        check "a C++ program, by clang++" builds_and_runs "clang++ -x c++ -std=c++17" "$outside" --static
    fi
    check "the README's programs" readme_programs_run
}

# ---- the sample ----

sample_learns() {
    "$bin/ngram" --steps 100 "$root"/include/xmem/*.h | tee "$scratch/training" &&
        grep -q 'The model beats the bigram' "$scratch/training"
}

check "libxmem.a exports the declared functions and nothing else" exports_are_the_api -g libxmem.a
check "libxmem.so exports the declared functions and nothing else" exports_are_the_api -D libxmem.so
if command -v pkg-config >/dev/null; then
    check_outside_programs
else
    echo "skipped  outside programs and the README's: there is no pkg-config"
fi
check "the sample learns more than a bigram model" sample_learns
for sample in "${@:3}"; do
    check "the sample ${sample##*/}" "$sample"
    tail -n 1 "$scratch/log" | sed 's/^/         /'
done
((failures == 0))
