#include "tensors.h"

#include <stdlib.h>

#include "fail.h"
#include "pattern.h"
#include "random.h"
#include "timing.h"

/* The one that follows it, and a rejected place on either side of its predecessor. */
enum { MOST_SPACERS_A_TENSOR = 3 };

XMem *list_pool_new(int dev_id, XMemKind kind) {
    return made(xm_pool_new(dev_id, XM_POOL_OPTIONS(.kind = kind, .step = LIST_STEP)));
}

Tensors tensors_new(const List *list, XMem *pool) {
    Tensors tensors = {
        .list = list,
        .handles = new_array(list->count, sizeof(XTensor *)),
        .addresses = new_array(list->count, sizeof(void *)),
        .spacers = new_array(list->count, MOST_SPACERS_A_TENSOR * sizeof(XTensor *)),
    };
    tensors_scatter(&tensors, pool);
    return tensors;
}

static void release_all(Tensors *tensors) {
    for (size_t i = 0; i < tensors->list->count; i++)
        xm_release(tensors->handles[i]);
    while (tensors->spacer_count > 0)
        xm_release(tensors->spacers[--tensors->spacer_count]);
}

void tensors_free(Tensors *tensors) {
    release_all(tensors);
    free(tensors->handles);
    free(tensors->addresses);
    free(tensors->spacers);
}

/* The numbers below `count`, in the same order every time. */
static size_t *shuffled(size_t count) {
    size_t *order = new_array(count, sizeof *order);
    uint64_t state = 1;
    for (size_t i = 0; i < count; i++) {
        size_t other = random_below(&state, i + 1);
        order[i] = order[other];
        order[other] = i;
    }
    return order;
}

static void place(Tensors *tensors, size_t i, XMem *pool) {
    const Entry *entry = &tensors->list->entries[i];
    tensors->handles[i] = made(xm_empty(pool, entry->dtype, entry->shape));
    tensors->addresses[i] = made(xm_lock(tensors->handles[i], XM_READ));
    succeed(xm_unlock(tensors->handles[i]));
}

static bool ends_at(const Tensors *tensors, size_t first, size_t second) {
    size_t bytes = round_to_step(tensors->list->entries[first].bytes);
    return (uintptr_t)tensors->addresses[first] + bytes == (uintptr_t)tensors->addresses[second];
}

void tensors_scatter(Tensors *tensors, XMem *pool) {
    size_t count = tensors->list->count;
    release_all(tensors);

    size_t *order = shuffled(count);
    for (size_t i = 0; i < count; i++) {
        place(tensors, order[i], pool);
        tensors->spacers[tensors->spacer_count++] = made(xm_empty(pool, XM_U8, XM_SHAPE(LIST_STEP)));
    }
    free(order);

    /* The pool may have put a spacer into some other gap. */
    for (size_t i = 1; i < count; i++) {
        while (ends_at(tensors, i - 1, i) || ends_at(tensors, i, i - 1)) {
            tensors->spacers[tensors->spacer_count++] = tensors->handles[i];
            place(tensors, i, pool);
        }
    }
}

double tensors_flush(Tensors *tensors, XMem *to) {
    int from_id = xm_dev_id(tensors->handles[0]);
    int busy_id = from_id == XM_CPU ? xm_pool_dev_id(to) : from_id;
    succeed(xm_sync(busy_id));

    double start = now();
    succeed(xm_flush(tensors->handles, tensors->list->count, to));
    succeed(xm_sync(busy_id));
    double seconds = now() - start;

    for (size_t i = 0; i < tensors->list->count; i++)
        if (xm_pool_of(tensors->handles[i]) != to)
            fail("%s: xm_flush left tensor %zu behind", tensors->list->name, i + 1);
    return seconds;
}

void tensors_lock(Tensors *tensors, XAccess access) {
    for (size_t i = 0; i < tensors->list->count; i++)
        tensors->addresses[i] = made(xm_lock(tensors->handles[i], access));
}

void tensors_unlock(Tensors *tensors) {
    for (size_t i = 0; i < tensors->list->count; i++)
        succeed(xm_unlock(tensors->handles[i]));
}

void tensors_write(Tensors *tensors) {
    tensors->version = pattern_next_version();
    tensors_lock(tensors, XM_WRITE);
    pattern_write(tensors->list, tensors->addresses, tensors->version);
    tensors_unlock(tensors);
}

void tensors_check(Tensors *tensors, size_t version, const char *mover) {
    tensors_lock(tensors, XM_READ);
    pattern_check(tensors->list, tensors->addresses, version, mover);
    tensors_unlock(tensors);
}
