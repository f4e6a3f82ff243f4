/* The flush and its kin, as the rest of the library calls them: they note causes and publish nothing. */
#ifndef XMEM_FLUSH_FLUSH_H
#define XMEM_FLUSH_FLUSH_H

#include "base/cache.h"
#include "tensor/tensor.h"

typedef enum { ON_CURRENT_STREAM, BESIDE_COMPUTATION } FlushMode;

XStatus flush_tensors(XTensor *const *tensors, size_t count, XMem *to, FlushMode mode);

/* The same for a list that is not empty, has nothing locked to move, and finds no room in `to`. */
XStatus flush_overflowing(XTensor *const *tensors, size_t count, XMem *to, FlushMode mode);

XStatus copy_tensors(XTensor *const *dst, XTensor *const *src, size_t count);

/* Begins a public call on a list: reports a NULL list or a released tensor, or lets the earlier failure stand
 * for a NULL in it. */
XStatus list_check(const char *call, XTensor *const *tensors, size_t count);
#define CHECK_LIST(tensors, count) list_check(__func__, tensors, count)

/* Its two halves. Only the second reads the handles, so flush_tensors and copy_tensors see to that within the
 * pass that their workers share. It publishes nothing. */
XStatus list_check_present(const char *call, XTensor *const *tensors, size_t count);
XStatus list_check_live(XTensor *const *tensors, size_t count);

/* Flat views of the distinct storages of a list, in its order, or NULL. There are `*distinct` of them. */
XTensor **list_wholes(XTensor *const *tensors, size_t count, size_t *distinct);

/* An array of NULL handles, and its end: the handles are released and the array freed. NULL is ignored. */
XTensor **list_new(size_t count);
void list_release(XTensor **tensors, size_t count);

/* A long list's records are not in the caches, and one core fetches those of 10,000 small tensors hardly
 * faster than the bus moves their data. So a pass over one is shared among the workers, in parts, */
void list_for(size_t count, void (*body)(void *context, size_t begin, size_t end), void *context);

/* and at each tensor of its part it asks early for a later tensor, storage and buffer. */
static inline void list_look_ahead(XTensor *const *tensors, size_t left) {
    const size_t lead = 4;
    if (left <= 3 * lead)
        return;
    fetch_early(&tensors[3 * lead]->storage, offsetof(XTensor, axes[1]) - offsetof(XTensor, storage));
    fetch_early(tensors[2 * lead]->storage, offsetof(Storage, mirror.start));
    const Buffer *buffer = tensors[lead]->storage->data.buffer;
    if (buffer)
        fetch_early(buffer, offsetof(Buffer, mark));
}

/* XM_ERR_IN_USE, naming the tensor and its place in the list. */
XStatus fail_locked(const XTensor *tensor, size_t place, const char *consequence);

#endif
