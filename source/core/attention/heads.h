/* What both back ends share of attention. Each head of each sequence is a problem of its own:
 *
 *     scores = q k' / sqrt(width)      weights = exp(scores - bases) / totals      result = weights v
 *
 * The backward pass works the weights out again, a tile at a time. With d for a gradient:
 *
 *     means = the sum along each row of d_result * result, which is the mean of d_weights under the weights
 *     d_scores = weights * (d_result v' - means)
 *     d_q = d_scores k / sqrt(width)   d_k = d_scores' q / sqrt(width)       d_v = weights' d_result
 */
#ifndef XMEM_CORE_ATTENTION_HEADS_H
#define XMEM_CORE_ATTENTION_HEADS_H

#include "core/kernel.h"

enum { ATTENTION_IS_CAUSAL, ATTENTION_IN_TF32 };

/* The operands, of which the forward kernel has those before D_ATTENDED. All are f32 or all f64, none is
 * empty, and each is [sequences, positions, heads, width] with rows that a BLAS takes, but for two that are
 * row-major. The workspace MEANS is [sequences * heads, queries]. LOG_SUMS is [sequences * heads, 2,
 * queries]: the bases and then the totals, in the form that the back end likes. They stay apart, since a base
 * of 1e30 would swallow the logarithm of its total. */
enum { Q, K, V, ATTENDED, LOG_SUMS, D_ATTENDED, MEANS, D_Q, D_K, D_V, ATTENTION_OPERANDS };

PORTABLE bool has_row_per_key(int operand) {
    return operand == K || operand == V || operand == D_K || operand == D_V;
}

/* In elements. */
typedef struct {
    char *data;
    int64_t sequence_stride, row_stride, head_stride;
} HeadStack;

typedef struct {
    int64_t heads, all_heads; /* of the queries: in one sequence, and in all */
    int64_t group;            /* so many neighbours share a head of keys and values */
    int queries, keys, width;
    int reach; /* a query sees the keys up to so many positions after its own */
    double scale;
    HeadStack operand[ATTENTION_OPERANDS];
} Heads;

static inline Heads heads_of(const KernelCall *call) {
    const int64_t *dim = call->operand[Q].layout.dim;
    const int64_t *of_keys = call->operand[K].layout.dim;
    Heads heads = {dim[2], dim[0] * dim[2], dim[2] / of_keys[2], (int)dim[1], (int)of_keys[1], (int)dim[3]};
    heads.reach = heads.keys - (call->parameter[ATTENTION_IS_CAUSAL] != 0 ? heads.queries : 0);
    heads.scale = 1 / sqrt(heads.width);
    for (size_t i = 0; i < call->operand_count; i++) {
        const int64_t *stride = call->operand[i].layout.stride;
        HeadStack per_query = {call->operand[i].data, heads.heads * stride[0], 1, stride[0]};
        HeadStack rows = {call->operand[i].data, stride[0], stride[1], stride[2]};
        heads.operand[i] = i == LOG_SUMS || i == MEANS ? per_query : rows;
    }
    return heads;
}

typedef struct {
    int64_t sequence, index, key_index;
} Head;

/* Counting through all sequences. */
PORTABLE Head nth_head(const Heads *heads, int64_t n) {
    Head head = {n / heads->heads, n % heads->heads, n % heads->heads / heads->group};
    return head;
}

/* Where a row of an operand lies, in elements. */
PORTABLE int64_t row_offset(const Heads *heads, int operand, Head head, int row) {
    const HeadStack *stack = &heads->operand[operand];
    int64_t index = has_row_per_key(operand) ? head.key_index : head.index;
    return head.sequence * stack->sequence_stride + index * stack->head_stride + row * stack->row_stride;
}

/* How many keys the queries before `end` see between them; 0 or less for none. */
PORTABLE int keys_seen_before(const Heads *heads, int end) {
    return end + heads->reach < heads->keys ? end + heads->reach : heads->keys;
}

PORTABLE bool sees_a_key(const Heads *heads, int query) {
    return query + heads->reach >= 0;
}

PORTABLE int first_query_to_see(const Heads *heads, int key) {
    return key > heads->reach ? key - heads->reach : 0;
}

#endif
