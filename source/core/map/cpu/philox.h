/* The generator of random.h, for many indices at once. */
#ifndef XMEM_CORE_MAP_CPU_PHILOX_H
#define XMEM_CORE_MAP_CPU_PHILOX_H

#include "core/cpu/run.h"

typedef struct {
    uint64_t low[RUN], high[RUN];
} RandomRun;

/* The bits of up to RUN indices from `first` on. They are the same with any instructions. */
void philox_run(uint64_t seed, int64_t first, int64_t count, RandomRun *bits);

#endif
