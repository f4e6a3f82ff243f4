/* What the suites on spilling share. */
#ifndef XMEM_TEST_SPILL_SUPPORT_H
#define XMEM_TEST_SPILL_SUPPORT_H

#include "test/support/sample.h"

/* The least limit at which a GPU's pool has pages, and a tensor of which it holds just ROOM. */
#define LIMIT (2 * MIB)
enum { ROOM = 8 };
#define PART (LIMIT / ROOM)

/* On the device under test. */
static inline XMem *pool_spilling_to(XMem *to) {
    return extra_pool(test_device(), XM_POOL_OPTIONS(.limit = LIMIT, .spill_to = to));
}

static inline List parts_in(XMem *pool, size_t count) {
    return samples_new(pool, count, PART, PART);
}

/* Sends all else that is idle away. */
static inline void crowd_out(XMem *pool) {
    XTensor *crowd = xm_empty(pool, XM_U8, XM_SHAPE(LIMIT));
    CHECK_MADE(crowd);
    xm_release(crowd);
}

static inline size_t spilled_bytes(const XMem *pool) {
    return xm_pool_stat(pool, XM_SPILLED_BYTES);
}

typedef struct {
    size_t out, in, misses;
} Moved;

static inline Moved moved_since(const XMem *pool, Moved before) {
    return (Moved){xm_pool_stat(pool, XM_SPILL_OUT_BYTES) - before.out,
                   xm_pool_stat(pool, XM_SPILL_IN_BYTES) - before.in,
                   xm_pool_stat(pool, XM_SPILL_MISSES) - before.misses};
}

static inline Moved moved_so_far(const XMem *pool) {
    return moved_since(pool, (Moved){0});
}

#define CHECK_WITHIN_LIMIT(pool, limit) CHECK_BETWEEN(xm_pool_stat(pool, XM_PEAK_RESERVED_BYTES), 1, limit)

#endif
