#!/usr/bin/env bash
# Usage: contract.sh BIN
# Checks the programs that contract tensor networks, on the CPU.
set -uo pipefail

bin=$(realpath "$1")
# shellcheck source=scripts/checks/check.sh
source "$(dirname "$0")/check.sh"
cd "$scratch" || exit

contract() {
    "$bin/contract" --cpu "$@"
}

# The product of COUNT vectors (1, 2i) with as many (3, 1), which is (3 + 2i)^COUNT. Its path first makes a tensor with
# an axis for each, and stops after STEPS.
products() { # COUNT STEPS
    awk -v n="$1" -v steps="$2" 'BEGIN {
        printf "{\"tensors\": ["
        for (i = 0; i < 2 * n; i++)
            printf "%s[[], [\"w%d\"], [2], %s]", i ? ",\n" : "", i % n, i < n ? "[[1, 0], [0, 2]]" : "[[3, 0], [1.0, 0]]"
        printf "],\n\"path\": ["
        for (i = 1; i <= steps; i++)
            printf "%s[%d, %d]", (i > 1 ? ", " : ""), (i > 1 ? 2 * n + i - 2 : 0), i
        print "]}"
    }'
}

scalars() { # COUNT VALUE
    printf '{"tensors": [[[], [], [], [[1, 0]]]'
    for ((i = 0; i < $1; i++)); do printf ', [[], [], [], [[%s, 0]]]' "$2"; done
    echo ']}'
}

gives() { # REAL IMAGINARY COMMAND...
    "${@:3}" >out || return
    cat out
    tail -n 1 out | awk -v re="$1" -v im="$2" '{ exit !(NF == 2 && (($1 - re) ^ 2 + ($2 - im) ^ 2) <= 1e-10 * (re ^ 2 + im ^ 2)) }'
}

refuses() { # WORDS JSON [OPTION]...
    echo "$2" >bad.json
    contract "${@:3}" bad.json >out 2>err
    local status=$?
    cat out err
    ((status == 1)) && grep -qF -- "$1" err && ! grep -q progress err
}

products 20 39 >whole.json
value=(95420159401 -99498527400)

along_its_path() {
    gives "${value[@]}" contract whole.json && grep -q "^path .*the file's" out && grep -q '^slices *1$' out
}

sliced() {
    gives "${value[@]}" contract --limit 0.5 whole.json && grep -q '^slices .* of the labels "w' out &&
        gives "${value[@]}" contract --slice w3 --slices 8 whole.json && grep -q '^slices *8, .*"w3"' out
}

other_paths() {
    products 20 0 >none.json
    products 20 5 >begun.json
    gives "${value[@]}" contract none.json && grep -q '^path *its own' out &&
        gives "${value[@]}" contract begun.json && grep -q '^path *begun' out &&
        gives "${value[@]}" contract --search whole.json && grep -q 'largest tensor has 2^[01] ' out
}

as_editors_save() {
    { printf '\xef\xbb\xbf' && sed 's/$/\r/' whole.json; } >saved.json
    gives "${value[@]}" contract saved.json
}

# i times the trace of a product of matrices, along a path that takes them in turn. Each group is a count, and real elements.
ring() { # GROUP...
    printf '%s\n' "$@" | awk '{ for (i = 0; i < $1; i++) { z = n ? "[%s, 0]" : "[0, %s]"; data[n++] = sprintf("[" z ", " z ", " z ", " z "]", $2, $3, $4, $5) } }
        END {
            printf "{\"tensors\": ["
            for (i = 0; i < n; i++) printf "%s[[], [\"%d\", \"%d\"], [2, 2], %s]", i ? ",\n" : "", i, (i + 1) % n, data[i]
            printf "],\n\"path\": ["
            for (i = 1; i < n; i++) printf "%s[%d, %d]", (i > 1 ? ", " : ""), (i > 1 ? n + i - 2 : 0), i
            print "]}"
        }'
}

beyond_single_precision() {
    scalars 60 0.1 >small.json
    scalars 3000 10 >large.json
    scalars 30 -1e-200 >tiny.json
    gives 1e-60 0 contract --single small.json &&
        contract large.json | tail -n 1 | grep -E '^(9\.9999999999[0-9]*e\+2999|1(\.0000000000[0-9]*)?e\+3000) 0$' &&
        contract tiny.json | tail -n 1 | grep -x '1e-6000 0'
}

later_factors_bring_it_back() {
    ring '44 0.1 0 0 0.1' '44 10 0 0 10' >dip.json
    ring '200 1 0 0 0.5' '400 0.5 0 0 1' >apart.json
    ring '3 1 0 0 1e-15' '1 0 0 0 1e45' >lost.json
    ring '1 1 0 0 1e-50' '1 2e-50 0 0 1' '12 1 0 0 1' >gauge.json
    gives 0 2 contract --single dip.json && ! grep -q double out && gives 0 6.2230152779e-61 contract apart.json &&
        gives 0 1 contract --single lost.json && gives 0 3e-50 contract --limit 0.02 gauge.json && ! grep -q single out
}

# Two spins, which five bonds would have equal and four opposite. The first bonds drive the best terms out of the range
# of single precision, by 1e-48.
frustrated() { # FIRST [WARM_PARTS]
    local tensors=$((10 + 2 * ${2:-0}))
    printf '{"tensors": [[[], [], [], [%s]]' "$1"
    for _ in 1 2 3 4; do printf ', [[], ["s", "t"], [2, 2], [[1e-12, 0], [1, 0], [1, 0], [1e-12, 0]]]'; done
    for _ in 1 2 3 4 5; do printf ', [[], ["s", "t"], [2, 2], [[1, 0], [1e-12, 0], [1e-12, 0], [1, 0]]]'; done
    warm_parts "${2:-0}"
    printf '], "path": ['
    for i in {2..9}; do printf '[%d, %d], ' $((i == 2 ? 1 : tensors + i - 3)) "$i"; done
    echo "[0, $((tensors + 7))]]}"
}

# Each is worth 1, as the sum of four terms.
warm_parts() { # COUNT
    for ((i = 0; i < 2 * $1; i++)); do
        printf ', [[], ["w%d"], [4], [[0.5, 0], [0.5, 0], [0.5, 0], [0.5, 0]]]' $((i / 2))
    done
}

frustration_takes_double_precision() {
    frustrated '[1, 0]' >real.json
    frustrated '[0, 1]' >complex.json
    frustrated '[0, 1]' 50 >warm.json
    gives 2e-48 0 contract --limit 0.012 real.json && ! grep -q single out && gives 0 2e-48 contract --single complex.json &&
        gives 0 2e-48 contract --single warm.json
}

vector='[[], ["a"], [2], [[1, 2], [3, 4]]]'

open_labels() {
    refuses 'only tensor 0 has the label "a"' "{\"tensors\": [$vector]}" &&
        [[ $(contract --open bad.json | tail -n 2) == $'0 1 2\n1 3 4' ]]
}

malformed() {
    local pair="\"tensors\": [$vector, $vector]"
    refuses 'line 2' "{$pair" &&
        refuses '"tensors"' '[]' &&
        refuses 'tensor 1 is not four lists' "{\"tensors\": [$vector, [[], []]]}" &&
        refuses '1 labels, but its shape has 0' '{"tensors": [[[], ["a"], [], []]]}' &&
        refuses 'label 0 is not a string' '{"tensors": [[[], [1], [2], []]]}' &&
        refuses 'not a positive whole number' '{"tensors": [[[], ["a"], [1.5], []]]}' &&
        refuses 'has 0 elements, but its shape asks for 4' '{"tensors": [[[], ["a"], [4], []]]}' &&
        refuses 'element 0 is not a pair' '{"tensors": [[[], [], [], [[1, "2"]]]]}' &&
        refuses 'length 2 in tensor 0, but 1 in tensor 1' "{\"tensors\": [$vector, [[], [\"a\"], [1], [[1, 0]]]]}" &&
        refuses 'label "\u001B[2J"' '{"tensors": [[[], ["\u001b[2J"], [1], [[1, 0]]]]}' &&
        refuses 'step 0 of the path is not a pair' "{$pair, \"path\": [[0, -1]]}" &&
        refuses 'tensor 5' "{$pair, \"path\": [[0, 5]]}" &&
        refuses 'step' "{$pair, \"path\": [[0, 1], [0, 2]]}" &&
        refuses 'no label "b"' "{$pair}" --slice b &&
        refuses 'label "a" twice' "{$pair}" --slice a --slice a &&
        refuses '--limit takes' "{$pair}" --limit much
}

too_large() {
    refuses 'cannot fit' "$(products 70 139)" --limit 1 && refuses 'cannot fit' "$(cat whole.json)" --limit 0.005
}

among_processes() {
    gives "${value[@]}" by_mpi 3 "$bin/contract-mpi" --cpu whole.json && grep -q '^slices *16,' out
}

check "contract follows the file's path" along_its_path
check "contract slices under a limit, or as it is told" sliced
check "contract finds a path, or the rest of one" other_paths
check "contract reads a byte order mark and CRLF" as_editors_save
check "contract gives values beyond single precision" beyond_single_precision
check "contract loses nothing that later factors bring back" later_factors_bring_it_back
check "contract keeps the best terms of a frustrated network" frustration_takes_double_precision
check "contract prints open labels only when asked" open_labels
check "contract names what is malformed" malformed
check "contract refuses what cannot fit" too_large
if [[ -x $bin/contract-mpi ]]; then
    check "contract-mpi divides the slices among three processes" among_processes
else
    echo "skipped  contract-mpi, since there is no MPI"
fi
((failures == 0))
