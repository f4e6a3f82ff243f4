/* Making sparse tensors, and turning them into dense values. */
#include "xmem/sparse.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "tensor/access.h"
#include "tensor/acquire.h"
#include "tensor/element.h"
#include "tensor/scalar.h"
#include "tensor/sparse.h"
#include "tensor/tape_hook.h"

/* A key, and which of the caller's values belongs to it. */
typedef struct {
    int64_t key;
    size_t value;
} Entry;

/* Equal keys keep their order, so that a sum of floats does not depend on the sort. */
static int compare_entries(const void *left, const void *right) {
    const Entry *a = left;
    const Entry *b = right;
    return a->key != b->key ? compare_sizes((size_t)a->key, (size_t)b->key)
                            : compare_sizes(a->value, b->value);
}

/* Returns the number of distinct keys. */
static int64_t sort_entries(Entry *entries, size_t count) {
    size_t in_order = 1;
    while (in_order < count && entries[in_order - 1].key <= entries[in_order].key)
        in_order++;
    if (in_order < count)
        qsort(entries, count, sizeof *entries, compare_entries);
    int64_t distinct = 0;
    for (size_t i = 0; i < count; i++)
        distinct += i == 0 || entries[i].key != entries[i - 1].key;
    return distinct;
}

/* Adds the entries' values to an aligned sum. Floats are summed in f64, since a narrow sum soon stops
 * growing. */
static void add_values(XDType dtype, char *sum, const Entry *entries, size_t count, const char *values) {
    size_t size = xm_dtype_size(dtype);
    XDType part = scalar_part(dtype_scalar(dtype));
    if (!scalar_is_float(part)) {
        for (size_t i = 0; i < count; i++)
            element_add(dtype, sum, values + entries[i].value * size);
        return;
    }
    size_t part_bytes = xm_dtype_size(part);
    for (size_t at = 0; at < size; at += part_bytes) {
        double total = load_f64(part, sum + at, 0);
        for (size_t i = 0; i < count; i++) {
            Number term = {0};
            memcpy(&term, values + entries[i].value * size + at, part_bytes);
            total += load_f64(part, &term, 0);
        }
        store_f64(part, sum + at, 0, total);
    }
}

static XStatus store_entries(XTensor *tensor, const Entry *entries, size_t count, const char *values) {
    if ((size_t)tensor->storage->entries < count) /* some values are to be added */
        TRY(dtype_check_computable(tensor->dtype));
    size_t size = tensor->element_bytes;
    int64_t *keys = calloc(tensor->storage->bytes + 1, 1);
    if (!keys)
        return fail_records();
    char *stored = (char *)keys + sparse_values_offset(tensor->storage->entries);
    for (size_t first = 0, end = 0, next = 0; first < count; first = end, next++) {
        while (end < count && entries[end].key == entries[first].key)
            end++;
        keys[next] = entries[first].key;
        memcpy(stored + next * size, values + entries[first].value * size, size);
        if (end > first + 1)
            add_values(tensor->dtype, stored + next * size, entries + first + 1, end - first - 1, values);
    }
    XStatus status = tensor_exchange(tensor, XM_WRITE, 0, keys, tensor->storage->bytes);
    free(keys);
    return status;
}

static Entry *new_entries(size_t count) {
    Entry *entries = calloc(max_size(count, 1), sizeof *entries);
    if (!entries)
        note_cause(XM_ERR_NO_MEMORY, "the host has no memory to sort %zu entries", count);
    return entries;
}

/* Frees the entries. */
static XTensor *build(XMem *pool, XDType dtype, int rank, const int64_t *dims, Entry *entries, size_t count,
                      const void *values) {
    XTensor *tensor = tensor_new_sparse(pool, dtype, rank, dims, sort_entries(entries, count));
    if (tensor)
        tensor = tensor_if_ok(tensor, store_entries(tensor, entries, count, values));
    free(entries);
    return tensor;
}

static XStatus check_keys(const XShape *shape, size_t count, const int64_t *keys) {
    int64_t elements = dims_count(shape->rank, shape->dim);
    for (size_t i = 0; i < count; i++)
        if (keys[i] < 0 || keys[i] >= elements)
            return fail(XM_ERR_ARGUMENT,
                        "keys[%zu] is %" PRId64 ", outside the %" PRId64 " elements of shape %s", i, keys[i],
                        elements, dims_text(shape->rank, shape->dim).text);
    return XM_OK;
}

/* Whether the keys are just as a tensor stores them. */
static bool are_ready(const XShape *shape, size_t count, const int64_t *keys) {
    for (size_t i = 1; i < count; i++)
        if (keys[i - 1] >= keys[i])
            return false;
    return keys[0] >= 0 && keys[count - 1] < dims_count(shape->rank, shape->dim);
}

static XStatus copy_in(XTensor *tensor, const int64_t *keys, const void *values) {
    int64_t count = tensor->storage->entries;
    TRY(tensor_exchange(tensor, XM_WRITE, 0, (void *)keys, (size_t)count * sizeof *keys));
    return tensor_exchange(tensor, XM_WRITE, sparse_values_offset(count), (void *)values,
                           (size_t)count * tensor->element_bytes);
}

XTensor *(*sparse_builder)(XMem *, XDType, const XShape *, size_t, const int64_t *, const void *);

/* The host's own way needs no workspace in the pool, takes opaque dtypes, and tells a wrong key's value. So
 * it follows where the builder has refused. */
static XTensor *make_sparse(XMem *pool, XDType dtype, const XShape *shape, size_t count, const int64_t *keys,
                            const void *values) {
    enum { MANY = 1 << 13 };
    if (count >= MANY && are_ready(shape, count, keys)) {
        XTensor *tensor = tensor_new_sparse(pool, dtype, shape->rank, shape->dim, (int64_t)count);
        return tensor ? tensor_if_ok(tensor, copy_in(tensor, keys, values)) : NULL;
    }
    if (count >= MANY && sparse_builder && !pool->traits.on_disk) {
        XTensor *tensor = sparse_builder(pool, dtype, shape, count, keys, values);
        if (tensor || noted_cause()->status == XM_ERR_DEVICE)
            return tensor;
    }
    Entry *entries = check_keys(shape, count, keys) == XM_OK ? new_entries(count) : NULL;
    for (size_t i = 0; entries && i < count; i++)
        entries[i] = (Entry){keys[i], i};
    return entries ? build(pool, dtype, shape->rank, shape->dim, entries, count, values) : NULL;
}

static XStatus check_lists(const XShape *shape, size_t count, const int64_t *keys, const void *values) {
    TRY(dims_check(shape->rank, shape->dim, 1));
    if (count > 0 && (!keys || !values))
        return fail(XM_ERR_ARGUMENT, "the address of the %zu %s is NULL", count, keys ? "values" : "keys");
    return XM_OK;
}

XTensor *xm_sparse(XMem *pool, XDType dtype, XShape shape, size_t count, const int64_t *keys,
                   const void *values) {
    if (!pool)
        return MISSING_RESULT();
    TRY_OR_NULL(REPORT(check_lists(&shape, count, keys, values)));
    return DELIVER(make_sparse(pool, dtype, &shape, count, keys, values));
}

/* The row-major number, in the view's shape, of the element stored under a key. */
static int64_t element_of_key(const XTensor *tensor, int64_t key) {
    if (tensor->row_major)
        return key;
    int64_t element = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t dim = tensor_dims(tensor)[axis];
        element = element * dim + key / tensor_strides(tensor)[axis] % dim;
    }
    return element;
}

static int64_t key_of_element(const XTensor *tensor, int64_t element) {
    int64_t key = 0;
    for (int axis = tensor->rank - 1; axis >= 0; element /= tensor_dims(tensor)[axis--])
        key += element % tensor_dims(tensor)[axis] * tensor_strides(tensor)[axis];
    return key;
}

XStatus sparse_read(const XTensor *tensor, void *values) {
    int64_t *keys = sparse_fetch_entries(tensor);
    if (!keys)
        return noted_cause()->status;
    size_t size = tensor->element_bytes;
    const char *stored = (char *)keys + sparse_values_offset(tensor->storage->entries);
    memset(values, 0, tensor_bytes(tensor));
    for (size_t i = 0; i < (size_t)tensor->storage->entries; i++)
        memcpy((char *)values + (size_t)element_of_key(tensor, keys[i]) * size, stored + i * size, size);
    free(keys);
    return XM_OK;
}

XTensor *sparse_sorted_on_host(const XTensor *view, XMem *pool) {
    size_t count = (size_t)view->storage->entries;
    int64_t *keys = sparse_fetch_entries(view);
    Entry *entries = keys ? new_entries(count) : NULL;
    for (size_t i = 0; entries && i < count; i++)
        entries[i] = (Entry){element_of_key(view, keys[i]), i};
    XTensor *sorted = entries ? build(pool, view->dtype, view->rank, tensor_dims(view), entries, count,
                                      (char *)keys + sparse_values_offset(view->storage->entries))
                              : NULL;
    free(keys);
    return sorted;
}

XTensor *(*sparse_sorter)(const XTensor *view, XMem *pool) = sparse_sorted_on_host;

/* The keys of `other` are row-major once the axes are in the falling order of its strides. */
XTensor *sparse_keyed_like(const XTensor *tensor, const XTensor *other) {
    Layout layout;
    Layout order;
    tensor_layout(tensor, &layout);
    tensor_layout(other, &order);
    for (int left = order.rank; left > 0; left--) {
        int outermost = 0;
        for (int axis = 1; axis < left; axis++)
            outermost = order.stride[axis] > order.stride[outermost] ? axis : outermost;
        layout_move_last(&layout, outermost);
        layout_move_last(&order, outermost);
    }
    XTensor *view = tensor_view(tensor, &layout);
    XTensor *copy = NULL;
    if (view)
        copy = view->row_major ? tensor_clone(view) : sparse_sorter(view, tensor_pool(view));
    xm_release(view);
    return copy;
}

/* Counts the elements that are not zero, and lists them too unless `entries` is NULL. */
static size_t list_nonzero(const XTensor *tensor, const char *values, Entry *entries) {
    size_t count = 0;
    for (size_t i = 0, elements = (size_t)tensor_count(tensor); i < elements; i++) {
        if (element_is_zero(tensor->dtype, values + i * tensor->element_bytes))
            continue;
        if (entries)
            entries[count] = (Entry){key_of_element(tensor, (int64_t)i), i};
        count++;
    }
    return count;
}

XStatus sparse_check_replaceable(const XTensor *tensor) {
    if (storage_state(tensor->storage).locked)
        return fail(XM_ERR_IN_USE, "%s is locked, so its entries cannot be replaced",
                    tensor_text(tensor).text);
    return XM_OK;
}

void sparse_replace(XTensor *tensor, const XTensor *source) {
    storage_assign(tensor->storage, source->storage);
}

XStatus sparse_write(XTensor *tensor, const void *values) {
    TRY(sparse_check_replaceable(tensor));
    Entry *entries = new_entries(list_nonzero(tensor, values, NULL));
    XTensor *fresh = entries ? build(tensor_pool(tensor), tensor->dtype, tensor->rank, tensor_dims(tensor),
                                     entries, list_nonzero(tensor, values, entries), values)
                             : NULL;
    if (!fresh)
        return noted_cause()->status;
    sparse_replace(tensor, fresh);
    xm_release(fresh);
    return XM_OK;
}

static XStatus scatter_entries(XTensor *dense, const XTensor *sparse) {
    int64_t entries = sparse->storage->entries;
    XStream *stream = stream_current(tensor_device(sparse));
    Queue queue = stream_queue(stream);
    Use uses[] = {{dense, XM_WRITE}, {sparse, XM_READ}};
    TRY(uses_acquire(uses, 2, stream));
    Scatter scatter = {uses[0].data, (const int64_t *)uses[1].data,
                       uses[1].data + sparse_values_offset(entries), (size_t)entries, sparse->element_bytes};
    XStatus status = entries > 0 ? queue.device->backend->scatter(queue, &scatter) : XM_OK;
    uses_release(uses, 2, stream);
    return status;
}

/* The entries land in the order of their keys, and the sparse tensor's strides make a view of that. */
XTensor *tensor_to_dense(const XTensor *tensor) {
    if (!tensor_is_sparse(tensor))
        return tensor_clone(tensor);
    Layout layout;
    tensor_layout(tensor, &layout);
    XTensor *stored = tensor_zeros(result_pool(tensor), tensor->dtype, layout.rank, layout.dim);
    XTensor *view = stored && scatter_entries(stored, tensor) == XM_OK ? tensor_view(stored, &layout) : NULL;
    XTensor *dense = view ? tensor_contiguous(view) : NULL;
    xm_release(view);
    xm_release(stored);
    return dense;
}

XTensor *xm_to_dense(const XTensor *tensor) {
    return LIVE(tensor) ? DELIVER(COPIED(tensor_to_dense(tensor), tensor)) : MISSING_RESULT();
}

bool xm_is_sparse(const XTensor *tensor) {
    return LIVE(tensor) && tensor_is_sparse(tensor);
}

int64_t xm_stored_count(const XTensor *tensor) {
    if (!LIVE(tensor))
        return 0;
    return tensor_is_sparse(tensor) ? tensor->storage->entries : tensor_count(tensor);
}
