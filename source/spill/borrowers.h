/* Work in the background that keeps data in the user's pools, and lets it go by itself: a save. */
#ifndef XMEM_SPILL_BORROWERS_H
#define XMEM_SPILL_BORROWERS_H

#include "buffer/pool.h"

/* Set by the first such work. Under no lock, it waits until some that has data in the pool has ended. It
 * returns whether any may have, since the calling thread last asked. */
extern bool (*_Atomic await_borrower)(const XMem *pool);

static inline bool borrower_has_left(const XMem *pool) {
    return await_borrower && await_borrower(pool);
}

#endif
