/* Prefetching the next patch a little at a time, so that the memory works while the thread computes. A
 * processor looks ahead by itself only while it reads, and only along a run. */
#ifndef XMEM_CORE_EVAL_CPU_LOOKAHEAD_H
#define XMEM_CORE_EVAL_CPU_LOOKAHEAD_H

#include "base/cache.h"
#include "core/eval/cpu/patches.h"

/* An operand's part of a whole patch, as runs of neighbouring bytes. */
typedef struct {
    int operand;
    int64_t run_bytes, pitch;
    int64_t lines, lines_in_a_turn;
    uintptr_t run, next; /* where it has got to; a patch at the edge has it look past the operand */
    int64_t lines_left;
} Stream;

typedef struct {
    int count;
    Stream stream[MAX_OPERANDS];
} Lookahead;

/* For patches that each take so many turns. */
static inline void lookahead_plan(Lookahead *ahead, const Patches *patches, int64_t turns) {
    ahead->count = 0;
    for (int k = 0; k < (int)patches->call->operand_count && (patches->tiles > 1 || patches->staged); k++) {
        const Part *part = &patches->part[k];
        bool by_rows = part->column_stride == 1;
        if (!((patches->moving & ~patches->staged) >> k & 1) || !(by_rows || part->row_stride == 1))
            continue;
        int64_t length = by_rows ? patches->width : patches->height;
        int64_t runs = by_rows ? patches->height : patches->width;
        int64_t pitch = by_rows ? part->row_stride : part->column_stride;
        if (pitch == length || pitch == 0) {
            length *= pitch == 0 ? 1 : runs;
            runs = 1;
        }
        int64_t lines = runs * divided_up(length * part->bytes, CACHE_LINE);
        ahead->stream[ahead->count++] =
            (Stream){k, length * part->bytes, pitch * part->bytes, lines, divided_up(lines, turns)};
    }
}

static inline void lookahead_begin(Lookahead *ahead, const Patch *patch) {
    for (Stream *it = ahead->stream; it < ahead->stream + ahead->count; it++) {
        it->run = it->next = (uintptr_t)patch->start[it->operand];
        it->lines_left = it->lines;
    }
}

static inline void lookahead_turn(Lookahead *ahead) {
    for (Stream *it = ahead->stream; it < ahead->stream + ahead->count; it++) {
        int64_t lines = lesser(it->lines_in_a_turn, it->lines_left);
        uintptr_t run = it->run;
        uintptr_t next = it->next;
        for (int64_t i = 0; i < lines; i++) {
            __builtin_prefetch((const void *)next, 0, 2); // NOLINT(performance-no-int-to-ptr)
            if ((next += CACHE_LINE) >= run + (uintptr_t)it->run_bytes)
                next = run += (uintptr_t)it->pitch;
        }
        it->lines_left -= lines;
        it->run = run;
        it->next = next;
    }
}

#endif
