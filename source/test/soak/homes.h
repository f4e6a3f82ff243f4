/* The pools that the soak's threads share. */
#ifndef XMEM_TEST_SOAK_HOMES_H
#define XMEM_TEST_SOAK_HOMES_H

#include "test/harness.h"

typedef struct {
    const char *name;
    XMem *pool;
    size_t limit, step;
    size_t largest; /* the most bytes of one tensor: in a pool that spills, so few that any call fits */
    bool spills, guarded;
    bool may_pin; /* whether raw blocks and lasting locks may stand in the way there */
} Home;

enum { HOMES = 15, ROOMY_HOMES = 6 }; /* the first ones have no limit */

void homes_make(Home *homes, XMem *disk);

/* Whether a call may find no room there. */
static inline bool home_refuses(const Home *home) {
    return home->limit > 0 && !home->spills;
}

static inline int home_device(const Home *home) {
    return xm_pool_dev_id(home->pool);
}

#endif
