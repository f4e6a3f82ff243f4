/* The tensors are first made empty, so that nothing can fail once the block has been split among them. */
#include "tensor/together.h"

#include <stdlib.h>

static size_t vector_bytes(const Vector *vector) {
    return stored_size(vector->length, vector->entries, xm_dtype_size(vector->dtype));
}

/* SIZE_MAX if it overflows. */
static size_t vectors_bytes(const XMem *pool, const Vector *vectors, size_t count) {
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        if (__builtin_add_overflow(bytes, round_up(vector_bytes(&vectors[i]), pool_traits(pool)->step),
                                   &bytes))
            return SIZE_MAX;
    return bytes;
}

static void give_block(XTensor *tensor, const Vector *vector, Block *block, Stamp earlier) {
    Storage *storage = tensor->storage;
    Buffer *buffer = storage->data.buffer;
    pool_give(storage->pool, &buffer->block, 1, 0);
    tensor->axes[0] = vector->length;
    storage->entries = vector->entries;
    storage->bytes = vector_bytes(vector);
    ledger_lock();
    buffer_settle(buffer, storage->pool, block, storage->bytes, earlier);
    buffer_publish(buffer);
    ledger_unlock();
}

static XStatus share_block(XMem *pool, const Vector *vectors, size_t count, XTensor **tensors, size_t *bytes,
                           Block **members) {
    Request request = {vectors_bytes(pool, vectors, count), 1, stream_current(pool_device(pool))};
    if (request.bytes == SIZE_MAX)
        return fail(XM_ERR_NO_MEMORY, "the size of %zu tensors together overflows 64 bits", count);
    for (size_t i = 0; i < count; i++)
        bytes[i] = vector_bytes(&vectors[i]);
    if (count == 1)
        request = (Request){bytes[0], tensors[0]->element_bytes, request.stream};
    Block *whole = NULL;
    Stamp earlier = 0;
    TRY(pool_take(pool, &request, &whole, &earlier));
    XStatus status = pool_split(pool, whole, bytes, count, members);
    if (status != XM_OK)
        pool_give(pool, &whole, 1, earlier);
    for (size_t i = 0; status == XM_OK && i < count; i++)
        give_block(tensors[i], &vectors[i], members[i], earlier);
    return status;
}

XStatus vectors_new_together(XMem *pool, const Vector *vectors, size_t count, XTensor **tensors) {
    if (count == 0)
        return XM_OK;
    for (size_t i = 0; i < count; i++)
        if (!(tensors[i] = tensor_new(pool, vectors[i].dtype, 1, (int64_t[]){0})))
            return noted_cause()->status;
    size_t *bytes = calloc(count, sizeof *bytes);
    Block **members = calloc(count, sizeof(Block *));
    size_t together = pool_options(pool)->placement ? 1 : count;
    XStatus status = bytes && members ? XM_OK : fail_records();
    for (size_t i = 0; i < count && status == XM_OK; i += together)
        status = share_block(pool, vectors + i, together, tensors + i, bytes, members);
    free(bytes);
    free(members);
    return status;
}
