/* Rotary positions. */
#include "core/layers/rotary.h"
#include "core/call.h"
#include "core/check.h"
#include "core/dense.h"
#include "core/grad/rule.h"
#include "xmem.h"

/* The inputs. Each is saved in its own place, and the whole number is the pairing. */
enum { X_INPUT, COSINES_INPUT, SINES_INPUT };

typedef struct {
    const XTensor *cosines, *sines;
    XPairing pairing;
    double sense;
} Rotation;

/* A table with an axis for the heads; false unless it broadcasts to the pairs of x. */
static bool spread_table(const XTensor *table, const XTensor *x, Layout *layout) {
    XShape pairs = xm_shape(x);
    pairs.dim[pairs.rank - 1] /= 2;
    if (table->rank == 0 || table->rank >= x->rank ||
        tensor_dims(table)[table->rank - 1] != pairs.dim[pairs.rank - 1])
        return false;
    tensor_layout(table, layout);
    layout_insert_axis(layout, table->rank - 1);
    return layout_broadcast(layout, pairs.rank, pairs.dim);
}

static XStatus rotate_into(XTensor *result, const XTensor *x, Rotation rotation) {
    Call call;
    call_begin(&call, KERNEL_ROTARY);
    call.kernel.parameter[ROTARY_PAIRING] = rotation.pairing;
    call.kernel.parameter[ROTARY_SENSE] = rotation.sense;
    call_operand(&call, result, XM_WRITE);
    call_operand(&call, x, XM_READ);
    spread_table(rotation.cosines, x, call_operand(&call, rotation.cosines, XM_READ));
    spread_table(rotation.sines, x, call_operand(&call, rotation.sines, XM_READ));
    call_merge_axes(&call, x->rank - 1);
    return call_run(&call);
}

/* ---- the gradients ---- */

/* The first or the second number of each pair, in the wide type. */
static XTensor *member(XTensor *tensor, XPairing pairing, int64_t which) {
    int64_t half = tensor_dims(tensor)[tensor->rank - 1] / 2;
    XTensor *view = pairing == XM_PAIRS ? xm_slice(tensor, -1, which, 2 * half, 2)
                                        : xm_slice(tensor, -1, which * half, (which + 1) * half, 1);
    return xm_cast(view, scalar_wide(tensor->dtype));
}

/* Over the heads, each pair's dot product with its gradient for the cosine, and cross product for the sine.
 */
static XStatus table_backward(Node *node, size_t table) {
    XPairing pairing = (XPairing)node->whole[0];
    bool crosses = table == SINES_INPUT;
    XTensor *x = node->saved[X_INPUT];
    XTensor *of_firsts = member(x, pairing, 0);
    XTensor *of_seconds = member(x, pairing, 1);
    TRY(xm_multiply_into(of_firsts, of_firsts, member(node->gradient, pairing, crosses)));
    TRY(xm_multiply_into(of_seconds, of_seconds, member(node->gradient, pairing, !crosses)));
    TRY(xm_add_scaled_into(of_firsts, of_firsts, of_seconds, crosses ? -1 : 1));
    XTensor *sums = xm_sum_to(xm_sum(of_firsts, XM_AXIS(-2)), input_shape(node, table));
    return gradient_give(node, table, xm_cast(sums, input_dtype(node, table)));
}

static XStatus rotary_backward(Node *node) {
    for (size_t table = COSINES_INPUT; table <= SINES_INPUT; table++)
        if (wants_gradient(node, table))
            TRY(table_backward(node, table));
    if (!wants_gradient(node, X_INPUT))
        return XM_OK;
    XTensor *target = gradient_target(node, X_INPUT);
    if (!target)
        return noted_cause()->status;
    Rotation back = {node->saved[COSINES_INPUT], node->saved[SINES_INPUT], (XPairing)node->whole[0], -1};
    return rotate_into(target, node->gradient, back);
}

/* ---- the call ---- */

static XStatus check_table(const XTensor *x, const XTensor *table) {
    TRY(check_alike_or_f32(x, table));
    Layout layout;
    if (!spread_table(table, x, &layout))
        return fail_pair(XM_ERR_SHAPE,
                         "x [..., positions, heads, width] takes tables [..., positions, width / 2]", x,
                         table);
    return XM_OK;
}

static XStatus check_rotation(const XTensor *x, Rotation rotation) {
    if (!scalar_is_float(x->dtype))
        return fail(XM_ERR_UNSUPPORTED, "it takes real floats without lanes, not %s", tensor_text(x).text);
    if (x->rank < 2 || tensor_dims(x)[x->rank - 1] % 2 != 0)
        return fail(XM_ERR_SHAPE, "it takes heads of an even width, [..., heads, width], not %s",
                    tensor_text(x).text);
    if (rotation.pairing != XM_HALVES && rotation.pairing != XM_PAIRS)
        return fail(XM_ERR_ARGUMENT, "the pairing is %d, and must be XM_HALVES or XM_PAIRS",
                    (int)rotation.pairing);
    TRY(check_table(x, rotation.cosines));
    TRY(check_table(x, rotation.sines));
    return check_alike(rotation.cosines, rotation.sines);
}

static XTensor *rotate(const XTensor *x, Rotation rotation) {
    TRY_OR_NULL(check_rotation(x, rotation));
    XTensor *result = tensor_new(result_pool(x), x->dtype, x->rank, tensor_dims(x));
    if (!result || tensor_count(result) == 0)
        return result;
    return tensor_if_ok(result, rotate_into(result, x, rotation));
}

XTensor *xm_rotary(const XTensor *x, const XTensor *cosines, const XTensor *sines, XPairing pairing) {
    MAKE_DENSE(x);
    MAKE_DENSE(cosines);
    MAKE_DENSE(sines);
    if (!LIVE(x) || !LIVE(cosines) || !LIVE(sines))
        return MISSING_RESULT();
    XTensor *result = rotate(x, (Rotation){cosines, sines, pairing, 1});
    return DELIVER(RECORD(result, rotary_backward, .input = {x, cosines, sines},
                          .saved = {is_recorded(cosines) || is_recorded(sines) ? x : NULL,
                                    is_recorded(x) ? cosines : NULL, is_recorded(x) ? sines : NULL},
                          .whole = {pairing}));
}
