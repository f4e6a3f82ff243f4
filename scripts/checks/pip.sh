#!/usr/bin/env bash
# Usage: pip.sh
# Installs the last commit's Python package as its users do, each time in a fresh environment: from a wheel that
# is built from the source archive, and from a git URL.
set -uo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
# shellcheck source=scripts/checks/check.sh
source "$(dirname "$0")/check.sh"
cd "$scratch" || exit
unset MAKEFLAGS MAKELEVEL PYTHONPATH
export PIP_DISABLE_PIP_VERSION_CHECK=1

# One pip serves all environments, which is quicker than to give each its own.
set_up_tools() {
    "${PYTHON:-python3}" -m venv tools && tools/bin/pip install --quiet 'pip>=22.3' build
}

builds_a_wheel() {
    git clone --quiet "$root" clone && tools/bin/python -m build --outdir dist clone && rm -rf clone
}

installs_and_works() { # ENVIRONMENT REQUIREMENT
    tools/bin/python -m venv --without-pip "$1" && tools/bin/pip --python "$1" install "$2" &&
        "$1/bin/python" -I "$root/scripts/checks/installed.py"
}

check "an environment with pip and build" set_up_tools
check "a wheel builds from the source archive" builds_a_wheel
check "the package, from that wheel" installs_and_works from-wheel dist/xmem-*.whl
check "the package, from a git URL" installs_and_works from-git "git+file://$root"
((failures == 0))
