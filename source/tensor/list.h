/* Lists of tensors. */
#ifndef XMEM_TENSOR_LIST_H
#define XMEM_TENSOR_LIST_H

#include "base/cache.h"
#include "tensor/tensor.h"

/* Begins a public call on a list: reports a NULL list or a released tensor, or lets the earlier failure stand
 * for a NULL in it. */
XStatus list_check(const char *call, XTensor *const *tensors, size_t count);
#define CHECK_LIST(tensors, count) list_check(__func__, tensors, count)

/* Its two halves. Only the second reads the handles, so a flush or a copy sees to that within its list_pass.
 * It publishes nothing. */
XStatus list_check_present(const char *call, XTensor *const *tensors, size_t count);
XStatus list_check_live(XTensor *const *tensors, size_t count);

/* XM_ERR_IN_USE, naming the tensor and its place in the list. */
XStatus fail_locked(const XTensor *tensor, size_t place, const char *consequence);

/* Flat views of the distinct storages of a list, in its order, or NULL. There are `*distinct` of them. */
XTensor **list_wholes(XTensor *const *tensors, size_t count, size_t *distinct);

/* An array of NULL handles, and its end: the handles are released and the array freed. NULL is ignored. */
XTensor **list_new(size_t count);
void list_release(XTensor **tensors, size_t count);

/* A long list's records are not in the caches, and one core fetches those of 10,000 small tensors hardly
 * faster than the bus moves their data. So the workers share a pass over one, in parts, while the caller
 * holds the locks of two pools' buffers for them. It returns the sum of the parts' tallies. */
typedef struct {
    size_t count, bytes;
    Fence earlier;
} Tally;
typedef void ListPart(void *context, size_t begin, size_t end, Tally *tally);
Tally list_pass(const XMem *a, const XMem *b, size_t count, ListPart *part, void *context);

/* In such a pass, the root of a tensor that lies in the pool, is not locked, and shares its buffer with
 * nothing; or NULL. A root is given once, and its records are then this worker's alone. */
static inline Storage *list_claim(const XTensor *tensor, const XMem *pool, uint64_t first, uint64_t mark) {
    Storage *root = storage_root(tensor->storage);
    bool is_usual = !tensor->released && root->pool == pool && !root->mirror && root->locks == 0 &&
                    buffer_is_private(root->data.buffer);
    return is_usual && storage_claim(root, first, mark) ? root : NULL;
}

/* Asks early for a later tensor, storage and buffer. */
static inline void list_look_ahead(XTensor *const *tensors, size_t left, const XMem *locked) {
    const size_t lead = 4;
    if (left <= 3 * lead)
        return;
    fetch_early(&tensors[3 * lead]->storage, offsetof(XTensor, axes[1]) - offsetof(XTensor, storage));
    fetch_early(tensors[2 * lead]->storage, offsetof(Storage, writes));
    const Storage *storage = tensors[lead]->storage;
    if (storage->pool == locked && storage->data.buffer)
        fetch_early(storage->data.buffer, offsetof(Buffer, mark));
}

#endif
