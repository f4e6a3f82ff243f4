/* The time, for waits that are bounded or measured. */
#ifndef XMEM_BASE_CLOCK_H
#define XMEM_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define NANOSECONDS_A_SECOND UINT64_C(1000000000)

/* From some fixed time on; it never runs backward. */
static inline uint64_t nanoseconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NANOSECONDS_A_SECOND + (uint64_t)now.tv_nsec;
}

#endif
