#!/usr/bin/env bash
# Usage: run.sh NVCC [FLAG]...
# Checks what `make run` would compile for each GPU, on a driver that is built with the FLAGs.
set -uo pipefail

nvcc=$1 CC=${CC:-cc}
cd "$(dirname "$0")/../.." || exit
# shellcheck source=scripts/checks/check.sh
source scripts/checks/check.sh

make_afresh() { # CAPABILITY ARGUMENT...
    env -i PATH="$PATH" CAPABILITY="$1" LD_LIBRARY_PATH="$scratch:${LD_LIBRARY_PATH:-}" \
        make CC="$CC" NVCC="$nvcc" BUILD="$scratch/build" BIN="$scratch/bin" "${@:2}"
}

builds_probe() {
    $CC -shared -fPIC "$@" scripts/checks/cuda/driver.c -o "$scratch/libcuda.so.1" &&
        make_afresh 0 "$scratch/build/run/capability"
}

compiles() { # MACHINE_CODES CAPABILITY [ARGUMENT]...
    make_afresh "${@:2}" --dry-run run >"$scratch/plan" &&
        diff <(echo "$1") <(grep -oE 'sm_[0-9]+' "$scratch/plan" | sort -u | xargs) &&
        ! grep -F -e "$scratch/bin" -e "$scratch/build/source" "$scratch/plan"
}

check "make run asks the driver for the GPU" builds_probe "${@:2}"
check "it compiles no kernel without a GPU" compiles '' 0
check "nor for one that is too old" compiles '' 61
check "it compiles only for the GPU that is there" compiles sm_86 86
check "or for the generation before an unknown one" compiles sm_90 95
check "or for those that it is given" compiles 'sm_75 sm_80' 90 CUDA_ARCHS='75 80'
((failures == 0))
