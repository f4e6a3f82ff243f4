#!/usr/bin/env bash
# Usage: product.sh PREFIX BIN [SAMPLE]...
# Checks xmem as its users meet it: the installation under PREFIX, programs that are built on it, and
# the sample in BIN. Each further SAMPLE is a program that checks its own results. NVCC is set for a CUDA build.
set -uo pipefail

prefix=$1 bin=$2
CC=${CC:-cc} CXX=${CXX:-g++} NVCC=${NVCC:-} SANITIZER=${SANITIZER:-}
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig
root=$(cd "$(dirname "$0")/../.." && pwd)
# shellcheck source=scripts/checks/check.sh
source "$(dirname "$0")/check.sh"

# ---- exported names ----

declared_functions() {
    $CC -E -P "$prefix/include/xmem.h" | grep -oE '\bxm_\w+ *\(' | tr -d ' (' | sort -u
}

exports_are_the_api() { # NM_OPTION LIBRARY [PATTERN_TO_IGNORE]
    diff --label declared --label exported -u <(declared_functions) \
        <(nm "$1" --defined-only "$2" | awk 'NF == 3 { print $3 }' | grep -v "${3:-^$}" | sort -u)
}

# The archive's members share some names, which no C program can spell. They must not leave a library that holds it.
hides_internal_names() {
    $CC -shared -Wl,--whole-archive "$prefix/lib/libxmem.a" -Wl,--no-whole-archive -o "$scratch/whole.so" &&
        exports_are_the_api -D "$scratch/whole.so"
}

# ---- headers ----

headers_compile_alone() { # COMPILER...
    local header
    mkdir -p "$scratch/alone"
    for header in "$prefix/include/xmem.h" "$prefix"/include/xmem/*.h; do
        echo "#include <${header#"$prefix/include/"}>" >"$scratch/alone/${header##*/}"
    done
    "$@" -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wundef -Werror -fsyntax-only -I"$prefix/include" "$scratch"/alone/*
}

# shellcheck disable=SC2086 # a compiler may be several words
check_headers() { # C_COMPILER CXX_COMPILER
    check "each header alone as C11, by $1" headers_compile_alone $1 -x c -std=c11 -Wstrict-prototypes
    check "each header alone as C++11, by $2" headers_compile_alone $2 -x c++ -std=c++11
}

# ---- programs that use pkg-config ----

runs() { # PROGRAM
    (cd "$scratch" && env -u LD_LIBRARY_PATH "$1")
}

needs_the_shared_library() { # PROGRAM
    [[ $(readelf --dynamic "$1") == *libxmem.so* ]]
}

builds_and_runs() { # COMPILER SOURCE [LIBRARIES]
    # shellcheck disable=SC2046,SC2086 # the compiler and the flags are several words
    $1 -Wall -Werror $SANITIZER "$2" $(pkg-config --cflags xmem) ${3:-$(pkg-config --libs xmem)} \
        -o "$scratch/program" && runs "$scratch/program"
}

links_the_archive() {
    builds_and_runs "$CC -std=c11" "$root/scripts/checks/outside.c" \
        "$(pkg-config --static --libs xmem | sed s/-lxmem/-l:libxmem.a/)" && ! needs_the_shared_library "$scratch/program"
}

# This way the program and the library each have a CUDA runtime of their own, as bin/own_kernel and it do not.
own_kernel_runs() {
    # shellcheck disable=SC2046 # the flags are several words
    $NVCC -arch=native -forward-unknown-to-host-compiler "$root/samples/cuda/own_kernel.cu" \
        $(pkg-config --cflags --libs xmem) -o "$scratch/own_kernel" && runs "$scratch/own_kernel"
}

check_outside_programs() {
    local outside=$root/scripts/checks/outside.c
    check "a C program, on the shared library" builds_and_runs "$CC -std=c11 -Wpedantic" "$outside"
    check "a C program, on the static library" links_the_archive
    check "a C++ program, by $CXX" builds_and_runs "$CXX -x c++ -Wextra" "$outside"
    # One compiler's sanitizers do not link with another's.
    if [[ -z $SANITIZER ]] && command -v clang++ >/dev/null; then
        check "a C++ program, by clang++" builds_and_runs "clang++ -x c++ -std=c++17" "$outside"
    fi
    check_sample "the sample prefetch" builds_and_runs "$CC -std=c11 -Wextra" "$root/samples/prefetch.c"
    if [[ -n $NVCC && -z $SANITIZER ]]; then
        check_sample "the sample own_kernel, by nvcc on the shared library" own_kernel_runs
    fi
}

# ---- projects that use CMake ----

# It takes the compiler from CXX. The caller's make has no part in this build.
cmake_sample_runs() {
    local build=$scratch/cmake
    CXXFLAGS="-Wall -Wextra -Werror $SANITIZER" cmake -S "$root/samples/cmake" -B "$build" -DCMAKE_PREFIX_PATH="$prefix" &&
        MAKEFLAGS='' cmake --build "$build" --parallel &&
        needs_the_shared_library "$build/fit" && ! needs_the_shared_library "$build/fit-static" &&
        runs "$build/fit" && runs "$build/fit-static"
}

cmake_finds() { # REQUEST
    local project
    project=$(mktemp -d -p "$scratch")
    printf '%s\n' 'cmake_minimum_required(VERSION 3.16)' 'project(asks NONE)' \
        "find_package(xmem $1 CONFIG REQUIRED PATHS $prefix NO_DEFAULT_PATH)" >"$project/CMakeLists.txt"
    cmake -S "$project" -B "$project/build"
}

cmake_compares_versions() {
    local version
    version=$(sed -n 's/^Version: //p' "$PKG_CONFIG_PATH/xmem.pc")
    cmake_finds '' && cmake_finds 0.0.1 && cmake_finds "$version EXACT" &&
        ! cmake_finds "$version.1" && ! cmake_finds '0.0.1 EXACT' && ! cmake_finds "0.0.1...<$version"
}

# ---- the samples ----

# A sample's last line says where it ran, or that it could not.
check_sample() { # TITLE COMMAND...
    check "$@"
    tail -n 1 "$scratch/log" | sed 's/^/         /'
}

sample_learns() {
    "$bin/ngram" --steps 100 "$root"/include/xmem/*.h | tee "$scratch/training" &&
        grep -q 'The model beats the bigram' "$scratch/training"
}

check "libxmem.a exports the declared functions and no other name of C" \
    exports_are_the_api -g "$prefix/lib/libxmem.a" '^xm_internal\.'
check "a shared library made of libxmem.a exports no internal name" hides_internal_names
check "libxmem.so exports the declared functions and nothing else" exports_are_the_api -D "$prefix/lib/libxmem.so"
check "every call refuses a released tensor" python3 "$root/scripts/checks/released.py" "$CC $SANITIZER" "$prefix"
check_headers "$CC" "$CXX"
if command -v clang++ >/dev/null; then
    check_headers clang clang++
fi
if command -v pkg-config >/dev/null; then
    check_outside_programs
else
    echo "skipped  outside programs: there is no pkg-config"
fi
if command -v cmake >/dev/null; then
    check_sample "the CMake sample, on both libraries" cmake_sample_runs
    check "find_package takes earlier versions and no later one" cmake_compares_versions
else
    echo "skipped  the CMake sample: there is no cmake"
fi
check "the sample learns more than a bigram model" sample_learns
for sample in "${@:3}"; do
    check_sample "the sample ${sample##*/}" "$sample"
done
((failures == 0))
