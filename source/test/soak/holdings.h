/* What the library holds when the soak is at rest, and how much more that may be late in a run than early. */
#ifndef XMEM_TEST_SOAK_HOLDINGS_H
#define XMEM_TEST_SOAK_HOLDINGS_H

#include "test/harness.h"

/* The last four are those of the simulated machine, and 0 on a GPU. */
enum {
    HOST_BYTES,
    STREAM_RECORDS,
    PEAK_BYTES,
    DEVICE_BYTES,
    PINNED_BYTES,
    DEVICE_STREAMS,
    DEVICE_EVENTS,
    HOLDINGS
};

typedef struct {
    size_t of[HOLDINGS];
} Holdings;

/* That nothing lives in any of the pools or is spilled from one, and that the simulated device has no
 * complaint. */
void check_at_rest(XMem *const *pools, size_t count);

/* Trims pools that are at rest, which must leave them with nothing, and measures the rest. */
Holdings holdings_measure(XMem *const *pools, size_t count);

void holdings_print(const Holdings *early, const Holdings *late);
void holdings_check(const Holdings *early, const Holdings *late);

#endif
