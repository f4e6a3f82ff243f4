#include "core/math/pairs.h"

#include "core/call.h"
#include "core/sort/sort.h"
#include "core/sparse/arrange.h"
#include "core/sparse/choose.h"
#include "core/sparse/cpu/gustavson.h"
#include "core/temporaries.h"
#include "core/wide.h"
#include "tensor/access.h"
#include "tensor/list.h"
#include "tensor/scope.h"
#include "xmem/reduce.h"
#include "xmem/sparse.h"

typedef struct {
    XMem *pool;
    const XTensor *a, *b; /* row-major */
    XShape shape;
    XTensor *met;  /* as KERNEL_COUNT_PAIRS leaves it */
    XTensor *ends; /* the running sums of its counts */
    XTensor *word; /* for what a kernel has to tell the host */
    int64_t count;
    bool has_long_row;
    Temporaries made;
} Pairs;

/* ---- counting ---- */

static XStatus add_row_starts(Pairs *pairs, Call *call) {
    enum { ROWS_WORTH_A_SEARCH = 8 };
    int64_t rows = tensor_dims(pairs->b)[0];
    if (rows / ROWS_WORTH_A_SEARCH > xm_stored_count(pairs->a))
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
    enum { FEW = 4, ON_A_GPU = 8, AMONG_SHORT_ROWS = 24 };
    if (device_is_host(pool_device(pairs->pool)))
        return FEW;
    return xm_stored_count(pairs->a) / FEW < pairs->shape.dim[0] ? AMONG_SHORT_ROWS : ON_A_GPU;
}

static XStatus count_pairs(Pairs *pairs) {
    int64_t entries = xm_stored_count(pairs->a);
    if (entries == 0 || pairs->b->storage->entries == 0)
        return XM_OK;
    pairs->met =
        temporaries_keep(&pairs->made, tensor_scratch(pairs->pool, XM_I64, 2, (int64_t[]){2, entries}));
    pairs->word = temporaries_keep(&pairs->made,
                                   pairs->met ? tensor_scratch_zeros(pairs->pool, XM_U64, 0, NULL) : NULL);
    if (!pairs->word)
        return noted_cause()->status;
    Call call;
    call_begin(&call, KERNEL_COUNT_PAIRS);
    call.kernel.seed = longest_merged_row(pairs);
    call_operand(&call, pairs->met, XM_WRITE);
    call_operand(&call, pairs->a, XM_READ);
    call_operand(&call, pairs->b, XM_READ);
    call_operand(&call, pairs->word, XM_READ_WRITE);
    TRY(add_row_starts(pairs, &call));
    TRY(call_run(&call));
    Layout first_row;
    layout_row_major(&first_row, 1, &entries);
    const XTensor *counts = temporaries_keep(&pairs->made, tensor_view(pairs->met, &first_row));
    pairs->ends = counts ? temporaries_keep(&pairs->made, xm_cumsum(counts, 0)) : NULL;
    if (!pairs->ends)
        return noted_cause()->status;
    uint64_t verdict = 0;
    if (tensor_is_sparse(pairs->a))
        TRY(tensor_read(pairs->word, &verdict));
    pairs->has_long_row = verdict != 0;
    return tensor_exchange(pairs->ends, XM_READ, (size_t)(entries - 1) * sizeof entries, &pairs->count,
                           sizeof pairs->count);
}

/* For the kernels that follow. */
static void begin_call(Call *call, KernelId id, XTensor *result, const Pairs *pairs, int64_t pair) {
    call_begin(call, id);
    call->kernel.seed = (uint64_t)pair;
    call_operand(call, result, XM_WRITE);
    call_operand(call, pairs->a, XM_READ);
    call_operand(call, pairs->b, XM_READ);
    call_operand(call, pairs->ends, XM_READ);
    call_operand(call, pairs->met, XM_READ);
}

/* ---- lists: each has the pairs of whole rows, so no sum depends on their length ---- */

static XStatus list_pairs(const Pairs *pairs, int64_t first, XTensor *keys, XTensor *products) {
    Call call;
    begin_call(&call, KERNEL_MULTIPLY_PAIRS, keys, pairs, first);
    call.kernel.parameter[PAIRS_MERGED] = !pairs->has_long_row;
    call_operand(&call, products, XM_WRITE);
    return call_run(&call);
}

static XTensor *sum_list(const Pairs *pairs, int64_t first, int64_t count) {
    XDType dtype = pairs->b->dtype;
    XTensor *keys = keys_new(pairs->pool, count, dims_count(2, pairs->shape.dim) - 1);
    XTensor *products = keys ? tensor_scratch(pairs->pool, wide_of(dtype), 1, &count) : NULL;
    XTensor *sum = NULL;
    if (products && list_pairs(pairs, first, keys, products) == XM_OK)
        sum = pairs->has_long_row
                  ? sparse_from_keys(pairs->pool, dtype, &pairs->shape, keys, products)
                  : sparse_from_sorted(pairs->pool, dtype, &pairs->shape, &(SortedKeys){keys}, products);
    xm_release(products);
    xm_release(keys);
    return sum;
}

/* Moves the end of a list on to that of its last row, which has no more pairs than `b` has entries. */
static XStatus finish_row(const Pairs *pairs, int64_t *end) {
    if (*end == pairs->count)
        return XM_OK;
    Call call;
    begin_call(&call, KERNEL_END_OF_ROW, pairs->word, pairs, *end - 1);
    TRY(call_run(&call));
    return tensor_read(pairs->word, end);
}

static XTensor *sum_lists(const Pairs *pairs) {
    enum { SHORTEST = 1 << 10, LONGEST = 1 << 24, LIMIT_FOR_A_PAIR = 512 /* bytes, of which it takes 64 */ };
    int64_t length = (int64_t)clamp_size(pairs->pool->traits.limit / LIMIT_FOR_A_PAIR, SHORTEST, LONGEST);
    if (pairs->count <= length)
        return sum_list(pairs, 0, pairs->count);
    XTensor **sums = list_new((size_t)divided_up(pairs->count, length));
    size_t count = 0;
    int64_t done = 0;
    while (sums && done < pairs->count) {
        int64_t end = lesser(done + length, pairs->count);
        if (finish_row(pairs, &end) != XM_OK || !(sums[count++] = sum_list(pairs, done, end - done)))
            break;
        done = end;
    }
    XTensor *sum = done == pairs->count ? sparse_chained(sums, count, pairs->pool) : NULL;
    list_release(sums, count);
    return sum;
}

/* ---- the calls ---- */

static XTensor *multiply(Pairs *pairs) {
    TRY_OR_NULL(dims_check(2, pairs->shape.dim, 1));
    if (!(pairs->a = temporaries_keep(&pairs->made, tensor_contiguous(pairs->a))) ||
        !(pairs->b = temporaries_keep(&pairs->made, tensor_contiguous(pairs->b))))
        return NULL;
    TRY_OR_NULL(count_pairs(pairs));
    if (pairs->count == 0)
        return tensor_new_sparse(pairs->pool, pairs->b->dtype, 2, pairs->shape.dim, 0);
    return device_is_host(pool_device(pairs->pool)) && suits_gustavson(pairs->shape.dim[1], pairs->count)
               ? gustavson_product(pairs->a, pairs->b, pairs->met, pairs->ends, pairs->pool)
               : sum_lists(pairs);
}

static XTensor *pick(Pairs *pairs) {
    TRY_OR_NULL(count_pairs(pairs));
    XTensor *rows = tensor_new_sparse(pairs->pool, pairs->b->dtype, 2, pairs->shape.dim, pairs->count);
    if (!rows || pairs->count == 0)
        return rows;
    Call call;
    begin_call(&call, KERNEL_PICK_ROWS, rows, pairs, 0);
    return tensor_if_ok(rows, call_run(&call));
}

static XTensor *from_pairs(XTensor *(*make)(Pairs *), const XTensor *a, const XTensor *b, XMem *pool) {
    Pairs pairs = {pool, a, b, XM_SHAPE(tensor_dims(a)[0], tensor_dims(b)[1])};
    XScope scope = scope_begin_private();
    XTensor *result = make(&pairs);
    temporaries_release(&pairs.made);
    xm_scope_end(scope);
    return result;
}

XTensor *multiply_pairs(const XTensor *a, const XTensor *b, XMem *pool) {
    return from_pairs(multiply, a, b, pool);
}

XTensor *pick_rows(const XTensor *numbers, const XTensor *matrix, XMem *pool) {
    return from_pairs(pick, numbers, matrix, pool);
}
