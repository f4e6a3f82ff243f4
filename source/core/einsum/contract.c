/* A contraction is one batched product: the labels fall into the groups of [batch, rows, inner] by
 * [batch, inner, columns], and each group is viewed as one axis. */
#include "core/einsum/contract.h"

#include <string.h>

#include "core/linalg/multiply.h"
#include "core/linalg/norm.h"
#include "core/map/map.h"
#include "core/reduce/sum.h"
#include "core/temporaries.h"
#include "tensor/access.h"

/* Narrower products run so far below a BLAS's speed that a copy of the result is cheaper. */
enum { FEWEST_COLUMNS = 16 };

/* A GPU takes a launch for each index of the outer batch axis, so those must be few or do much each. */
enum { FEW_LAUNCHES = 8, MULTIPLICATIONS_IN_A_LAUNCH = 1 << 20 };

/* The groups of labels. The batch is two, so that strides which make no single axis of it force no copy. */
typedef enum { OUTER, BATCH, ROWS, COLUMNS, INNER, GROUPS } Group;

typedef struct {
    Spec spec;
    XMem *pool;
    Term *left, *right;
    Labels group[GROUPS];
    Temporaries made; /* they last until the product is queued */
} Contraction;

static XTensor *keep(Contraction *contraction, XTensor *tensor) {
    return temporaries_keep(&contraction->made, tensor);
}

/* ---- lists of labels ---- */

static bool has(const Term *term, AxisLabel label) {
    return labels_contain(&term->labels, label);
}

static void append_all(Labels *labels, const Labels *more) {
    for (int i = 0; i < more->count; i++)
        labels_add(labels, more->at[i]);
}

/* Moves the labels from `first` on out of the list. */
static Labels cut_tail(Labels *labels, int first) {
    Labels tail = {labels->count - first};
    memcpy(tail.at, labels->at + first, (size_t)tail.count);
    labels->count = first;
    return tail;
}

static int64_t size_of(const Spec *spec, const Labels *labels) {
    XShape shape = spec_shape(spec, labels);
    return dims_count(shape.rank, shape.dim);
}

/* Puts them in the order in which they lie in the term's memory. */
static void sort_by_stride(Labels *labels, const Term *term) {
    for (int i = 1; i < labels->count; i++) {
        AxisLabel label = labels->at[i];
        int at = i;
        for (; at > 0 && term->stride[labels->at[at - 1]] < term->stride[label]; at--)
            labels->at[at] = labels->at[at - 1];
        labels->at[at] = label;
    }
}

static bool make_one_axis(const Spec *spec, const Labels *labels, const Term *term) {
    for (int i = 1; i < labels->count; i++)
        if (term->stride[labels->at[i - 1]] != term->stride[labels->at[i]] * spec->length[labels->at[i]])
            return false;
    return true;
}

/* Orders labels that both terms have so as to spare the larger a copy, or failing that the smaller. */
static void order_shared(const Spec *spec, Labels *labels) {
    bool second_is_larger = size_of(spec, &spec->term[1].labels) > size_of(spec, &spec->term[0].labels);
    sort_by_stride(labels, &spec->term[second_is_larger]);
    if (!make_one_axis(spec, labels, &spec->term[second_is_larger]))
        sort_by_stride(labels, &spec->term[!second_is_larger]);
}

/* ---- planning ---- */

/* Whether a term's label occurs nowhere else. */
static bool is_lone(const Spec *spec, AxisLabel label, const Term *other) {
    return !has(other, label) && !labels_contain(&spec->output, label);
}

/* Replaces a term with its sum over its lone labels. */
static XStatus sum_lone_labels(Contraction *contraction, Term *term, const Term *other) {
    const Spec *spec = &contraction->spec;
    Labels order = {0};
    Labels kept = {0};
    sort_by_stride(&term->labels, term);
    for (int i = 0; i < term->labels.count; i++) {
        AxisLabel label = term->labels.at[i];
        labels_add(is_lone(spec, label, other) ? &order : &kept, label);
    }
    if (order.count == 0)
        return XM_OK;
    append_all(&order, &kept);
    XShape shape = spec_shape(spec, &kept);
    const XTensor *terms = keep(contraction, term_view(spec, term, &order));
    XTensor *sums =
        terms ? keep(contraction, tensor_scratch(contraction->pool, terms->dtype, shape.rank, shape.dim))
              : NULL;
    if (!sums)
        return noted_cause()->status;
    term_set(term, sums, &kept);
    return sum_into(sums, terms);
}

/* Cuts off the last labels, as far as `other` has none of them. */
static Labels cut_labels_not_in(Labels *labels, const Term *other) {
    int first = labels->count;
    while (first > 0 && !has(other, labels->at[first - 1]))
        first--;
    return cut_tail(labels, first);
}

/* Groups the result's labels in their own order, so that the product is the result. A label of one term alone
 * may then fall into the batch, where the other term is repeated. False if that would be slow. */
static bool group_in_order(Contraction *contraction, Labels labels) {
    Labels *group = contraction->group;
    group[COLUMNS] = cut_labels_not_in(&labels, contraction->left);
    group[ROWS] = cut_labels_not_in(&labels, contraction->right);
    group[BATCH] = labels;
    if (labels.count == 1 && size_of(&contraction->spec, &group[COLUMNS]) >= FEWEST_COLUMNS)
        return true;
    for (int i = 0; i < labels.count; i++)
        if (!has(contraction->left, labels.at[i]) || !has(contraction->right, labels.at[i]))
            return false;
    return true;
}

/* Groups them in the order that suits the terms, for a product that is then permuted into the result. */
static void group_by_strides(Contraction *contraction, const Labels *labels) {
    Labels *group = contraction->group;
    group[BATCH].count = group[ROWS].count = group[COLUMNS].count = 0;
    for (int i = 0; i < labels->count; i++) {
        AxisLabel label = labels->at[i];
        Group if_left = has(contraction->right, label) ? BATCH : ROWS;
        labels_add(&group[has(contraction->left, label) ? if_left : COLUMNS], label);
    }
    order_shared(&contraction->spec, &group[BATCH]);
    sort_by_stride(&group[ROWS], contraction->left);
    sort_by_stride(&group[COLUMNS], contraction->right);
}

/* Leaves in the batch its last labels, as far as they make one axis in both terms, if that pays. */
static void split_batch(Contraction *contraction) {
    const Spec *spec = &contraction->spec;
    Labels *group = contraction->group;
    for (int first = 0; first < group[BATCH].count; first++) {
        Labels outer = group[BATCH];
        Labels batch = cut_tail(&outer, first);
        if (!make_one_axis(spec, &batch, contraction->left) ||
            !make_one_axis(spec, &batch, contraction->right))
            continue;
        double multiplications = (double)size_of(spec, &batch);
        for (int other = ROWS; other <= INNER; other++)
            multiplications *= (double)size_of(spec, &group[other]);
        if (size_of(spec, &outer) <= FEW_LAUNCHES || multiplications >= MULTIPLICATIONS_IN_A_LAUNCH) {
            group[OUTER] = outer;
            group[BATCH] = batch;
        }
        return;
    }
}

/* Fills the groups, and tells whether the product has its elements in the order of the result. */
static bool plan(Contraction *contraction) {
    Spec *spec = &contraction->spec;
    Labels kept = {0};
    for (int i = 0; i < spec->output.count; i++)
        if (spec->length[spec->output.at[i]] > 1)
            labels_add(&kept, spec->output.at[i]);
    bool swapped = kept.count > 0 && !has(&spec->term[1], kept.at[kept.count - 1]);
    contraction->left = &spec->term[swapped];
    contraction->right = &spec->term[!swapped];

    const Labels *left = &contraction->left->labels;
    for (int i = 0; i < left->count; i++)
        if (!labels_contain(&kept, left->at[i]))
            labels_add(&contraction->group[INNER], left->at[i]);
    order_shared(spec, &contraction->group[INNER]);
    bool in_order = group_in_order(contraction, kept);
    if (!in_order)
        group_by_strides(contraction, &kept);
    split_batch(contraction);
    return in_order;
}

/* ---- multiplying ---- */

/* The term as matrices [outer, batch, down, across]: a view if its strides allow one, and else a copy. */
static const XTensor *as_matrices(Contraction *contraction, const Term *term, Group down, Group across) {
    const Spec *spec = &contraction->spec;
    const Group groups[] = {OUTER, BATCH, down, across};
    int64_t dims[] = {1, 1, 1, 1};
    Labels order = {0};
    for (size_t axis = 0; axis < COUNT_OF(groups); axis++) {
        const Labels *labels = &contraction->group[groups[axis]];
        if (labels->count > 0 && has(term, labels->at[0])) {
            append_all(&order, labels);
            dims[axis] = size_of(spec, labels);
        }
    }
    const XTensor *source = term->tensor;
    Layout layout;
    term_layout(spec, term, &order, &layout);
    if (!layout_reshape(&layout, COUNT_OF(dims), dims)) {
        source = keep(contraction, tensor_view(source, &layout));
        source = source ? keep(contraction, scratch_copy(contraction->pool, source)) : NULL;
        layout_row_major(&layout, COUNT_OF(dims), dims);
    }
    return source ? keep(contraction, tensor_view(source, &layout)) : NULL;
}

/* A BLAS is slow with products of a row and a column. */
static bool takes_dot_products(const Contraction *contraction, XDType dtype) {
    const Labels *group = contraction->group;
    return group[ROWS].count == 0 && group[COLUMNS].count == 0 && (dtype == XM_F32 || dtype == XM_F64);
}

static XStatus multiply(Contraction *contraction, XTensor *product) {
    if (takes_dot_products(contraction, product->dtype)) {
        const XTensor *a = as_matrices(contraction, contraction->left, ROWS, INNER);
        const XTensor *b = a ? as_matrices(contraction, contraction->right, COLUMNS, INNER) : NULL;
        return b ? dot_into(product, a, b) : noted_cause()->status;
    }
    const XTensor *left = as_matrices(contraction, contraction->left, ROWS, INNER);
    const XTensor *right = left ? as_matrices(contraction, contraction->right, INNER, COLUMNS) : NULL;
    if (!right)
        return noted_cause()->status;
    XShape matrices = {COLUMNS + 1};
    for (int group = OUTER; group <= COLUMNS; group++)
        matrices.dim[group] = size_of(&contraction->spec, &contraction->group[group]);
    return multiply_into(product, &matrices, left, right);
}

static XStatus multiply_and_permute(Contraction *contraction, XTensor *result) {
    const Spec *spec = &contraction->spec;
    Labels axes = {0};
    for (int group = OUTER; group <= COLUMNS; group++)
        append_all(&axes, &contraction->group[group]);
    XShape shape = spec_shape(spec, &axes);
    XTensor *product =
        keep(contraction, tensor_scratch(contraction->pool, result->dtype, shape.rank, shape.dim));
    if (!product)
        return noted_cause()->status;
    TRY(multiply(contraction, product));
    Term term;
    term_set(&term, product, &axes);
    const XTensor *permuted = keep(contraction, term_view(spec, &term, &spec->output));
    return permuted ? tensor_copy_within(result, permuted) : noted_cause()->status;
}

static XStatus contract_into(Contraction *contraction, XTensor *result) {
    Term *term = contraction->spec.term;
    TRY(sum_lone_labels(contraction, &term[0], &term[1]));
    TRY(sum_lone_labels(contraction, &term[1], &term[0]));
    return plan(contraction) ? multiply(contraction, result) : multiply_and_permute(contraction, result);
}

/* ---- sums that are factors: 16 bits would round them, or overflow, on the way ---- */

static bool has_lone_label(const Spec *spec) {
    for (int term = 0; term < 2; term++)
        for (int i = 0; i < spec->term[term].labels.count; i++)
            if (is_lone(spec, spec->term[term].labels.at[i], &spec->term[!term]))
                return true;
    return false;
}

static XTensor *keep_f32_like(Contraction *contraction, const XTensor *model) {
    return keep(contraction, tensor_scratch(contraction->pool, XM_F32, model->rank, tensor_dims(model)));
}

static XStatus convert(XTensor *to, const XTensor *from) {
    return map_into(to, &(Map){FORMULA_COPY, {from}, .dtype = to->dtype});
}

static XStatus widen_term(Contraction *contraction, Term *term) {
    Labels labels = term->labels;
    sort_by_stride(&labels, term);
    const XTensor *narrow = keep(contraction, term_view(&contraction->spec, term, &labels));
    XTensor *wide = narrow ? keep_f32_like(contraction, narrow) : NULL;
    if (!wide)
        return noted_cause()->status;
    term_set(term, wide, &labels);
    return convert(wide, narrow);
}

static XStatus contract_in_f32(Contraction *contraction, XTensor *result) {
    for (int term = 0; term < 2; term++)
        TRY(widen_term(contraction, &contraction->spec.term[term]));
    XTensor *wide = keep_f32_like(contraction, result);
    if (!wide)
        return noted_cause()->status;
    TRY(contract_into(contraction, wide));
    return convert(result, wide);
}

/* ---- the whole ---- */

static bool sums_no_label(const Spec *spec) {
    for (int term = 0; term < 2; term++)
        for (int i = 0; i < spec->term[term].labels.count; i++)
            if (!labels_contain(&spec->output, spec->term[term].labels.at[i]))
                return false;
    return true;
}

XTensor *spec_contract(const Spec *spec, XMem *pool) {
    if (sums_no_label(spec))
        return spec_combine(spec, FORMULA_MULTIPLY);
    const XTensor *a = spec->term[0].tensor;
    XShape shape = spec_shape(spec, &spec->output);
    if (tensor_count(a) == 0 || tensor_count(spec->term[1].tensor) == 0)
        return tensor_zeros(pool, a->dtype, shape.rank, shape.dim);
    Contraction contraction = {*spec, pool};
    XTensor *result = tensor_new(pool, a->dtype, shape.rank, shape.dim);
    bool widens = a->element_bytes < sizeof(float) && has_lone_label(spec);
    if (result)
        result = tensor_if_ok(result, (widens ? contract_in_f32 : contract_into)(&contraction, result));
    temporaries_release(&contraction.made);
    return result;
}
