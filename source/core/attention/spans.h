/* Attention for a few queries, as in decoding, where the heads alone would leave most threads idle. The keys
 * are cut into spans, each query attends to each span apart, and its outcomes are merged in their order. The
 * rows are f32, f16 or bf16 on any device. */
#ifndef XMEM_CORE_ATTENTION_SPANS_H
#define XMEM_CORE_ATTENTION_SPANS_H

#include "core/attention/heads.h"

enum { FEW_QUERIES = 8, SPAN_FOR_A_QUERY = 128, LONGEST_SPAN = FEW_QUERIES * SPAN_FOR_A_QUERY };

/* The workspace has an outcome for each head, query and span. Its weights are exp(score - most) / total. */
enum { OUTCOME_MOST, OUTCOME_TOTAL, OUTCOME_RESULT };

static inline bool suits_spans(XDType dtype, int64_t queries, int64_t keys) {
    return dtype != XM_F64 && queries <= FEW_QUERIES && keys >= 4 * queries;
}

/* More queries take longer spans, which keeps the workspace far smaller than the keys. */
PORTABLE int span_length(const Heads *heads) {
    return SPAN_FOR_A_QUERY * heads->queries;
}

PORTABLE int count_spans(const Heads *heads) {
    return (heads->keys - 1) / span_length(heads) + 1;
}

/* In floats, for a query that is counted through all heads. */
PORTABLE int64_t outcome_offset(const Heads *heads, int64_t query, int span) {
    return (query * count_spans(heads) + span) * (OUTCOME_RESULT + heads->width);
}

PORTABLE float *outcome_of(const Heads *heads, int64_t query, int span) {
    return (float *)heads->operand[WORKSPACE].data + outcome_offset(heads, query, span);
}

#endif
