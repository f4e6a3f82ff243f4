/* Reading and setting one element. Its offset by the strides is also its key in a sparse tensor. */
#include "xmem/element.h"

#include <inttypes.h>

#include "core/call.h"
#include "core/check.h"
#include "tensor/access.h"
#include "tensor/element.h"
#include "tensor/sparse.h"

static XStatus find_offset(const XTensor *tensor, int rank, const int64_t *index, int64_t *offset) {
    if (rank != tensor->rank)
        return fail(XM_ERR_SHAPE, "an index of %d numbers is given for %s", rank, tensor_text(tensor).text);
    if (rank > 0 && !index)
        return fail(XM_ERR_ARGUMENT, "the index is NULL");
    *offset = 0;
    for (int axis = 0; axis < rank; axis++) {
        int64_t along = index[axis];
        TRY(index_resolve(tensor, axis, &along));
        *offset += along * tensor_strides(tensor)[axis];
    }
    return XM_OK;
}

static XStatus check_value(const XTensor *tensor, const void *value, size_t bytes) {
    if (bytes != tensor->element_bytes)
        return fail(XM_ERR_SHAPE, "an element of %s takes %" PRIu32 " bytes, not the %zu given",
                    tensor_text(tensor).text, tensor->element_bytes, bytes);
    return value ? XM_OK : fail(XM_ERR_ARGUMENT, "the address of the value is NULL");
}

/* ---- sparse ---- */

/* The entry with the key, or else -1 less the entry that it would become. */
static XStatus find_entry(const XTensor *sparse, int64_t key, int64_t *entry) {
    XTensor *answer = tensor_scratch(result_pool(sparse), XM_I64, 0, NULL);
    if (!answer)
        return noted_cause()->status;
    Call call;
    call_begin(&call, KERNEL_FIND_ENTRY);
    call.kernel.seed = (uint64_t)key;
    call_operand(&call, answer, XM_WRITE);
    call_operand(&call, sparse, XM_READ);
    XStatus status = call_run(&call);
    if (status == XM_OK)
        status = tensor_read(answer, entry);
    xm_release(answer);
    return status;
}

static size_t key_start(int64_t entry) {
    return (size_t)entry * sizeof(int64_t);
}

static size_t value_start(const XTensor *sparse, int64_t entry) {
    return sparse_values_offset(sparse->storage->entries) + (size_t)entry * sparse->element_bytes;
}

static XStatus exchange_value(const XTensor *sparse, XAccess access, int64_t entry, void *value) {
    return tensor_exchange(sparse, access, value_start(sparse, entry), value, sparse->element_bytes);
}

static XStatus get_entry(const XTensor *sparse, int64_t key, void *value) {
    int64_t entry = 0;
    TRY(find_entry(sparse, key, &entry));
    if (entry >= 0)
        return exchange_value(sparse, XM_READ, entry, value);
    memset(value, 0, sparse->element_bytes);
    return XM_OK;
}

/* Copies all entries but one, which only the longer of the tensors has. */
static XStatus copy_around(XTensor *to, const XTensor *from, int64_t entry) {
    int64_t after = lesser(to->storage->entries, from->storage->entries) - entry;
    int64_t next_to = to->storage->entries - after;
    int64_t next_from = from->storage->entries - after;
    size_t size = to->element_bytes;
    ByteRange ranges[] = {{0, 0, key_start(entry)},
                          {key_start(next_to), key_start(next_from), key_start(after)},
                          {value_start(to, 0), value_start(from, 0), (size_t)entry * size},
                          {value_start(to, next_to), value_start(from, next_from), (size_t)after * size}};
    return tensor_copy_ranges(to, from, ranges, COUNT_OF(ranges));
}

static XStatus fill_spliced(XTensor *fresh, const XTensor *sparse, int64_t entry, int64_t key, void *value) {
    TRY(copy_around(fresh, sparse, entry));
    if (!value)
        return XM_OK;
    TRY(tensor_exchange(fresh, XM_WRITE, key_start(entry), &key, sizeof key));
    return exchange_value(fresh, XM_WRITE, entry, value);
}

/* Inserts an entry, or without a value removes it. */
static XStatus splice(XTensor *sparse, int64_t entry, int64_t key, void *value) {
    TRY(sparse_check_replaceable(sparse));
    XTensor *fresh = tensor_new_sparse(tensor_pool(sparse), sparse->dtype, sparse->rank, tensor_dims(sparse),
                                       sparse->storage->entries + (value ? 1 : -1));
    XStatus status = fresh ? fill_spliced(fresh, sparse, entry, key, value) : noted_cause()->status;
    if (status == XM_OK)
        sparse_replace(sparse, fresh);
    xm_release(fresh);
    return status;
}

static XStatus set_entry(XTensor *sparse, int64_t key, void *value) {
    int64_t entry = 0;
    TRY(find_entry(sparse, key, &entry));
    if (element_is_zero(sparse->dtype, value))
        return entry >= 0 ? splice(sparse, entry, key, NULL) : XM_OK;
    return entry >= 0 ? exchange_value(sparse, XM_WRITE, entry, value)
                      : splice(sparse, -1 - entry, key, value);
}

/* ---- the calls ---- */

static XStatus get_element(const XTensor *tensor, int rank, const int64_t *index, void *value, size_t bytes) {
    int64_t offset = 0;
    TRY(find_offset(tensor, rank, index, &offset));
    TRY(check_value(tensor, value, bytes));
    TRY(tensor_is_sparse(tensor) ? get_entry(tensor, offset, value)
                                 : tensor_exchange(tensor, XM_READ, (size_t)offset * bytes, value, bytes));
    return deferred_error_collect(tensor_device(tensor));
}

XStatus xm_get_element(const XTensor *tensor, int rank, const int64_t *index, void *value, size_t bytes) {
    return LIVE(tensor) ? REPORT(get_element(tensor, rank, index, value, bytes)) : MISSING();
}

static XStatus set_element(XTensor *tensor, int rank, const int64_t *index, void *value, size_t bytes) {
    int64_t offset = 0;
    TRY(find_offset(tensor, rank, index, &offset));
    TRY(check_value(tensor, value, bytes));
    if (tensor_is_sparse(tensor))
        return set_entry(tensor, offset, value);
    TRY(tensor_check_writable(tensor));
    return tensor_exchange(tensor, XM_WRITE, (size_t)offset * bytes, value, bytes);
}

XStatus xm_set_element(XTensor *tensor, int rank, const int64_t *index, const void *value, size_t bytes) {
    return LIVE(tensor) ? REPORT(set_element(tensor, rank, index, (void *)value, bytes)) : MISSING();
}
