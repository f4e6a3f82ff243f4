/* Named ranges on a profiler's timeline: NVTX in a CUDA build, and nothing in any other. They nest, and each
 * ends on the thread that began it. */
#ifndef XMEM_DEVICE_PROFILE_H
#define XMEM_DEVICE_PROFILE_H

#include "xmem/error.h"

#ifdef XMEM_CUDA
void profile_begin(const char *name);
void profile_end(void);
#else
static inline void profile_begin(const char *name) {
    (void)name;
}

static inline void profile_end(void) {}
#endif

static inline XStatus profile_end_with(XStatus status) {
    profile_end();
    return status;
}

/* A range around a call that gives a status. */
#define PROFILED(name, call) (profile_begin(name), profile_end_with(call))

#endif
