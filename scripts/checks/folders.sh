#!/usr/bin/env bash
# Usage: folders.sh [OBJECT]...
# Checks that each folder of source/ uses only those above it in the table of docs/architecture.md: by what it
# includes, and by the symbols that the given objects of the library need. Nothing may use test/.
set -euo pipefail
objects=()
(($# == 0)) || mapfile -t objects < <(realpath "$@")
cd "$(dirname "$0")/../../source"

# shellcheck disable=SC2016 # the backticks are markdown's
mapfile -t order < <(sed -nE 's#^\| `([a-z]+)/` .*#\1#p' ../docs/architecture.md)

# Each of these prints lines of "FOLDER FOLDER-IT-USES WHERE".
uses_by_includes() {
    grep -rnE '^ *# *include *["<](\.\./|[a-z]+/)' --exclude-dir=test . |
        sed -E 's#^\./(([a-z]+)/[^:]*:[0-9]+):[^"<]*["<](\.\./)*([^/]*).*#\2 \4 source/\1#'
}

uses_by_symbols() {
    nm --extern-only --portability --print-file-name "${objects[@]}" | sed 's#^.*/source/##' | awk '
        { split($1, path, "/") }
        $3 == "U" { needs[path[1] " " $2 " " $1] }
        $3 ~ /[BDRT]/ { home[$2] = path[1] }
        END { for (need in needs) { split(need, part); if (part[2] in home) print part[1], home[part[2]], part[3] part[2] } }'
}

{
    for folder in */; do
        [[ $folder == test/ ]] || echo "${folder%/} ${folder%/} source/$folder"
    done
    uses_by_includes
    ((${#objects[@]} == 0)) || uses_by_symbols
} | awk -v order="${order[*]} test" '
    BEGIN { for (count = split(order, folders); count > 0; count--) place[folders[count]] = count }
    !($1 in place) { print $3 " is missing from the table in docs/architecture.md"; faults++ }
    $1 in place && $2 in place && place[$2] > place[$1] { print $3 " uses " $2 "/, which lies below it"; faults++ }
    END { exit faults > 0 }'
