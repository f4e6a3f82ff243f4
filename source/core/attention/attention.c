/* Attention: the checks, the choice of kernel, and the tape's rule. */
#include "xmem/attention.h"

#include "core/attention/operands.h"
#include "core/attention/spans.h"
#include "core/call.h"
#include "core/check.h"
#include "core/dense.h"
#include "core/grad/rule.h"
#include "core/tf32.h"
#include "xmem/elementwise.h"

enum { MOST_POSITIONS = 1 << 29 }; /* so that kernels can add a few of them in an int */

/* The tape's inputs and saved tensors both begin with Q, K and V. */
enum { BIAS_INPUT = V + 1, INPUTS };
enum { SAVED_RESULT = V + 1, SAVED_LOG_SUMS, SAVED_MASK, SAVED_LENGTHS };

static const Rule LENGTH_RULE = {"xm_attention_with", "length of sequence", "keys"};

static int64_t positions_of(const XTensor *tensor) {
    return tensor_dims(tensor)[tensor->rank - 3];
}

static XShape log_sums_shape(const XTensor *q) {
    return XM_SHAPE(dims_count(q->rank - 1, tensor_dims(q)) / positions_of(q), 2, positions_of(q));
}

/* ---- backward ---- */

/* Workspace, which goes with the rule's scope. */
static XTensor *spare(const Node *node, XDType dtype, XShape shape) {
    XTensor *tensor = tensor_scratch(node->pool, dtype, shape.rank, shape.dim);
    return tensor ? DELIVER(tensor) : NULL;
}

static XStatus give_zeros(Node *node, size_t input) {
    if (!wants_gradient(node, input))
        return XM_OK;
    XShape shape = input_shape(node, input);
    return gradient_give(node, input,
                         tensor_zeros(node->pool, input_dtype(node, input), shape.rank, shape.dim));
}

static XStatus provide(Attention *attention, int role, const XTensor *tensor) {
    attention->tensor[role] = tensor;
    return tensor ? XM_OK : noted_cause()->status;
}

/* Spans leave no log sums: the gradient needs those that fit its own scores to the bit. */
static XStatus attend_again(const Node *node, Attention *attention) {
    const XTensor *q = attention->tensor[Q];
    TRY(provide(attention, ATTENDED, spare(node, q->dtype, xm_shape(q))));
    TRY(provide(attention, LOG_SUMS, spare(node, scalar_wide(q->dtype), log_sums_shape(q))));
    return attention_run(attention, KERNEL_ATTENTION);
}

/* A bias that is the same for all keys changes no weight. */
static XStatus provide_for_bias(Node *node, Attention *attention) {
    XShape shape = distinct_mask_shape(attention);
    if (shape.dim[shape.rank - 1] == 1)
        return give_zeros(node, BIAS_INPUT);
    return provide(attention, D_MASK, spare(node, scalar_wide(attention->tensor[Q]->dtype), shape));
}

static XStatus attention_backward(Node *node) {
    XTensor *const *saved = node->saved;
    if (tensor_count(saved[K]) == 0) {
        TRY(give_zeros(node, Q));
        return give_zeros(node, BIAS_INPUT);
    }
    Attention attention = {node->pool,
                           node->whole[ATTENTION_IS_CAUSAL],
                           node->whole[ATTENTION_IN_TF32],
                           node->number[0],
                           {saved[Q], saved[K], saved[V],
                            saved[SAVED_RESULT], [LOG_SUMS] = saved[SAVED_LOG_SUMS],
                            [MASK] = saved[SAVED_MASK], [LENGTHS] = saved[SAVED_LENGTHS]}};
    if (!attention.tensor[LOG_SUMS])
        TRY(attend_again(node, &attention));

    XDType dtype = saved[Q]->dtype;
    XShape sums = log_sums_shape(saved[Q]);
    attention.tensor[D_ATTENDED] = node->gradient;
    TRY(provide(&attention, MEANS, spare(node, scalar_wide(dtype), XM_SHAPE(sums.dim[0], sums.dim[2]))));
    for (size_t i = Q; i <= V; i++)
        TRY(provide(&attention, D_Q + (int)i,
                    wants_gradient(node, i) ? gradient_target(node, i)
                                            : spare(node, dtype, xm_shape(saved[i]))));
    if (wants_gradient(node, BIAS_INPUT))
        TRY(provide_for_bias(node, &attention));
    TRY(attention_run(&attention, KERNEL_ATTENTION_GRADIENT));

    const XTensor *d_bias = attention.tensor[D_MASK];
    if (d_bias && d_bias->dtype != input_dtype(node, BIAS_INPUT))
        return gradient_add(node, BIAS_INPUT, xm_cast(d_bias, input_dtype(node, BIAS_INPUT)));
    return d_bias ? gradient_add(node, BIAS_INPUT, d_bias) : XM_OK;
}

/* ---- checks ---- */

static XStatus check_heads(const XTensor *tensor, const XTensor *q) {
    TRY(check_alike(q, tensor));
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

static XStatus check_attention(const XTensor *q, const XTensor *k, const XTensor *v, XAttention keys,
                               double scale) {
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
    if (!isfinite(scale))
        return fail(XM_ERR_ARGUMENT, "the scale is %g, and must be finite", scale);
    return XM_OK;
}

static XStatus check_mask(const XTensor *mask, const XTensor *q, const XTensor *k) {
    TRY(check_same_device(q, mask));
    if (mask->dtype != XM_BOOL && !scalar_is_float(mask->dtype))
        return fail(XM_ERR_UNSUPPORTED, "the mask must be booleans or real floats without lanes, not %s",
                    tensor_text(mask).text);
    XShape scores = scores_shape(q, k);
    if (!broadcasts_to(mask, scores.rank, scores.dim))
        return fail(XM_ERR_SHAPE,
                    "the mask %s does not broadcast to [..., heads, queries, keys], which is %s",
                    tensor_text(mask).text, dims_text(scores.rank, scores.dim).text);
    return XM_OK;
}

static XStatus check_lengths(const XTensor *lengths, const XTensor *q) {
    TRY(check_same_device(q, lengths));
    TRY(check_integers(lengths, "lengths"));
    if (!broadcasts_to(lengths, q->rank - 3, tensor_dims(q)))
        return fail_pair(XM_ERR_SHAPE, "the lengths do not broadcast to the queries' leading axes", lengths,
                         q);
    return XM_OK;
}

/* ---- forward ---- */

/* As the kernels take them. */
static XTensor *read_lengths(XMem *pool, const XTensor *lengths, const XTensor *k) {
    XTensor *result = tensor_new(pool, XM_I32, k->rank - 3, tensor_dims(k));
    if (!result)
        return NULL;
    Call call;
    call_begin(&call, KERNEL_ATTENTION_LENGTHS);
    call.kernel.parameter[0] = (double)positions_of(k);
    call_operand(&call, result, XM_WRITE);
    layout_broadcast(call_operand(&call, lengths, XM_READ), result->rank, tensor_dims(result));
    return tensor_if_ok(result, call_run_checking(&call, &LENGTH_RULE));
}

/* It leaves log sums and lengths of its own in `attention`, if any, for the caller to release. */
static XTensor *attend(Attention *attention, const XTensor *lengths) {
    const XTensor *q = attention->tensor[Q];
    const XTensor *k = attention->tensor[K];
    XMem *pool = attention->pool;
    if (lengths && tensor_count(q) > 0)
        TRY_OR_NULL(provide(attention, LENGTHS, read_lengths(pool, lengths, k)));
    if (tensor_count(q) == 0 || tensor_count(k) == 0)
        return tensor_zeros(pool, q->dtype, q->rank, tensor_dims(q));

    bool by_spans = suits_spans(q->dtype, positions_of(q), positions_of(k));
    if (!by_spans)
        TRY_OR_NULL(
            provide(attention, LOG_SUMS, tensor_new(pool, scalar_wide(q->dtype), 3, log_sums_shape(q).dim)));
    XTensor *result = tensor_new(pool, q->dtype, q->rank, tensor_dims(q));
    TRY_OR_NULL(provide(attention, ATTENDED, result));
    return tensor_if_ok(result,
                        attention_run(attention, by_spans ? KERNEL_ATTENTION_BY_SPANS : KERNEL_ATTENTION));
}

static XTensor *attend_and_record(const char *name, const XTensor *q, const XTensor *k, const XTensor *v,
                                  const XTensor *mask, const XTensor *lengths, XAttention keys,
                                  double scale) {
    TRY_OR_NULL(check_attention(q, k, v, keys, scale));
    if (mask)
        TRY_OR_NULL(check_mask(mask, q, k));
    if (lengths)
        TRY_OR_NULL(check_lengths(lengths, q));
    if (scale == 0)
        scale = 1 / sqrt((double)tensor_dims(q)[q->rank - 1]);

    Attention attention = {
        result_pool(q), keys == XM_CAUSAL, tf32_is_allowed(), scale, {q, k, v, [MASK] = mask}};
    XTensor *result = attend(&attention, lengths);
    const XTensor *log_sums = attention.tensor[LOG_SUMS];
    const XTensor *inputs[INPUTS] = {q, k, v, mask};
    if (tape_is_open())
        tape_record(result,
                    &(Operation){name, attention_backward, .list = (XTensor *const *)inputs, .count = INPUTS,
                                 .saved = {q, k, v, log_sums ? result : NULL, log_sums, mask,
                                           attention.tensor[LENGTHS]},
                                 .number = {scale}, .whole = {attention.is_causal, attention.in_tf32}});
    xm_release((XTensor *)log_sums);
    xm_release((XTensor *)attention.tensor[LENGTHS]);
    return result;
}

XTensor *xm_attention(const XTensor *q, const XTensor *k, const XTensor *v, XAttention keys) {
    MAKE_DENSE(q);
    MAKE_DENSE(k);
    MAKE_DENSE(v);
    if (!LIVE(q) || !LIVE(k) || !LIVE(v))
        return MISSING_RESULT();
    return DELIVER(attend_and_record(__func__, q, k, v, NULL, NULL, keys, 0));
}

XTensor *xm_attention_with(const XTensor *q, const XTensor *k, const XTensor *v, const XTensor *mask,
                           const XTensor *lengths, XAttention keys, double scale) {
    MAKE_DENSE(q);
    MAKE_DENSE(k);
    MAKE_DENSE(v);
    MAKE_DENSE(mask);
    MAKE_DENSE(lengths);
    if (!LIVE(q) || !LIVE(k) || !LIVE(v) || !LIVE_OR_NONE(mask) || !LIVE_OR_NONE(lengths))
        return MISSING_RESULT();
    return DELIVER(
        attend_and_record(__func__, q, k, v, unless_none(mask), unless_none(lengths), keys, scale));
}
