#include "device/stamp.h"

#include <stdatomic.h>

static XStream *by_number[MAX_STREAMS];
static atomic_size_t count;

void stamp_raise(_Atomic Stamp *known, Stamp stamp) {
    Stamp before = *known;
    while (before < stamp && !atomic_compare_exchange_weak(known, &before, stamp)) {
    }
}

size_t stream_count(void) {
    return count;
}

XStream *stream_by_number(size_t number) {
    return by_number[number];
}

void stream_take_number(XStream *stream) {
    by_number[count + 1] = stream;
    count++;
}
