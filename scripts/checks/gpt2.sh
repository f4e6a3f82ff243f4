#!/usr/bin/env bash
# Usage: gpt2.sh BIN
# Checks the GPT-2 and Llama samples on the CPU with tiny models, and the data-parallel sample on any device.
set -uo pipefail

bin=$(realpath "$1")
root=$(cd "$(dirname "$0")/../.." && pwd)
# shellcheck source=scripts/checks/check.sh
source "$(dirname "$0")/check.sh"
cd "$scratch" || exit
export OPENBLAS_NUM_THREADS=1 # more would only spin

for _ in {1..20}; do echo 'the quick brown fox jumps over the lazy dog'; done >text
tiny=(--layers 2 --width 32 --heads 2 --positions 16)
recipe=(--batch 4 --rate 0.01 --warmup 4 --clip 1 --seed 7)

gpt2() {
    "$bin/gpt2" --cpu "$@"
}

llama() {
    "$bin/llama" --cpu "$@"
}

losses() { # FILE...
    grep -hE '^(step|pass) ' "$@"
}

figure() { # FILE NAME
    sed -nE "s/^ *$2 +([0-9.]+) .*/\\1/p" "$1"
}

holds() { # CONDITION, in awk
    echo "expecting $1"
    awk "BEGIN { exit !($1) }"
}

# An .npy file of one axis, with its data as escapes for printf.
npy() { # FILE DTYPE COUNT DATA
    printf '\x93NUMPY\x01\x00\x76\x00%-117s\n%b' "{'descr': '$2', 'fortran_order': False, 'shape': ($3,)}" "$4" >"$1"
}

# ---- training and scoring ----

learns() {
    gpt2 train "${tiny[@]}" "${recipe[@]}" --steps 40 --save whole text >whole.log &&
        gpt2 score --model whole text >score.log &&
        holds "$(sed -n 's/^step 1  loss//p' whole.log) > 5" &&
        holds "$(figure score.log 'Scored 879 tokens: loss') < 1"
}

resumes_exactly() {
    gpt2 train "${tiny[@]}" "${recipe[@]}" --steps 7 --save-every 3 --save halves text >first.log &&
        gpt2 train --resume halves --steps 40 --save-every 0 text >second.log &&
        diff <(losses whole.log) <(losses first.log second.log) && diff -r whole halves
}

# The first release saved this folder at step 5, with no option at its default, and went on with these losses.
# Neither is ever made anew. Another CPU rounds otherwise.
resumes_a_run_of_version_1() {
    cp -r "$root/scripts/checks/gpt2-version1" old && gpt2 train --resume old --steps 10 text >old.log &&
        paste <(losses old.log) <(printf '%s\n' 4.559953 4.363402 4.147678 4.014143 3.907194) |
        awk '{ print; if (!($2 == NR + 5 && ($4 - $5)^2 < 1e-8)) apart = 1 } END { exit apart || NR != 5 }'
}

# The system kills it in the middle of its first file. A kill after that file would leave a stray one.
survives_a_crash_in_a_save() {
    gpt2 train "${tiny[@]}" "${recipe[@]}" --steps 2 --save cut text &&
        ! (ulimit -c 0 -f 200 && gpt2 train --resume cut --steps 3 text) &&
        cp halves/optimizer-40.safetensors cut/optimizer-3.safetensors &&
        ! (ulimit -c 0 -f 200 && gpt2 train --resume cut --steps 4 text) && test ! -e cut/optimizer-3.safetensors &&
        gpt2 train --resume cut --steps 4 text >cut.log &&
        diff <(losses whole.log | sed -n 3,4p) <(losses cut.log) && [[ $(echo cut/o*) == cut/optimizer-4.safetensors ]]
}

ids_score_as_bytes() {
    printf 'the lazy' >short && npy short.npy '>i2' 8 '\0t\0h\0e\0 \0l\0a\0z\0y' &&
        gpt2 score --model whole --context 3 short >bytes.log &&
        gpt2 score --model whole --context 3 short.npy >ids.log &&
        grep '^Scored 7 tokens' ids.log && diff <(losses bytes.log) <(losses ids.log)
}

# With a byte order mark, CRLF, and the other name that transformers has for a size.
reads_an_edited_config() {
    cp -r whole typed && sed -i '1s/^/\xef\xbb\xbf/; s/$/\r/; s/n_head/num_attention_heads/' typed/config.json &&
        diff <(losses score.log) <(gpt2 score --model typed text | losses -)
}

limit_changes_nothing() { # MIB ARGUMENT...
    gpt2 "${@:2}" >free.log && gpt2 "${@:2}" --limit "$1" >tight.log &&
        diff <(losses free.log) <(losses tight.log) &&
        holds "$(figure tight.log 'peak reserved') <= $1 * 2^20 && $(figure free.log 'peak live') > $1 * 2^20" &&
        holds "$(figure tight.log 'brought back') > 0"
}

# The text repeats, so each byte follows from those before it.
generates() {
    printf 'the qui' >prompt && gpt2 generate --model whole --tokens 3 prompt | grep -x 'ck ' &&
        gpt2 generate --model whole --temperature 3 --seed 2 --output drawn.npy prompt | grep "last position" &&
        gpt2 generate --model whole --temperature 3 --seed 2 --output again.npy prompt && cmp drawn.npy again.npy &&
        gpt2 generate --model whole --temperature 3 --seed 3 --output other.npy prompt && ! cmp drawn.npy other.npy
}

# With one token in a pass the first scales overflow, so the resumed run has to know where they ended.
llama_resumes_in_f16() {
    local options=("${tiny[@]}" --key-heads 1 --dtype f16 --batch 1 --context 1 --accumulate 2)
    llama train "${options[@]}" --steps 6 --save llama text >llama.log &&
        llama train "${options[@]}" --steps 3 --save parts text >first.log &&
        holds "$(grep -aoP '"loss-scale":"\K[0-9]+' parts/optimizer-3.safetensors) < 2^16" &&
        llama train --resume parts --steps 6 text >second.log &&
        diff <(losses llama.log) <(losses first.log second.log) && diff -r llama parts
}

recomputing_changes_nothing() { # PROGRAM
    local options=(train "${tiny[@]}" --dtype bf16 --steps 2) what
    for what in nothing cheap 1; do
        "$1" "${options[@]}" --recompute "$what" --save "$1-$what" text >"$what.log" &&
            diff -r "$1-nothing" "$1-$what" || return
    done
    grep 'Recomputed: 1 of 2 blocks' 1.log
}

recomputes_under_a_limit() {
    local options=(train --layers 6 --width 16 --batch 8 --context 64 --steps 1 text)
    llama "${options[@]}" >free.log && llama "${options[@]}" --limit 2 >tight.log &&
        grep 'Recomputed: nothing' free.log && grep 'Recomputed: . of 6 blocks' tight.log &&
        diff <(losses free.log) <(losses tight.log)
}

steps_early_under_a_limit() {
    local options=(train --layers 6 --width 96 --batch 1 --context 8 --steps 3 --dtype bf16 text)
    llama "${options[@]}" --save late >late.log && llama "${options[@]}" --limit 4 --save early >early.log &&
        ! grep 'within the backward pass' late.log && grep 'within the backward pass' early.log && diff -r late early
}

# The resumed run rereads a file that it then saves over.
fine_tunes_over_a_disk() {
    local options=(--batch 1 --context 8 --dtype bf16 text) disk=(--limit 2 --spill-folder .)
    llama train --layers 6 --width 96 --tied --steps 1 --save base "${options[@]}" &&
        llama train --model base --steps 3 --save roomy "${options[@]}" >roomy.log &&
        llama train --model base --steps 2 --save cramped "${disk[@]}" "${options[@]}" >first.log &&
        llama train --resume cramped --steps 3 "${disk[@]}" --host-limit 2 --reread text >second.log &&
        diff <(losses roomy.log) <(losses first.log second.log) && diff -r roomy cramped &&
        holds "$(figure roomy.log 'peak live') > 8 * 2^20 && $(figure first.log "disk's peak") > 4 * 2^20" &&
        holds "$(figure second.log 'peak reserved') <= 2 * 2^20 && $(figure second.log "host's peak") <= 2 * 2^20"
}

scores_from_its_checkpoint() { # DTYPE
    local options=(score --model base --context 4 --batch 1 --dtype "$1" short)
    llama "${options[@]}" >free.log && llama "${options[@]}" --limit 1 --spill-folder . --reread >"$1.log" &&
        diff <(losses free.log) <(losses "$1.log") && holds "$(figure "$1.log" "disk's reads") > 0"
}

rereads_what_it_does_not_convert() {
    scores_from_its_checkpoint f32 && holds "$(figure f32.log "disk's writes") < 2^16" &&
        scores_from_its_checkpoint bf16 && holds "$(figure bf16.log "disk's writes") > 2^18"
}

# ---- bad input ----

refuses() { # MESSAGE ARGUMENT...
    if gpt2 "${@:2}" >out 2>err || ! grep -qF -- "$1" err || [[ $(wc -l <err) != 1 ]]; then
        echo "expected \"$1\" from gpt2 ${*:2}"
        cat err
        return 1
    fi
}

refuses_config() { # MESSAGE EDIT
    rm -rf edited && cp -r whole edited && sed -i "$2" edited/config.json && refuses "$1" score --model edited text
}

refuses_bad_options() {
    refuses 'whole number from 1' train --steps 1.5 text &&
        refuses 'not "nan"' train --rate nan text &&
        refuses 'is for gpt2 train' score --save other text &&
        refuses 'needs --limit' train --spill-folder . text &&
        refuses 'needs --spill-folder' train --limit 2 --host-limit 2 text &&
        refuses 'needs --model' train --limit 2 --spill-folder . --reread text &&
        refuses 'No such file' train --limit 2 --spill-folder absent text &&
        refuses 'f32, f16 or bf16' score --dtype f64 text &&
        refuses 'or a number of blocks' train --recompute 0.5 text &&
        refuses 'is for gpt2 generate' score --top-k 5 text &&
        refuses 'has 880 tokens, but the model has 16 positions' generate --model whole text &&
        refuses 'is for a random model' score --model whole --width 8 text &&
        refuses 'among 3 heads' train --heads 3 text &&
        refuses 'the model takes at least' score --width 16000000 --vocabulary 16000000 text &&
        refuses 'the model has 16 positions' score --model whole --context 17 text
}

# The second model has a NaN in its last position, which no loss depends on.
saves_no_ruined_model() {
    refuses 'the loss of step 2' train "${tiny[@]}" --rate 1e9 --decay 1e9 --steps 5 --save lost text &&
        cp -r whole ruined && printf '\xff\xff\xff\xff' | dd of=ruined/model.safetensors bs=1 conv=notrunc \
        seek=$((8 + $(od -An -tu8 -N8 whole/model.safetensors) + 4 * 32 * (256 + 15))) &&
        refuses 'wpe.weight is not finite' train --model ruined --context 4 --steps 1 --save lost text &&
        test ! -e lost/model.safetensors
}

refuses_bad_texts() {
    : >empty && npy high.npy '<u2' 2 '\0\0\0\1' && npy low.npy '|i1' 2 '\1\xff' &&
        npy real.npy '<f2' 2 '\0\0\0\0' && npy cut.npy '<u2' 3 '\0\0\0\0' &&
        refuses 'no\x1bne: No such file' score $'no\ene' &&
        refuses 'has 0 tokens' score empty &&
        refuses 'has the token 256' score high.npy &&
        refuses 'has the token -1' score low.npy &&
        refuses 'tokens are integers' score real.npy &&
        refuses 'cut.npy' score cut.npy
}

refuses_bad_folders() {
    refuses 'config.json' score --model absent text &&
        refuses 'holds a model already' train --save whole text &&
        refuses_config '"activation_function" is "relu"' 's/gelu_new/relu/' &&
        refuses_config '"n_head" is 0' 's/"n_head": 2/"n_head": 0/' &&
        refuses_config 'has no tensor h.2.' 's/"n_layer": 2/"n_layer": 3/' &&
        refuses_config 'has transformer.h.1.' 's/"n_layer": 2/"n_layer": 1/' &&
        refuses_config 'wpe.weight does not have the shape' 's/"n_positions": 16/"n_positions": 8/' &&
        cp -r whole worded && touch worded/{vocab.json,merges.txt} && refuses 'encode.py' score --model worded text
}

replaces_no_file_of_the_user() {
    mkdir own && echo '{}' >own/config.json && refuses 'would replace own/config.json' train --save own text &&
        mv own/{config,vocab}.json && refuses 'would replace own/vocab.json' train --model worded --bytes --save own text &&
        refuses 'would replace the text' score --model whole --logits ./text text &&
        refuses 'cannot write absent/logits.npy' score --model whole --logits absent/logits.npy text
}

# ---- several ranks ----

on_ranks() { # COUNT LIBRARY ROWS
    by_mpi "$1" "$bin/parallel-$2" "$root/Makefile" "$3" 6
}

agree() { # FILE FILE
    paste <(losses "$1") <(losses "$2") |
        awk '{ print; if (!(($4 - $8)^2 < 1e-8)) apart = 1 } END { exit apart || NR != 6 || !($4 < 5) }'
}

two_ranks_are_one_with_twice_the_batch() {
    on_ranks 2 mpi 2 >two.log && on_ranks 1 mpi 4 >one.log && agree one.log two.log &&
        gpt2 train --layers 2 --width 64 --heads 2 --positions 32 --rate 3e-3 --steps 6 "$root/Makefile" >alone.log &&
        agree alone.log one.log
}

nccl_is_as_mpi() {
    on_ranks 1 nccl 4 >nccl.log && agree one.log nccl.log
}

# With CUDA's libraries most of the time goes to starting the program, so these run beside the others.
check_refusals() {
    scratch=$scratch/refusals
    mkdir "$scratch" && cp -r whole text "$scratch" && cd "$scratch" || return
    check "it saves no model that is not finite" saves_no_ruined_model
    check "it refuses bad options" refuses_bad_options
    check "it refuses bad texts" refuses_bad_texts
    check "it refuses bad folders" refuses_bad_folders
    check "it replaces no file of the user's" replaces_no_file_of_the_user
    ((failures == 0))
}

check "GPT-2 learns a text" learns
check_refusals >refusals.log &
refusing=$!
check "it resumes exactly" resumes_exactly
check "it resumes a run that version 1 saved" resumes_a_run_of_version_1
check "a crash during a save loses nothing" survives_a_crash_in_a_save
check "it scores ids as it does bytes, to the last token" ids_score_as_bytes
check "it reads a config as an editor saves it" reads_an_edited_config
check "a limit changes no loss in training" limit_changes_nothing 2 train --layers 3 --width 64 --context 16 --steps 7 text
check "nor in scoring" limit_changes_nothing 2 score --layers 4 --width 128 --context 1 --batch 1 short
check "it generates, and a seed repeats its draws" generates
check "Llama resumes exactly in f16" llama_resumes_in_f16
check "recomputing changes no bit of GPT-2" recomputing_changes_nothing gpt2
check "nor of Llama" recomputing_changes_nothing llama
check "a limit makes it recompute" recomputes_under_a_limit
check "or take its steps early" steps_early_under_a_limit
if [[ $(stat -f -c %T .) != @(tmpfs|ramfs) ]]; then
    check "it fine-tunes and resumes over a disk, with the same bits" fine_tunes_over_a_disk
    check "it rereads the weights that it does not convert" rereads_what_it_does_not_convert
else
    echo "skipped  the disk: $scratch lies in RAM"
fi
if [[ -x $bin/parallel-mpi ]]; then
    check "two MPI ranks train as one does on the doubled batch" two_ranks_are_one_with_twice_the_batch
else
    echo "skipped  two MPI ranks: there is no MPI"
fi
if [[ -x $bin/parallel-nccl ]] && "$bin/gpt2" score "${tiny[@]}" short | grep 'on GPU' >/dev/null; then
    check "one NCCL rank trains as one of MPI does" nccl_is_as_mpi
else
    echo "skipped  NCCL: it needs that library and a GPU"
fi
wait "$refusing" || failures=$((failures + 1))
cat refusals.log
((failures == 0))
