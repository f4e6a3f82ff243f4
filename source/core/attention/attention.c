/* Attention: the checks, the operands in the form that the kernels take, and the tape's rule. */
#include "xmem/attention.h"

#include <limits.h>

#include "core/attention/heads.h"
#include "core/call.h"
#include "core/check.h"
#include "core/grad/rule.h"
#include "core/linalg/product.h"
#include "core/map/map.h"

enum { MOST_POSITIONS = 1 << 29 }; /* so that kernels can add a few of them in an int */

typedef struct {
    XMem *pool;
    bool is_causal, in_tf32;
    const XTensor *tensor[ATTENTION_OPERANDS];
} Attention;

/* ---- operands ---- */

static XDType working_dtype(const XTensor *tensor) {
    return tensor->dtype == XM_F64 ? XM_F64 : XM_F32;
}

/* Makes one axis of all the leading ones, if their strides allow. */
static bool stack_heads(const XTensor *tensor, Layout *layout) {
    const int64_t *last = tensor_dims(tensor) + tensor->rank - 3;
    int64_t dims[] = {dims_count(tensor->rank - 3, tensor_dims(tensor)), last[0], last[1], last[2]};
    tensor_layout(tensor, layout);
    if (!layout_reshape(layout, 4, dims))
        return false;
    for (int axis = 0; axis < 4; axis++)
        if (dims[axis] == 1)
            layout->stride[axis] = axis == 3 ? 1 : dims[3];
    return true;
}

/* A GPU is many times faster on rows that it can read four numbers at a time, which repays a copy. */
static bool suits_kernels(const XTensor *tensor) {
    Layout layout;
    if (tensor->dtype != working_dtype(tensor) || !stack_heads(tensor, &layout))
        return false;
    const int64_t *stride = layout.stride;
    bool is_aligned = (layout.offset | stride[0] | stride[1] | stride[2]) % 4 == 0;
    return stride[3] == 1 && stride[1] >= layout.dim[3] && stride[1] <= INT_MAX &&
           (is_aligned || layout.dim[3] % 4 != 0);
}

static XStatus convert(const XTensor *to, const XTensor *from) {
    return map_into((XTensor *)to, &(Map){FORMULA_COPY, {from}, .dtype = to->dtype});
}

/* Adds a tensor to the call, or else a copy of it, which the caller releases. */
static XStatus add_rows(Call *call, XMem *pool, const XTensor *tensor, XAccess access, XTensor **copy) {
    if (!suits_kernels(tensor)) {
        *copy = tensor_scratch(pool, working_dtype(tensor), tensor->rank, tensor_dims(tensor));
        if (!*copy)
            return noted_cause()->status;
        if (access == XM_READ)
            TRY(convert(*copy, tensor));
        tensor = *copy;
    }
    stack_heads(tensor, call_operand(call, tensor, access));
    return XM_OK;
}

static XStatus run_with(const Attention *attention, KernelId id, XTensor **copies) {
    int count = id == KERNEL_ATTENTION ? D_ATTENDED : ATTENTION_OPERANDS;
    int first_written = id == KERNEL_ATTENTION ? ATTENDED : MEANS;
    Call call;
    call_begin(&call, id);
    call.kernel.parameter[ATTENTION_IS_CAUSAL] = attention->is_causal;
    call.kernel.parameter[ATTENTION_IN_TF32] = attention->in_tf32;
    for (int i = 0; i < count; i++) {
        XAccess access = i < first_written ? XM_READ : XM_WRITE;
        if (i == LOG_SUMS || i == MEANS)
            call_operand(&call, attention->tensor[i], access);
        else
            TRY(add_rows(&call, attention->pool, attention->tensor[i], access, &copies[i]));
    }
    TRY(call_run(&call));
    for (int i = first_written; i < count; i++)
        if (copies[i])
            TRY(convert(attention->tensor[i], copies[i]));
    return XM_OK;
}

static XStatus run(const Attention *attention, KernelId id) {
    XTensor *copies[ATTENTION_OPERANDS] = {NULL};
    XStatus status = run_with(attention, id, copies);
    for (int i = 0; i < ATTENTION_OPERANDS; i++)
        xm_release(copies[i]);
    return status;
}

/* ---- backward ---- */

/* Workspace in the dtype of a saved tensor, which goes with the rule's scope. */
static XTensor *spare_for(const Node *node, int saved, XShape shape) {
    XTensor *spare = tensor_scratch(node->pool, node->saved[saved]->dtype, shape.rank, shape.dim);
    return spare ? DELIVER(spare) : NULL;
}

static XStatus attention_backward(Node *node) {
    XTensor *const *saved = node->saved;
    if (!saved[LOG_SUMS])
        return gradient_give(
            node, Q, tensor_zeros(node->pool, saved[Q]->dtype, saved[Q]->rank, tensor_dims(saved[Q])));

    const int64_t *dims = tensor_dims(saved[LOG_SUMS]);
    Attention attention = {node->pool,
                           node->whole[ATTENTION_IS_CAUSAL],
                           node->whole[ATTENTION_IN_TF32],
                           {saved[Q], saved[K], saved[V], saved[ATTENDED], saved[LOG_SUMS], node->gradient,
                            spare_for(node, LOG_SUMS, XM_SHAPE(dims[0], dims[2]))}};
    if (!attention.tensor[MEANS])
        return noted_cause()->status;
    for (int i = Q; i <= V; i++) {
        attention.tensor[D_Q + i] = wants_gradient(node, (size_t)i) ? gradient_target(node, (size_t)i)
                                                                    : spare_for(node, i, xm_shape(saved[i]));
        if (!attention.tensor[D_Q + i])
            return noted_cause()->status;
    }
    return run(&attention, KERNEL_ATTENTION_GRADIENT);
}

/* ---- forward ---- */

static XStatus check_heads(const XTensor *tensor, const XTensor *q) {
    TRY(check_alike(q, tensor));
    TRY(check_dense(tensor));
    if (!scalar_is_float(tensor->dtype))
        return fail(XM_ERR_UNSUPPORTED, "it takes real floats without lanes, not %s",
                    tensor_text(tensor).text);
    if (tensor->rank < 3)
        return fail(XM_ERR_SHAPE, "it takes [..., positions, heads, width], not %s",
                    tensor_text(tensor).text);
    const int64_t *last = tensor_dims(tensor) + tensor->rank - 3;
    if (last[0] > MOST_POSITIONS || last[2] > XM_MAX_HEAD_WIDTH)
        return fail(XM_ERR_UNSUPPORTED, "it takes at most %d positions and a width of %d, not %s",
                    MOST_POSITIONS, XM_MAX_HEAD_WIDTH, tensor_text(tensor).text);
    return XM_OK;
}

static XStatus check_attention(const XTensor *q, const XTensor *k, const XTensor *v, XAttention keys) {
    TRY(check_heads(q, q));
    TRY(check_heads(k, q));
    TRY(check_heads(v, q));
    XShape shape = xm_shape(q);
    shape.dim[q->rank - 3] = tensor_dims(k)[k->rank - 3];
    int64_t heads = shape.dim[q->rank - 2];
    int64_t key_heads = shape.dim[q->rank - 2] = tensor_dims(k)[k->rank - 2];
    if (!has_dims(k, shape.rank, shape.dim))
        return fail_pair(XM_ERR_SHAPE, "the queries and the keys differ in more than positions and heads", q,
                         k);
    if (key_heads != heads && (key_heads == 0 || key_heads > heads || heads % key_heads != 0))
        return fail_pair(XM_ERR_SHAPE, "the queries' heads are not a multiple of the keys'", q, k);
    if (!has_dims(v, shape.rank, shape.dim))
        return fail_pair(XM_ERR_SHAPE, "the keys and the values differ in shape", k, v);
    if (keys != XM_ALL_KEYS && keys != XM_CAUSAL)
        return fail(XM_ERR_ARGUMENT, "the choice of keys is %d, and must be XM_ALL_KEYS or XM_CAUSAL",
                    (int)keys);
    return XM_OK;
}

/* The caller releases the log sums, after a failure too. There are none without queries or keys. */
static XTensor *attend(const XTensor *q, const XTensor *k, const XTensor *v, XAttention keys,
                       XTensor **log_sums) {
    TRY_OR_NULL(check_attention(q, k, v, keys));
    XMem *pool = result_pool(q);
    if (tensor_count(q) == 0 || tensor_count(k) == 0)
        return tensor_zeros(pool, q->dtype, q->rank, tensor_dims(q));

    int64_t queries = tensor_dims(q)[q->rank - 3];
    int64_t all_heads = dims_count(q->rank - 1, tensor_dims(q)) / queries;
    *log_sums = tensor_new(pool, working_dtype(q), 3, (int64_t[]){all_heads, 2, queries});
    XTensor *result = *log_sums ? tensor_new(pool, q->dtype, q->rank, tensor_dims(q)) : NULL;
    Attention attention = {pool, keys == XM_CAUSAL, tf32_is_allowed(), {q, k, v, result, *log_sums}};
    return result ? tensor_if_ok(result, run(&attention, KERNEL_ATTENTION)) : NULL;
}

XTensor *xm_attention(const XTensor *q, const XTensor *k, const XTensor *v, XAttention keys) {
    if (!LIVE(q) || !LIVE(k) || !LIVE(v))
        return MISSING_RESULT();
    XTensor *log_sums = NULL;
    XTensor *result = attend(q, k, v, keys, &log_sums);
    result =
        RECORD(result, attention_backward, .input = {q, k, v}, .saved = {q, k, v, result, log_sums},
               .whole = {[ATTENTION_IS_CAUSAL] = keys == XM_CAUSAL, [ATTENTION_IN_TF32] = tf32_is_allowed()});
    xm_release(log_sums);
    return DELIVER(result);
}
