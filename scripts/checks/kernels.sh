#!/usr/bin/env bash
# Usage: kernels.sh
# Checks that no operation's kernel can read memory before the kernels ahead of it have ended.
set -u
cd "$(dirname "$0")/../../source/core" || exit

if grep -rlzP '__global__[^{;]*\{(?![\s\\]*await_earlier_kernels)|__ldg\(' .; then
    echo "each kernel begins with await_earlier_kernels(), and none uses __ldg: see device/cuda/cuda_early.cuh" >&2
    exit 1
fi
