/* Checking that a loop of operations settles. */
#ifndef XMEM_TEST_CORE_WARM_H
#define XMEM_TEST_CORE_WARM_H

#include "test/support/sample.h"

enum { WARM_PASSES = 4 };

/* Runs the body `cold_passes` times and then WARM_PASSES more, each in a scope. Checks that those take
 * nothing from the system and leave nothing in the test's pool, and returns the bytes that they send over the
 * bus. */
static inline uint64_t run_warm(void (*body)(XTensor *const *), XTensor *const *operands, int cold_passes) {
    size_t system_calls = 0;
    size_t live = 0;
    Traffic before = {0};
    for (int pass = 0; pass < cold_passes + WARM_PASSES; pass++) {
        if (pass == cold_passes) {
            system_calls = xm_pool_stat(test_pool(), XM_SYSTEM_CALLS);
            live = live_bytes(test_pool());
            before = traffic_now();
        }
        XScope scope = xm_scope_begin();
        body(operands);
        xm_scope_end(scope);
    }
    CHECK_EQUAL(xm_pool_stat(test_pool(), XM_SYSTEM_CALLS), system_calls);
    CHECK_EQUAL(live_bytes(test_pool()), live);
    return traffic_since(before).all_bytes;
}

#endif
