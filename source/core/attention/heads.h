/* What both back ends share of attention. Each head of each sequence is a problem of its own:
 *
 *     scores = scale q k' + bias       weights = exp(scores - bases) / totals      result = weights v
 *
 * The backward pass works the weights out again, a tile at a time. With d for a gradient:
 *
 *     means = the sum along each row of d_result * result, which is the mean of d_weights under the weights
 *     d_scores = weights * (d_result v' - means)
 *     d_q = scale d_scores k           d_k = scale d_scores' q                     d_v = weights' d_result
 *
 * d_k and d_v are summed over a group of heads, and d_scores to the shape of the bias. */
#ifndef XMEM_CORE_ATTENTION_HEADS_H
#define XMEM_CORE_ATTENTION_HEADS_H

#include "core/index.h"

/* The parameters. ATTENTION_ROLES has a bit for each operand that the call has; they come in their order. */
enum { ATTENTION_IS_CAUSAL, ATTENTION_IN_TF32, ATTENTION_SCALE, ATTENTION_ROLES };

/* The operands, of which none is empty. They are of the wide type, f32 or f64, except where this says so. */
enum {
    /* [sequences, positions, heads, width], with rows that a BLAS takes. All may be f16 or bf16 on a GPU. */
    Q,
    K,
    V,
    ATTENDED,
    D_ATTENDED,
    D_Q,
    D_K,
    D_V,
    /* [sequences * heads, 2, queries], row-major: the bases and then the totals, in the form that the back
     * end likes. They stay apart, since a base of 1e30 would swallow the logarithm of its total. */
    LOG_SUMS,
    MEANS,     /* [sequences * heads, queries], row-major */
    MASK,      /* [sequences, queries, heads, keys]: a bias, or booleans */
    D_MASK,    /* the same, with rows that are contiguous, and a stride of 0 along each axis to be summed */
    LENGTHS,   /* an i32 for each sequence */
    WORKSPACE, /* bytes */
    ATTENTION_OPERANDS
};

PORTABLE bool has_row_per_key(int operand) {
    return operand == K || operand == V || operand == D_K || operand == D_V;
}

/* In elements. Its data is NULL if the call lacks the operand. */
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
    XDType dtype, mask_dtype;
    int64_t mask_stride; /* from key to key */
    HeadStack operand[ATTENTION_OPERANDS];
} Heads;

static inline void add_stack(Heads *heads, int role, const Operand *operand) {
    const int64_t *stride = operand->layout.stride;
    HeadStack stack = {operand->data};
    if (role == LOG_SUMS || role == MEANS) {
        stack.sequence_stride = heads->heads * stride[0];
        stack.row_stride = 1;
        stack.head_stride = stride[0];
    } else if (role < LENGTHS) {
        stack.sequence_stride = stride[0];
        stack.row_stride = stride[1];
        stack.head_stride = stride[2];
    }
    heads->operand[role] = stack;
    if (role == MASK) {
        heads->mask_dtype = operand->dtype;
        heads->mask_stride = stride[3];
    }
}

static inline bool has_operand(const KernelCall *call, int role) {
    return (unsigned)call->parameter[ATTENTION_ROLES] >> role & 1;
}

static inline Heads heads_of(const KernelCall *call) {
    const int64_t *dim = call->operand[Q].layout.dim;
    const int64_t *of_keys = call->operand[K].layout.dim;
    Heads heads = {dim[2], dim[0] * dim[2], dim[2] / of_keys[2], (int)dim[1], (int)of_keys[1], (int)dim[3]};
    heads.reach = heads.keys - (call->parameter[ATTENTION_IS_CAUSAL] != 0 ? heads.queries : 0);
    heads.scale = call->parameter[ATTENTION_SCALE];
    heads.dtype = call->operand[Q].dtype;
    const Operand *operand = call->operand;
    for (int role = 0; role < ATTENTION_OPERANDS; role++)
        if (has_operand(call, role))
            add_stack(&heads, role, operand++);
    return heads;
}

/* ---- one head ---- */

typedef struct {
    int64_t sequence, index, key_index;
    int keys; /* before the padding */
} Head;

/* The kernel ATTENTION_LENGTHS for one length. False if that breaks the rule. */
PORTABLE bool copy_length(const KernelCall *call, int64_t place) {
    uint64_t length = index_at(&call->operand[1], place);
    bool is_sound = length <= (uint64_t)call->parameter[0];
    ((int32_t *)call->operand[0].data)[place] = is_sound ? (int32_t)length : 0;
    return is_sound;
}

PORTABLE int length_of(const Heads *heads, int64_t sequence) {
    const int32_t *lengths = (const int32_t *)heads->operand[LENGTHS].data;
    return lengths ? lengths[sequence] : heads->keys;
}

/* Counting through all sequences. */
PORTABLE Head nth_head(const Heads *heads, int64_t n) {
    int64_t sequence = n / heads->heads;
    int64_t index = n % heads->heads;
    Head head = {sequence, index, index / heads->group, length_of(heads, sequence)};
    return head;
}

/* Where a row of an operand lies, in elements. */
PORTABLE int64_t row_offset(const Heads *heads, int operand, Head head, int row) {
    const HeadStack *stack = &heads->operand[operand];
    int64_t index = has_row_per_key(operand) ? head.key_index : head.index;
    return head.sequence * stack->sequence_stride + index * stack->head_stride + row * stack->row_stride;
}

/* ---- who sees whom, before any mask ---- */

/* How many keys the queries before `end` see between them; 0 or less for none. */
PORTABLE int keys_seen_before(const Heads *heads, Head head, int end) {
    return end + heads->reach < head.keys ? end + heads->reach : head.keys;
}

/* For padding, the number of queries. */
PORTABLE int first_query_to_see(const Heads *heads, Head head, int key) {
    if (key >= head.keys)
        return heads->queries;
    return key > heads->reach ? key - heads->reach : 0;
}

/* ---- the mask ---- */

PORTABLE bool has_mask(const Heads *heads) {
    return heads->operand[MASK].data != NULL;
}

/* Whether a total of 0 means that the query sees no key, rather than that its scores have overflowed. */
PORTABLE bool may_be_blind(const Heads *heads, Head head, int query) {
    return has_mask(heads) || keys_seen_before(heads, head, query + 1) <= 0;
}

/* What the mask adds to the score of a key, for the query whose row lies at an offset. */
#define DEFINE_BIAS(name, Real)                                    \
    PORTABLE Real name(const Heads *heads, int64_t row, int key) { \
        const char *mask = heads->operand[MASK].data;              \
        int64_t at = row + key * heads->mask_stride;               \
        if (heads->mask_dtype == XM_BOOL)                          \
            return mask[at] ? 0 : -INFINITY;                       \
        return ((const Real *)mask)[at];                           \
    }
DEFINE_BIAS(bias_f32, float)
DEFINE_BIAS(bias_f64, double)
#undef DEFINE_BIAS

/* The heads whose d_scores make up one matrix of D_MASK: so many sequences, and so many heads of each. If
 * `sums_queries`, the matrix has one row. */
typedef struct {
    int64_t sequences, heads;
    bool sums_queries;
} Sharers;

PORTABLE Sharers sharers_of_bias(const Heads *heads) {
    const HeadStack *stack = &heads->operand[D_MASK];
    Sharers sharers = {stack->sequence_stride == 0 ? heads->all_heads / heads->heads : 1,
                       stack->head_stride == 0 ? heads->heads : 1, stack->row_stride == 0};
    return sharers;
}

PORTABLE int64_t count_bias_matrices(const Heads *heads, Sharers sharers) {
    return heads->all_heads / (sharers.sequences * sharers.heads);
}

PORTABLE Head nth_sharer(const Heads *heads, Sharers sharers, int64_t matrix, int64_t n) {
    int64_t in_a_sequence = heads->heads / sharers.heads;
    int64_t sequence = matrix / in_a_sequence + n / sharers.heads;
    return nth_head(heads, sequence * heads->heads + matrix % in_a_sequence + n % sharers.heads);
}

#endif
