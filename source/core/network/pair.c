/* A step is a batched product of matrices, as in einsum/contract.c. Here the result may lie in any order, so
 * it is never copied, and a factor only if the step before could not write it as it is needed. */
#include "core/network/pair.h"

#include "core/blas.h"

/* A product with few elements and many terms would leave most of a device idle. So its terms are cut into
 * stretches, whose products are then summed. That is more accurate, too. */
enum { LEAST_STRETCH = 512, MOST_PARTIAL_ELEMENTS = 1 << 20, LEAST_STRETCHES = 16, STRETCH_LABEL = -1 };

/* A tensor of more modes gains from the order in which a chain writes it. With fewer terms, cuBLAS falls far
 * behind the memory. */
enum { MOST_PLAIN_MODES = 3, LEAST_GPU_TERMS = 32 };

typedef struct {
    Array array;
    Modes batch, inner, own; /* with its strides */
} Factor;

static Mode one_axis(const Modes *modes) {
    return (Mode){.length = modes_elements(modes), .stride = modes->count > 0 ? modes->at[0].stride : 0};
}

static bool is_matrices(const Factor *factor) {
    Mode own = one_axis(&factor->own);
    Mode inner = one_axis(&factor->inner);
    Layout matrix = {2, .dim = {own.length, inner.length}, .stride = {own.stride, inner.stride}};
    return modes_make_one_axis(&factor->batch) && modes_make_one_axis(&factor->inner) &&
           modes_make_one_axis(&factor->own) && blas_matrix(&matrix).lead != 0;
}

/* Gives the factor's shared labels the order of the model's, by a copy if its strides ask for one. */
static XStatus conform(Builder *builder, Factor *factor, const Factor *model, const Modes *wanted) {
    factor->batch = modes_within(&model->batch, &factor->array.modes);
    factor->inner = modes_within(&model->inner, &factor->array.modes);
    if (is_matrices(factor))
        return XM_OK;
    Modes order = modes_within(&factor->own, wanted);
    modes_sort(&order);
    factor->own = order;
    modes_append(&order, &factor->inner);
    modes_append(&order, &factor->batch);
    Array source = factor->array;
    TRY(array_new(builder, order, &factor->array));
    factor->batch = modes_within(&factor->batch, &factor->array.modes);
    factor->inner = modes_within(&factor->inner, &factor->array.modes);
    factor->own = modes_within(&factor->own, &factor->array.modes);
    return emit_elementwise(builder, DO_COPY, &factor->array, &source, NULL);
}

static int64_t count_stretches(int64_t elements, int64_t terms) {
    int64_t stretches = divisor_up_to(terms, lesser(terms / LEAST_STRETCH, MOST_PARTIAL_ELEMENTS / elements));
    return stretches >= LEAST_STRETCHES ? stretches : 1;
}

static bool lies_as(const Modes *modes, const Modes *other) {
    for (int i = 0; i < modes->count; i++)
        if (modes->at[i].stride != modes_stride(other, modes->at[i].label))
            return false;
    return true;
}

/* As [batch, stretches, rows, columns], where the terms are one of the last two. */
static XStatus emit_factor(Builder *builder, const Factor *factor, int64_t stretches, bool is_left) {
    Mode own = one_axis(&factor->own);
    Mode inner = one_axis(&factor->inner);
    inner.length /= stretches;
    Mode stretch = {.length = stretches, .stride = inner.length * inner.stride};
    Modes axes = {4, {is_left ? inner : own, is_left ? own : inner, stretch, one_axis(&factor->batch)}};
    return emit_argument(builder, factor->array.address, &axes);
}

static XStatus emit_product(Builder *builder, int32_t tensor, const Factor *left, const Factor *right) {
    const Vertex *vertex = &builder->tree->vertex[tensor];
    int64_t stretches = count_stretches((int64_t)vertex->elements, modes_elements(&left->inner));
    Modes order = right->own;
    modes_append(&order, &left->own);
    if (stretches > 1)
        modes_add(&order, (Mode){STRETCH_LABEL, stretches});
    modes_append(&order, &left->batch);
    modes_pack(&order, 1);
    Array *result = &builder->array[tensor];
    if (goes_to_result(builder, tensor) && lies_as(&order, &builder->result.modes))
        *result = builder->result;
    else
        TRY(array_new(builder, order, result));

    Modes axes = {
        4, {one_axis(&right->own), one_axis(&left->own), {.length = stretches}, one_axis(&left->batch)}};
    modes_pack(&axes, 1);
    TRY(emit(builder, (Instruction){DO_PRODUCT, .multiply_adds = vertex->multiply_adds}));
    TRY(emit_argument(builder, result->address, &axes));
    TRY(emit_factor(builder, left, stretches, true));
    TRY(emit_factor(builder, right, stretches, false));
    return emit_sums(builder, result, vertex);
}

/* For a step that sums nothing, or is a batch of dot products. */
static XStatus emit_terms(Builder *builder, int32_t tensor, const Factor *larger, const Factor *smaller) {
    Array *result = &builder->array[tensor];
    if (larger->inner.count == 0 && goes_to_result(builder, tensor)) {
        *result = builder->result;
    } else {
        Modes order = larger->array.modes;
        modes_append(&order, &smaller->own);
        TRY(array_new(builder, order, result));
    }
    TRY(emit_elementwise(builder, DO_MULTIPLY, result, &larger->array, &smaller->array));
    return emit_sums(builder, result, &builder->tree->vertex[tensor]);
}

static Factor factor_of(const Builder *builder, int32_t tensor) {
    const Vertex *vertex = builder->tree->vertex;
    const Array *array = &builder->array[tensor];
    Modes shared = modes_in(&array->modes, &vertex[vertex[tensor].sibling]);
    const Vertex *result = &vertex[vertex[tensor].parent];
    return (Factor){*array, modes_in(&shared, result), modes_not_in(&shared, result),
                    modes_not_in(&array->modes, &vertex[vertex[tensor].sibling])};
}

bool pair_is_plain_product(const Builder *builder, int32_t tensor) {
    Factor larger = factor_of(builder, tree_larger_factor(builder->tree, tensor));
    if (larger.array.modes.count > MOST_PLAIN_MODES)
        return false;
    bool suits_blas = device_is_host(builder->device) || modes_elements(&larger.inner) >= LEAST_GPU_TERMS;
    return larger.inner.count == 0 || (suits_blas && is_matrices(&larger));
}

XStatus emit_pair(Builder *builder, int32_t tensor) {
    const Tree *tree = builder->tree;
    int32_t stem = tree_larger_factor(tree, tensor);
    Factor larger = factor_of(builder, stem);
    Factor smaller = factor_of(builder, tree->vertex[stem].sibling);
    builder->made[tensor] = true;
    if (larger.inner.count == 0 || larger.own.count + smaller.own.count == 0)
        return emit_terms(builder, tensor, &larger, &smaller);

    Modes wanted = best_order(tree, tensor);
    Factor model = is_matrices(&larger) ? larger : smaller;
    TRY(conform(builder, &larger, &model, &wanted));
    TRY(conform(builder, &smaller, &model, &wanted));
    return modes_find(&larger.own, wanted.at[0].label) ? emit_product(builder, tensor, &smaller, &larger)
                                                       : emit_product(builder, tensor, &larger, &smaller);
}
