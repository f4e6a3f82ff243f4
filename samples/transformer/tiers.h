/* Where the model lives: a pool on the device, and those that it spills to. */
#ifndef TRANSFORMER_TIERS_H
#define TRANSFORMER_TIERS_H

#include "options.h"

typedef struct {
    XMem *pool;
    XMem *host, *disk;        /* below it, or NULL */
    size_t limit, host_limit; /* in bytes, or 0 */
} Tiers;

/* Host memory that the device reaches best. */
XMem *host_pool_new(int device, size_t limit, XMem *spill_to);

bool tiers_new(Tiers *tiers, const Options *options);
bool tiers_free(Tiers *tiers);

#endif
