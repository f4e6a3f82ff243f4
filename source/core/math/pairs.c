#include "core/math/pairs.h"

#include "core/call.h"
#include "core/map/map.h"
#include "core/sort/sort.h"
#include "core/sparse/arrange.h"
#include "core/sparse/choose.h"
#include "core/sparse/cpu/gustavson.h"
#include "core/temporaries.h"
#include "tensor/access.h"
#include "tensor/scope.h"
#include "xmem/reduce.h"

/* So many are listed at a time, or as many as the result has entries so far. So memory follows the result,
 * and adding the lists up costs no more than making them. */
enum { LEAST_LISTED = 1 << 24 };

typedef struct {
    XMem *pool;
    const XTensor *a, *b; /* row-major */
    XShape shape;
    XDType wide;
    XTensor *met;     /* as KERNEL_COUNT_PAIRS leaves it */
    XTensor *ends;    /* the running sums of its counts */
    XTensor *verdict; /* of that kernel */
    int64_t count;
    uint64_t long_row; /* the verdict, once it has been read */
    Temporaries made;
} Pairs;

static XStatus add_row_starts(Pairs *pairs, Call *call) {
    enum { ROWS_WORTH_A_SEARCH = 8 };
    int64_t rows = tensor_dims(pairs->b)[0];
    if (rows / ROWS_WORTH_A_SEARCH > pairs->a->storage->entries)
        return XM_OK;
    XTensor *starts =
        temporaries_keep(&pairs->made, tensor_scratch(pairs->pool, XM_I64, 1, (int64_t[]){rows + 1}));
    if (!starts)
        return noted_cause()->status;
    call_operand(call, starts, XM_READ);
    return sparse_find_rows(pairs->b, starts, NULL);
}

/* A pair finds its place by a search for each entry in its row of `a`. Beyond so many, a sort is quicker. */
static uint64_t longest_merged_row(const Pairs *pairs) {
    enum { ON_THE_HOST = 4, ON_A_GPU = 24 };
    return device_is_host(pool_device(pairs->pool)) ? ON_THE_HOST : ON_A_GPU;
}

static XStatus count_pairs(Pairs *pairs) {
    int64_t entries = pairs->a->storage->entries;
    pairs->met =
        temporaries_keep(&pairs->made, tensor_scratch(pairs->pool, XM_I64, 2, (int64_t[]){2, entries}));
    if (!pairs->met || !(pairs->verdict = temporaries_keep(
                             &pairs->made, tensor_scratch_zeros(pairs->pool, XM_U64, 0, NULL))))
        return noted_cause()->status;
    Call call;
    call_begin(&call, KERNEL_COUNT_PAIRS);
    call.kernel.seed = longest_merged_row(pairs);
    call_operand(&call, pairs->met, XM_WRITE);
    call_operand(&call, pairs->a, XM_READ);
    call_operand(&call, pairs->b, XM_READ);
    call_operand(&call, pairs->verdict, XM_READ_WRITE);
    TRY(add_row_starts(pairs, &call));
    TRY(call_run(&call));
    Layout first_row;
    layout_row_major(&first_row, 1, &entries);
    const XTensor *counts = temporaries_keep(&pairs->made, tensor_view(pairs->met, &first_row));
    pairs->ends = counts ? temporaries_keep(&pairs->made, xm_cumsum(counts, 0)) : NULL;
    if (!pairs->ends)
        return noted_cause()->status;
    TRY(tensor_read(pairs->verdict, &pairs->long_row));
    return tensor_exchange(pairs->ends, XM_READ, (size_t)(entries - 1) * sizeof entries, &pairs->count,
                           sizeof pairs->count);
}

static XStatus list_pairs(const Pairs *pairs, int64_t first, XTensor *keys, XTensor *products) {
    Call call;
    call_begin(&call, KERNEL_MULTIPLY_PAIRS);
    call.kernel.seed = (uint64_t)first;
    call.kernel.parameter[PAIRS_MERGED] = !pairs->long_row;
    call_operand(&call, keys, XM_WRITE);
    call_operand(&call, pairs->a, XM_READ);
    call_operand(&call, pairs->b, XM_READ);
    call_operand(&call, products, XM_WRITE);
    call_operand(&call, pairs->ends, XM_READ);
    call_operand(&call, pairs->met, XM_READ);
    return call_run(&call);
}

static XTensor *sum_some(const Pairs *pairs, int64_t first, int64_t count) {
    XTensor *keys = keys_new(pairs->pool, count, dims_count(2, pairs->shape.dim) - 1);
    XTensor *products = keys ? tensor_scratch(pairs->pool, pairs->wide, 1, &count) : NULL;
    XTensor *sum = NULL;
    if (products && list_pairs(pairs, first, keys, products) == XM_OK)
        sum = pairs->long_row ? sparse_from_keys(pairs->pool, pairs->wide, &pairs->shape, keys, products)
                              : sparse_from_sorted(pairs->pool, pairs->wide, &pairs->shape,
                                                   &(SortedKeys){keys}, products);
    xm_release(products);
    xm_release(keys);
    return sum;
}

/* Applies a formula to new tensors, which may be NULL after a failure, and releases them. */
static XTensor *consume(Map map) {
    XTensor *result = map.input[0] && (map.input[1] || map.formula == FORMULA_COPY) ? map_new(&map) : NULL;
    xm_release((XTensor *)map.input[0]);
    xm_release((XTensor *)map.input[1]);
    return result;
}

static XTensor *sum_all(const Pairs *pairs) {
    int64_t done = lesser(pairs->count, LEAST_LISTED);
    XTensor *sum = sum_some(pairs, 0, done);
    while (sum && done < pairs->count) {
        int64_t count =
            lesser(pairs->count - done, (int64_t)max_size(LEAST_LISTED, (size_t)sum->storage->entries));
        sum = consume((Map){FORMULA_ADD, {sum, sum_some(pairs, done, count)}});
        done += count;
    }
    return sum;
}

static XTensor *multiply(Pairs *pairs, const XTensor *a, const XTensor *b) {
    TRY_OR_NULL(dims_check(2, pairs->shape.dim, 1));
    if (!(pairs->a = temporaries_keep(&pairs->made, tensor_contiguous(a))) ||
        !(pairs->b = temporaries_keep(&pairs->made, tensor_contiguous(b))))
        return NULL;
    if (a->storage->entries > 0 && b->storage->entries > 0)
        TRY_OR_NULL(count_pairs(pairs));
    if (pairs->count == 0)
        return tensor_new_sparse(pairs->pool, b->dtype, 2, pairs->shape.dim, 0);
    bool by_rows = device_is_host(pool_device(pairs->pool)) && a->dtype != XM_BOOL &&
                   suits_gustavson(pairs->shape.dim[1], pairs->count);
    XTensor *sum =
        by_rows ? gustavson_product(pairs->a, pairs->b, pairs->met, pairs->ends, pairs->wide, pairs->pool)
                : sum_all(pairs);
    return pairs->wide == b->dtype ? sum : consume((Map){FORMULA_COPY, {sum}, .dtype = b->dtype});
}

XTensor *multiply_pairs(const XTensor *a, const XTensor *b, XMem *pool) {
    Pairs pairs = {pool, .shape = XM_SHAPE(tensor_dims(a)[0], tensor_dims(b)[1]),
                   .wide = a->dtype == XM_F16 || a->dtype == XM_BF16 ? XM_F32 : b->dtype};
    XScope scope = scope_begin_private();
    XTensor *result = multiply(&pairs, a, b);
    temporaries_release(&pairs.made);
    xm_scope_end(scope);
    return result;
}
