#!/usr/bin/env bash
# Usage: kernels.sh
# Checks that no kernel that is launched early can read memory before the kernels ahead of it have ended.
set -u
cd "$(dirname "$0")/../../source/core" || exit

if grep -rlzP '__global__[^{;]*\{(?![\s\\]*await_earlier_kernels)|__ldg\(' .; then
    echo "each kernel begins with await_earlier_kernels(), and none uses __ldg: see device/cuda/cuda_early.cuh" >&2
    exit 1
fi

# A copy's kernel may first work out its offsets, so only the number of waits is checked.
for file in ../device/cuda/*.cu; do
    if grep -q launch_early "$file" &&
        (($(grep -c '^ *await_earlier_kernels' "$file") < $(grep -c __global__ "$file"))); then
        echo "${file#../} launches a kernel early that does not call await_earlier_kernels()" >&2
        exit 1
    fi
done
