#!/usr/bin/env bash
# Usage: need.sh [--check] DEPENDENCY...
# Installs the dependencies that are missing with apt. With --check, or without apt, it names their packages.
# A library counts as present if a program that uses it links, wherever it came from.
set -euo pipefail

installs=true
if [[ ${1:-} == --check ]]; then
    installs=false
    shift
fi

links() { # HEADER FUNCTION LIBRARY
    local program status=0
    program=$(mktemp)
    # shellcheck disable=SC2086 # both variables hold several words
    printf '#include <%s>\nint main(void) { void *volatile f = (void *)%s; return !f; }\n' "$1" "$2" |
        ${CC:-cc} -x c - ${FLAGS:-} "-l$3" -o "$program" 2>/dev/null || status=$?
    rm -f "$program"
    return "$status"
}

runs() { # COMMAND, which may hold several words
    $1 --version >/dev/null 2>&1
}

present() {
    case $1 in
    compiler) links stdio.h puts c ;;
    c++) runs "${CXX:-g++}" ;;
    openblas) links cblas.h cblas_sgemm openblas ;;
    lapacke) links lapacke.h LAPACKE_spotrf_work lapacke ;;
    jansson) links jansson.h json_sprintf jansson ;;
    cunit) links CUnit/CUnit.h CU_initialize_registry cunit ;;
    mimalloc) links mimalloc.h mi_malloc mimalloc ;;
    mpi) runs "${MPICC:-mpicc}" && runs mpirun ;;
    libfuzzer) [[ -f $(clang-14 -print-runtime-dir 2>/dev/null)/libclang_rt.fuzzer-$(uname -m).a ]] ;;
    python) test -f "$("${PYTHON:-python3}" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ;;
    venv) python3 -c 'import ensurepip, venv' 2>/dev/null ;;
    *) runs "$1" ;;
    esac
}

# The package on Debian and Ubuntu, on Fedora, and on Arch.
declare -A packages=(
    [compiler]='build-essential gcc gcc'
    [c++]='g++ gcc-c++ gcc'
    [pkg-config]='pkg-config pkgconf-pkg-config pkgconf'
    [cmake]='cmake cmake cmake'
    [git]='git git git'
    [openblas]='libopenblas-dev openblas-devel openblas'
    [lapacke]='liblapacke-dev lapack-devel lapacke'
    [jansson]='libjansson-dev jansson-devel jansson'
    [cunit]='libcunit1-dev CUnit-devel cunit'
    [mimalloc]='libmimalloc-dev mimalloc-devel mimalloc'
    [mpi]='libopenmpi-dev openmpi-devel openmpi'
    [valgrind]='valgrind valgrind valgrind'
    [clang-format-14]='clang-format-14 clang14-tools-extra clang14'
    [clang-tidy-14]='clang-tidy-14 clang14-tools-extra clang14'
    [clang-14]='clang-14 clang14 clang14'
    [libfuzzer]='libclang-rt-14-dev compiler-rt14 compiler-rt14'
    [python]='python3-dev python3-devel python'
    [venv]='python3-venv python3 python'
)

missing=() debian=() fedora=() arch=()
for dependency; do
    read -r on_debian on_fedora on_arch <<<"${packages[$dependency]:?is not a known dependency}"
    if ! present "$dependency"; then
        missing+=("$dependency") debian+=("$on_debian") fedora+=("$on_fedora") arch+=("$on_arch")
    fi
done
((${#missing[@]})) || exit 0

echo "Missing: ${missing[*]}" >&2
if ! $installs || ! command -v apt-get >/dev/null; then
    echo "Install these packages, or your system's equivalents, and try again:" >&2
    printf '  %-15s %s\n' Debian "${debian[*]}" Fedora "${fedora[*]}" Arch "${arch[*]}" >&2
    exit 1
fi

apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
((EUID == 0)) || apt=(sudo "${apt[@]}")
echo "Installing with apt: ${debian[*]}" >&2
"${apt[@]}" update || echo "Could not refresh the package lists; trying those at hand." >&2
if ! "${apt[@]}" install -y --no-install-recommends "${debian[@]}" >&2; then
    echo "That failed. As root, run: apt-get install ${debian[*]}" >&2
    exit 1
fi
