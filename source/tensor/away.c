#include "tensor/away.h"

Buffer *away_new(XMem *pool, size_t bytes) {
    if (bytes <= pool->traits.limit)
        return buffer_new(pool, bytes);
    note_cause(XM_ERR_NO_MEMORY, "a tensor's data takes %zu bytes, and the pool can never hold more than %zu",
               bytes, pool->traits.limit);
    return NULL;
}

void away_commit(Storage *root, Buffer *away, const Storage *twin) {
    const XMem *from = root->pool;
    buffers_lock_both(from, away->pool);
    buffer_settle(away, NULL, 0);
    if (buffer_is_away(away))
        residence_set_backing(away->residence, twin->data, true);
    storage_move(root, (Place){away});
    buffers_unlock_both(from, root->pool);
}

XStatus away_raise(Storage *root, XMem *pool) { // NOLINT(misc-no-recursion): once for each tier
    if (root->pool == pool)
        return XM_OK;
    TRY(away_raise(root, pool->spill->to));
    Buffer *away = away_new(pool, root->bytes);
    if (!away)
        return XM_ERR_NO_MEMORY;
    away_commit(root, away, root);
    return XM_OK;
}
