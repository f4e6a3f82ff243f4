/* A flush of more than a pool that spills can hold. The data goes where that pool spills to, and the tensors
 * become the pool's own as if it had spilled them. */
#include <stdlib.h>

#include "flush/flush.h"
#include "tensor/spill/spill.h"

typedef struct {
    XMem *to;
    size_t count;
    XTensor **wholes; /* those that have to move come first */
    XTensor **twins;
    Buffer **homes;
} Overflow;

static void put_movers_first(Overflow *overflow, size_t distinct) {
    XTensor **wholes = overflow->wholes;
    for (size_t i = 0; i < distinct; i++) {
        XTensor *whole = wholes[i];
        if (tensor_place(whole) != overflow->to) {
            wholes[i] = wholes[overflow->count];
            wholes[overflow->count++] = whole;
        }
    }
}

static XStatus prepare(const Overflow *overflow) {
    for (size_t i = 0; i < overflow->count; i++) {
        const XTensor *whole = overflow->wholes[i];
        size_t bytes = whole->storage->bytes;
        if (bytes > pool_limit(overflow->to))
            return fail(XM_ERR_NO_MEMORY,
                        "a tensor's data takes %zu bytes, and the pool can never hold more than %zu", bytes,
                        pool_limit(overflow->to));
        if (!(overflow->twins[i] = tensor_twin(whole, true)))
            return noted_cause()->status;
        TRY(spill_new_away(overflow->to, bytes, &overflow->homes[i]));
    }
    return XM_OK;
}

static XStatus move_all(const Overflow *overflow, FlushMode mode) {
    XStatus status = prepare(overflow);
    if (status == XM_OK)
        status = flush_tensors(overflow->twins, overflow->count, pool_options(overflow->to)->spill_to, mode);
    ledger_lock();
    for (size_t i = 0; i < overflow->count; i++) {
        if (status == XM_OK) {
            spill_adopt(overflow->homes[i], overflow->twins[i]->storage->data);
            storage_move(overflow->wholes[i]->storage, (Place){overflow->homes[i]});
        }
        buffer_unref(overflow->homes[i]);
    }
    ledger_unlock();
    return status;
}

XStatus flush_overflowing(XTensor *const *tensors, size_t count, XMem *to, FlushMode mode) {
    size_t distinct = 0;
    Overflow overflow = {to, .wholes = list_wholes(tensors, count, &distinct), .twins = list_new(count),
                         .homes = calloc(count, sizeof(Buffer *))};
    XStatus status = XM_OK;
    if (overflow.wholes && overflow.twins && overflow.homes) {
        put_movers_first(&overflow, distinct);
        status = move_all(&overflow, mode);
    } else {
        status = fail_records();
    }
    free(overflow.homes);
    list_release(overflow.twins, count);
    list_release(overflow.wholes, distinct);
    return status;
}
