# shellcheck shell=bash
# Sourced by a script of checks: a scratch folder, and a way to run one check and count it if it fails.

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
failures=0

check() { # TITLE COMMAND...
    local title=$1
    shift
    if "$@" >"$scratch/log" 2>&1; then
        echo "passed   $title"
    else
        echo "FAILED   $title"
        sed 's/^/    /' "$scratch/log"
        failures=$((failures + 1))
    fi
}
