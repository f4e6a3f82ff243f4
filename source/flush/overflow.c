#include "flush/overflow.h"

#include <stdlib.h>

/* A record for the data in a pool that it is spilled from; or NULL, with a cause. */
static Buffer *new_home(XMem *to, size_t bytes) {
    if (bytes <= to->traits.limit)
        return buffer_new(to, bytes);
    note_cause(XM_ERR_NO_MEMORY, "a tensor's data takes %zu bytes, and the pool can never hold more than %zu",
               bytes, to->traits.limit);
    return NULL;
}

/* The movers' wholes end up first. */
static XStatus add_mover(Overflow *overflow, size_t place, XMem *to) {
    XTensor *whole = overflow->wholes[place];
    size_t next = overflow->movers;
    if (!(overflow->twins[next] = tensor_twin(whole, true)) ||
        !(overflow->homes[next] = new_home(to, whole->storage->bytes)))
        return noted_cause()->status;
    overflow->wholes[place] = overflow->wholes[next];
    overflow->wholes[overflow->movers++] = whole;
    return XM_OK;
}

XStatus overflow_begin(Overflow *overflow, XTensor *const *tensors, size_t count, XMem *to) {
    *overflow = (Overflow){list_new(count), .homes = calloc(count, sizeof(Buffer *))};
    overflow->wholes = list_wholes(tensors, count, &overflow->distinct);
    if (!overflow->twins || !overflow->homes || !overflow->wholes)
        return fail_records();
    for (size_t i = 0; i < overflow->distinct; i++)
        if (tensor_place(overflow->wholes[i]) != to)
            TRY(add_mover(overflow, i, to));
    return XM_OK;
}

static void commit(Storage *root, Buffer *home, const Storage *twin) {
    const XMem *from = root->pool;
    buffers_lock_both(from, home->pool);
    buffer_settle(home, NULL, 0);
    if (buffer_is_away(home))
        residence_set_backing(home->residence, twin->data, true);
    storage_move(root, (Place){home});
    buffers_unlock_both(from, root->pool);
}

XStatus overflow_end(Overflow *overflow, XStatus status) {
    for (size_t i = 0; i < overflow->movers; i++) {
        if (status == XM_OK)
            commit(overflow->wholes[i]->storage, overflow->homes[i], overflow->twins[i]->storage);
        else
            buffer_discard(overflow->homes[i]);
    }
    free(overflow->homes);
    list_release(overflow->twins, overflow->distinct);
    list_release(overflow->wholes, overflow->distinct);
    return status;
}

XStatus overflow_raise(Storage *root, XMem *to) { // NOLINT(misc-no-recursion): once for each tier
    if (root->pool == to)
        return XM_OK;
    TRY(overflow_raise(root, to->spill->to));
    Buffer *home = new_home(to, root->bytes);
    if (!home)
        return XM_ERR_NO_MEMORY;
    commit(root, home, root);
    return XM_OK;
}
