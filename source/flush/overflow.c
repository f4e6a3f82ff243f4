#include "flush/overflow.h"

#include <stdlib.h>

#include "tensor/away.h"

/* The movers' wholes end up first. */
static XStatus add_mover(Overflow *overflow, size_t place, XMem *to) {
    XTensor *whole = overflow->wholes[place];
    size_t next = overflow->movers;
    if (!(overflow->twins[next] = tensor_twin(whole, true)) ||
        !(overflow->homes[next] = away_new(to, whole->storage->bytes)))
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

XStatus overflow_end(Overflow *overflow, XStatus status) {
    for (size_t i = 0; i < overflow->movers; i++) {
        if (status == XM_OK)
            away_commit(overflow->wholes[i]->storage, overflow->homes[i], overflow->twins[i]->storage);
        else
            buffer_discard(overflow->homes[i]);
    }
    free(overflow->homes);
    list_release(overflow->twins, overflow->distinct);
    list_release(overflow->wholes, overflow->distinct);
    return status;
}
