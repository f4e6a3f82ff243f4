/* Whether views share elements. */
#include "tensor/tensor.h"

/* No two meet if each axis steps past all that the finer ones reach, as in every other view. */
bool tensor_repeats(const XTensor *tensor) {
    const int64_t *dims = tensor_dims(tensor);
    const int64_t *strides = tensor_strides(tensor);
    for (int axis = 0; axis < tensor->rank && !tensor->row_major; axis++) {
        int64_t reach = 0;
        for (int other = 0; other < tensor->rank; other++)
            if (other != axis && strides[other] <= strides[axis])
                reach += (dims[other] - 1) * strides[other];
        if (dims[axis] > 1 && strides[axis] <= reach)
            return true;
    }
    return false;
}

XStatus tensor_check_writable(const XTensor *tensor) {
    if (tensor_repeats(tensor))
        return fail(XM_ERR_ARGUMENT,
                    "%s with strides %s repeats elements, so a write to it would overlap itself",
                    tensor_text(tensor).text, dims_text(tensor->rank, tensor_strides(tensor)).text);
    return XM_OK;
}

/* A sum of strides, each taken from 0 to `most` times, in falling order of stride. */
typedef struct {
    int64_t stride, most;
    int64_t reach, divisor; /* the greatest value and the gcd of this term with those after it */
} Term;

typedef struct {
    int count;
    Term terms[2 * XM_MAX_RANK + 1];
} Sum;

static void add_term(Sum *sum, int64_t stride, int64_t most) {
    int at = 0;
    while (at < sum->count && sum->terms[at].stride > stride)
        at++;
    if (at < sum->count && sum->terms[at].stride == stride) {
        sum->terms[at].most += most;
        return;
    }
    for (int i = sum->count++; i > at; i--)
        sum->terms[i] = sum->terms[i - 1];
    sum->terms[at] = (Term){stride, most};
}

static void add_axes(Sum *sum, int rank, const int64_t *dims, const int64_t *strides) {
    for (int axis = 0; axis < rank; axis++)
        if (dims[axis] > 1 && strides[axis] > 0)
            add_term(sum, strides[axis], dims[axis] - 1);
}

/* The terms after a stride reach little further than it does, so each level has few counts to try. */
static bool can_make(const Term *term, int64_t target) { // NOLINT(misc-no-recursion): at most 64 deep
    if (target == 0)
        return true;
    if (target < 0 || target > term->reach || target % term->divisor != 0)
        return false;
    int64_t times = target / term->stride < term->most ? target / term->stride : term->most;
    for (; times >= 0 && target - times * term->stride <= term[1].reach; times--)
        if (can_make(term + 1, target - times * term->stride))
            return true;
    return false;
}

static bool sum_can_be(Sum *sum, int64_t target) {
    sum->terms[sum->count] = (Term){0};
    for (int i = sum->count - 1; i >= 0; i--) {
        Term *term = &sum->terms[i];
        term->reach = term[1].reach + term->stride * term->most;
        term->divisor = greatest_common_divisor(term->stride, term[1].divisor);
    }
    return can_make(sum->terms, target);
}

/* Counting a's elements up from its first and b's down from its last, they meet if the two distances add up
 * to the one between those ends. */
bool tensors_meet(const XTensor *a, const XTensor *b, int64_t between_firsts) {
    Sum sum;
    sum.count = 0;
    add_axes(&sum, a->rank, tensor_dims(a), tensor_strides(a));
    add_axes(&sum, b->rank, tensor_dims(b), tensor_strides(b));
    return sum_can_be(&sum, between_firsts + strides_span(b->rank, tensor_dims(b), tensor_strides(b)) - 1);
}

bool layouts_meet(const Layout *a, const Layout *b) {
    Sum sum;
    sum.count = 0;
    add_axes(&sum, a->rank, a->dim, a->stride);
    add_axes(&sum, b->rank, b->dim, b->stride);
    return sum_can_be(&sum, b->offset - a->offset + strides_span(b->rank, b->dim, b->stride) - 1);
}

bool tensors_overlap(const XTensor *a, const XTensor *b) {
    if (storage_root(a->storage) != storage_root(b->storage) || tensor_count(a) == 0 || tensor_count(b) == 0)
        return false;
    return tensors_meet(a, b, ((int64_t)tensor_start(b) - (int64_t)tensor_start(a)) / a->element_bytes);
}
