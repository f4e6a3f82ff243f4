#!/usr/bin/env bash
# Usage: cli.sh XMEM NGRAM
# Checks the xmem command as its users meet it. The sample NGRAM records a trace for it.
set -uo pipefail

xmem=$(realpath "$1") ngram=$(realpath "$2")
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit
failures=0

# Runs a function in a shell of its own, where the first command to fail ends it.
check() { # TITLE FUNCTION [ARGUMENT]...
    local title=$1 status
    shift
    (
        set -e
        "$@"
    ) >log 2>&1
    status=$?
    if ((status == 0)); then
        echo "passed   $title"
    else
        echo "FAILED   $title"
        sed 's/^/    /' log
        failures=$((failures + 1))
    fi
}

# Runs xmem, and leaves what it printed in the files `out` and `err`.
exits() { # CODE ARGUMENT...
    local status=0
    "$xmem" "${@:2}" >out 2>err || status=$?
    ((status == $1)) || mismatch "exit code $1, not $status, from xmem ${*:2}"
}

mismatch() {
    echo "expected $1"
    cat out err
    return 1
}

has() { # FILE TEXT
    grep -qF -- "$2" "$1" || mismatch "\"$2\" in $1"
}

figure() { # NAME
    sed -nE "s|^$1  +([0-9.]+).*|\\1|p" out
}

figure_is() { # NAME VALUE
    [[ $(figure "$1") == "$2" ]] || mismatch "$1 to be $2"
}

# The most that is live at once in a trace, in steps of 256 bytes.
peak_of() { # TRACE
    awk '$1 == "a" { live += size[$2] = $3 ? int(($3 + 255) / 256) * 256 : 256; if (live > peak) peak = live }
         $1 == "f" { live -= size[$2] }
         END { printf "%.0f\n", peak }' "$1"
}

# Its peak is at line 4: 1,024 + 3,145,728 + 256 bytes, which take two pages of 2 MiB.
printf 'a 0 1000\na 1 3145728\n\na 2 1\nf 1\na 3 2048\nf 0\n' >small.trace
small_peak=3147008

# ---- the command line ----

explains_itself() {
    exits 0 --help
    has out replay
    has out inspect
    has out info
    exits 0 replay --help
    has out '--limit SIZE'
    exits 0 info --help
    has out 'usage: xmem info'
    exits 2
    has err 'usage: xmem COMMAND'
}

tells_its_version() {
    local version
    version=$(sed -n 's/^#define XM_VERSION_[A-Z]* //p' "$root/include/xmem/version.h" | paste -sd .)
    exits 0 --version
    [[ $(<out) == "xmem $version" ]] || mismatch "xmem $version"
    exits 2 --version now
    exits 0 --help
    has out 'xmem --version'
}

refuses_wrong_arguments() {
    exits 2 rewind
    has err 'no command "rewind"'
    exits 2 replay
    exits 2 replay small.trace small.trace
    exits 2 replay small.trace --fast
    has err 'no option --fast'
    exits 2 replay small.trace --limit
    has err '--limit needs a value'
    exits 2 replay small.trace --device gpu
    exits 2 info now
    exits 1 replay small.trace --device 99
    has err 'there is no device 99'
}

reads_sizes() {
    local pair size
    echo 'a 0 1' >byte.trace
    for pair in 4096=4096 4096B=4096 64k=65536 512M=536870912 2GiB=2147483648 '2 gib=2147483648' \
        1.5GB=1500000000 1.1GB=1100000000 0.5MiB=524288 100kB=100000; do
        exits 0 replay byte.trace --limit "${pair%=*}"
        figure_is limit "${pair#*=}"
    done
    for size in '' 0 -1 1.5 1,5GB GiB 2XB 2GiBs 1e9 0x100 inf 1.2.3M 9223372036854775808 99999999T; do
        exits 2 replay byte.trace --limit "$size"
        has err "not \"$size\""
    done
}

# ---- figures ----

reports_a_small_trace() { # DEVICE
    exits 0 replay small.trace --device "$1"
    has out 'small.trace: 6 events'
    figure_is 'peak live' $small_peak
    figure_is 'peak reserved' 4194304
    figure_is 'reserved / live' 1.333
    figure_is 'system calls' 2
    has out 'time per call'
}

keeps_to_a_tight_limit() {
    local trace=$root/bench/traces/llama_generate.trace peak
    peak=$(peak_of "$trace")
    exits 0 replay "$trace" --limit $((peak * 101 / 100))
    figure_is 'peak live' "$peak"
    (($(figure 'peak reserved') <= peak * 101 / 100)) || mismatch "no more reserved than the limit"
}

names_the_line_that_fails() {
    printf 'a 0 1048576\n\nf 0\na 1 1048576\na 2 3145728\nf 1\n' >big.trace
    exits 1 replay big.trace --limit 3M --plot failed.svg
    has err 'big.trace:5: xm_alloc'
    has err 3145728
    has failed.svg 'fails at line 5'
    exits 1 replay big.trace --limit 4096 --plot failed.svg
    has failed.svg 'fails at line 1'
}

replays_a_recorded_program() {
    XMEM_TRACE=ngram.trace "$ngram" --cpu --steps 3 "$root/README.md" >training
    exits 0 replay ngram.trace
    figure_is 'peak live' "$(peak_of ngram.trace)"
    # The sample's pools need not peak together: the whole lies between the larger peak and their sum.
    cat training out
    awk -v whole="$(figure 'peak live')" '
        $2 == "peak" && $3 == "live" { pools++; sum += $4; if ($4 > most) most = $4 }
        END { whole /= 2 ^ 20; exit !(pools == 2 && whole >= most - 0.05 && whole <= sum + 0.1) }' training
}

# ---- reading traces ----

reads_untidy_traces() {
    local trace
    sed 's/$/\r/' small.trace >crlf.trace
    sed 's/^/\n  /; s/ /\t /g; s/$/ \t/' small.trace >blanks.trace
    tr '\n' '\r' <small.trace >cr.trace
    cat <(printf '\xef\xbb\xbf') small.trace >bom.trace
    head -c -1 small.trace >unended.trace
    sed 's/^\(.\) 1\b/\1 18446744073709551615/' small.trace >large-id.trace
    sed 's/^a 3/a 1/' small.trace >reused-id.trace
    for trace in crlf cr blanks bom unended large-id reused-id; do
        exits 0 replay $trace.trace
        has out ': 6 events'
        figure_is 'peak live' $small_peak
    done
}

reads_version_1_and_no_later() {
    local stored=$root/source/test/mem/version1.trace trace
    cat <(echo 'v 1') "$stored" >marked.trace
    for trace in "$stored" marked.trace; do
        exits 0 replay "$trace"
        has out ': 10 events'
        figure_is 'peak live' 1280
    done
    printf 'v 2\na 0 16 and more\n' >later.trace
    exits 2 replay later.trace
    has err 'later.trace:1: the trace is of version 2, and this program reads only version 1'
}

refuses_line() { # LINE CAUSE
    printf 'a 0 16\r\n\n%b\nf 0\n' "$1" >broken.trace
    exits 2 replay broken.trace
    has err 'broken.trace:3: '
    has err "$2"
    [[ ! -s out ]] || mismatch "no figures"
}

refuses_broken_traces() {
    refuses_line 'x 1 16' 'not "x"'
    refuses_line 'a 1' 'expected "a ID BYTES"'
    refuses_line 'v' 'expected "v VERSION"'
    refuses_line 'f 0 16' 'expected "f ID"'
    refuses_line 'a 1 16 16' 'too many words'
    refuses_line 'a 1 -16' 'size "-16"'
    refuses_line 'a 1 1.5' 'size "1.5"'
    refuses_line 'a -1 16' 'id "-1"'
    refuses_line 'a 1 18446744073709551616' 'does not fit in 64 bits'
    refuses_line 'a 18446744073709551616 1' 'does not fit in 64 bits'
    refuses_line 'a 1 9223372036854775800' '2^63'
    refuses_line "a 1 $(printf '%09999d' 1)" 'too long'
    refuses_line 'a 0 16' 'id 0 is still live from line 1'
    refuses_line 'f 999999999999' 'id 999999999999 is not live'
    refuses_line 'a 1 16\x00' 'byte 0x00'
    refuses_line '\xff\xfe' 'not "\xff\xfe"'
}

refuses_what_is_no_trace() {
    exits 2 replay /dev/zero
    has err '/dev/zero:1: '
    exits 2 replay /dev/null
    has err 'no events'
    exits 2 replay missing.trace
    has err 'missing.trace: No such file'
    exits 2 replay .
    has err 'Is a directory'
}

# ---- the plot ----

# With 1/32 to spare above them, 720 rows stand for 4 MiB: the lower block takes 175, and the upper one 523.
draws_blocks_in_place() {
    printf 'a 0 1048576\na 1 3145728\nf 0\nf 1\n' >two.trace
    exits 0 replay two.trace --plot two.svg
    has two.svg 'M0 0h2v175h-2z'
    has two.svg 'M1 175h2v523h-2z'
    has two.svg '>4 MiB<'
    has two.svg 'peak live 4.00 MiB'
}

draws_long_traces_compactly() {
    exits 0 replay "$root/bench/traces/llama_generate.trace" --plot long.svg
    has long.svg '61,897 events'
    has long.svg '</svg>'
    (($(wc -c <long.svg) < 300000)) || mismatch "under 300 KB"
}

keeps_names_as_text() {
    local name=$'<b>&\e[2J\xff é.trace'
    cp small.trace "$name"
    exits 0 replay "$name" --plot named.svg
    has out '<b>&\x1b[2J\xff é.trace: 6 events'
    has named.svg '>&#60;b&#62;&#38;\x1b[2J\xff é.trace<'
    exits 2 replay "$name.missing"
    has err '\x1b[2J'
}

reports_output_that_fails() {
    exits 1 replay small.trace --plot missing/plot.svg
    has err 'missing/plot.svg: it cannot be created: No such file'
    exits 1 replay small.trace --plot /dev/full
    has err 'No space left'
    exits 2 replay small.trace --plot ./small.trace
    has small.trace 'a 0 1000'
    local status=0
    "$xmem" replay small.trace >/dev/full 2>err || status=$?
    ((status == 1))
}

replaces_a_plot_in_one_step() {
    echo old >kept.svg
    (ulimit -f 1 && exits 1 replay small.trace --plot kept.svg)
    has err 'File too large'
    [[ $(<kept.svg) == old ]]
    ln -s kept.svg link.svg
    exits 0 replay small.trace --plot link.svg
    has link.svg '</svg>'
    [[ $(<kept.svg) == old ]]
    "$xmem" replay small.trace --plot /dev/stdout | cat >piped
    has piped '</svg>'
}

# ---- inspect ----

# Writes a header of less than 256 bytes, and so many bytes of data.
safetensors() { # FILE JSON BYTES
    local length
    length=$(printf %s "$2" | wc -c)
    printf '%b%s' "\\x$(printf %02x "$length")\\0\\0\\0\\0\\0\\0\\0" "$2" >"$1"
    head -c "$3" /dev/zero >>"$1"
}

lists_each_format() {
    cp "$root/source/test/io/version1.safetensors" model
    exits 0 inspect model
    has out 'model: 8 tensors, 92 B'
    has out 'i32         [3, 2]      0  turned  (tied to weight)'
    has out 'sparse f32  [3, 4]     24  few'
    has out 'u8x4        [2]         8  pixels'
    has out '  note: text'
    exits 0 inspect "$root/source/test/io/stored/nest.safetensors"
    has out '24  model.b.weight'
    has out 'that describe a nest)'
    echo '{"metadata": {"total_size": 92}, "weight_map": {"few": "model"}}' >index
    exits 0 inspect index
    has out 'index: 8 tensors, 92 B'
    has out '  total_size: 92'
    printf '\x93NUMPY\1\0\x36\0%-54s%1200s' "{'descr':'>i2','fortran_order':True,'shape':(600,)}" '' >array
    exits 0 inspect array
    has out 'i16    [600]  1,200'
}

lists_a_folder() {
    mkdir folder
    cp "$root/source/test/io/stored/ties.safetensors" folder/weights.safetensors
    exits 0 inspect folder
    has out '24  turned  (tied to weight)'
    echo '{"weight_map": {"few": "weights.safetensors", "lost": "other"}}' >folder/model.safetensors.index.json
    exits 2 inspect folder
    has out 'lost  (its shard is missing)'
}

# Many empty objects take the most memory for their size, and one long string takes it in the largest parts.
reads_a_large_header_or_lacks_memory() {
    export OPENBLAS_NUM_THREADS=1
    local least=8192 file limit status seen
    until (ulimit -v "$least" && "$xmem" inspect "$root/source/test/io/version1.safetensors") &>/dev/null; do
        if (((least += 4096) > 1 << 19)); then
            return 0 # a sanitizer's build starts under no limit
        fi
    done
    awk 'BEGIN { printf "{\"weight_map\":{},\"a\":["; for (i = 0; i < 60000; i++) printf "{},"; print "0]}" }' >objects
    awk 'BEGIN { printf "{\"weight_map\":{},\"a\":\""; for (i = 0; i < 300000; i++) printf "0123456789"; print "\"}" }' >string
    for file in objects string; do
        seen=''
        for ((limit = least; limit < least + 32768; limit += 2048)); do
            status=0
            (ulimit -v "$limit" && "$xmem" inspect "$file" >out 2>err) || status=$?
            ((status == 0)) || has err 'no memory'
            seen+="$status"
        done
        [[ $seen == 1*0 ]] || mismatch "failures and then results, not $seen"
    done
}

keeps_the_names_of_tensors_as_text() {
    local tensor='{"dtype":"F4\r","shape":[2],"data_offsets":[0,1]}'
    safetensors $'odd\e' '{"__metadata__":{"\u0007":"a\nb"},"\u001b[2J\u202e\u200f\u061c\u009b é%s":'"$tensor}" 1
    exits 0 inspect $'odd\e'
    has out 'odd\x1b: 1 tensor, 1 B'
    has out '\x1b[2J\xe2\x80\xae\xe2\x80\x8f\xd8\x9c\xc2\x9b é%s  (xmem lacks F4\x0d)'
    has out '\x07: a\x0ab'
}

refuses_what_holds_no_tensors() {
    safetensors lying '{"\u001b":{"dtype":"F32","shape":[1000,1000],"data_offsets":[0,4]}}' 4
    exits 2 inspect lying
    has err 'lying: tensor "\x1b": f32[1000, 1000] takes 4000000 bytes'
    exits 2 inspect small.trace
    has err 'not a safetensors file'
    exits 2 inspect .
    exits 2 inspect
    exits 2 inspect lying lying
    exits 2 inspect --all lying
    has err 'no option --all'
}

# ---- info ----

lists_the_devices() {
    exits 0 info
    cp out devices
    has out "$(awk '$1 == "MemTotal:" { printf "%.2f GiB of memory", $2 / 2 ^ 20 }' /proc/meminfo)"
    local gpus
    gpus=$(grep -c '^gpu ' out || true)
    (($(grep -cE ' [0-9]+\.[0-9] GB/s$' out) == 1 + 4 * gpus)) || mismatch "a speed for each route"
    exits 1 replay small.trace --device "$gpus"
}

check "xmem explains itself" explains_itself
check "xmem tells its version" tells_its_version
check "xmem refuses wrong arguments" refuses_wrong_arguments
check "xmem info lists the devices" lists_the_devices
check "xmem replay reads sizes" reads_sizes
check "xmem replay reports a small trace" reports_a_small_trace cpu
if grep -qs '^gpu 0' devices; then
    check "xmem replay reports the same on a GPU" reports_a_small_trace 0
else
    echo "skipped  xmem replay on a GPU: there is none"
fi
check "xmem replay keeps to a tight limit" keeps_to_a_tight_limit
check "xmem replay names the line that fails" names_the_line_that_fails
check "xmem replay finds the peak of a recorded program" replays_a_recorded_program
check "xmem replay reads untidy traces" reads_untidy_traces
check "xmem replay reads version 1 of traces, and no later one" reads_version_1_and_no_later
check "xmem replay refuses broken traces, by line" refuses_broken_traces
check "xmem replay refuses what is no trace" refuses_what_is_no_trace
check "xmem replay draws blocks in their places" draws_blocks_in_place
check "xmem replay draws long traces compactly" draws_long_traces_compactly
check "xmem replay keeps names as text" keeps_names_as_text
check "xmem replay reports output that fails" reports_output_that_fails
check "xmem replay replaces a plot in one step" replaces_a_plot_in_one_step
check "xmem inspect lists each format" lists_each_format
check "xmem inspect lists a folder" lists_a_folder
check "xmem inspect reads a large header or lacks memory" reads_a_large_header_or_lacks_memory
check "xmem inspect keeps names as text" keeps_the_names_of_tensors_as_text
check "xmem inspect refuses what holds no tensors" refuses_what_holds_no_tensors
((failures == 0))
