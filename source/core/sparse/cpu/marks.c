/* Setting, counting and collecting marks. */
#include "core/cpu/kernels.h"
#include "core/cpu/vector.h"
#include "core/sparse/collect.h"

/* ---- setting ---- */

/* Sets the words from `begin` to `end` by a test of each `item`. */
#define MARK(test)                                                                           \
    for (int64_t word = begin; word < end; word++) {                                         \
        uint64_t set = 0;                                                                    \
        uint64_t count = (uint64_t)lesser(WORD_MARKS, marks.item_count - word * WORD_MARKS); \
        for (uint64_t bit = 0; bit < count; bit++) {                                         \
            int64_t item = word * WORD_MARKS + (int64_t)bit;                                 \
            set |= (uint64_t)(test) << bit;                                                  \
        }                                                                                    \
        marks.words[word] = set;                                                             \
    }

VECTORIZED static void nonzero_part(const KernelCall *call, int64_t begin, int64_t end) {
    const Marks marks = marks_of(call);
    const Operand *tensor = &call->operand[1];
    const char *data = tensor->data;
    ElementForm form = element_form(tensor->dtype);
    uint64_t bits = nonzero_bits(tensor);
    if (bits == 0)
        MARK(makes_entry(form, data, item_offset(tensor, item)))
    else if (form.word == XM_U32)
        MARK((load_u64(XM_U32, data, item) & bits) != 0)
    else if (form.word == XM_U64)
        MARK((load_u64(XM_U64, data, item) & bits) != 0)
    else
        MARK((load_u64(form.word, data, item) & bits) != 0)
}

static void runs_part(const KernelCall *restrict call, int64_t begin, int64_t end) {
    const Marks marks = marks_of(call);
    const Operand *keys = &call->operand[1];
    MARK(item == 0 || listed_key(keys, item) != listed_key(keys, item - 1))
}

XStatus cpu_mark_nonzero(const KernelCall *call) {
    cpu_for(call, marks_of(call).word_count, WORD_MARKS, nonzero_part);
    return XM_OK;
}

XStatus cpu_mark_runs(const KernelCall *call) {
    cpu_for(call, marks_of(call).word_count, WORD_MARKS, runs_part);
    return XM_OK;
}

/* ---- counting and collecting ---- */

static int64_t end_of_tile(const Marks *marks, int64_t tile) {
    return lesser((tile + 1) * TILE_WORDS, marks->word_count);
}

VECTORIZED static void counts_part(const KernelCall *call, int64_t begin, int64_t end) {
    const Marks marks = marks_of(call);
    for (int64_t tile = begin; tile < end; tile++) {
        int64_t count = 0;
        for (int64_t word = tile * TILE_WORDS; word < end_of_tile(&marks, tile); word++)
            count += count_bits(marks.words[word]);
        marks.before_tile[tile] = count;
    }
}

XStatus cpu_count_marks(const KernelCall *call) {
    const Marks marks = marks_of(call);
    cpu_for(call, marks.tile_count, TILE_WORDS, counts_part);
    int64_t total = 0;
    for (int64_t tile = 0; tile < marks.tile_count; tile++) {
        int64_t count = marks.before_tile[tile];
        marks.before_tile[tile] = total;
        total += count;
    }
    *marks.total = total;
    return XM_OK;
}

static int64_t tile_cost(const KernelCall *call) {
    enum { ADDITIONS_TO_COLLECT = 8 };
    return TILE_WORDS + ADDITIONS_TO_COLLECT * call->operand[1].entries / marks_of(call).tile_count;
}

#define DEFINE_COLLECTING(ID, name)                                                                   \
    VECTORIZED static void name##_part(const KernelCall *restrict call, int64_t begin, int64_t end) { \
        const Marks marks = marks_of(call);                                                           \
        ElementForm form = collected_form(call);                                                      \
        int64_t rank = marks.before_tile[begin];                                                      \
        for (int64_t word = begin * TILE_WORDS; word < end_of_tile(&marks, end - 1); word++)          \
            for (uint64_t left = marks.words[word]; left != 0; left &= left - 1)                      \
                name##_step(call, &marks, form, word *WORD_MARKS + __builtin_ctzll(left), rank++);    \
    }                                                                                                 \
    XStatus cpu_##name(const KernelCall *call) {                                                      \
        cpu_for(call, marks_of(call).tile_count, tile_cost(call), name##_part);                       \
        return XM_OK;                                                                                 \
    }
COLLECTING_KERNELS(DEFINE_COLLECTING)
